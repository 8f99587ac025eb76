"""Logs from known linear models, and a slow filter that shares nothing with the compiled one."""

import numpy as np
from scipy.linalg import expm

CONSTANT_VELOCITY_F = np.array([[1.0, 1.0], [0.0, 1.0]])
WHITE_ACCELERATION = np.array([[1 / 3, 1 / 2], [1 / 2, 1]])


def simulate_linear_model(F, H, Q, R, steps, seed=0, draw=None):
    """Readings and true states. `draw(rng, shape)` gives noise of unit variance."""
    rng = np.random.default_rng(seed)
    draw = draw or (lambda rng, shape: rng.standard_normal(shape))
    F, H, Q, R = map(np.atleast_2d, (F, H, Q, R))
    pushes, errors = (draw(rng, (steps, len(M))) @ compute_covariance_root(M).T for M in (Q, R))
    states = np.zeros((steps, len(F)))
    for k in range(1, steps):
        states[k] = F @ states[k - 1] + pushes[k]
    return states @ H.T + errors, states


def compute_covariance_root(covariance):
    sizes, directions = np.linalg.eigh(covariance)
    return directions * np.sqrt(sizes.clip(0))


def simulate_constant_velocity(q, R, steps, seed=0, draw=None):
    """Constant velocity on each channel, with spectral densities `q`."""
    each = np.eye(len(q))
    F, H = np.kron(each, CONSTANT_VELOCITY_F), np.kron(each, [[1.0, 0.0]])
    return simulate_linear_model(
        F, H, np.kron(np.diag(q), WHITE_ACCELERATION), R, steps, seed, draw
    )


def drop_measurements(z, fraction, seed=0):
    return np.where(np.random.default_rng(seed).random(z.shape) < fraction, np.nan, z)


def discretize_van_loan(A, Q, B, dt):
    """A step's F, Q and B."""
    n = len(A)
    both = expm(np.block([[-A, Q], [np.zeros((n, n)), A.T]]) * dt)
    held = expm(np.block([[A, B], [np.zeros((B.shape[1], n + B.shape[1]))]]) * dt)
    return both[n:, n:].T, both[n:, n:].T @ both[:n, n:], held[:n, n:]


def run_reference_filter(z, steps, H, R, x, P):
    """The log likelihood, states and covariances. `steps` has each F, Q and push."""
    total, states, covariances = 0, [], []
    for reading, (F, Q, push) in zip(z, steps, strict=True):
        seen = ~np.isnan(reading)
        y, S = (reading - H @ x)[seen], (H @ P @ H.T + R)[np.ix_(seen, seen)]
        total -= (y @ np.linalg.solve(S, y) + np.linalg.slogdet(2 * np.pi * S)[1]) / 2
        K = P @ H[seen].T @ np.linalg.inv(S)
        x, P = x + K @ y, P - K @ S @ K.T
        states.append(x)
        covariances.append(P)
        x, P = F @ x + push, F @ P @ F.T + Q
    return total, np.array(states), np.array(covariances)


def draw_covariance(rng, size):
    factor = rng.normal(size=(size, size + 2))
    return factor @ factor.T / size
