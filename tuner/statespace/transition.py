"""The matrices of one step as power series in its length, for discrete or continuous time."""

from typing import NamedTuple

import numpy as np

from tuner.runtime.arrays import FloatArray

# A series is summed over at most this fraction of the fastest time constant, and then squared.
MAX_SERIES_SPAN = 0.25
TERM_COUNT = 14  # After an entry's first nonzero term, these leave less than rounding error.


class TransitionModel(NamedTuple):
    """For a step of length g ≤ 1, [F B] = Σ terms[k] gᵏ, and its noise covariance is a like sum.

    A discrete-time model has one term, and no `A`.
    """

    terms: FloatArray  # [step or 1, term, state, state or input]
    A: FloatArray | None  # In `time_unit`.
    noise_input: FloatArray  # [state, row of Q]
    time_unit: float = 1.0

    def compute_noise_terms(self, Q: FloatArray) -> FloatArray:
        """Return the series of a step's noise covariance, as [term, candidate, state, state].

        It is ∫ exp(As) Q exp(As)ᵀ ds, whose terms follow from Lₖ₊₁ = (A Lₖ + Lₖ Aᵀ) / (k + 1).
        """
        term = self.noise_input @ Q @ self.noise_input.T
        if self.A is None:
            return term[None]
        terms = [np.zeros_like(term), term * self.time_unit]
        for k in range(2, min(2 * self.terms.shape[1], 2 * len(self.A) + TERM_COUNT)):
            half = self.A @ terms[-1] / k
            terms.append(half + half.transpose(0, 2, 1))
        return np.array(terms)


def build_discrete_transition(F: FloatArray, B: FloatArray) -> TransitionModel:
    """Return x ← Fx + Bu + noise of covariance Q, for F as [step or 1, state, state]."""
    terms = np.concatenate([F, np.broadcast_to(B, (len(F), *B.shape))], axis=2)
    return TransitionModel(np.ascontiguousarray(terms[:, None]), None, np.eye(len(B)))


def build_continuous_transition(
    A: FloatArray, B: FloatArray, noise_input: FloatArray, max_time_step: float
) -> TransitionModel:
    """Return dx/dt = Ax + Bu + white noise of spectral density Q."""
    rate = np.abs(np.linalg.eigvals(np.abs(A))).max()  # It does not depend on the states' units.
    is_stiff = rate * max_time_step > MAX_SERIES_SPAN
    time_unit = float(MAX_SERIES_SPAN / rate if is_stiff else max_time_step or 1)
    terms = [np.eye(len(A), len(A) + B.shape[1])]
    term = np.hstack([A, B]) * time_unit
    while term.any() and len(terms) < len(A) + TERM_COUNT:
        terms.append(term)
        term = A * time_unit @ term / len(terms)
    return TransitionModel(np.array([terms]), A * time_unit, noise_input, time_unit)
