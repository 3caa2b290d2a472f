"""Writing moves in any layout that `read_moves` accepts."""

import itertools
from collections.abc import Hashable, Iterable, Iterator
from os import PathLike
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pandas as pd
lazy import pyarrow as pa
lazy import pyarrow.parquet as pq
lazy from jaxtyping import Integer

from jaxplan.board import Position, to_bitboards
from jaxplan.core.columns import make_unique_name
from jaxplan.core.errors import InputError, as_path
from jaxplan.core.trials import NO_FOLD, Trials, check_trials
from jaxplan.io.moves import games
from jaxplan.io.moves.layout_conversion import convert_layout, encode_native_moves
from jaxplan.io.moves.move_layouts import (
    NATIVE_COLUMNS,
    PREVIOUS_MOVE_COLUMNS,
    MoveLayout,
    find_column_roles,
)
from jaxplan.io.tables import sources
from jaxplan.io.tables.values import normalize_name
from jaxplan.io.tables.writer import write_text
from jaxplan.runtime.files import write_new_file

_ROWS_PER_GROUP = 2**16
# Normalized column names that give a column a role when the file is read.
_ROLE_NAMES = {
    normalize_name(name) for name in (*NATIVE_COLUMNS, *PREVIOUS_MOVE_COLUMNS, "color", "colour")
}


def _decode_labels(codes: Integer[np.ndarray, " moves"], labels: tuple[Hashable, ...]) -> pd.Series:
    """Returns the label for each of `codes`. Labels of mixed types become text."""
    values = pd.Series(labels)
    if values.dtype == object:
        values = values.astype("str")
    return values.take(codes).reset_index(drop=True)


def _add_extra_columns(columns: dict[str, Any], moves: Trials) -> None:
    """Adds `moves.columns` to `columns`, renaming any that `read_moves` would give a role."""
    columns_by_role = find_column_roles("own", list(moves.columns))
    for name, values in moves.columns.items():
        would_gain_role = (
            normalize_name(name) in _ROLE_NAMES
            or name in columns_by_role["fold"]
            or (name in columns_by_role["response_time"] and name != "response_time")
        )
        output_name = name
        if would_gain_role:
            output_name = make_unique_name(name, {*moves.columns, *columns})
        has_labels = name in moves.labels
        columns[output_name] = _decode_labels(values, moves.labels[name]) if has_labels else values


def _build_native_table(moves: Trials, game_offset: int | None) -> pd.DataFrame:
    """Returns `moves` as a table in the native layout.

    Args:
        moves: The moves to convert.
        game_offset: The number to add to each game code, or `None` to write the games' labels.
    """
    check_trials(moves)
    position = moves.observation
    if not isinstance(position, Position) or moves.action.min() < 0:
        raise InputError("write_moves needs moves of four-in-a-row, with none missing.")
    if not moves.scored.all():
        raise InputError("The file cannot mark moves as not scored. Write moves[moves.scored].")
    # Packing in chunks bounds the size of the temporary arrays.
    board_chunks = np.split(position.board, range(_ROWS_PER_GROUP, len(moves), _ROWS_PER_GROUP))
    black, white = np.hstack([to_bitboards(boards) for boards in board_chunks])
    participant_ids = tuple(map(str, moves.labels["participant"]))
    game_labels = moves.labels.get("block", ())
    has_unique_labels = 0 < len(game_labels) == len(set(game_labels))
    if game_offset is None and has_unique_labels:
        game = _decode_labels(moves.block, game_labels)
    else:
        game = moves.block.astype(np.int64) + (game_offset or 0)

    columns = {
        "black": black,
        "white": white,
        "move": moves.action.astype(np.int8),
        "participant": _decode_labels(moves.participant, participant_ids),
        "game": game,
    }
    previous = np.asarray(position.previous, np.int8)
    columns.update(zip(PREVIOUS_MOVE_COLUMNS, previous.T, strict=True))
    if (moves.fold != NO_FOLD).any():
        columns["fold"] = moves.fold
    _add_extra_columns(columns, moves)
    return pd.DataFrame(columns)


def _iterate_native_tables(moves: Trials | Iterable[Trials]) -> Iterator[pd.DataFrame]:
    """Yields a native table for each chunk of `moves`, with the same columns and distinct games."""
    if not isinstance(moves, Iterable) or isinstance(moves, pd.DataFrame):
        yield _build_native_table(moves, None)
        return
    game_offset = 0
    column_names = None
    for chunk in moves:
        table = _build_native_table(chunk, game_offset)
        column_names = column_names or list(table)
        if mismatched_names := set(column_names) ^ set(table):
            raise InputError(
                f"Only some parts have the column '{mismatched_names.pop()}'. All must agree."
            )
        yield table[column_names]
        game_offset += int(chunk.block.max()) + 1
    if not game_offset:
        raise InputError("There are no moves to write.")


