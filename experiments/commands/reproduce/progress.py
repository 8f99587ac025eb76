"""Progress over all stages of a reproduction, weighted by their estimated costs."""

from collections.abc import Iterable, Iterator
from itertools import accumulate

from engagement.model.parameters import Law
from experiments.commands.reproduce import published_values
from experiments.commands.reproduce.paper_evidence import build_case_config
from experiments.config.schema import ReproduceConfig
from tuner.study.context import ProgressCallback

OVERALL_STAGE = "Reproducing the paper"

# Approximate costs, measured with the default settings. The unit is one double-precision flight of
# PN at its search range.
FLIGHT_COSTS: dict[Law, float] = {"pn": 1.0, "dg": 2.2}
SEARCH_FLIGHT_COST_RATIO = 0.4  # Searches use single precision, and skip repeated candidates.
FLIGHTS_PER_CURVE_AND_RUN = 110


def estimate_stage_costs(
    config: ReproduceConfig, names: Iterable[str], *, areas: bool, searches: bool
) -> Iterator[float]:
    """Yield the cost of each stage of `paper_evidence.compute_evidence`, in order."""
    run_count, search_count = config.simulation.runs, config.reproduce.searches
    candidate_count = config.ga.population * config.ga.generations
    search_flights = SEARCH_FLIGHT_COST_RATIO * candidate_count * run_count + config.validation.runs
    curve_flights = FLIGHTS_PER_CURVE_AND_RUN * run_count / config.scan.step_km
    for name in names:
        flight_cost = FLIGHT_COSTS[build_case_config(config, name).guidance.law]
        curve_count = 3 if published_values.CASES[name].table1 else 2
        if searches:
            yield flight_cost * search_count * search_flights
        yield flight_cost * search_count * curve_count * curve_flights
    for law, noise_factors in published_values.AREA_NOISE_FACTORS.items() if areas else ():
        # A noiseless scan has one run, and a negligible cost.
        curve_count = sum(map(bool, noise_factors)) * len(config.envelope.headings_deg)
        yield FLIGHT_COSTS[law] * curve_count * curve_flights


class OverallProgress:
    """Reports consecutive stages to `progress` as one, with the current stage in the message."""

    def __init__(self, progress: ProgressCallback, stage_costs: list[float]) -> None:
        self._progress, self._stage_costs = progress, stage_costs
        self._cumulative_costs = list(accumulate(stage_costs, initial=0.0))
        self._stage, self._stage_index = "", -1

    def __call__(self, stage: str, fraction: float, message: str) -> None:
        """Report `fraction` of `stage`. A change of `stage` advances to the next cost."""
        if stage != self._stage:
            self._stage, self._stage_index = stage, self._stage_index + 1
        index, total_cost = self._stage_index, self._cumulative_costs[-1]
        completed_cost = self._cumulative_costs[index] + fraction * self._stage_costs[index]
        details = filter(None, [f"{stage}: {fraction:.0%}", message])
        self._progress(OVERALL_STAGE, completed_cost / total_cost, ", ".join(details))
