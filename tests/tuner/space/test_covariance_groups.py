"""Tied variances: `Covariance(baseline, groups=...)`."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

from kftune import (
    Covariance,
    InputError,
    KalmanProblem,
    Problem,
    evaluate,
    load_result,
    tune,
)
from tuner.space.search_space import SearchSpace

GROUPS = ["horizontal", "horizontal", "vertical"]


def simulate_local_level(seed, step_count=600):
    rng = np.random.default_rng(seed)
    states = rng.normal(0, [1, 1, 0.3], (step_count, 3)).cumsum(axis=0)
    return states + rng.normal(0, [2, 2, 4], (step_count, 3))


def compute_local_level_loss(z, process_variances, measurement_variances):
    """Return the negative log likelihood of independent local-level channels, up to a constant."""
    x, P, loss = z[0], measurement_variances, 0
    for measurement in z[1:]:
        P = P + process_variances
        S, innovation = P + measurement_variances, measurement - x
        loss += np.sum(np.log(S) + innovation**2 / S) / 2
        x, P = x + P / S * innovation, P * measurement_variances / S
    return loss


@pytest.mark.parametrize("groups", [[7, 0, 7], ["1", 1, "1"], np.array(["b", "a", "b"])])
def test_group_shares_one_scale(groups):
    space = SearchSpace({"Q": Covariance([1, 2, 3], groups=groups)})
    assert space.names == ["Q rows 0+2", "Q[1,1]"]
    assert space.decode_candidate([1, -1])["Q"] == pytest.approx(np.diag([10, 0.2, 30]))


def test_scalar_baseline_expands_to_the_label_count():
    assert Covariance(2, groups=[0, 0, 1]) == Covariance([2, 2, 2], groups=(0, 0, 1))


def test_correlated_blocks_are_tied_and_zero_variances_stay_zero():
    baseline = np.kron(np.diag([1, 3, 0]), [[2, 1], [1, 2]])
    space = SearchSpace({"Q": Covariance(baseline, groups=[0, 0, 0, 0, 0, 1])})
    assert space.names == ["Q"]
    assert space.decode_candidate([2])["Q"] == pytest.approx(100 * baseline)


@given(st.lists(st.integers(0, 2), min_size=1, max_size=5), st.integers(0, 999))
def test_full_form_keeps_variance_ratios_and_tunes_every_correlation(groups, seed):
    rng, size = np.random.default_rng(seed), len(groups)
    factor = rng.normal(size=(size, size + 2))
    baseline = factor @ factor.T
    space = SearchSpace({"R": Covariance(baseline, "full", groups)})
    assert len(space.names) == len(set(groups)) + size * (size - 1) // 2
    assert space.decode_candidate(space.baseline + 1e-12)["R"] == pytest.approx(baseline, abs=1e-5)
    matrix = space.decode_candidate(space.from_unit_cube(rng.random(len(space.names))))["R"]
    log_scales = np.log(matrix.diagonal() / baseline.diagonal())
    is_tied = np.abs(np.subtract.outer(log_scales, log_scales)) < 1e-9
    assert np.array_equal(is_tied, np.equal.outer(groups, groups))


@pytest.mark.parametrize(
    ("baseline", "form", "groups", "message"),
    [
        ([1, 1], "blocks", [0, 0, 1], "each of the baseline's 2 rows; it has 3"),
        (1, "blocks", "aab", "must be a list"),
        (1, "blocks", 3, "must be a list"),
        (1, "blocks", {0, 1}, "must be a list"),
        (1, "blocks", [], "1 to 100 labels"),
        (1, "blocks", itertools.count(), "1 to 100 labels"),
        (1, "blocks", [0, 0.5], r"groups\[1\] must be an integer or a string; it is 0.5"),
        (1, "blocks", [[0, 1], [2]], r"groups\[0\] must be an integer"),
        (1, "scale", [0, 1], 'its form is "scale"'),
        (1, "fixed", [0, 1], 'its form is "fixed"'),
        ([[2, 1], [1, 2]], "blocks", [0, 1], "rows 0 and 1 .* are correlated"),
        ([1, 0], "full", [0, 0], "zero variance in row 1"),
    ],
)
def test_invalid_groups_error_names_the_cause(baseline, form, groups, message):
    with pytest.raises(InputError, match=message):
        Covariance(baseline, form, groups)


def test_label_count_must_match_the_model():
    with pytest.raises(InputError, match=r"R has shape .* must be 3 x 3"):
        KalmanProblem(simulate_local_level(0), model="level", Q=1, R=Covariance(1, groups=[0, 1]))


@pytest.mark.usefixtures("stub_rendering")
def test_tied_fit_matches_an_independent_optimizer_and_is_stored():
    z, tied = simulate_local_level(0), Covariance(1, groups=GROUPS)
    problem = KalmanProblem(z, model="level", Q=tied, R=tied)
    best = tune(problem, out="tied")

    def compute_loss(log_variances):
        return compute_local_level_loss(z, *np.exp(log_variances)[[[0, 0, 1], [2, 2, 3]]])

    expected = np.exp(minimize(compute_loss, np.log([1, 0.1, 4, 16]), method="L-BFGS-B").x)
    for name, indices in (("Q", [0, 0, 1]), ("R", [2, 2, 3])):
        matrix = best.parameters[name]
        assert matrix == pytest.approx(np.diag(expected[indices]), rel=0.01)
        assert matrix[0, 0] == matrix[1, 1]
        low, high = (np.diag(bound) for bound in best.parameter_ci[name])
        assert (low[0], high[0]) == (low[1], high[1])
        assert np.all((low < matrix.diagonal()) & (matrix.diagonal() < high))
    assert load_result("tied").ranges == {"Q": tied, "R": tied}
    assert evaluate(problem, best.parameters).gain_ci[0] > 0


@pytest.mark.usefixtures("stub_rendering")
def test_groups_are_part_of_the_study_id():
    def compute_cost(p, rng):
        return np.sum(np.log(p["Q"].diagonal() / [2, 2, 5]) ** 2) + rng.random()

    best = tune(Problem(compute_cost, {"Q": Covariance(1, groups=[0, 0, 1])}), out="study")
    assert best.parameters["Q"] == pytest.approx(np.diag([2, 2, 5]), rel=0.05)
    with pytest.raises(InputError, match="groups"):
        tune(Problem(compute_cost, {"Q": Covariance(1, groups=[0, 1, 1])}), out="study")


@pytest.mark.slow
def test_tied_intervals_cover_the_true_variances():
    tied, is_covered = Covariance(1, groups=GROUPS), []
    for seed in range(60):
        best = tune(KalmanProblem(simulate_local_level(seed), model="level", Q=tied, R=tied))
        for name, variances in (("Q", [1, 0.09]), ("R", [4, 16])):
            low, high = (np.diag(bound)[1:] for bound in best.parameter_ci[name])
            is_covered.extend((low < variances) & (variances < high))
    assert 0.92 <= np.mean(is_covered) < 1
