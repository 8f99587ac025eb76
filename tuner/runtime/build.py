"""Build identification by source digests. Results are bit-identical only within one build."""

import ast
import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.util import cache_from_source
from pathlib import Path
from typing import NamedTuple

# The version of each component that affects results. "source" is a digest of kftune's code.
type BuildInfo = dict[str, str]

SOURCE_ROOT = Path(__file__).parents[2]
PACKAGES = ("engagement", "experiments", "tuner")


class ModuleSummary(NamedTuple):
    """The digest of a module's code, and the dotted names that it imports from kftune."""

    digest: str
    imports: list[str]


def find_transitive_imports(
    modules: Iterable[str], excluded: tuple[str, ...] = (), stop_at: tuple[str, ...] = ()
) -> list[str]:
    """Return `modules` and every kftune module that they import, directly or indirectly.

    Modules and packages in `excluded` are skipped. A module in `stop_at` is included, but its
    imports are not followed.
    """
    visited, pending = set(), list(modules)
    excluded_prefixes = tuple(f"{name}." for name in excluded)
    while pending:
        module = pending.pop()
        if module not in visited and not f"{module}.".startswith(excluded_prefixes):
            visited.add(module)
            if module not in stop_at:
                pending += _find_direct_imports(module)
    return sorted(visited)


def compute_source_digest(modules: Iterable[str]) -> str:
    """Return a digest of the code of `modules`, ignoring comments, docstrings and formatting."""
    return _hash_bytes(" ".join(_load_summary(module).digest for module in modules).encode())


def format_build_differences(first: BuildInfo, second: BuildInfo) -> str:
    """List the components that differ between two builds. The result is empty if none do."""
    return ", ".join(
        f"{name} {first.get(name)} against {second.get(name)}"
        for name in first | second
        if first.get(name) != second.get(name)
    )


def summarize_module(source: bytes) -> ModuleSummary:
    """Parse `source`. The result is independent of the Python version."""
    tree = ast.parse(source)
    imports = {name for name in _iter_imported_names(tree) if name.partition(".")[0] in PACKAGES}
    return ModuleSummary(_hash_bytes(_serialize_ast(tree).encode()), sorted(imports))


def _serialize_ast(node: object) -> str:
    """Like `ast.dump`, but omit the empty fields, which differ between Python versions."""
    if isinstance(node, list):
        return f"[{','.join(_serialize_ast(part) for part in node if not _is_docstring(part))}]"
    if isinstance(node, ast.Constant):
        return f"Constant({node.value!a})"
    if not isinstance(node, ast.AST):
        return ascii(node)
    if isinstance(node, ast.JoinedStr):  # Some versions insert empty strings between its parts.
        return "f" + _serialize_ast(
            [part for part in node.values if getattr(part, "value", None) != ""]
        )
    fields = [
        (name, value)
        for name, value in ast.iter_fields(node)
        if value not in (None, []) and (name, value) != ("is_lazy", False)
    ]
    arguments = ",".join(f"{name}={_serialize_ast(value)}" for name, value in fields)
    return f"{type(node).__name__}({arguments})"


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _iter_imported_names(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    elif not isinstance(node, ast.expr):
        for child in ast.iter_child_nodes(node):
            yield from _iter_imported_names(child)


@cache
def _find_direct_imports(module: str) -> frozenset[str]:
    """Return the modules that `module` imports. In `from a import b`, b may not be a module."""
    names = _load_summary(module).imports
    return frozenset(name if _find_module_file(name) else name.rpartition(".")[0] for name in names)


@cache
def _load_summary(module: str) -> ModuleSummary:
    """Return the summary of `module`, cached beside its bytecode. Parsing takes about 1 ms."""
    if not (file := _find_module_file(module)):
        return ModuleSummary("", [])
    source = file.read_bytes()
    key = _hash_bytes(_read_own_source() + source)
    cache_path = Path(cache_from_source(str(file)).removesuffix("pyc") + "json")
    with suppress(OSError, ValueError, LookupError, TypeError):
        return ModuleSummary(*json.loads(cache_path.read_bytes())[key])
    summary = summarize_module(source)
    with suppress(OSError):
        cache_path.parent.mkdir(parents=True, exist_ok=True)
        cache_path.write_text(json.dumps({key: summary}), encoding="utf-8")
    return summary


@cache
def _find_module_file(module: str) -> Path | None:
    package, _, name = module.rpartition(".")
    return _list_package_modules(package).get(name)


@cache
def _list_package_modules(package: str) -> dict[str, Path]:
    """Map each module and subpackage of `package` to its file, with case-sensitive names."""
    if package and not ((file := _find_module_file(package)) and file.name == "__init__.py"):
        return {}
    directory = SOURCE_ROOT.joinpath(*package.split("."))
    paths = list(directory.iterdir()) if package else [SOURCE_ROOT / name for name in PACKAGES]
    files = {}
    for path in paths:
        if path.suffix == ".py":
            files[path.stem] = path
        elif not path.suffix and (path / "__init__.py").is_file():
            files[path.name] = path / "__init__.py"
    return files


@cache
def _read_own_source() -> bytes:
    return Path(__file__).read_bytes()


def _hash_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
