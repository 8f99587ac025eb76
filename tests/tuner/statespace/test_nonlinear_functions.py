"""Users' f and h: tracing gives their Python results, is never stale, and reports their errors."""

import functools
import importlib
import math
from dataclasses import dataclass
from math import atan2, cos
from types import SimpleNamespace

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import CubicSpline
from scipy.linalg import expm

from kftune import InputError, kalman_filter
from tuner.runtime.tracing import tape
from tuner.runtime.tracing.snapshot import Snapshot

MATRIX = np.array([[2.0, 0.5], [-1.0, 3.0]])
GRID = np.linspace(-2, 2, 9)
SPLINE = CubicSpline(GRID, np.sin(GRID))
POINTS = np.random.default_rng(0).uniform(-3, 3, (40, 2))
GAIN = 2.0


def wrap_by_loops(angle):
    while angle > math.pi:
        angle -= math.tau
    while angle < -math.pi:
        angle += math.tau
    return angle


def fill_arrays(x):
    F, result = np.eye(2), np.zeros_like(x)
    F[0, 1] = x[0]
    G = MATRIX.copy()
    G[1, 1] *= x[1]
    np.fill_diagonal(G, G.diagonal() + x[0])
    result += F @ G @ np.asarray(x, dtype=float)
    return result.astype(float).sum() + np.array([x[0], 1], np.float64).mean()


def catch_domain_error(x):
    try:
        return math.sqrt(x[0])
    except ValueError:
        return x[1]


def import_inside(x):
    import math as m

    from numpy import tanh

    return m.sin(x[0]) * tanh(x[1])


@dataclass(frozen=True)
class Sensor:
    gain: float

    @property
    def offset(self):
        return 1 / self.gain

    def respond(self, value):
        return self.gain * math.atan(value) + self.offset

    def __rtruediv__(self, value):
        return math.sin(value) / self.gain

    def __call__(self, x):
        return self.respond(x[0]) * x[1]


class BiasedSensor(Sensor):
    def __call__(self, x):
        return np.sin(super().respond(1.0) * x[0])


@numba.njit
def compute_square(value):
    return value * value


