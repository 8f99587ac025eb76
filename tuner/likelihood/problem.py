"""Maximum-likelihood estimation of a Kalman filter's Q and R, as a problem to tune."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, Unpack, get_args

import numpy as np

from tuner.likelihood.identifiability import check_identifiability
from tuner.likelihood.outlier_parameters import OUTLIER_PARAMETERS
from tuner.objective.problem import Problem
from tuner.runtime.array_validation import to_finite_float
from tuner.runtime.errors import InputError
from tuner.space.covariance import Covariance
from tuner.space.parameters import Parameter
from tuner.space.search_space import Tunable
from tuner.statespace.arguments import FilterArguments, build_system, expand_arguments
from tuner.statespace.chunks import FilterFailed
from tuner.statespace.filter import FilterRun
from tuner.statespace.recordings import build_recording_systems
from tuner.statespace.system import FilterParameters, LinearSystem

FitCriterion = Literal["likelihood", "rmse"]

MIN_TRUTH_STEPS = 15
GUESS_SCALES = (
    (1, 1),
    (1e-3, 1),
    (1e-6, 1),
    (1e-12, 1),
    (1, 1e-4),
    (1e-4, 1e-4),
    (1e-8, 1e-8),
    (1, 1e4),
)


class KalmanProblem(Problem):
    """The Q and R of a Kalman filter, to be fitted to measurements by maximum likelihood.

    Parameters
    ----------
    z
        One series of measurements, as for `kalman_filter`.
    Q, R
        The baseline: the values in use, or a guess. A matrix, a scalar that multiplies the
        identity, or a `Covariance`, which says what may change.
    recordings
        Several series, instead of `z`. `times`, `u`, `measurement_std`, `truth` and any matrix
        with a step axis are then lists, with an entry for each. `x0` may be one too.
    objective
        "likelihood" (the default), or "rmse", which needs `truth`. That minimizes the RMS error of
        the filtered estimates, and then scales Q and R together so that the NEES is 1, unless
        either is fixed. It gives no confidence intervals.
    name
        The title of the report.
    **arguments
        The other keyword arguments of `kalman_filter`. With `f` or `h`, each `Parameter` in
        `parameters` is fitted together with Q and R.

    Raises
    ------
    InputError
        If an argument is invalid, or the measurements have no noise to fit.

    Examples
    --------
    >>> from kftune import tune
    >>> rng = np.random.default_rng(0)
    >>> z = rng.normal(0, 1, 2000).cumsum() + rng.normal(0, 3, 2000)
    >>> best = tune(KalmanProblem(z, model="level", Q=100, R=0.01))
    >>> best.parameters["Q"].round().item(), best.parameters["R"].round().item()
    (1.0, 9.0)
    """

    recordings: list[LinearSystem]
    objective: FitCriterion

    @expand_arguments
    def __init__(
        self,
        z: Any = None,
        *,
        Q: Any,
        R: Any,
        recordings: Sequence[Any] | None = None,
        objective: FitCriterion = "likelihood",
        name: str | None = None,
        **arguments: Unpack[FilterArguments],
    ) -> None:
        if (z is None) == (recordings is None):
            raise InputError(
                "a KalmanProblem needs either z, one series, or recordings, a list of them"
            )
        if objective not in get_args(FitCriterion):
            raise InputError(f'objective is {objective!r:.60}, and must be "likelihood" or "rmse"')
        object.__setattr__(self, "objective", objective)
        if recordings is None:
            systems = [build_system(z, arguments)]
        else:
            systems = build_recording_systems(recordings, arguments)
        if objective == "rmse":
            _check_truth(systems)
        noise = {key: _read_tunable_noise(systems[0], key, M) for key, M in (("Q", Q), ("R", R))}
        parameters: dict[str, Tunable] = {
            **noise,
            **(OUTLIER_PARAMETERS if systems[0].model.is_robust else {}),
            **{
                key: _read_model_parameter(key, value)
                for key, value in (arguments.get("parameters") or {}).items()
            },
        }
        title = "Kalman filter" if name is None else name
        super().__init__(_create_run, parameters, recordings=systems, name=title)
        count = sum(len(parameter.get_coordinates(key)) for key, parameter in parameters.items())
        baseline = systems[0].read_parameters(self._baseline_values)
        _check_functions(systems, baseline)
        check_identifiability(systems, baseline, count)

    def run_filter(self, parameters: Mapping[str, Any], recording: int | None = None) -> FilterRun:
        """Run the problem's filter, as `kalman_filter` would with the same arguments.

        Parameters
        ----------
        parameters
            The values to use, such as a result's `parameters`. Any other keeps its baseline.
        recording
            The index of the series, if the problem has several.

        Returns
        -------
        FilterRun

        Raises
        ------
        InputError
            If a parameter is unknown or invalid, or `recording` is missing or out of range.
        """
        count = len(self.recordings)
        if recording not in range(-count, count) and (count > 1 or recording is not None):
            raise InputError(f"recording is {recording!r:.60}, and must be an index under {count}")
        if not (isinstance(parameters, Mapping) and parameters.keys() <= self.parameters.keys()):
            raise InputError(
                f"parameters is {parameters!r:.60}, and must map some of "
                f"{', '.join(self.parameters)} to values, as a result's parameters do"
            )
        self.refresh_model()
        system = self.recordings[recording or 0]
        candidate = system.read_parameters({**self._baseline_values, **parameters})
        system.check_filter(candidate)
        return FilterRun(system, candidate)

    def refresh_model(self) -> None:
        """Copy f and h again if either, or a helper or a global that it uses, has been edited."""
        functions = getattr(self.recordings[0], "functions", None)
        if functions and (current := functions.refresh()) is not functions:
            changes: dict[str, Any] = {"functions": current}
            systems = [replace(system, **changes) for system in self.recordings]
            object.__setattr__(self, "recordings", systems)

    @property
    def _baseline_values(self) -> dict[str, Any]:
        items = self.parameters.items()
        return {key: one.baseline if isinstance(one, Parameter) else one for key, one in items}

    @property
    def scored_data(self) -> list[Any]:
        """The measurements or the ground truth, whatever the model."""
        if self.objective == "rmse":
            return [{"truth": system.series.truth} for system in self.recordings]
        return [system.z for system in self.recordings]


def pack_parameters(system: LinearSystem, values: Mapping[str, Any]) -> FilterParameters:
    """Return the filter's parameters for a candidate's `values`, which need no validation."""
    names = system.parameter_names
    noise = {name: value for name, value in values.items() if name not in names}
    return FilterParameters(**noise, p=tuple(float(values[name]) for name in names))


def _create_run(values: Mapping[str, Any], system: LinearSystem) -> FilterRun:
    return FilterRun(system, pack_parameters(system, values))


def _check_truth(systems: list[LinearSystem]) -> None:
    """Raise `InputError` unless every series has enough ground truth to tune and validate on."""
    required = MIN_TRUTH_STEPS if len(systems) == 1 else 1
    for system in systems:
        location = "" if system.recording is None else f"recordings[{system.recording}]: "
        if (truth := system.series.truth) is None:
            raise InputError(
                f'{location}objective="rmse" needs truth: the true states or channels at each '
                "step, with NaN where they are unknown"
            )
        if (count := np.count_nonzero(~np.isnan(truth).all(axis=1))) < required:
            raise InputError(
                f'{location}truth is known at {count} steps, and objective="rmse" needs at least '
                f"{required}"
            )


def _check_functions(systems: list[LinearSystem], baseline: FilterParameters) -> None:
    """Raise the baseline's error in f or h, unless a guess of another scale avoids it."""
    for system in systems:
        errors = []
        for Q_scale, R_scale in GUESS_SCALES:
            try:
                system.check_filter(
                    baseline._replace(Q=Q_scale * baseline.Q, R=R_scale * baseline.R)
                )
                break
            except FilterFailed as error:
                errors.append(error)
        else:
            raise errors[0]


def _read_model_parameter(name: str, value: Any) -> Parameter:
    """A number is held fixed."""
    if isinstance(value, Tunable):
        if not isinstance(value, Parameter) or value.integer:
            raise InputError(
                f"parameters[{name!r}] is {value!r:.60}, and must be a continuous Parameter or a "
                "number. To compare discrete options, fit a KalmanProblem for each"
            )
        return value
    number = to_finite_float(f"parameters[{name!r}]", value)
    return Parameter(number, number, number)


def _read_tunable_noise(system: LinearSystem, name: str, value: Any) -> Covariance:
    matrix = system.model.read_noise(name, value)
    if isinstance(value, Covariance):
        return value if matrix is value.matrix else replace(value, baseline=matrix)
    if not np.any(matrix):
        raise InputError(
            f"{name} is all zeros, which no scale can change. Give a guess above zero, or hold it "
            f'there with {name}=Covariance(0, form="fixed")'
        )
    return Covariance(matrix)
