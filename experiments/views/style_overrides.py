"""Adaptation of kftune's grid and series colours to a user's matplotlib style."""

from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.collections import Collection
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from experiments.views.style import TUNED_COLOR, UNTUNED_COLOR

LUMINANCE = np.array([0.299, 0.587, 0.114])
# These two colours have similar luminance, and must remain distinct.
GRAY_LEVELS = {TUNED_COLOR: 0.0, UNTUNED_COLOR: 0.55}
COLOR_PROPERTIES = {
    Line2D: ("color", "markerfacecolor", "markeredgecolor"),
    Collection: ("facecolor", "edgecolor"),
    Patch: ("facecolor", "edgecolor"),
}


def set_faint_grid_color() -> None:
    """Set a low-contrast grid colour, for a style that has no grid and so defines none."""
    foreground, background = to_rgba_array(
        [mpl.rcParams["text.color"], mpl.rcParams["axes.facecolor"]]
    )
    mpl.rc("grid", color=tuple(0.1 * foreground + 0.9 * background))


def apply_grayscale_style(figure: Figure) -> None:
    """Convert every colour to gray, if the active style's colour cycle is all gray."""
    cycle = to_rgba_array(mpl.rcParams["axes.prop_cycle"].by_key().get("color", ["k"]))
    if _is_chromatic(cycle).any():
        return
    for artist_type, properties in COLOR_PROPERTIES.items():
        artist: Any
        for artist in figure.findobj(artist_type):
            if isinstance(artist, Collection) and artist.get_array() is not None:
                artist.set_cmap("gray")
                continue
            for name in properties:
                colors = to_rgba_array(getattr(artist, f"get_{name}")())
                if _is_chromatic(colors).any():
                    grays = _convert_to_gray(colors)
                    artist.set(**{name: grays if artist_type is Collection else tuple(grays[0])})


def _is_chromatic(colors: np.ndarray) -> np.ndarray:
    return np.asarray(np.ptp(colors[:, :3], axis=1) > 0)


def _convert_to_gray(colors: np.ndarray) -> np.ndarray:
    levels = colors[:, :3] @ LUMINANCE
    for color, level in GRAY_LEVELS.items():
        levels[np.isclose(colors[:, :3], to_rgba_array(color)[:, :3]).all(axis=1)] = level
    return np.column_stack([levels, levels, levels, colors[:, 3]])
