"""Streaming moves from Parquet files, one row group at a time."""

import hashlib
import re
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
lazy import pyarrow as pa
lazy import pyarrow.compute as pc
lazy import pyarrow.parquet as pq
lazy from jaxtyping import Bool, Int, Integer

from jaxplan.board import Position, from_bitboards
from jaxplan.board.geometry import SQUARES
from jaxplan.core.errors import InputError, as_path
from jaxplan.core.streams import TrialStream
from jaxplan.core.trials import NO_FOLD, Labels, Trials
from jaxplan.io.moves.games import BitboardMoves, find_previous_moves, find_rule_violations
from jaxplan.io.moves.move_layouts import NATIVE_COLUMNS, PREVIOUS_MOVE_COLUMNS
from jaxplan.io.tables.sources import get_file_status
from jaxplan.io.tables.structured_files import read_parquet_metadata

MAX_GROUP_ROWS = 2**22
# Game ids may be 64-bit integers, and `Trials.block` is int32.
_GAME_ID_MODULUS = 2**31 - 1


class _RowGroup(NamedTuple):
    """The location of one non-empty row group.

    Attributes:
        path: The Parquet file.
        metadata: The metadata of that file.
        index_in_file: The index of the row group within the file.
        row_offset: The number of rows that precede it in the file.
        row_count: The number of rows in it.
    """

    path: Path
    metadata: pq.FileMetaData
    index_in_file: int
    row_offset: int
    row_count: int


def _get_file_signature(path: Path) -> tuple[int, int]:
    """Returns the size and modification time of `path`, which change if it is rewritten."""
    status = get_file_status(path)
    return status.st_size, status.st_mtime_ns


def _check_schema(path: Path, schema: pa.Schema) -> None:
    """Raises `InputError` unless `schema` has each required column once, with a supported type."""
    required_names: tuple[str, ...] = NATIVE_COLUMNS
    if any(name in schema.names for name in PREVIOUS_MOVE_COLUMNS):
        required_names += PREVIOUS_MOVE_COLUMNS
    for name in required_names:
        if schema.names.count(name) != 1:
            raise InputError(
                f"{path} needs one column '{name}', not a partition. "
                f"It has: {', '.join(schema.names)}."
            )
    for name in required_names:
        if name != "participant" and not pa.types.is_integer(schema.field(name).type):
            raise InputError(f"{path}: {name} must hold integers, not {schema.field(name).type}.")
    participant_type = schema.field("participant").type
    # For a dictionary-encoded column, the type of its values is what matters.
    value_type = getattr(participant_type, "value_type", participant_type)
    if not re.search("int|string", str(value_type)):
        raise InputError(f"{path}: participant must hold text or integers, not {participant_type}.")


def _list_row_groups(path: Path) -> list[_RowGroup]:
    """Checks the schema and the row group sizes of a file, and returns its non-empty row groups."""
    metadata = read_parquet_metadata(path)
    _check_schema(path, metadata.schema.to_arrow_schema())
    groups = []
    row_offset = 0
    for index in range(metadata.num_row_groups):
        row_count = metadata.row_group(index).num_rows
        if row_count > MAX_GROUP_ROWS:
            raise InputError(f"{path} has a row group over the limit of {MAX_GROUP_ROWS:,} rows.")
        if row_count:
            groups.append(_RowGroup(path, metadata, index, row_offset, row_count))
        row_offset += row_count
    return groups


def _get_bitboard_moves(table: pa.Table) -> BitboardMoves:
    """Returns the boards and moves of a row group."""
    columns = (table[name].to_numpy().astype(np.int64) for name in ("black", "white", "move"))
    return BitboardMoves.from_squares(*columns)


def _get_previous_moves(table: pa.Table) -> Integer[np.ndarray, "moves 2"] | None:
    """Returns the `PREVIOUS_MOVE_COLUMNS` of a row group, or `None` if the file lacks them."""
    if PREVIOUS_MOVE_COLUMNS[0] not in table.column_names:
        return None
    return np.stack([table[name].to_numpy() for name in PREVIOUS_MOVE_COLUMNS], axis=1)


def _reject_rows(group: _RowGroup, violations: dict[str, Bool[np.ndarray, " moves"]]) -> None:
    """Raises `InputError` for the first of `violations` whose mask contains a row of `group`."""
    for description, mask in violations.items():
        if mask.any():
            row_number = group.row_offset + mask.argmax() + 1
            raise InputError(f"{group.path}, row {row_number}: {description}.")


