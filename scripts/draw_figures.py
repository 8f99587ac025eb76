"""Draw the manual's figures from its own examples: python scripts/draw_figures.py."""

import contextlib
import re
import tempfile
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from kftune import envelope, load_config

ROOT = Path(__file__).resolve().parent.parent
TRACK_STEPS = slice(0, 110)  # Around the gap in the README's example.


def run_first_example(page: str) -> dict[str, Any]:
    """Run a page's first `python` block in a temporary directory, and return its variables."""
    text, namespace = (ROOT / page).read_text(encoding="utf-8"), {}
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        exec(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], namespace)
    return namespace


def draw_track() -> Figure:
    """Plot the README's smoothed track, over few enough steps that its bands are visible."""
    track = run_first_example("README.md")["track"]
    figure = track.plot()
    for axes, values in zip(figure.axes, track.states[TRACK_STEPS].T, strict=True):
        margin = 0.4 * (values.max() - values.min())
        axes.set_xlim(TRACK_STEPS.start, TRACK_STEPS.stop)
        axes.set_ylim(values.min() - margin, values.max() + margin)
    return figure


if __name__ == "__main__":
    figures = {
        "track": draw_track(),
        "innovations": run_first_example("docs/kalman.md")["best"].plot("innovations"),
        "profile": run_first_example("docs/your-own-filter.md")["best"].plot("profile"),
        "envelope": envelope(load_config("dg-180-nf1")).plot(),
    }
    for name, figure in figures.items():
        figure.savefig(ROOT / "docs" / f"{name}.png", dpi=110)