def _can_infer_previous_moves(table: pd.DataFrame) -> bool:
    """Returns whether `read_moves` would infer the previous moves of `table` from its boards."""
    moves = encode_native_moves(table)
    game, _ = table["game"].factorize()
    inferred = games.find_previous_moves(moves, game)
    is_equal = inferred == table[list(PREVIOUS_MOVE_COLUMNS)].to_numpy()
    return games.has_consistent_games(moves, game) and bool(is_equal.all())


def _apply_text_dtypes(table: pd.DataFrame) -> pd.DataFrame:
    """Converts columns so that integer times have no decimal point, and `NO_FOLD` is empty."""
    if "response_time" in table and table["response_time"].dtype.kind == "f":
        table["response_time"] = table["response_time"].convert_dtypes()
    if "fold" in table:
        table["fold"] = table["fold"].astype("Int64").mask(table["fold"] == NO_FOLD)
    return table


def _write_delimited_text(
    path: Path, moves: Trials | Iterable[Trials], layout: MoveLayout, separator: str
) -> None:
    """Writes `moves` to the text file `path`, one chunk at a time."""
    for chunk_index, table in enumerate(_iterate_native_tables(moves)):
        if layout != "own":
            table = convert_layout(table, layout)
        elif isinstance(moves, Trials) and _can_infer_previous_moves(table):
            table = table.drop(columns=list(PREVIOUS_MOVE_COLUMNS))
        has_header = layout != "lab" and chunk_index == 0
        write_text(path, _apply_text_dtypes(table), separator, has_header)


def _convert_to_arrow(table: pd.DataFrame) -> pa.Table:
    """Returns a native `table` as an Arrow table with the integer games that a stream requires."""
    if table["game"].dtype.kind != "i":
        table[make_unique_name("game", table.columns)] = table["game"]
        table["game"], _ = table["game"].factorize()
    return pa.Table.from_pandas(table, preserve_index=False)


def _write_parquet(path: Path, moves: Trials | Iterable[Trials]) -> None:
    """Writes `moves` to the Parquet file `path`, with the column types of the first chunk."""
    tables = map(_convert_to_arrow, _iterate_native_tables(moves))
    first_table = next(tables)
    schema = first_table.schema.with_metadata({sources.VERSION_KEY: str(sources.FORMAT_VERSION)})
    with pq.ParquetWriter(path, schema) as writer:
        for table in itertools.chain([first_table], tables):
            try:
                writer.write_table(table.cast(schema), _ROWS_PER_GROUP)
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                raise InputError(f"A column's type differs between the parts: {error}.") from None


def write_moves(
    path: str | PathLike[str],
    moves: Trials | Iterable[Trials],
    *,
    layout: MoveLayout = "own",
    overwrite: bool = False,
) -> None:
    """Writes moves atomically, with all of their columns.

    Args:
        path: The output file. It is text if the extension is `.csv`, `.tsv`, `.txt` or `.dat`,
            optionally followed by `.gz`. Otherwise it is Parquet in the layout `"own"`, which
            `stream_moves` reads.
        moves: The moves, or an iterable of chunks of moves. Only one chunk is in memory at a time,
            and the games of different chunks are treated as distinct.
        layout: The layout of the file: `"own"`, `"lab"` (no header), `"header"`, `"osf"` or
            `"games"`.
        overwrite: Whether to replace an existing file.

    Raises:
        InputError: If `layout` or the file format cannot store the moves, or the file exists and
            `overwrite` is false.
    """
    path = as_path(path)
    if layout not in get_args(MoveLayout):
        raise InputError(
            f"layout must be one of {', '.join(get_args(MoveLayout))}, not {layout!r}."
        )
    format_suffix = sources.get_format_suffix(path)
    is_text = format_suffix in sources.TEXT_SUFFIXES
    if path.suffix.lower() not in sources.PARQUET_SUFFIXES:
        sources.check_text_suffix(path)
    if not is_text and (layout != "own" or path.suffix.lower() == ".gz"):
        raise sources.make_suffix_error(path)
    with write_new_file(path, overwrite) as temporary_path:
        if is_text:
            separator = "," if format_suffix == ".csv" else "\t"
            _write_delimited_text(temporary_path, moves, layout, separator)
        else:
            _write_parquet(temporary_path, moves)
