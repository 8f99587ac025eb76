"""The base class of results: frozen, typed, and unchanged by a JSON round trip."""

import math
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict

# JSON encodes both infinity and NaN as null. The field's type selects the decoded value.
FloatOrInf = Annotated[float, BeforeValidator(lambda value: math.inf if value is None else value)]
FloatOrNan = Annotated[
    float,
    BeforeValidator(
        lambda value: math.nan if value in (None, math.inf, -math.inf) or value != value else value
    ),
]


class Record(BaseModel):
    """An immutable, JSON-serializable record."""

    model_config = ConfigDict(frozen=True, defer_build=True)
