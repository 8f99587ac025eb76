"""Small results, made by hand, so that what a page should say of them is known."""

import numpy as np

from engagement.bearings.results import Accuracy, Bounds, Ghost, MonteCarlo
from engagement.results import MissComparison
from experiments.commands import registry  # noqa: F401 (It gives each result its page.)
from experiments.commands.common.factor_names import flatten_factors
from experiments.commands.envelope.result import Envelope
from experiments.commands.reproduce.result import LessonEvidence
from experiments.commands.sweep.result import Cell
from experiments.commands.track.result import TrackResult
from experiments.commands.tune.result import TuneResult
from experiments.commands.tune_factors.result import FactorTrial
from experiments.config.problem_schema import ProblemConfig
from experiments.config.schema import LessonConfig
from kftune import Parameter
from tuner.methods.history import Generation, SearchState
from tuner.statistics.paired_comparison import Comparison
from tuner.study.result import Trial

UNIT_FACTORS = {"closing_velocity": (1.0, 1.0), "los_rate": (1.0, 1.0)}
FACTORS = {"closing_velocity": (0.9, 1.1), "los_rate": (1.2, 0.8)}


def make_comparison(baseline=10, tuned=6, ci=(3, 5), **fields):
    gain = tuned - baseline if fields.get("maximize") else baseline - tuned
    means = {"baseline_mean": baseline, "tuned_mean": tuned}
    return Comparison(**{"runs": 1200, "gain": gain, "gain_ci": ci} | means | fields)


def make_miss_comparison(untuned=8, tuned=3, ci=(4, 6), hits=(0.25, 0.875), **fields):
    shares = {"untuned_hit_share": hits[0], "tuned_hit_share": hits[1]}
    return MissComparison(**dict(make_comparison(untuned, tuned, ci)) | shares | fields)


def make_generation(genes, costs):
    return Generation(genes=genes, costs=costs, simulations=10 * len(costs), steps=0, not_finite=0)


def make_search(row, method="ga", repeat=0, **fields):
    about = {"method": method, "repeat": repeat, "seconds": 1, "winner": (2, row)}
    return SearchState(**{"generations": [make_generation([row], [2])]} | about | fields)


def make_trial(validation=None, kind=Trial, **fields):
    about = {"method": "ga", "repeat": 0, "parameters": {"x": 0.25}, "search_cost": 2}
    spent = {"simulations": 100, "final_simulations": 20, "not_finite": 0}
    return kind(**about | spent | {"validation": validation or make_comparison()} | fields)


def make_factor_trial(factors=FACTORS, validation=None, **fields):
    return make_trial(
        validation or make_miss_comparison(),
        FactorTrial,
        parameters=flatten_factors(factors),
        **fields,
    )


def make_tune_result(validation=None, kind=TuneResult, **fields):
    """By default x goes from 0.5 to 0.25, and the cost from 10 to 6."""
    validation = validation or make_comparison()
    usual = {
        "name": "bowl",
        "config": ProblemConfig(),
        "ranges": {"x": Parameter(0, 1, baseline=0.5)},
        "parameters": {"x": 0.25},
        "validation": validation,
        "maximize": validation.maximize,
        "trials": [make_trial(validation)],
        "searches": [make_search([0.25])],
        "winner": 0,
        "history": [2],
        "steps": 0,
        "search_seconds": 1,
        "resumed_from_generation": 0,
    }
    return kind(**usual | fields)


def make_envelope(noise_factor, min_km, max_km, area, **fields):
    """On headings 0°, 90° and 180°."""
    ends = list(zip(min_km, max_km, strict=True))
    usual = {
        "headings_deg": [0, 90, 180],
        "intervals_km": [[] if None in pair else [pair] for pair in ends],
        "factors": [UNIT_FACTORS] * 3,
        "not_finite": 0,
    }
    about = {"noise_factor": noise_factor, "min_km": min_km, "max_km": max_km, "area_km2": area}
    return Envelope(**about | usual | fields)


def make_monte_carlo():
    shared = {"runs": 1500, "ideal_nees": 4}
    return MonteCarlo(
        times_s=[0, 10, 20],
        rms_error_km=[6, 5, 7],
        sigma_km=[5, 2.5, 1],
        nees=[4, 20, 90],
        ekf=Accuracy(rms_error_km=7, sigma_km=1, nees=90, diverged=3, overconfident=True, **shared),
        batch_map=Accuracy(
            rms_error_km=2, sigma_km=2.1, nees=4.5, diverged=0, overconfident=False, **shared
        ),
    )


def make_track_result(**fields):
    """The emitter is seen due north, then north-east, then due east. Points are (north, east)."""
    sigmas = [(4, 3), (2, 1.5), (0.8, 0.6)]
    usual = {
        "config": LessonConfig().changed({"emitter.ring_km": 25}),
        "position_sigma_km": 1,
        "position_error_km": 0.5,
        "exposure_s": 14.2,
        "ellipse_km": (0.8, 0.6),
        "times_s": [0, 10, 20],
        "observer_km": [(1, 2), (21, -7), (33, -6)],
        "emitter_km": [(31, 2), (32, 4), (33, 6)],
        "means": [[28, 1, 0, 0], [31, 5, 0, 0], [33.3, 6.4, 0, 0]],
        "covariances": [np.diag([n**2, e**2, 7, 7]).tolist() for n, e in sigmas],
        "bounds": Bounds(
            with_prior_km=[4.5, 2, 0.9],
            bearings_alone_km=[np.inf, 9, 1.5],
            prior_share=[1, 0.6, 0.35],
            information=[],
        ),
        "ghosts": [],
        "monte_carlo": None,
    }
    return TrackResult(**usual | fields)


GHOSTS = [
    Ghost(scale=0.5, start_km=(16, 2), end_km=(18, 9), mismatch_deg=[0, 0, -8]),
    Ghost(scale=2, start_km=(61, 2), end_km=(70, 3), mismatch_deg=[0, 0, 5]),
]


def make_lesson_evidence():
    results = {"exposure_s": 5, "position_sigma_km": 2}
    return LessonEvidence(
        estimates={"prior": (52, 6), "fused": (47.234, 2.683)},
        fusion={},
        prior=([30, 40], [[16, 0], [0, 25]]),
        posterior=([33, 44], [[6, 7], [7, 10]]),
        one_bearing={},
        tracks={
            "dogleg": make_track_result(ghosts=GHOSTS),
            "dogleg, wide prior": make_track_result(monte_carlo=make_monte_carlo()),
        },
        trade=[Cell(settings={"route.speed_mps": 200}, results=results)],
        stationary={"across": make_track_result(), "dead-ahead": make_track_result()},
    )
