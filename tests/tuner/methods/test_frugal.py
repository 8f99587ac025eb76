"""The frugal search, on functions whose minima are known."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.search_helpers import (
    VectorizedObjective,
    compute_lms_error,
    compute_noisy_quadratic,
    make_rare_failure_cost,
)
from tuner.methods.frugal.evaluator import BudgetedEvaluator
from tuner.methods.frugal.exploration import CmaRun
from tuner.methods.frugal.newton import NewtonRun, fold_into_cube, unfold_from_cube
from tuner.methods.frugal.stratified_sampling import StratifiedSampler, is_heavy_tailed
from tuner.runtime.errors import InputError
from tuner.runtime.parallel.workers import Workers
from tuner.space.covariance import Covariance
from tuner.space.parameters import Choice, Parameter
from tuner.space.search_space import SearchSpace
from tuner.study.search import run_search


@pytest.mark.parametrize("size", [1, 2, 6])
def test_error_is_below_sample_average_approximation(size):
    result = [
        VectorizedObjective(compute_noisy_quadratic, size, seed).search() for seed in range(8)
    ]
    saa_error = 0.1**2 / (2_800 // (15 * (size + 1)))
    assert np.mean((np.array([entry.best[1] for entry in result]) - 0.3) ** 2) < 0.5 * saa_error
    assert sum(entry.converged for entry in result) >= 7


@pytest.mark.parametrize("seed", range(4))
def test_finds_narrow_global_minimum_away_from_baseline(seed):
    def compute_cost(x, rng):
        broad = np.sum((x - 0.5) ** 2, axis=1)
        return np.minimum(broad, 20 * np.sum((x - [0.1, 0.85]) ** 2, axis=1) - 0.2) + rng.normal()

    assert VectorizedObjective(compute_cost, 2, seed).find_optimum() == pytest.approx(
        [0.1, 0.85], abs=0.01
    )


def test_minimum_on_a_bound_is_exact():
    result = VectorizedObjective(
        lambda x, rng: x[:, 0] - x[:, 1] + compute_noisy_quadratic(x[:, 2:], rng), 3
    ).find_optimum()
    assert result.tolist() == [0, 1, pytest.approx(0.3, abs=0.02)]


@pytest.mark.parametrize("recording_count", [1, None])
def test_stops_early_at_tolerance(recording_count):
    problem = VectorizedObjective(
        lambda x, rng: 5 + np.sum((x - 0.3) ** 2, axis=1) + rng.normal(),
        2,
        recording_count=recording_count,
    )
    result = problem.search(1_000_000)
    assert (result.simulations < 10_000, result.converged) == (True, True)
    assert result.best[1] == pytest.approx([0.3, 0.3], abs=0.001)


def test_minimizes_binary_cost():
    result = [
        VectorizedObjective(
            lambda x, rng: compute_noisy_quadratic(x, rng) > 0.02, 2, seed
        ).find_optimum()
        for seed in range(5)
    ]
    assert np.array(result) == pytest.approx(0.3, abs=0.04)


def test_minimizes_mean_rather_than_median():
    def compute_cost(x, rng):
        return (x[:, 0] - 0.2 * math.exp(rng.normal())) ** 2

    result = [VectorizedObjective(compute_cost, 1, seed).find_optimum()[0] for seed in range(6)]
    assert np.mean(result) == pytest.approx(0.2 * math.exp(0.5), abs=0.025)


@pytest.mark.parametrize(("size", "outlier_cost", "baseline"), [(1, 1e6, 0.5), (3, math.nan, 0.9)])
def test_avoids_rare_extreme_costs(size, outlier_cost, baseline):
    parameters = {f"x{k}": Parameter(0, 1, baseline) for k in range(size)}
    result = [
        VectorizedObjective(
            make_rare_failure_cost(outlier_cost, 0.025), parameters, seed
        ).find_optimum()[0]
        for seed in range(10)
    ]
    assert 0.5 < min(result) <= max(result) <= 0.6


def test_avoids_rare_extreme_costs_of_an_integer():
    def compute_cost(x, rng):
        return make_rare_failure_cost()(x / [100, 1], rng)

    parameters = {"count": Parameter(0, 100, 90, integer=True), "x": Parameter(0, 1, 0.5)}
    result = [
        VectorizedObjective(compute_cost, parameters, seed).find_optimum()[0] for seed in range(6)
    ]
    assert 50 < min(result) <= max(result) <= 60


def test_stratified_sampling_is_unbiased():
    draws = np.exp(1.5 * np.random.default_rng(0).normal(size=40_000))
    points, evaluator, sampler = (
        np.arange(5.0)[:, None],
        BudgetedEvaluator(10**6, 10**9),
        StratifiedSampler(),
    )
    differences = []
    for _ in range(1_500):
        stage, costs = sampler.evaluate(points, 10, evaluator), None
        try:
            while True:
                requested, runs = stage.send(costs)
                costs = (1 + requested) * draws[runs.start : runs.stop]
        except StopIteration as stop:
            differences.append(np.mean(stop.value[1][1] - stop.value[1][0]))
    assert evaluator.used_calls <= 1_500 * 10 * len(points)
    assert np.mean(differences) == pytest.approx(draws[: evaluator.runs.stop].mean(), rel=0.03)
    assert np.var(differences) < 0.6 * draws.var() / 10
    assert (sampler.is_effective, is_heavy_tailed(draws), is_heavy_tailed(np.log(draws))) == (
        True,
        True,
        False,
    )


@pytest.mark.parametrize(("method", "seed"), [("frugal", 0), ("frugal", 1), ("ga", 0)])
def test_improves_on_divergent_baseline(method, seed):
    step = Parameter(0.001, 8, baseline=4, log=True)
    assert VectorizedObjective(compute_lms_error, {"step": step}, seed).find_optimum(
        700, method
    ) == pytest.approx(0.07, abs=0.025)


def test_avoids_failure_region():
    problem = VectorizedObjective(
        lambda x, rng: np.where(x[:, 0] > 0.35, math.nan, compute_noisy_quadratic(x, rng)), 2
    )
    assert problem.find_optimum() == pytest.approx(0.3, abs=0.04)


@pytest.mark.parametrize("seed", range(4))
def test_ignores_runs_that_fail_for_every_candidate(seed):
    class FailingRuns(VectorizedObjective):
        def evaluate(self, candidates, sample, workers):
            scores = super().evaluate(candidates, sample, workers)
            scores.costs[:, [run % 7 == 0 for run in sample.runs]] = math.inf
            return scores

    assert FailingRuns(compute_noisy_quadratic, 4, seed).find_optimum() == pytest.approx(
        0.3, abs=0.03
    )
    assert FailingRuns(compute_noisy_quadratic, 1, seed).search(8).best[0] < 0.2


def test_a_full_covariance_is_recovered():
    truth, parameter = np.array([[4, 1.8], [1.8, 1]]), Covariance(np.eye(2), form="full")

    def compute_cost(x, rng):
        z, R = rng.multivariate_normal([0, 0], truth, 30), parameter.decode_values(x)
        trace = np.trace(np.linalg.inv(R) @ z.T @ z, axis1=1, axis2=2)
        return trace / 30 + np.log(np.linalg.det(R))

    for seed in range(4):
        result = VectorizedObjective(compute_cost, {"R": parameter}, seed).find_optimum()
        assert parameter.decode_values(result[None])[0] == pytest.approx(truth, rel=0.1)


def test_eighteen_entries_of_two_covariances_are_fitted_without_noise():
    root = np.random.default_rng(0).normal(size=(5, 5)) * [1, 3, 0.3, 1, 10]
    truths = {"Q": root.T @ root + 0.1 * np.eye(5), "R": np.array([[4, 1.8], [1.8, 1]])}
    parameters = {name: Covariance(np.eye(len(entry)), "full") for name, entry in truths.items()}

    def compute_cost(x, rng):
        total = 0
        for name, M in SearchSpace(parameters).decode_batch(x).items():
            trace = np.trace(np.linalg.solve(M, truths[name]), axis1=1, axis2=2)
            total += trace + np.linalg.slogdet(M)[1]
        return total

    result = VectorizedObjective(compute_cost, parameters, recording_count=1).search()
    assert result.converged
    for name, matrix in SearchSpace(parameters).decode_candidate(result.best[1]).items():
        assert matrix == pytest.approx(truths[name], rel=0.01, abs=0.01)


@pytest.mark.parametrize("recording_count", [1, None])
@pytest.mark.parametrize("seed", range(3))
def test_optimizes_integers_and_choices(seed, recording_count):
    penalties = np.array([0.1, 0.9, 0.9, 0.9, 0.9, 0, 0.9])  # The best is between the worst.
    parameters = {
        "option": Choice(list("abcdefg"), "a"),
        "count": Parameter(1, 40, 5, integer=True),
        "x": Parameter(0, 1, 0.5),
    }

    def compute_cost(x, rng):
        return (
            penalties[x[:, 0].astype(int)]
            + (x[:, 1] - 23) ** 2 / 400
            + compute_noisy_quadratic(x[:, 2:], rng)
        )

    assert VectorizedObjective(compute_cost, parameters, seed, recording_count).find_optimum()[
        :2
    ].tolist() == [5, 23]


def test_choices_alone_are_searched():
    parameters = {name: Choice([0, 1, 2, 3], 0) for name in "abc"}
    problem = VectorizedObjective(
        lambda x, rng: np.sum((x != [2, 0, 3]) * rng.normal(1, 1, 3), axis=1), parameters
    )
    assert problem.find_optimum(600).tolist() == [2, 0, 3]


def compute_rosenbrock(x, rng):
    """Return the Rosenbrock function, whose minimum is 0 at 0.75."""
    y = 4 * x - 2
    return np.sum(100 * (y[:, 1:] - y[:, :-1] ** 2) ** 2 + (1 - y[:, :-1]) ** 2, axis=1)


def test_reports_convergence_on_rosenbrock():
    short, enough, ample = (
        VectorizedObjective(compute_rosenbrock, 5, recording_count=1).search(calls)
        for calls in (60, 300, 900)
    )
    assert (short.converged, ample.converged) == (False, True)
    assert short.best[0] > 1e-2 > 1e-5 > enough.best[0]


def test_small_sample_is_not_converged():
    assert not any(
        VectorizedObjective(compute_noisy_quadratic, 2, seed).search(120).converged
        for seed in range(10)
    )


def test_incomplete_noisy_descent_is_not_converged():
    problem = VectorizedObjective(
        lambda x, rng: compute_rosenbrock(x, rng) * (1 + 0.01 * rng.normal()), 8
    )
    result = problem.search(700)
    assert (result.best[0] > 0.5, result.converged) == (True, False)


@pytest.mark.parametrize("seed", range(3))
def test_finds_global_minimum_of_multimodal_cost(seed):
    def compute_rastrigin(x, rng):
        return np.sum(8 * (x - 0.13) ** 2 + 0.3 * (1 - np.cos(8 * np.pi * (x - 0.13))), axis=1)

    assert (
        VectorizedObjective(compute_rastrigin, 5, seed, recording_count=1).search().best[0] < 1e-8
    )


def test_follows_boundary_of_failure_region():
    def compute_cost(x, rng):
        return np.where(x[:, 0] > 0.5, math.nan, (x[:, 1] - 0.3) ** 2 - x[:, 0])

    assert VectorizedObjective(compute_cost, 2, recording_count=1).find_optimum(
        40
    ) == pytest.approx([0.5, 0.3], abs=1e-4)


def test_a_cost_in_single_precision_still_has_a_gradient():
    problem = VectorizedObjective(
        lambda x, rng: np.float32(1 + np.sum((x - 0.3) ** 2, axis=1)), 5, recording_count=1
    )
    assert problem.find_optimum(100) == pytest.approx(0.3, abs=1e-3)


def test_minimizes_piecewise_constant_cost():
    def compute_step_cost(x, rng):
        return np.sum(np.floor(50 * np.abs(x - 0.21)), axis=1)

    assert VectorizedObjective(compute_step_cost, 4, recording_count=1).search().best[0] == 0


@pytest.mark.parametrize("count", [1, 4, 25, 60])
def test_few_recordings_give_the_optimum_of_their_exact_mean(count):
    def compute_cost(x, rng):
        return np.sum(np.log(x) + rng.exponential([0.2, 30]) / x, axis=1)

    variances = {name: Parameter(1e-3, 1e3, 1, log=True) for name in "qr"}
    draws = [np.random.default_rng([0, k]).exponential([0.2, 30]) for k in range(count)]
    result = VectorizedObjective(compute_cost, variances, recording_count=count).search()
    assert result.best[1] == pytest.approx(np.mean(draws, axis=0), rel=1e-3)
    assert result.converged


def test_evaluates_start_point():
    problem = VectorizedObjective(
        lambda x, rng: np.minimum(1, 1e6 * np.sum((x - 0.123) ** 2, axis=1)), 4, recording_count=1
    )
    assert (
        run_search(problem.make_plan(100)._replace(start=[0.1231] * 4), Workers(1)).best[0] < 1e-6
    )


def test_progress_is_measured_on_common_runs():
    result = VectorizedObjective(
        lambda x, rng: np.sum((x - 0.3) ** 2, axis=1) + rng.normal(), 2
    ).search()
    call_counts, costs = np.transpose(result.progress)
    assert call_counts[0] == 0 < np.diff(call_counts).min()
    assert call_counts[-1] == result.simulations - result.generations[-1].simulations
    assert costs[0] - costs[-1] == pytest.approx(2 * 0.2**2, abs=1e-4)


PATHOLOGICAL_COSTS = [
    compute_noisy_quadratic,
    lambda x, rng: compute_noisy_quadratic(x, rng) > 0.3,
    lambda x, rng: 0 * x[:, 0],
    lambda x, rng: np.exp(709 * x[:, 0].clip(0, 1)) * rng.uniform(-1, 1),
    lambda x, rng: 1e-200 * compute_noisy_quadratic(x, rng),
    lambda x, rng: np.where(x[:, 0] > 0.5 + 0.2 * rng.normal(), math.nan, -x[:, 0]),
    make_rare_failure_cost(probability=0.05),
]
KINDS = Parameter(0, 1, 0.5), Parameter(0, 9, 3, integer=True), Choice(list("abc"), "a")


@settings(max_examples=150)
@given(
    st.integers(4, 60) | st.integers(4, 900),
    st.lists(st.sampled_from(KINDS), min_size=1, max_size=6),
    st.sampled_from(PATHOLOGICAL_COSTS),
    st.sampled_from([None, None, 1, 2, 7, 40]),
)
def test_never_exceeds_budget_or_overflows(calls, kinds, compute_cost, recording_count):
    problem = VectorizedObjective(
        compute_cost, {f"x{k}": kind for k, kind in enumerate(kinds)}, calls, recording_count
    )
    try:
        assert problem.search(calls).converged is not None
    except InputError:
        assert compute_cost is PATHOLOGICAL_COSTS[5]
    assert problem.call_count <= calls


def test_eight_calls_beat_the_baseline():
    result = [
        VectorizedObjective(
            lambda x, rng: compute_noisy_quadratic(x, rng, 0.15), 1, seed
        ).find_optimum(8)[0]
        for seed in range(9)
    ]
    assert np.median(result) == pytest.approx(0.15, abs=0.08)


def test_centroid_average_is_weighted_by_run_count():
    run = CmaRun(np.zeros(1), 4, SearchSpace({"x": KINDS[0]}))
    run.path, run.runs = [np.array([x]) for x in (9.0, 7, 1, 4)], [1, 2, 3, 6]
    assert [run.average_centroid(fraction).item() for fraction in (0, 0.6)] == [4, 3]


def test_cma_covariance_stays_nonsingular_on_noise():
    rng = np.random.default_rng(0)
    run = CmaRun(np.full(2, 0.3), 8, SearchSpace({"x": KINDS[0], "y": KINDS[0]}))
    for _ in range(1_200):
        run.tell(compute_noisy_quadratic(run.ask(rng), rng), 1)
    shortest, longest = run.strategy.diagD
    assert shortest > 1e-3 * longest
    assert run.average_centroid(0.5) == pytest.approx([0.3, 0.3], abs=0.02)


@given(st.floats(0, 1), st.floats(-5, 5))
def test_fold_is_bounded_and_invertible(point, position):
    assert fold_into_cube(unfold_from_cube(np.array(point))) == pytest.approx(point, abs=1e-12)
    assert 0 <= fold_into_cube(np.array(position)) <= 1


def run_newton(compute_cost, generations=30):
    rng, run = np.random.default_rng(0), NewtonRun(np.full(3, 0.5), np.full(3, 0.5), 0.1)
    for _ in range(generations):
        points = run.ask(rng)
        run.tell(np.transpose([compute_cost(points, rng) for _ in range(10)]))
    return run


def test_newton_leaves_plateau_despite_prior():
    rng, run = np.random.default_rng(0), NewtonRun(np.zeros(1), np.zeros(1), 0.1)
    for _ in range(40):
        points = run.ask(rng)
        run.tell((np.exp(8 * (points - 0.9)) - rng.normal(1, 0.05, 10)) ** 2)
    assert run.estimate_minimum() == pytest.approx(0.9, abs=0.03)


def test_newton_estimates_hessian_and_roughness():
    hessian = np.array([[8.0, 5, 0], [5, 4, 1], [0, 1, 3]])

    def compute_quadratic(x, rng):
        offset = x - 0.4 + 0.03 * rng.normal(size=3)
        return np.sum(offset @ hessian * offset, axis=1) / 2

    smooth, rough = (
        run_newton(compute_quadratic),
        run_newton(lambda x, rng: 1.0 * (compute_quadratic(x, rng) > 0.01)),
    )
    assert smooth.hessian == pytest.approx(hessian, abs=0.3)
    assert smooth.roughness < 0.01 < 0.5 < rough.roughness
    assert (smooth.point_count, rough.point_count) == (4, 7)
    assert np.abs(rough.axes).max() > 3 * np.abs(smooth.axes).max()


def make_choices(*option_counts):
    return {f"c{k}": Choice(list(range(count)), 0) for k, count in enumerate(option_counts)}


def make_table_cost(table):
    return lambda x, rng: table[tuple(x.astype(int).T)]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "parameters",
    [
        make_choices(200),
        make_choices(12, 12, 12),
        {"count": Parameter(0, 499, 7, integer=True)} | make_choices(3),
    ],
)
def test_discrete_space_within_budget_is_enumerated(parameters, seed):
    table = np.random.default_rng(seed).random(SearchSpace(parameters).levels)
    problem = VectorizedObjective(make_table_cost(table), parameters, seed, recording_count=1)
    result = problem.search()
    assert (result.best[0], result.converged, problem.call_count) == (table.min(), True, table.size)


@pytest.mark.parametrize(("shape", "calls"), [((200,), 150), ((40, 40, 40), 2_800)])
def test_unstructured_choices_beyond_budget_are_not_converged(shape, calls):
    for seed in range(3):
        table = np.random.default_rng(seed).random(shape)
        problem = VectorizedObjective(
            make_table_cost(table), make_choices(*shape), seed, recording_count=1
        )
        assert not problem.search(calls).converged


@pytest.mark.parametrize("seed", range(3))
def test_separable_choices_beyond_budget_are_minimized(seed):
    table = np.random.default_rng(seed).random((3, 100))

    def compute_cost(x, rng):
        return table[range(3), x.astype(int)].sum(axis=1)

    result = VectorizedObjective(
        compute_cost, make_choices(100, 100, 100), seed, recording_count=1
    ).search()
    assert (result.best[1], result.converged) == (table.argmin(axis=1).tolist(), True)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("discrete", [Choice(range(30), 0), Parameter(0, 29, 0, integer=True)])
def test_each_option_is_compared_at_its_own_continuous_optimum(discrete, seed):
    offsets, optima = np.random.default_rng(seed).random((2, 30))

    def compute_cost(x, rng):
        indices = x[:, 0].astype(int)
        return offsets[indices] + 100 * (x[:, 1] - optima[indices]) ** 2

    result = VectorizedObjective(
        compute_cost, {"option": discrete, "x": Parameter(0, 1, 0.5)}, seed, 1
    ).search()
    assert result.best[1] == pytest.approx([offsets.argmin(), optima[offsets.argmin()]], abs=1e-4)
    assert result.converged


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("continuous", [{}, {"x": Parameter(0, 1, 0.5)}])
def test_large_choice_with_noise_evaluates_every_option(continuous, seed):
    offsets = np.random.default_rng(seed).permutation(200).clip(max=2)

    def compute_cost(x, rng):
        return (offsets + 0.3 * rng.normal(size=200))[
            x[:, 0].astype(int)
        ] + compute_noisy_quadratic(x[:, 1:], rng)

    problem = VectorizedObjective(compute_cost, make_choices(200) | continuous, seed)
    assert problem.find_optimum()[0] == offsets.argmin()
    assert not problem.search(200).converged


@pytest.mark.parametrize("noise_std", [0, 0.1])
@pytest.mark.parametrize(
    ("form", "expected"),
    [
        ("full", [[2, 0.5], [0.5, 2]]),
        ("full", [[50, 10], [10, 20]]),
        ("blocks", np.diag([2, 0.5, 4])),
    ],
)
def test_covariance_converges_on_noisy_squared_error(form, expected, noise_std):
    covariance = Covariance(np.eye(len(expected)), form)

    def compute_cost(x, rng):
        errors = (
            covariance.decode_values(x) - expected + noise_std * rng.normal(size=np.shape(expected))
        )
        return np.sum(errors**2, axis=(1, 2)) + rng.normal()

    for seed in range(4):
        result = VectorizedObjective(compute_cost, {"S": covariance}, seed).search()
        estimate = covariance.decode_values(np.array([result.best[1]]))[0]
        assert estimate == pytest.approx(np.array(expected), abs=0.001 + 0.3 * noise_std)
        assert result.converged


@pytest.mark.parametrize("seed", range(4))
def test_wide_log_scale_does_not_end_on_the_plateau_near_zero(seed):
    parameters = {name: Parameter(1e-8, 1e8, 1, log=True) for name in "abc"}
    problem = VectorizedObjective(
        lambda x, rng: compute_noisy_quadratic(x, rng, np.array([2, 0.5, 4])), parameters, seed
    )
    assert problem.find_optimum() == pytest.approx([2, 0.5, 4], abs=0.03)


def test_iterate_average_excludes_the_transient_when_noise_is_low():
    def compute_cost(x, rng):
        return np.sum((np.exp(8 * (x - 0.2)) - 1) ** 2, axis=1) + rng.normal()

    assert run_newton(compute_cost, 35).estimate_minimum() == pytest.approx(0.2, abs=1e-4)
