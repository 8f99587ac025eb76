"""One-at-a-time sensitivity: the cost against each parameter, with the others at the winner."""

import math
from typing import Literal

import numpy as np

from tuner.methods.history import SearchState, compute_mean_costs
from tuner.objective.protocol import Objective, ObjectiveSpec
from tuner.runtime.arrays import FloatArray
from tuner.runtime.parallel.workers import Workers
from tuner.runtime.random_streams import Purpose, Sample
from tuner.runtime.records import FloatOrInf, Record
from tuner.space.search_space import SearchSpace
from tuner.statistics.confidence_intervals import compute_mean_and_margin
from tuner.study.ridges import (
    MAX_RIDGE_SLOPE_RATIO,
    RidgeDirection,
    count_ridge_directions,
    select_ridge_directions,
    step_along_ridge,
)
from tuner.study.selection import ELIMINATION_Z_THRESHOLD, compute_paired_z_score

LEVELS = np.linspace(0, 1, 5)
PERTURBATION_FRACTION = 0.1  # Of a parameter's range.
MAX_SLICE_VALUES = len(LEVELS) + 3  # The levels, two perturbations and the baseline.
TARGET_SIMULATIONS, MIN_RUNS = 600, 4
MAX_BUDGET_FRACTION = 0.06
CONFIRMATION_RUN_FACTOR = 5  # A better point is confirmed on this multiple of the runs.
COST_TOLERANCE = 1e-9  # Relative.


class ProfileSlice(Record):
    """One parameter's sorted values, and the mean cost at each.

    `rise` is the largest increase in cost over a tenth of the range from the winner, or over the
    other options of a choice. `most` is a 95% upper bound on the absolute change at any of the
    values. `exact` means that every available run was used.
    """

    name: str
    values: list[float]
    costs: list[FloatOrInf]
    rise: FloatOrInf
    runs: int
    cut_off: int = 0
    rise_error: FloatOrInf = 0  # Its standard error.
    most: FloatOrInf = math.inf
    exact: bool = False
    gain: FloatOrInf = 0  # The winner's over the baseline, on these runs.
    ridge: list[str] = []  # The parameters on its ridge, including itself.
    ridge_keeps: Literal["", "ratio", "product"] = ""
    better: float | None = None  # A value that beat the winner's.


