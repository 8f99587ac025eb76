"""A covariance matrix as a parameter. Every point of its coordinates gives a valid matrix."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import islice
from typing import Any, Literal, get_args

import numpy as np

from tuner.runtime.array_validation import (
    CORRELATION_TOLERANCE,
    MAX_COVARIANCE_SIZE,
    compute_correlations,
    to_covariance_matrix,
)
from tuner.runtime.arrays import FloatArray
from tuner.runtime.errors import InputError
from tuner.space.parameters import Coordinate

Form = Literal["blocks", "scale", "full", "fixed"]
type GroupLabel = int | str

DECADES = 12.0  # The bound on the log10 of a scale, in either direction.
MAX_CORRELATION = 0.999999


@dataclass(frozen=True)
class Covariance:
    """A covariance matrix to tune, starting from its current value. It needs no bounds.

    Parameters
    ----------
    baseline : array_like
        A matrix, a list of variances, or one variance. The search scales each variance by a factor
        from 1e-80 to 1e80 under Fisher scoring, and from 1e-12 to 1e12 under any other method.
    form : str
        What is tuned. "blocks": one scale for each block that is uncorrelated with the rest, so a
        diagonal matrix has a scale for each variance, and zeros stay zero. "scale": one scale for
        the whole matrix. "full": every variance and correlation. "fixed": nothing.
    groups : sequence of int or str, optional
        A label for each row. Variances with the same label share a scale, so they keep the
        baseline's ratios. A scalar `baseline` multiplies the identity of size `len(groups)`.
        With "blocks", correlated rows must have the same label. With "full", every correlation is
        still tuned. "scale" and "fixed" take no groups.

    Raises
    ------
    InputError
        If `baseline` is not symmetric positive semidefinite with at most 100 rows, if it is all
        zeros and `form` only scales it, if `form` is unknown, or if `groups` does not fit them.

    Notes
    -----
    "full" uses log variances and canonical partial correlations (the C-vine parameterization of
    Lewandowski, Kurowicka and Joe, 2009), so every candidate is positive definite.

    Examples
    --------
    >>> Covariance([1, 4], form="full")
    Covariance(baseline=((1.0, 0.0), (0.0, 4.0)), form='full')
    >>> Covariance(1, groups=["horizontal", "horizontal", "vertical"]).blocks
    [[0, 1], [2]]
    """

    baseline: Any
    form: Form = "blocks"
    groups: Sequence[GroupLabel] | None = None

    def __post_init__(self) -> None:
        if self.form not in get_args(Form):
            forms = ", ".join(get_args(Form))
            raise InputError(
                f"a Covariance's form is {self.form!r:.60}, and must be one of {forms}"
            )
        matrix = to_covariance_matrix("a Covariance's baseline", self.baseline)
        if self.groups is not None:
            labels = _validate_labels(self.groups)
            matrix = matrix if np.ndim(self.baseline) else matrix * np.eye(len(labels))
            _check_groups(labels, matrix, self.form)
            object.__setattr__(self, "groups", labels)
        object.__setattr__(self, "baseline", tuple(map(tuple, matrix.tolist())))
        if self.form in ("blocks", "scale") and not matrix.any():
            raise InputError(
                "a Covariance's baseline is all zeros, so scaling cannot change it. "
                'Use a positive initial estimate, or form="fixed"'
            )

    def __repr__(self) -> str:
        groups = f", groups={self.groups}" if self.groups else ""
        return f"Covariance(baseline={self.baseline}, form={self.form!r}{groups})"

    @cached_property
    def matrix(self) -> FloatArray:
        """The baseline as an array."""
        matrix = np.array(self.baseline)
        matrix.flags.writeable = False
        return matrix

    @cached_property
    def blocks(self) -> list[list[int]]:
        """The row indices of each block that has its own scale."""
        rows = np.flatnonzero(self.matrix.diagonal()).tolist()
        if self.form == "fixed":
            return []
        if self.form == "scale":
            return [rows]
        if self.form == "full":
            rows = list(range(len(self.matrix)))
        blocks: dict[GroupLabel, list[int]] = {}
        labels = self.groups or self._find_default_groups()
        for row in rows:
            blocks.setdefault(labels[row], []).append(row)
        return list(blocks.values())

    def validate_value(self, value: Any, label: str) -> FloatArray:
        """Validate `value`, a matrix, a diagonal or one variance, and return it as a matrix."""
        return to_covariance_matrix(label, value, len(self.matrix))

    def get_coordinates(self, name: str) -> dict[str, Coordinate]:
        """Return each block's log10 scale, then the partial correlations if `form` is "full"."""
        names = [_format_block_name(name, rows) for rows in self.blocks]
        if self.form == "full":
            pairs = zip(*_get_lower_indices(len(self.matrix)), strict=True)
            names += [f"{name}[{column},{row}] correlation" for row, column in pairs]
        return {
            name if len(names) == 1 else coordinate_name: (
                Coordinate(-DECADES, DECADES, start, "decades")
                if index < len(self.blocks)
                else Coordinate(-MAX_CORRELATION, MAX_CORRELATION, start, "correlation")
            )
            for index, (coordinate_name, start) in enumerate(
                zip(names, self._baseline_coordinates.tolist(), strict=True)
            )
        }

    def decode_values(self, entries: FloatArray) -> FloatArray:
        """Return a matrix for each row of `entries`. The baseline is reproduced exactly."""
        scales = 10.0 ** (entries[:, : len(self.blocks)] @ self._membership)
        if self.form != "full":
            return scales[:, :, None] * self.matrix
        sigmas = np.sqrt(scales * self._variances)
        root = sigmas[:, :, None] * _build_correlation_factors(
            entries[:, len(self.blocks) :], len(self.matrix)
        )
        matrices = root @ root.transpose(0, 2, 1)
        matrices = (matrices + matrices.transpose(0, 2, 1)) / 2
        # Jitter: several strong correlations would make the matrix numerically singular.
        matrices *= 1 + 1e-12 * np.eye(len(self.matrix))
        matrices[np.all(entries == self._baseline_coordinates, axis=1)] = self.matrix
        return matrices

    def _find_default_groups(self) -> Sequence[int]:
        """Label each row with itself if `form` is "full", or else with its connected component."""
        if self.form == "full":
            return range(len(self.matrix))
        is_connected = self.matrix != 0
        for _ in range(len(is_connected).bit_length()):
            is_connected = is_connected @ is_connected
        return list(is_connected.argmax(axis=1))

    @cached_property
    def _membership(self) -> FloatArray:
        """The indicator matrix `[block, row]`."""
        membership = np.zeros((len(self.blocks), len(self.matrix)))
        for index, rows in enumerate(self.blocks):
            membership[index, rows] = 1
        return membership

    @cached_property
    def _variances(self) -> FloatArray:
        """The variances that a full matrix's scales multiply. A zero is replaced by the largest."""
        variances = self.matrix.diagonal()
        return np.where(variances > 0, variances, variances.max() or 1.0)

    @cached_property
    def _baseline_coordinates(self) -> FloatArray:
        if self.form != "full":
            return np.zeros(len(self.blocks))
        size = len(self.matrix)
        scales = np.where(self._membership @ self.matrix.diagonal() > 0, 0, -DECADES)
        root = np.linalg.cholesky(
            compute_correlations(self.matrix) + 10 * CORRELATION_TOLERANCE * np.eye(size)
        )
        residual_norms = np.sqrt(np.cumsum(root[:, ::-1] ** 2, axis=1)[:, ::-1])
        below = _get_lower_indices(size)
        partial = np.clip(root[below] / residual_norms[below], -MAX_CORRELATION, MAX_CORRELATION)
        return np.concatenate([scales, partial])


