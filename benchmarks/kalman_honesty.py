"""Coverage and power of the intervals from one series, and pass rates of the diagnostics."""

import math
from functools import partial

import numpy as np

from kftune import Covariance, KalmanProblem, Parameter, Problem, kalman_filter, tune
from tests.support.linear_models import (
    drop_measurements,
    simulate_constant_velocity,
    simulate_linear_model,
)
from tuner.likelihood.loss import SeriesLoss
from tuner.statespace.filter import FilterRun
from tuner.statespace.system import FilterParameters

STUDY_COUNT = 300
OPTION_STEP_COUNT = 400
TEST_SERIES_COUNT = 200  # Independent series on which a true gain is measured.
PLANE_R = np.array([[4, 1.2], [1.2, 1]])

# Each has unit variance.
NOISES = {
    "Gaussian": lambda rng, shape: rng.standard_normal(shape),
    "Student's t(5)": lambda rng, shape: rng.standard_t(5, shape) / math.sqrt(5 / 3),
    "5% outliers": lambda rng, shape: (
        rng.standard_normal(shape) * np.where(rng.random(shape) < 0.05, 5, 1) / math.sqrt(2.2)
    ),
}
# The model, its true Q and R, and the baseline Q and R. The last three baselines give filters
# whose time constants are about as long as the held-out part, or longer.
MODELS = {
    "a level": ("level", np.eye(1) * 0.5, np.eye(1) * 3, 20, 1),
    "a plane": ("constant-velocity", np.diag([0.02, 0.4]), PLANE_R, 0.001, 1),
    "a slow level": ("level", np.eye(1) * 0.005, np.eye(1) * 3, 1, 100),
    "a level, baseline Q too low": ("level", np.eye(1) * 0.5, np.eye(1) * 3, 1e-4, 1),
    "a slow level, baseline Q too low": ("level", np.eye(1) * 0.005, np.eye(1) * 3, 1e-6, 3),
    "a line, baseline Q too low": ("constant-velocity", np.eye(1) / 1e3, 4 * np.eye(1), 1e-9, 4),
}


def measure():
    for model in MODELS:
        for noise in NOISES:
            yield f"{model}, {noise}, 300 steps", measure_coverage(*MODELS[model], NOISES[noise])
    for name, simulate_problem in OPTION_CASES.items():
        yield f"{name}, {OPTION_STEP_COUNT} steps", measure_option_coverage(simulate_problem)
    yield "a wrong scale factor on a drifting level, 300 steps", measure_scale_factor_coverage()
    for name, (model, simulate_series) in DIAGNOSTIC_CASES.items():
        pass_count = sum(
            tune(KalmanProblem(simulate_series(seed), model=model, Q=1, R=1)).diagnostics.consistent
            for seed in range(STUDY_COUNT)
        )
        yield f"diagnostics on 1,000 steps, {name}", f"{pass_count / STUDY_COUNT:.1%} pass"


def measure_coverage(model, Q, R, baseline_Q, baseline_R, draw_noise):
    """Return the coverage of the worst entries of Q and R, and the gain's coverage and power."""

    def simulate_series(seed):
        if model == "level":
            return simulate_linear_model(1, 1, Q, R, 300, seed, draw_noise)[0]
        return simulate_constant_velocity(Q.diagonal(), R, 300, seed, draw_noise)[0]

    baseline = {"Q": baseline_Q, "R": Covariance(baseline_R, "full")}
    results = [
        tune(KalmanProblem(simulate_series(seed), model=model, **baseline))
        for seed in range(STUDY_COUNT)
    ]
    true_gains = np.zeros(STUDY_COUNT)
    for seed in range(STUDY_COUNT, STUDY_COUNT + TEST_SERIES_COUNT):
        run = kalman_filter(simulate_series(seed), model=model, **baseline)
        tuned_runs = [
            FilterRun(run.system, FilterParameters(**result.hold_outs[0].parameters))
            for result in results
        ]
        costs = compute_held_out_costs([run, *tuned_runs])
        true_gains += (costs[0] - costs[1:]) / TEST_SERIES_COUNT
    return f"{summarize_coverage(results, Q=Q, R=R)}, {summarize_gains(results, true_gains)}"


def summarize_coverage(results, **true_values):
    """Report each parameter's worst entry. A missing interval does not cover."""
    summaries = []
    for name, truth in true_values.items():
        low, high = np.swapaxes([result.parameter_ci[name] for result in results], 0, 1)
        coverage = ((low <= truth) & (truth <= high)).mean(axis=0)[np.asarray(truth) != 0].min()
        summaries.append(f"{name} {coverage:.1%}")
    return ", ".join(summaries)


def measure_option_coverage(simulate_problem):
    results = []
    for seed in range(STUDY_COUNT):
        arguments, true_values = simulate_problem(np.random.default_rng([seed, 2]))
        results.append(tune(KalmanProblem(**{"Q": 1, "R": 1} | arguments)))
    converged_count = sum(result.converged for result in results)
    return f"{summarize_coverage(results, **true_values)}; {converged_count} converged"


def simulate_positions(rng, densities):
    """Return the noiseless positions of a constant-velocity model."""
    R = np.zeros((len(densities),) * 2)
    return simulate_constant_velocity(densities, R, OPTION_STEP_COUNT, rng)[0]


def simulate_robust_problem(fraction, scale, rng):
    x = simulate_positions(rng, [0.04])
    z = x + rng.normal(0, 2, x.shape) * np.where(rng.random(x.shape) < fraction, scale, 1)
    true_values = {"Q": [[0.04]], "R": [[4]]}
    if fraction:
        true_values |= {"outlier_fraction": fraction, "outlier_scale": scale}
    return {"z": z, "model": "constant-velocity", "robust": True}, true_values


