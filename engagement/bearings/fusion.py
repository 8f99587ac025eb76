"""Inverse-variance fusion of two independent estimates of a scalar."""

import math
from typing import NamedTuple

from tuner.runtime.array_validation import to_finite_float, to_positive_float
from tuner.runtime.errors import InputError


class Fused(NamedTuple):
    """The result of `fuse`.

    Attributes
    ----------
    value, sigma : float
        The fused estimate and its standard deviation.
    gain : float
        The Kalman gain K, which is the weight of the second estimate.
    """

    value: float
    sigma: float
    gain: float


def fuse(first: float, first_sigma: float, second: float, second_sigma: float) -> Fused:
    """Fuse two independent estimates by inverse-variance weighting (a scalar Kalman update).

    The result is x₁ + K·(x₂ - x₁), with K = σ₁² / (σ₁² + σ₂²).

    Parameters
    ----------
    first, second : float
        The estimates x₁ and x₂, in the same unit.
    first_sigma, second_sigma : float
        Their standard deviations σ₁ and σ₂.

    Returns
    -------
    Fused
        The fused estimate, its standard deviation and K.

    Raises
    ------
    InputError
        If an argument is not a finite number, or a standard deviation is not positive.

    Examples
    --------
    >>> round(fuse(52, 6, 46, 3).value, 1)
    47.2
    """
    x1, x2 = to_finite_float("first", first), to_finite_float("second", second)
    s1, s2 = (
        to_positive_float("first_sigma", first_sigma),
        to_positive_float("second_sigma", second_sigma),
    )
    combined_sigma = math.hypot(s1, s2)
    gain = (s1 / combined_sigma) ** 2
    return Fused(x1 + gain * (x2 - x1), s1 * s2 / combined_sigma, gain)


def sigma_needed(first_sigma: float, fused_sigma: float) -> float:
    """Return the σ₂ at which `fuse` gives `fused_sigma`: 1/σ₂² = 1/σ² - 1/σ₁².

    Parameters
    ----------
    first_sigma : float
        The standard deviation σ₁ of the first estimate.
    fused_sigma : float
        The required standard deviation of the fused estimate.

    Returns
    -------
    float
        The standard deviation σ₂ of the second estimate.

    Raises
    ------
    InputError
        Unless 0 < `fused_sigma` < `first_sigma` and both are finite.

    Examples
    --------
    >>> round(sigma_needed(6, 2), 4)
    2.1213
    """
    first, fused = (
        to_positive_float("first_sigma", first_sigma),
        to_positive_float("fused_sigma", fused_sigma),
    )
    if fused >= first:
        raise InputError(f"fused_sigma must be under first_sigma, {first:g}, but is {fused:g}")
    return fused * first / math.sqrt((first - fused) * (first + fused))
