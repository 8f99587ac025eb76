"""Inputs, evidence and claims of the bearings-only lesson."""

from collections.abc import Iterator

import numpy as np

from engagement import bearings
from engagement.bearings.tracker import compute_position_sigma
from experiments.commands.base import CommandContext
from experiments.commands.reproduce.result import Claim, LessonEvidence
from experiments.commands.reproduce.verdicts import (
    RELATIVE_TOLERANCE,
    evaluate_qualitative_claim,
    evaluate_value_claim,
)
from experiments.commands.sweep.compute import compute_cells, expand_grid
from experiments.commands.track.compute import compute_track, prepare_study
from experiments.config.loader import apply_overrides, build_config, read_preset
from experiments.config.schema import LessonConfig
from tuner.statistics.confidence_intervals import Interval

WIDE_PRIOR = {"tracker.position_sigma_km": 10, "tracker.velocity_sigma_mps": 50}
MONTE_CARLO_RUNS = 500
TRADEOFF_GRID = {
    "route.legs.0.duration_s": [30, 60, 90, 120, 150, 180, 210, 240, 270],
    "route.legs.1.heading_deg": [0, 30, 60, 180],
}
BEARING_TOLERANCE_DEG = 1e-6

# (row id, quantity, published value)
FUSION_VALUES = [
    ("gain", "gain K", 0.8),
    ("range", "fused range (km)", 47.2),
    ("sigma", "fused sigma (km)", 2.7),
    ("sigma-needed", "second sigma for a fused 2 km (km)", 2.1),
]
ONE_BEARING_VALUES = [
    ("before", "√tr P before (km)", 5.66),
    ("after", "√tr P after (km)", 4.09),
    ("along", "semi-axis along the line of sight (km)", 4.0),
    ("across", "semi-axis across it (km)", 0.85),
]
DOGLEG_VALUES = {"straight": (4.3, 0), "dogleg": (0.6, 143)}
STATIONARY_PRESETS = {"across": "lesson-stationary", "dead-ahead": "lesson-dead-ahead"}


def compute_evidence(dogleg: LessonConfig, context: CommandContext) -> LessonEvidence:
    """Compute the slides' examples, and simulate `dogleg` and a straight route on its first leg."""
    first, second = (52, 6), (46, 3)
    fused = bearings.fuse(*first, *second)
    mean, covariance = np.array([30.0, 40.0]), 16 * np.eye(2)
    first_update = bearings.update([0, 0], 52, mean=mean, covariance=covariance, sigma_deg=1)
    second_update = bearings.update(
        [0, 0], 52, mean=first_update.mean, covariance=first_update.covariance, sigma_deg=1
    )
    straight = apply_overrides(
        dogleg, {"route.legs": [{"heading_deg": dogleg.route.legs[0].heading_deg}]}
    )
    routes = {"straight": straight, "dogleg": dogleg}
    monte_carlo_overrides = WIDE_PRIOR | {"simulation.runs": MONTE_CARLO_RUNS}
    routes |= {
        f"{name}, wide prior": apply_overrides(route, monte_carlo_overrides)
        for name, route in routes.items()
    }
    two_leg_route = apply_overrides(
        straight, {"route.legs": [dict(straight.route.legs[0], duration_s=0), {}]}
    )
    return LessonEvidence(
        estimates={"prior": first, "cross-fix": second, "fused": fused[:2]},
        fusion={
            "gain": fused.gain,
            "range": fused.value,
            "sigma": fused.sigma,
            "sigma-needed": bearings.sigma_needed(first[1], 2),
        },
        prior=(mean.tolist(), covariance.tolist()),
        posterior=(first_update.mean.tolist(), first_update.covariance.tolist()),
        one_bearing={
            "before": compute_position_sigma(covariance),
            "after": compute_position_sigma(first_update.covariance),
            "along": first_update.ellipse.major_km,
            "across": first_update.ellipse.minor_km,
            "second-along": second_update.ellipse.major_km,
            "second-across": second_update.ellipse.minor_km,
        },
        tracks={name: compute_track(route, context) for name, route in routes.items()},
        trade=compute_cells(
            two_leg_route, context, prepare_study, expand_grid(TRADEOFF_GRID), holds_gil=True
        ),
        stationary={
            leg: compute_track(build_config(LessonConfig, read_preset(preset), {}), context)
            for leg, preset in STATIONARY_PRESETS.items()
        },
    )


