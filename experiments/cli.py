"""The `kftune` command. Each subcommand calls the public function of the same name."""

import atexit
import gc
import json
import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from experiments import terminal
from tuner.runtime.errors import InputError
lazy from experiments import api, fit_api, listing, reporting
lazy from experiments.config import presets
lazy from experiments.config.loader import load_config, parse_assignments
lazy from experiments.config.user_modules import (
    format_user_error,
    get_source_stem,
    is_user_error,
    load_user_object,
)
lazy from experiments.storage.result_directory import DefaultDirectory
lazy from experiments.version import __version__
lazy from tuner.runtime.jit.compiler import compile_callbacks

EXIT_USER_CODE_ERROR, EXIT_INPUT_ERROR = 1, 2
RESULTS_DIRECTORY = Path("results")

app = typer.Typer(
    help="Tune a filter and validate the gain on held-out data, or reproduce the sources' studies.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

ConfigArgument = Annotated[str, Argument(metavar="CONFIG", help="A preset's name, or a TOML file.")]
TunableArgument = Annotated[
    str,
    Argument(
        metavar="CONFIG", help="A preset's name, a TOML file, or FILE.py[:NAME] with a Problem."
    ),
]
CostOption = Annotated[
    str | None,
    Option(metavar="FILE.py:NAME", help="The engagement's cost, in place of the mean miss."),
]
SetOption = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a setting. Repeatable.")
]
JobsOption = Annotated[
    int | None,
    Option(
        help="The number of cores.  [default: all for a built-in model, one for your own function]"
    ),
]
OutOption = Annotated[
    str | None, Option(metavar="DIR", help="The result directory.  [default: in results]")
]
JsonOption = Annotated[bool, Option("--json", help="Print only one JSON object.")]
SchedulerOption = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler.")
]
FactorsOption = Annotated[
    list[str] | None,
    Option(
        metavar="SOURCE",
        help="Factors to compare with untuned: a tune or reproduce directory, a TOML file, "
        "table1-nf1 or table1-nf2. Repeatable.",
    ),
]


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"kftune {__version__}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    _: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command()
def simulate(
    config: ConfigArgument,
    assignments: SetOption = None,
    factors: FactorsOption = None,
    jobs: JobsOption = None,
    scheduler: SchedulerOption = None,
    out: OutOption = None,
    as_json: JsonOption = False,
) -> None:
    """Simulate one scenario, and plot its trajectory, estimates and commands."""
    study = partial(api.simulate, _load_config(config, assignments), factors=factors or None)
    _run_command(study, config, jobs, scheduler, out, as_json)


@app.command()
def tune(
    config: TunableArgument,
    assignments: SetOption = None,
    cost: CostOption = None,
    seed: Annotated[int | None, Option(help="Sets simulation.seed, the seed of all noise.")] = None,
    method: Annotated[
        str | None, Option(metavar="NAME", help="Sets search.method, such as frugal or ga.")
    ] = None,
    max_calls: Annotated[
        int | None, Option(help="Sets search.max_calls: a limit on all calls of your function.")
    ] = None,
    repeats: Annotated[
        int | None, Option(help="Sets search.repeats: independent searches.")
    ] = None,
    controls: Annotated[
        bool, Option("--controls", help="Sets search.controls: random search and CMA-ES too.")
    ] = False,
    explain: Annotated[
        bool, Option("--explain", help="Sets search.explain: a sensitivity analysis.")
    ] = False,
    jobs: JobsOption = None,
    scheduler: SchedulerOption = None,
    out: OutOption = None,
    as_json: JsonOption = False,
) -> None:
    """Search for the best parameters, then measure their gain on held-out data."""
    flags = {
        "simulation.seed": seed,
        "search.method": method,
        "search.max_calls": max_calls,
        "search.repeats": repeats,
        "search.controls": ["random", "cmaes"] if controls else None,
        "search.explain": explain,
    }
    study = partial(api.tune, _load_config(config, assignments, flags), cost=_load_cost(cost))
    _run_command(study, config, jobs, scheduler, out, as_json)


