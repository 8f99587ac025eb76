"""Allocation of a study's simulations to searches, final selection, validation and the profile."""

import math
from typing import NamedTuple

from tuner.methods import Method
from tuner.methods.settings import GeneticSettings, TuningSettings
from tuner.objective.capabilities import SupportsNoiseCheck, SupportsSplits, create_splits
from tuner.objective.protocol import Objective, ObjectiveSpec
from tuner.runtime.errors import InputError
from tuner.runtime.random_streams import MAX_RUNS
from tuner.statistics.confidence_intervals import MIN_INTERVAL_RUNS
from tuner.study.estimation import Estimator
from tuner.study.method_selection import resolve_method, select_method_name
from tuner.study.sensitivity import compute_profile_size
from tuner.study.validation import count_validation_runs

DEFAULT_BUDGET = 2_880  # Simulations, for a method that has no generation count.
FINAL_FRACTION = 0.2
ADAPTIVE_FINAL_FRACTION = 0.1  # Lower, because an adaptive search has already used many runs.
MIN_FINAL_SIMULATIONS = 1_000  # Unless a budget is given.
MIN_SEARCH_CANDIDATES = 4
# Fractions of the calls that remain under `max_calls` once every stage has its minimum.
VALIDATION_FRACTION, SELECTION_FRACTION = 0.25, 0.05
RESERVED_CALLS = 2  # Under `max_calls`, to verify the costs that other processes return.


class Budget(NamedTuple):
    """Simulations for a search and its final selection. `generations` limits an infinite search."""

    search: float
    final: int
    generations: int = 0

    def compute_progress(self, generations: int, remaining: float) -> float:
        """Return the fraction complete after `generations`, with `remaining` simulations."""
        return generations / self.generations if self.generations else 1 - remaining / self.search


class BudgetAllocation(NamedTuple):
    """The budget of each search, and the run counts of the other stages."""

    budget: Budget
    validation: int
    selection: int
    profile: int


def allocate_budget(objective: Objective, settings: TuningSettings) -> BudgetAllocation:
    """Allocate a study's simulations. Raise `InputError` if a budget or cap is too small."""
    spec, search = objective.spec, settings.search
    controls = [resolve_method(objective, name) for name in search.controls]
    method = resolve_method(objective, select_method_name(objective, settings))
    profile_runs, profile_calls = _compute_profile_size(objective, search.budget)
    overhead = profile_calls + spec.setup_calls
    allocation = BudgetAllocation(
        budget=split_search_budget(
            spec, settings.ga, method, search.budget, final=search.final, overhead=overhead
        ),
        validation=count_validation_runs(spec, settings.validation.runs),
        selection=math.ceil(settings.validation.runs / spec.simulations_per_run),
        profile=profile_runs,
    )
    if search.max_calls is None:
        return allocation
    return _apply_call_limit(allocation, search.max_calls, objective, settings, method, controls)


def split_search_budget(
    spec: ObjectiveSpec,
    ga: GeneticSettings,
    method: Method,
    total: int | None,
    *,
    final: bool,
    overhead: int = 0,
) -> Budget:
    """Divide `total` minus `overhead` simulations between a search and its final selection."""
    fraction = _get_final_fraction(spec, method, final and not method.uses_gradients)
    if total is None and method.budget_fraction is None:
        final_budget = max(MIN_FINAL_SIMULATIONS, round(fraction * _count_ga_calls(spec, ga)))
        return Budget(math.inf, final_budget if fraction else 0, ga.generations)
    minimum = _compute_min_budget(spec, method, final)
    default = method.default_passes * _count_gradient_calls(spec) or DEFAULT_BUDGET
    available = max(minimum, default) if total is None else total - overhead
    if available < minimum:
        raise InputError(
            f"search.budget is {total}, and this search needs at least {minimum + overhead}"
        )
    final_budget = int(fraction * available)
    return Budget(available - final_budget, final_budget)


def compute_control_budget(
    spec: ObjectiveSpec, method: Method, simulations: int, final: int
) -> Budget:
    """Return a budget of `simulations`, or of the minimum with which `method` can run."""
    if method.uses_gradients:
        return Budget(max(simulations, _compute_min_budget(spec, method, final=False)), 0)
    minimum = _count_candidate_calls(spec) * (1 + spec.includes_baseline)
    return Budget(max(simulations, minimum), final)


