"""Sentences shared by the engagement's reports."""

from engagement.model.parameters import MAX_RANGE_KM
from experiments.config.schema import Config
from experiments.views.pluralization import format_count


def describe_scenario(config: Config, *, with_range: bool = True) -> str:
    """Describe the guidance law, heading, noise factor and, optionally, the launch range."""
    range_clause = f", {config.scenario.range_km:g} km" if with_range else ""
    heading, noise = config.scenario.heading_deg, config.sensor.noise_factor
    return (
        f"{config.guidance.law.upper()}, heading {heading:g}°, noise factor {noise:g}{range_clause}"
    )


def describe_unknown_maximum(subject: str) -> str:
    """Explain why `subject` has no known maximum range."""
    return (
        f"{subject} has no known maximum range: it may be still effective where "
        f"simulation.time_limit_s cuts its runs off, or at the scan's limit of {MAX_RANGE_KM:,} km."
    )


def describe_incomplete_runs(
    not_finite: int, cut_off: int = 0, *, qualifier: str = ""
) -> list[str]:
    """Return a sentence on non-finite runs and one on cut-off runs, omitting zero counts."""
    failed_runs, cut_off_runs = format_count(not_finite, "run"), format_count(cut_off, "run")
    verb = "was" if cut_off == 1 else "were"
    counts_by_line = {
        f"{failed_runs}{qualifier} became non-finite, with an infinite cost.": not_finite,
        f"{cut_off_runs}{qualifier} {verb} cut off by simulation.time_limit_s.": cut_off,
    }
    return [line for line, count in counts_by_line.items() if count]
