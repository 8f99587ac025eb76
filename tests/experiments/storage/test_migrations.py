"""Results of earlier formats still load. The fixtures are never regenerated."""

import json
import shutil
from pathlib import Path

import pytest

from experiments.commands.result import FORMAT_VERSION
from kftune import InputError, load_result, report
from tests.support.helpers import FIXTURES

FINISHED = sorted(path.parent for path in FIXTURES.glob("format-*/*/result.json"))
UNFINISHED = sorted(path.parent for path in FIXTURES.glob("format-*/*/checkpoint.json"))


def get_fixture_id(directory):
    return str(directory.relative_to(FIXTURES))


def contains(actual, expected):
    if isinstance(expected, dict):
        return all(
            key in actual and contains(actual[key], value) for key, value in expected.items()
        )
    if isinstance(expected, list):
        return len(actual) == len(expected) and all(map(contains, actual, expected, strict=True))
    return actual == expected


def test_every_format_has_fixtures():
    expected_formats = {f"format-{number + 1}" for number in range(FORMAT_VERSION)}
    assert (
        {f.parent.name for f in FINISHED} == {f.parent.name for f in UNFINISHED} == expected_formats
    )


@pytest.mark.parametrize("directory", FINISHED, ids=get_fixture_id)
def test_a_stored_result_loads_every_field_and_plots(directory):
    result = load_result(directory)
    stored = json.loads((directory / "result.json").read_bytes())
    if validated := stored.pop("validated", None):  # Format 2's names for its spot checks.
        stored["checks"] = [validated]
    stored = json.loads(json.dumps(stored).replace('"witnesses"', '"checks"'))
    assert contains(json.loads(result.model_dump_json()), stored)
    assert result.plot().axes
    assert len(result.frame())


@pytest.mark.parametrize("directory", UNFINISHED, ids=get_fixture_id)
def test_a_stored_checkpoint_loads_every_field_and_plots(directory):
    unfinished = load_result(directory)
    (stored,) = json.loads((directory / "checkpoint.json").read_bytes())["pieces"].values()
    assert contains(json.loads(unfinished.searches[0].model_dump_json()), stored)
    finished = load_result(directory.parent / "tune")
    assert unfinished.searches[0].generations == finished.searches[0].generations[:2]
    assert "unfinished" in str(report(directory))
    assert unfinished.plot().axes


def test_format_1_is_migrated_to_the_defaults_that_it_ran_with():
    shutil.copytree(FIXTURES / "format-1" / "tune", "study")
    default_cost = load_result("study")
    assert (
        default_cost.config.search.final,
        default_cost.config.scan.repeats,
        default_cost.cost,
    ) == (False, 1, None)
    stored = json.loads(Path("study/result.json").read_bytes())
    stored["record"]["identity"]["cost.name"] = "worst"
    Path("study/result.json").write_text(json.dumps(stored), encoding="utf-8")
    custom_cost = load_result("study")
    assert (custom_cost.cost, custom_cost.config.needs) == ("worst", {"cost": "worst"})


@pytest.mark.parametrize(
    "name", ["tune/record.json", "tune/result.json", "unfinished/checkpoint.json"]
)
def test_a_newer_format_is_rejected(name):
    shutil.copytree(FIXTURES / "format-1", "old")
    path = Path("old", name)
    stored = json.loads(path.read_bytes())
    stored.get("record", stored)["format_version"] = FORMAT_VERSION + 1
    path.write_text(json.dumps(stored), encoding="utf-8")
    with pytest.raises(
        InputError, match=rf"{name} has format_version {FORMAT_VERSION + 1}.*Upgrade"
    ):
        load_result(path.parent)