def count_noise_check_calls(objective: Objective) -> int:
    """Return the calls that checking the baseline and the winner for noise takes."""
    return 2 * objective.noise_check_runs if isinstance(objective, SupportsNoiseCheck) else 0


def _apply_call_limit(
    uncapped: BudgetAllocation,
    max_calls: int,
    objective: Objective,
    settings: TuningSettings,
    method: Method,
    controls: list[Method],
) -> BudgetAllocation:
    spec, search = objective.spec, settings.search
    trial_count = search.repeats * (1 + len(controls))
    dataset_count = 1 + len(create_splits(objective))
    min_budget = _compute_min_budget(spec, method, search.final)
    search_fraction = 1 - _get_final_fraction(spec, method, search.final)
    for control in controls:
        control_budget = compute_control_budget(spec, control, 0, 0).search
        min_budget = max(min_budget, math.ceil(control_budget / search_fraction))
    # The calls for one run of validation, and for one run of selection among repeats.
    validation_calls = (trial_count + 1) * spec.simulations_per_run
    selection_calls = search.repeats * dataset_count * spec.simulations_per_run
    selection_calls = selection_calls if search.repeats > 1 else 0
    validation = MIN_INTERVAL_RUNS if spec.available_runs > MAX_RUNS else uncapped.validation
    overhead = (
        spec.setup_calls
        + (objective.screening_calls if isinstance(objective, SupportsSplits) else 0)
        + RESERVED_CALLS * spec.simulations_per_run
        + count_noise_check_calls(objective)
    )
    search_count = trial_count * dataset_count
    required = (
        overhead + validation * validation_calls + selection_calls + search_count * min_budget
    )
    if max_calls < required:
        raise InputError(f"max_calls is {max_calls}, and this study needs at least {required}")
    surplus = max_calls - required
    validation += int(VALIDATION_FRACTION * surplus / validation_calls)
    validation = min(validation, uncapped.validation)
    selection = 1 + int(SELECTION_FRACTION * surplus / (selection_calls or 1))
    selection = min(selection, uncapped.selection)
    profile, profile_calls = _compute_profile_size(
        objective, min(surplus, search.budget or surplus)
    )
    overhead += validation * validation_calls + selection * selection_calls + profile_calls
    calls_per_search, budget = (max_calls - overhead) // search_count, uncapped.budget
    takes_remainder = search.budget is None and method.budget_fraction is not None
    search_calls = budget.search
    if search_calls == math.inf:
        search_calls = _count_ga_calls(spec, settings.ga) + 2 * min_budget
    if takes_remainder or search_calls + budget.final > calls_per_search:
        budget = split_search_budget(
            spec, settings.ga, method, calls_per_search, final=search.final
        )
    return BudgetAllocation(budget, validation, selection, profile)


def _compute_profile_size(objective: Objective, budget: int | None) -> tuple[int, int]:
    if isinstance(objective, Estimator):
        return 0, 0
    return compute_profile_size(objective.spec, budget)


def _count_candidate_calls(spec: ObjectiveSpec) -> int:
    """Return the simulations per candidate of a method that uses fixed runs."""
    return min(spec.runs, spec.available_runs) * spec.simulations_per_run


def _count_gradient_calls(spec: ObjectiveSpec) -> int:
    """Return the simulations for one forward-difference gradient on the full sample."""
    return (len(spec.space.names) + 1) * spec.full_sample_size * spec.simulations_per_run


def _count_ga_calls(spec: ObjectiveSpec, ga: GeneticSettings) -> int:
    return ga.population * ga.generations * _count_candidate_calls(spec)


def _get_final_fraction(spec: ObjectiveSpec, method: Method, final: bool) -> float:
    fraction = FINAL_FRACTION if method.budget_fraction is None else ADAPTIVE_FINAL_FRACTION
    return fraction if final and not spec.is_noiseless else 0


def _compute_min_budget(spec: ObjectiveSpec, method: Method, final: bool) -> int:
    if method.uses_gradients:  # The start, one step, and the baseline.
        return 2 * _count_gradient_calls(spec) + spec.full_sample_size * spec.simulations_per_run
    is_adaptive = method.budget_fraction is not None
    calls = spec.simulations_per_run if is_adaptive else _count_candidate_calls(spec)
    return math.ceil(MIN_SEARCH_CANDIDATES * calls / (1 - _get_final_fraction(spec, method, final)))
