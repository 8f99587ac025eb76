"""Descriptions of a search's optimum: convergence, active bounds, ridges and importance."""

import math
from collections.abc import Callable

from experiments.views.pluralization import format_count
from experiments.views.table import Table
from tuner.methods.settings import SearchSettings
from tuner.runtime.formatting import join_with_and
from tuner.study.result import StudyResult
from tuner.study.sensitivity import ProfileSlice

NameFormatter = Callable[[str], str]

NEGLIGIBLE_FRACTION = 0.05  # Of the largest rise, and of the gain.
MIN_PROFILE_RUNS = 10  # To claim that a parameter's effect is negligible.
TIE_TOLERANCE = 1e-6  # Of the largest rise.


def describe_optimum(
    result: StudyResult, settings: SearchSettings, format_name: NameFormatter
) -> list[str]:
    """Return each description that the numbers support. `format_name` formats parameter names."""
    slices = select_complete_slices(result)
    return [
        *_describe_convergence(result, settings, format_name),
        *_describe_active_bounds(result, format_name),
        *_describe_ridges(slices, format_name),
        *_describe_largest_effects(slices, format_name),
        *_describe_negligible(slices, result, format_name),
    ]


def select_complete_slices(result: StudyResult) -> list[ProfileSlice]:
    """Return the profile slices in which no run was cut off."""
    return [profile for profile in result.profile if not profile.cut_off]


def build_importance_table(
    slices: list[ProfileSlice], label: str, format_name: NameFormatter, *, maximize: bool
) -> Table:
    """Tabulate each parameter's `rise`, largest first."""
    change, column = ("fall", "fall in score") if maximize else ("rise", "rise in cost")
    ranked = sorted(slices, key=lambda profile: -profile.rise)
    rows = [{"parameter": format_name(profile.name), column: profile.rise} for profile in ranked]
    caption = (
        f"Parameter importance: the {change} in {label} when one parameter moves a tenth of its "
        "range from the optimum in the worse direction, or a choice takes its worst option."
    )
    if not slices[0].exact:
        caption += f" It is estimated from {format_count(slices[0].runs, 'run')}."
    return Table("importance", caption, rows, brief=False)


def _describe_convergence(
    result: StudyResult, settings: SearchSettings, format_name: NameFormatter
) -> list[str]:
    if result.converged is not False:
        return []
    if settings.max_calls is not None:
        remedy = "Raise max_calls."
    elif settings.budget is None and result.search.generations[0].slopes:
        remedy = 'Try method="frugal", which does not need the likelihood to be smooth.'
        surveys = (generation.survey for generation in result.search.generations)
        if any(survey and survey.may_be_nonlinear for survey in surveys):
            remedy += " A nonlinear filter may have lost its track: check its model, x0 and angles."
    else:
        remedy = "Raise search.budget."
    line = f"The search has not converged, so better values may exist. {remedy}"
    improved_names = [
        format_name(profile.name) for profile in result.profile if profile.better is not None
    ]
    if improved_names:
        line += (
            f" The profile found a better value of {improved_names[0]}, and the result includes it."
        )
    return [line]


def _describe_active_bounds(result: StudyResult, format_name: NameFormatter) -> list[str]:
    if not (bounds := result.on_bounds):
        return []
    name_list = ", ".join(f"{format_name(name)} ({side})" for name, side in bounds.items())
    count = f"{len(bounds)} of {len(result.space.names)}"
    return [f"At a bound, so the optimum may lie beyond it: {count}, {name_list}."]


def _describe_ridges(slices: list[ProfileSlice], format_name: NameFormatter) -> list[str]:
    lines = []
    for names, invariant in dict.fromkeys(
        (tuple(s.ridge), s.ridge_keeps) for s in slices if s.ridge
    ):
        quantity = "ratios" if len(names) > 2 else invariant
        name_list = join_with_and(map(format_name, names))
        lines.append(
            f"The values of {name_list} lie on a ridge: near the optimum, the cost "
            f"is nearly constant with their {quantity} fixed, so they are not separately "
            "identifiable."
        )
    return lines


def _describe_largest_effects(slices: list[ProfileSlice], format_name: NameFormatter) -> list[str]:
    """Name the parameters with the largest rise, including those tied within sampling error."""
    if len(slices) < 2 or not (largest := max(slices, key=lambda profile: profile.rise)).rise:
        return []

    def is_tied(profile: ProfileSlice) -> bool:
        margin = 2 * math.hypot(profile.rise_error, largest.rise_error)
        if largest.rise == math.inf:
            return profile.rise == math.inf
        return largest.rise - profile.rise <= margin + TIE_TOLERANCE * largest.rise

    tied_names = {
        name for profile in slices if is_tied(profile) for name in (profile.name, *profile.ridge)
    }
    names = [profile.name for profile in slices if profile.name in tied_names]
    if len(names) == len(slices) or len(names) > 4:
        return []
    if len(names) == 1:
        return [f"Near the optimum, {format_name(largest.name)} has the largest effect."]
    name_list = join_with_and(map(format_name, names))
    return [f"Near the optimum, {name_list} have the largest effects, tied within sampling error."]


def _describe_negligible(
    slices: list[ProfileSlice], result: StudyResult, format_name: NameFormatter
) -> list[str]:
    """Name the parameters with a negligible effect on the cost.

    Nothing is claimed unless the profile's runs reproduce the validated gain, because they may
    otherwise omit the runs that cause it.
    """
    if len(slices) < 2 or not (slices[0].exact or slices[0].runs >= MIN_PROFILE_RUNS):
        return []
    validation, gain = result.validation, slices[0].gain
    has_fewer_failures = validation.baseline_not_finite > validation.tuned_not_finite
    if not slices[0].exact and (
        gain < validation.gain / 2 or (has_fewer_failures and gain < math.inf)
    ):
        return []
    largest = max((profile.rise for profile in slices if profile.rise < math.inf), default=0)
    negligible_names = [
        profile.name
        for profile in slices
        if profile.most < NEGLIGIBLE_FRACTION * min(largest, gain or largest)
    ]
    if not negligible_names:
        return []
    runs_clause = "" if slices[0].exact else f", on {format_count(slices[0].runs, 'run')}"
    return [
        "With the others at their tuned values, these have a negligible effect over their "
        f"range{runs_clause}: {', '.join(map(format_name, negligible_names))}."
    ]
