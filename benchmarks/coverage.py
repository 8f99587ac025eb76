"""Coverage of the engagement's 95% intervals, by resampling pools of runs.

A pool's mean is taken as the true value. The tuned factors are one search's winner.
"""

from functools import partial

import numpy as np

from benchmarks.measuring import measure_interleaved
from benchmarks.pools import CurveCache
from engagement.kernel.flights import simulate_flights
from engagement.kernel.initialization import Cases
from engagement.kernel.noise import Noise
from engagement.model.parameters import Factors
from engagement.ranges.effective_range import add_confidence_intervals
from experiments.commands.base import CommandContext
from experiments.commands.envelope.compute import build_envelope
from experiments.commands.reproduce import paper_evidence, published_values
from experiments.commands.reproduce.paper_claims import evaluate_paper_claims
from experiments.commands.reproduce.result import CaseEvidence, PaperEvidence, Scans
from experiments.config.schema import ReproduceConfig
from kftune import envelope, load_config, ranges, tune
from tuner.runtime.parallel.workers import Workers
from tuner.runtime.random_streams import Purpose
from tuner.statistics.confidence_intervals import compute_mean_and_margin

PRESETS = ("pn-30-nf4", "dg-180-nf2", "dg-180-nf1")
POOL_RUN_COUNT, RESAMPLE_COUNT, SCAN_COUNT, ENVELOPE_COUNT, LEDGER_COUNT = (
    20_000,
    2_000,
    200,
    200,
    100,
)


def measure():
    pool = CurveCache()
    for preset in PRESETS:
        config = load_config(preset)
        winner = Factors(**tune(config.changed({"search.final": False})).factors)
        yield f"{preset}, at its range", measure_mean_coverage(config, winner)
        with pool.resampling():
            yield f"{preset}, ranges", measure_range_coverage(pool, config)
            yield f"{preset}, ledger", measure_case_coverage(pool, preset, config, winner)
        single_scan_config = config.changed({"scan.repeats": 1})
        pooled, single = measure_interleaved(
            partial(ranges, config), partial(ranges, single_scan_config), rounds=2
        )
        yield f"{preset}, time of ranges", f"{pooled / single:.1f}x a single scan's"
    with pool.resampling():
        yield from measure_area_coverage(pool)
        yield from measure_held_out_area_coverage(pool)


def format_coverage(truth, intervals):
    """Format the fraction of `intervals` that contain `truth`, with a tolerance for rounding."""
    low, high = np.transpose(intervals)
    tolerance = 1e-9 * max(1, abs(truth))
    return f"{np.mean((low - tolerance <= truth) & (truth <= high + tolerance)):.1%}"


def measure_mean_coverage(config, winner):
    def resample_coverage(values, runs, *, stated=lambda mean, half_width: half_width > 0):
        mean, half_width = compute_mean_and_margin(
            np.random.default_rng(0).choice(values, (RESAMPLE_COUNT, runs))
        )
        return f"{np.mean((abs(mean - values.mean()) <= half_width)[stated(mean, half_width)]):.1%}"

    genes = [factors.to_genes(config.guidance.law) for factors in (Factors(), winner)]
    with Workers(None) as workers:
        runs = simulate_flights(
            config,
            Cases.from_model(config, genes=genes),
            Noise(0, Purpose.FIT, POOL_RUN_COUNT),
            workers,
        )
    gains, above_zero = runs.miss_m[0] - runs.miss_m[1], np.greater_equal
    return (
        f"gain on 400 runs {resample_coverage(gains, 400)}, "
        f"on 200 {resample_coverage(gains, 200)}; "
        f"mean miss of 1,000 runs {resample_coverage(runs.miss_m[0], 1_000, stated=above_zero)}"
    )


def make_seeded_configs(config, count):
    return [config.changed({"simulation.seed": seed}) for seed in range(count)]


def measure_range_coverage(pool, config):
    truth = pool.get_curve(config).reach
    curves = [ranges(item) for item in make_seeded_configs(config, SCAN_COUNT)]
    summaries = []
    for bound in ("min", "max"):
        true = getattr(truth, f"{bound}_km")
        estimates = np.array([getattr(c, f"{bound}_km") for c in curves])
        coverage = format_coverage(true, [getattr(c, f"{bound}_ci_km") for c in curves])
        near_fraction = np.mean(abs(estimates - true) <= 1)
        summaries.append(
            f"{bound}imum {true:g} km covered {coverage}, within 1 km {near_fraction:.1%}"
        )
    return "; ".join(summaries)


def format_ledger_coverage(truth, ledgers):
    return ", ".join(
        f"{true.id} {format_coverage(true.computed, [row.interval for row in rows])}"
        for true, *rows in zip(truth, *ledgers, strict=True)
    )


