"""Declaration of settings, each with its unit, bounds, provenance label and description."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator

from tuner.runtime.errors import InputError

Label = Literal["stated", "derived", "assumed", "fitted"]


def define_setting(default: Any, label: Label, unit: str, description: str, **bounds: Any) -> Any:
    """Declare a setting. `bounds` are pydantic constraints, such as `gt`, `le` or `max_length`."""
    extra: dict[str, Any] = {"label": label, "unit": unit}
    return Field(default, description=description, json_schema_extra=extra, **bounds)


def set_dotted_keys(tree: dict[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """Set dotted keys in the nested `tree`, in place. A numeric key component indexes a list.

    A mapping given as a value is merged into the existing table.
    """
    if not isinstance(values, Mapping):
        raise InputError(f'{values!r:.60} is not a mapping of settings, like {{"ga.bits": 4}}')
    for key, value in values.items():
        *parents, last = str(key).split(".")
        node = tree
        for part in parents:
            subscript = _parse_subscript(node, part, key)
            node = node.setdefault(subscript, {}) if isinstance(node, dict) else node[subscript]
        subscript = _parse_subscript(node, last, key)
        current: Any = node.get(subscript) if isinstance(node, dict) else node[subscript]
        should_merge = isinstance(current, dict) and isinstance(value, Mapping)
        node[subscript] = (
            set_dotted_keys(current, value) if should_merge else to_builtin_types(value)
        )
    return tree


def to_builtin_types(value: Any) -> Any:
    """Return a deep copy of `value` in the built-in types that TOML supports."""
    if isinstance(value, Mapping):
        return {key: to_builtin_types(item) for key, item in value.items()}
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if getattr(getattr(value, "dtype", None), "kind", "") in ("m", "M"):
        return str(value)  # Conversion to a number would drop the time unit.
    value = value.tolist() if hasattr(value, "tolist") else value
    return (
        [to_builtin_types(item) for item in value]
        if isinstance(value, list | tuple | range)
        else value
    )


def _parse_subscript(node: object, part: str, key: str) -> Any:
    if isinstance(node, dict):
        return part
    if not isinstance(node, list):
        raise InputError(f"{key} is not a setting: the value before .{part} is not a table")
    if not part.isdecimal() or int(part) >= len(node):
        raise InputError(f"{key}: this list has {len(node)} entries, numbered from 0")
    return int(part)


class Section(BaseModel):
    """A frozen group of settings: one table of a config file."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    def changed(self, values: Mapping[str, Any]) -> Self:
        """Return a validated copy with `values`, a mapping of dotted keys, applied."""
        return self.model_validate(set_dotted_keys(self.model_dump(mode="json"), values))

    @field_validator("*", mode="before")
    @classmethod
    def _normalize_input(cls, value: Any, info: ValidationInfo) -> Any:
        """Strip and lowercase strings, and reject a boolean for a non-boolean setting."""
        is_boolean = cls.model_fields[info.field_name or ""].annotation is bool

        def normalize(item: Any) -> Any:
            if isinstance(item, bool) and not is_boolean:
                raise ValueError("it is not a true/false switch")
            return item.strip().lower() if isinstance(item, str) else item

        return (
            [normalize(item) for item in value]
            if isinstance(value, list | tuple)
            else normalize(value)
        )
