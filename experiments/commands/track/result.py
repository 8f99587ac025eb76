"""The result of `track`."""

from typing import ClassVar

from engagement.bearings.results import Bounds, Ghost, MonteCarlo, Point
from experiments.commands.result import Headline, Result
from experiments.config.schema import LessonConfig
from experiments.views.page import Page
from tuner.runtime.records import FloatOrNan
lazy from experiments.commands.track.report import build_page


class TrackResult(Result):
    """One bearings-only track, with a row for each bearing, and the route's observability."""

    JSON_EXCLUDED_FIELDS: ClassVar[set[str]] = {
        "config", "times_s", "observer_km", "emitter_km", "means", "covariances", "bounds", "ghosts"
    }  # fmt: skip

    config: LessonConfig
    position_sigma_km: FloatOrNan
    position_error_km: FloatOrNan
    exposure_s: float
    ellipse_km: tuple[FloatOrNan, FloatOrNan]
    times_s: list[float]
    observer_km: list[Point]
    emitter_km: list[Point]
    means: list[list[float]]
    covariances: list[list[list[float]]]
    bounds: Bounds
    bound_has_process_noise: bool = True
    ghosts: list[Ghost]
    monte_carlo: MonteCarlo | None
    consistent: bool | None = None

    def get_headline(self) -> Headline:
        """Return the final position sigma and error, the exposure, and the prior's share."""
        row: Headline = {
            "position_sigma_km": self.position_sigma_km,
            "exposure_s": self.exposure_s,
            "position_error_km": self.position_error_km,
            "prior_share": self.bounds.prior_share[-1],
        }
        if self.monte_carlo:
            ekf = self.monte_carlo.ekf
            row |= {"rms_error_km": ekf.rms_error_km, "nees": ekf.nees, "diverged": ekf.diverged}
        return row

    def _build_page(self) -> Page:
        return build_page(self)
