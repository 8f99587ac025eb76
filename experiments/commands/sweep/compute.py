"""The `sweep` command: another command over a grid of settings."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from experiments.commands.base import (
    Command,
    CommandContext,
    PreparedStudy,
    build_key_prefix,
    validate_arguments,
)
from experiments.commands.sweep.result import Cell, SweepResult
from experiments.config.loader import apply_overrides, flatten_settings
from experiments.config.problem_schema import TuningConfig
from tuner.objective.reproducibility import raise_worker_mismatch
from tuner.runtime.errors import InputError
from tuner.runtime.parallel.workers import Workers
from tuner.runtime.settings import to_builtin_types

MAX_CELLS = 100_000

Grid = Mapping[str, Iterable[Any]]
Point = dict[str, Any]
PrepareCell = Callable[[Any], PreparedStudy]


def prepare_study(
    config: TuningConfig, swept: Command, over: Grid, arguments: Mapping[str, Any]
) -> PreparedStudy:
    """Validate every cell of the grid `over`, and return the study that runs `swept` on each."""
    if not isinstance(over, Mapping):
        raise InputError(f'over is {over!r}, and must be like {{"ga.bits": [4, 5]}}')
    arguments = validate_arguments(swept, config, arguments)
    grid = {str(key): _validate_values(key, values) for key, values in over.items()}
    points, prepare_cell = expand_grid(grid), partial(swept.prepare, **arguments)
    ignored_settings = swept.ignored_settings + (
        ("guidance.law", "guidance.factors") if arguments.get("factors") else ()
    )
    for point in points:
        _check_no_overlap(point)
        for key in flatten_settings(point):
            if key.startswith(ignored_settings):
                raise InputError(
                    f"{key} cannot be swept: this sweep of {swept.name} does not read it"
                )
        try:
            cell_study = prepare_cell(apply_overrides(config, point))
        except InputError as error:
            raise InputError(f"in the cell {point}: {error}") from None
    options = {
        "swept": swept.name,
        "over": [list(pair) for pair in grid.items()],
        **cell_study.options,
    }

    def compute(context: CommandContext) -> SweepResult:
        cells = compute_cells(config, context, prepare_cell, points, holds_gil=swept.holds_gil)
        return SweepResult(swept=swept.name, swept_kind=swept.kind, cells=cells)

    verify = (
        partial(_verify_stored_cells, config, prepare_cell) if cell_study.verify_stored else None
    )
    modules = (swept.prepare.__module__, *cell_study.modules)
    return PreparedStudy(
        config,
        compute,
        options,
        cell_study.required_arguments,
        verify,
        cell_study.initialize,
        modules=modules,
    )


def expand_grid(grid: Mapping[str, list[Any]]) -> list[Point]:
    """Return the Cartesian product of `grid`, with the last key varying fastest."""
    if not grid:
        raise InputError('sweep needs a setting to vary, such as "sensor.noise_factor=[1, 2, 4]"')
    if (cell_count := math.prod(map(len, grid.values()))) > MAX_CELLS:
        keys = " x ".join(grid)
        raise InputError(f"{keys} is {cell_count:,} cells, and the limit is {MAX_CELLS:,}")
    return [dict(zip(grid, row, strict=True)) for row in itertools.product(*grid.values())]


def compute_cells(
    config: TuningConfig,
    context: CommandContext,
    prepare_cell: PrepareCell,
    points: list[Point],
    *,
    holds_gil: bool,
) -> list[Cell]:
    """Run the study at each of `points`, and return its headline values as a cell."""

    def check_cell(cell: Cell) -> None:
        if (
            cell.checks
            and not context.workers.in_process
            and (mismatch := _describe_mismatch(config, prepare_cell, cell))
        ):
            raise_worker_mismatch(mismatch)

    task = partial(_compute_cell, config, prepare_cell, np.geterr())
    return context.map_with_checkpoint(
        "Sweeping",
        build_key_prefix("cells", config, points),
        task,
        points,
        Cell,
        holds_gil=holds_gil,
        check=check_cell,
    )


def _validate_values(key: str, values: Any) -> list[Any]:
    """Return the values to sweep `key` over, as a nonempty list of plain Python values."""
    is_scalar = getattr(values, "ndim", 1) == 0
    if is_scalar or isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        raise InputError(f"{key} is swept over {values!r}, which is not a list like [1, 2, 4]")
    if not (value_list := list(itertools.islice(values, MAX_CELLS + 1))):
        raise InputError(f"{key} is swept over an empty list")
    return to_builtin_types(value_list)


def _check_no_overlap(point: Point) -> None:
    """Raise `InputError` if two keys of `point` set the same setting.

    The later key would take precedence, and the cell's label would show an unused value.
    """

    def list_leaf_keys(key: str, value: Any) -> list[str]:
        if isinstance(value, dict):
            return [
                name
                for part, child in value.items()
                for name in list_leaf_keys(f"{key}.{part}", child)
            ]
        return [f"{key}."]

    names = [(name, key) for key, value in point.items() for name in list_leaf_keys(key, value)]
    for (name, key), (other_name, other_key) in itertools.permutations(names, 2):
        if name.startswith(other_name):
            raise InputError(f"{key} and {other_key} overlap: both set {name[:-1]}. Sweep it once")


def _compute_cell(
    config: TuningConfig,
    prepare_cell: PrepareCell,
    numpy_error_state: Any,
    point: Point,
    workers: Workers,
) -> Cell:
    study = prepare_cell(apply_overrides(config, point))
    with np.errstate(
        **numpy_error_state
    ):  # Another thread or process starts with numpy's defaults.
        result = study.compute(CommandContext(workers, headline_only=True))
    spot_checks = getattr(result, "checks", [])
    cell = Cell(
        settings=point,
        results=result.get_headline(),
        detail=result.get_sweep_detail(),
        checks=spot_checks,
    )
    # The JSON round trip makes a new cell identical to one loaded from a checkpoint.
    return Cell.model_validate_json(cell.model_dump_json())


def _verify_stored_cells(config: TuningConfig, prepare_cell: PrepareCell, stored: Any) -> str:
    """Describe the first stored cell that no longer reproduces, or return ""."""
    return next(
        filter(None, (_describe_mismatch(config, prepare_cell, cell) for cell in stored.cells)), ""
    )


def _describe_mismatch(config: TuningConfig, prepare_cell: PrepareCell, cell: Cell) -> str:
    """Describe how `cell` differs from a new evaluation of its spot checks, or return ""."""
    verify = prepare_cell(apply_overrides(config, cell.settings)).verify_stored
    mismatch = verify and verify(cell)
    return f"in the cell {cell.settings}, {mismatch}" if mismatch else ""
