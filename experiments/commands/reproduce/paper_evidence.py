"""Compute the evidence for the paper's claims."""

import hashlib
import math
from collections.abc import Iterable
from functools import partial

import numpy as np

from engagement.kernel.flights import simulate_flights
from engagement.kernel.initialization import Cases
from engagement.kernel.noise import create_evaluation_noise
from engagement.model.parameters import Factors, Law
from engagement.problem import FactorProblem
from engagement.ranges.effective_range import Curve
from engagement.ranges.points import simulate_points
from engagement.ranges.scan import (
    find_first_range_past_maximum,
    find_kill_radius_crossings,
    scan_ranges,
)
from engagement.validation import validate_factors
from experiments.commands.base import CommandContext, build_key_prefix
from experiments.commands.common.factor_names import UNTUNED_NAME
from experiments.commands.envelope.compute import compute_envelopes
from experiments.commands.envelope.result import Envelope
from experiments.commands.reproduce import published_values
from experiments.commands.reproduce.result import CaseEvidence, PaperEvidence, Scans
from experiments.commands.tune_factors.result import FactorTrial
from experiments.config.loader import apply_overrides, flatten_settings, read_preset
from experiments.config.schema import ReproduceConfig
from tuner.runtime.parallel.workers import Workers
from tuner.runtime.records import FloatOrNan, Record
from tuner.study.repeats import create_search_plans
from tuner.study.result_builder import create_trial
from tuner.study.stages import SearchStage, run_searches

WINNER_INDEX, TABLE1_INDEX = 1, 2  # Indices of the factor sets in a scan.
# The settings that define a case. Their values come from the preset of the same name.
CASE_KEYS: tuple[str, ...] = (
    "guidance.law",
    "scenario.heading_deg",
    "scenario.range_km",
    "sensor.noise_factor",
)


class _Scan(Record):
    """One scan. Each list is ordered: untuned, a search's winner, then any Table I factors."""

    curves: list[Curve]
    miss_m: list[list[FloatOrNan]]
    crossing_km: list[FloatOrNan]


def compute_evidence(
    base: ReproduceConfig,
    context: CommandContext,
    label: str = "",
    *,
    names: Iterable[str],
    areas: bool,
    winners: PaperEvidence | None = None,
    verdicts_only: bool = False,
) -> PaperEvidence:
    """Search and scan the cases in `names`, and compute the effective areas if `areas` is set.

    `label` prefixes the stage names. If `winners` is given, its factors are scanned and no search
    runs. `verdicts_only` skips the quantities that no verdict depends on.
    """
    config = build_case_config(base, "pn-30-nf2")
    runs = simulate_flights(config, Cases.from_model(config), create_evaluation_noise(config))
    reached_burnout = runs.flight_time_s.min() >= config.interceptor.burn_time_s
    peak_speed_mps = runs.peak_speed_mps.mean() if reached_burnout else math.nan
    cases = {}
    for name in names:
        stage = f"{label}{name}"
        case = winners.cases[name] if winners else _search_case(base, name, context, stage)
        cases[name] = scan_case(base, name, case, context, stage, verdicts_only)
    laws = published_values.AREA_NOISE_FACTORS if areas else {}
    areas_by_law = {law: compute_areas(base, law, context, f"{label}{law} areas") for law in laws}
    return PaperEvidence(peak_speed_mps=peak_speed_mps, cases=cases, areas=areas_by_law)


def build_case_config(base: ReproduceConfig, name: str) -> ReproduceConfig:
    """Return `base` with the `CASE_KEYS` of the preset `name`."""
    preset = flatten_settings(read_preset(name))
    return apply_overrides(base, {key: preset[key] for key in CASE_KEYS})


def _search_case(
    base: ReproduceConfig, name: str, context: CommandContext, label: str
) -> CaseEvidence:
    """Run the paper's procedure on one case: its GA, with no final selection stage."""
    procedure = {"search.final": False, "search.repeats": base.reproduce.searches}
    config, workers = apply_overrides(build_case_config(base, name), procedure), context.workers
    if published_values.CASES[name].max_km is None:
        config = apply_overrides(
            config, {"scenario.range_km": find_first_range_past_maximum(config, workers)}
        )
    problem = FactorProblem(config, single_precision=config.search.single_precision)
    plans = create_search_plans(problem, config)
    digest = hashlib.sha256(config.model_dump_json().encode()).hexdigest()
    searches = run_searches(context, SearchStage(f"{label} searches", objective_id=digest), plans)
    validations = validate_factors(
        config, [search.best[1] for search in searches], config.validation.runs, workers
    )
    trials = [
        FactorTrial(**dict(create_trial(plan, search, validation)))
        for plan, search, validation in zip(plans, searches, validations, strict=True)
    ]
    return CaseEvidence(
        search_range_km=config.scenario.range_km,
        first_search=searches[0],
        trials=trials,
        printed_factors=published_values.CASES[name].table1,
        printed_validation=None,
        scans=None,
        best_generations=[1 + int(np.argmin(search.history)) for search in searches],
    )