class _RowGroupReader:
    """Reads the row groups of several files, with participant codes that are common to all."""

    def __init__(self, paths: list[Path]) -> None:
        self._signatures = {path: _get_file_signature(path) for path in paths}
        self.groups = [group for path in paths for group in _list_row_groups(path)]
        self.participant_codes: dict[str, int] = {}
        # For each row group, the participant code of each entry in its Arrow dictionary.
        self._codes_by_group: dict[int, Int[np.ndarray, " participants"]] = {}

    def read_table(self, group_index: int) -> pa.Table:
        """Reads the move columns of one row group, and raises if its file has changed."""
        group = self.groups[group_index]
        if _get_file_signature(group.path) != self._signatures[group.path]:
            raise InputError(f"{group.path} has changed since it was opened.")
        file_columns = group.metadata.schema.names
        names = [name for name in NATIVE_COLUMNS + PREVIOUS_MOVE_COLUMNS if name in file_columns]
        try:
            with pq.ParquetFile(group.path, metadata=group.metadata) as file:
                return file.read_row_group(group.index_in_file, names, use_threads=False)
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{group.path} is damaged: {error}") from None

    def validate_group(self, group_index: int) -> bytes:
        """Raises `InputError` for an invalid row in a row group, or returns its fingerprint."""
        group = self.groups[group_index]
        table = self.read_table(group_index)
        null_masks = {f"no {name}": table[name].is_null().to_numpy() for name in table.column_names}
        _reject_rows(group, null_masks)

        square = table["move"].to_numpy()
        is_off_board = (square < 0) | (square >= SQUARES)
        _reject_rows(group, {f"a move that is not from 0 to {SQUARES - 1}": is_off_board})
        moves = _get_bitboard_moves(table)
        previous = _get_previous_moves(table)
        _reject_rows(group, find_rule_violations(moves, previous))

        trials = self.build_trials(group_index, table)
        if previous is None:
            # The previous moves are inferred from the game ids, so those must be unique.
            plies = pd.DataFrame({"game": trials.block, "ply": moves.count_pieces()})
            description = "a second game with one number. Number the games across all participants"
            _reject_rows(group, {description: plies.duplicated().to_numpy()})
        return trials.fingerprint().encode()

    def _encode_participants(self, group_index: int, table: pa.Table) -> Int[np.ndarray, " moves"]:
        """Returns each row's participant code, and assigns the next free code to each new id."""
        encoded = pc.dictionary_encode(table["participant"].combine_chunks())
        if group_index not in self._codes_by_group:
            codes = [
                self.participant_codes.setdefault(str(participant_id), len(self.participant_codes))
                for participant_id in encoded.dictionary.to_pylist()
            ]
            self._codes_by_group[group_index] = np.array(codes, np.int32)
        return self._codes_by_group[group_index][encoded.indices.to_numpy()]

    def build_trials(
        self, group_index: int, table: pa.Table, labels: Labels | None = None
    ) -> Trials:
        """Converts the validated `table` of one row group to `Trials`."""
        participant = self._encode_participants(group_index, table)
        moves = _get_bitboard_moves(table)
        game = table["game"].to_numpy().astype(np.int64)
        previous = _get_previous_moves(table)
        if previous is None:
            previous = find_previous_moves(moves, game)
        board = from_bitboards(moves.black, moves.white)
        all_rows = np.ones(len(game), bool)
        return Trials(
            observation=Position(board, previous.astype(np.int8), participant),
            action=table["move"].to_numpy().astype(np.int32),
            outcome=None,
            participant=participant,
            block=(game % _GAME_ID_MODULUS).astype(np.int32),
            fold=np.full(len(game), NO_FOLD, np.int32),
            scored=all_rows,
            teach=all_rows,
            columns={},
            labels=labels or Labels(),
        )


def _list_parquet_files(path: Path) -> list[Path]:
    """Returns `path` if it is a file, or the Parquet files below it that are not hidden."""
    if not path.is_dir():
        return [path] if path.exists() else []
    # Parquet writers start the names of temporary files and directories with "." or "_".
    return [
        file_path
        for file_path in sorted(path.rglob("*.parquet"))
        if not file_path.is_dir()
        and not any(part.startswith((".", "_")) for part in file_path.relative_to(path).parts)
    ]


def stream_moves(path: str | PathLike[str]) -> TrialStream:
    """Validates moves in Parquet format, and returns a stream that reads them in chunks.

    Args:
        path: A Parquet file, or a directory of them. The required columns are `black` and `white`
            (bitboards), `move` (the square), `participant` and `game`.

    Returns:
        A stream with one chunk per row group.

    Raises:
        InputError: If there are no moves, a column is missing, or a row violates the rules.
    """
    path = as_path(path)
    reader = _RowGroupReader(_list_parquet_files(path))
    if not reader.groups:
        raise InputError(f"There are no moves in Parquet at {path}.")
    digest = hashlib.sha256()
    for group_index in range(len(reader.groups)):
        digest.update(reader.validate_group(group_index))
    labels = Labels(participant=tuple(reader.participant_codes))

    def read_chunk(group_index: int) -> Trials:
        return reader.build_trials(group_index, reader.read_table(group_index), labels)

    row_counts = np.array([group.row_count for group in reader.groups])
    return TrialStream(read_chunk, row_counts, labels["participant"], digest.hexdigest())
