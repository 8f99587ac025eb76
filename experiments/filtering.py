"""The public Kalman filter: that of `tuner.statespace`, with results that can plot themselves."""

# ruff: noqa: D101, D102, D103 (the overrides take their docstrings from what they wrap)

from collections.abc import Sequence
from functools import wraps
from typing import Any

lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from tuner.likelihood import problem
from tuner.runtime.arrays import FloatArray
from tuner.statespace import estimates, forecast, smoother
from tuner.statespace import filter as filtering
lazy from experiments.views.estimate_charts import build_estimate_chart
lazy from experiments.views.figure_options import FigureOptions
lazy from experiments.views.rendering import draw_chart, draw_chart_on_axes


class _PlottableEstimates(estimates.Estimates):
    LABEL: str
    _outlier_probabilities: FloatArray | None = None

    def plot(
        self, states: Sequence[str | int] | str | int | None = None, *, ax: Axes | None = None
    ) -> Figure:
        """Plot states with their 95% bands, and with the measurements of those measured directly.

        Parameters
        ----------
        states
            Names or indices. The default is the first six.
        ax
            The axes to draw in. Several panels replace it.

        Returns
        -------
        matplotlib.figure.Figure

        Raises
        ------
        InputError
            If a state does not exist.
        """
        chart = build_estimate_chart(self, self.LABEL, states, self._outlier_probabilities)
        return draw_chart(chart, FigureOptions()) if ax is None else draw_chart_on_axes(chart, ax)


class SmoothedStates(smoother.SmoothedStates, _PlottableEstimates):
    """What `smooth` returns: `states`, `covariances`, `frame()` and `plot()`."""

    LABEL = "smoothed"


class Forecast(forecast.Forecast, _PlottableEstimates):
    """What `forecast` returns: the same, and `measurements` and `measurement_covariances`."""

    LABEL = "forecast"


class FilterRun(filtering.FilterRun, _PlottableEstimates):
    """What `kalman_filter` returns: the filtered estimates, and the innovations."""

    LABEL = "filtered"

    @property
    def _outlier_probabilities(self) -> FloatArray:  # type: ignore[override]
        return self.outlier_probabilities

    @wraps(filtering.FilterRun.smooth)
    def smooth(self) -> SmoothedStates:
        smoothed = SmoothedStates(super().smooth().system, self.parameters)
        smoothed._outlier_probabilities = self.outlier_probabilities
        return smoothed

    @wraps(filtering.FilterRun.forecast)
    def forecast(self, steps: int | None = None, **future: Any) -> Forecast:
        result = super().forecast(steps, **future)
        return Forecast(result.system, result.parameters, result.steps)


class KalmanProblem(problem.KalmanProblem):
    __doc__ = problem.KalmanProblem.__doc__

    @wraps(problem.KalmanProblem.run_filter)
    def run_filter(self, *arguments: Any, **keywords: Any) -> FilterRun:
        run = super().run_filter(*arguments, **keywords)
        return FilterRun(run.system, run.parameters)


@wraps(filtering.kalman_filter)
def kalman_filter(z: Any, **arguments: Any) -> FilterRun:
    run = filtering.kalman_filter(z, **arguments)
    return FilterRun(run.system, run.parameters)
