"""A path that cannot be read is reported as unreadable, never as missing."""

import errno
import os
from pathlib import Path

import pytest

from experiments.files import is_directory, is_file, list_directory, path_exists
from kftune import InputError, list_results


@pytest.fixture
def restricted_directory(monkeypatch):
    """A directory with mode 000. Its errors are simulated, since root ignores permissions."""
    directory = Path("restricted").absolute()
    (directory / "study").mkdir(parents=True)

    def deny_access(function, includes_directory):
        def call(path, *arguments, **keywords):
            target = Path(os.fsdecode(path)).absolute() if not isinstance(path, int) else Path()
            if directory in target.parents or (includes_directory and target == directory):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
            return function(path, *arguments, **keywords)

        return call

    monkeypatch.setattr(os, "stat", deny_access(os.stat, includes_directory=False))
    monkeypatch.setattr(os, "scandir", deny_access(os.scandir, includes_directory=True))
    return directory


@pytest.mark.parametrize(
    "command",
    [
        "tune restricted/study.toml",
        "tune restricted/problem.py",
        "report restricted/study",
        "report restricted",
        "list restricted",
        "list restricted/study",
        "simulate pn-30-nf2 --factors restricted/study",
        "simulate pn-30-nf2 --out restricted/study",
    ],
)
def test_each_command_reports_permission_denied(command, restricted_directory, run):
    status, _, message = run(*command.split())
    assert status == 2
    assert "cannot be read: Permission denied" in " ".join(message.split())


def test_list_results_has_a_row_for_an_unreadable_subdirectory(restricted_directory):
    (row,) = list_results(".").rows
    assert row["folder"] == "restricted"
    assert row["state"] == "unreadable: restricted: cannot be read: Permission denied"


@pytest.mark.parametrize("query", [path_exists, is_file, is_directory, list_directory])
def test_only_a_missing_path_is_reported_as_missing(query):
    Path("file").touch()
    Path("loop").symlink_to("loop")
    assert not query(Path("missing"))
    assert not query(Path("file/child"))
    with pytest.raises(InputError, match="loop: cannot be read"):
        query(Path("loop"))
