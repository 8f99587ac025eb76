"""Evaluation of the paper's claims against the computed evidence."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from engagement.model.parameters import Law
from engagement.ranges.scan import CROSSING_SUBDIVISIONS
from experiments.commands.envelope.result import Envelope
from experiments.commands.reproduce import published_values
from experiments.commands.reproduce.miss_reduction import (
    evaluate_mean_reduction,
    evaluate_reduction_at_all_ranges,
    evaluate_reduction_at_majority,
)
from experiments.commands.reproduce.result import Claim, PaperEvidence, Scans
from experiments.commands.reproduce.verdicts import (
    RANGE_TOLERANCE_KM,
    evaluate_gain_claim,
    evaluate_value_claim,
    require_reproduced_gain,
)
from tuner.statistics.confidence_intervals import (
    Interval,
    compute_mean_interval,
    compute_median_interval,
)

RangeLimit = Literal["min", "max"]


def evaluate_paper_claims(evidence: PaperEvidence) -> list[Claim]:
    """Return a ledger row for every claim that `evidence` has the data to test."""
    claims = []
    if (peak_speed_mps := evidence.peak_speed_mps) is not None:
        claims += [
            evaluate_value_claim(
                "peak-speed",
                "peak speed (m/s)",
                published_values.PEAK_SPEED_MPS,
                peak_speed_mps,
                is_fitted=True,
            )
        ]
    scans_by_case = {name: case.scans for name, case in evidence.cases.items() if case.scans}
    for name, scans in scans_by_case.items():
        published = published_values.CASES[name]
        claims += _evaluate_range_claims(f"{name}-max/", "max", published.max_km, scans)
        claims += [
            evaluate_reduction_at_majority(id, band, scans)
            for id, band in published.majority_reduction_bands.items()
        ]
        claims += _evaluate_range_claims(f"{name}-min/", "min", published.min_km, scans)
        claims += [
            evaluate_mean_reduction(id, band, scans)
            for id, band in published.mean_reduction_bands.items()
        ]
        claims += [
            evaluate_reduction_at_all_ranges(id, band, scans)
            for id, band in published.all_ranges_reduction_bands.items()
        ]
    if evidence.areas:
        claims += _evaluate_area_claims(evidence.areas)
    for name, case in evidence.cases.items():
        if case.printed_scans:
            claims += _evaluate_table1_claims(published_values.CASES[name], case.printed_scans)
    for name, scans in scans_by_case.items():
        shorter_band = scans.range_km[0], evidence.cases[name].search_range_km - scans.range_km[0]
        claims.append(
            evaluate_reduction_at_all_ranges(f"shorter-ranges/{name}", shorter_band, scans)
        )
    return claims


def estimate_effective_range(
    scans: Scans, limit: RangeLimit
) -> tuple[Interval, Interval, Interval]:
    """Return the median untuned range, the median tuned range and the mean paired gain.

    Each has a 95% interval over the searches. `limit` selects the minimum or the maximum range. A
    scan with no effective range counts as a maximum of 0, and as a minimum at the grid's last
    range.
    """
    if scans.open_ended:
        return Interval.from_estimate(), Interval.from_estimate(), Interval.from_estimate()
    min_km, max_km = np.array(scans.min_km, float), np.array(scans.max_km, float)
    if limit == "max":
        untuned, tuned = scans.split_untuned_and_tuned(np.where(np.isnan(min_km), 0, max_km))
    else:
        untuned, tuned = scans.split_untuned_and_tuned(
            np.nan_to_num(min_km, nan=scans.range_km[-1])
        )
    gain = tuned - untuned if limit == "max" else untuned - tuned
    return (
        compute_median_interval(untuned),
        compute_median_interval(tuned),
        compute_mean_interval(gain, scans.range_km[0]),
    )


def describe_empty_scans(scans: Scans) -> str:
    """Describe how many untuned and tuned scans have no effective range."""
    untuned, tuned = np.isnan(scans.split_untuned_and_tuned(np.array(scans.min_km, float)))
    return f"{untuned.sum()} of {untuned.size} untuned, {tuned.sum()} of {tuned.size} tuned"


def _evaluate_range_claims(
    prefix: str, limit: RangeLimit, published_km: tuple[float, float] | None, scans: Scans
) -> list[Claim]:
    """Return the untuned and tuned rows for one range limit, and a gain row if they differ."""
    if published_km is None:
        return []
    *medians, change = estimate_effective_range(scans, limit)
    has_empty_scan = not scans.open_ended and any(None in row for row in scans.min_km)
    note = (
        f"Scans with no effective range: {describe_empty_scans(scans)}." if has_empty_scan else ""
    )
    untuned, tuned = (
        evaluate_value_claim(
            prefix + filter_name,
            f"{limit}imum range, {filter_name} (km)",
            value,
            median,
            min_tolerance=RANGE_TOLERANCE_KM,
            is_fitted=prefix + filter_name in published_values.FITTED_CLAIM_IDS,
            note=note,
        )
        for filter_name, value, median in zip(
            ("untuned", "tuned"), published_km, medians, strict=True
        )
    )
    if published_km[0] == published_km[1]:
        return [untuned, tuned]
    quantity = f"{'rise' if limit == 'max' else 'fall'} in {limit}imum range (km)"
    derived = abs(published_km[1] - published_km[0])
    if change.low > 0 and not change.low <= derived <= change.high:
        note = (
            f"The direction is the paper's, but its {derived:g} km is outside the interval. {note}"
        )
    gain = evaluate_gain_claim(f"{prefix}gain", quantity, derived, change, note.strip())
    if limit == "max" and scans.crossing_km:
        untuned_km, tuned_km = np.transpose(scans.crossing_km)
        crossing_shift = compute_mean_interval(
            tuned_km - untuned_km, scans.range_km[0] / CROSSING_SUBDIVISIONS
        )
        if not np.isnan(crossing_shift.value):
            off_grid_note = (
                f"Off the grid, the maximum changes by {crossing_shift} km. {gain.note}".strip()
            )
            gain = gain.model_copy(update={"off_grid": crossing_shift, "note": off_grid_note})
    return [untuned, require_reproduced_gain(gain, tuned), gain]


def _evaluate_table1_claims(
    published: published_values.PublishedCase, scans: Scans
) -> Iterator[Claim]:
    """Yield the rows that test Table I's factors. The untuned rows belong to the case itself."""
    for name, band in published_values.DG_BANDS_KM.items():
        yield evaluate_mean_reduction(f"{published.table1_id}/{name}", band, scans)
    yield from _evaluate_range_claims(
        f"{published.table1_id}/max-", "max", published.max_km, scans
    )[1:]
    yield from _evaluate_range_claims(
        f"{published.table1_id}/min-", "min", published.min_km, scans
    )[1:]


