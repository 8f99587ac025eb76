"""The examples in the manual and in docstrings run, and print what they show.

A page's `python` and `sh` blocks run in order, on smaller presets. A `text` block directly after a
`python` block is its expected output.
"""

import configparser
import doctest
import importlib
import inspect
import re
import runpy
import shlex
from typing import Any
from unittest import mock

import nbformat
import pytest
from nbclient import NotebookClient
from typer.testing import CliRunner

import kftune
from engagement import bearings
from experiments.cli import app
from experiments.config import loader
from tests.support.helpers import ROOT
from tuner.methods import METHODS
from tuner.runtime.settings import set_dotted_keys

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(
    r"^```(python|sh)\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE
)
SMALL_STUDY_SETTINGS = {
    "ga.population": 4,
    "simulation.runs": 2,
    "simulation.time_step_s": 0.05,
    "validation.runs": 200,
    "scan.step_km": 5,
}
PUBLIC_MEMBERS = {
    name: getattr(module, name) for module in (kftune, bearings) for name in module.__all__
}
CLASSES_WITH_EXAMPLES = "Parameter Choice Covariance Problem KalmanProblem Innovations"


def read_text(path):
    return path.read_text(encoding="utf-8")


def find_modules_with_examples():
    paths = (
        path
        for package in ("engagement", "experiments", "kftune", "tuner")
        for path in (ROOT / package).rglob("*.py")
        if ">>> " in read_text(path)
    )
    return sorted(".".join(path.relative_to(ROOT).with_suffix("").parts) for path in paths)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(read_text(page))], ids=lambda page: page.name
)
def test_page_examples_run_and_print_the_documented_output(
    page, monkeypatch, capsys, stub_rendering
):
    namespace, read_preset = {}, loader.read_preset
    monkeypatch.setattr(
        loader,
        "read_preset",
        lambda name: set_dotted_keys(
            read_preset(name), {} if "lesson" in name else SMALL_STUDY_SETTINGS
        ),
    )
    with mock.patch.dict(METHODS):
        for example in EXAMPLE.finditer(read_text(page)):
            language, code, expected_output = example.groups()
            if language == "python":
                exec(compile(code, page.name, "exec"), namespace)
                output = capsys.readouterr().out
                if expected_output is not None:
                    assert output == expected_output
                continue
            for line in code.splitlines():
                program, *arguments = shlex.split(line)
                result = CliRunner().invoke(app, arguments, catch_exceptions=False)
                assert (program, result.exit_code) == ("kftune", 0), result.output


def test_readme_example_has_a_documented_output():
    ((language, _, expected_output),) = EXAMPLE.findall(read_text(ROOT / "README.md"))
    assert (language, bool(expected_output)) == ("python", True)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_and_images_resolve(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", read_text(page)):
        target = read_text(page.parent / path if path else page)
        headings = re.findall(r"^#+ (.*)", target, re.MULTILINE)
        anchors = [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
        assert not anchor or anchor in anchors, path
    for path in re.findall(r'<img src="(.*?)"', read_text(page)):
        assert (page.parent / path).is_file()


def test_readme_links_to_every_page():
    readme = read_text(ROOT / "README.md")
    assert [page.name for page in PAGES[1:] if f"](docs/{page.name})" not in readme] == []


def test_generated_pages_are_current():
    script = runpy.run_path(str(ROOT / "scripts" / "write_reference.py"))
    for path, render_page in script["PAGES"].items():
        assert read_text(path) == render_page()


@pytest.mark.parametrize(
    "name",
    [
        *CLASSES_WITH_EXAMPLES.split(),
        *(name for name, member in PUBLIC_MEMBERS.items() if inspect.isfunction(member)),
    ],
)
def test_public_callable_has_a_typed_signature_and_an_example(name):
    member = PUBLIC_MEMBERS[name]
    signature = inspect.signature(member)
    assert all(p.kind != p.VAR_KEYWORD for p in signature.parameters.values())
    assert signature.return_annotation not in (signature.empty, Any)
    assert doctest.DocTestParser().get_examples(member.__doc__)


@pytest.mark.slow
@pytest.mark.parametrize("module_name", find_modules_with_examples())
def test_docstring_examples_pass(module_name, stub_rendering):
    module = importlib.import_module(module_name)
    results = doctest.testmod(module, verbose=False)
    example_count = len(re.findall(r"^ *>>> ", inspect.getsource(module), re.MULTILINE))
    assert (results.failed, results.attempted) == (0, example_count)


def test_version_is_the_same_everywhere():
    setup = configparser.ConfigParser()
    setup.read_string(read_text(ROOT / "setup.cfg"))
    version = setup["metadata"]["version"]
    assert f"\nversion: {version}\n" in read_text(ROOT / "CITATION.cff")
    assert re.search(r"^## (.*)", read_text(ROOT / "CHANGELOG.md"), re.MULTILINE)[1] == version


@pytest.mark.slow
def test_notebook_runs_and_shows_tables_and_figures():
    notebook = NotebookClient(nbformat.read(ROOT / "docs" / "lesson.ipynb", 4)).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    displays = [output.get("data", {}) for output in outputs]
    pages = [data["text/html"] for data in displays if "text/html" in data]
    assert [("<table>" in page, "<img" in page) for page in pages] == [(True, True)] * 3
    assert sum("image/png" in data for data in displays) == 4
    printed = "".join(output.get("text", "") for output in outputs)
    assert all(value in printed for value in ("[30.75 39.44]", "4.09", "143 s", "is overconfident"))
