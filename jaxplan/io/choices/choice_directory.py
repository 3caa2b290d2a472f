"""Joining a directory's files of choices, and reading participants and runs from their paths."""

import re
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from jaxplan.core.columns import make_unique_name
from jaxplan.core.errors import InputError
from jaxplan.io.directories import CHOICE_SUFFIXES, require_data_files
from jaxplan.io.tables import sources
from jaxplan.io.tables.cells import CellTable, TableFinder, read_cells
from jaxplan.io.tables.sources import Origin
from jaxplan.io.tables.values import convert_to_text, normalize_name

# Each pattern captures a column's value from a path such as `sub-01_ses-pre_run-2` or `s01_block3`.
_PATH_FIELD_PATTERNS = {
    "session": r"(?i)(?<![a-z])(?:ses-(?=\w)|(?:ses|sess|session|day|visit)[-_ ]?(?=\d))([^\W_]+)",
    "run": r"(?i)(?<![a-z])(?:run|block)[-_ ]?(\d+)",
    "task": r"(?<![a-z])task-([^\W_]+)",
}
_BIDS_SUBJECT_PATTERN = r"(?<![a-z])(sub-[^\W_]+)"
# Shorter files may be identical by chance, so they are not rejected as copies.
_MIN_COPY_ROW_COUNT = 20


class DirectoryTable(NamedTuple):
    """The concatenated tables of a directory.

    Attributes:
        cells: The cells as text, empty where a file lacks the column.
        origin: The directory, with the origin of each file in `parts`.
        paths: The path of each row's file, relative to the directory and without its suffix.
    """

    cells: pd.DataFrame
    origin: Origin
    paths: pd.Series


def _read_choice_file(path: Path, directory: Path, find_table: TableFinder) -> CellTable:
    """Reads the file `path` as text. Its errors suggest moving it out of `directory`."""
    try:
        table = read_cells(path, find_table)
    except InputError as error:
        raise InputError(f"{error} If it holds no choices, move it out of {directory}.") from None
    if table.cells.empty:
        raise InputError(f"{table.origin} has no trials. Move it out of {directory}.")
    return table._replace(cells=table.cells.apply(convert_to_text))


def _unify_column_names(cells: pd.DataFrame, first_spellings: dict[str, str]) -> pd.DataFrame:
    """Renames columns as earlier files spell them, so that `Choice` is joined with `choice`.

    Args:
        cells: One file's cells. They are unchanged if two columns have the same normalized name.
        first_spellings: The first spelling of each normalized name. New names are added to it.
    """
    if len(set(map(normalize_name, cells))) < cells.shape[1]:
        return cells
    return cells.rename(columns=lambda name: first_spellings.setdefault(normalize_name(name), name))


def read_choice_directory(directory: Path, find_table: TableFinder) -> DirectoryTable:
    """Reads and concatenates the files of `directory`, locating each header with `find_table`."""
    tables = []
    origins = []
    relative_paths = []
    first_spellings: dict[str, str] = {}
    path_by_hash: dict[bytes, Path] = {}
    for path in require_data_files(directory, CHOICE_SUFFIXES):
        table = _read_choice_file(path, directory, find_table)
        content_hash = pd.util.hash_pandas_object(table.cells, index=False).to_numpy().tobytes()
        original_path = path_by_hash.setdefault(content_hash, path)
        if original_path != path and len(table.cells) >= _MIN_COPY_ROW_COUNT:
            raise InputError(f"{path} is a copy of {original_path}. Remove one of the files.")
        uncompressed_path = sources.strip_gzip_suffix(path)
        relative_path = uncompressed_path.relative_to(directory).with_suffix("").as_posix()
        if relative_path in relative_paths:
            raise InputError(
                f"{directory} has '{relative_path}' in two formats. Keep one of the files."
            )
        tables.append(_unify_column_names(table.cells, first_spellings))
        origins.append(table.origin)
        relative_paths.append(relative_path)
    cells, origin = sources.join_tables(str(directory), tables, origins)
    row_counts = [len(file_cells) for file_cells in tables]
    paths = pd.Series(relative_paths).repeat(row_counts).set_axis(cells.index)
    return DirectoryTable(cells.fillna(""), origin, paths)


def _parse_participants(origin: Origin, paths: pd.Series) -> pd.Series:
    """Returns the participant id in each of the distinct `paths`."""
    bids_subjects = paths.str.extract(_BIDS_SUBJECT_PATTERN, expand=False)
    if bids_subjects.notna().all():
        return bids_subjects
    # The id is what remains of a path without its session, run and task.
    for pattern in _PATH_FIELD_PATTERNS.values():
        paths = paths.str.replace(pattern, "", regex=True)
    path_parts = paths.str.rpartition("/").set_axis(["parent", "separator", "stem"], axis=1)
    parents = path_parts["parent"].str.strip("/-_ ")
    stems = path_parts["stem"].str.strip("-_ ")
    if stems.nunique() == 1 and parents.nunique() > 1:
        return parents
    participants = (parents + "/" + stems).str.strip("/").replace("", Path(origin.name).name)
    # As in `p01/1` and `p02/1`.
    has_repeated_stems = participants.nunique() > stems.nunique()
    # As in `p01_pre` and `p01_post`.
    prefixes = participants.drop_duplicates().str.extract(r"^(\D*\d+)[-_ ]", expand=False).dropna()
    has_repeated_prefixes = 1 < prefixes.nunique() <= len(prefixes) / 2
    if has_repeated_stems or has_repeated_prefixes:
        raise InputError(
            f"{origin} has no participant column, and its file names may give several files to "
            "one participant. Pass participant='file' if each file is one participant, or "
            "participant='directory' with block='file'. Or name the files as in s01_run2.csv."
        )
    return participants


def add_path_columns(
    cells: pd.DataFrame, origin: Origin, paths: pd.Series, needs_participant: bool
) -> pd.DataFrame:
    """Adds the columns that can be parsed from file paths, unless `cells` has them already.

    Args:
        cells: The table as text.
        origin: The table's origin. For a directory, the columns `file` and `directory` are added.
        paths: The relative path of each row's file, without its suffix.
        needs_participant: Whether to add the column `participant`.
    """
    # Each field is parsed once per file, into a Series that maps a path to its value.
    distinct_paths = paths.drop_duplicates()
    distinct_paths = distinct_paths.set_axis(distinct_paths.to_numpy())
    fields = {
        name: distinct_paths.str.extract(pattern, expand=False)
        for name, pattern in _PATH_FIELD_PATTERNS.items()
    }
    if needs_participant:
        fields["participant"] = _parse_participants(origin, distinct_paths)
    if origin.parts:
        fields[make_unique_name("file", cells.columns)] = distinct_paths
        fields["directory"] = distinct_paths.str.extract(r"^([^/]+)/", expand=False)
    existing_names = set(map(normalize_name, cells))
    new_columns = {
        name: paths.map(value_by_path.fillna("none")).astype("str")
        for name, value_by_path in fields.items()
        if normalize_name(name) not in existing_names and value_by_path.notna().any()
    }
    return cells.assign(**new_columns)


def has_bids_name(path: Path) -> bool:
    """Returns whether the name of `path` contains a participant, as `sub-01_events.tsv` does."""
    return bool(re.search(_BIDS_SUBJECT_PATTERN, path.name))
