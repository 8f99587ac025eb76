"""The speed of a whole `tune` of Q and R, and of the smoother, against other libraries."""

import itertools
import subprocess
import sys
import warnings
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
from filterpy.kalman import KalmanFilter
from scipy.optimize import minimize
from statsmodels.tsa.statespace.kalman_smoother import SMOOTHER_STATE, SMOOTHER_STATE_COV
from statsmodels.tsa.statespace.mlemodel import MLEModel

from benchmarks.measuring import measure_call, measure_interleaved
from kftune import Covariance, Innovations, KalmanProblem, Parameter, Problem, kalman_filter, tune
from tests.support.helpers import ROOT
from tests.support.linear_models import (
    CONSTANT_VELOCITY_F,
    WHITE_ACCELERATION,
    compute_covariance_root,
    discretize_van_loan,
    drop_measurements,
    simulate_constant_velocity,
)

MODELS = {2: "constant-velocity", 3: "constant-acceleration"}
SENSOR_R = np.array([[4, 1.2, 0.3], [1.2, 1, 0.2], [0.3, 0.2, 2]])
DENSITIES = np.array([0.3, 0.02, 0.004])


class Case(NamedTuple):
    """`order` states on each channel. Every fit starts from Q = I and R = I, and fits all of R."""

    order: int
    channels: int
    steps: int = 3000
    missing: float = 0
    uneven: bool = False
    each_state: bool = False  # A variance for each state, in place of a density for each channel.
    varying: str = ""  # "F", "H" or "measurement_std", which then changes at every step.

    def __str__(self):
        parts = [f"{self.order * self.channels} states", f"{self.steps:,} steps"]
        parts += ["diagonal Q"] if self.each_state else []
        parts += [f"{self.missing:.0%} missing"] if self.missing else []
        parts += [f"time-varying {self.varying}"] if self.varying else []
        return ", ".join(parts + (["uneven times"] if self.uneven else []))


CASES = [
    Case(2, 1),
    Case(2, 1, 30_000),
    Case(2, 2),
    Case(2, 2, each_state=True),
    Case(2, 3),
    Case(2, 3, 10_000, each_state=True),
    Case(3, 3),
    Case(2, 1, missing=0.1),
    Case(2, 2, missing=0.1),
    Case(3, 3, missing=0.1),
    Case(2, 1, uneven=True),
    Case(2, 2, uneven=True),
    Case(2, 3, uneven=True),
    Case(2, 2, each_state=True, varying="F"),
    Case(2, 2, each_state=True, varying="H"),
    Case(2, 2, varying="measurement_std"),
]
SMOOTHER_CASES = [Case(2, 1), Case(2, 2), Case(3, 3), Case(2, 2, missing=0.1, uneven=True)]
ROBUST_CASES = [Case(2, 1, uneven=True), Case(2, 2, uneven=True), Case(2, 3, uneven=True)]


def measure():
    for case in CASES:
        yield f"{case}, against statsmodels", compare_statsmodels(Series(case))
    for case in SMOOTHER_CASES:
        yield f"smoother, {case}, against statsmodels", compare_smoothers(Series(case))
    for case in ROBUST_CASES:
        yield f"robust fit, {case}", compare_robust_fit(Series(case))
    for peer, compare in {"pykalman": compare_pykalman, "dynamax": compare_dynamax}.items():
        series = Series(Case(2, 2, each_state=True))
        yield (
            f"{series.case}, against {peer}",
            compare(series) if find_spec(peer) else "not installed",
        )
    yield "a FilterPy filter with two parameters", count_filterpy_calls()
    for steps in (100_000, 1_000_000):
        yield f"6 states, {steps:,} steps", measure_long_series(steps)


class Series:
    """A case's measurements, its F and H, and each channel's Q for a density of 1, by step."""

    def __init__(self, case, seed=0):
        rng, self.case, m = np.random.default_rng(seed), case, case.channels
        is_uneven = case.uneven or case.varying == "F"
        time_steps = rng.uniform(0.2, 1.8, case.steps) if is_uneven else np.ones(1)
        A, Qc = np.eye(case.order, k=1), np.diag(np.eye(case.order)[-1])
        steps = [discretize_van_loan(A, Qc, np.zeros((case.order, 0)), dt)[:2] for dt in time_steps]
        self.F = np.array([np.kron(np.eye(m), F) for F, _ in steps])
        self.shapes = np.array([[np.kron(np.diag(one), Q) for _, Q in steps] for one in np.eye(m)])
        self.H = np.eye(case.order * m)[None, :: case.order]
        if case.varying == "H":  # A sensor on a platform that rotates.
            cosines, sines = np.cos(angles := np.arange(case.steps) / 50), np.sin(angles)
            self.H = np.transpose([[cosines, sines], [-sines, cosines]]) @ self.H
        self.times = np.cumsum([0, *time_steps[:-1]]) if case.uneven else None
        self.std = rng.uniform(0.5, 2, case.steps) if case.varying == "measurement_std" else None
        noise = np.tensordot(DENSITIES[:m], self.shapes, 1)
        if case.each_state:
            noise = np.diag(np.kron(DENSITIES[:m], [10, 1]))[None]
        roots, x, z = [compute_covariance_root(Q) for Q in noise], np.zeros(case.order * m), []
        for k in range(case.steps):
            z.append(self.H[k % len(self.H)] @ x)
            x = self.F[k % len(self.F)] @ x + roots[k % len(roots)] @ rng.standard_normal(len(x))
        errors = rng.multivariate_normal(np.zeros(m), SENSOR_R[:m, :m], case.steps)
        errors *= 1 if self.std is None else self.std[:, None]
        self.z = drop_measurements(z + errors, case.missing)
        self.model = {"model": MODELS[case.order], "times": self.times, "measurement_std": self.std}
        if case.each_state:
            self.model = {"F": self.F.squeeze(), "H": self.H.squeeze()}

    def tune(self, z=None, robust=False):
        z, R = self.z if z is None else z, Covariance(1, form="full")
        return tune(KalmanProblem(z, Q=1, R=R, robust=robust, **self.model))


