"""The definition of a user's tuning problem."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass
from typing import Any

from tuner.runtime.errors import CALL_NOTE_PREFIX, InputError
from tuner.runtime.recordings import to_recording_list
from tuner.space.search_space import Tunable

MAX_PARAMETERS = 100  # Scalars, counting each free entry of a matrix.


@dataclass(frozen=True, eq=False)
class Problem:
    """A function whose expected value is to be minimized, and its parameters.

    This is simulation optimization with common random numbers: run k has the same noise for every
    candidate. Recordings are validated by k-fold cross-validation.

    Parameters
    ----------
    function
        `function(p, rng)` evaluates one run. `p` maps parameter names to values, and all random
        numbers should come from `rng`. It returns the run's cost, a list with a cost for each
        step, or a filter's `Innovations`. It may also return a dict of these: the first entry is
        the cost, and the others are reported as secondary measures.
    parameters
        A `Parameter`, `Choice` or `Covariance` for each name.
    recordings
        Recorded data, with one entry for each run. The call is then `function(p, recording)`, on a
        copy.
    batched
        Whether `function` is vectorized. `p` then maps names to arrays with an entry for each
        candidate, the second argument is a list with an entry for each run, and the costs are
        returned as [candidate, run].
    maximize
        Whether higher values are better.
    name
        The title of the report. The default is the function's name.

    Raises
    ------
    InputError
        If an argument is invalid, or there are more than 100 scalars to tune.

    Examples
    --------
    >>> from kftune import Parameter
    >>> def error(p, rng):
    ...     return (p["weight"] * rng.normal(1, 0.5) - 1) ** 2
    >>> problem = Problem(error, {"weight": Parameter(0, 2, baseline=1)})
    """

    function: Callable[[Any, Any], Any]
    parameters: Mapping[str, Tunable]
    _: KW_ONLY
    recordings: Sequence[Any] | None = None
    batched: bool = False
    maximize: bool = False
    name: str | None = None

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise InputError(f"a Problem needs a function first, not {self.function!r:.60}")
        if not (isinstance(self.parameters, Mapping) and self.parameters):
            raise InputError('a Problem needs parameters, like {"q": Parameter(0, 1, baseline=1)}')
        for name, parameter in self.parameters.items():
            if not (isinstance(name, str) and name and isinstance(parameter, Tunable)):
                raise InputError(
                    f"{name!r}: {parameter!r:.60} is not a name and a Parameter, Choice or "
                    "Covariance"
                )
        count = sum(
            len(parameter.get_coordinates(name)) for name, parameter in self.parameters.items()
        )
        if count > MAX_PARAMETERS:
            raise InputError(
                f"a Problem can have at most {MAX_PARAMETERS} numbers to tune, and this has {count}"
            )
        if self.maximize not in (True, False):
            raise InputError(f"maximize is {self.maximize!r:.60}, and must be True or False")
        if not (self.name is None or isinstance(self.name, str)):
            raise InputError(f"name is {self.name!r:.60}, and must be a string")
        object.__setattr__(self, "parameters", dict(self.parameters))
        if self.recordings is not None:
            object.__setattr__(self, "recordings", to_recording_list(self.recordings))

    def __repr__(self) -> str:
        return f"Problem({self.title}, {self.parameters})"

    def refresh_model(self) -> None:
        """Take up any edit to code that the problem has copied. This class copies none."""

    @property
    def scored_data(self) -> Sequence[Any] | None:
        """The data that its cost is computed on. Problems with equal data are comparable."""
        return self.recordings

    @property
    def title(self) -> str:
        """The problem's name in reports."""
        return self.name or get_function_name(self.function)


def get_function_name(function: Any, default: str = "your function") -> str:
    """Return the name of `function` for reports, or `default` for a lambda."""
    function = getattr(function, "func", function)
    name = str(getattr(function, "__name__", type(function).__name__))
    return default if name == "<lambda>" else name


@contextmanager
def annotate_errors(values: Mapping[str, Any]) -> Iterator[None]:
    """Add the parameter `values` as a note to any exception from the user's function."""
    try:
        yield
    except SystemExit as exit_request:  # It would silently terminate the script or a worker.
        failure = RuntimeError(f"the function called sys.exit({exit_request.code!r})")
        failure.add_note(f"{CALL_NOTE_PREFIX} {values}")
        raise failure.with_traceback(exit_request.__traceback__) from None
    except Exception as error:
        error.add_note(f"{CALL_NOTE_PREFIX} {values}")
        raise
