"""Confidence intervals, and the reasons for undetermined parameters."""

import math

import numpy as np
import pytest

from kftune import Covariance, KalmanProblem, Parameter, Problem, kalman_filter, tune
from tests.support.likelihood_problems import (
    CONSTANT_VELOCITY,
    FULL_COVARIANCE,
    LEVEL,
    SENSOR_R,
    VARIANCES,
    maximize_by_simplex,
)
from tests.support.linear_models import (
    CONSTANT_VELOCITY_F,
    simulate_constant_velocity,
    simulate_linear_model,
)
from tuner.likelihood.indeterminacy import Indeterminacy, Reason


def test_variance_with_maximum_at_zero():
    z = 0.5 * np.arange(400) + np.random.default_rng(0).normal(size=400)
    best = tune(KalmanProblem(z, Q=1e6, R=1, **CONSTANT_VELOCITY))
    line = np.polynomial.Polynomial.fit(range(400), z, 1)
    assert best.parameters["R"].item() == pytest.approx(
        np.sum((z - line(np.arange(400))) ** 2) / 398, 1e-3
    )
    low, high = (bound.item() for bound in best.parameter_ci["Q"])
    assert best.converged and low == 0 and best.parameters["Q"] < high / 1e4
    assert "Q: it is not significantly different from zero." in best.page().summary

    def compute_profile(r):
        return kalman_filter(z, Q=high, R=r, **CONSTANT_VELOCITY).log_likelihood

    assert (
        1.8 < best.log_likelihood - compute_profile(*maximize_by_simplex(compute_profile, [1])) < 4
    )


def test_unidentified_parameters_have_a_reason_and_no_interval():
    def run(p, _):
        return kalman_filter(LEVEL, model="level", Q=p["q"], R=p["r"] + p["duplicate"])

    extra_parameters = {
        "duplicate": Parameter(1e-4, 1e3, 1, log=True),
        "unused": Parameter(0, 1, 0.5),
    }
    best = tune(Problem(run, VARIANCES | extra_parameters))
    reference = tune(KalmanProblem(LEVEL, model="level", Q=1, R=1))
    assert best.undetermined == {
        "r": "it is confounded with duplicate",
        "duplicate": "it is confounded with r",
        "unused": "it has no effect on the likelihood",
    }
    assert np.isnan([best.parameter_ci[name] for name in best.undetermined]).all()
    assert best.indeterminacies["r"] == Indeterminacy(
        reason=Reason.CONFOUNDED, confounded_with=["duplicate"]
    )
    assert best.parameter_ci["q"] == pytest.approx(np.ravel(reference.parameter_ci["Q"]), rel=0.02)
    assert (best.parameters["unused"], best.converged) == (0.5, True)


def test_unobservable_state_keeps_its_baseline():
    best = tune(KalmanProblem(LEVEL, F=CONSTANT_VELOCITY_F, H=[0, 1], Q=[7, 1], R=1))
    reference = tune(KalmanProblem(LEVEL, model="level", Q=1, R=1))
    assert best.parameters["Q"].diagonal() == pytest.approx(
        [7, reference.parameters["Q"].item()], 1e-3
    )
    assert best.undetermined == {"Q[0,0]": "it has no effect on the likelihood"}
    assert np.isnan(best.parameter_ci["Q"][0]).tolist() == [[True, False], [False, False]]


def test_interval_width_matches_asymptotic_theory():
    """A variance's sigma is √((kurtosis − 1) / n) of itself."""
    rng, fixed = np.random.default_rng(0), Covariance(0, form="fixed")
    for z, kurtosis in (rng.normal(size=40_000), 3), (rng.laplace(size=40_000), 6):
        best = tune(KalmanProblem(z, model="level", Q=fixed, R=1))
        low, high = np.ravel(best.parameter_ci["R"]) / z.var(ddof=1)
        assert (1 - low, high - 1) == pytest.approx([1.96 * ((kurtosis - 1) / 4e4) ** 0.5] * 2, 0.2)
        assert list(best.parameter_ci) == ["R"]


@pytest.mark.slow
def test_coverage_on_short_series_with_heavy_tails():
    def draw(rng, shape):
        return rng.laplace(size=shape) / math.sqrt(2)

    is_covered = []
    for seed in range(80):
        z = simulate_constant_velocity([0.05, 0.2], SENSOR_R, 300, seed, draw)[0]
        bounds = tune(KalmanProblem(z, Q=1, R=FULL_COVARIANCE, **CONSTANT_VELOCITY)).parameter_ci
        for name, truth in {"Q": np.diag([0.05, 0.2]), "R": SENSOR_R}.items():
            is_covered += list(
                ((bounds[name][0] < truth) & (truth < bounds[name][1]))[np.triu(truth) > 0]
            )
    assert 0.92 < np.mean(is_covered) < 0.995


@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_imprecise_variance_has_profile_likelihood_bounds(unit):
    """The noise is uniform, so the sandwich is the narrower, and the fall is 1.92."""
    z = (
        unit
        * simulate_linear_model(1, 1, 4, 1, 300, 1, lambda rng, n: rng.uniform(-1, 1, n) * 3**0.5)[
            0
        ]
    )
    best = tune(KalmanProblem(z, model="level", Q=1, R=1))
    for bound in np.ravel(best.parameter_ci["R"]):

        def compute_profile(q, r=bound):
            return kalman_filter(z, model="level", Q=q, R=r).log_likelihood

        assert (
            1.7
            < best.log_likelihood
            - compute_profile(*maximize_by_simplex(compute_profile, [4 * unit**2]))
            < 3.5
        )


@pytest.mark.parametrize("form", ["blocks", "full"])
def test_tied_variances_share_a_narrower_interval(form):
    z = simulate_constant_velocity([0.05] * 3, np.diag([2, 8, 1]), 1000)[0]
    R = Covariance([1, 4, 1], form, groups=["horizontal", "horizontal", "vertical"])
    tied, free = (tune(KalmanProblem(z, Q=1, R=one, **CONSTANT_VELOCITY)) for one in (R, 1))
    (low, high), (free_low, free_high) = (
        np.diagonal(result.parameter_ci["R"], axis1=1, axis2=2) for result in (tied, free)
    )
    assert (low[1], high[1]) == pytest.approx((4 * low[0], 4 * high[0]))
    assert (low < [2, 8, 1]).all() and (high > [2, 8, 1]).all()
    assert (high - low)[0] / (free_high - free_low)[0] == pytest.approx(0.5**0.5, rel=0.2)
