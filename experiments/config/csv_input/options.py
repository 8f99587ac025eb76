"""The options that resolve what a CSV file leaves ambiguous."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from tuner.runtime.errors import InputError

DECIMAL_MARKS = ".", ","
DATE_ORDERS = "dmy", "mdy", "ymd"
SECONDS_PER_UNIT = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1, "min": 60, "h": 3600, "d": 86400}


@dataclass(frozen=True)
class CsvOptions:
    """None means that the value is inferred from the file. See `fit` for each option."""

    decimal: str | None = None
    date_order: str | None = None
    time_unit: str | None = None
    missing: tuple[str, ...] = ()
    skip_invalid: bool = False
    sort: bool = False
    encoding: str = "utf-8-sig"

    def __post_init__(self) -> None:
        for flag, value, choices in (
            ("--decimal", self.decimal, DECIMAL_MARKS),
            ("--date-order", self.date_order, DATE_ORDERS),
            ("--time-unit", self.time_unit, tuple(SECONDS_PER_UNIT)),
        ):
            if value is not None:
                check_choice(flag, value, choices)


def check_choice(flag: str, value: Any, choices: Collection[str]) -> None:
    """Raise `InputError` unless `value` is one of `choices`."""
    if value not in tuple(choices):
        listed = ", ".join(map(repr, choices))
        raise InputError(f"{flag} is {value!r:.60}, and must be one of {listed}")
