"""Resolution of a method's name for a given objective."""

from tuner.methods import DEFAULT_METHOD, Method, get_method
from tuner.methods.settings import AUTO_METHOD, TuningSettings
from tuner.objective.protocol import Objective
from tuner.runtime.errors import InputError
from tuner.study.estimation import Estimator


def select_method_name(objective: Objective, settings: TuningSettings) -> str:
    """Return `search.method`, with "auto" replaced by the default for `objective`."""
    if settings.search.method != AUTO_METHOD:
        return settings.search.method
    return objective.default_method if isinstance(objective, Estimator) else DEFAULT_METHOD


def resolve_method(objective: Objective, name: str) -> Method:
    """Return the method `name`, or raise `InputError` if it cannot search `objective`."""
    method = get_method(name, objective.methods if isinstance(objective, Estimator) else {})
    if method.uses_gradients and objective.spec.space.is_integer.any():
        raise InputError(
            f'the method {name} cannot tune integers or choices. Use "{DEFAULT_METHOD}"'
        )
    return method