class Peer(MLEModel):
    """As in statsmodels' manual: standard deviations and a Cholesky factor, with no constraints."""

    def __init__(self, series):
        (_, m, n), self.series = series.H.shape, series
        super().__init__(series.z, k_states=n, initialization="diffuse")
        self["selection"] = np.eye(n)
        for name, matrices in {"design": series.H, "transition": series.F}.items():
            self[name] = np.moveaxis(matrices, 0, -1) if len(matrices) > 1 else matrices[0]
        self.variance_count = n if series.case.each_state else m
        self.lower = np.tril_indices(m)
        self.shapes = np.ascontiguousarray(series.shapes.transpose(0, 2, 3, 1))

    @property
    def start_params(self):
        return self.pack_parameters(np.eye(self.variance_count), np.eye(self.k_endog))

    def pack_parameters(self, Q, R):
        return np.concatenate([np.sqrt(Q.diagonal()), np.linalg.cholesky(R)[self.lower]])

    def update(self, params, **options):
        params, std = super().update(params, **options), self.series.std
        q, factor = params[: self.variance_count] ** 2, np.zeros((self.k_endog,) * 2, params.dtype)
        factor[self.lower] = params[self.variance_count :]
        R = factor @ factor.T
        self["obs_cov"] = R if std is None else R[:, :, None] * std**2
        Q = np.diag(q) if self.series.case.each_state else np.tensordot(q, self.shapes, 1)
        self["state_cov"] = Q.squeeze()

    def fit_parameters(self):
        """Fit with no smoothing and no standard errors."""
        with warnings.catch_warnings(action="ignore"):
            return self.fit(disp=False, return_params=True, maxiter=500)


def compare_statsmodels(series):
    """Both estimates are scored by statsmodels."""
    peer, best = Peer(series), series.tune()
    peer_seconds, estimate = measure_call(peer.fit_parameters)
    if peer_seconds < 0.5:
        own_seconds, peer_seconds = measure_interleaved(series.tune, peer.fit_parameters)
    else:
        (own_seconds,) = measure_interleaved(series.tune)
    difference = peer.loglike(peer.pack_parameters(**best.parameters)) - peer.loglike(estimate)
    return f"{format_speedup(own_seconds, peer_seconds)}, log likelihood {difference:+.4f}"


def compare_smoothers(series):
    """Each returns only the smoothed states and their covariances."""
    peer, m = Peer(series), series.case.channels
    noise = {"Q": np.diag(DENSITIES[:m]), "R": SENSOR_R[:m, :m]}
    parameters, output = peer.pack_parameters(**noise), SMOOTHER_STATE | SMOOTHER_STATE_COV

    def smooth_series():
        smoothed = kalman_filter(series.z, **noise, **series.model).smooth()
        return smoothed.states, smoothed.covariances

    def smooth_with_peer():
        with warnings.catch_warnings(action="ignore"):
            return peer.smooth(parameters, return_ssm=True, smoother_output=output)

    # With a time-varying F, statsmodels' diffuse steps disagree with its own wide-prior limit.
    expected = smooth_with_peer()
    error = np.abs(smooth_series()[0] - expected.smoothed_state.T)[expected.nobs_diffuse :].max()
    speedup = format_speedup(*measure_interleaved(smooth_series, smooth_with_peer))
    return f"{speedup}, states differ by {error:.0e}"


def compare_robust_fit(series):
    """Compare with the Gaussian fit of the clean series. Outliers are 3% of the measurements."""
    rng = np.random.default_rng(1)
    z = series.z + (rng.random(series.z.shape) < 0.03) * rng.normal(0, 30, series.z.shape)
    gaussian, clean, contaminated = measure_interleaved(
        series.tune, lambda: series.tune(robust=True), lambda: series.tune(z, robust=True), rounds=3
    )
    return (
        f"{contaminated / gaussian:.1f}x the Gaussian fit's {gaussian * 1e3:.1f} ms with outliers, "
        f"{clean / gaussian:.1f}x without"
    )


