"""Recognizing files of moves that are cross-validation folds of one data set, and joining them."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from jaxplan.core.errors import InputError
from jaxplan.io.moves.move_cells import MoveFile, get_bitboard_moves
from jaxplan.io.tables import sources

NumberedFiles = Literal["folds", "participants"]

_FOLD_STEM = re.compile(r"(?i)(?P<prefix>(?:.*[ _-])?(?:fold|split|cv)[ _-]?)?(?P<fold>\d{1,9})")
_MAX_SAMPLED_DIRECTORIES = 10
_MAX_SAMPLED_FILES = 20
_MAX_SAMPLED_ROWS = 500
# With two folds drawn by move, half of the moves follow a move in the other file.
_MIN_OTHER_FILE_FRACTION = 0.25
_MIN_SAME_FILE_FRACTION = 0.75


class _PredecessorCounts(NamedTuple):
    """Where the same player's previous move is, summed over the moves of several files.

    Attributes:
        total: The number of moves that are not a player's first.
        in_same_file: The number of moves whose predecessor is in the same file.
        in_other_file: The number of moves whose predecessor is only in another file.
    """

    total: int
    in_same_file: int
    in_other_file: int


def _match_stem(path: Path) -> re.Match[str] | None:
    """Matches a file name such as `3.csv` or `pilot_fold3.csv`, or returns `None`."""
    return _FOLD_STEM.fullmatch(sources.strip_gzip_suffix(path).stem)


def _get_file_number(path: Path) -> int:
    """Returns the number in the name of a file that `_match_stem` matches."""
    match = _match_stem(path)
    assert match
    return int(match["fold"])


def equals_file_number(table: pd.DataFrame, column: str, path: Path) -> bool:
    """Returns whether every cell of `column` is the number in the file's name."""
    return column in table and bool(
        (table[column].astype(str) == str(_get_file_number(path))).all()
    )


def _count_predecessors(tables: list[pd.DataFrame]) -> _PredecessorCounts:
    """Counts where each move's predecessor is, in a sample of the rows of `tables`."""
    samples = [table.head(_MAX_SAMPLED_ROWS) for table in tables[:_MAX_SAMPLED_FILES]]
    moves = get_bitboard_moves(pd.concat(samples))
    player, opponent = moves.get_player_boards()
    file_index = np.repeat(np.arange(len(samples)), [len(sample) for sample in samples])
    rows = pd.DataFrame(
        {"player": player, "opponent": opponent, "color": moves.is_white, "file": file_index}
    )
    # After a predecessor's move, the player has exactly the pieces that they have now...
    earlier_rows = rows.assign(player=player | moves.move).drop_duplicates()
    pairs = rows.reset_index().merge(
        earlier_rows, on=["player", "color"], suffixes=("", "_earlier")
    )
    # ...and the opponent had no piece that they do not have now.
    pairs = pairs[(pairs["opponent_earlier"] & ~pairs["opponent"]) == 0]
    is_in_same_file = (pairs["file"] == pairs["file_earlier"]).groupby(pairs["index"]).any()
    return _PredecessorCounts(
        total=int(np.count_nonzero(player)),
        in_same_file=int(is_in_same_file.sum()),
        in_other_file=int((~is_in_same_file).sum()),
    )


def _are_folds(root: Path, groups: list[list[Path]], files: Mapping[Path, MoveFile]) -> bool:
    """Returns whether files that are named only by a number are folds, rather than participants.

    Args:
        root: The directory that is being read.
        groups: The paths of the numbered files, grouped by directory.
        files: The parsed content of every file.
    """
    paths = [path for group in groups for path in group]
    if all(equals_file_number(files[path].table, "fold", path) for path in paths):
        return True
    counts_by_group = [
        _count_predecessors([files[path].table for path in group])
        for group in groups[:_MAX_SAMPLED_DIRECTORIES]
    ]
    counts = _PredecessorCounts(*np.sum(counts_by_group, axis=0).tolist())
    if counts.in_other_file > _MIN_OTHER_FILE_FRACTION * counts.total:
        return True
    # Folds are in one subdirectory per participant, with the same small numbers in each.
    numberings = {tuple(sorted(map(_get_file_number, group))) for group in groups}
    has_fold_structure = (
        len(numberings) == 1
        and all(path.parent != root and "participant" not in files[path].table for path in paths)
        and max(map(_get_file_number, paths)) <= len(groups[0])
    )
    if has_fold_structure and counts.in_same_file >= _MIN_SAME_FILE_FRACTION * counts.total:
        raise InputError(
            f"The numbered files in {paths[0].parent} may be one participant's folds, or several "
            "participants. Pass numbered_files='folds' or 'participants' to read_moves, or rename "
            "the files as in fold1.csv or participant1.csv."
        )
    return has_fold_structure


def _join_folds(directory: Path, files: Mapping[Path, MoveFile]) -> MoveFile:
    """Concatenates the fold `files` in `directory`, adding a `fold` column where it is absent."""
    tables = []
    for path, file in files.items():
        tables.append(
            file.table if "fold" in file.table else file.table.assign(fold=_get_file_number(path))
        )
    origins = [file.origin for file in files.values()]
    table, origin = sources.join_tables(str(directory), tables, origins)
    # In the lab's table of six columns, the last one may hold the fold.
    if all(equals_file_number(file.table, "participant", path) for path, file in files.items()):
        table = table.drop(columns="participant")
    # Concatenation keeps a categorical type only if all files have the same categories.
    label_columns = table.columns.intersection(["participant", "experiment"])
    table = table.astype(dict.fromkeys(label_columns, "category"))
    layout = next(iter(files.values())).layout
    if layout == "games":
        # Game ids are unique only within a file.
        table["game"] = table.groupby(["fold", "game"]).ngroup()
    return MoveFile(table, origin, layout)


def join_fold_files(
    root: Path, files: Mapping[Path, MoveFile], numbered_files: NumberedFiles | None
) -> dict[Path, MoveFile]:
    """Replaces each set of fold files by one table, keyed as if it were a file beside them.

    Args:
        root: The directory that is being read.
        files: Every table in or below `root`.
        numbered_files: How to interpret files such as `1.csv`. If `None`, it is inferred.
    """
    groups: dict[tuple[Path, str], list[Path]] = {}
    for path in files:
        if match := _match_stem(path):
            groups.setdefault((path.parent, match["prefix"] or ""), []).append(path)
    groups = {key: paths for key, paths in groups.items() if len(paths) > 1}
    numbered_groups = [paths for (_, prefix), paths in groups.items() if not prefix]
    if numbered_files is None and numbered_groups:
        numbered_files = "folds" if _are_folds(root, numbered_groups, files) else "participants"

    joined = dict(files)
    for (directory, prefix), paths in groups.items():
        if prefix or numbered_files == "folds":
            stem = re.sub(r"(?i)[ _-]?(fold|split|cv)[ _-]?$", "", prefix) or "data"
            fold_files = {path: joined.pop(path) for path in paths}
            joined[directory / f"{stem}.folds"] = _join_folds(directory, fold_files)
    return dict(sorted(joined.items()))
