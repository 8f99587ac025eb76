"""Paired comparison of two candidates: their mean costs, the gain and its interval."""

import math
from typing import Self

import numpy as np
from pydantic import model_validator

from tuner.runtime.arrays import FloatArray
from tuner.runtime.records import FloatOrInf, FloatOrNan, Record
from tuner.statistics.confidence_intervals import (
    MIN_INTERVAL_RUNS,
    Interval,
    compute_mean_interval,
    compute_paired_gain,
    format_number,
)
from tuner.statistics.held_out_gain import estimate_recording_gain, estimate_series_gain
from tuner.statistics.scores import Scores

SIGN_TEST_Z_THRESHOLD = 3  # Above this, the conclusion gives the counts of wins and losses.


class MeasureChange(Record):
    """A secondary measure's means, and tuned minus baseline, on `runs` where both are finite."""

    baseline: FloatOrNan
    tuned: FloatOrNan
    change: Interval = Interval.from_estimate()
    runs: int = 0


class Comparison(Record):
    """A paired comparison of the tuned values with the baseline, on held-out data.

    | Name | Holds |
    |---|---|
    | `runs` | The number of runs or recordings, or of time steps if `in_time` |
    | `baseline_mean`, `tuned_mean` | The mean costs. One is infinite if a run failed. |
    | `gain` | The mean paired difference. It is positive for an improvement. |
    | `gain_ci` | Its paired 95% interval, or None. `interval` prints both together. |
    | `gain_percent` | The gain relative to the baseline's mean, if neither mean is negative |
    | `better`, `worse` | The numbers of runs on which the tuned values are better, and worse |
    | `baseline_not_finite`, `tuned_not_finite` | Failed runs. With any, `gain` is NaN. |
    | `fewer_failures` | The reduction in the failure rate, with `value`, `low` and `high` |
    | `set_aside` | The number of runs excluded because every candidate failed on them |
    | `measures` | Per secondary measure: `baseline`, `tuned`, and `change` with its interval |
    | `conclusion` | A summary sentence |

    The interval is Student's paired t interval, on batch means if `in_time`. Its allowances for
    heavy tails and skewness are kftune's own heuristics, whose coverage is measured by simulation.
    """

    runs: int
    baseline_mean: FloatOrInf
    tuned_mean: FloatOrInf
    gain: FloatOrNan
    gain_ci: tuple[FloatOrNan, FloatOrNan] | None
    baseline_not_finite: int = 0
    tuned_not_finite: int = 0
    cut_off: int = 0
    fewer_failures: Interval | None = None
    better: int | None = None
    worse: int | None = None
    set_aside: int = 0
    maximize: bool = False
    in_time: bool = False
    likelihood: bool = False  # The cost is a negative log likelihood, with an arbitrary zero.
    measures: dict[str, MeasureChange] = {}

    @model_validator(mode="after")
    def _restore_infinity_sign(self) -> Self:
        """Give a failed mean score its negative sign, which JSON does not keep."""
        for name in ("baseline_mean", "tuned_mean") if self.maximize else ():
            if math.isinf(getattr(self, name)):
                self.__dict__[name] = -math.inf
        return self

    def __str__(self) -> str:
        means = (
            f"{format_number(self.baseline_mean, 4)} for the baseline, and "
            f"{format_number(self.tuned_mean, 4)}"
        )
        lines = [
            f"Means on {self.runs:,} {'steps' if self.in_time else 'runs'}: {means} tuned.",
            f"Gain, with its paired 95% interval: {self.interval}. {self.conclusion}",
        ]
        lines += [f"Change in {name}: {item.change}." for name, item in self.measures.items()]
        return "\n".join(lines)

    @property
    def interval(self) -> Interval:
        """The gain and its 95% interval together."""
        return Interval.from_bounds(self.gain, self.gain_ci)

    @property
    def gain_percent(self) -> float:
        """The gain as a percentage of the baseline's mean, or NaN where that is undefined."""
        is_defined = self.baseline_mean > 0 and self.tuned_mean >= 0 and not self.likelihood
        return 100 * (self.gain / self.baseline_mean) if is_defined else math.nan

    @property
    def search_cost_comparison(self) -> Comparison:
        """The comparison on the objective that the search minimized."""
        return self

    @property
    def conclusion(self) -> str:
        """A sentence that summarizes the comparison."""
        return self.format_conclusion("mean score" if self.maximize else "mean cost")

    def format_conclusion(self, cost: str, runs: str = "runs") -> str:
        """Return the conclusion, with `cost` and `runs` as the names of the cost and the runs."""
        runs = "steps" if self.in_time else runs
        if self.cut_off:
            return f"{self.cut_off:,} validation runs were cut off, so no gain can be stated."
        if self.baseline_not_finite or self.tuned_not_finite:
            return self._describe_failures(runs)
        if self.gain_ci is None:
            return f"These {runs} cannot show whether tuning improves the {cost} on others."
        if self.gain_ci[0] > 0:
            return f"Tuning {'raises' if self.maximize else 'lowers'} the {cost}."
        if self.gain_ci[1] < 0:
            return f"Tuning makes the {cost} worse."
        better, worse = self.better or 0, self.worse or 0
        if abs(better - worse) <= SIGN_TEST_Z_THRESHOLD * math.sqrt(better + worse) or self.in_time:
            return f"The interval contains zero, so these {runs} show no gain from tuning."
        return (
            f"The interval contains zero, so no gain in the {cost} can be claimed. "
            f"{self._describe_win_counts(runs)}"
        )

    def _describe_failures(self, runs: str) -> str:
        text = (
            f"The baseline fails on {self.baseline_not_finite:,} of {self.runs:,} {runs}, and the "
            f"tuned values on {self.tuned_not_finite:,}."
        )
        if (reduction := self.fewer_failures) and not math.isnan(reduction.low):
            percentage_points = Interval.from_bounds(
                100 * reduction.value, (100 * reduction.low, 100 * reduction.high)
            )
            if reduction.low > 0:
                verdict = "Tuning lowers the failure rate"
            elif reduction.high < 0:
                verdict = "Tuning raises the failure rate"
            else:
                verdict = "That is no clear change in the failure rate"
            text += (
                f" {verdict}: it falls by {percentage_points} percentage points, "
                "with a 95% interval."
            )
        return text if self.better is None else f"{text} {self._describe_win_counts(runs)}"

    def _describe_win_counts(self, runs: str) -> str:
        return (
            f"The tuned values are better on {self.better:,} {runs}, and worse on {self.worse:,}."
        )


