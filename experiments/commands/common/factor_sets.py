"""The factor sets that `simulate`, `ranges` and `envelope` compare on common noise."""

from collections.abc import Callable
from functools import partial

from engagement.model.parameters import Factors
from experiments.commands.base import CommandContext, PreparedStudy
from experiments.commands.common.factor_names import (
    UNTUNED_NAME,
    NamedFactors,
    get_default_set_name,
)
from experiments.commands.result import Result
from experiments.config.schema import Config

NamedFactorSets = dict[str, NamedFactors]
FactorSets = dict[str, Factors]


def prepare_factor_comparison(
    config: Config,
    named_sets: NamedFactorSets | None,
    compute: Callable[[Config, FactorSets, CommandContext], Result],
) -> PreparedStudy:
    """Return the study that calls `compute` with the factor sets to compare.

    Without `named_sets`, the only set is the config's. Otherwise the sets are untuned,
    `named_sets`, and the config's if it differs from all of those.
    """
    config_factors = config.guidance.factors
    if not named_sets:
        return PreparedStudy(
            config,
            partial(compute, config, {get_default_set_name(dict(config_factors)): config_factors}),
        )
    factor_sets = {UNTUNED_NAME: Factors()} | {
        name: Factors(**factors) for name, factors in named_sets.items()
    }
    if config_factors not in factor_sets.values():
        factor_sets["config"] = config_factors
    options = {"factors": {"names": list(named_sets), "values": list(named_sets.values())}}
    return PreparedStudy(
        config, partial(compute, config, factor_sets), options, {"factors": ", ".join(named_sets)}
    )
