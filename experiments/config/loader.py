"""Loading and validation of a config from a preset or a TOML file, with overrides."""

import re
import shlex
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from os import PathLike
from pathlib import Path
from typing import Any, overload

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from experiments.config.presets import configs
from experiments.config.problem_schema import ProblemConfig
from experiments.config.user_modules import is_python_source, load_user_object
from experiments.files import is_directory, path_exists
from tuner.objective.problem import Problem
from tuner.runtime.errors import InputError
from tuner.runtime.settings import Section, set_dotted_keys
lazy from experiments.config.schema import AnyConfig, infer_config_type

type Overrides = Mapping[str, Any]

MAX_CONFIG_CHARACTERS = 1_000_000
DATA_FILE_SUFFIXES = (".csv", ".tsv")
# Keys of a stored config's [needs] table that no argument can supply, with the error for each.
UNSATISFIABLE_NEEDS = {
    "fit": "is from a fit of {}. Run kftune fit on that file",
    "problem": "these are the settings of the problem {}, whose code a TOML file cannot hold. "
    "Name its Python file, and give the settings with --set",
    "reproduce": "is a reproduction's. Run `kftune reproduce {}`",
}


@overload
def load_config(source: Problem, overrides: Overrides | None = None) -> ProblemConfig: ...
@overload
def load_config(source: str | PathLike[str], overrides: Overrides | None = None) -> AnyConfig: ...


def load_config(
    source: str | PathLike[str] | Problem, overrides: Overrides | None = None
) -> AnyConfig:
    """Load and validate the settings of a study.

    Parameters
    ----------
    source : str, path or Problem
        A preset's name, a TOML file, a `Problem`, or a Python file that defines one as `problem`.
        "FILE.py:NAME" selects another name. A Python file is executed.
    overrides : mapping, optional
        Values by dotted key, which replace those of `source`.

    Returns
    -------
    config
        An immutable config, to pass to `tune` or another command.

    Raises
    ------
    InputError
        If `source` cannot be read, or a setting is unknown or invalid.

    >>> load_config("pn-30-nf4", {"sensor.noise_factor": 3}).sensor.noise_factor
    3.0
    """
    if not isinstance(source, str | PathLike | Problem):
        raise InputError(f"{source!r:.60} is not a preset's name, a file or a Problem")
    if not isinstance(source, Problem) and is_python_source(source):
        source = load_user_object(source, "problem", Problem)
    if isinstance(source, Problem):
        return build_config(ProblemConfig, {}, overrides).with_problem(source)
    tree = read_toml(source)
    needs = tree.get("needs")
    for key, message in UNSATISFIABLE_NEEDS.items():
        if isinstance(needs, dict) and key in needs:
            raise InputError(f"{source}: {message.format(needs[key])}")
    return build_config(infer_config_type(tree), tree, overrides, str(source))


def read_preset(name: str) -> dict[str, Any]:
    """Return the parsed TOML of a preset."""
    return tomllib.loads(configs(name)[name])


