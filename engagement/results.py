"""Result records of the validation and analysis of tuned factors."""

import math

from pydantic import computed_field

from tuner.runtime.records import FloatOrInf, Record
from tuner.statistics.confidence_intervals import Interval
from tuner.statistics.paired_comparison import Comparison


class MissComparison(Comparison):
    """Paired comparison of tuned and untuned miss distances.

    `on_cost` is the same comparison on a user-defined cost, if there is one. The computed fields
    are aliases with a unit suffix, for the JSON of the paper's commands.
    """

    tuned_hit_share: float
    untuned_hit_share: float
    on_cost: Comparison | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def untuned_mean_m(self) -> float:
        """Alias of `baseline_mean`."""
        return self.baseline_mean

    @computed_field  # type: ignore[prop-decorator]
    @property
    def tuned_mean_m(self) -> float:
        """Alias of `tuned_mean`."""
        return self.tuned_mean

    @computed_field  # type: ignore[prop-decorator]
    @property
    def gain_m(self) -> float:
        """Alias of `gain`."""
        return self.gain

    @computed_field  # type: ignore[prop-decorator]
    @property
    def gain_ci_m(self) -> tuple[float, float]:
        """Alias of `gain_ci`, with NaN bounds if the interval is undefined."""
        return self.gain_ci or (math.nan, math.nan)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def untuned_not_finite(self) -> int:
        """Alias of `baseline_not_finite`."""
        return self.baseline_not_finite

    @property
    def search_cost_comparison(self) -> Comparison:
        """The comparison on the cost that the search minimized."""
        return self.on_cost or self

    @property
    def conclusion(self) -> str:
        """A text summary of the comparison."""
        text = self.format_conclusion("mean miss")
        return f"{text} Raise simulation.time_limit_s." if self.cut_off else text


class ShorterRangeValidation(Record):
    """Validation of the tuned factors at a range shorter than the search range."""

    range_km: float
    validation: MissComparison


class Landscape(Record):
    """PN's mean cost on the search noise, indexed [second-half product, first-half product]."""

    products: list[float]
    costs: list[list[FloatOrInf]]


class Sensitivity(Record):
    """The change in mean miss from `low` to `high` of one factor, with the others as tuned."""

    factor: str
    half: str
    low: float
    high: float
    change_m: Interval


class ConstantControl(Record):
    """The control: untuned factors with the best constant N, selected on the search noise."""

    navigation_constant: float
    validation: MissComparison
    share_of_gain: Interval  # NaN unless the tuned factors' gain is significantly positive.
    tuned_ahead_m: Interval


class Explanation(Record):
    """The analysis of the tuned factors: `landscape` for PN, `sensitivities` for DG."""

    landscape: Landscape | None
    sensitivities: list[Sensitivity]
    constant: ConstantControl
