"""The engagement's additions to the report of `tune`."""

from engagement.results import MissComparison
from experiments.commands.common import engagement_text
from experiments.commands.tune import report as tune_report
from experiments.commands.tune.validation_text import format_gain
from experiments.commands.tune_factors import factor_charts, sensitivity_report
from experiments.commands.tune_factors.result import FactorResult
from experiments.views.page import Page
from experiments.views.table import Table, format_heading

HIGH_HIT_FRACTION = 0.95  # Above this, tuning has little to gain.


def build_page(result: FactorResult) -> Page:
    """Build the report: misses and hits, the factors, shorter ranges, and any sensitivities."""
    config = result.config
    factors = [
        {"factor": format_heading(name), "first_half": first, "second_half": second}
        for name, (first, second) in result.factors.items()
    ]
    factor_table = Table("tuned-factors", "The tuned factors.", factors)
    tables = [_build_validation_table(result), factor_table]
    if result.shorter_ranges:
        rows = [
            {"range_km": shorter.range_km, **build_validation_row(shorter.validation)}
            for shorter in result.shorter_ranges
        ]
        caption = "The same factors at shorter ranges. Gains have paired 95% confidence intervals."
        tables.append(Table("shorter-ranges", caption, rows))
    charts = []
    remarks = engagement_text.describe_incomplete_runs(
        0, sum(trial.cut_off for trial in result.trials), qualifier=" of the search"
    )
    if analysis := result.explanation:
        remarks.append(sensitivity_report.describe_constant_control(analysis.constant))
        if analysis.landscape:
            cost = result.cost or "mean miss (m)"
            charts.append(
                sensitivity_report.build_landscape_chart(analysis.landscape, result.search, cost)
            )
        if analysis.sensitivities:
            tables.append(sensitivity_report.build_sensitivity_table(analysis.sensitivities))
            charts.append(sensitivity_report.build_sensitivity_chart(analysis.sensitivities))
    extension = tune_report.PageExtension(
        title=engagement_text.describe_scenario(config),
        cost=result.cost or "mean miss",
        unit="" if result.cost else "m",
        baseline="the untuned filter",
        format_name=lambda name: f"{format_heading(name)} half",
        findings=_describe_gain(result),
        estimates=factor_table,
        main_charts=[factor_charts.build_factor_chart(result.factors, config.scenario.range_km)],
        remarks=remarks,
        tables=tables,
        charts=charts,
    )
    return tune_report.build_page(result, extension)


def build_validation_row(validation: MissComparison) -> dict[str, object]:
    """Return both mean misses and the gain. The means are None if any run was cut off."""
    means = {"untuned_m": validation.baseline_mean, "tuned_m": validation.tuned_mean}
    return (dict.fromkeys(means) if validation.cut_off else means) | {"gain_m": validation.interval}


def _describe_gain(result: FactorResult) -> list[str]:
    validation, range_km = result.validation, result.config.scenario.range_km
    lines = [f"The search's cost was the function {result.cost}."] if result.cost else []
    if validation.cut_off or validation.baseline_not_finite or validation.tuned_not_finite:
        return [*lines, validation.conclusion]
    if result.kept_baseline:
        return [
            *lines,
            f"It hits on {_format_percent(validation.untuned_hit_share)} of {validation.runs:,} "
            "validation runs.",
        ]
    if cost_validation := validation.on_cost:
        if cost_validation.gain_ci:
            lines.append(format_gain(f"Gain in {result.cost} on validation runs", cost_validation))
        lines.append(cost_validation.format_conclusion(f"cost {result.cost}", "groups of runs"))
    if validation.gain_ci:
        lines.append(
            format_gain(
                f"Gain in mean miss at {range_km:g} km, on {validation.runs:,} validation runs",
                validation,
                "m",
            )
        )
    lines.append(
        f"{validation.conclusion} "
        f"{_describe_hit_rates(validation, result.config.scenario.kill_radius_m)}"
    )
    shorter = result.shorter_ranges
    if worse_ranges := [
        f"{entry.range_km:g}" for entry in shorter if entry.validation.interval.high < 0
    ]:
        lines.append(f"These factors make the mean miss worse at {', '.join(worse_ranges)} km.")
    return lines


def _describe_hit_rates(validation: MissComparison, kill_radius_m: float) -> str:
    """Describe the hit rates, and whether nearly all runs hit untuned or the tuned mean misses."""
    untuned_percent, tuned_percent = (
        _format_percent(validation.untuned_hit_share),
        _format_percent(validation.tuned_hit_share),
    )
    if validation.tuned_mean >= kill_radius_m:
        return (
            f"Tuned, it is over the kill radius of {kill_radius_m:g} m, so this range is not "
            f"effective: hits go from {untuned_percent} to {tuned_percent}."
        )
    if (
        validation.untuned_hit_share >= HIGH_HIT_FRACTION
        and validation.baseline_mean < kill_radius_m
    ):
        return (
            f"There was little to gain: untuned, {untuned_percent} of runs hit, and tuned, "
            f"{tuned_percent} do."
        )
    return f"Hits go from {untuned_percent} to {tuned_percent} of runs."


def _format_percent(fraction: float) -> str:
    return f"{100 * fraction:.4g}%"


def _build_validation_table(result: FactorResult) -> Table:
    validation, on_cost = result.validation, result.cost_validation
    statistics = {
        "untuned": (
            validation.baseline_mean,
            validation.untuned_hit_share,
            on_cost and on_cost.baseline_mean,
        ),
        "tuned": (
            validation.tuned_mean,
            validation.tuned_hit_share,
            on_cost and on_cost.tuned_mean,
        ),
    }
    rows = [
        {
            "filter": name,
            "mean_miss_m": None if validation.cut_off else mean,
            "hits_percent": 100 * hit_fraction,
        }
        | ({f"mean {result.cost}": None if validation.cut_off else cost} if on_cost else {})
        for name, (mean, hit_fraction, cost) in statistics.items()
    ]
    kill_radius_m = result.config.scenario.kill_radius_m
    return Table(
        "validation",
        f"Means on the validation runs. A hit is a miss under {kill_radius_m:g} m.",
        rows,
    )
