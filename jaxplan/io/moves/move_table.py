"""Reading moves from any source into one table, validated and grouped into games."""

import functools
import os
import re
import warnings
from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np
import pandas as pd
lazy from jaxtyping import Bool

from jaxplan.core.columns import RESERVED_COLUMNS, make_unique_name
from jaxplan.core.errors import InputError, format_first_values
from jaxplan.io.moves import games, move_directory
from jaxplan.io.moves.duplicate_games import find_duplicate_rows
from jaxplan.io.moves.fold_files import NumberedFiles
from jaxplan.io.moves.move_cells import MoveFile, get_bitboard_moves, read_move_file
from jaxplan.io.moves.move_layouts import PREVIOUS_MOVE_COLUMNS, MoveLayout
from jaxplan.io.tables.sources import Origin, Source, strip_gzip_suffix
from jaxplan.io.tables.values import infer_numeric_column

_SAMPLE_ROW_COUNT = 10**5
_MAX_REPORTED_LINES = 5
_ID_COLUMN_PATTERN = (
    r"(?i)participant|subj|person|worker|prolific|(player|user).?(name|code|nr|num)"
)

type GameLabels = tuple[int | str, ...]


class MoveTable(NamedTuple):
    """Validated moves from one or more files.

    Attributes:
        table: The columns of a `MoveFile`, plus `participant`, the integer code `game`, and
            `PREVIOUS_MOVE_COLUMNS`.
        game_labels: The file's label for each game code. Empty if the codes are the labels.
        layouts: The layout of each file that was read.
    """

    table: pd.DataFrame
    game_labels: GameLabels
    layouts: list[MoveLayout]


def _has_previous_moves(table: pd.DataFrame) -> bool:
    """Returns whether `table` has all of `PREVIOUS_MOVE_COLUMNS`."""
    return all(name in table for name in PREVIOUS_MOVE_COLUMNS)


def _format_violations(file: MoveFile, violations: dict[str, Bool[np.ndarray, " moves"]]) -> str:
    """Returns a report with the number of rows and the first lines for each of `violations`."""
    table, origin, _ = file
    invalid_count = sum(mask.sum() for mask in violations.values())
    report = [f"{origin} has {invalid_count:,} impossible rows of {table.index.nunique():,}:"]
    for description, mask in violations.items():
        row_count = mask.sum()
        unit = f"{origin.unit}s" if row_count > 1 else origin.unit
        lines = format_first_values(table.index[mask], _MAX_REPORTED_LINES)
        report.append(f"- {row_count:,} with {description} ({unit} {lines})")
    return "\n".join(report)


def _validate_moves(file: MoveFile, drop_invalid: bool) -> MoveFile:
    """Raises for rows that violate the rules, or with `drop_invalid`, drops them and warns."""
    table = file.table
    previous = table[list(PREVIOUS_MOVE_COLUMNS)].to_numpy() if _has_previous_moves(table) else None
    masks = games.find_rule_violations(get_bitboard_moves(table), previous)
    violations = {description: mask for description, mask in masks.items() if mask.any()}
    if not violations:
        return file
    is_invalid = np.any(list(violations.values()), axis=0)
    report = _format_violations(file, violations)
    if is_invalid.all():
        raise InputError(f"{report}\nNo row is left. Check the order and the names of the columns.")
    if not drop_invalid:
        raise InputError(
            f"{report}\nCorrect them, or read the rest with drop_invalid (--drop-invalid)."
        )
    warnings.warn(f"{report}\nThey were dropped.", stacklevel=4)
    return file._replace(table=table[~is_invalid])


def _validate_uniqueness(table: pd.DataFrame, origin: Origin, drop_invalid: bool) -> pd.DataFrame:
    """Raises for duplicated games, or with `drop_invalid`, drops the copies and warns."""
    is_copy = find_duplicate_rows(table)
    if not is_copy.any():
        return table
    location = origin.format_location(table.index[is_copy.argmax()])
    report = (
        f"{location}: games are duplicated. From here on, {is_copy.sum():,} of {len(table):,} "
        "moves repeat earlier rows of the same participant."
    )
    if not drop_invalid:
        raise InputError(
            f"{report} Remove them, or read the rest with drop_invalid (--drop-invalid). If the "
            "games were really played again, use the layout 'own' with a label for each game."
        )
    warnings.warn(f"{report} They were dropped.", stacklevel=5)
    return table[~is_copy]


def _has_unique_game_labels(table: pd.DataFrame, layout: MoveLayout) -> bool:
    """Returns whether the file labels its games, and has no ply twice under one label."""
    if layout != "own":
        return False
    game = table["game"].astype("category").cat.codes.to_numpy()
    ply_keys = games.compute_ply_keys(get_bitboard_moves(table), game)
    return bool(np.diff(np.sort(ply_keys)).all())


def _disambiguate_participants(table: pd.DataFrame, group_column: str) -> pd.DataFrame:
    """Prefixes every participant id with its group, if any id occurs in two groups."""
    grouped = table.groupby([group_column, "participant"], sort=False)
    pairs = grouped.size().index.to_frame()
    if not pairs["participant"].duplicated().any():
        return table
    ids = pairs[group_column].astype(str) + "/" + pairs["participant"].astype(str)
    duplicate_ids = ids[ids.duplicated()]
    if len(duplicate_ids):
        raise InputError(
            f"Two participants would have the id '{duplicate_ids.iloc[0]}'. Rename one."
        )
    return table.assign(participant=pd.Categorical.from_codes(grouped.ngroup(), ids.tolist()))


