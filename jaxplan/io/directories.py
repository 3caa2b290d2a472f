"""Listing the data files in and below a directory."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from jaxplan.core.errors import InputError, format_first_values
from jaxplan.io.run_directory import MANIFEST_NAME
from jaxplan.io.tables import sources

MOVE_SUFFIXES = (*sources.TEXT_SUFFIXES, *sources.WORKBOOK_SUFFIXES)
CHOICE_SUFFIXES = (*MOVE_SUFFIXES, *sources.PARQUET_SUFFIXES, ".json", ".mat")


class DirectoryListing(NamedTuple):
    """The files in and below a directory, in sorted order.

    Attributes:
        data_paths: The files to read.
        skipped_paths: The files that have another suffix, or that are the output of a run.
    """

    data_paths: list[Path]
    skipped_paths: list[Path]


def _walk_files(directory: Path) -> Iterator[Path]:
    """Yields the files below `directory`, except hidden files, READMEs and licenses.

    Unlike `Path.rglob`, this yields symbolic links to directories, and raises for an unreadable
    directory, so that no data is skipped silently.
    """
    try:
        paths = sorted(directory.iterdir())
    except OSError as error:
        raise InputError(f"{directory} cannot be read: {error.strerror}.") from None
    for path in paths:
        if path.name.startswith((".", "~$", "__MACOSX")):
            continue
        if path.is_dir() and not path.is_symlink():
            yield from _walk_files(path)
        elif path.stem.lower() not in ("readme", "license"):
            yield path


def list_data_files(directory: Path, suffixes: tuple[str, ...]) -> DirectoryListing:
    """Lists the data files below `directory` that have one of `suffixes`, and the other files."""
    paths = list(_walk_files(directory))
    # A BIDS data set has many other tables and sidecar files.
    if event_paths := [path for path in paths if path.match("sub-*_events.tsv")]:
        return DirectoryListing(event_paths, [])
    # A command's output directory may lie below its input, and the command must be resumable.
    output_directories = {path.parent for path in paths if path.name == MANIFEST_NAME} - {directory}
    skipped_paths = [
        path
        for path in paths
        if sources.get_format_suffix(path) not in suffixes
        or output_directories.intersection(path.parents)
    ]
    return DirectoryListing(sorted(set(paths) - set(skipped_paths)), skipped_paths)


def require_data_files(directory: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """Returns the files to read. Warns about skipped files, and raises if there are no others."""
    paths, skipped_paths = list_data_files(directory, suffixes)
    if not paths:
        raise InputError(
            f"{directory} has no {', '.join(suffixes)} file, and links to directories are not "
            "followed. For a directory of moves in Parquet, use stream_moves and its load."
        )
    if skipped_paths:
        names = [path.relative_to(directory) for path in skipped_paths]
        warnings.warn(
            f"In {directory}, these were not read: {format_first_values(names)}.", stacklevel=5
        )
    return paths
