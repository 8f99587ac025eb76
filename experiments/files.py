"""Atomic writes, and a manifest that keeps kftune from overwriting or deleting user files."""

import hashlib
import io
import os
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path

from tuner.runtime.errors import InputError

MANIFEST_FILENAME = ".kftune-written"  # A line for each file written: its SHA-256, then its name.
MAX_LISTED_CONFLICTS = 6

type Content = str | bytes | io.BufferedRandom


def validate_directory_path(out: str | PathLike[str]) -> Path:
    """Return `out` as a path. An empty string is rejected: it is usually an unset variable."""
    if not isinstance(out, str | PathLike) or not str(out).strip():
        raise InputError(f"{out!r:.60} is not a directory name. The working directory is '.'")
    return Path(out)


def path_exists(path: Path) -> bool:
    """Like `Path.exists`, but a path that cannot be inspected raises `InputError`."""
    return bool(_read_mode(path))


def is_file(path: Path) -> bool:
    """Like `Path.is_file`, but a path that cannot be inspected raises `InputError`."""
    return stat.S_ISREG(_read_mode(path))


def is_directory(path: Path) -> bool:
    """Like `Path.is_dir`, but a path that cannot be inspected raises `InputError`."""
    return stat.S_ISDIR(_read_mode(path))


def list_directory(directory: Path, prefix: str = "") -> list[Path]:
    """Return the sorted entries of `directory` whose names start with `prefix`.

    A missing directory has none. An unreadable one raises `InputError`, which `Path.glob` hides.
    """
    with _handle_read_errors(directory):
        return sorted(path for path in directory.iterdir() if path.name.startswith(prefix))
    return []


def _read_mode(path: Path) -> int:
    """Return the `st_mode` of `path`, or 0 if it does not exist."""
    with _handle_read_errors(path), suppress(ValueError):  # `path` contains a null byte.
        return path.stat().st_mode
    return 0


@contextmanager
def _handle_read_errors(path: Path) -> Iterator[None]:
    """Suppress the errors that mean `path` is missing, and convert the others to `InputError`."""
    try:
        with suppress(FileNotFoundError, NotADirectoryError):
            yield
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None


@contextmanager
def translate_os_errors(path: Path, verb: str = "written") -> Iterator[None]:
    """Convert an `OSError` into an `InputError` that names `path` and suggests a fix."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"{path}: cannot be {verb}: {error.strerror or error}. Close any program that has it "
            "open, check the disk, or choose another directory; then run the command again"
        ) from None


def write_atomically(path: Path, content: Content, *, durable: bool = False) -> None:
    """Write to a temporary file, then rename it. With `durable`, also `fsync` it first."""
    temporary = path.with_name(f".{path.name}.part")
    try:
        with translate_os_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with temporary.open("wb") as file:
                shutil.copyfileobj(_open_content(content), file)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            temporary.replace(path)
    finally:
        with suppress(OSError):
            temporary.unlink()


class ManagedDirectory:
    """A directory in which kftune replaces, moves or deletes only its own unmodified files.

    Any other file is preserved: a write that conflicts with `a.tex` goes to `a.new.tex`.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.written_names: list[str] = []
        self._conflicts: dict[str, str] = {}  # Preserved file name -> name written instead.
        self._manifest: set[tuple[str, ...]] = set()
        with (
            translate_os_errors(directory / MANIFEST_FILENAME, "read"),
            suppress(FileNotFoundError),
        ):
            lines = (
                (directory / MANIFEST_FILENAME)
                .read_text(encoding="utf-8", errors="replace")
                .splitlines()
            )
            self._manifest = {tuple(line.split(" ", 1)) for line in lines if " " in line}

    def write(self, name: str, content: Content) -> None:
        """Write the file `name`, which is relative to the directory."""
        digest, target_name = (
            hashlib.file_digest(_open_content(content), "sha256").hexdigest(),
            name,
        )
        while (existing_digest := self._hash_file(target_name)) not in (
            None,
            digest,
        ) and not self._is_managed(target_name):
            stem, suffix = target_name.rsplit(".", 1)
            target_name = self._conflicts[name] = f"{stem}.new.{suffix}"
        self.written_names.append(target_name)
        if (
            digest,
            target_name,
        ) not in self._manifest:  # Recorded first, so a crash cannot orphan it.
            with translate_os_errors(self.directory / MANIFEST_FILENAME):
                self.directory.mkdir(parents=True, exist_ok=True)
                with (self.directory / MANIFEST_FILENAME).open("a", encoding="utf-8") as file:
                    file.write(f"{digest} {target_name}\n")
            self._manifest.add((digest, target_name))
        if existing_digest != digest:
            write_atomically(self.directory / target_name, content)

    def write_chunks(self, name: str, chunks: Iterable[bytes]) -> None:
        """Like `write`, for content that is too large to hold in memory."""
        with (
            translate_os_errors(self.directory / name),
            tempfile.TemporaryFile(dir=self.directory) as spool,
        ):
            spool.writelines(chunks)
            self.write(name, spool)

    def remove_stale_files(
        self, backup: ManagedDirectory | None = None, *, exclude_prefix: str = ""
    ) -> None:
        """Remove the unmodified files that kftune wrote earlier but this instance did not.

        They are first copied to `backup`, if given. Names that start with `exclude_prefix` remain.
        """
        for name in sorted({name for _, name in self._manifest}.difference(self.written_names)):
            path = self.directory / name
            if exclude_prefix and name.startswith(exclude_prefix):
                continue
            if self._is_managed(name):
                with translate_os_errors(path, "moved" if backup else "removed"):
                    if backup:
                        backup.write(name, path.read_bytes())
                    path.unlink()
            elif path_exists(path):
                self._conflicts.setdefault(name, "")

    @property
    def conflict_messages(self) -> list[str]:
        """A line for each preserved file, with the location of its replacement."""
        lines = [
            f"Kept {self.directory / name}, which was changed or is not kftune's."
            + (f" The new one is {self.directory / new_name}." if new_name else "")
            for name, new_name in self._conflicts.items()
        ]
        unlisted_count = len(lines) - MAX_LISTED_CONFLICTS
        overflow_line = f"Kept {unlisted_count} more in {self.directory}. New ones are *.new.*"
        return (
            [*lines[:MAX_LISTED_CONFLICTS], overflow_line]
            if len(lines) > MAX_LISTED_CONFLICTS
            else lines
        )

    def _is_managed(self, name: str) -> bool:
        is_inside = (self.directory / name).resolve().is_relative_to(self.directory.resolve())
        return is_inside and (self._hash_file(name), name) in self._manifest

    def _hash_file(self, name: str) -> str | None:
        """Return the file's SHA-256, None if it is missing, or "" for a symlink or directory."""
        path = self.directory / name
        with translate_os_errors(path, "read"):
            if path.is_symlink() or is_directory(path):
                return ""
            if not path_exists(path):
                return None
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()


def _open_content(content: Content) -> io.BufferedIOBase:
    """Return a binary stream at the start of `content`."""
    if isinstance(content, str | bytes):
        return io.BytesIO(content.encode() if isinstance(content, str) else content)
    content.seek(0)
    return content
