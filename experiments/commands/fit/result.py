"""The result of `fit`."""

from typing import ClassVar

lazy import pandas as pd

from experiments.commands.tune.result import TuneResult
from experiments.files import is_file
from experiments.views.page import Page
from tuner.runtime.errors import InputError
from tuner.runtime.records import FloatOrNan, Record
lazy from experiments.commands.fit.report import build_page

STATES = "states"
STATES_FILENAME = f"tables/{STATES}.csv"


class Trace(Record):
    """Some steps of one channel. `means` and `stds` are its smoothed value, then any velocity."""

    name: str
    unit: str  # It is empty if unknown.
    period: float | None
    times: list[float]
    measurements: list[FloatOrNan]
    is_outlier: list[bool]
    means: list[list[FloatOrNan]]
    stds: list[list[FloatOrNan]]


class ChannelPlot(Record):
    """A sample of the whole series, and the steps around its largest residual."""

    overview: Trace
    detail: Trace


class TrackPlot(Record):
    """Two channels at the same steps. If `is_geographic`, they are longitude and latitude."""

    x: ChannelPlot
    y: ChannelPlot
    detail_covariances: list[FloatOrNan]
    is_geographic: bool


class SeriesSummary(Record):
    """What was read from the file and what was found in it, besides the parameters."""

    model: str
    channels: list[str]
    std_names: list[str]  # For each channel, its accuracy column or an empty string.
    row_count: int
    time_name: str  # It is empty without a time column.
    is_seconds: bool
    lines: dict[int, int]  # The file's line for each step that a diagnostic names.
    plots: list[ChannelPlot]
    track: TrackPlot | None

    @property
    def time_unit(self) -> str:
        """What rates are per."""
        return "s" if self.is_seconds else "time" if self.time_name else "step"


class FitResult(TuneResult):
    """What `fit` returns. It has every attribute of a `TuneResult`, and these:

    | Name | Holds |
    |---|---|
    | `frame()` | The filtered and smoothed estimates of every row, as in tables/states.csv |
    | `series.channels` | The fitted columns, in the order of the rows of Q and R |
    | `series.lines` | The file's line of each step that `diagnostics` names, such as an outlier |
    """

    JSON_EXCLUDED_FIELDS: ClassVar[set[str]] = {*TuneResult.JSON_EXCLUDED_FIELDS, "series"}

    series: SeriesSummary
    _states: object = None  # A frame. It is too large for result.json.

    def attach_states(self, states: pd.DataFrame) -> None:
        """Keep `states` in memory, for `frame()`."""
        self._states = states

    @property
    def has_states(self) -> bool:
        """Whether `frame()` needs no file."""
        return self._states is not None

    def frame(self, name: str | None = None) -> pd.DataFrame:
        """Return the estimates of every row; or the table, or figure's data, of that name."""
        if name not in (None, STATES):
            return super().frame(name)
        if isinstance(self._states, pd.DataFrame):
            return self._states.copy(deep=False)
        if not (self.folder and is_file(path := self.folder / STATES_FILENAME)):
            raise InputError(f"{self.folder} has no {STATES_FILENAME}. Run fit again to write it")
        return pd.read_csv(path, encoding="utf-8-sig")

    def _build_page(self) -> Page:
        return build_page(self)
