"""The registry of search methods.

A method is a generator that yields points of the unit cube and is sent their costs. Its state
depends only on those costs, so replaying them resumes a search exactly.
"""

from collections.abc import Callable, Generator, Mapping
from typing import Any, NamedTuple

from tuner.methods.cma_es import run_cma_es
from tuner.methods.context import SearchContext
from tuner.methods.evaluators import AdaptiveRunsEvaluator, FixedRunsEvaluator
from tuner.methods.frugal.search import run_frugal_search
from tuner.methods.genetic import run_genetic_algorithm, run_random_search
from tuner.methods.settings import AUTO_METHOD
from tuner.runtime.errors import InputError

DEFAULT_METHOD = "frugal"
# The methods that only some objectives provide, and what each requires.
METHOD_REQUIREMENTS = {"fisher": "a function that returns Innovations"}


class Method(NamedTuple):
    """A search method.

    Parameters
    ----------
    label
        The name in reports.
    propose
        The generator function.
    evaluator_type
        The class that evaluates its proposals.
    budget_fraction
        None if `ga.generations` limits the search by default. Otherwise a budget does.
    default_passes
        For a gradient method, its default budget in gradient evaluations. Otherwise 0.
    only_ranks
        Whether it uses only the order of the costs, which permits lower precision.
    """

    label: str
    propose: Callable[[SearchContext], Generator[Any, Any, Any]]
    evaluator_type: type[FixedRunsEvaluator] = FixedRunsEvaluator
    budget_fraction: float | None = None
    default_passes: int = 0
    only_ranks: bool = False

    @property
    def uses_gradients(self) -> bool:
        """Whether it is a deterministic local method that differentiates the full sample's cost."""
        return self.default_passes > 0


METHODS = {
    "ga": Method("GA", run_genetic_algorithm, only_ranks=True),
    "frugal": Method(
        "frugal search", run_frugal_search, AdaptiveRunsEvaluator, budget_fraction=0.15
    ),
    "random": Method("random search", run_random_search, only_ranks=True),
    "cmaes": Method("CMA-ES", run_cma_es, only_ranks=True),
}


def get_method(name: str, extra_methods: Mapping[str, Method]) -> Method:
    """Return the method `name` from `METHODS` or `extra_methods`. "auto" is the default method."""
    name = DEFAULT_METHOD if name == AUTO_METHOD else name
    methods = {**extra_methods, **METHODS}
    if name in methods:
        return methods[name]
    if name in METHOD_REQUIREMENTS:
        raise InputError(f"the method {name} needs {METHOD_REQUIREMENTS[name]}")
    names = ", ".join(METHODS | methods)
    raise InputError(f"{name!r} is not a search method. They are {names}")