def format_speedup(own_seconds, peer_seconds):
    times = f"{own_seconds * 1e3:.1f} ms, {peer_seconds * 1e3:.1f} ms"
    return f"{peer_seconds / own_seconds:.1f}x ({times})"


def compare_pykalman(series):
    """EM fits all of Q, so it could pass a diagonal one's likelihood if it converged."""
    import pykalman

    start = {"transition_covariance": np.eye(4), "observation_covariance": np.eye(2)}
    peer = pykalman.KalmanFilter(
        series.F[0],
        series.H[0],
        initial_state_covariance=1e4 * np.eye(4),
        em_vars=list(start),
        **start,
    )
    peer_seconds, _ = measure_call(lambda: peer.em(series.z, n_iter=10))
    (own_seconds,), best = measure_interleaved(series.tune), series.tune()
    estimate = {"Q": peer.transition_covariance, "R": peer.observation_covariance}
    shortfall = (
        best.log_likelihood
        - kalman_filter(series.z, F=series.F[0], H=series.H[0], **estimate).log_likelihood
    )
    speedup = format_speedup(own_seconds, peer_seconds)
    return f"{speedup} its 10 rounds of EM, which end {shortfall:.0f} lower"


def compare_dynamax(series):
    """Its likelihood and gradient, compiled beforehand, under L-BFGS-B."""
    import jax

    jax.config.update("jax_enable_x64", True)
    from dynamax.linear_gaussian_ssm import lgssm_filter
    from dynamax.linear_gaussian_ssm.inference import make_lgssm_params

    def unpack_covariances(x):
        factor = jax.numpy.zeros((2, 2)).at[np.tril_indices(2)].set(x[4:])
        return jax.numpy.diag(x[:4] ** 2), factor @ factor.T

    @jax.jit
    @jax.value_and_grad
    def compute_cost(x):
        Q, R = unpack_covariances(x)
        start = jax.numpy.zeros(4), 1e6 * jax.numpy.eye(4)
        model = make_lgssm_params(
            *start, jax.numpy.array(series.F[0]), Q, jax.numpy.array(series.H[0]), R
        )
        return -lgssm_filter(model, jax.numpy.array(series.z)).marginal_loglik

    def fit():
        return minimize(compute_cost, [1, 1, 1, 1, 1, 0, 1], jac=True, method="L-BFGS-B").x

    own_seconds, peer_seconds = measure_interleaved(series.tune, fit, rounds=2)
    Q, R = map(np.array, unpack_covariances(fit()))
    estimate = kalman_filter(series.z, F=series.F[0], H=series.H[0], Q=Q, R=R).log_likelihood
    difference = series.tune().log_likelihood - estimate
    return f"{format_speedup(own_seconds, peer_seconds)}, log likelihood {difference:+.4f}"


def count_filterpy_calls():
    """Every call is counted: probes, both fits, validation, intervals and diagnostics."""
    call_counts = []
    for seed, (q, r) in enumerate(itertools.product((1e-3, 1, 100), (0.01, 100))):
        z, calls = simulate_constant_velocity([0.1], 4, 300, seed)[0], itertools.count()

        def run(p, _, z=z, calls=calls):
            next(calls)
            kf = KalmanFilter(2, 1)
            kf.F, kf.H, kf.P = CONSTANT_VELOCITY_F, np.eye(2)[:1], 100 * np.eye(2)
            kf.Q, kf.R = p["q"] * WHITE_ACCELERATION, p["r"] * np.eye(1)
            steps = [(kf.predict(), kf.update(measurement), kf.y, kf.S)[2:] for measurement in z]
            return Innovations(*zip(*steps, strict=True))

        ranges = {"q": Parameter(1e-4, 1e3, q, log=True), "r": Parameter(1e-3, 1e3, r, log=True)}
        tune(Problem(run, ranges))
        call_counts.append(next(calls))
    return f"{min(call_counts)} to {max(call_counts)} calls from 6 guesses"


LONG_SERIES_SCRIPT = """
import resource, time
import numpy as np
from kftune import Covariance, KalmanProblem, tune

rng = np.random.default_rng(0)
z = rng.normal(0, 0.1, ({steps}, 3)).cumsum(0).cumsum(0) + rng.normal(size=({steps}, 3))
for part in z[:100], z:
    started = time.perf_counter()
    tune(KalmanProblem(part, model="constant-velocity", Q=1, R=Covariance(1, form="full")))
megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
print(f"{{time.perf_counter() - started:.2f}} s, and {{megabytes:.0f}} MB for the whole process")
"""


def measure_long_series(steps):
    command = [sys.executable, "-c", LONG_SERIES_SCRIPT.format(steps=steps)]
    return subprocess.check_output(command, text=True, cwd=ROOT).strip()
