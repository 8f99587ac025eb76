"""The configs of the built-in models: the engagement and the bearings-only scenario."""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from engagement.bearings.parameters import Lesson
from engagement.model.parameters import Engagement
from experiments.config.problem_schema import ProblemConfig, TuningConfig
from tuner.methods.settings import GeneticSettings, SearchSettings
from tuner.runtime.settings import Section, define_setting

NoiseFactor = Annotated[float, Field(ge=0, le=1_000)]


class EnvelopeSettings(Section):
    """What `envelope` scans."""

    noise_factors: tuple[NoiseFactor, ...] = define_setting(
        (), "assumed", "", "If empty: 0, 1, 2 and sensor.noise_factor.", max_length=20
    )
    step_deg: float = define_setting(
        30.0, "stated", "deg", "Step between headings.", ge=0.1, le=180
    )
    full_circle: bool = define_setting(
        False, "stated", "", "Fly all 360 degrees, instead of mirroring the first 180."
    )
    tune_each_heading: bool = define_setting(
        False, "assumed", "", "One search at each heading, just past its untuned maximum range."
    )

    @property
    def headings_deg(self) -> list[float]:
        """The headings to simulate."""
        end = 360 if self.full_circle else 180
        headings: list[float] = np.arange(0, end - 1e-6, self.step_deg).round(9).tolist()
        return headings if self.full_circle else [*headings, 180.0]


class FactorSearchSettings(SearchSettings):
    """Which searches `tune` runs."""

    explain: bool = define_setting(
        False,
        "assumed",
        "",
        "The engagement only: map what the factors do, and try a constant change of N instead.",
    )
    single_precision: bool = define_setting(
        True,
        "assumed",
        "",
        'The engagement only: "ga", "random" and "cmaes" fly their generations in single '
        "precision, unless the sensor is almost exact, the step is under 1 ms or the cost is "
        "your own. All else is in double.",
    )


class Config(TuningConfig, Engagement):
    """The config of the paper's engagement."""

    EXAMPLE_SOURCE = "pn-30-nf2"

    ga: GeneticSettings = GeneticSettings()
    search: FactorSearchSettings = FactorSearchSettings()
    envelope: EnvelopeSettings = EnvelopeSettings()


class LessonConfig(TuningConfig, Lesson):
    """The config of a bearings-only scenario."""

    EXAMPLE_SOURCE = "lesson-dogleg"


class ReproduceSettings(Section):
    """How much evidence `reproduce` gathers."""

    searches: int = define_setting(
        8, "assumed", "", "Searches for each case. Under 6 leave most rows open.", ge=2, le=100
    )
    scans: int = define_setting(
        8,
        "assumed",
        "",
        "Each search's scan.repeats: scans pooled at a range in doubt.",
        ge=2,
        le=500,
    )
    area_scans: int = define_setting(20, "assumed", "", "scan.repeats for the areas.", ge=2, le=500)
    other_fits: tuple[str, ...] = define_setting(
        ("target.speed_mps=273.5",),
        "fitted",
        "",
        "Other fits to the same claims. A verdict that changes under one is underdetermined.",
        max_length=10,
    )
    variants: tuple[str, ...] = define_setting(
        (
            "guidance.navigation_constant=4",
            "guidance.navigation_constant=6",
            "filter.cross_jerk_m2_per_s5=30",
            "filter.cross_jerk_m2_per_s5=300",
            "interceptor.command_limit_g=15",
            "simulation.time_step_s=0.02",
        ),
        "assumed",
        "",
        "Changes of assumed parameters. `reproduce all` draws up a small ledger under each.",
        max_length=50,
    )


class ReproduceConfig(Config):
    """What `reproduce --set` can change in the paper's cases."""

    reproduce: ReproduceSettings = ReproduceSettings()


AnyConfig = Config | LessonConfig | ProblemConfig

LESSON_SECTIONS = LessonConfig.model_fields.keys() - Config.model_fields.keys()
ENGAGEMENT_SECTIONS = Config.model_fields.keys() - LessonConfig.model_fields.keys()


def infer_config_type(tables: Mapping[str, Any]) -> type[Config | LessonConfig]:
    """Return the config type that has more of the sections in `tables`."""
    lesson_count, engagement_count = (
        len(tables.keys() & sections) for sections in (LESSON_SECTIONS, ENGAGEMENT_SECTIONS)
    )
    return LessonConfig if lesson_count > engagement_count else Config
