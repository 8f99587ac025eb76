"""The bounded quadratic step."""

import numpy as np
import pytest
from scipy.optimize import lsq_linear

from tuner.likelihood.quadratic_program import solve_bounded_quadratic


def test_bounded_step_matches_scipy():
    rng = np.random.default_rng(0)
    for _ in range(100):
        A, b = rng.normal(size=(8, 5)) * 10 ** rng.uniform(-2, 2, 5), 3 * rng.normal(size=8)
        low, high = -rng.random(5) * (rng.random(5) < 0.8), rng.random(5)
        expected = lsq_linear(A, b, (low, high), method="bvls", tol=1e-14).x
        assert solve_bounded_quadratic(-A.T @ b, A.T @ A, low, high) == pytest.approx(
            expected, abs=1e-5
        )
