"""Power, false positive rate and coverage of the validated gain on recordings."""

import numpy as np
from scipy import optimize, signal

from kftune import Parameter, Problem, tune

STEP_COUNT, POOL_SIZE, STUDY_COUNT = 60, 20_000, 200
MAX_CALLS = 2_400  # For the four searches and validation.


def measure():
    rng = np.random.default_rng(0)
    smooth_pool, jump_pool = simulate_pool(rng, 0), simulate_pool(rng, 1 / 9)
    baseline = find_baseline_weight(smooth_pool, 0.2)
    for count in (15, 30):
        summary = run_studies(rng, smooth_pool, count, baseline)
        yield f"{count} recordings, with a true gain of 20%", summary
    # The baseline is optimal, so every claimed gain is false.
    summary = run_studies(rng, jump_pool, 60, find_optimal_weight(jump_pool))
    yield "60 recordings, 1 in 9 with a jump", summary
    unequal_pool = simulate_unequal_pool(rng)
    summary = run_studies(rng, unequal_pool, 18, find_baseline_weight(unequal_pool, 0.2))
    yield "18 recordings of unequal length, with a true gain of 20%", summary
    summary = run_studies(rng, unequal_pool, 18, find_optimal_weight(unequal_pool))
    yield "18 recordings of unequal length, with no true gain", summary
    # The method's limit: one sample in six has no jump, and then looks like a true gain.
    summary = run_studies(rng, jump_pool, 15, find_optimal_weight(jump_pool))
    yield "15 recordings, 1 in 9 with a jump", summary


def simulate_pool(rng, jump_probability, shape=(POOL_SIZE, STEP_COUNT)):
    """Return local-level series as [recording, step], each with its own noise scale."""
    column = (shape[0], 1)
    scale = rng.lognormal(0, 0.3, column)
    series = scale * (rng.normal(0, 0.25, shape).cumsum(1) + rng.normal(size=shape))
    is_after_jump = np.arange(shape[1]) >= rng.integers(10, 40, column)
    has_jump = rng.random(column) < jump_probability
    return series + is_after_jump * has_jump * rng.normal(0, 20, column)


def simulate_unequal_pool(rng):
    """Return series of log-uniform length from 10 to 600 steps, padded with NaN."""
    pool = simulate_pool(rng, 0, (2_000, 600))
    lengths = np.exp(rng.uniform(np.log(10), np.log(600), (len(pool), 1)))
    return np.where(np.arange(pool.shape[1]) < lengths, pool, np.nan)


def compute_costs(weight, recordings):
    """Return each recording's sum of squared exponential-smoothing errors, over STEP_COUNT."""
    errors = signal.lfilter([1, -1], [1, weight - 1], recordings - recordings[..., :1])
    return np.nansum(errors**2, axis=-1) / STEP_COUNT


def compute_mean_cost(weight, recordings):
    return compute_costs(weight, recordings).mean()


def find_optimal_weight(pool):
    return optimize.minimize_scalar(compute_mean_cost, bounds=(0.01, 1), args=(pool,)).x


def find_baseline_weight(pool, relative_gain):
    """Return the weight whose mean cost the optimal weight lowers by `relative_gain`."""
    optimal_weight = find_optimal_weight(pool)
    baseline_cost = compute_mean_cost(optimal_weight, pool) / (1 - relative_gain)
    return optimize.brentq(lambda w: compute_mean_cost(w, pool) - baseline_cost, optimal_weight, 1)


def run_studies(rng, pool, recording_count, baseline_weight):
    def compute_batch_costs(p, recordings):
        return [compute_costs(weight, np.array(recordings)) for weight in p["weight"]]

    baseline_cost = compute_mean_cost(baseline_weight, pool)
    claim_count = false_claim_count = covered_count = interval_count = 0
    for seed in range(STUDY_COUNT):
        recordings = pool[rng.choice(len(pool), recording_count, replace=False)]
        parameters = {"weight": Parameter(0.01, 1, baseline_weight)}
        problem = Problem(compute_batch_costs, parameters, recordings=recordings, batched=True)
        result = tune(problem, seed=seed, max_calls=MAX_CALLS)
        true_gain = baseline_cost - compute_mean_cost(result.parameters["weight"], pool)
        if result.validation.gain_ci is None:  # Every fold kept the baseline.
            continue
        interval_count += 1
        low, high = result.validation.gain_ci
        claim_count += low > 0
        false_claim_count += low > 0 >= true_gain
        covered_count += low <= true_gain <= high
    return (
        f"of {STUDY_COUNT} studies, {claim_count} claim a gain, {false_claim_count} of them "
        f"falsely; {covered_count} of {interval_count} intervals contain the true gain"
    )
