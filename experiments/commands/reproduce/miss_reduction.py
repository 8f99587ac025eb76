"""Reduction in mean miss distance over a band of ranges, and the claims that test it."""

from typing import NamedTuple

import numpy as np

from experiments.commands.reproduce.published_values import RangeBand
from experiments.commands.reproduce.result import Claim, Scans
from experiments.commands.reproduce.verdicts import evaluate_gain_claim, evaluate_qualitative_claim
from tuner.runtime.arrays import FloatArray
from tuner.statistics.confidence_intervals import (
    Interval,
    compute_mean_and_margin,
    compute_mean_interval,
    format_number,
)


class MissReduction(NamedTuple):
    """Untuned and tuned mean miss distances over a band of ranges, each as [scan, range]."""

    range_km: FloatArray
    untuned_m: FloatArray
    tuned_m: FloatArray

    @classmethod
    def from_scans(cls, scans: Scans, band: RangeBand) -> MissReduction:
        """Select the ranges of `scans` that lie in `band`, including both limits."""
        range_km = np.array(scans.range_km)
        in_band = (band[0] <= range_km) & (range_km <= band[1] + 1e-9)
        untuned, tuned = scans.split_untuned_and_tuned(scans.mean_miss_m)
        return cls(range_km[in_band], untuned[:, in_band], tuned[:, in_band])

    @property
    def reduction_m(self) -> FloatArray:
        """Untuned minus tuned mean miss, as [scan, range]."""
        return self.untuned_m - self.tuned_m

    @property
    def is_complete(self) -> bool:
        """Whether the band is nonempty and has no truncated or non-finite run."""
        return bool(len(self.range_km)) and not np.isnan(self.reduction_m).any()

    def compute_simultaneous_intervals(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the mean reduction at each range, and its simultaneous 95% bounds (low, high)."""
        mean, margin = compute_mean_and_margin(self.reduction_m.T, test_count=len(self.range_km))
        return mean, mean - margin, mean + margin

    def describe(self) -> str:
        """Describe how many ranges have a significant change, and the largest increased miss."""
        _, low, high = self.compute_simultaneous_intervals()
        is_lower, is_higher = low > 0, high < 0
        sentence = (
            f"Of {len(self.range_km)} ranges, the mean miss clearly falls at {is_lower.sum()}, "
            f"clearly rises at {is_higher.sum()}, and is in doubt at "
            f"{np.sum(~is_lower & ~is_higher)}."
        )
        if is_higher.any():
            max_miss_m = self.tuned_m.mean(axis=0)[is_higher].max()
            sentence += (
                f" Where it clearly rises, it reaches {format_number(max_miss_m, 2)} m at most."
            )
        return sentence


def evaluate_mean_reduction(id: str, band: RangeBand, scans: Scans) -> Claim:
    """Test the claim that the miss decreases on average over `band`."""
    reduction = MissReduction.from_scans(scans, band)
    band_label = f"at {band[0]:g} km" if band[0] == band[1] else f"over {_format_band(band)}"
    mean_reduction = (
        compute_mean_interval(reduction.reduction_m.mean(axis=1))
        if reduction.is_complete
        else Interval.from_estimate()
    )
    return evaluate_gain_claim(id, f"fall in mean miss {band_label} (m)", None, mean_reduction)


def evaluate_reduction_at_all_ranges(id: str, band: RangeBand, scans: Scans) -> Claim:
    """Test the claim that the miss decreases at every range in `band`.

    The statistic is the minimum reduction over the band, with simultaneous 95% bounds.
    """
    reduction = MissReduction.from_scans(scans, band)
    quantity = f"least fall in mean miss at any range of {_format_band(band)} (m)"
    if not reduction.is_complete:
        return evaluate_gain_claim(id, quantity, None, Interval.from_estimate())
    mean, low, high = reduction.compute_simultaneous_intervals()
    is_lower_at_all_ranges = np.all(reduction.reduction_m > 0, axis=1)
    note = (
        f"{reduction.describe()} It is lower at every range in {is_lower_at_all_ranges.sum()} of "
        f"the {len(is_lower_at_all_ranges)} winners' scans."
    )
    return evaluate_gain_claim(
        id, quantity, None, Interval.from_bounds(mean.min(), (low.min(), high.min())), note
    )


def evaluate_reduction_at_majority(id: str, band: RangeBand, scans: Scans) -> Claim:
    """Test the claim that the miss decreases at "a lot of ranges", read as over half of `band`."""
    reduction = MissReduction.from_scans(scans, band)
    range_count = len(reduction.range_km)
    quantity = f"ranges with a lower mean miss, of the {range_count} in {_format_band(band)}"
    statement = "a lot (say, over half)"
    if not reduction.is_complete:
        return evaluate_qualitative_claim(id, quantity, statement, Interval.from_estimate(), None)
    mean, low, high = reduction.compute_simultaneous_intervals()
    min_count, max_count = int(np.sum(low > 0)), range_count - int(np.sum(high < 0))
    holds = None if min_count <= range_count / 2 < max_count else min_count > range_count / 2
    reduced_count = Interval.from_bounds(int(np.sum(mean > 0)), (min_count, max_count))
    return evaluate_qualitative_claim(
        id, quantity, statement, reduced_count, holds, reduction.describe()
    )


def _format_band(band: RangeBand) -> str:
    return f"{band[0]:g}-{band[1]:g} km"