def compute_profile_size(spec: ObjectiveSpec, budget: int | None) -> tuple[int, int]:
    """Return the profile's run count and maximum simulation count. A small `budget` gives 0."""
    direction_count = count_ridge_directions(spec.space, noiseless=spec.available_runs == 1)
    row_count = 3 + MAX_SLICE_VALUES * len(spec.space.names) + 2 * direction_count
    if spec.available_runs > 1:
        row_count += 2 * CONFIRMATION_RUN_FACTOR
    simulations_per_run = row_count * spec.simulations_per_run
    min_runs = math.ceil(MIN_RUNS / spec.simulations_per_run)
    runs = min(max(TARGET_SIMULATIONS // simulations_per_run, min_runs), spec.available_runs)
    if budget is not None:
        runs = min(runs, int(MAX_BUDGET_FRACTION * budget / simulations_per_run))
    return runs, runs * simulations_per_run


def profile_winner(
    objective: Objective, state: SearchState, runs: int, workers: Workers
) -> tuple[list[ProfileSlice], SearchState]:
    """Return the profile of a search's winner, and `state` updated with any better point.

    A method with no convergence test keeps its winner. So does a search that skipped final
    selection because it had sampled rare events, unless the profile can use every run.
    """
    covers_all_runs = objective.spec.available_runs <= CONFIRMATION_RUN_FACTOR * runs
    improve = state.converged is not None and (state.final is not None or covers_all_runs)
    slices = compute_profile(objective, state.best[1], runs, workers, improve=improve)
    for index, parameter_slice in enumerate(slices):
        if (value := parameter_slice.better) is not None:
            row = _replace_coordinate(np.array(state.best[1]), index, value).tolist()
            winner = parameter_slice.costs[parameter_slice.values.index(value)], row
            return slices, state.model_copy(update={"winner": winner, "converged": False})
    return slices, state


def compute_profile(
    objective: Objective, winner: list[float], runs: int, workers: Workers, *, improve: bool = False
) -> list[ProfileSlice]:
    """Return a slice for each parameter, evaluated with common random numbers.

    With `improve`, the slice with the lowest cost has that value as `better`, if it is
    significantly better than `winner`.
    """
    if not runs:
        return []
    space, row = objective.spec.space, np.array(winner)
    perturbed = _compute_perturbed_values(space, row)
    values = [_list_slice_values(space, row, perturbed, index) for index in range(len(row))]
    rows = [
        _replace_coordinate(row, index, value)
        for index, slice_values in enumerate(values)
        for value in slice_values
    ]
    sample = objective.spec.create_sample(Purpose.PROFILE, runs)
    exact = len(sample.runs) == objective.spec.available_runs
    scores = objective.evaluate(np.vstack([space.baseline, row, *rows]), sample, workers)
    baseline, centre = scores.costs[:2]
    split_indices = np.cumsum([len(slice_values) for slice_values in values])[:-1]
    curves = [
        dict(sorted({**dict(zip(slice_values, costs, strict=True)), best: centre}.items()))
        for slice_values, costs, best in zip(
            values, np.split(scores.costs[2:], split_indices), winner, strict=True
        )
    ]
    local_changes = [
        [_compute_changes(curve[value], centre) for value in pair]
        for curve, pair in zip(curves, perturbed.T.tolist(), strict=True)
    ]
    ridges = _find_ridges(objective, row, perturbed, np.array(local_changes), sample, workers)
    better = _find_better_point(objective, row, curves, sample, workers) if improve else {}
    gain, slices = _compute_mean(_compute_changes(baseline, centre)), []
    for index, cut_off in enumerate(np.split(scores.cut_off[2:], split_indices)):
        curve, direction = curves[index], ridges.get(index)
        changes = _compute_changes(np.array(list(curve.values())), centre)
        worst = max(
            changes if space.is_categorical[index] else local_changes[index], key=_compute_mean
        )
        covers_full_range = not space.is_categorical[index] or len(curve) == space.levels[index]
        slices.append(
            ProfileSlice(
                name=space.names[index],
                values=list(curve),
                costs=compute_mean_costs(np.array(list(curve.values()))).tolist(),
                rise=max(_compute_mean(worst), 0),
                runs=runs,
                cut_off=int(cut_off.sum()),
                rise_error=0 if exact else _compute_standard_error(worst),
                most=_compute_max_change(changes, exact=exact) if covers_full_range else math.inf,
                exact=exact,
                gain=max(gain, 0),
                ridge=[space.names[k] for k in direction.indices] if direction else [],
                ridge_keeps=direction.kind if direction else "",
                better=better.get(index),
            )
        )
    return slices


def _compute_perturbed_values(space: SearchSpace, row: FloatArray) -> FloatArray:
    """Return each coordinate moved down and up by a tenth of its range; integers by at least 1."""
    down, up = space.from_unit_cube(
        np.add.outer([-PERTURBATION_FRACTION, PERTURBATION_FRACTION], space.to_unit_cube(row))
    )
    bounds = np.minimum(down, row - space.is_integer), np.maximum(up, row + space.is_integer)
    return np.where(space.is_categorical, row, np.clip(bounds, space.low, space.high))


def _list_slice_values(
    space: SearchSpace, row: FloatArray, perturbed: FloatArray, index: int
) -> list[float]:
    if space.is_categorical[index]:
        values = [space.baseline[index], *range(space.levels[index])]
    else:
        levels = space.from_unit_cube(np.outer(LEVELS, np.ones(len(row))))[:, index]
        values = [space.baseline[index], *perturbed[:, index], *levels]
    distinct_values = [value for value in dict.fromkeys(map(float, values)) if value != row[index]]
    return distinct_values[:MAX_SLICE_VALUES]


def _replace_coordinate(row: FloatArray, index: int, value: float) -> FloatArray:
    return np.where(np.arange(len(row)) == index, value, row)


@np.errstate(over="ignore", invalid="ignore")  # A change to or from a failed run is infinite.
def _compute_changes(costs: FloatArray, centre: FloatArray) -> FloatArray:
    return np.where(costs == centre, 0, costs - centre)


def _compute_mean(changes: FloatArray) -> float:
    """Return the mean change, or infinity if only one candidate of a pair failed on any run."""
    return float(compute_mean_costs(changes)) if np.isfinite(changes).all() else math.inf


def _compute_standard_error(changes: FloatArray) -> float:
    if len(changes) < 2:
        return math.inf
    if not 0 < (scale := np.abs(changes).max()) < math.inf:
        return 0.0
    return float(np.std(changes / scale, ddof=1) / math.sqrt(len(changes)) * scale)


def _compute_max_change(changes: FloatArray, *, exact: bool) -> float:
    means, margins = compute_mean_and_margin(changes)
    max_change = float(np.max(np.abs(means) / 2 + (0 if exact else margins / 2))) * 2
    return math.inf if math.isnan(max_change) else max_change


def _find_ridges(
    objective: Objective,
    row: FloatArray,
    perturbed: FloatArray,
    local_changes: FloatArray,
    sample: Sample,
    workers: Workers,
) -> dict[int, RidgeDirection]:
    """Map coordinate indices to their ridges. `local_changes` is [coordinate, side, run]."""
    space = objective.spec.space
    local_changes = np.where(np.abs(local_changes) < 1e100, local_changes, 0)
    count = count_ridge_directions(space, noiseless=objective.spec.available_runs == 1)
    endpoints = [
        (direction, *endpoint)
        for direction in select_ridge_directions(
            space, local_changes[:, 1] - local_changes[:, 0], count
        )
        for endpoint in step_along_ridge(space, direction, row, perturbed)
    ]
    if not endpoints:
        return {}
    centre, *costs = objective.evaluate(
        np.vstack([row, *(endpoint[1] for endpoint in endpoints)]), sample, workers
    ).costs
    transverse_changes, is_ridge = np.abs(local_changes).mean(axis=2), dict[RidgeDirection, bool]()
    for (direction, _, limiting_index, side), cost in zip(endpoints, costs, strict=True):
        ridge_change = _compute_mean(np.abs(_compute_changes(cost, centre)))
        coordinate_changes = transverse_changes[list(direction.indices)].max(axis=1)
        are_all_sensitive = coordinate_changes.min() > max(
            ridge_change, MAX_RIDGE_SLOPE_RATIO**2 * coordinate_changes.max()
        )
        is_flat = bool(
            are_all_sensitive
            and ridge_change < MAX_RIDGE_SLOPE_RATIO * transverse_changes[limiting_index, side]
        )
        is_ridge[direction] = is_ridge.get(direction, True) and is_flat
    ridges: dict[int, RidgeDirection] = {}
    for direction in sorted(is_ridge, key=lambda direction: len(direction.indices)):
        if is_ridge[direction] and not ridges.keys() & direction.indices:
            ridges |= dict.fromkeys(direction.indices, direction)
    return ridges


def _find_better_point(
    objective: Objective,
    row: FloatArray,
    curves: list[dict[float, FloatArray]],
    sample: Sample,
    workers: Workers,
) -> dict[int, float]:
    """Return `{index: value}` for the best point in `curves`, or {} unless it beats the winner."""
    centre, available_runs = curves[0][row[0]], objective.spec.available_runs
    points = [(costs, k, value) for k, curve in enumerate(curves) for value, costs in curve.items()]
    costs, index, value = min(points, key=lambda point: _compute_mean(point[0]))
    runs = len(sample.runs)
    if runs < available_runs:
        if compute_paired_z_score(costs, centre) < ELIMINATION_Z_THRESHOLD:
            return {}
        sample = objective.spec.create_sample(
            Purpose.PROFILE, CONFIRMATION_RUN_FACTOR * runs, first=runs
        )
        pair = np.array([_replace_coordinate(row, index, value), row])
        costs, centre = objective.evaluate(pair, sample, workers).costs
    if len(sample.runs) < available_runs:
        is_better = compute_paired_z_score(costs, centre) >= ELIMINATION_Z_THRESHOLD
    else:
        mean_cost = _compute_mean(costs)
        is_better = mean_cost + COST_TOLERANCE * abs(mean_cost) < _compute_mean(centre)
    return {index: value} if is_better else {}
