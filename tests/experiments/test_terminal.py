"""Progress lines, when stderr is not a terminal."""

from unittest import mock

import pytest

from experiments import terminal


def record_lines(capsys, updates):
    """Return the lines printed for (time, stage, fraction) updates."""
    with terminal.show_progress() as progress, mock.patch.object(terminal, "time") as clock:
        for seconds, stage, fraction in updates:
            clock.monotonic.return_value = seconds
            progress(stage, fraction, "")
    return capsys.readouterr().err.splitlines()


@pytest.mark.parametrize("compile_seconds", [0, 9, 300])
def test_time_estimate_excludes_compilation(capsys, compile_seconds):
    updates = [(compile_seconds + 2 * count, "Searching", count / 10) for count in range(1, 8)]
    assert record_lines(capsys, [(0, "Searching", 0), *updates]) == [
        "Searching",
        "Searching: 40%, about 12 s left.",
        "Searching: 70%, about 6 s left.",
    ]


def test_time_estimate_excludes_restored_work_and_earlier_stages(capsys):
    updates = [(0, "A", 0.5), (1, "A", 1), (50, "B", 0), (50, "B", 0.8), (58, "B", 0.8)]
    assert record_lines(capsys, [*updates, (60, "B", 0.9)]) == [
        "A",
        "B",
        "B: 90%, about 10 s left.",
    ]
