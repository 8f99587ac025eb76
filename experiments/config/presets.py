"""The presets that ship with the package."""

from difflib import get_close_matches
from pathlib import Path

from tuner.runtime.errors import InputError

# Located by path, and has no __init__.py, so that it cannot shadow a user's `configs`.
PRESET_DIRECTORY = Path(__file__).parents[2] / "configs"


def configs(name: str | None = None) -> dict[str, str]:
    """Return the TOML text of the presets.

    Parameters
    ----------
    name : str, optional
        A single preset to return. The default is all of them.

    Returns
    -------
    dict
        TOML text by preset name.

    Raises
    ------
    InputError
        If there is no preset `name`.

    >>> configs("pn-30-nf2")["pn-30-nf2"].splitlines()[2]
    '[scenario]'
    """
    # The pattern skips editor lock files and macOS metadata files.
    texts = {
        path.stem: path.read_text(encoding="utf-8")
        for path in sorted(PRESET_DIRECTORY.glob("[!.#]*.toml"))
    }
    if name is None:
        return texts
    if name not in texts:
        matches = get_close_matches(name, texts, 1)
        hint = f"Did you mean {matches[0]}?" if matches else f"The presets are {', '.join(texts)}."
        raise InputError(f"{name}: there is no such file or preset. {hint}")
    return {name: texts[name]}
