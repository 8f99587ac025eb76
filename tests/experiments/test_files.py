"""kftune replaces or deletes only the files that it wrote and that are unmodified."""

import shutil
from pathlib import Path

import pytest

from experiments.files import ManagedDirectory
from kftune import InputError, list_results, load_config, report, simulate, tune
from tests.support.helpers import (
    FIXTURES,
    QUADRATIC_PROBLEM,
    load_small_config,
    read_directory_files,
    run_until_interrupted,
)

pytestmark = pytest.mark.usefixtures("stub_rendering")


def write_text(name, text="mine"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text, encoding="utf-8")


def read_text(name):
    return Path(name).read_text(encoding="utf-8")


@pytest.fixture
def two_results():
    tune(load_small_config(), out="a")
    tune(load_small_config(simulation__seed=1), out="b")


def test_a_directory_with_conflicting_files_is_rejected(two_results):
    write_text("config.toml")
    with pytest.raises(InputError, match=r"config\.toml that would be lost"):
        tune(load_small_config(), out=".")
    Path("paper/figures").mkdir(parents=True)
    for study in (lambda: report("a", out="b"), lambda: tune(load_small_config(), out="paper")):
        with pytest.raises(InputError, match="Choose another directory"):
            study()
    with pytest.raises(InputError, match="figures that would be lost"):
        report("a", out="paper")


def test_a_report_replaces_only_the_previous_reports_files(two_results):
    report("a", "b", out="paper")
    for name in ("tables/headlines.xlsx", "figures/mine.png", "tables/settings.tex"):
        write_text(f"paper/{name}")
    second_report = report("a", out="paper")
    remaining_names = {path.name for path in Path("paper/tables").iterdir()}
    assert {"headlines.xlsx", "settings.tex", "validation.csv"} <= remaining_names
    assert not {"headlines.csv", "settings.csv"} & remaining_names
    assert read_text("paper/figures/mine.png") == "mine"
    assert second_report.kept == [
        "Kept paper/tables/settings.tex, which was changed or is not kftune's."
    ]


def test_an_edited_table_is_preserved_and_the_new_file_is_reported(two_results, run):
    original = read_text("a/tables/validation.tex")
    write_text("a/tables/validation.tex")
    for _ in range(2):
        assert "The new one is a/tables/validation.new.tex" in run("report", "a")[1]
    assert read_text("a/tables/validation.tex") == "mine"
    assert read_text("a/tables/validation.new.tex") == original
    assert len(list(Path("a/tables").glob("*.new.*"))) == 1


def test_a_user_config_is_not_overwritten_when_only_a_record_exists():
    run_until_interrupted(load_small_config(), fraction=0)
    assert {path.name for path in read_directory_files("study")} == {"record.json"}
    write_text("study/config.toml")
    with pytest.raises(InputError, match=r"config\.toml that would be lost"):
        tune(load_small_config(simulation__seed=1), out="study")
    Path("study/config.toml").unlink()
    assert tune(load_small_config(simulation__seed=1), out="study").record.seed == 1


def test_a_config_saved_during_a_study_is_preserved():
    run_until_interrupted(load_small_config())
    write_text("study/config.toml")
    assert "config.new.toml" in tune(load_small_config(), out="study").kept[0]
    assert (read_text("study/config.toml"), load_config("study/config.new.toml")) == (
        "mine",
        load_small_config(),
    )


def test_extending_a_search_archives_only_unmodified_files():
    tune(load_small_config(), out="study")
    write_text("study/tables/validation.md")
    write_text("study/notes.txt")
    tune(load_small_config(ga__generations=5), out="study")
    assert read_text("study/tables/validation.md") == read_text("study/notes.txt") == "mine"
    assert Path("study/earlier/generations-4/tables/validation.csv").exists()


def test_a_directory_without_a_manifest_keeps_its_modified_files():
    shutil.copytree(FIXTURES / "format-1" / "tune", "old")
    write_text("old/tables/validation.tex")
    before = read_directory_files("old")
    report("old", out="old")
    assert read_directory_files("old").items() >= before.items()
    assert Path("old/tables/validation.new.tex").exists()


@pytest.mark.parametrize("out", ["", "  "])
def test_an_empty_output_directory_is_rejected(out, run):
    status, _, stderr = run("simulate", "pn-30-nf4", "--out", out)
    assert (status, "not a directory name" in stderr) == (2, True)
    assert not list(Path().iterdir())


def test_a_managed_directory_ignores_symlinks_and_paths_outside_it():
    ManagedDirectory(Path("managed")).write("../outside.txt", "ours")
    ManagedDirectory(Path("managed")).remove_stale_files()
    assert read_text("outside.txt") == "ours"
    Path("managed/link.txt").symlink_to("../outside.txt")
    ManagedDirectory(Path("managed")).write("link.txt", "new")
    assert Path("managed/link.txt").is_symlink()
    assert (read_text("outside.txt"), read_text("managed/link.new.txt")) == ("ours", "new")


def test_list_results_has_the_case_changes_headline_and_state(run):
    best = tune(load_small_config(), out="results/a")
    run_until_interrupted(load_small_config("dg-180-nf2"), out="results/b")
    tune(QUADRATIC_PROBLEM, out="results/c")
    simulate(load_config("pn-30-nf2", {"guidance.navigation_constant": 4}), out="results/d")
    write_text("results/e/record.json", "{")
    a, b, c, d, e = sorted(list_results().rows, key=lambda row: row["folder"])
    assert (a["state"], a["headline"]["gain_m"]) == ("finished", best.validation.gain_m)
    assert (b["case"], b["state"]) == ("dg-180-nf2", "unfinished")
    assert (c["case"], c["changed"]) == ("compute_quadratic_cost", {})
    assert (d["case"], d["changed"]) == ("pn-30-nf2", {"guidance.navigation_constant": 4})
    assert e["state"].startswith("unreadable")
    assert "5 results in results" in run("list")[1]
