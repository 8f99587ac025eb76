"""Classification of source files as the user's, kftune's or an installed library's."""

import os
import site
import sysconfig
import traceback
from functools import cache

from tuner.runtime.build import PACKAGES, SOURCE_ROOT

_KFTUNE_PREFIXES = tuple(f"{SOURCE_ROOT / package}{os.sep}" for package in (*PACKAGES, "kftune"))


def is_user_module(module: object) -> bool:
    """Return whether `module` is Python source that is neither installed nor part of kftune."""
    namespace = getattr(module, "__dict__", {})  # Other attribute access would load a lazy module.
    return _is_user_file(str(namespace.get("__file__")))


def format_user_traceback(error: BaseException) -> str:
    """Format the traceback of `error` from the first user frame, omitting kftune's frames."""
    summary = traceback.TracebackException.from_exception(error)
    files = [frame.filename for frame in summary.stack]
    kftune_frames = [k for k, file in enumerate(files) if file.startswith(_KFTUNE_PREFIXES)]
    inner_frames = range(min(kftune_frames, default=0), len(files))
    user_frames = [k for k in inner_frames if _is_user_file(files[k])]
    # An installed function has no user frame, so start after kftune's last frame.
    first = user_frames[0] if user_frames else max(kftune_frames, default=0)
    summary.stack[:] = [
        frame for k, frame in enumerate(summary.stack) if k >= first and k not in kftune_frames
    ]
    return "".join(summary.format()).rstrip()


def is_library_file(path: str) -> bool:
    """Return whether `path` is part of Python, an installed package or kftune."""
    return path.startswith(("<frozen", *_KFTUNE_PREFIXES, *_get_library_directories()))


def _is_user_file(path: str) -> bool:
    return path.lower().endswith(".py") and not is_library_file(path)


@cache
def _get_library_directories() -> tuple[str, ...]:
    return sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()
