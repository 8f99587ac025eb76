"""A whole `tune` of an EKF against kalman-py, and its success from a naive guess."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
from scipy.optimize import minimize
lazy import jax
lazy import jax.numpy as jnp
lazy from kalman_py.backends.jax_backend import ekf_filter

from benchmarks.measuring import measure_call, measure_interleaved, measure_peak_allocation_mb
from kftune import tune
from tests.support.helpers import ROOT
from tests.support.nonlinear_models import DEVELOPMENT_MODELS, HELD_OUT_MODELS, run_in_python

GUESS_FACTOR = 10  # Both start from this many times the true variances, where L-BFGS-B converges.
SEED_COUNT = 20


def move_car(x, dt):
    east, north, heading, speed, turn_rate = x
    is_straight, turned = jnp.abs(turn_rate) < 1e-4, heading + turn_rate * dt
    radius, middle = speed / jnp.where(is_straight, 1, turn_rate), (heading + turned) / 2
    arc = (
        radius * (jnp.sin(turned) - jnp.sin(heading)),
        radius * (jnp.cos(heading) - jnp.cos(turned)),
    )
    east += jnp.where(is_straight, speed * dt * jnp.cos(middle), arc[0])
    north += jnp.where(is_straight, speed * dt * jnp.sin(middle), arc[1])
    return jnp.array([east, north, turned, speed, turn_rate])


def swing_pendulum(x, dt):
    rate = x[1] - dt * (9.81 * jnp.sin(x[0]) + 0.2 * x[1])
    return jnp.array([x[0] + dt * rate, rate])


CASES = [
    ("car", 5000, move_car, lambda x: x[jnp.array([0, 1, 3, 4])]),
    ("pendulum", 1000, swing_pendulum, lambda x: jnp.sin(x[:1])),
]


def create_peer_fit(model, z, f, h):
    """Return a function that fits the log variances by L-BFGS-B, on one compiled gradient.

    kalman-py predicts before its first update, so `z[0]` must be missing for the two to agree.
    """
    jax.config.update("jax_enable_x64", True)
    n, measurements = len(model.Q), jnp.asarray(z[1:])
    time_steps = np.full(len(measurements), model.time_step)

    @jax.jit
    @jax.value_and_grad
    def compute_cost(log_variances):
        variances = jnp.exp(log_variances)
        Q, R = jnp.diag(variances[:n]) * model.time_step, jnp.diag(variances[n:])
        prior = np.array(model.x0, float), np.diag(model.P0)
        run = ekf_filter(Q, R, *prior, measurements, time_steps, f, h, None, None, None)
        return -run.log_likelihood / len(z)

    def evaluate(log_variances):
        cost, gradient = compute_cost(log_variances)
        return float(cost), np.asarray(gradient)

    start = np.log(GUESS_FACTOR * np.append(model.Q, model.R))
    return lambda: -minimize(evaluate, start, jac=True, method="L-BFGS-B").fun * len(z)


def fit_model(model, z, **arguments):
    """Return the log likelihood after a whole `tune`, from building the problem on."""
    guess = {"Q": GUESS_FACTOR * np.diag(model.Q), "R": GUESS_FACTOR * np.diag(model.R)}
    return tune(model.create_problem(z, **guess, **arguments)).log_likelihood


def simulate_case(name, step_count):
    model = DEVELOPMENT_MODELS[name]
    z = model.simulate(step_count, seed=0)[1]
    z[0] = np.nan
    return model, z


def measure_first_call(name, step_count, **variables):
    """Return the seconds of a first `tune` in a new process with these environment `variables`."""
    code = (
        "from benchmarks.nonlinear import *;"
        f"case = simulate_case({name!r}, {step_count});"
        "print(measure_call(lambda: fit_model(*case))[0])"
    )
    command = [sys.executable, "-c", code]
    return float(subprocess.check_output(command, cwd=ROOT, env=os.environ | variables))


def compare_with_peer(name, step_count, f, h):
    model, z = simulate_case(name, step_count)
    fit_peer = create_peer_fit(model, z, f, h)
    first_peer_seconds, peer_likelihood = measure_call(fit_peer)
    advantage = fit_model(model, z) - peer_likelihood
    ours, peer = measure_interleaved(lambda: fit_model(model, z), fit_peer, rounds=2)
    first_seconds = measure_first_call(name, step_count)
    return (
        f"{ours:.3f} s against {peer:.3f} s ({peer / ours:.1f}x), log likelihood {advantage:+.4f}; "
        f"first call {first_seconds:.2f} s against {first_peer_seconds:.2f} s"
    )


def count_successes(model, algorithm):
    """Return how many fits from Q = R = I reach the true likelihood, and which intervals cover."""
    success_count, is_covered = 0, []
    for seed in range(SEED_COUNT):
        z = model.simulate(1000, seed)[1]
        best = tune(model.create_problem(z, algorithm=algorithm))
        expected = model.run_true_filter(z, algorithm=algorithm).log_likelihood
        success_count += best.log_likelihood >= expected
        is_covered += model.check_coverage(best)
    return success_count, is_covered


def measure():
    for name, step_count, f, h in CASES:
        label = f"{len(DEVELOPMENT_MODELS[name].Q)} states, {step_count:,} steps, against kalman-py"
        yield label, compare_with_peer(name, step_count, f, h)
    seconds = measure_first_call("car", 5000, NUMBA_CACHE_DIR=str(Path.cwd() / "empty_cache"))
    yield "5 states, first call after installing, which compiles the kernel", f"{seconds:.1f} s"
    model, z = simulate_case("pendulum", 1000)
    functions = model.f, run_in_python(model.f)
    compiled, python = measure_interleaved(
        *(partial(model.run_true_filter, z, f=f) for f in functions), rounds=2
    )
    yield (
        "one filter of 1,000 steps",
        f"{1e3 * compiled:.1f} ms, or {1e3 * python:.0f} ms in Python",
    )
    for step_count in (100_000, 1_000_000):
        work = partial(fit_model, *simulate_case("pendulum", step_count))
        seconds, megabytes = measure_call(partial(measure_peak_allocation_mb, work))
        yield f"2 states, {step_count:,} steps", f"{seconds:.1f} s, {megabytes:.0f} MB"
    is_covered = []
    for name, model in HELD_OUT_MODELS.items():
        success_count, own = count_successes(model, "ekf")
        is_covered += own
        yield f"{name} from Q = R = I", f"{success_count} of {SEED_COUNT} reach the true likelihood"
    yield "95% intervals that cover", f"{np.mean(is_covered):.1%} of {len(is_covered):,}"
