"""The result of `envelope`."""

from itertools import zip_longest
from typing import Any

from engagement.ranges.effective_range import Span
from experiments.commands.common.factor_names import NamedFactors
from experiments.commands.result import Headline, Result, expand_interval_columns
from experiments.config.schema import Config
from experiments.views.page import Page
from tuner.runtime.records import FloatOrNan, Record
from tuner.statistics.confidence_intervals import Interval
lazy from experiments.commands.envelope.report import build_page


class Envelope(Record):
    """Effective ranges by heading at one noise factor. A heading with no range has None."""

    noise_factor: float
    area_km2: FloatOrNan
    headings_deg: list[float]
    min_km: list[float | None]
    max_km: list[float | None]
    intervals_km: list[list[Span]]
    factors: list[NamedFactors]
    not_finite: int
    cut_off: int = 0
    area_ci_km2: tuple[FloatOrNan, FloatOrNan] | None = None
    min_ci_km: list[Span | None] = []
    max_ci_km: list[Span | None] = []
    looked_to_km: list[float] = []
    name: str = "tuned"
    untuned: Envelope | None = None
    others: dict[str, Envelope] = {}

    @property
    def area(self) -> Interval:
        """The area in km², with its 95% interval."""
        return Interval.from_bounds(self.area_km2, self.area_ci_km2)

    def get_range_intervals(self, limit: str) -> list[Interval]:
        """Return the "min" or "max" range at each heading, with its 95% interval."""
        values = getattr(self, f"{limit}_km")
        intervals = getattr(self, f"{limit}_ci_km")  # Empty if none were computed.
        return [Interval.from_bounds(km, bounds) for km, bounds in zip_longest(values, intervals)]


class EnvelopeResult(Result):
    """An envelope for each noise factor."""

    config: Config
    envelopes: list[Envelope]

    @property
    def primary_envelope(self) -> Envelope:
        """The envelope at `sensor.noise_factor`, or the last one if that was not scanned."""
        noise_factor = self.config.sensor.noise_factor
        return next(
            (envelope for envelope in self.envelopes if envelope.noise_factor == noise_factor),
            self.envelopes[-1],
        )

    def get_headline(self) -> Headline:
        """Return the primary envelope's area, every envelope's area, and the incomplete runs."""
        return {
            **expand_interval_columns("area_km2", self.primary_envelope.area),
            **{f"noise_factor_{e.noise_factor:g}_area_km2": e.area_km2 for e in self.envelopes},
            "not_finite": sum(e.not_finite for e in self.envelopes),
            "cut_off": sum(e.cut_off for e in self.envelopes),
        }

    def get_sweep_detail(self) -> dict[str, Any]:
        """Return the primary envelope, for a sweep's polar plot."""
        return {"envelope": self.primary_envelope, "full_circle": self.config.envelope.full_circle}

    def _build_page(self) -> Page:
        return build_page(self)
