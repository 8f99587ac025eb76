"""The result of a maximum-likelihood study."""

from typing import Annotated, Any

import numpy as np
from pydantic import PlainValidator

from tuner.likelihood.indeterminacy import Indeterminacy
from tuner.likelihood.outlier_parameters import find_outlier_coordinates
from tuner.likelihood.plot_data import InnovationPlotData
from tuner.space.parameters import Parameter
from tuner.statespace.diagnostics import Diagnostics
from tuner.study.result import ARRAY_SERIALIZER, StudyResult

MIN_COST_RISE = 1e-3  # The fall in log likelihood at a bound that shows an optimum to be interior.

# An endpoint of a scalar's or a matrix's interval. NaN means unknown, and is null in JSON.
IntervalEndpoint = Annotated[
    Any,
    PlainValidator(
        lambda end: np.array(end, float) if np.ndim(end) else float("nan" if end is None else end)
    ),
    ARRAY_SERIALIZER,
]


class LikelihoodResult(StudyResult):
    """A study's result, with confidence intervals and diagnostics."""

    log_likelihood: float | None = None
    parameter_ci: dict[str, tuple[IntervalEndpoint, IntervalEndpoint]] = {}
    indeterminacies: dict[str, Indeterminacy] = {}
    undetermined: dict[str, str] = {}  # Their descriptions, which is all that formats 1-3 have.
    diagnostics: Diagnostics | None = None
    baseline_diagnostics: Diagnostics | None = None
    panel: InnovationPlotData | None = None

    def _is_interior(self, name: str, bound: float) -> bool:
        """Use the quadratic model at the winner, if Fisher scoring computed one."""
        search, index = self.search, self.space.names.index(name)
        if search.generations[0].slopes and not isinstance(self.ranges.get(name), Parameter):
            return True  # Fisher scoring does not bound a `Covariance`.
        if find_outlier_coordinates(self.space)[index] and bound == self.space.low[index]:
            return True  # These bounds are the limit of Gaussian noise, and exclude nothing.
        row = search.best[1]
        for generation in search.generations:
            if (slopes := generation.slopes) and generation.genes[-1] == row:
                step_count = (bound - row[index]) / (slopes.neighbours[index] - row[index])
                gradient, information = slopes.gradient[index], slopes.information[index][index]
                return step_count * (gradient + information * step_count / 2) > MIN_COST_RISE
        return super()._is_interior(name, bound)