def simulate_measurement_std_problem(rng):
    x = simulate_positions(rng, [0.02, 0.4])
    std = rng.lognormal(0, 0.7, x.shape)
    z = x + std * rng.multivariate_normal([0, 0], PLANE_R, len(x))
    arguments = {"z": z, "model": "constant-velocity", "measurement_std": std}
    return arguments | {"R": Covariance(1, "full")}, {"Q": np.diag([0.02, 0.4]), "R": PLANE_R}


def simulate_angle_problem(rng):
    x = simulate_positions(rng, [0.4])
    z = (x + rng.normal(0, 5, x.shape)) % 360
    return {"z": z, "model": "constant-velocity", "angles": {0: 360}}, {"Q": [[0.4]], "R": [[25]]}


def simulate_time_varying_problem(rng):
    """A regression with two coefficients that decay at varying rates."""
    F = rng.uniform(0.8, 1, (OPTION_STEP_COUNT, 2, 1)) * np.eye(2)
    H = rng.normal(size=(OPTION_STEP_COUNT, 1, 2))
    x, z = np.zeros(2), []
    for transition, regressors in zip(F, H, strict=True):
        z.append(regressors @ x + rng.normal())
        x = transition @ x + rng.normal(0, [0.5, 0.3])
    return {"z": np.array(z), "F": F, "H": H}, {"Q": np.diag([0.25, 0.09]), "R": [[1]]}


def simulate_group_problem(rng):
    x = simulate_positions(rng, [0.1, 0.1, 0.01])
    tied = Covariance(1, groups=[0, 0, 1])
    arguments = {"z": x + rng.normal(0, [2, 2, 3], x.shape), "Q": tied, "R": tied}
    true_values = {"Q": np.diag([0.1, 0.1, 0.01]), "R": np.diag([4, 4, 9])}
    return arguments | {"model": "constant-velocity"}, true_values


OPTION_CASES = {
    "robust, no outliers": partial(simulate_robust_problem, 0, 1),
    "robust, 5% outliers of 6 sigma": partial(simulate_robust_problem, 0.05, 6),
    "robust, 3% outliers of 100 sigma": partial(simulate_robust_problem, 0.03, 100),
    "measurement_std": simulate_measurement_std_problem,
    "angles": simulate_angle_problem,
    "time-varying F and H": simulate_time_varying_problem,
    "groups": simulate_group_problem,
}


def measure_scale_factor_coverage():
    """Tune a sensor's scale factor. At the baseline its error is proportional to a random walk."""

    def simulate_series(seed):
        return simulate_linear_model(1, [[1], [2.5]], 1, np.diag([0.01, 1]), 300, seed)[0]

    def run_filter(z, p, rng=None):
        return kalman_filter(z, F=1, H=[[1], [p["scale"]]], Q=1, R=[0.01, 1])

    parameters = {"scale": Parameter(-10, 10, baseline=1)}
    results = [
        tune(Problem(partial(run_filter, simulate_series(seed)), parameters))
        for seed in range(STUDY_COUNT)
    ]
    test_series = [simulate_series(STUDY_COUNT + index) for index in range(TEST_SERIES_COUNT)]
    mean_costs = np.array(
        [
            np.mean([compute_held_out_costs([run_filter(z, p)]) for z in test_series])
            for p in [{"scale": 1}, *(result.hold_outs[0].parameters for result in results)]
        ]
    )
    return summarize_gains(results, mean_costs[0] - mean_costs[1:])


def compute_held_out_costs(runs):
    """Return each run's mean negative log likelihood on the last third of its 300 steps."""
    return np.array([result.costs[200:].mean() for result in SeriesLoss(runs).compute_step_costs()])


def summarize_gains(results, true_gains):
    # A study that keeps its baseline has no interval. It counts as [0, 0], its gain being 0.
    low, high = np.transpose([result.validation.gain_ci or (0, 0) for result in results])
    coverage = np.mean((low <= true_gains) & (true_gains <= high))
    return f"gain {coverage:.1%}; a gain is claimed in {np.mean(low > 0):.1%}"


def simulate_level(seed):
    return simulate_linear_model(1, 1, 0.1, 1, 1000, seed)[0]


def simulate_outliers(seed):
    """One measurement in twenty has an additional error of five times the sensor's sigma."""
    rng = np.random.default_rng([seed, 1])
    return simulate_level(seed) + (rng.random((1000, 1)) < 0.05) * rng.normal(0, 5, (1000, 1))


def simulate_cycle(period, seed):
    """The cycle's amplitude equals the sensor's sigma."""
    return simulate_level(seed) + np.sin(2 * np.pi * np.arange(1000) / period + seed)[:, None]


DIAGNOSTIC_CASES = {
    "a correct level": ("level", simulate_level),
    "a correct plane with missing measurements": (
        "constant-velocity",
        lambda seed: drop_measurements(
            simulate_constant_velocity([0.05, 0.2], np.diag([4, 1]), 1000, seed)[0], 0.1
        ),
    ),
    "lacking a cycle of 12 steps": ("level", partial(simulate_cycle, 12)),
    "lacking a cycle of 52 steps": ("level", partial(simulate_cycle, 52)),
    "lacking a random-walk velocity": (
        "level",
        lambda seed: simulate_constant_velocity([1e-3], 1, 1000, seed)[0],
    ),
    "lacking a constant velocity": (
        "level",
        lambda seed: simulate_level(seed) + 0.1 * np.arange(1000)[:, None],
    ),
    "5% outliers": ("level", simulate_outliers),
}
