"""Opening a user's file within the size limits, and naming its lines in error messages."""

import dataclasses
import gzip
import io
import math
import os
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, TextIO, cast

import charset_normalizer
import numpy as np
import pandas as pd
lazy from jaxtyping import Int

from jaxplan.core.errors import InputError, as_path

MAX_BYTES = 2**31
MAX_ROWS = 5 * 10**7
MAX_LINE_LENGTH = 2**20
MAX_COLUMNS = 5000
# A table must start within this many lines, which are read in advance to detect its layout.
PREVIEW_LINE_COUNT = 50
# In a table joined from several files, a row's index is `file_index * _FILE_STRIDE + line`.
_FILE_STRIDE = 2**32
_BYTES_PER_GIB = 2**30

TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".dat")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET_SUFFIXES = (".parquet", ".pq")
_ARCHIVE_SUFFIXES = (".zip", ".bz2", ".xz", ".zst", ".tar")
_NON_TEXT_SUFFIXES = (*WORKBOOK_SUFFIXES, *PARQUET_SUFFIXES, ".json", ".mat", *_ARCHIVE_SUFFIXES)
NOT_TEXT_MESSAGE = (
    "this is not UTF-8, UTF-16 or Windows-1252 text. Save the file as 'CSV UTF-8', or if it is a "
    "workbook, a MATLAB file, gzip or Parquet, give it the matching file extension."
)
# The version of jaxplan's native move format. A file without the key has version 1.
VERSION_KEY = "jaxplan_format_version"
FORMAT_VERSION = 1

type Source = Path | pd.DataFrame


@dataclasses.dataclass(frozen=True)
class Origin:
    """The source of a table's cells, used to locate a row in error messages.

    Attributes:
        name: The file name as it appears in messages.
        separator: The cell separator, which determines what a comma in a number can mean.
        is_typed: Whether the columns have dtypes, as in a DataFrame. Messages then say "row"
            instead of "line".
        is_sheet: Whether the table is a sheet of a workbook.
        line_count: The number of lines in a text file, excluding trailing blank lines.
        parts: The origin of each file, if the table is joined from several files.
    """

    name: str
    separator: str = ","
    is_typed: bool = False
    is_sheet: bool = False
    line_count: int = 0
    parts: tuple[Origin, ...] = ()

    def __str__(self) -> str:
        return self.name

    @property
    def unit(self) -> str:
        """What the table's 1-based index counts: "row" or "line"."""
        return "row" if self.is_typed else "line"

    def format_location(self, line: int | np.integer) -> str:
        """Returns the file name and line number of the row whose index is `line`."""
        if self.parts:
            file_index, line_in_file = divmod(line, _FILE_STRIDE)
            return self.parts[file_index].format_location(line_in_file)
        return f"{self.name}, {self.unit} {line}"

    def get_file_index(self, lines: pd.Index) -> Int[np.ndarray, " rows"]:
        """Returns the index into `parts` of each row's file, which is 0 for a single file."""
        return lines.to_numpy() // _FILE_STRIDE

    def format_line(self, line: int | np.integer) -> str:
        """Returns the line number as text, with the file name only if there are several files."""
        return self.format_location(line) if self.parts else f"{self.unit} {line}"


def join_tables(
    name: str, tables: Sequence[pd.DataFrame], origins: Sequence[Origin]
) -> tuple[pd.DataFrame, Origin]:
    """Concatenates tables indexed by line, so that messages still name each row's file and line."""
    check_size(name, sum(map(len, tables)))
    joined = pd.concat(
        table.set_axis(table.index + file_index * _FILE_STRIDE)
        for file_index, table in enumerate(tables)
    )
    separators = {origin.separator for origin in origins}
    separator = separators.pop() if len(separators) == 1 else ","
    return joined, Origin(name, separator, parts=tuple(origins))


def convert_to_source(source: object) -> Source:
    """Returns a reader's first argument as a path or a DataFrame, or raises `InputError`."""
    return source if isinstance(source, pd.DataFrame) else as_path(source, "a path or a DataFrame")


def strip_gzip_suffix(path: Path) -> Path:
    """Returns `path` without a trailing `.gz`."""
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path


def get_format_suffix(path: Path) -> str:
    """Returns the suffix that determines a file's format, such as `.csv` for `MOVES.CSV.gz`."""
    return strip_gzip_suffix(path).suffix.lower()


def make_suffix_error(path: Path) -> InputError:
    """Returns the error for an output `path` whose suffix implies a format that is not written."""
    return InputError(f"The content of {path} would not match its extension. Use .csv or .tsv.")


def check_text_suffix(path: Path) -> None:
    """Raises `InputError` if the suffix of `path` implies a format other than delimited text."""
    if get_format_suffix(path) in _NON_TEXT_SUFFIXES:
        raise make_suffix_error(path)


def check_size(name: str | Path, row_count: int, column_count: int = 0) -> None:
    """Raises `InputError` if the table `name` exceeds `MAX_ROWS` or `MAX_COLUMNS`."""
    if row_count > MAX_ROWS:
        raise InputError(
            f"{name} exceeds the limit of {MAX_ROWS:,} rows. Split it, or for moves, convert "
            "the parts to Parquet and use stream_moves."
        )
    if column_count > MAX_COLUMNS:
        raise InputError(
            f"{name} has {column_count:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "A table must have one row per trial."
        )


def check_byte_count(path: Path, byte_count: int) -> None:
    """Raises `InputError` if `byte_count`, the size of the file `path`, exceeds `MAX_BYTES`."""
    if byte_count > MAX_BYTES:
        raise InputError(
            f"{path} exceeds the limit of {MAX_BYTES // _BYTES_PER_GIB} GiB. Split it."
        )


def get_file_status(path: Path) -> os.stat_result:
    """Returns `path.stat()`, or raises `InputError` if the file is missing or inaccessible."""
    try:
        return path.stat()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


def open_binary(path: Path, mode: Literal["rb", "wb"]) -> io.BufferedIOBase:
    """Opens a file in binary mode, through gzip if `path` ends in `.gz`."""
    if strip_gzip_suffix(path) == path:
        return cast(io.BufferedIOBase, open(path, mode))
    return gzip.open(path, mode)


def read_bytes(path: Path) -> bytes:
    """Returns a file's decompressed content, and raises `InputError` for any failure to read it."""
    check_byte_count(path, get_file_status(path).st_size)
    try:
        if not (path.is_file() or path.is_dir()):
            raise InputError(f"{path} is a pipe or a device. Save its text to a file first.")
        with open_binary(path, "rb") as file:
            # One extra byte reveals content that exceeds the limit once it is decompressed.
            content = file.read(MAX_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is not a complete gzip file: {error}. Copy it again.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    check_byte_count(path, len(content))
    return content


def open_text(path: Path) -> TextIO:
    """Opens a text file, detecting whether its encoding is UTF-8, UTF-16 or Windows-1252."""
    content = read_bytes(path)
    # These settings disable ranking by similarity to natural language, which misdetects short
    # UTF-8 tables as Windows-1252. Each candidate encoding must still decode the entire file.
    match = charset_normalizer.from_bytes(
        content,
        cp_isolation=["utf_8", "utf_16", "cp1252"],
        preemptive_behaviour=False,
        steps=1,
        chunk_size=1,
        threshold=math.inf,
    ).best()
    if match is None:
        raise InputError(f"{path}: {NOT_TEXT_MESSAGE}")
    encoding = "utf_8_sig" if match.encoding == "utf_8" else match.encoding
    return io.TextIOWrapper(io.BytesIO(content), encoding)
