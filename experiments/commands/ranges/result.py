"""The result of `ranges`."""

from engagement.ranges.effective_range import Curve
from experiments.commands.common.factor_names import NamedFactors
from experiments.commands.result import Headline, Result, expand_interval_columns
from experiments.config.schema import Config
from experiments.views.page import Page
lazy from experiments.commands.ranges.report import build_page


class RangesResult(Curve, Result):
    """Mean miss against range. With `factors=`, it is the first set's; see `untuned`, `others`."""

    config: Config
    factors: NamedFactors
    name: str = "tuned"
    untuned: Curve | None
    others: dict[str, Curve] = {}

    def get_headline(self) -> Headline:
        """Return the effective range limits of every factor set, and the scan's counts."""
        row = expand_interval_columns("min_km", self.minimum) | expand_interval_columns(
            "max_km", self.maximum
        )
        other_curves = {"untuned": self.untuned, **self.others} if self.untuned else {}
        for name, curve in other_curves.items():
            row |= {f"{name}_min_km": curve.min_km, f"{name}_max_km": curve.max_km}
        return row | {
            "intervals": len(self.intervals_km),
            "looked_to_km": self.range_km[-1],
            "not_finite": self.not_finite,
            "cut_off": self.cut_off,
        }

    def _build_page(self) -> Page:
        return build_page(self)
