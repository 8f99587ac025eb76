"""A textbook Kalman filter and RTS smoother in 500-digit arithmetic, as a reference."""

from decimal import Context, Decimal, localcontext
from typing import NamedTuple

import numpy as np

PRECISION = Context(prec=500)
DIFFUSE_VARIANCE = Decimal(10) ** 200

to_decimal = np.vectorize(lambda value: Decimal(float(value)), otypes=[object])


class ReferenceRun(NamedTuple):
    log_likelihood: float
    states: np.ndarray
    covariances: np.ndarray
    smoothed_states: np.ndarray
    smoothed_covariances: np.ndarray


def invert_matrix(matrix):
    """Return the inverse and the pivots of a positive definite matrix."""
    size = len(matrix)
    rows, pivots = np.hstack([matrix, to_decimal(np.eye(size))]), []
    for i in range(size):
        pivots.append(rows[i, i])
        rows[i] = rows[i] / rows[i, i]
        for other in set(range(size)) - {i}:
            rows[other] = rows[other] - rows[other, i] * rows[i]
    return rows[:, size:], pivots


def run_reference_filter(z, F, H, Q, R, x0=None, P0=None):
    """F and Q have a leading step axis, or none. Without `P0`, the start is diffuse."""
    with localcontext(PRECISION):
        n = np.shape(H)[1]
        F, Q = (np.broadcast_to(to_decimal(M), (len(z), n, n)) for M in (F, Q))
        H, R, x = to_decimal(H), to_decimal(R), to_decimal(np.zeros(n) if x0 is None else x0)
        P = to_decimal(np.eye(n)) * DIFFUSE_VARIANCE if P0 is None else to_decimal(P0)
        log_likelihood, priors, posteriors = 0.0, [], []
        for k, measurement in enumerate(z):
            priors.append((x, P))
            if (is_present := ~np.isnan(measurement)).any():
                h = H[is_present]
                y = to_decimal(measurement[is_present]) - h @ x
                inverse, pivots = invert_matrix(h @ P @ h.T + R[np.ix_(is_present, is_present)])
                log_likelihood -= float(y @ inverse @ y) / 2
                for pivot in pivots:
                    is_diffuse = P0 is None and pivot > DIFFUSE_VARIANCE.sqrt()
                    factor = pivot / DIFFUSE_VARIANCE if is_diffuse else pivot * Decimal(2 * np.pi)
                    log_likelihood -= np.log(float(factor)) / 2
                K = P @ h.T @ inverse
                x, P = x + K @ y, P - K @ h @ P
                P = (P + P.T) / 2
            posteriors.append((x, P))
            x, P = F[k] @ x, F[k] @ P @ F[k].T + Q[k]
        smoothed = [posteriors[-1]]
        for k in range(len(z) - 2, -1, -1):
            (x, P), (prior_x, prior_P), (next_x, next_P) = posteriors[k], priors[k + 1], smoothed[0]
            G = P @ F[k].T @ invert_matrix(prior_P)[0]
            smoothed.insert(0, (x + G @ (next_x - prior_x), P + G @ (next_P - prior_P) @ G.T))
    moments = [*zip(*posteriors, strict=True), *zip(*smoothed, strict=True)]
    return ReferenceRun(log_likelihood, *(np.array(values, float) for values in moments))