def _add_default_participant(table: pd.DataFrame, origin: Origin, participant_id: str) -> None:
    """Assigns every row of `table` to `participant_id`, and warns if a column resembles an id."""
    id_columns = [
        name for name in table if re.search(_ID_COLUMN_PATTERN, name) and table[name].nunique() > 1
    ]
    if id_columns:
        warnings.warn(
            f"{origin} is read as one participant. If '{id_columns[0]}' identifies participants, "
            "rename it to participant.",
            stacklevel=5,
        )
    codes = np.zeros(len(table), np.int8)
    table["participant"] = pd.Categorical.from_codes(codes, [participant_id])


def _check_participant_column(table: pd.DataFrame, origin: Origin) -> None:
    """Raises if the last column of the lab's table varies within games, as a fold would."""
    sample = table.head(_SAMPLE_ROW_COUNT)
    participant = sample["participant"].cat.codes.to_numpy()
    if games.is_label_varying_within_games(get_bitboard_moves(sample), participant):
        raise InputError(
            f"{origin.format_location(table.index[0])}: the participant changes from move to move "
            "within a game, so that column may be the fold. Add a header that names the columns."
        )


def _parse_game_labels(origin: Origin, labels: pd.Index) -> pd.Series:
    """Returns the unique game `labels` as integers if all of them are, and otherwise as text."""
    text = pd.Series(labels.astype(str))
    numbers = infer_numeric_column(Origin(origin.name), text)
    return numbers if numbers.dtype.kind == "i" else text


def _assign_games(file: MoveFile, has_experiments: bool) -> MoveTable:
    """Adds each row's game code and previous moves, inferring those that `file` lacks."""
    table, origin, layout = file
    moves = get_bitboard_moves(table)
    participant = table["participant"].cat.codes.to_numpy()
    study = np.zeros(len(table), np.int8)
    if has_experiments:
        study = table["experiment"].cat.codes.to_numpy()

    game_labels: GameLabels = ()
    if "game" in table:
        game, unique_labels = table["game"].factorize()
    else:
        game = games.recover_games(moves, participant, study)
    if layout == "own":
        labels = _parse_game_labels(origin, unique_labels)
        if not (_has_previous_moves(table) or games.has_consistent_games(moves, game)):
            # The labels are reused, as when each participant's games are numbered from 1. They
            # become an ordinary column, and games are inferred within each participant and label.
            table[make_unique_name("game", table.columns)] = labels.to_numpy()[game]
            participant_game = game * (int(participant.max()) + 1) + participant
            game = games.recover_games(moves, participant_game, study)
        elif not labels.equals(labels.index.to_series()):
            game_labels = tuple(labels.tolist())
    if not _has_previous_moves(table):
        table[list(PREVIOUS_MOVE_COLUMNS)] = games.find_previous_moves(moves, game)
    return MoveTable(table.assign(game=game.astype(np.int32)), game_labels, [layout])


def _build_move_table(file: MoveFile, default_participant: str, drop_invalid: bool) -> MoveTable:
    """Completes the participants of `file`, checks it for duplicates, and assigns its games."""
    table, origin, layout = file
    if "participant" not in table:
        _add_default_participant(table, origin, default_participant)
    has_experiments = layout == "osf" and "experiment" in table
    if has_experiments:
        table = _disambiguate_participants(table, "experiment")
    if not _has_unique_game_labels(table, layout):
        table = _validate_uniqueness(table, origin, drop_invalid)
    if layout == "lab":
        _check_participant_column(table, origin)
    return _assign_games(file._replace(table=table), has_experiments)


def _join_studies(studies: dict[str, MoveTable]) -> MoveTable:
    """Concatenates `studies`, with a `study` column and game codes that are unique across them."""
    tables = []
    game_offset = 0
    for study_index, (table, game_labels, _) in enumerate(studies.values()):
        if game_labels:
            table[make_unique_name("game", table.columns)] = np.array(game_labels)[table["game"]]
        study = pd.Categorical.from_codes(np.full(len(table), study_index), list(studies))
        tables.append(table.assign(study=study, game=table["game"] + game_offset))
        game_offset += int(table["game"].max()) + 1
    joined = pd.concat(tables, ignore_index=True)
    # A column that is text in one file and numeric in another becomes text.
    for name in joined.columns[joined.dtypes == "object"]:
        joined[name] = joined[name].map(
            lambda cell: cell if isinstance(cell, str) else f"{cell:.15g}", na_action="ignore"
        )
    layouts = [layout for study_table in studies.values() for layout in study_table.layouts]
    return MoveTable(_disambiguate_participants(joined, "study"), (), layouts)


def read_move_table(
    source: Source, drop_invalid: bool, numbered_files: NumberedFiles | None = None
) -> MoveTable:
    """Parses and validates moves as `read_moves` does, without importing JAX."""
    if numbered_files not in (None, *get_args(NumberedFiles)):
        raise InputError(
            f"numbered_files must be 'folds' or 'participants', not {numbered_files!r}."
        )
    validate = functools.partial(_validate_moves, drop_invalid=drop_invalid)
    if isinstance(source, Path) and os.path.isdir(source):
        reserved_names = (*RESERVED_COLUMNS, "study")
        files = move_directory.read_directory(source, reserved_names, validate, numbered_files)
        studies = {
            name: _build_move_table(file, name, drop_invalid) for name, file in files.items()
        }
        return _join_studies(studies)
    file = validate(read_move_file(source, RESERVED_COLUMNS))
    default_participant = strip_gzip_suffix(source).stem if isinstance(source, Path) else "0"
    return _build_move_table(file, default_participant, drop_invalid)