def _evaluate_area_claims(areas: dict[Law, list[list[Envelope]]]) -> Iterator[Claim]:
    """Yield the rows on area lost to noise. The noiseless area is exact, so it adds no variance."""
    loss_percent = {
        law: {
            envelope.noise_factor: _compute_loss_percent(envelope.area, noiseless.area_km2)
            for (envelope,) in noisy
        }
        for law, ((noiseless,), *noisy) in areas.items()
    }
    for law, loss_by_noise_factor in loss_percent.items():
        for noise_factor, percent in loss_by_noise_factor.items():
            quantity = f"area lost at noise factor {noise_factor:g} (%)"
            yield evaluate_gain_claim(f"{law}-area/nf{noise_factor:g}", quantity, None, percent)
        if law == "pn":
            quantity = (
                "share of maximum range lost at 30° and 60°, minus that at the other headings, "
                "noise factor 4 (%)"
            )
            excess_loss = _compute_excess_loss(areas[law][0][0], areas[law][-1][0])
            yield evaluate_gain_claim("pn-area/30-and-60", quantity, None, excess_loss)
    dg_loss, pn_loss = loss_percent["dg"], loss_percent["pn"]
    quantity = "area lost from noise factor 1 to 2, minus that from 0 to 1 (%)"
    yield evaluate_gain_claim(
        "dg-area/nf2-over-nf1", quantity, None, dg_loss[2] - dg_loss[1] - dg_loss[1]
    )
    for noise_factor in dg_loss:
        quantity = f"share of area lost, minus PN's, noise factor {noise_factor:g} (%)"
        yield evaluate_gain_claim(
            f"dg-area/over-pn-nf{noise_factor:g}",
            quantity,
            None,
            dg_loss[noise_factor] - pn_loss[noise_factor],
        )


def _compute_loss_percent(remaining: Interval, reference: float) -> Interval:
    """Return the percentage of `reference` lost, or NaN unless `reference` is positive."""
    if not reference > 0:
        return Interval.from_estimate()
    value, low, high = (
        100 * (1 - bound / reference) for bound in (remaining.value, remaining.high, remaining.low)
    )
    return Interval.from_bounds(value, (low, high))


def _compute_excess_loss(noiseless: Envelope, noisy: Envelope) -> Interval:
    """Return the percentage of maximum range lost at 30° and 60°, minus that at other headings.

    The comparison uses maximum range because the paper's figure 5 plots it.
    """
    if np.isnan(noiseless.area_km2 + noisy.area_km2):  # The time limit censors a maximum range.
        return Interval.from_estimate()
    remaining = [
        Interval.from_bounds(km or 0, bounds)
        for km, bounds in zip(noisy.max_km, noisy.max_ci_km, strict=True)
    ]
    losses = map(
        _compute_loss_percent, remaining, (km or 0 for km in noiseless.max_km), strict=True
    )
    loss_table = np.array([(loss.value, loss.low, loss.high) for loss in losses])
    is_notable = np.isin(noiseless.headings_deg, published_values.NOTABLE_HEADINGS_DEG)
    notable_mean, other_mean = (
        Interval.from_bounds(value, (low, high))
        for value, low, high in (
            loss_table[is_notable].mean(axis=0),
            loss_table[~is_notable].mean(axis=0),
        )
    )
    return notable_mean - other_mean
