"""Reject measurements whose likelihood has no maximum.

The likelihood of a channel without noise grows without bound as its variances shrink.
"""

import numpy as np

from tuner.runtime.errors import InputError
from tuner.statespace.chunks import iter_filter_chunks
from tuner.statespace.innovations import check_measurement_count
from tuner.statespace.system import FilterParameters, LinearSystem

ROUNDING_TOLERANCE = 1e-13  # Of a channel's magnitude. Smaller innovations are rounding error.
COLLINEARITY_TOLERANCE = 1e-11  # Of the norm of a channel's differences.
PREFIX_LENGTH = 64  # Steps that usually suffice to show that a channel has noise.


def check_identifiability(
    systems: list[LinearSystem], baseline: FilterParameters, parameter_count: int
) -> None:
    """Raise `InputError` unless every channel has noise, and there are enough measurements."""
    for channel, name in enumerate(systems[0].series.names):
        columns = [one.z[~np.isnan(one.z[:, channel]), channel] for one in systems]
        if not any(map(len, columns)):
            raise InputError(
                f"{name} has no measurement. Leave it out of z, and out of any H and R"
            )
        if max(map(len, columns)) > 1 and not any(np.ptp(one) for one in columns if len(one)):
            raise InputError(f"{name} is constant, so it has no noise to fit. Leave it out")
    scored_count = sum(one.series.count - int(one.model.is_diffuse.sum()) for one in systems)
    check_measurement_count(
        max(scored_count, 0), sum(len(one.z) for one in systems), parameter_count
    )
    _check_collinearity(max(systems, key=lambda system: system.series.count))
    _check_prediction_errors(systems, baseline)


def _check_prediction_errors(systems: list[LinearSystem], baseline: FilterParameters) -> None:
    names = systems[0].series.names
    has_noise, is_predicted = np.zeros((2, len(names)), bool)
    for stop in (PREFIX_LENGTH, None):
        for system in systems:
            magnitudes = np.nan_to_num(np.fmax.reduce(np.abs(system.z[:stop])))
            for _, chunk, _ in iter_filter_chunks(system, [baseline], stop):
                has_noise |= ~(np.abs(chunk.errors[0]) <= ROUNDING_TOLERANCE * magnitudes).all(0)
                is_predicted |= chunk.observed.any(axis=0)
            if has_noise.all():
                return
    if not is_predicted.all():
        name = names[is_predicted.argmin()]
        raise InputError(f"{name} has too few measurements to predict any of them")
    name = names[has_noise.argmin()]
    raise InputError(f"the model predicts {name} exactly, so it has no noise to fit")


def _check_collinearity(system: LinearSystem) -> None:
    """Reject a channel that is an affine function of others, as one in a second unit is."""
    names = system.series.names
    for z in (system.z[:PREFIX_LENGTH], system.z) if len(names) > 1 else ():
        differences = np.diff(z[~np.isnan(z).any(axis=1)], axis=0)
        if len(differences) < 2 * len(names) + 10:
            continue
        norms = np.linalg.norm(differences, axis=0)
        residual_norms = np.abs(np.linalg.qr(differences).R.diagonal())
        if not (is_collinear := residual_norms < COLLINEARITY_TOLERANCE * norms).any():
            return
        if z is system.z:
            raise InputError(
                f"{names[is_collinear.argmax()]} follows exactly from the channels before it, so "
                "it has no noise of its own to fit. Leave it out"
            )