@app.command()
def fit(
    context: typer.Context,
    file: Annotated[str, Argument(metavar="FILE.csv", help="A row for each time step.")],
    time: Annotated[
        str | None,
        Option(metavar="COLUMN", help="Or DATE,TIME, or none for even steps.  [default: inferred]"),
    ] = None,
    columns: Annotated[
        list[str] | None,
        Option(metavar="A,B", help="The channels to fit.  [default: the other numeric columns]"),
    ] = None,
    model: Annotated[
        str, Option(metavar="NAME", help="level, constant-velocity or constant-acceleration.")
    ] = "constant-velocity",
    std: Annotated[
        list[str] | None,
        Option(metavar="A,B", help="The reported accuracy: one column, or one for each channel."),
    ] = None,
    robust: Annotated[bool, Option("--robust", help="Find and discount outliers.")] = False,
    angles: Annotated[
        list[str] | None,
        Option(metavar="A=PERIOD", help="A channel that wraps, such as yaw=360 or yaw=rad."),
    ] = None,
    geodetic: Annotated[
        bool, Option("--geodetic", help="Fit latitude and longitude as metres north and east.")
    ] = False,
    keep_repeats: Annotated[
        bool, Option("--keep-repeats", help="Count a sensor's held values as measurements.")
    ] = False,
    truth: Annotated[
        list[str] | None, Option(metavar="A,B", help="A column of true values for each channel.")
    ] = None,
    objective: Annotated[
        str, Option(metavar="NAME", help="likelihood, or rmse against --truth.")
    ] = "likelihood",
    tie: Annotated[
        list[str] | None,
        Option(metavar="A,B", help="Channels that share their variances. Repeatable."),
    ] = None,
    full_q: Annotated[bool, Option("--full-q", help="Fit the correlations in Q.")] = False,
    full_r: Annotated[bool, Option("--full-r", help="Fit the correlations in R.")] = False,
    decimal: Annotated[
        str | None, Option(metavar="MARK", help="'.' or ',', if numbers are ambiguous.")
    ] = None,
    date_order: Annotated[
        str | None, Option(metavar="ORDER", help="dmy, mdy or ymd, if dates are ambiguous.")
    ] = None,
    time_unit: Annotated[
        str | None, Option(metavar="UNIT", help="Of numeric times: ns, us, ms, s, min, h or d.")
    ] = None,
    missing: Annotated[
        list[str] | None,
        Option(metavar="TEXT", help="Another marker of a missing value, such as -999. Repeatable."),
    ] = None,
    skip_invalid: Annotated[
        bool, Option("--skip-invalid", help="Skip invalid cells and rows, with a note.")
    ] = False,
    sort: Annotated[bool, Option("--sort", help="Sort the rows by time.")] = False,
    encoding: Annotated[
        str, Option(metavar="NAME", help="The file's text encoding.")
    ] = "utf-8-sig",
    out: OutOption = None,
    as_json: JsonOption = False,
) -> None:
    """Fit a Kalman filter to a CSV file, and write the smoothed estimates."""
    options = {k: value for k, value in context.params.items() if k not in ("out", "as_json")}

    def run_fit(*, jobs: None, scheduler: None, **run_options: Any) -> Any:
        return fit_api.fit(**options, **run_options)

    _run_command(run_fit, file, None, None, out, as_json)


@app.command("ranges")
def scan_ranges(
    config: ConfigArgument,
    assignments: SetOption = None,
    factors: FactorsOption = None,
    jobs: JobsOption = None,
    scheduler: SchedulerOption = None,
    out: OutOption = None,
    as_json: JsonOption = False,
) -> None:
    """Scan miss distance against launch range, to find the effective ranges."""
    study = partial(api.ranges, _load_config(config, assignments), factors=factors or None)
    _run_command(study, config, jobs, scheduler, out, as_json)


@app.command("envelope")
def compute_envelope(
    config: ConfigArgument,
    assignments: SetOption = None,
    factors: FactorsOption = None,
    full_circle: Annotated[
        bool, Option("--full-circle", help="Sets envelope.full_circle: no mirroring.")
    ] = False,
    tune_each_heading: Annotated[
        bool, Option("--tune-each-heading", help="Sets envelope.tune_each_heading.")
    ] = False,
    jobs: JobsOption = None,
    scheduler: SchedulerOption = None,
    out: OutOption = None,
    as_json: JsonOption = False,
) -> None:
    """Plot the effective area by heading and noise factor."""
    flags = {"envelope.full_circle": full_circle, "envelope.tune_each_heading": tune_each_heading}
    study = partial(api.envelope, _load_config(config, assignments, flags), factors=factors or None)
    _run_command(study, config, jobs, scheduler, out, as_json)


