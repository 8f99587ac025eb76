"""Migration of stored JSON from every earlier format version."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from experiments.commands.result import FORMAT_VERSION
from experiments.files import MANIFEST_FILENAME, path_exists
from tuner.runtime.errors import InputError

_MISS_FIELD_NAMES = {
    "baseline_mean": "untuned_mean_m",
    "tuned_mean": "tuned_mean_m",
    "gain": "gain_m",
    "baseline_not_finite": "untuned_not_finite",
}


def check_version(path: Path, version: int) -> None:
    """Raise `InputError` if `version` is newer than `FORMAT_VERSION`."""
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format_version {version}, and this kftune reads up to {FORMAT_VERSION}. "
            "Upgrade kftune to open it"
        )


def has_report_marker(directory: Path) -> bool:
    """Return whether `report` has written to `directory`. Format 1 had no manifest."""
    return path_exists(directory / MANIFEST_FILENAME) or path_exists(directory / ".kftune-report")


def migrate_record(path: Path, stored: dict[str, Any]) -> dict[str, Any]:
    """Return a stored record in the current format, keeping its `format_version`."""
    check_version(path, stored["format_version"])
    return {"kind": stored["command"]} | stored


def migrate_result(path: Path, stored: dict[str, Any]) -> dict[str, Any]:
    """Return a stored result in the current format."""
    record = stored["record"] = migrate_record(path, stored["record"])
    if record["format_version"] == 1:
        config = stored.get("config", {})
        if "scan" in config:  # Its defaults were the paper's procedures.
            config["search"]["final"], config["scan"]["repeats"] = False, 1
        if name := record["identity"].get("cost.name"):
            stored["cost"], config["needs"] = name, {"cost": name}
        stored["swept_kind"] = stored.get("swept")
        _upgrade_tracks_from_1(stored)
        _upgrade_scans_from_1(stored)
    if record["format_version"] <= 2:
        _upgrade_from_2(stored)
        if "scan" in stored.get("config", {}):  # These formats used only double precision.
            stored["config"]["search"]["single_precision"] = False
    return stored


def migrate_checkpoint_entries(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Return a stored checkpoint's entries in the current format."""
    if checkpoint["format_version"] <= 2:
        _upgrade_from_2(checkpoint["pieces"])
    return dict(checkpoint["pieces"])


def _upgrade_from_2(node: Any) -> None:
    """Recursively convert the engagement-specific tuning types of formats 1 and 2."""
    for child in node.values() if isinstance(node, dict) else node:
        if isinstance(child, dict) or (isinstance(child, list) and not _is_flat_list(child)):
            _upgrade_from_2(child)
    if not isinstance(node, dict):
        return
    if "untuned_hit_share" in node:
        node |= {new: node[old] for new, old in _MISS_FIELD_NAMES.items()}
        node["gain_ci"] = None if None in node["gain_ci_m"] else node["gain_ci_m"]
    if "witnesses" in node and "settings" in node:
        node["checks"] = node.pop("witnesses")
    if "validation" in node and "factors" in node:
        node["parameters"] = {
            f"{name}_{half}": value
            for name, values in node["factors"].items()
            for half, value in zip(("first", "second"), values, strict=True)
        }
        node["validation"]["on_cost"] = node.get("cost_validation")
    if "trials" in node and "searches" in node:
        _upgrade_tuning_from_2(node)


def _upgrade_tuning_from_2(stored: dict[str, Any]) -> None:
    validated = stored.pop("validated", None)
    stored["checks"] = [validated] if validated else []
    if "factors" in stored:
        factor = {"low": 0.8, "high": 1.2, "baseline": 1.0}
        stored["ranges"] = dict.fromkeys(stored["parameters"], factor)
        return
    stored["name"] = stored["cost"]
    stored["validation"]["measures"] = {
        name: {"baseline": baseline, "tuned": tuned}
        for name, (baseline, tuned) in stored["measures"].items()
    }


def _is_flat_list(values: list[Any]) -> bool:
    return not values or not isinstance(values[0], dict | list)


def _upgrade_tracks_from_1(stored: dict[str, Any]) -> None:
    """Mark each track's Cramér-Rao bound as excluding process noise, as it did in format 1."""
    lesson_tracks = (stored.get("lesson") or {}).get("tracks", {}).values()
    for track in [stored] if stored["record"]["kind"] == "track" else lesson_tracks:
        track["bound_has_process_noise"] = False


def _upgrade_scans_from_1(stored: dict[str, Any]) -> None:
    """Pair each scan with one winner, for independent pairs. Format 1 scanned every winner."""
    for case in (stored.get("paper") or {}).get("cases", {}).values():
        if scans := case["scans"]:
            pair_count = min(len(scans["min_km"]), len(case["trials"]))
            scans["tuned_sets"] = list(range(1, pair_count + 1))


@contextmanager
def translate_read_errors(path: Path, recovery_hint: str = "") -> Iterator[None]:
    """Convert any error in reading or decoding `path` into an `InputError` that names it."""
    try:
        yield
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    except ValidationError as failure:
        first_error = failure.errors()[0]
        cause = f"{'.'.join(map(str, first_error['loc']))}: {first_error['msg']}".removeprefix(": ")
        raise InputError(f"{path} is damaged ({cause}). {recovery_hint}".strip()) from None
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        cause = f"no {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(f"{path} is damaged ({cause}). {recovery_hint}".strip()) from None
