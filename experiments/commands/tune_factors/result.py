"""The result of `tune` on the engagement."""

from pydantic import computed_field

from engagement.results import Explanation, MissComparison, ShorterRangeValidation
from experiments.commands.common.factor_names import NamedFactors, group_factors
from experiments.commands.result import Headline, expand_interval_columns
from experiments.commands.tune.result import TuneResult, build_gain_columns
from experiments.config.schema import Config
from experiments.views.page import Page
from tuner.runtime.records import Record
from tuner.statistics.paired_comparison import Comparison
from tuner.study.result import Trial
lazy from experiments.commands.tune_factors.report import build_page


class _FactorFields(Record):
    parameters: dict[str, float]
    validation: MissComparison

    @computed_field  # type: ignore[prop-decorator]
    @property
    def factors(self) -> NamedFactors:
        """Each factor, as (first half, second half)."""
        return group_factors(self.parameters)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def cost_validation(self) -> Comparison | None:
        """The validation on a user-defined cost, if any. `validation` is always on the miss."""
        return self.validation.on_cost


class FactorTrial(_FactorFields, Trial):
    """One search's factors, and their validation."""


class FactorResult(_FactorFields, TuneResult):
    """The tuned factors and their validation. `cost` names a user-defined cost function."""

    config: Config  # type: ignore[assignment]
    trials: list[FactorTrial]  # type: ignore[assignment]
    shorter_ranges: list[ShorterRangeValidation] = []
    explanation: Explanation | None

    def get_headline(self) -> Headline:
        """Return the validation statistics and the tuned factors."""
        validation = self.validation
        cost_columns = build_gain_columns(validation.on_cost) if validation.on_cost else {}
        return {
            "untuned_mean_m": None if validation.cut_off else validation.baseline_mean,
            "tuned_mean_m": None if validation.cut_off else validation.tuned_mean,
            **expand_interval_columns("gain_m", validation.interval),
            **{f"cost_{name}": value for name, value in cost_columns.items()},
            "simulations": self.simulations,
            "not_finite": validation.tuned_not_finite + validation.baseline_not_finite,
            "cut_off": validation.cut_off,
            **self.parameters,
        }

    def _build_page(self) -> Page:
        return build_page(self)