def _validate_labels(groups: Any) -> tuple[GroupLabel, ...]:
    """Return `groups` as a tuple of built-in integers and strings."""
    if isinstance(groups, str | bytes | Mapping | Set) or not np.iterable(groups):
        raise InputError(
            "a Covariance's groups must be a list with a label for each variance, such as "
            f"[0, 0, 1]; it is {groups!r:.60}"
        )
    labels = tuple(
        label.item() if isinstance(label, np.generic) else label
        for label in islice(groups, MAX_COVARIANCE_SIZE + 1)
    )
    if not 1 <= len(labels) <= MAX_COVARIANCE_SIZE:
        raise InputError(f"a Covariance's groups must have 1 to {MAX_COVARIANCE_SIZE} labels")
    for index, label in enumerate(labels):
        if type(label) not in (int, str):
            raise InputError(
                f"a Covariance's groups[{index}] must be an integer or a string; "
                f"it is {label!r:.60}"
            )
    return labels


def _check_groups(labels: Sequence[GroupLabel], matrix: FloatArray, form: Form) -> None:
    """Raise `InputError` unless `form` can give each group of rows of `matrix` one scale."""
    if form not in ("blocks", "full"):
        raise InputError(
            f'a Covariance with groups must have form "blocks" or "full"; its form is "{form}"'
        )
    if len(labels) != len(matrix):
        raise InputError(
            f"a Covariance's groups must have a label for each of the baseline's {len(matrix)} "
            f"rows; it has {len(labels)}"
        )
    is_tied = np.array([[first == second for second in labels] for first in labels])
    is_zero = matrix.diagonal() == 0
    if form == "blocks" and len(pairs := np.argwhere((matrix != 0) & ~is_tied)):
        row, column = pairs[0]
        raise InputError(
            f"rows {row} and {column} of a Covariance's baseline are correlated, and must be in "
            f"one group; their labels are {labels[row]!r:.60} and {labels[column]!r:.60}. "
            'Give them one label, or use form="full"'
        )
    if form == "full" and len(pairs := np.argwhere(is_tied & np.outer(is_zero, ~is_zero))):
        row, column = pairs[0]
        raise InputError(
            f'with form="full", the zero variance in row {row} of a Covariance\'s baseline cannot '
            f"share a scale with the positive one in row {column}. Make it positive, or give it "
            "its own label"
        )


def _build_correlation_factors(partial: FloatArray, size: int) -> FloatArray:
    """Return Cholesky factors of correlation matrices from row-major partial correlations."""
    factors = np.eye(size)[None].repeat(len(partial), axis=0)
    rows, columns = _get_lower_indices(size)
    factors[:, rows, columns] = partial
    factors[:, :, 1:] *= np.sqrt((1 - factors[:, :, :-1] ** 2).cumprod(axis=2))
    return factors


@cache
def _get_lower_indices(size: int) -> tuple[np.ndarray, ...]:
    return np.tril_indices(size, -1)


def _format_block_name(name: str, rows: list[int]) -> str:
    if len(rows) == 1:
        return f"{name}[{rows[0]},{rows[0]}]"
    return f"{name} rows {'+'.join(map(str, rows))}"
