"""Conversions between the layouts in which results store factors and factor sets."""

from typing import Any

from engagement.model.parameters import HALVES, UNTUNED

NamedFactors = dict[str, tuple[float, float]]


def flatten_factors(factors: NamedFactors) -> dict[str, float]:
    """Flatten `factors` to one row, such as {"los_rate_first": 1.2, ...}."""
    return {
        f"{name}_{half}": value
        for name, values in factors.items()
        for half, value in zip(HALVES, values, strict=True)
    }


def group_factors(flat: dict[str, float]) -> NamedFactors:
    """Group a flat row of factors into {name: (first half, second half)}."""
    first, second = HALVES
    names = dict.fromkeys(name.rpartition("_")[0] for name in flat)
    return {name: (flat[f"{name}_{first}"], flat[f"{name}_{second}"]) for name in names}


UNTUNED_NAME = "untuned"


def get_default_set_name(factors: NamedFactors) -> str:
    """Return "untuned" if every factor is 1, and "tuned" otherwise."""
    return UNTUNED_NAME if all(halves == UNTUNED for halves in factors.values()) else "tuned"


def split_primary_set[SetResult](
    results_by_set: dict[str, SetResult],
) -> tuple[SetResult, dict[str, Any]]:
    """Return the primary factor set's result, and its `name`, `untuned` and `others` fields."""
    others = dict(results_by_set)
    untuned = others.pop(UNTUNED_NAME) if len(results_by_set) > 1 else None
    name = next(iter(others))
    return others.pop(name), {"name": name, "untuned": untuned, "others": others}


def collect_factor_sets(result: Any, factors: NamedFactors) -> dict[str, Any]:
    """Return the results of all factor sets by name. `factors` are those of `result` itself."""
    if result.untuned is None:
        return {get_default_set_name(factors): result}
    return {UNTUNED_NAME: result.untuned, result.name: result, **result.others}
