"""Single precision: no implicit widening, agreement with double, and use for ranking only."""

import math
import re

import numpy as np
import pytest
from numba import njit

from benchmarks.floor import compile_step
from engagement.kernel.flights import simulate_flights
from engagement.kernel.initialization import Cases
from engagement.kernel.noise import Noise
from engagement.kernel.outcome import Ending
from experiments.commands.base import CommandContext
from experiments.commands.reproduce.paper_evidence import build_case_config, compute_evidence
from experiments.config.schema import ReproduceConfig
from kftune import load_result, tune
from tests.support.helpers import FIXTURES, load_small_config, make_engagement, make_noise
from tuner.runtime.jit.single_precision import SinglePrecisionCompiler
from tuner.runtime.parallel.workers import Workers
from tuner.runtime.random_streams import Purpose

THIRD, PAIR = 1 / 3, (0.1, 0.7)


def compute_mean_misses(config, genes, noise_source, precision):
    runs = simulate_flights(
        config, Cases.from_model(config, genes=genes), noise_source, precision=precision
    )
    return runs.miss_m.mean(axis=1)


def detect_precision(config, search):
    """Return the only precision that reproduces the costs of the search's first generation."""
    first = search.generations[0]
    noise_source = Noise(0, Purpose.SEARCH, range(*first.runs), search.repeat)
    (matching_precision,) = (
        precision
        for precision in (np.float32, np.float64)
        if first.costs
        == pytest.approx(compute_mean_misses(config, first.genes, noise_source, precision), 1e-12)
    )
    return matching_precision


@pytest.mark.parametrize("precision", [np.float32, np.float64])
def test_constants_take_the_precision_of_the_arguments_as_in_numpy(precision):
    def compute_mixed_expression(x, count):
        selected = x[0] if x[0] > 5 else 1.1
        return (2 * x[0] ** 2 - THIRD + PAIR[1]) * math.pi / 3 + selected, 30_000 * count + 1

    compiled, x = (
        njit(pipeline_class=SinglePrecisionCompiler)(compute_mixed_expression),
        np.array([1.7], precision),
    )
    assert compiled(x, 10**9) == compute_mixed_expression(x, 10**9)
    assert str(compiled.nopython_signatures[0].return_type[0]) == precision.__name__


def test_step_has_no_widening_to_double_and_no_masked_store():
    llvm, assembly = compile_step(make_engagement("dg"), np.float32)
    assert not re.search(r"vmaskmovps\s+%ymm", assembly)
    assert "fmul" in llvm
    assert "fpext" not in llvm


@pytest.mark.parametrize(
    ("config", "tolerance_m"),
    [
        (make_engagement("pn", 40, 30, 4), 0.002),
        (make_engagement("dg", 80, 180), 0.0005),
        (make_engagement("dg", 4, 60, simulation__time_step_s=0.001), 0.0005),
        (make_engagement("pn", 20, 90, 0.1), 0.0001),
    ],
)
def test_single_precision_approximates_the_misses_and_their_ranking(config, tolerance_m):
    gene_count = len(config.guidance.factors.to_genes(config.guidance.law))
    genes = np.random.default_rng(0).uniform(0.8, 1.2, (16, gene_count))
    single, double = (
        compute_mean_misses(config, genes, make_noise(8), dtype)
        for dtype in (np.float32, np.float64)
    )
    assert 0 < np.median(np.abs(single - double)) < tolerance_m
    assert double[single.argmin()] < 1.02 * double.min()


def test_single_precision_records_each_termination_reason():
    config = make_engagement(simulation__time_limit_s=20)
    genes = [[1, 1, 1, 1], [1, 1, 1, 1], [1, math.nan, 1, 1], [1, 1, 1, 1]]
    cases = Cases.from_model(
        config, genes=genes, range_km=[6, 30, 6, 6], heading_deg=[30, 30, 30, 330]
    )
    single, double = (
        simulate_flights(config, cases, make_noise(), precision=dtype)
        for dtype in (np.float32, np.float64)
    )
    endings = [Ending.PASSED, Ending.TIME_LIMIT, Ending.NOT_FINITE, Ending.PASSED]
    assert single.ending.ravel().tolist() == endings
    for name, values in vars(double).items():
        assert getattr(single, name) == pytest.approx(values, rel=1e-5, abs=1e-3, nan_ok=True)


def test_only_ranking_methods_use_single_precision_and_final_selection_uses_double():
    config = load_small_config(search__controls=["random", "cmaes", "frugal"])
    searches = tune(config).searches
    precision_by_method = {search.method: detect_precision(config, search) for search in searches}
    assert precision_by_method.pop("frugal") is np.float64
    assert precision_by_method == dict.fromkeys(["ga", "random", "cmaes"], np.float32)
    final = searches[0].final
    noise_source = Noise(0, Purpose.SELECTION, final.runs_each[-1], repeat=1)
    untuned = compute_mean_misses(config, final.genes[-1], noise_source, np.float64)
    assert final.costs[-1] == pytest.approx(untuned.item(), rel=1e-12)


@pytest.mark.parametrize(
    "change",
    [
        {"search__single_precision": False},
        {"sensor__noise_factor": 0.09},
        {"sensor__angle_sigma_mrad": 0.02},
        {"sensor__range_sigma_m": 0.02},
        {"simulation__time_step_s": 0.0009, "scenario__range_km": 1},
    ],
)
def test_search_uses_double_precision_on_request_or_at_low_noise(change):
    config = load_small_config(ga__generations=1, search__final=False, **change)
    assert detect_precision(config, tune(config).search) is np.float64


def test_user_cost_receives_double_precision_flights():
    config = load_small_config(ga__generations=1, search__final=False)
    (first,) = tune(config, cost=lambda runs: runs.miss_m.mean()).search.generations
    double = compute_mean_misses(config, first.genes, Noise(0, Purpose.SEARCH, 5), np.float64)
    assert first.costs == pytest.approx(double, rel=1e-12)


def test_reproduction_ranks_in_single_precision_and_validates_in_double():
    sizes = {"reproduce.searches": 2, "reproduce.scans": 2, "scan.step_km": 20}
    sizes |= {"ga.population": 4, "ga.generations": 1, "simulation.runs": 2}
    base = ReproduceConfig().changed(sizes)
    evidence = compute_evidence(base, CommandContext(Workers()), names=["pn-30-nf2"], areas=False)
    case, config = evidence.cases["pn-30-nf2"], build_case_config(base, "pn-30-nf2")
    assert detect_precision(config, case.first_search) is np.float32
    noise_source = Noise(0, Purpose.VALIDATION, config.validation.runs)
    tuned_mean_m = compute_mean_misses(config, case.first_search.best[1], noise_source, np.float64)
    assert case.trials[0].validation.tuned_mean_m == pytest.approx(tuned_mean_m.item(), rel=1e-12)


@pytest.mark.parametrize("fixture_path", ["format-1/tune", "format-2/tune", "format-2/envelope"])
def test_older_formats_load_with_single_precision_disabled(fixture_path):
    assert load_result(FIXTURES / fixture_path).config.search.single_precision is False
