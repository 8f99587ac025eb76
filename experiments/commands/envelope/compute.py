"""The `envelope` command: effective area by heading and noise factor."""

from functools import partial

from engagement.kernel.noise import Noise, create_evaluation_noise
from engagement.model.parameters import Factors
from engagement.problem import FactorProblem
from engagement.ranges.effective_range import EffectiveRange, compute_effective_area_km2
from engagement.ranges.scan import find_first_range_past_maximum, scan_ranges
from experiments.commands.base import CommandContext, PreparedStudy, build_key_prefix
from experiments.commands.common.factor_names import UNTUNED_NAME, NamedFactors, split_primary_set
from experiments.commands.common.factor_sets import (
    FactorSets,
    NamedFactorSets,
    prepare_factor_comparison,
)
from experiments.commands.envelope.result import Envelope, EnvelopeResult
from experiments.config.schema import Config
from tuner.runtime.errors import InputError
from tuner.runtime.parallel.workers import Workers
from tuner.runtime.records import Record
from tuner.study.repeats import create_search_plans
from tuner.study.search import run_search


class HeadingScan(Record):
    """The scan of one heading: the factors and effective ranges of each factor set, by name."""

    factors: dict[str, NamedFactors]
    reaches: dict[str, EffectiveRange]


def prepare_study(config: Config, factors: NamedFactorSets | None = None) -> PreparedStudy:
    """Return the study of effective ranges by heading, for each of `envelope.noise_factors`."""
    if config.envelope.tune_each_heading:
        if factors or config.guidance.factors != Factors():
            raise InputError("envelope.tune_each_heading finds its own factors. Give no others")
        config.check_search_size(config.simulation.runs)
        create_search_plans(FactorProblem(config), config)
    return prepare_factor_comparison(config, factors, _compute_result)


def compute_envelopes(
    config: Config,
    context: CommandContext,
    stage: str,
    factor_sets: FactorSets,
    noise_factors: list[float],
) -> list[Envelope]:
    """Scan every heading, and return an envelope for each of `noise_factors`."""
    headings = config.envelope.headings_deg
    scan_points = [(factor, heading) for factor in noise_factors for heading in headings]
    key_prefix = build_key_prefix("headings", config, factor_sets, scan_points)
    noise = create_evaluation_noise(config).with_cache()  # Common to all scans.
    task = partial(_scan_heading, config, factor_sets, noise)
    heading_scans = iter(
        context.map_with_checkpoint(stage, key_prefix, task, scan_points, HeadingScan)
    )
    return [
        _merge_headings(config, factor, [next(heading_scans) for _ in headings])
        for factor in noise_factors
    ]


def _compute_result(
    config: Config, factor_sets: FactorSets, context: CommandContext
) -> EnvelopeResult:
    noise_factors = config.envelope.noise_factors or sorted(
        {0.0, 1.0, 2.0, config.sensor.noise_factor}
    )
    if context.headline_only and not config.envelope.noise_factors:
        noise_factors = [config.sensor.noise_factor]
    envelopes = compute_envelopes(
        config, context, "Scanning headings", factor_sets, list(dict.fromkeys(noise_factors))
    )
    return EnvelopeResult(config=config, envelopes=envelopes)


def _scan_heading(
    base: Config,
    factor_sets: FactorSets,
    noise: Noise,
    scan_point: tuple[float, float],
    workers: Workers,
) -> HeadingScan:
    """Scan launch range at `scan_point`, which is (noise factor, heading in degrees)."""
    overrides = {"sensor.noise_factor": scan_point[0], "scenario.heading_deg": scan_point[1]}
    if scan_point[0] == 0:
        overrides["simulation.runs"] = 1  # Without noise, all runs are identical.
    config = base.changed(overrides)
    law = config.guidance.law
    if config.envelope.tune_each_heading:
        search_config = config.changed(
            {"scenario.range_km": find_first_range_past_maximum(config, workers)}
        )
        problem = FactorProblem(
            search_config, single_precision=search_config.search.single_precision
        )
        _, genes = run_search(create_search_plans(problem, search_config)[0], workers).best
        factor_sets = {UNTUNED_NAME: Factors(), "tuned": Factors.from_genes(law, genes)}
    curves = scan_ranges(
        config, list(factor_sets.values()), noise.with_runs(range(config.simulation.runs)), workers
    )
    return HeadingScan(
        factors={name: factors.to_dict(law) for name, factors in factor_sets.items()},
        reaches={
            name: EffectiveRange(**dict(curve))
            for name, curve in zip(factor_sets, curves, strict=True)
        },
    )


def build_envelope(
    config: Config, noise_factor: float, reaches: list[EffectiveRange], factors: list[NamedFactors]
) -> Envelope:
    """Build the envelope from `reaches`, which has an entry for each heading in `config`."""
    headings = config.envelope.headings_deg
    area = compute_effective_area_km2(headings, reaches, config.envelope.full_circle)
    per_heading_fields = (
        "min_km",
        "max_km",
        "min_ci_km",
        "max_ci_km",
        "intervals_km",
        "looked_to_km",
    )
    return Envelope(
        noise_factor=noise_factor,
        area_km2=area.value,
        area_ci_km2=(area.low, area.high) if area.low >= 0 else None,
        headings_deg=headings,
        factors=factors,
        not_finite=sum(reach.not_finite for reach in reaches),
        cut_off=sum(reach.cut_off for reach in reaches),
        **{key: [getattr(reach, key) for reach in reaches] for key in per_heading_fields},
    )


def _merge_headings(
    config: Config, noise_factor: float, heading_scans: list[HeadingScan]
) -> Envelope:
    """Merge the scans of all headings into the primary factor set's envelope."""
    envelopes = {}
    for name in heading_scans[0].reaches:
        reaches, factors = (
            [heading_scan.reaches[name] for heading_scan in heading_scans],
            [heading_scan.factors[name] for heading_scan in heading_scans],
        )
        envelopes[name] = build_envelope(config, noise_factor, reaches, factors)
    primary, other_fields = split_primary_set(envelopes)
    return primary.model_copy(update=other_fields)
