"""Detection of user modules that shadow kftune's top-level packages, whose names are common."""

import sys
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).parent.parent
PACKAGES = ("engagement", "experiments", "tuner")


def check_no_shadowed_packages() -> None:
    """Raise `ImportError` if another module shadows one of `PACKAGES`, without executing it."""
    for name in PACKAGES:
        path = _find_module_path(name)
        if path and path.resolve() != (ROOT / name).resolve():
            raise ImportError(
                f"{path} shadows the package `{name}`, which is part of kftune. "
                f"Rename yours, for example to my_{path.name}",
                name=name,
            )


def check_packages_on_import() -> None:
    """Check the packages, unless the command is starting: it reorders `sys.path`, then checks."""
    if not any(Path(program).stem in ("-m", "kftune") for program in sys.argv[:1]):
        check_no_shadowed_packages()


def _find_module_path(name: str) -> Path | None:
    """Return the directory or file that `import name` resolves to."""
    spec = getattr(sys.modules[name], "__spec__", None) if name in sys.modules else find_spec(name)
    if spec is None:
        return None
    return Path(next(iter(spec.submodule_search_locations or [str(spec.origin)])))