def scan_case(
    base: ReproduceConfig,
    name: str,
    case: CaseEvidence,
    context: CommandContext,
    label: str,
    verdicts_only: bool,
) -> CaseEvidence:
    """Return `case` with a scan of each winner, each paired with any Table I factors."""
    published, search_range_km = published_values.CASES[name], case.search_range_km
    bands = published_values.DG_BANDS_KM if published.table1 else published.mean_reduction_bands
    max_range_km = max(base.scan.max_km, search_range_km, *(band[1] for band in bands.values()))
    overrides = {
        "scenario.range_km": search_range_km,
        "scan.max_km": max_range_km,
        "scan.repeats": base.reproduce.scans,
    }
    config = apply_overrides(build_case_config(base, name), overrides)
    table1 = [Factors(**published.table1)] if published.table1 else []
    scan_arguments = config, table1, published.max_km is not None and not verdicts_only
    task = partial(scan_winner, *scan_arguments)
    winners = [(trial.repeat, Factors(**trial.factors)) for trial in case.trials]
    key_prefix = build_key_prefix("scans", scan_arguments, winners)
    scans = context.map_with_checkpoint(f"{label} scans", key_prefix, task, winners, _Scan)
    updated_fields: dict[str, object] = {
        "scans": merge_scans(scans, WINNER_INDEX),
        "printed_validation": None,
    }
    if table1:
        updated_fields["printed_scans"] = merge_scans(scans, TABLE1_INDEX)
    if table1 and not verdicts_only:
        genes = table1[0].to_genes(config.guidance.law)
        (updated_fields["printed_validation"],) = validate_factors(
            config, [genes], config.validation.runs, context.workers
        )
    return case.model_copy(update=updated_fields)


def scan_winner(
    config: ReproduceConfig,
    table1: list[Factors],
    off_grid: bool,
    winner: tuple[int, Factors],
    workers: Workers,
) -> _Scan:
    """Scan one winner on its repeat's own noise, so that the searches are independent samples."""
    noise, factor_sets = create_evaluation_noise(config, winner[0]), [Factors(), winner[1], *table1]
    curves = scan_ranges(config, factor_sets, noise, workers)
    miss_m, range_km = (
        np.array([curve.paired_miss_m for curve in curves]),
        np.array(curves[0].range_km),
    )
    # Short ranges are fast to simulate and are tested individually, so they use all the runs.
    low_ranges_km = range_km[range_km <= published_values.LOW_KM[1]]
    genes = np.repeat(
        [factors.to_genes(config.guidance.law) for factors in factor_sets],
        len(low_ranges_km),
        axis=0,
    )
    pooled_noise = noise.with_runs(range(config.simulation.runs * config.scan.repeats))
    points = simulate_points(
        config, genes, np.tile(low_ranges_km, len(factor_sets)), pooled_noise, workers
    )
    miss_m[:, : len(low_ranges_km)] = points["paired"].reshape(len(factor_sets), -1)
    crossing_km = (
        find_kill_radius_crossings(config, factor_sets, curves, noise, workers) if off_grid else []
    )
    return _Scan(curves=curves, miss_m=miss_m.tolist(), crossing_km=crossing_km)


def merge_scans(scans: list[_Scan], tuned_index: int) -> Scans:
    """Pair the untuned curves with the set at `tuned_index`, truncated to the shortest grid."""
    set_indices = 0, tuned_index
    rows = [[result.curves[k] for k in set_indices] for result in scans]
    curves = [curve for row in rows for curve in row]
    range_km = min((curve.range_km for curve in curves), key=len)
    counted_curves = (
        curves if tuned_index == WINNER_INDEX else [row[1] for row in rows]
    )  # Count untuned runs once.
    return Scans(
        range_km=range_km,
        mean_miss_m=[[result.miss_m[k][: len(range_km)] for k in set_indices] for result in scans],
        min_km=[[curve.min_km for curve in row] for row in rows],
        max_km=[[curve.max_km for curve in row] for row in rows],
        not_finite=sum(curve.not_finite for curve in counted_curves),
        cut_off=sum(curve.cut_off for curve in counted_curves),
        open_ended=any(curve.open_ended for curve in curves),
        crossing_km=[
            [result.crossing_km[k] for k in set_indices] for result in scans if result.crossing_km
        ],
    )


def compute_areas(
    base: ReproduceConfig, law: Law, context: CommandContext, stage: str
) -> list[list[Envelope]]:
    """Compute the effective-area envelopes of guidance law `law`."""
    config = apply_overrides(base, {"guidance.law": law, "scan.repeats": base.reproduce.area_scans})
    factors = list(published_values.AREA_NOISE_FACTORS[law])
    return [
        [e] for e in compute_envelopes(config, context, stage, {UNTUNED_NAME: Factors()}, factors)
    ]
