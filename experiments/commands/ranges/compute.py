"""The `ranges` command: mean miss distance against launch range."""

from engagement.kernel.noise import create_evaluation_noise
from engagement.ranges.scan import scan_ranges
from experiments.commands.base import CommandContext, PreparedStudy
from experiments.commands.common.factor_names import split_primary_set
from experiments.commands.common.factor_sets import (
    FactorSets,
    NamedFactorSets,
    prepare_factor_comparison,
)
from experiments.commands.ranges.result import RangesResult
from experiments.config.schema import Config


def prepare_study(config: Config, factors: NamedFactorSets | None = None) -> PreparedStudy:
    """Return the study that scans launch range. Its first runs are those of `simulate`."""
    return prepare_factor_comparison(config, factors, _compute_result)


def _compute_result(
    config: Config, factor_sets: FactorSets, context: CommandContext
) -> RangesResult:
    noise, report_progress = create_evaluation_noise(config), context.begin_stage("Scanning")
    curves = scan_ranges(
        config, list(factor_sets.values()), noise, context.workers, report_progress
    )
    primary, other_fields = split_primary_set(dict(zip(factor_sets, curves, strict=True)))
    factors = factor_sets[other_fields["name"]].to_dict(config.guidance.law)
    return RangesResult(**dict(primary), **other_fields, config=config, factors=factors)