def measure_case_coverage(pool, preset, config, winner):
    """Measure one case's ledger rows, and those of Table I if the paper has it for that case."""
    table1 = published_values.CASES[preset].table1
    tuned = {"scans": winner} | ({"printed_scans": Factors(**table1)} if table1 else {})
    config = config.changed({"scan.repeats": 8, "scan.max_km": 110 if table1 else 40})

    def build_ledger(scans):
        case = CaseEvidence.model_construct(search_range_km=config.scenario.range_km, **scans)
        return evaluate_paper_claims(
            PaperEvidence(peak_speed_mps=None, cases={preset: case}, areas={})
        )

    def run_scans(seeded_config):
        _, *others = tuned.values()
        scans = [
            paper_evidence.scan_winner(seeded_config, others, False, (k, winner), None)
            for k in range(8)
        ]
        return {name: paper_evidence.merge_scans(scans, k) for k, name in enumerate(tuned, start=1)}

    def compute_exact_scans(factors):
        genes = [item.to_genes(config.guidance.law) for item in (Factors(), factors)]
        curves = [pool.get_curve(config, Cases.from_model(config, genes=row)) for row in genes]
        range_km = min((curve.range_km for curve in curves), key=len)
        return Scans(
            range_km=range_km.tolist(),
            mean_miss_m=[[curve.mean_miss_m[: len(range_km)].tolist() for curve in curves]],
            min_km=[[curve.reach.min_km for curve in curves]],
            max_km=[[curve.reach.max_km for curve in curves]],
            not_finite=0,
        )

    truth = build_ledger({name: compute_exact_scans(factors) for name, factors in tuned.items()})
    return format_ledger_coverage(
        truth, [build_ledger(run_scans(item)) for item in make_seeded_configs(config, LEDGER_COUNT)]
    )


def compute_true_envelope(pool, config, noise_factor):
    reaches = []
    for heading in config.envelope.headings_deg:
        ray = config.changed({"sensor.noise_factor": noise_factor, "scenario.heading_deg": heading})
        reach = pool.get_curve(ray).reach
        reaches.append(add_confidence_intervals(reach, reach, reach))
    return build_envelope(config, noise_factor, reaches, [])


def measure_area_coverage(pool):
    """Measure each area from `envelope` and from `reproduce`, and the derived ledger rows."""

    def build_ledger(by_law):
        return evaluate_paper_claims(PaperEvidence(peak_speed_mps=None, cases={}, areas=by_law))

    estimates = [
        {
            law: paper_evidence.compute_areas(item, law, CommandContext(Workers(1)), law)
            for law in ("pn", "dg")
        }
        for item in make_seeded_configs(ReproduceConfig(), ENVELOPE_COUNT)
    ]
    truth = {}
    for law, factors in published_values.AREA_NOISE_FACTORS.items():
        config = load_config("pn-30-nf4", {"guidance.law": law})
        truth[law] = [[compute_true_envelope(pool, config, factor)] for factor in factors]
        for k, (true,) in list(enumerate(truth[law]))[1:]:
            single_factor_config = config.changed({"envelope.noise_factors": [true.noise_factor]})
            envelope_intervals = [
                envelope(item).envelopes[0].area_ci_km2
                for item in make_seeded_configs(single_factor_config, ENVELOPE_COUNT)
            ]
            ledger_intervals = [by_law[law][k][0].area_ci_km2 for by_law in estimates]
            yield (
                f"{law}, area at noise factor {true.noise_factor:g}",
                f"{true.area_km2:.0f} km² covered "
                f"{format_coverage(true.area_km2, envelope_intervals)} by envelope, "
                f"{format_coverage(true.area_km2, ledger_intervals)} by reproduce; "
                f"{np.ptp(envelope_intervals, axis=1).mean() / true.area_km2:.1%} wide",
            )
    yield (
        "areas, ledger",
        format_ledger_coverage(build_ledger(truth), [build_ledger(by_law) for by_law in estimates]),
    )


def measure_held_out_area_coverage(pool):
    """Measure envelopes that the intervals were not calibrated on."""
    grid = {"envelope.step_deg": 72, "envelope.full_circle": True, "envelope.noise_factors": [3]}
    table1 = {"guidance.factors": published_values.CASES["dg-180-nf2"].table1}
    for name, preset, factors in (("pn", "pn-30-nf4", {}), ("dg, Table I", "dg-180-nf2", table1)):
        config = load_config(preset, grid | factors)
        true = compute_true_envelope(pool, config, 3).area_km2
        estimates = [
            envelope(item).envelopes[0].area_ci_km2
            for item in make_seeded_configs(config, ENVELOPE_COUNT)
        ]
        yield (
            f"{name}, full circle at noise factor 3",
            f"covered {format_coverage(true, estimates)}",
        )
