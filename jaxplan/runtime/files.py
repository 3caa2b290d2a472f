"""Writing a file atomically, so that an interruption never leaves a partial one."""

import contextlib
import os
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

from jaxplan.core.errors import InputError, as_path

_TEMPORARY_PREFIX = ".partial-"


def make_directory(path: Path) -> None:
    """Creates the directory `path` with its parents, or raises `InputError` if one is a file."""
    for ancestor in (path, *path.parents):
        if ancestor.exists() and not ancestor.is_dir():
            raise InputError(f"{ancestor} is a file, and a directory is required there.")
    path.mkdir(parents=True, exist_ok=True)


@contextlib.contextmanager
def write_atomically(target: Path, overwrite: bool = True) -> Iterator[Path]:
    """Yields a temporary path, which is renamed to `target` only if the `with` block completes."""
    make_directory(target.parent)
    # The random part keeps two processes that write one target from sharing a temporary file.
    temporary_path = target.with_name(f"{_TEMPORARY_PREFIX}{uuid.uuid4().hex[:8]}-{target.name}")
    try:
        yield temporary_path
        with temporary_path.open("r+b") as file:
            os.fsync(file.fileno())  # A network file system may report a full disk only now.
        check_output_path(target, overwrite)  # Another process may have created it meanwhile.
        temporary_path.replace(target)
    except OSError as error:
        if error.errno is None or error.filename not in (None, temporary_path, str(temporary_path)):
            raise
        # The message names the user's path instead of the temporary one.
        raise OSError(error.errno, os.strerror(error.errno), str(target)) from None
    finally:
        temporary_path.unlink(missing_ok=True)


def check_output_path(target: Path, overwrite: bool, inputs: Iterable[Path] = ()) -> None:
    """Raises `InputError` if `target` is among `inputs`, or exists and may not be overwritten."""
    resolved_target = as_path(target).resolve()
    if resolved_target.exists() and not resolved_target.is_file():
        raise InputError(f"{target} is a directory or a device. Give the name of a file.")
    if any(resolved_target.is_relative_to(as_path(path).resolve()) for path in inputs):
        raise InputError(f"{target} is an input of this command, or inside one. Write elsewhere.")
    if resolved_target.exists() and not overwrite:
        raise InputError(f"{target} already exists. Choose another name, or set overwrite.")


def write_new_file(target: Path, overwrite: bool) -> contextlib.AbstractContextManager[Path]:
    """Returns `write_atomically` for a user's path, after checking that it may be written."""
    check_output_path(target, overwrite)
    return write_atomically(as_path(target), overwrite)
