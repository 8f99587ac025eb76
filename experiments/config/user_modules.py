"""Loading objects from a user's Python file, which is executed only when the user names it."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from os import PathLike
from pathlib import Path
from typing import Any

from experiments.files import is_file
from tuner.runtime.errors import CALL_NOTE_PREFIX, InputError
from tuner.runtime.user_code import format_user_traceback

_modules: dict[str, object] = {}  # Executed modules, by module name.
_module_directories: list[Path] = []  # Their directories.
# Each object whose file called `os.chdir`, with the directory that it changed to.
_working_directories: list[tuple[object, Path]] = []


def is_python_source(source: str | PathLike[str]) -> bool:
    """Return whether `source` is FILE.py or FILE.py:NAME."""
    return _split_source(source)[0].suffix.lower() == ".py"


def get_source_stem(source: str | PathLike[str]) -> str:
    """Return the name of a preset or file, for use in a directory name."""
    return _split_source(source)[0].stem


def load_user_object(source: str | PathLike[str], default_name: str, expected_type: Any) -> Any:
    """Execute the file `source`, and return its object NAME, or else `default_name`.

    Raise `InputError` if the object is missing or is not an `expected_type`.
    """
    path, name = _split_source(source)
    if not (is_python_source(source) and is_file(path)):
        raise InputError(f"{path}: there is no such Python file. Give FILE.py or FILE.py:NAME")
    name = name or default_name
    try:
        code = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    try:
        with preserve_working_directory():
            initial_directory = Path.cwd()
            namespace = _execute_module(path.resolve(), code)
            if name in namespace and Path.cwd() != initial_directory:
                _working_directories.append((namespace[name], Path.cwd()))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except SystemExit as error:
        raise InputError(
            f"{path}: called sys.exit({error.code!r}) when executed. Put script-only code "
            'under `if __name__ == "__main__":`'
        ) from None
    except Exception as error:
        if message := _describe_shadowed_sibling(error):
            raise InputError(f"{path}: {message}") from None
        error.add_note(f"{CALL_NOTE_PREFIX} no arguments, to read {name} from {path}")
        raise
    if not isinstance(namespace.get(name), expected_type):
        candidates = [key for key, value in namespace.items() if isinstance(value, expected_type)]
        hint = (
            f"Name one, as in {path}:{candidates[-1]}"
            if candidates
            else f"Define `{name}` at its top level"
        )
        reason = (
            f"`{name}` is not a {expected_type.__name__}"
            if name in namespace
            else f"has no `{name}`"
        )
        raise InputError(f"{path}: {reason}. {hint}")
    return namespace[name]


@contextmanager
def preserve_working_directory(*user_objects: object) -> Iterator[None]:
    """Restore the working directory after a block that runs user code.

    If one of `user_objects` is from a file that called `os.chdir`, the block runs in that
    directory.
    """
    initial_directory = None
    with suppress(FileNotFoundError):  # It was deleted.
        initial_directory = Path.cwd()
    try:
        for directory in _find_working_directories(user_objects):
            os.chdir(directory)
        yield
    finally:
        if initial_directory:
            with suppress(FileNotFoundError):
                os.chdir(initial_directory)


def is_user_error(error: BaseException) -> bool:
    """Return whether user code raised `error`."""
    notes = getattr(error, "__notes__", ())
    return any(note.startswith(CALL_NOTE_PREFIX) for note in notes)


def format_user_error(error: BaseException) -> str:
    """Format an error in user code for the command line."""
    return f"{format_user_traceback(error)}\n{_describe_shadowed_sibling(error)}".rstrip()


def _execute_module(path: Path, code: bytes) -> dict[str, Any]:
    """Execute `code` and return its globals. numba's cache needs the module in `sys.modules`."""
    # Appended, so that sibling modules are importable but cannot shadow an installed package.
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    _module_directories.append(path.parent)
    # numba's cache imports the module by name in later processes. A file that is not importable
    # by its stem, such as signal.py, therefore takes the name of this module.
    name = path.stem if _is_importable_as(path.stem, path) else __name__
    loader: Any = SourceFileLoader(name, str(path))  # typeshed's LoaderProtocol omits this class.
    spec = spec_from_file_location(name, path, loader=loader)
    assert spec
    module = module_from_spec(spec)
    if name != __name__:
        sys.modules[name] = _modules[name] = module
    arguments, sys.argv = sys.argv, [str(path)]  # Hide kftune's arguments from its argparse.
    try:
        # Cached bytecode would miss an edit of the same length within the same second.
        exec(compile(code, path, "exec", dont_inherit=True), vars(module))
    except BaseException:
        if name != __name__:
            sys.modules.pop(name, None)
        raise
    finally:
        sys.argv = arguments
    return vars(module)


def _is_importable_as(name: str, path: Path) -> bool:
    """Return whether `name` imports `path`, or a module that was loaded here earlier."""
    if (path.parent / "__init__.py").exists():  # It is a package's submodule.
        return False
    if name in sys.modules:
        return sys.modules[name] is _modules.get(name)
    spec = None if "." in name else find_spec(name)
    return bool(spec and spec.origin and Path(spec.origin).resolve() == path)


def _find_working_directories(user_objects: Any) -> Iterator[Path]:
    for user_object in user_objects:
        if isinstance(user_object, Mapping):
            yield from _find_working_directories(user_object.values())
        yield from (directory for owner, directory in _working_directories if owner is user_object)


def _describe_shadowed_sibling(error: BaseException) -> str:
    """Describe the sibling module whose shadowing caused `error`, or return ""."""
    module_name = None
    if isinstance(error, ImportError):
        module_name = error.name
    elif isinstance(error, AttributeError) and isinstance(error.obj, type(sys)):
        module_name = error.obj.__name__
    name = (module_name or "").partition(".")[0]
    if not (imported_file := getattr(sys.modules.get(name), "__file__", None)):
        return ""
    for directory in reversed(_module_directories):
        for path in (directory / f"{name}.py", directory / name):
            is_module = path.is_file() or any(path.glob("*.py"))
            if is_module and not Path(imported_file).resolve().is_relative_to(path):
                return (
                    f"`import {name}` gives {imported_file}, and not {path}. "
                    f"Rename yours, for example to my_{path.name}"
                )
    return ""


def _split_source(source: str | PathLike[str]) -> tuple[Path, str]:
    file, _, name = str(source).rpartition(":")
    return (Path(file), name) if file.lower().endswith(".py") else (Path(source), "")
