"""The baseline program: scalar numba, DEAP's standard loop, and a joblib task per individual.

It has the kernel's own equations and compiler flags, with library trigonometry, its state in
registers, and threads that are started once.
"""

import math
import random

import numpy as np
from deap import algorithms, base, tools
from joblib import Parallel, delayed
from numba import njit

from engagement.kernel.initialization import (
    Cases,
    build_constants,
    build_initial_states,
    compute_range_gains,
)
from engagement.kernel.trigonometry import wrap_angle
from engagement.model import dynamics, guidance, kalman
from engagement.model.geometry import (
    Frame,
    Resolved,
    Vector,
    build_frame_from_vector,
    compose,
    compute_lengths,
    dot,
    find_closest_approach,
    resolve,
    subtract,
)
from engagement.model.guidance import Tuning
from engagement.model.kalman import Covariance, Estimate
from tuner.methods.genetic import decode_chromosomes
from tuner.methods.individuals import Individual
from tuner.runtime.jit.compiler import JIT_OPTIONS, register_kernel_functions

register_kernel_functions()


def build_scalar_simulator(uses_precomputed):
    """Compile a simulator of one run.

    With `uses_precomputed`, it receives its noise and range gains, as the kernel does. Otherwise it
    samples the noise and propagates the range covariance itself.
    """

    @njit(nogil=True, **JIT_OPTIONS)
    def simulate_flight(s, c, range_P, range_jerk, rng, noise, gains):
        p, v = Vector(0.0, 0.0, 0.0), to_vector(s.velocity)
        pt, vt = to_vector(s.target_position), to_vector(s.target_velocity)
        r = Estimate(0.0, s.range[1], 0.0)
        az = el = Estimate(0.0, 0.0, 0.0)
        P = Covariance(
            s.angle_covariance[0], 0.0, 0.0, s.angle_covariance[3], 0.0, s.angle_covariance[5]
        )
        T = Tuning(s.tuning[0], s.tuning[1], s.tuning[2])
        W = range_W = kalman.INITIAL_GAIN
        previous_acceleration, turning = Resolved(0.0, 0.0, 0.0), s.turning != 0
        for step in range(c.max_steps):
            if uses_precomputed:
                n = noise[step, 0], noise[step, 1], noise[step, 2]
                range_W = gains[step, 0], gains[step, 1], gains[step, 2]
            else:
                n = rng.standard_normal(), rng.standard_normal(), rng.standard_normal()
            offset = subtract(pt, p)
            distance, horizontal = compute_lengths(offset)
            r = kalman.correct(r, range_W, distance + c.range_sigma * n[0] - r.value)
            z = math.atan2(offset.east, offset.north) + c.angle_sigma * n[1]
            az = kalman.correct(az, W, wrap_angle(z - az.value))
            z = math.atan2(offset.down, horizontal) + c.angle_sigma * n[2]
            el = kalman.correct(el, W, wrap_angle(z - el.value))
            line_of_sight = Frame(
                math.sin(az.value), math.cos(az.value), math.sin(el.value), math.cos(el.value)
            )

            if r.value < s.half_range:
                T = Tuning(s.second_tuning[0], s.second_tuning[1], s.second_tuning[2])
            a_az = guidance.compute_pn_command(c.navigation_constant, T, r, az)
            a_el = guidance.compute_pn_command(c.navigation_constant, T, r, el)
            if c.differential_geometry:
                los_velocity = resolve(line_of_sight, v)
                eta = math.atan2(
                    los_velocity.azimuth + r.value * az.rate, los_velocity.along + r.rate
                )
                turn = guidance.estimate_turn_and_heading(
                    r, az, los_velocity, previous_acceleration
                )[0]
                compensation = T.target_acceleration * turn * math.cos(T.target_lead_angle * eta)
                a_az, a_el = guidance.compute_dg_command((a_az, a_el), compensation, los_velocity)
            a_az, a_el = guidance.clip_command(a_az, a_el, c.command_limit)
            axial_acceleration = c.thrust_per_kg * dynamics.compute_burn_fraction(
                step, c.burn_steps
            )
            axial_acceleration -= dynamics.compute_induced_drag(c.induced_drag_ratio, a_az, a_el)
            axial_acceleration -= dynamics.compute_parasitic_drag(c.parasitic_drag_per_m, v)
            a = compose(build_frame_from_vector(v), Resolved(axial_acceleration, a_az, a_el))

            los_acceleration, per_range = (
                resolve(line_of_sight, a),
                kalman.compute_inverse_range(r.value),
            )
            u, previous_acceleration = (
                kalman.compute_control_input(los_acceleration, previous_acceleration, per_range),
                los_acceleration,
            )
            r = kalman.predict(r, u[0], c.dt)
            az = kalman.predict(az, u[1], c.dt)
            el = kalman.predict(el, u[2], c.dt)
            P = kalman.predict_covariance(P, c.angle_jerk + c.cross_jerk * per_range**2, c.dt)
            P, W = kalman.correct_covariance(P, c.angle_sigma**2)
            if not uses_precomputed:
                range_P = kalman.predict_covariance(range_P, range_jerk, c.dt)
                range_P, range_W = kalman.correct_covariance(range_P, c.range_sigma**2)

            transition = c.turn if turning else dynamics.compute_level_turn(0.0, c.dt)
            pt, vt = dynamics.move_target(pt, vt, transition)
            p, v = dynamics.move_interceptor(p, v, a, c.dt)
            next_offset, relative = subtract(pt, p), subtract(vt, v)
            turning |= dynamics.is_impact_within(c.turn_lead, next_offset, relative)
            if dot(next_offset, relative) >= 0 and step >= c.burn_steps:
                break
        return find_closest_approach(offset, next_offset)[0], step + 1

    return simulate_flight


