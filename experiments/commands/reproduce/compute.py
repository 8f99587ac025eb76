"""The `reproduce` command: compute the sources' results and a verdict on every claim."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Literal, get_args

from experiments.commands.base import CommandContext, PreparedStudy
from experiments.commands.reproduce import lesson_evidence, paper_evidence, published_values
from experiments.commands.reproduce.paper_claims import evaluate_paper_claims
from experiments.commands.reproduce.progress import OverallProgress, estimate_stage_costs
from experiments.commands.reproduce.result import Claim, ReproduceResult
from experiments.commands.reproduce.verdicts import apply_alternative_fits, mark_fit_inapplicable
from experiments.config.loader import (
    Overrides,
    apply_overrides,
    build_config,
    flatten_settings,
    parse_assignments,
    read_preset,
)
from experiments.config.schema import LESSON_SECTIONS, LessonConfig, ReproduceConfig
from tuner.runtime.errors import InputError
from tuner.runtime.settings import Section

Part = Literal["table1", "ranges", "figures", "lesson", "all"]

# Key prefixes that the cases and figures define, and that `--set` therefore rejects.
FIXED_KEYS = (
    *paper_evidence.CASE_KEYS,
    "guidance.factors",
    "search",
    "envelope",
    "scan.repeats",
    "needs",
)
# Key prefixes that change the amount of computation, but not the fitted model.
NON_MODEL_KEYS = ("ga.", "validation.", "reproduce.", "scan.", "simulation.runs", "simulation.seed")
# Upper limits on the size of the study under each variant.
MAX_VARIANT_SIZES = {
    "reproduce.searches": 5,
    "reproduce.scans": 3,
    "reproduce.area_scans": 3,
    "simulation.runs": 8,
    "validation.runs": 200,
    "ga.population": 16,
    "ga.generations": 10,
}
PARTS_WITH_AREAS = ("figures", "all")
UNCHANGED = "unchanged"


def prepare_study(base: ReproduceConfig, part: Part, overrides: Overrides) -> PreparedStudy:
    """Validate the arguments and return the study that computes `part` of the sources' results.

    Any `overrides` that change a setting mark the ledger as modified.
    """
    if part not in get_args(Part):
        raise InputError(f"reproduce computes one of {', '.join(get_args(Part))}, not {part}")
    if not isinstance(overrides, Mapping):
        raise InputError(f'overrides is {overrides!r:.60}, and must be like {{"ga.bits": 4}}')
    lesson_overrides = {
        key: value for key, value in overrides.items() if key.split(".")[0] in LESSON_SECTIONS
    }
    config = apply_overrides(
        base, {key: value for key, value in overrides.items() if key not in lesson_overrides}
    )
    _check_not_fixed(flatten_settings(overrides))
    paper_changes = _find_changed_keys(config, base)
    is_model_changed = any(not key.startswith(NON_MODEL_KEYS) for key in paper_changes)
    alternative_fits = (
        {} if is_model_changed else _build_variants(config, config.reproduce.other_fits)
    )
    settings = flatten_settings(config.model_dump(mode="json"))
    reduced_config = apply_overrides(
        config, {key: min(limit, settings[key]) for key, limit in MAX_VARIANT_SIZES.items()}
    )
    variants = _build_variants(reduced_config, config.reproduce.variants if part == "all" else ())
    config.check_search_size(config.simulation.runs, config.reproduce.searches)
    seed_override = {"simulation.seed": config.simulation.seed}
    fitted = build_config(LessonConfig, read_preset("lesson-dogleg"), seed_override)
    dogleg = apply_overrides(fitted, lesson_overrides)
    lesson_changes = _find_changed_keys(dogleg, fitted)
    variant_configs = {UNCHANGED: reduced_config} | variants if variants else {}
    names = published_values.TABLE1_CASES if part == "table1" else published_values.CASES
    areas = part in PARTS_WITH_AREAS
    estimate_costs = partial(estimate_stage_costs, names=names, areas=areas)
    stage_costs = list(estimate_costs(config, searches=True))
    for fit in alternative_fits.values():
        stage_costs += estimate_costs(fit, searches=False)
    for variant_config in variant_configs.values():
        stage_costs += estimate_costs(variant_config, searches=True)

    def compute(context: CommandContext) -> ReproduceResult:
        claims: list[Claim] = []
        evidence_for_paper = evidence_for_lesson = None
        if part in ("lesson", "all"):
            evidence_for_lesson = lesson_evidence.compute_evidence(dogleg, context)
        alternative_claims: dict[str, list[Claim]] = {}
        compute_paper_evidence = partial(
            paper_evidence.compute_evidence,
            context=replace(context, progress=OverallProgress(context.progress, stage_costs)),
            names=names,
            areas=areas,
        )
        if part != "lesson":
            evidence_for_paper = compute_paper_evidence(config)
            for name, fit in alternative_fits.items():
                refitted = compute_paper_evidence(
                    fit, label=f"{name}: ", winners=evidence_for_paper, verdicts_only=True
                )
                alternative_claims[name] = evaluate_paper_claims(refitted)
            rows = [
                apply_alternative_fits(row, alternative_claims)
                for row in evaluate_paper_claims(evidence_for_paper)
            ]
            if part == "table1":
                rows = [row for row in rows if row.claim in published_values.TABLE1_CLAIMS]
            claims += map(mark_fit_inapplicable, rows) if is_model_changed else rows
        if evidence_for_lesson:
            rows = list(lesson_evidence.evaluate_lesson_claims(evidence_for_lesson))
            claims += map(mark_fit_inapplicable, rows) if lesson_changes else rows
        return ReproduceResult(
            config=config,
            modified=paper_changes + lesson_changes,
            claims=claims,
            variants={
                name: evaluate_paper_claims(
                    compute_paper_evidence(
                        variant_config, label=f"{name}, small: ", verdicts_only=True
                    )
                )
                for name, variant_config in variant_configs.items()
            },
            other_fits=alternative_claims,
            paper=evidence_for_paper,
            lesson=evidence_for_lesson,
        )

    options = {"part": part, "lesson": dogleg.model_dump(mode="json")}
    return PreparedStudy(config, compute, options, {"reproduce": part})


def _find_changed_keys(config: Section, original: Section) -> list[str]:
    """Return the dotted keys whose values differ between `config` and `original`."""
    current, previous = (
        flatten_settings(section.model_dump(mode="json")) for section in (config, original)
    )
    return [key for key in current | previous if current.get(key) != previous.get(key)]


def _check_not_fixed(keys: Iterable[str]) -> None:
    """Raise `InputError` if any of `keys` is fixed by the paper's cases."""
    for key in keys:
        if key.startswith(FIXED_KEYS):
            raise InputError(
                f"{key} is fixed by the paper's cases, so reproduce cannot set it. "
                "Use tune, ranges or envelope"
            )


def _build_variants(
    config: ReproduceConfig, assignments: Iterable[str]
) -> dict[str, ReproduceConfig]:
    """Return a validated copy of `config` for each assignment, such as "ga.bits=4"."""
    variants = {
        assignment: apply_overrides(config, parse_assignments([assignment]))
        for assignment in assignments
    }
    for variant in variants.values():
        _check_not_fixed(_find_changed_keys(variant, config))
        variant.check_search_size(variant.simulation.runs, variant.reproduce.searches)
    return variants
