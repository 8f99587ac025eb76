"""The result of `simulate`."""

from typing import ClassVar

import numpy as np

from experiments.commands.common.factor_names import NamedFactors
from experiments.commands.result import Headline, Result
from experiments.config.schema import Config
from experiments.views.page import Page
from tuner.runtime.records import FloatOrInf, FloatOrNan, Record
lazy from experiments.commands.simulate.report import build_page


class SimulatedRuns(Record):
    """The runs of one factor set. `trajectory` holds samples of the first run, by column name."""

    factors: NamedFactors
    miss_m: list[FloatOrInf]
    flight_time_s: list[float]
    endings: list[str]
    peak_speed_mps: FloatOrNan
    trajectory: dict[str, list[FloatOrNan]]


class SimulateResult(SimulatedRuns, Result):
    """The simulated runs. With `factors=`, they are the first set's; see `untuned`, `others`."""

    JSON_EXCLUDED_FIELDS: ClassVar[set[str]] = {"trajectory", "config"}

    config: Config
    name: str = "tuned"
    untuned: SimulatedRuns | None
    others: dict[str, SimulatedRuns] = {}

    def get_headline(self) -> Headline:
        """Return the mean miss, the mean flight time, the peak speed and the runs cut off."""
        cut_off_count = self.endings.count("time_limit")
        return {
            "mean_miss_m": None if cut_off_count else float(np.mean(self.miss_m)),
            "mean_flight_time_s": float(np.mean(self.flight_time_s)),
            "peak_speed_mps": self.peak_speed_mps,
            "cut_off": cut_off_count,
        }

    def _build_page(self) -> Page:
        return build_page(self)