def read_toml(source: str | PathLike[str]) -> dict[str, Any]:
    """Return the parsed TOML of the file `source` or, if there is none, of that preset."""
    path = Path(source)
    try:
        if not path_exists(path) or (is_directory(path) and str(source) in configs()):
            return read_preset(str(source))
        if path.suffix.lower() in DATA_FILE_SUFFIXES:
            raise _create_data_file_error(source)
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_CONFIG_CHARACTERS + 1)
        if _is_delimited_text(text):
            raise _create_data_file_error(source)
        if len(text) > MAX_CONFIG_CHARACTERS:
            raise InputError(f"{source}: is over the limit of {MAX_CONFIG_CHARACTERS:,} characters")
        tree = tomllib.loads(text)
    except OSError as error:
        raise InputError(f"{source}: cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{source}: is not UTF-8 text. Save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        line_match = re.search(r"at line (\d+)", str(error))
        line = ": " + repr(text.split("\n")[int(line_match[1]) - 1][:80]) if line_match else ""
        raise InputError(f"{source}: is not valid TOML: {error}{line}") from None
    if not tree:
        raise InputError(f"{source}: has no settings. `kftune configs NAME` prints a preset")
    return tree


def _is_delimited_text(text: str) -> bool:
    """Return whether the first line that is not a comment is a row of data, and so not TOML."""
    lines = (line.partition("#")[0].strip() for line in text.splitlines())
    first_line = next(filter(None, lines), "")
    return bool(re.search("[,;\t]", first_line)) and not re.search(r"^\[|=", first_line)


def _create_data_file_error(source: str | PathLike[str]) -> InputError:
    return InputError(
        f"{source}: is a data file, not a config. To fit a Kalman filter to it, run: "
        f"kftune fit {shlex.quote(str(source))}"
    )


def parse_assignments(texts: Iterable[str]) -> dict[str, Any]:
    """Parse `key=VALUE` strings, where VALUE is a TOML value or an unquoted string."""
    values = {}
    for text in texts:
        key, equals, value = (part.strip() for part in text.partition("="))
        if not (key and equals and value):
            raise InputError(f'"{text}" is not an assignment like "sensor.noise_factor=2"')
        values[key] = _parse_value(value)
    return values


def _parse_value(text: str) -> Any:
    try:
        (value,) = tomllib.loads(f"value = {text}").values()
    except ValueError, RecursionError:
        is_list = text[0] + text[-1] == "[]" and "[" not in text[1:]
        items = filter(None, map(str.strip, text[1:-1].split(",")))
        return [_parse_value(item) for item in items] if is_list else text
    return value


def build_config[Settings: Section](
    config_type: type[Settings],
    tree: Overrides,
    overrides: Overrides | None = None,
    source: str = "",
) -> Settings:
    """Validate `tree` with `overrides` applied. An error names the key and its value."""
    merged = set_dotted_keys(
        set_dotted_keys(config_type().model_dump(mode="json"), tree), overrides or {}
    )
    with _convert_validation_errors(config_type, overrides or {}, source):
        return config_type.model_validate(merged)


def apply_overrides[Settings: Section](config: Settings, overrides: Overrides) -> Settings:
    """Return `config.changed(overrides)`, with the error messages of `build_config`."""
    with _convert_validation_errors(type(config), overrides):
        return config.changed(overrides)


@contextmanager
def _convert_validation_errors(
    config_type: type[Section], overrides: Overrides, source: str = ""
) -> Iterator[None]:
    try:
        yield
    except ValidationError as failure:
        error = failure.errors()[0]
        key = ".".join(map(str, error["loc"]))
        is_overridden = any(f"{key}.".startswith(f"{k}.") or k.startswith(key) for k in overrides)
        prefix = f"{source}: " if source and not is_overridden else ""
        known_keys = list(flatten_settings(config_type().model_dump(mode="json")))
        raise InputError(prefix + _describe_error(key, error, known_keys)) from None


def flatten_settings(tree: Overrides, prefix: str = "") -> dict[str, Any]:
    """Flatten nested tables, and lists of tables, into dotted keys."""
    flat: dict[str, Any] = {}
    for name, value in tree.items():
        is_table_list = isinstance(value, list) and value and isinstance(value[0], dict)
        child = {str(k): table for k, table in enumerate(value)} if is_table_list else value
        is_nested = isinstance(child, Mapping)
        flat |= (
            flatten_settings(child, f"{prefix}{name}.") if is_nested else {f"{prefix}{name}": value}
        )
    return flat


def _describe_error(key: str, error: ErrorDetails, known_keys: list[str]) -> str:
    value, reason = error["input"], error["msg"].removeprefix("Value error, ")
    if error["type"] == "extra_forbidden":
        key = next(iter(flatten_settings({key: value})))
        same_name_keys = [k for k in known_keys if k.split(".")[-1] == key.split(".")[-1].lower()]
        (closest_key,) = get_close_matches(key.lower(), same_name_keys or known_keys, 1, 0)
        return f"{key} is not a setting. Did you mean {closest_key}?"
    if error["type"] == "missing":
        return f"{key.rpartition('.')[0]} is {value!r:.60}, but needs two numbers"
    if error["type"] == "model_type":
        return f"{key} is {value!r:.60}, but must be a table of settings"
    if isinstance(value, dict) and error["type"] == "value_error":
        return f"{key}.{reason}" if key else reason
    reason = reason.replace("Input should", "it must").replace("a valid tuple", "a list in [ ]")
    return f"{key} is {value!r:.60}, but {reason.replace('Tuple should', 'the list must')}"
