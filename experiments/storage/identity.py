"""The study id: a digest of the settings, data and code that determine a study's numbers."""

import hashlib
import json
import os
import platform
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np

from experiments.commands.result import Provenance
from experiments.config.loader import flatten_settings
from experiments.config.problem_schema import TuningConfig
from experiments.version import __version__
from tuner.runtime.build import (
    SOURCE_ROOT,
    BuildInfo,
    compute_source_digest,
    find_transitive_imports,
)

LIBRARIES = ("numpy", "numba", "llvmlite", "scipy", "deap")
# Modules that only render, store or schedule work, or read input that the id already covers.
NON_NUMERICAL_MODULES = (
    "experiments.config.presets",
    "experiments.files",
    "experiments.storage",
    "experiments.commands.base",
    "experiments.commands.registry",
    *(
        f"experiments.commands.{path.parent.name}.report"
        for path in SOURCE_ROOT.glob("experiments/commands/*/report.py")
    ),
    "experiments.config.user_modules",
    "experiments.views",
    "tuner.study.context",
    "tuner.runtime.build",
    "tuner.runtime.parallel.cluster",
    "tuner.runtime.deferred",
    "tuner.runtime.jit.cache",
    "tuner.runtime.parallel.serialization",
    "tuner.runtime.parallel.processes",
    "tuner.runtime.parallel.workers",
)
# These import every model's settings. A study that runs a model imports that model itself.
SHARED_CONFIG_MODULES = ("experiments.config.schema", "experiments.config.loader")


@cache
def get_current_build() -> BuildInfo:
    """Return a digest of all source code, the CPU type and the numerical libraries' versions."""
    return {
        "source": compute_source_digest(find_transitive_imports(["experiments.api"])),
        **_get_platform_info(),
    }


def find_numerical_modules(modules: Iterable[str]) -> list[str]:
    """Return the transitive imports of `modules` that can affect a study's numbers."""
    return find_transitive_imports(modules, NON_NUMERICAL_MODULES, SHARED_CONFIG_MODULES)


def build_provenance(
    template: Provenance, config: TuningConfig, options: Mapping[str, Any], modules: Iterable[str]
) -> Provenance:
    """Return `template` with the id and build of a study of `config` with `options`."""
    settings = config.model_dump(mode="json", exclude={"needs"})
    source_digest = _hash_numerical_source(tuple(modules))
    components = {"command": template.command, **settings, **options, "model": source_digest}
    identity = flatten_settings(json.loads(json.dumps(components)))
    build = {"source": source_digest, **_get_platform_info()}
    metadata = {"version": __version__, "seed": settings["simulation"]["seed"], "build": build}
    return template.model_copy(
        update={"id": _hash_identity(identity), "identity": identity, **metadata}
    )


def compute_family_id(record: Provenance) -> str:
    """Return the id that a study shares with its extensions, which differ only in length."""
    return _hash_identity(record.identity | {record.grows: None}) if record.grows else record.id


def is_extension_of(new: Provenance, old: Provenance) -> bool:
    """Return whether `new` is the study `old` with at least as many generations."""
    is_same_family = bool(new.grows) and compute_family_id(new) == compute_family_id(old)
    return is_same_family and new.identity[new.grows] >= old.identity[new.grows]


def find_differing_settings(records: list[Provenance]) -> dict[str, list[Any]]:
    """Return each setting that differs among `records`, with its value in each."""
    keys = dict.fromkeys(key for record in records for key in record.identity)
    values = {key: [record.identity.get(key) for record in records] for key in keys}
    return {key: row for key, row in values.items() if any(value != row[0] for value in row)}


@cache
def _hash_numerical_source(modules: tuple[str, ...]) -> str:
    return compute_source_digest(find_numerical_modules(modules))


@cache
def _get_platform_info() -> BuildInfo:
    """Return the CPU type and library versions. The SIMD extensions determine the rounding."""
    simd = np.show_config("dicts")["SIMD Extensions"]
    latest_extension = [*simd.get("baseline", []), *simd.get("found", [])][-1:]
    cpu = os.environ.get("NUMBA_CPU_NAME") or " ".join([platform.machine(), *latest_extension])
    return {"cpu": cpu, **{name: version(name) for name in LIBRARIES}}


def _hash_identity(identity: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:10]
