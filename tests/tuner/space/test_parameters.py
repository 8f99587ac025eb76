"""Integer, categorical and covariance parameters, from validation to the report."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kftune import Choice, Covariance, InputError, Parameter, Problem, load_result, sweep, tune
from tests.support.helpers import dump_deterministic_fields
from tuner.space.search_space import SearchSpace

R = np.array([[4, 1.8], [1.8, 1]])
BLOCKS = np.array([[2, 1, 0, 0], [1, 2, 0, 0], [0, 0, 0, 0], [0, 0, 0, 5.0]])


def test_integers_and_options_partition_the_unit_cube_equally():
    space = SearchSpace(
        {"n": Parameter(-1, 2, 0, integer=True), "c": Choice(["a", None, 3, True], 3)}
    )
    candidates = space.decode_candidates(
        space.from_unit_cube(np.tile((np.arange(400)[:, None] + 0.5) / 400, 2))
    )
    assert Counter(p["n"] for p in candidates) == dict.fromkeys([-1, 0, 1, 2], 100)
    assert Counter(repr(p["c"]) for p in candidates) == dict.fromkeys(
        ["'a'", "None", "3", "True"], 100
    )
    assert {type(p["n"]) for p in candidates} == {int}
    assert (space.levels.tolist(), space.is_categorical.tolist()) == ([4, 4], [False, True])
    assert space.find_active_bounds([2, 0]) == {"n": "upper"}
    assert space.find_active_bounds([1, 3]) == {}


@given(st.integers(1, 50), st.integers(1, 10**6), st.booleans(), st.floats(-0.1, 1.1))
def test_integer_stays_in_bounds_and_round_trips(low, width, log, point):
    space = SearchSpace({"n": Parameter(low, low + width, low, log=log, integer=True)})
    (value,) = space.from_unit_cube([point])
    assert low <= value == round(value) <= low + width
    assert space.from_unit_cube(space.to_unit_cube([value])) == [value]


@given(st.integers(1, 5), st.sampled_from(["blocks", "scale", "full"]), st.integers(0, 999))
def test_every_point_is_a_covariance_and_the_baseline_is_exact(size, form, seed):
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(size, size)) * 10.0 ** rng.integers(-4, 5, (size, 1))
    covariance = Covariance(root @ root.T, form)
    space = SearchSpace({"R": covariance})
    assert np.array_equal(
        space.decode_candidate(space.from_unit_cube(space.to_unit_cube(space.baseline)))["R"],
        covariance.matrix,
    )
    perturbed = space.decode_candidate(space.baseline + 1e-12)["R"]
    sigmas = np.sqrt(np.diag(covariance.matrix))
    assert np.abs((perturbed - covariance.matrix) / np.outer(sigmas, sigmas)).max() < 1e-3
    for p in space.decode_candidates(
        space.from_unit_cube(rng.uniform(-0.1, 1.1, (5, len(space.names))))
    ):
        assert np.array_equal(Covariance(p["R"]).matrix, p["R"])


@pytest.mark.parametrize(
    ("form", "row", "names", "expected"),
    [
        ("blocks", [1, -1], ["Q rows 0+1", "Q[3,3]"], BLOCKS * [10, 10, 1, 0.1]),
        ("scale", [2], ["Q"], 100 * BLOCKS),
        ("fixed", [], [], BLOCKS),
    ],
)
def test_form_scales_only_its_blocks(form, row, names, expected):
    space = SearchSpace({"Q": Covariance(BLOCKS, form)})
    assert space.names == names
    assert space.decode_candidate(row)["Q"] == pytest.approx(expected)


def test_a_full_matrix_is_its_variances_and_its_correlation():
    space = SearchSpace({"R": Covariance([1, 1], "full")})
    assert space.decode_candidate([np.log10(4), 0, 0.9])["R"] == pytest.approx(R)
    decoded = SearchSpace({"R": Covariance([3, 0], "full")}).decode_candidate([0, 0, 0])["R"]
    assert decoded == pytest.approx(3 * np.eye(2))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Parameter(1, 9, 2.5, integer=True), "baseline is 2.5, and must be an integer"),
        (lambda: Choice(["a", "b"], "c"), "'c', which is not among its options: 'a', 'b'"),
        (lambda: Choice([0, 1], True), "not among"),
        (lambda: Choice("ab", "a"), "Use a list"),
        (lambda: Choice([], None), "from 1 to"),
        (lambda: Choice(range(10**12), 0), "from 1 to"),
        (lambda: Choice([1, 1.0], 1), "twice"),
        (lambda: Choice([len, max], len), "JSON cannot store"),
        (lambda: Covariance([[1, 0.5], [0.4, 1]]), r"must be symmetric; \[0,1\] is 0.5"),
        (lambda: Covariance([[1, 2], [2, 1]]), r"smallest eigenvalue is -1\."),
        (lambda: Covariance([[1e-12, 2], [2, 1e12]]), "must be positive semidefinite"),
        (lambda: Covariance([1, -1e-20]), "must be positive semidefinite"),
        (lambda: Covariance([[0, 1], [1, 1]]), "must be positive semidefinite"),
        (lambda: Covariance(np.ones((2, 3))), "must be square"),
        (lambda: Covariance([1, np.nan]), "not a finite number"),
        (lambda: Covariance("wide"), "matrix of numbers"),
        (lambda: Covariance([0, 0]), "all zeros"),
        (lambda: Covariance(1, "diagonal"), "one of blocks, scale, full, fixed"),
        (lambda: Problem(max, {"Q": Covariance(np.eye(14), "full")}), "this has 105"),
        (lambda: tune(Problem(max, {"x": Parameter(4, 4, 4)})), "nothing to tune"),
    ],
)
def test_a_bad_parameter_names_its_cause(make, cause):
    with pytest.raises(InputError, match=cause):
        make()


UNSAFE_LABEL = "=1+<b>"
PENALTY = {"still": 1, UNSAFE_LABEL: 0, None: 2, 7: 0.5}
MIXED = {
    "age": Parameter(1, 30, baseline=5, integer=True),
    "motion": Choice(list(PENALTY), baseline="still"),
    "held": Parameter(4, 4, baseline=4),
    "R": Covariance([1, 1], "scale"),
}


def compute_mixed_cost(p, rng):
    assert (type(p["age"]), p["held"], p["R"].shape) == (int, 4, (2, 2))
    p["R"] *= 0.25  # The function may mutate its argument.
    return (
        0.1 * abs(p["age"] - 12) + PENALTY[p["motion"]] + np.log(p["R"][0, 0]) ** 2 + rng.random()
    )


@pytest.mark.slow
def test_each_parameter_type_is_tuned_printed_stored_and_plotted():
    best = tune(Problem(compute_mixed_cost, MIXED), out="mixed")
    assert [best.parameters[name] for name in ("age", "motion", "held")] == [12, UNSAFE_LABEL, 4]
    assert best.parameters["R"] == pytest.approx(4 * np.eye(2), rel=0.02)
    printed_rows = [line.split()[:3] for line in str(best).splitlines()[4:6]]
    assert printed_rows == [["age", "12", "5"], ["motion", repr(UNSAFE_LABEL), "'still'"]]
    stored = load_result("mixed")
    assert (dump_deterministic_fields(stored), stored.ranges) == (
        dump_deterministic_fields(best),
        MIXED,
    )
    assert stored.trials == best.trials
    assert type(stored.parameters["age"]) is int
    assert json.loads(best.as_json())["parameters"]["R"] == best.parameters["R"].tolist()
    table = best.frame("parameters").set_index("parameter")
    assert table.index.tolist() == ["age", "motion", "held", "R[0,0]", "R[1,1]"]
    assert (table.baseline["age"], table.tuned["age"], table.tuned["motion"]) == (
        5,
        12,
        UNSAFE_LABEL,
    )
    assert set(best.frame().motion.dropna()) == {"still", UNSAFE_LABEL, 7}
    assert UNSAFE_LABEL in [
        label.get_text() for a in best.plot("profile").axes for label in a.get_xticklabels()
    ]
    for path in Path("mixed").rglob("*.*"):
        text = path.read_text(encoding="utf-8-sig", errors="replace")
        assert not (path.suffix == ".csv" and ("\n=" in text or ",=" in text))
        assert not (path.suffix in (".html", ".md") and "1+<b>" in text)


def test_sweep_and_batched_function_accept_each_parameter_type():
    def compute_batch_costs(p, rngs):
        assert (p["age"].dtype.kind, p["R"].shape[1:]) == ("i", (2, 2))
        penalty = np.array([PENALTY[motion] for motion in p["motion"]])
        return np.add.outer(abs(p["age"] - 12) + penalty, [rng.random() for rng in rngs])

    (cell,) = sweep(
        "tune", Problem(compute_batch_costs, MIXED, batched=True), {"simulation.seed": [1]}
    ).cells
    assert (cell.results["parameters.age"], cell.results["parameters.motion"]) == (12, UNSAFE_LABEL)


@pytest.mark.parametrize("seed", range(3))
def test_a_correlated_matrix_is_recovered(seed):
    root = np.linalg.cholesky(R)

    def compute_gaussian_loss(p, rng):
        z = root @ rng.normal(size=(2, 50))
        return np.linalg.slogdet(p["R"])[1] + np.mean(np.sum(z * np.linalg.solve(p["R"], z), 0))

    best = tune(
        Problem(compute_gaussian_loss, {"R": Covariance(np.eye(2), form="full")}), seed=seed
    )
    assert best.parameters["R"] == pytest.approx(R, rel=0.2)
