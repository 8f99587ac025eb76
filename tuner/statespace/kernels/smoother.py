"""The backward pass of the fixed-interval smoother.

The filter's state is x + Uη + Aδ, where δ has a coefficient for each diffuse measurement that is
yet to come. The forward pass carries the previous step's ζ = (η, δ) as auxiliary states, and so
gives its distribution conditional on the current η. The backward pass chains those conditionals.
Unlike the Rauch-Tung-Striebel form, it inverts no covariance and subtracts none, so it holds for
a singular covariance, a long gap and a diffuse start.
"""

from tuner.runtime.arrays import FloatArray, IntArray
from tuner.runtime.jit.compiler import allocation_free_entry_point, kernel_function
from tuner.statespace.kernels.workspace import ChunkOutput


@allocation_free_entry_point
def propagate_diffuse_basis(
    transitions: FloatArray, start: int, diffuse_steps: IntArray, A: FloatArray, bases: FloatArray
) -> None:
    """Advance A, as [state, diffuse measurement], through a chunk, and record it in `bases`."""
    n, count = A.shape
    for row in range(len(bases)):
        for column in range(count):
            for state in range(n):
                total = A[state, column] if start + row == 0 else 0.0
                for i in range(n if start + row else 0):
                    total += transitions[row, state, i] * A[i, column]
                bases[row, state, column] = total if start + row < diffuse_steps[column] else 0.0
            for state in range(n):
                A[state, column] = bases[row, state, column]


@allocation_free_entry_point
def smooth_chunk(
    output: ChunkOutput,
    bases: FloatArray,
    mean: FloatArray,
    covariance: FloatArray,
    states: FloatArray,
    covariances: FloatArray,
    scratch: FloatArray,
) -> None:
    """Fill `states` and `covariances` for a chunk, from its last step to its first.

    `mean` and `covariance` are the smoothed moments of ζ at the chunk's last step. On return they
    are those at the step before its first. `scratch` has room for four matrices like `covariance`.
    """
    size, n = len(mean), states.shape[1]
    matrix, product, next_covariance, next_mean = scratch[0], scratch[1], scratch[2], scratch[3, 0]
    for row in range(len(states) - 1, -1, -1):
        for i in range(n):  # [U A]
            next_mean[i] = output.states[row, size + i]
            for j in range(size):
                matrix[i, j] = output.factors[row, size + i, j] if j < n else bases[row, i, j - n]
        _transform_moments(matrix, n, mean, covariance, product, next_mean, next_covariance)
        for i in range(n):
            states[row, i] = next_mean[i]
            for j in range(n):
                covariances[row, i, j] = next_covariance[i, j]
        for i in range(size):  # The coefficients δ of later measurements carry over.
            next_mean[i] = output.states[row, i]
            for j in range(size):
                matrix[i, j] = output.factors[row, i, j] if j < n else 1.0 if i == j else 0.0
        _transform_moments(matrix, size, mean, covariance, product, next_mean, next_covariance)
        for i in range(size):
            mean[i] = next_mean[i]
            for j in range(size):
                covariance[i, j] = next_covariance[i, j] + output.auxiliary_covariances[row, i, j]


@kernel_function
def _transform_moments(
    M: FloatArray,
    row_count: int,
    mean: FloatArray,
    covariance: FloatArray,
    product: FloatArray,
    result_mean: FloatArray,
    result_covariance: FloatArray,
) -> None:
    """Add M·mean to `result_mean`, and set `result_covariance` to M·covariance·Mᵀ."""
    size = len(mean)
    for i in range(row_count):
        for j in range(size):
            product[i, j] = 0.0
        for k in range(size):
            coefficient = M[i, k]
            if coefficient != 0:
                result_mean[i] += coefficient * mean[k]
                for j in range(size):
                    product[i, j] += coefficient * covariance[k, j]
        for j in range(i + 1):
            total = 0.0
            for k in range(size):
                total += product[i, k] * M[j, k]
            result_covariance[i, j] = result_covariance[j, i] = total
