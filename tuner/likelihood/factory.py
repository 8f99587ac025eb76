"""The choice of objective for a `Problem`."""

from collections.abc import Mapping

from tuner.likelihood.function_objective import FunctionLikelihood
from tuner.likelihood.introspection import InnovationsProbe
from tuner.likelihood.invocation import InnovationsInvoker
from tuner.likelihood.kalman_objective import KalmanLikelihood
from tuner.likelihood.problem import KalmanProblem
from tuner.likelihood.rmse_objective import KalmanRmse
from tuner.objective.function_objective import FunctionObjective
from tuner.objective.problem import Problem
from tuner.objective.protocol import Objective
from tuner.runtime.errors import InputError
from tuner.space.search_space import ParameterType, SearchSpace


def create_objective(
    problem: Problem,
    seed: int,
    runs: int,
    max_calls: int | None = None,
    parameters: Mapping[str, ParameterType] | None = None,
) -> Objective:
    """Return the objective for `problem`. A user's function is probed to find what it returns.

    `parameters` replaces the problem's own, for an evaluation without a search.
    """
    space = SearchSpace(parameters or problem.parameters)
    if not space.names:
        raise InputError("every parameter is fixed, so there is nothing to tune")
    if isinstance(problem, KalmanProblem):
        objective_type = KalmanRmse if problem.objective == "rmse" else KalmanLikelihood
        return objective_type(problem, space, seed, runs, max_calls)
    invoker = InnovationsInvoker(problem, space, seed)
    probe = InnovationsProbe(invoker, is_search=not parameters)
    result = probe.run()
    if probe.findings is None:
        return FunctionObjective(problem, invoker, result, runs, max_calls)
    return FunctionLikelihood(problem, invoker, result, probe.findings, runs, max_calls)
