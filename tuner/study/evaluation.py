"""Validation of parameter values that the user supplies, without a search."""

from collections.abc import Callable, Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple

import numpy as np

from tuner.objective.capabilities import SupportsNoiseCheck, compare_with_baseline, create_splits
from tuner.objective.protocol import Objective
from tuner.runtime.arrays import FloatArray
from tuner.runtime.errors import InputError
from tuner.runtime.parallel.workers import Workers
from tuner.space.parameters import Coordinate
from tuner.space.search_space import ParameterType, SearchSpace, Tunable
from tuner.statistics.paired_comparison import Comparison
from tuner.study.validation import (
    count_validation_runs,
    evaluate_held_out,
    evaluate_on_validation_runs,
)


class _BinaryParameter(NamedTuple):
    """Decodes 0 to `baseline` and 1 to `value`, which may be outside the original bounds."""

    baseline: Any
    value: Any

    def get_coordinates(self, name: str) -> dict[str, Coordinate]:
        return {name: Coordinate(0, 1, 0, is_integer=True)}

    def decode_values(self, entries: FloatArray) -> np.ndarray:
        is_same_type = type(self.baseline) is type(self.value)
        return np.array(list(self), None if is_same_type else object)[entries[:, 0].astype(int)]


def evaluate_values(
    create_objective: Callable[[Mapping[str, ParameterType]], Objective],
    parameters: Mapping[str, Tunable],
    values: Mapping[str, Any],
    simulations: int,
    workers: Workers,
) -> Comparison:
    """Compare `values` with the baseline of `parameters`, on a study's validation data.

    `create_objective` returns the objective for a replacement of `parameters`.
    """
    if not isinstance(values, Mapping):
        raise InputError(f'values is {values!r:.60}, and must be like {{"q": 0.25}}')
    space = SearchSpace(parameters)
    baseline = space.decode_candidate(space.baseline)
    pairs = {name: _BinaryParameter(value, value) for name, value in baseline.items()}
    for name, value in values.items():
        if name not in baseline:
            (match,) = get_close_matches(str(name), baseline, 1, 0)
            raise InputError(f"{name!r} is not a parameter of the problem. Did you mean {match!r}?")
        pairs[name] = pairs[name]._replace(value=parameters[name].validate_value(value, name))
    objective, candidate = create_objective(pairs), [1.0] * len(pairs)
    candidates = np.array([objective.spec.space.baseline, candidate])
    if isinstance(objective, SupportsNoiseCheck) and objective.detect_noise(candidates):
        objective = objective.with_noise()
    if splits := create_splits(objective):
        scores = evaluate_held_out(splits, [[candidate]] * len(splits), workers)
    else:
        run_count = count_validation_runs(objective.spec, simulations)
        scores = evaluate_on_validation_runs(objective, [candidate], run_count, workers)
    return compare_with_baseline(objective, scores, 1)
