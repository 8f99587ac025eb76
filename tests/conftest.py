import sys

import pytest
from hypothesis import settings

from experiments import cli

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _change_to_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(monkeypatch, capsys):
    """Run the CLI in this process, and return its exit status, stdout and stderr."""

    def invoke(*arguments):
        monkeypatch.setenv("MPLBACKEND", "agg")  # As the command does, but undone afterwards.
        monkeypatch.setattr(sys, "argv", ["kftune", *arguments])
        with pytest.raises(SystemExit) as exit_info:
            cli.main()
        return exit_info.value.code, *capsys.readouterr()

    return invoke


@pytest.fixture
def stub_rendering(monkeypatch):
    """Stub figure rendering, which dominates the time of a small study that writes output."""
    monkeypatch.setattr(
        "experiments.views.rendering.render_chart",
        lambda chart, stamp, look: dict.fromkeys(("png", *look.formats), stamp.encode()),
    )