@np.errstate(over="ignore")
def compare_costs(
    baseline: FloatArray,
    tuned: FloatArray,
    cut_off: int = 0,
    *,
    maximize: bool = False,
    is_time_series: bool = False,
    per_recording: bool = False,
    training_costs: FloatArray | None = None,
) -> Comparison:
    """Compare two paired rows of costs, where lower is better.

    There is no gain if `cut_off`, the count of truncated runs, is not zero. `is_time_series` and
    `per_recording` select the interval, as in `compute_paired_interval`. `training_costs` has both
    rows' costs on the training steps. The held-out steps may by chance lack their outliers or slow
    excursions, so they may widen the interval, but never narrow it or change the estimate.
    """
    if not (runs := len(tuned)):
        return Comparison(
            runs=0, baseline_mean=math.inf, tuned_mean=math.inf, gain=math.nan, gain_ci=None
        )
    gain = Interval.from_estimate()
    if not cut_off:
        gain = compute_paired_interval(
            baseline, tuned, is_time_series=is_time_series, per_recording=per_recording
        )
    if (is_time_series or per_recording) and np.array_equal(baseline, tuned):
        # Every split kept the baseline. The fit on all the data may not, so (0, 0) would be false.
        gain = Interval.from_estimate(gain.value)
    if training_costs is not None and not math.isnan(gain.low):
        full_series_gain = compute_paired_interval(
            *np.hstack([training_costs, [baseline, tuned]]), is_time_series=True
        )
        gain = Interval.from_bounds(
            gain.value,
            (np.fmin(gain.low, full_series_gain.low), np.fmax(gain.high, full_series_gain.high)),
        )
    failed = np.isinf([baseline, tuned])
    fewer_failures = None
    if failed.any() and not is_time_series:
        fewer_failures = compute_mean_interval(failed[0].astype(float) - failed[1], step=1)
    sign = -1 if maximize else 1
    return Comparison(
        runs=runs,
        baseline_mean=sign * _compute_mean(baseline),
        tuned_mean=sign * _compute_mean(tuned),
        gain=gain.value,
        gain_ci=None if math.isnan(gain.low + gain.high) else (gain.low, gain.high),
        baseline_not_finite=int(failed[0].sum()),
        tuned_not_finite=int(failed[1].sum()),
        cut_off=cut_off,
        fewer_failures=fewer_failures,
        better=int(np.sum(tuned < baseline)),
        worse=int(np.sum(tuned > baseline)),
        maximize=maximize,
        in_time=is_time_series,
    )