TRACEABLE = {
    "arithmetic": lambda x: (1 - x[0]) / (x[1] ** 2 + 1) + 2 ** x[0] - (+x[1]) ** 3 + 0 * x[0],
    "trigonometry": lambda x: (
        cos(x[0]) + math.tan(x[1] / 3) + atan2(x[0], x[1]) + np.arctan2(1, x[0])
    ),
    "large angles": lambda x: np.sin(1e5 * np.floor(x[0])) + np.cos(1e15 * np.floor(x[1])),
    "inverse": lambda x: (
        math.asin(x[0] / 4) + np.arccos(x[1] / 4) + math.atanh(x[0] / 4) + np.arcsinh(x[1])
    ),
    "exponential": lambda x: np.exp(x).sum() + math.expm1(x[0]) + np.sinh(x[0]) * math.cosh(x[1]),
    "logarithm": lambda x: (
        math.log(x[0] + 4, 3) + np.log10(x[1] + 4) * math.log2(x[0] + 5) + math.log1p(x[1] + 3)
    ),
    "special": lambda x: math.erf(x[0]) + np.sinc(x[1]) + math.pow(x[0] + 4, x[1]),
    "norms": lambda x: (
        np.linalg.norm(x) + math.hypot(*x, 1) + math.dist(x, (1, 2)) + np.sqrt(x @ x)
    ),
    "remainders": lambda x: (
        x[0] % -0.7 + math.fmod(9, x[1] + 4) + 7 % (x[0] + 4) + math.remainder(x[1], 2)
    ),
    "rounding": lambda x: (
        x[0] * (x[1] // 0.3 + round(x[1]) + math.ceil(x[0]) + np.trunc(x[1]) + round(x[0], 1))
    ),
    "signs": lambda x: np.sign(x[0]) * abs(x[1]) + math.copysign(x[0], x[1]) + np.fabs(x[0]),
    "degrees": lambda x: math.radians(x[0]) * np.rad2deg(x)[1],
    "branches": lambda x: x[0] if x[0] >= x[1] and not x[1] <= -1 else -x[1] * (x[0] != 0),
    "limits": lambda x: (
        max(x[0], 0) + np.clip(x, -1, np.inf).prod() + np.where(x > 0, x, 0.1 * x)[1]
    ),
    "closeness": lambda x: x[0] * np.isclose(x[1], 1, atol=1) + math.isclose(*x, rel_tol=0.5),
    "index": lambda x: GRID[int(x[0])] * x[1] + GRID[math.floor(x[1])],
    "loops": lambda x: wrap_by_loops(9 * x[0]),
    "interpolation": lambda x: np.interp(x, GRID, GRID**2).sum(),
    "solve": lambda x: (
        np.linalg.solve(MATRIX + np.outer(x, x), x)[0] + np.linalg.inv(np.diag(x + 4))[1, 1]
    ),
    "constant library call": lambda x: (expm(0.1 * MATRIX) @ x)[0] + SPLINE(0.5),
    "stacking": lambda x: (
        np.hstack([x, np.cross([*x, 1], [1, 2, x[0]])]).reshape(-1, 1).T.dot(np.ones(5))
    ),
    "types": lambda x: (
        float(x[0]) * isinstance(x[1], float) + np.isfinite(x).all() + math.isnan(x[0])
    ),
    "arrays": fill_arrays,
    "exception": catch_domain_error,
    "import": import_inside,
    "object": Sensor(3.0),
    "operator": lambda x, sensor=Sensor(3.0): float(x[0]) / sensor,
    "subclass": BiasedSensor(3.0),
    "partial": functools.partial(lambda x, scale: scale * np.square(x[0]), scale=2),
    "numba": lambda x: compute_square(x[0]),
}
UNTRACEABLE = {
    "spline": lambda x: SPLINE(x[0]) * x[1],
    "spline in one branch": lambda x: x[0] if x[1] > 0 else SPLINE(x[0]),
    "gamma": lambda x: math.gamma(x[0] + 4),
    "complex": lambda x: np.exp(1j * x[0]).real,
    "exact type": lambda x: x[0] if type(x[0]) is np.float64 else x[1],
}


def evaluate_in_filter(function):
    """Return the filter's value of `function` at `POINTS`, its squared gradient, and its system."""
    z = np.zeros(len(POINTS))
    arguments = {"x0": POINTS[0], "P0": np.diag([1, 2]), "Q": np.diag([1, 2]), "R": 1}
    run = kalman_filter(z, f=lambda x, dt, u: u, h=function, u=np.roll(POINTS, -1, 0), **arguments)
    return -run.residuals[:, 0], run.residual_covariances[:, 0, 0] - 1, run.system


@pytest.mark.parametrize("name", [*TRACEABLE, *UNTRACEABLE])
def test_filter_uses_the_python_results_and_their_derivatives(name):
    function = (TRACEABLE | UNTRACEABLE)[name]
    values, squared_gradients, system = evaluate_in_filter(function)
    assert ("h" in system.fallback_reasons) == (name in UNTRACEABLE)
    assert_allclose(values, np.ravel([function(x.copy()) for x in POINTS]), rtol=1e-12, atol=1e-13)
    differences = [[function(x + e) - function(x - e) for e in 1e-6 * np.eye(2)] for x in POINTS]
    expected = (np.reshape(differences, (-1, 2)) / 2e-6) ** 2 @ [1, 2]
    assert_allclose(squared_gradients, expected, rtol=1e-6, atol=1e-7)


def test_fallback_reason_has_the_line():
    reason = evaluate_in_filter(UNTRACEABLE["spline"])[2].fallback_reasons["h"]
    assert "SPLINE(x[0])" in reason


def test_paths_past_the_limit_run_in_python(monkeypatch):
    monkeypatch.setattr(tape, "MAX_PATHS", 2)
    values, _, system = evaluate_in_filter(TRACEABLE["loops"])
    assert_allclose(values, [wrap_by_loops(9 * x[0]) for x in POINTS])
    assert "branches" in system.fallback_reasons["h"]


def filter_level(h=lambda x: x, f=lambda x, dt: x, z=(1.0, 2.0, 3.0, 9.0, 9.5), **arguments):
    return kalman_filter(z, **{"f": f, "h": h, "x0": [1.0], "P0": 1, "Q": 1, "R": 0.01} | arguments)


def apply_gain(value):
    return GAIN * value


@pytest.mark.parametrize(
    "convert", [lambda x: x, lambda x: SPLINE(x * 0) + x], ids=["tape", "python"]
)
def test_edits_reach_later_runs_and_no_earlier_one(monkeypatch, convert):
    table, settings, sensor = np.ones(1), {"gain": [1.0]}, SimpleNamespace(gain=1.0)

    def h(x, default=1.0):
        return apply_gain(convert(x)) * table[0] * settings["gain"][0] * sensor.gain * default

    edits = [
        lambda: monkeypatch.setitem(globals(), "GAIN", 4.0),
        lambda: monkeypatch.setitem(globals(), "apply_gain", lambda value: 2 * GAIN * value),
        lambda: table.fill(2),
        lambda: settings["gain"].insert(0, 2.0),
        lambda: setattr(sensor, "gain", 2.0),
        lambda: setattr(h, "__defaults__", (2.0,)),
        lambda: None,
    ]
    runs = []
    for edit in edits:
        runs.append(filter_level(h))
        edit()
    assert len({run.system.functions.h.digest for run in runs}) == len(runs)
    assert filter_level(h).system.functions.h.digest == runs[-1].system.functions.h.digest
    for count, run in enumerate(runs):
        assert_allclose(run.states, filter_level(None, H=2 ** (count + 1)).states)


def test_digest_follows_a_helper_module_and_a_library_object(tmp_path, monkeypatch):
    (tmp_path / "pump_curve.py").write_text(
        "import math\nHEAD = 2\ndef lift(q): return HEAD * math.sin(q)"
    )
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("pump_curve")

    def h(x):
        return module.lift(x[0])

    before = filter_level(h)
    module.HEAD = 3
    after = filter_level(h)
    assert not after.system.fallback_reasons
    assert after.residuals[0, 0] - before.residuals[0, 0] == pytest.approx(-math.sin(1))
    assert after.system.functions.h.digest != before.system.functions.h.digest
    splines = [CubicSpline(GRID, scale * GRID) for scale in (1, 1, 2)]
    first, same, other = (Snapshot(lambda x, spline=spline: spline(x)).digest for spline in splines)
    assert first == same != other


@pytest.mark.parametrize("algorithm", ["ekf", "ukf"])
@pytest.mark.parametrize(
    "convert", [lambda x: 0, lambda x: SPLINE(x[0]) * 0], ids=["tape", "python"]
)
def test_functions_cannot_change_the_data_or_the_state(algorithm, convert):
    def f(x, dt, u):
        x += u + convert(x)
        u[0] = 99
        return x

    def h(x, u):
        result = x[0] + convert(x)
        x[0] = u[0] = 99
        return result

    x0, u = np.array([1.0]), np.arange(5.0)
    run = filter_level(h, f, x0=x0, u=u, algorithm=algorithm)
    assert_allclose(run.states, filter_level(None, None, F=1, H=1, B=1, u=u).states)
    assert_array_equal(np.append(x0, u), [1, 0, 1, 2, 3, 4])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"h": lambda x: [x[0], 1]}, r"step 0, h returned 2 values.* 1: .*x = \[1.0\]"),
        ({"f": lambda x, dt: None}, r"step 0, f returned None.*x = \[1.0\], dt = 1.0"),
        ({"f": lambda x, dt: x if x[0] < 5 else x[:0]}, r"step 3, f returned 0 values.*x = \[8.9"),
        ({"f": lambda x, dt: x[0 if x[0] < 5 else 1]}, r"step 3, f raised IndexError.*line \d+"),
        ({"f": lambda x, dt: x + 0 * GRID[int(x[0] + 1)]}, r"step 3, f raised IndexError"),
        ({"f": lambda x, dt: x + 1e-9 * np.sqrt(5 - x)}, r"step 3, f returned \[nan\].*x = \[8.9"),
        ({"h": lambda x: x + max(0, -math.sqrt(5 - x[0]))}, r"step 4, h raised ValueError"),
        ({"h": lambda x, p: p["gian"] * x, "parameters": {"gain": 1}}, r"KeyError: 'gian'"),
        ({"f": lambda x, dt: x + np.random.default_rng().normal()}, "add no noise"),
        ({"f": lambda x, dt, mass: x}, "f has the argument 'mass'"),
        ({"f": lambda x, dt, u: x}, "f declares u"),
        ({"u": np.ones(5)}, "neither f nor h declares"),
        ({"f": np.eye(1)}, "must be a function"),
        ({"F": 1}, "f replaces F"),
        ({"h": None}, "f needs h or H"),
        ({"P0": math.inf}, "finite P0"),
        ({"algorithm": "pf"}, '"ekf" or "ukf"'),
        ({"algorithm": "ukf", "sigma_points": (1, 0, -0.5)}, "beta must be at least 0.5"),
        ({"f": None, "h": None, "F": 1, "H": 1, "state_angles": {0: 360}}, "needs f or h"),
    ],
)
def test_bad_model_gets_one_clear_error(arguments, message):
    with pytest.raises(InputError, match=message):
        filter_level(**arguments)


def test_forecast_refuses_a_matrix_that_a_function_replaces():
    with pytest.raises(InputError, match="h replaces H"):
        filter_level().forecast(2, H=2)


def test_h_may_be_undefined_for_a_missing_channel():
    z = [[0.5, np.nan], [1.0, 0.1]]
    run = filter_level(lambda x: [x[0], np.log(x[0])], z=z, x0=[0.0])
    assert run.states[0, 0] == pytest.approx(0.5 / 1.01)


def test_parameters_are_keywords_and_a_typo_is_refused():
    def h(x, p):
        return p["gain"] * x

    expected = filter_level(None, H=3).states
    assert_allclose(filter_level(h, gain=3).states, expected)
    assert_allclose(filter_level(h, parameters={"gain": 1}, gain=3).states, expected)
    with pytest.raises(TypeError, match="Did you mean 'times'"):
        filter_level(h, gain=3, time=range(5))