@njit(**JIT_OPTIONS)
def to_vector(slot):
    return Vector(slot[0], slot[1], slot[2])


SIMULATE_PRECOMPUTED, SIMULATE_STANDALONE = (
    build_scalar_simulator(True),
    build_scalar_simulator(False),
)


def simulate_scalar_runs(model, noise=None, genes=None):
    """Return each run's miss and step count, on `noise[run, step, channel]` or on new samples."""
    c, f = build_constants(model), model.filter
    (state,) = build_initial_states(model, Cases.from_model(model, genes=genes), 1)
    sigmas = c.range_sigma, f.range_rate_sigma_mps, f.range_acceleration_sigma_mps2
    common = state, c, kalman.build_initial_covariance(sigmas), f.range_jerk_m2_per_s5
    rng, gains = np.random.default_rng(0), compute_range_gains(model)
    if noise is None:
        placeholder = gains  # Never read, but numba needs the types of `noise` and `gains`.
        runs = [
            SIMULATE_STANDALONE(*common, rng, placeholder, placeholder)
            for _ in range(model.simulation.runs)
        ]
    else:
        runs = [SIMULATE_PRECOMPUTED(*common, rng, draws, gains) for draws in noise]
    return np.array(runs).T


class MinimizingFitness(base.Fitness):
    weights = (-1.0,)


def run_baseline_search(config, jobs=-1):
    """Run a GA with the settings of `config`, and return the number of steps simulated."""
    ga, steps = config.ga, []
    length = ga.bits * len(config.guidance.factors.to_genes(config.guidance.law))

    def evaluate(individual):
        miss, step_counts = simulate_scalar_runs(
            config, genes=0.8 + 0.4 * decode_chromosomes([individual], ga.bits)
        )
        steps.append(step_counts.sum())
        return (miss.mean(),)

    random.seed(0)
    population = [Individual(random.choices([0, 1], k=length)) for _ in range(ga.population)]
    for individual in population:
        individual.fitness = MinimizingFitness()
    with Parallel(jobs, backend="threading") as parallel:
        toolbox = base.Toolbox()
        toolbox.register("evaluate", evaluate)
        toolbox.register("map", lambda f, items: parallel(delayed(f)(item) for item in items))
        toolbox.register("mate", tools.cxOnePoint)
        toolbox.register("mutate", tools.mutFlipBit, indpb=ga.mutation_rate)
        toolbox.register("select", tools.selTournament, tournsize=2)
        algorithms.eaSimple(population, toolbox, 0.5, 1.0, ga.generations - 1, verbose=False)
    return sum(steps)
