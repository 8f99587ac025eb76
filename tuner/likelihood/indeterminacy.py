"""Why the data do not determine a parameter."""

from enum import StrEnum, auto

from tuner.runtime.records import Record

MAX_NAMED_PARAMETERS = 2


class Reason(StrEnum):
    """Why a coordinate has no confidence interval, or only one of its bounds."""

    TOO_FEW_DATA = auto()
    NOT_AT_MAXIMUM = auto()
    NO_EFFECT = auto()
    CONFOUNDED = auto()
    FLAT_LIKELIHOOD = auto()
    NO_UPPER_BOUND = auto()
    INCLUDES_ZERO = auto()
    REACHES_BOUND = auto()


DESCRIPTIONS = {
    Reason.TOO_FEW_DATA: "the data are too few for an interval",
    Reason.NOT_AT_MAXIMUM: "the search stopped short of the maximum, so there is no interval",
    Reason.NO_EFFECT: "it has no effect on the likelihood",
    Reason.CONFOUNDED: "it is confounded with {others}",
    Reason.FLAT_LIKELIHOOD: "the likelihood is nearly flat over its whole range",
    Reason.NO_UPPER_BOUND: "the data set no upper limit on it",
    Reason.INCLUDES_ZERO: "it is not significantly different from zero",
    Reason.REACHES_BOUND: "its interval stops at its bound, and the data allow values beyond that",
}


class Indeterminacy(Record):
    """A `reason`, and the coordinates that this one is `confounded_with`."""

    reason: Reason
    confounded_with: list[str] = []

    def __str__(self) -> str:
        is_short = 0 < len(self.confounded_with) <= MAX_NAMED_PARAMETERS
        others = " and ".join(self.confounded_with) if is_short else "other parameters"
        return DESCRIPTIONS[self.reason].format(others=others)