def evaluate_lesson_claims(evidence: LessonEvidence) -> Iterator[Claim]:
    """Yield a ledger row for each number and each qualitative statement on the slides."""
    for part, quantity, published in FUSION_VALUES:
        yield evaluate_value_claim(f"fusion/{part}", quantity, published, evidence.fusion[part])
    for part, quantity, published in ONE_BEARING_VALUES:
        yield evaluate_value_claim(
            f"one-bearing/{part}", quantity, published, evidence.one_bearing[part]
        )
    yield from _evaluate_second_bearing_claims(evidence.one_bearing)
    yield from _evaluate_stationary_claims(evidence)
    yield from _evaluate_ghost_claims(evidence)
    for route, (sigma, exposure) in DOGLEG_VALUES.items():
        track = evidence.tracks[route]
        rows = [
            ("sigma", "√tr P at the end (km)", sigma, track.position_sigma_km),
            ("exposure", "time inside the ring (s)", exposure, track.exposure_s),
        ]
        for part, quantity, published, value in rows:
            note = "The slides omit the scenario. This one is fitted to them."
            id = f"dogleg/{route}-{part}"
            yield evaluate_value_claim(id, quantity, published, value, is_fitted=True, note=note)


def _evaluate_second_bearing_claims(axes_km: dict[str, float]) -> Iterator[Claim]:
    across, along = axes_km["second-across"], axes_km["second-along"]
    rows = [
        ("across", "thinner", across, across < (1 - RELATIVE_TOLERANCE) * axes_km["across"]),
        ("along", "unchanged", along, abs(along / axes_km["along"] - 1) <= RELATIVE_TOLERANCE),
    ]
    for direction, statement, km, holds in rows:
        quantity = f"semi-axis {direction} it after a second bearing from the same spot (km)"
        yield evaluate_qualitative_claim(
            f"one-bearing/second-{direction}",
            quantity,
            statement,
            Interval.from_estimate(km),
            holds,
        )


def _evaluate_stationary_claims(evidence: LessonEvidence) -> Iterator[Claim]:
    for leg, track in evidence.stationary.items():
        observable = bool(np.isfinite(track.bounds.bearings_alone_km[-1]))
        expected = leg != "dead-ahead"
        prior_km = track.config.tracker.position_sigma_km
        yield evaluate_qualitative_claim(
            f"stationary/{leg}",
            f"longer semi-axis at the end, from a prior of {prior_km:g} km (km)",
            "range observable" if expected else "range unobservable",
            Interval.from_estimate(track.ellipse_km[0]),
            observable == expected,
            "The slides give no numbers here, so the two legs are assumed. Range counts as "
            "observable if the bearings alone, with no prior, bound the position.",
        )


def _evaluate_ghost_claims(evidence: LessonEvidence) -> Iterator[Claim]:
    for route, part, statement in (
        ("straight", "straight", "all"),
        ("dogleg", "after-turn", "only one"),
    ):
        ghosts = evidence.tracks[route].ghosts
        track_count = 1 + len(ghosts)  # Includes the true track.
        matching_count = 1 + sum(
            np.abs(ghost.mismatch_deg).max() < BEARING_TOLERANCE_DEG for ghost in ghosts
        )
        expected = track_count if statement == "all" else 1
        yield evaluate_qualitative_claim(
            f"ghosts/{part}",
            f"scaled tracks that fit every bearing, of {track_count} tried",
            statement,
            Interval.from_estimate(matching_count),
            matching_count == expected if ghosts else None,
        )
