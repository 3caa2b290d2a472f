"""Reading a directory of move files, so that each move is read exactly once."""

import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from jaxplan.core.errors import InputError
from jaxplan.io.directories import MOVE_SUFFIXES, require_data_files
from jaxplan.io.moves.fold_files import NumberedFiles, equals_file_number, join_fold_files
from jaxplan.io.moves.move_cells import MoveFile, read_move_file
from jaxplan.io.tables import sources

# Two rows that agree in these columns are considered the same move.
_IDENTITY_COLUMNS = ["black", "white", "move", "response_time"]


def _get_stem(path: Path) -> str:
    """Returns the file name without its format suffix or `.gz`."""
    return sources.strip_gzip_suffix(path).stem


def _hash_moves(table: pd.DataFrame) -> pd.Series:
    """Returns a hash of the `_IDENTITY_COLUMNS` in each row of `table`."""
    return pd.util.hash_pandas_object(table.reindex(columns=_IDENTITY_COLUMNS), index=False)


def _assign_folds(
    path: Path, table: pd.DataFrame, fold_tables: dict[Path, pd.DataFrame]
) -> pd.DataFrame:
    """Adds a `fold` column to the `table` of a `data.csv`, from the numbered files beside it.

    Args:
        path: The path of the `data.csv`.
        table: Its moves.
        fold_tables: The moves of `1.csv`, `2.csv` and so on, all of which must be in `table`.
    """
    hashes = _hash_moves(table).reset_index(drop=True)
    fold = np.full(len(table), -1)
    for fold_path, fold_table in fold_tables.items():
        fold_hashes = _hash_moves(fold_table)
        is_in_table = fold_hashes.isin(hashes)
        if not is_in_table.all():
            raise InputError(
                f"{fold_path}, line {is_in_table.idxmin()}: this move is not in {path.name}. The "
                "numbered files beside that file must contain only copies of its moves."
            )
        # Among identical rows, each fold is assigned as many as its file contains.
        unassigned_hashes = hashes[fold < 0]
        occurrence_index = unassigned_hashes.groupby(unassigned_hashes).cumcount()
        is_in_fold = occurrence_index < unassigned_hashes.map(fold_hashes.value_counts())
        fold[np.flatnonzero(fold < 0)[is_in_fold]] = int(_get_stem(fold_path))
    if "fold" in table:
        return table
    is_participant_the_fold = len(fold_tables) > 1 and all(
        equals_file_number(fold_table, "participant", fold_path)
        for fold_path, fold_table in fold_tables.items()
    )
    if is_participant_the_fold:
        # The lab's sixth column is the fold here, and the directory name is the participant id.
        participant_id = path.resolve().parent.name
        table = table.assign(participant=pd.Categorical([participant_id] * len(table)))
    return table.assign(fold=fold)


def _merge_fold_copies(files: dict[Path, MoveFile]) -> dict[Path, MoveFile]:
    """Removes the numbered files beside each `data.csv`, after assigning its folds from them."""
    numbered_paths: dict[Path, list[Path]] = {}
    for path in files:
        if _get_stem(path).isdecimal():
            numbered_paths.setdefault(path.parent, []).append(path)
    merged_files = dict(files)
    for path, file in files.items():
        if _get_stem(path).lower() == "data" and path.parent in numbered_paths:
            fold_tables = {
                fold_path: merged_files.pop(fold_path).table
                for fold_path in numbered_paths.pop(path.parent)
            }
            merged_files[path] = file._replace(table=_assign_folds(path, file.table, fold_tables))
    return merged_files


def _get_study_name(directory: Path, path: Path) -> str:
    """Returns the name of the study in `path`: its path below `directory`, without a suffix."""
    if path.name == "data.folds" and path.parent == directory:
        return directory.resolve().name
    relative_path = sources.strip_gzip_suffix(path).relative_to(directory)
    return relative_path.with_suffix("").as_posix().removesuffix("/data")


def _report_duplicate_file(file: MoveFile, original: MoveFile) -> None:
    """Raises if `file` is an exact copy of `original`, and warns if other columns differ."""
    message = f"{file.origin} has the same moves as {original.origin}"
    if file.table.reset_index(drop=True).equals(original.table.reset_index(drop=True)):
        raise InputError(f"{message}, so its games are duplicated. Remove one of the files.")
    warnings.warn(f"{message}, and both are included.", stacklevel=5)


def read_directory(
    directory: Path,
    reserved_names: tuple[str, ...],
    validate: Callable[[MoveFile], MoveFile],
    numbered_files: NumberedFiles | None,
) -> dict[str, MoveFile]:
    """Returns the moves of each study in or below `directory`, keyed by name in sorted order.

    Args:
        directory: The directory to read.
        reserved_names: Names that a column without a role cannot keep.
        validate: Applied to each file, before the files of a study's folds are joined.
        numbered_files: How to interpret files such as `1.csv` that have no `data.csv` beside them.
    """
    files = {}
    for path in require_data_files(directory, MOVE_SUFFIXES):
        try:
            files[path] = read_move_file(path, reserved_names)
        except InputError as error:
            raise InputError(
                f"{error} If it contains no moves, move it out of the directory."
            ) from None
    files = _merge_fold_copies(files)
    files = {path: validate(file) for path, file in files.items()}
    files = join_fold_files(directory, files, numbered_files)

    studies: dict[str, MoveFile] = {}
    path_by_hash: dict[int, Path] = {}
    for path, file in files.items():
        name = _get_study_name(directory, path)
        if name in studies:
            raise InputError(
                f"{directory} has two files for '{name}', which may hold the same moves. Keep one."
            )
        # The sum of the row hashes does not depend on the order of the rows.
        original_path = path_by_hash.setdefault(_hash_moves(file.table).sum(), path)
        if original_path != path:
            _report_duplicate_file(file, files[original_path])
        studies[name] = file
    return studies