@app.command()
def sweep(
    command: Literal["tune", "ranges", "envelope", "track"],
    config: TunableArgument,
    over: Annotated[
        list[str], Option(metavar='"KEY=[A, B]"', help="A setting and its values. Repeatable.")
    ],
    assignments: SetOption = None,
    factors: FactorsOption = None,
    cost: CostOption = None,
    jobs: JobsOption = None,
    scheduler: SchedulerOption = None,
    out: OutOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run a command over a grid of settings."""
    grid = parse_assignments(over)
    if len(grid) < len(over):
        raise InputError("--over names the same setting twice. Give its values in one list")
    study = partial(
        api.sweep,
        command,
        _load_config(config, assignments),
        grid,
        factors=factors or None,
        cost=_load_cost(cost),
    )
    _run_command(study, config, jobs, scheduler, out, as_json)


@app.command()
def reproduce(
    part: Annotated[Literal["table1", "ranges", "figures", "lesson", "all"], Argument()] = "all",
    assignments: SetOption = None,
    jobs: JobsOption = None,
    scheduler: SchedulerOption = None,
    out: OutOption = None,
    as_json: JsonOption = False,
) -> None:
    """Compute the sources' results, with a verdict on every claim."""
    study = partial(api.reproduce, part, parse_assignments(assignments or []))
    _run_command(study, part, jobs, scheduler, out, as_json)


@app.command()
def track(
    config: ConfigArgument,
    assignments: SetOption = None,
    jobs: JobsOption = None,
    scheduler: SchedulerOption = None,
    out: OutOption = None,
    as_json: JsonOption = False,
) -> None:
    """Track an emitter from bearings alone."""
    _run_command(
        partial(api.track, _load_config(config, assignments)), config, jobs, scheduler, out, as_json
    )


@app.command()
def report(
    directories: Annotated[list[str], Argument(metavar="DIR...", help="Result directories.")],
    width: Annotated[
        float | None, Option(metavar="INCHES", help="The width of every figure.")
    ] = None,
    formats: Annotated[
        list[str] | None,
        Option(
            "--formats",
            "--format",
            metavar="LIST",
            help="From png, pdf and svg.  [default: png,pdf]",
        ),
    ] = None,
    style: Annotated[str | None, Option(help="A matplotlib style's name or file.")] = None,
    out: OutOption = None,
    as_json: JsonOption = False,
) -> None:
    """Regenerate the report of a stored result, or compare several."""
    output_directory = DefaultDirectory(RESULTS_DIRECTORY, "report") if out is None else out
    result = reporting.report(
        *directories, out=output_directory, width=width, formats=formats or "png,pdf", style=style
    )
    _print_result(result, as_json)


@app.command("list")
def list_results(
    directory: Annotated[str, Argument(metavar="DIR")] = str(RESULTS_DIRECTORY),
    as_json: JsonOption = False,
) -> None:
    """List results, with their date, case, changed settings, headline and state."""
    results = listing.list_results(directory)
    if as_json:
        print(results.as_json())
    else:
        terminal.print_page(results.page(), max_rows=len(results.rows))


@app.command("configs")
def list_configs(
    name: Annotated[str | None, Argument(help="A preset to print.")] = None,
    as_json: JsonOption = False,
) -> None:
    """List the presets, or print one as a template."""
    texts = presets.configs(name)
    if as_json:
        print(json.dumps(texts))
    elif name:
        print(texts[name], end="")
    else:
        for preset, text in texts.items():
            print(f"{preset:<19}{text.splitlines()[0].lstrip('# ')}")


def _load_config(
    source: str, assignments: list[str] | None, flags: dict[str, Any] | None = None
) -> Any:
    flag_overrides = {
        key: v for key, v in (flags or {}).items() if v is not None and v is not False
    }
    with _handle_user_code():
        return load_config(source, parse_assignments(assignments or []) | flag_overrides)


def _load_cost(source: str | None) -> Any:
    with _handle_user_code():
        return None if source is None else load_user_object(source, "cost", Callable)


@contextmanager
def _handle_user_code() -> Iterator[None]:
    """Redirect user code's stdout to stderr, and print its errors without kftune's frames."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except Exception as error:
        if not is_user_error(error):
            raise
        terminal.print_to_stderr(format_user_error(error))
        raise typer.Exit(EXIT_USER_CODE_ERROR) from None


def _run_command(
    run_study: Callable[..., Any],
    source: str,
    jobs: int | None,
    scheduler: str | None,
    out: str | None,
    as_json: bool,
) -> None:
    if scheduler:  # Dask logs tracebacks for errors that kftune reports itself.
        logging.disable()
    compile_callbacks[:] = [
        cache(lambda: terminal.print_to_stderr("Compiling the kernel. It is cached for next time."))
    ]
    with terminal.show_progress() as progress, _handle_user_code():
        output_directory = (
            DefaultDirectory(RESULTS_DIRECTORY, get_source_stem(source)) if out is None else out
        )
        result = run_study(out=output_directory, jobs=jobs, scheduler=scheduler, progress=progress)
    if result.stored:
        terminal.print_to_stderr("This result is stored. It was not computed again.")
    _print_result(result, as_json)


def _print_result(result: Any, as_json: bool) -> None:
    location_message = "\n".join([*result.kept, f"Results are in {result.folder}"])
    if as_json:
        print(result.as_json())
        terminal.print_to_stderr(location_message)
    else:
        terminal.print_page(result.page())
        print(location_message)


def main() -> None:
    """Run the command line. Typer itself exits with 130 on Ctrl-C."""
    # Garbage collection during imports and at exit takes a fifth of a short run.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    # The command opens no windows, and Jupyter's backend fails outside Jupyter's environment.
    os.environ["MPLBACKEND"] = "agg"
    try:
        with terminal.isolate_stdout():
            app(prog_name="kftune")
    except InputError as error:
        terminal.print_to_stderr(str(error))
        sys.exit(EXIT_INPUT_ERROR)
