"""The registry of commands. Shared code reads a command's fields, and never tests its name."""

from collections.abc import Iterator

from experiments.commands.base import Command
from experiments.commands.result import Result
from tuner.runtime.errors import InputError
lazy from experiments.commands.envelope.command import ENVELOPE
lazy from experiments.commands.fit.command import FIT
lazy from experiments.commands.ranges.command import RANGES
lazy from experiments.commands.reproduce.command import REPRODUCE
lazy from experiments.commands.simulate.command import SIMULATE
lazy from experiments.commands.sweep.command import SWEEP
lazy from experiments.commands.track.command import TRACK
lazy from experiments.commands.tune_factors.command import TUNE_FACTORS
lazy from experiments.commands.tune_lesson.command import TUNE_LESSON
lazy from experiments.commands.tune_problem.command import TUNE_PROBLEM


def iterate_commands() -> Iterator[Command]:
    """Yield every command, importing each only when it is reached.

    Commands that need no built-in model come first, so that finding one imports no model.
    """
    yield TUNE_PROBLEM
    yield FIT
    yield SIMULATE
    yield TUNE_FACTORS
    yield TUNE_LESSON
    yield RANGES
    yield ENVELOPE
    yield TRACK
    yield SWEEP
    yield REPRODUCE


def get_command(kind: str) -> Command:
    """Return the command whose `Command.kind` is `kind`."""
    return next(command for command in iterate_commands() if command.kind == kind)


def get_result_types() -> dict[str, type[Result]]:
    """Return the result type of each command, by `Command.kind`."""
    return {command.kind: command.result for command in iterate_commands()}


def find_command(name: str, config: object) -> Command:
    """Return the command `name` that accepts the type of `config`, or raise `InputError`."""
    examples = []
    for command in iterate_commands():
        if command.name == name:
            if isinstance(config, command.config):
                return command
            examples.append(command.config.EXAMPLE_SOURCE)
    raise InputError(f"{name} needs a config like {' or '.join(examples)}, read with load_config")
