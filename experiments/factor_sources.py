"""Reading the `factors` argument: a mapping, a published name, a TOML file or a result."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from engagement.model.parameters import Factors
from experiments.commands.common.factor_names import UNTUNED_NAME, NamedFactors
from experiments.commands.reproduce import published_values
from experiments.commands.reproduce.result import ReproduceResult
from experiments.commands.tune_factors.result import FactorResult
from experiments.config.loader import apply_overrides, build_config, read_preset, read_toml
from experiments.config.schema import Config
from experiments.files import is_file, path_exists
from experiments.storage.reader import open_result
from tuner.runtime.errors import InputError

type SingleFactorSource = (
    Mapping[str, Sequence[float]] | FactorResult | ReproduceResult | str | PathLike[str]
)
type FactorSource = SingleFactorSource | Sequence[SingleFactorSource]

MAX_FACTOR_SETS = 12
TABLE_ONE_FACTORS = {
    case.table1_id: case.table1 for case in published_values.CASES.values() if case.table1
}


def read_factors(config: Config, source: FactorSource) -> dict[str, NamedFactors]:
    """Return each factor set in `source` under a unique name, validated for the config's law."""
    named_sets = [
        pair
        for item in (source if isinstance(source, list | tuple) else [source])
        for pair in _read_source(config, item)
    ]
    if not 1 <= len(named_sets) <= MAX_FACTOR_SETS:
        raise InputError(
            f"factors has {len(named_sets)} sets, and must have 1 to {MAX_FACTOR_SETS}"
        )
    sets: dict[str, NamedFactors] = {}
    for number, (name, factors) in enumerate(named_sets, start=1):
        try:
            validated = apply_overrides(
                config, {"guidance.factors": Factors().model_dump() | dict(factors)}
            )
        except InputError as error:
            raise InputError(f"{name}: {error}" if name else str(error)) from None
        if len(named_sets) == 1 and name not in TABLE_ONE_FACTORS:
            name = "tuned"
        elif not name or name in (*sets, UNTUNED_NAME, "config"):
            name = f"{name or 'factors'} {number}"
        sets[name] = validated.guidance.factors.to_dict(config.guidance.law)
    return sets


def _read_source(config: Config, source: Any) -> list[tuple[str, Mapping[str, Any]]]:
    if isinstance(source, Mapping):
        return [("", source)]
    if isinstance(source, str | PathLike):
        path = Path(source)
        if str(source) in TABLE_ONE_FACTORS and not path_exists(path):
            return [(str(source), TABLE_ONE_FACTORS[str(source)])]
        if is_file(path) or path.suffix.lower() == ".toml":
            return [(path.stem, _read_toml_factors(path))]
        source = open_result(path, {"tune": FactorResult, "reproduce": ReproduceResult})
    if isinstance(source, ReproduceResult):
        return _get_case_winners(config, source)
    name = getattr(source, "folder", None) or "the result"
    if getattr(source, "finished", None) is False:
        raise InputError(f"{name} is unfinished, so it has no factors yet. Run its command again")
    if not isinstance(source, FactorResult):
        raise InputError(
            f"factors is {source!r:.60}: give {{name: [first, second]}}, a TOML file, "
            f"a tune or reproduce result, or one of {', '.join(TABLE_ONE_FACTORS)}"
        )
    if (law := source.config.guidance.law) != config.guidance.law:
        raise InputError(
            f'{name} was tuned for law "{law}", and the config has "{config.guidance.law}"'
        )
    return [(source.folder.name if source.folder else "", source.factors)]


def _read_toml_factors(path: Path) -> Mapping[str, Any]:
    """Read top-level keys, a [factors] table, or a config's [guidance.factors]."""
    tree = read_toml(path)
    if isinstance(tree.get("needs"), dict) or (
        "ga" in tree and path_exists(path.parent / "record.json")
    ):
        raise InputError(
            f"{path} has a study's settings, not its winner. Give the directory {path.parent}"
        )
    table = tree.get("guidance", tree)
    table = table.get("factors", table) if isinstance(table, dict) else table
    if not (isinstance(table, dict) and table):
        raise InputError(f"{path}: has no factors, such as los_rate = [1.1, 0.9]")
    return table


def _get_case_winners(
    config: Config, result: ReproduceResult
) -> list[tuple[str, Mapping[str, Any]]]:
    """Return the winners of the case with the config's law, heading and noise factor."""

    def get_case_key(c: Config) -> tuple[str, float, float]:
        return c.guidance.law, c.scenario.heading_deg, c.sensor.noise_factor

    cases = result.paper.cases if result.paper else {}
    for name, case in cases.items():
        if get_case_key(build_config(Config, read_preset(name))) == get_case_key(config):
            return [(f"search {t.repeat}", t.factors) for t in case.trials[:MAX_FACTOR_SETS]]
    raise InputError(
        f"{result.folder or 'the reproduction'} has no case with the config's law, heading and "
        f"noise factor. It has winners for: {', '.join(cases) or 'none'}"
    )
