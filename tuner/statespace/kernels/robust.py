"""The measurement update for noise with outliers: (1 − ε) N(0, r) + ε N(0, c²r).

The posterior mixture is collapsed to one Gaussian by moment matching (Peña and Guttman, 1989).
Such a filter would reject a real jump in the state for ever. So, by this project's own heuristic,
a run of outliers that agree with each other inflates the covariance until it covers them. The
inflation depends only on the past, so the likelihood remains a product of predictive densities.
"""

from tuner.runtime.jit.compiler import kernel_function
from tuner.statespace.kernels.factors import invert_variance, update_factors
from tuner.statespace.kernels.lanes import (
    Lanes,
    broadcast,
    compute_exp,
    compute_log,
    compute_sqrt,
    extract_lane,
    is_zero,
    select_positive,
)
from tuner.statespace.kernels.workspace import ChunkOutput, Workspace

# The inflation rises smoothly between these lengths of a run, so the likelihood is continuous.
MIN_RUN_LENGTH, FULL_RUN_LENGTH = 2.4, 2.9
MIN_CONTRIBUTION = 0.01  # Factors with a much smaller fraction of s belong to other channels.


@kernel_function
def update_with_mixture(
    work: Workspace, channel: int, s: Lanes, innovation: Lanes, output: ChunkOutput, row: int
) -> tuple[Lanes, Lanes, Lanes]:
    """Update the factors and set the gains, after `project_factor` gave s = hPhᵀ.

    Return an error and a variance whose Gaussian density is the mixture's, and the factor by which
    the chance of an outlier weakens the noise's correlation with later channels.
    """
    fraction, ratio, r = work.outlier_model[0], work.outlier_model[1], work.step_R[channel, channel]
    inlier_precision, outlier_precision = 1.0 / (s + r), 1.0 / (s + ratio * r)
    difference = inlier_precision - outlier_precision
    exponent = innovation * innovation * difference
    # Both densities, divided by the outlier's exponential, which could underflow.
    inlier = (1.0 - fraction) * compute_sqrt(inlier_precision) * compute_exp(-0.5 * exponent)
    density = inlier + fraction * compute_sqrt(outlier_precision)
    p_inlier = inlier / density
    p_outlier = 1.0 - p_inlier

    jump = _track_outlier_run(work, channel, innovation, p_outlier)
    if not is_zero(jump):
        inflate_covariance(work, s, innovation, jump)
    if len(output.outlier_probabilities):
        output.outlier_probabilities[row, channel] = extract_lane(p_outlier, 0)
        output.jumps[row, channel] = extract_lane(jump * abs(innovation), 0)

    precision = outlier_precision + p_inlier * difference
    disagreement = p_inlier * p_outlier * exponent * difference  # Between the two updates.
    noise = r * (p_inlier * inlier_precision + p_outlier * ratio * outlier_precision)
    update_factors(work, channel, noise + s * disagreement, precision - disagreement)
    for state in range(work.first_row, len(work.D)):
        work.gains[state, channel] *= precision
    variance = compute_exp(-1.0 * p_inlier * exponent) / (density * density)
    return innovation * compute_sqrt(precision * variance), variance, p_inlier + p_outlier / ratio


@kernel_function
def _track_outlier_run(work: Workspace, channel: int, innovation: Lanes, p_outlier: Lanes) -> Lanes:
    """Return the evidence for a jump, from 0 to 1. A run counts outliers by their similarity."""
    last = work.outlier_runs[channel, 0]
    similarity = 2.0 * innovation * last * invert_variance(innovation * innovation + last * last)
    length = work.outlier_runs[channel, 1] * select_positive(similarity, similarity, 0.0)
    length = p_outlier * (1.0 + length)
    work.outlier_runs[channel, 0], work.outlier_runs[channel, 1] = innovation, length
    ramp = (length - MIN_RUN_LENGTH) / (FULL_RUN_LENGTH - MIN_RUN_LENGTH)
    smoothstep = select_positive(ramp - 1.0, broadcast(1.0), ramp * ramp * (3.0 - 2.0 * ramp))
    return select_positive(ramp, smoothstep, 0.0)


@kernel_function
def inflate_covariance(work: Workspace, s: Lanes, jump_size: Lanes, evidence: Lanes) -> None:
    """Scale up the factors that contribute to s = hPhᵀ, until the channel expects `jump_size`."""
    inverse = invert_variance(s)
    growth = compute_exp(evidence * compute_log(1.0 + 4.0 * jump_size * jump_size * inverse)) - 1.0
    for column in range(len(work.D)):
        fraction = work.D[column] * work.vector[column] * work.vector[column] * inverse
        work.inflation[column] += growth * fraction / (fraction + MIN_CONTRIBUTION)