def compare_candidate(
    scores: Scores, row: int, *, maximize: bool = False, squared: frozenset[str] = frozenset()
) -> Comparison:
    """Compare `row` with the baseline in row 0, on the cost and on every secondary measure."""
    cut_off, in_time = int(scores.cut_off[[0, row]].sum()), scores.is_time_series
    per_recording = scores.per_recording
    training_costs = None if scores.training_costs is None else scores.training_costs[[0, row]]
    before, after = scores.costs[[0, row]]
    comparison = compare_costs(
        before,
        after,
        cut_off,
        maximize=maximize,
        is_time_series=in_time,
        per_recording=per_recording,
        training_costs=training_costs,
    )
    measures = {
        name: _compare_measure(
            table[0],
            table[row],
            in_time=in_time,
            per_recording=per_recording,
            squared=name in squared,
        )
        for name, table in scores.measures.items()
    }
    return comparison.model_copy(
        update={"measures": measures, "set_aside": len(scores.excluded_runs)}
    )


def compute_paired_interval(
    before: FloatArray,
    after: FloatArray,
    *,
    is_time_series: bool = False,
    per_recording: bool = False,
) -> Interval:
    """Estimate the mean of `before - after`.

    The columns are steps of a series if `is_time_series`, cross-validated recordings if
    `per_recording`, and otherwise simulated runs. Constant costs, or fewer than
    `MIN_INTERVAL_RUNS`, get no interval.
    """
    if not np.isfinite([before, after]).all():
        return Interval.from_estimate()
    gain = _compute_mean(before) - _compute_mean(after)
    is_constant = np.all(before == before[0]) and np.all(after == after[0])
    if is_constant or len(before) < MIN_INTERVAL_RUNS:
        return Interval.from_estimate(gain)
    if is_time_series:
        interval = estimate_series_gain(before, after)
        return Interval.from_bounds(gain, (min(interval.low, gain), max(interval.high, gain)))
    return (
        estimate_recording_gain(before, after)
        if per_recording
        else compute_paired_gain(before, after)
    )


def _compute_mean(values: FloatArray) -> float:
    """Return the mean, even if the sum of a diverged filter's costs overflows."""
    with np.errstate(over="ignore"):
        mean = float(values.mean())
    return mean if math.isfinite(mean) else float(np.sum(values / len(values)))


def _compare_measure(
    baseline: FloatArray, tuned: FloatArray, *, in_time: bool, per_recording: bool, squared: bool
) -> MeasureChange:
    is_finite = np.isfinite(baseline) & np.isfinite(tuned)
    if not is_finite.any():
        return MeasureChange(baseline=math.nan, tuned=math.nan)
    before, after = _compute_mean(baseline[is_finite]), _compute_mean(tuned[is_finite])
    change = compute_paired_interval(
        tuned[is_finite], baseline[is_finite], is_time_series=in_time, per_recording=per_recording
    )
    if squared:  # a - b = (a² - b²) / (a + b)
        before, after = math.sqrt(before), math.sqrt(after)
        total = before + after or 1
        low = np.maximum(change.low / total, -before)  # A root mean square cannot fall below 0.
        change = Interval.from_bounds(after - before, (low, change.high / total))
    return MeasureChange(baseline=before, tuned=after, change=change, runs=int(is_finite.sum()))
