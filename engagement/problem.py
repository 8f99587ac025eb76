"""The engagement as a tuning problem: the paper's factors, evaluated by simulation."""

import math
import threading
from collections.abc import Callable
from copy import copy, deepcopy
from typing import Any, Self

import numpy as np

from engagement.kernel.flights import load_kernel, simulate_flights
from engagement.kernel.initialization import Cases, build_constants, compute_controller_gains
from engagement.kernel.lanes import Precision
from engagement.kernel.noise import Noise
from engagement.kernel.outcome import Ending, Runs
from engagement.model.parameters import Engagement, build_factor_parameters
from engagement.results import MissComparison
from tuner.objective.outputs import to_scalar_cost
from tuner.objective.problem import annotate_errors, get_function_name
from tuner.objective.protocol import ObjectiveSpec
from tuner.runtime.arrays import FloatArray
from tuner.runtime.errors import InputError
from tuner.runtime.parallel.workers import Workers
from tuner.runtime.random_streams import Purpose, Sample
from tuner.space.search_space import SearchSpace
from tuner.statistics.paired_comparison import compare_costs
from tuner.statistics.scores import Scores

Cost = Callable[[Runs], float]

# Searches run on threads, and a user-defined cost may not be thread-safe.
_COST_LOCK = threading.RLock()

# Below these limits, float32 rounding error is not negligible against the sensor noise.
SINGLE_MIN_STEP_S = 1e-3
SINGLE_MIN_RANGE_SIGMA_M = 0.1
SINGLE_MIN_ANGLE_SIGMA_RAD = 1e-4


def can_use_single_precision(model: Engagement) -> bool:
    """Return whether float32 ranks candidates in nearly the same order as float64."""
    c = build_constants(model)
    return (
        c.dt >= SINGLE_MIN_STEP_S
        and c.range_sigma >= SINGLE_MIN_RANGE_SIGMA_M
        and c.angle_sigma >= SINGLE_MIN_ANGLE_SIGMA_RAD
    )


class FactorProblem:
    """The objective of the paper's search: one run is one flight, and its cost is the miss.

    With a user-defined `cost`, one run is the `simulation.runs` flights passed to one call of it.
    Flights use double precision; `single_precision` permits single precision for ranking only.
    """

    def __init__(
        self, model: Engagement, cost: Cost | None = None, *, single_precision: bool = False
    ) -> None:
        flight_count = model.simulation.runs
        self.spec = ObjectiveSpec(
            space=SearchSpace(build_factor_parameters(model.guidance.law)),
            seed=model.simulation.seed,
            runs=1 if cost else flight_count,
            simulations_per_run=flight_count if cost else 1,
            cost_name=get_function_name(cost, "your cost") if cost else None,
            is_user_defined=cost is not None,
            includes_baseline=False,  # The paper's GA evaluates only points of its grid.
        )
        self.model, self.cost = model, cost
        # A user-defined cost has unknown sensitivity to rounding, and its checkpoints are verified
        # by re-evaluation, so it always uses double precision.
        self._ranks_in_single = single_precision and not cost and can_use_single_precision(model)
        self._precision: Precision = np.float64
        self._noise_by_thread: dict[int, Noise] = {}
        self._numpy_errors: Any = np.geterr()

    def evaluate(self, candidates: FloatArray, sample: Sample, workers: Workers) -> Scores:
        """Simulate each candidate on every run of `sample`."""
        cases = Cases.from_model(self.model, genes=candidates)
        runs = simulate_flights(
            self.model, cases, self._get_noise(sample), workers, precision=self._precision
        )
        return Scores(
            costs=self._evaluate_user_cost(candidates, runs) if self.cost else runs.miss_m,
            cut_off=np.sum(runs.ending == Ending.TIME_LIMIT, axis=1),
            steps=int(runs.steps.sum()),
            measures={"miss_m": runs.miss_m},
        )

    def compile_kernel(self, *, only_ranks: bool) -> Self:
        """Load the kernels. Return a single-precision copy if it is permitted, or else `self`."""
        load_kernel(np.float64)  # Final selection needs it in either case.
        if not (only_ranks and self._ranks_in_single):
            return self
        load_kernel(np.float32)
        problem = copy(self)
        problem._precision = np.float32
        return problem

    def compare_with_baseline(self, scores: Scores, row: int) -> MissComparison:
        """Compare candidate `row` with untuned, on the miss and on any user-defined cost."""
        untuned, tuned = scores.measures["miss_m"][[0, row]]
        cut_off = int(scores.cut_off[[0, row]].sum())
        kill_radius_m = self.model.scenario.kill_radius_m
        return MissComparison(
            **dict(compare_costs(untuned, tuned, cut_off)),
            untuned_hit_share=np.mean(untuned < kill_radius_m),
            tuned_hit_share=np.mean(tuned < kill_radius_m),
            on_cost=compare_costs(scores.costs[0], scores.costs[row], cut_off)
            if self.cost
            else None,
        )

    def get_cache_keys(self, candidates: FloatArray) -> list[bytes]:
        """Return a cache key per candidate. Factors with equal products share one key."""
        return [
            row.tobytes() for row in compute_controller_gains(self.model.guidance.law, candidates)
        ]

    def _get_noise(self, sample: Sample) -> Noise:
        flights = range(
            sample.runs.start * self.spec.simulations_per_run,
            sample.runs.stop * self.spec.simulations_per_run,
        )
        noise = Noise(self.spec.seed, sample.purpose, flights, sample.repeat)
        if (sample.purpose, sample.runs) != (Purpose.SEARCH, range(self.spec.runs)):
            return noise
        # Every generation reuses these runs, so each thread caches those of its current repeat.
        thread_id = threading.get_ident()
        if (
            thread_id not in self._noise_by_thread
            or self._noise_by_thread[thread_id].repeat != sample.repeat
        ):
            self._noise_by_thread[thread_id] = noise.with_cache()
        return self._noise_by_thread[thread_id]

    def _evaluate_user_cost(self, rows: FloatArray, runs: Runs) -> FloatArray:
        assert self.cost
        costs = np.full(
            (len(rows), runs.miss_m.shape[1] // self.spec.simulations_per_run), math.inf
        )
        for row, run in np.ndindex(costs.shape):
            flights = runs[
                row, run * self.spec.simulations_per_run : (run + 1) * self.spec.simulations_per_run
            ]
            if np.isfinite(flights.miss_m).all():
                values = self.spec.space.decode_candidate(rows[row])
                with _COST_LOCK, np.errstate(**self._numpy_errors), annotate_errors(values):
                    value = self.cost(deepcopy(flights))  # The cost may mutate them.
                costs[row, run] = to_scalar_cost(value)
                if not costs[row, run] > -math.inf:
                    raise InputError(f"the cost function returned {value}; give a number, or inf")
        return costs
