"""Reading a table's cells from delimited text, a workbook, a structured file or a DataFrame."""

import contextlib
import csv
import dataclasses
import itertools
import re
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import NamedTuple, TextIO

import numpy as np
import pandas as pd

from jaxplan.core.errors import InputError
from jaxplan.io.tables import sources, text_files
from jaxplan.io.tables.sources import Origin, Source
from jaxplan.io.tables.structured_files import FRAME_READERS
from jaxplan.io.tables.text_parser import make_long_row_error, parse_text_chunks
from jaxplan.io.tables.values import NUMBER_PATTERN, is_filled
from jaxplan.io.tables.writer import reset_named_index, unescape_text
from jaxplan.runtime.prefetch import prefetch_map

# The candidate cell separators, in the order in which they are tried.
SEPARATORS = "\t;, "
_BYTE_ORDER_MARK = "\ufeff"


class TableLayout(NamedTuple):
    """The position and format of a table within its file.

    Attributes:
        separator: The character between cells.
        title_line_count: The number of lines above the header, or above the first row.
        has_header: Whether the table starts with a row of column names.
    """

    separator: str
    title_line_count: int
    has_header: bool


class CellTable(NamedTuple):
    """A table, or one chunk of it, before any column is interpreted.

    Attributes:
        cells: The cells, indexed by line number. Without a header, columns are numbered from 0.
        origin: The source of the cells, for error messages.
        layout: The position and format of the table within its file.
    """

    cells: pd.DataFrame
    origin: Origin
    layout: TableLayout


# Receives a file's name and its first lines, and returns the layout of the table in them.
TableFinder = Callable[[str, list[str]], TableLayout]


def split_line(line: str, separator: str) -> list[str]:
    """Returns the cells of `line`, without surrounding quotes or whitespace."""
    line = line.strip() if separator == " " else line.strip("\r\n")
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:  # A cell exceeds the field size limit, as with the wrong separator.
        cells = line.split(separator)
    return [cell.strip() for cell in cells]


def split_rows(lines: list[str], separator: str) -> list[list[str]]:
    """Returns the cells of the row that starts on each line, or none inside a multi-line cell."""
    rows: list[list[str]] = []
    while len(rows) < len(lines):
        start = len(rows)
        # The extra quotation mark closes a cell that continues past the last of `lines`.
        reader = csv.reader(
            [*lines[start:], '"'], delimiter=separator, skipinitialspace=True, strict=True
        )
        line_count = 1
        with contextlib.suppress(csv.Error):
            next(reader)
            line_count = reader.line_num
        # On the first line, a quotation mark that is never closed is more likely part of a title.
        if start == 0 and line_count > len(lines):
            line_count = 1
        row_lines = lines[start : start + line_count]
        rows.append(split_line("".join(row_lines), separator))
        rows.extend([] for _ in row_lines[1:])
    return rows


def count_filled_cells(cells: Sequence[str]) -> int:
    """Returns the number of non-empty `cells`."""
    return sum(map(bool, cells))


def is_unnamed_column(name: str) -> bool:
    """Returns whether `name` is the placeholder for a column whose header cell was empty."""
    return bool(re.fullmatch(r"column_\d+", name))


def _parse_column_names(location: str, header: list[str]) -> list[str]:
    """Returns the names in `header`, with `column_N` for an empty one, and rejects duplicates."""
    # pandas writes "Unnamed: N" for a column that had no name.
    names = [re.sub(r"^Unnamed: \d+$", "", name) for name in unescape_text(pd.Series(header))]
    names = [name or f"column_{index + 1}" for index, name in enumerate(names)]
    is_duplicate = pd.Index(names).duplicated()
    if is_duplicate.any():
        duplicate = names[is_duplicate.argmax()]
        raise InputError(f"{location}: two columns called '{duplicate}'. Rename one.")
    return names


def _get_numeric_mask(cells: list[str]) -> list[bool]:
    """Returns whether each non-empty cell is a number."""
    return [bool(re.fullmatch(NUMBER_PATTERN, cell)) for cell in cells if cell]


def _check_title(name: str, title_rows: list[list[str]], first_row: list[str]) -> None:
    """Raises if a title line has numbers and text in the same columns as `first_row`."""
    numeric_mask = _get_numeric_mask(first_row)
    if len(numeric_mask) <= 1 or not any(numeric_mask):
        return
    for index, cells in enumerate(title_rows):
        if _get_numeric_mask(cells) == numeric_mask:
            raise InputError(
                f"{name}, line {index + 1}: this looks like a row of the table, but is above its "
                "start. Put the header first, or remove the line."
            )


def _has_r_row_names(header: list[str], data_rows: list[list[str]]) -> bool:
    """Returns whether the rows start with unique names that have no header cell, as R writes."""
    return (
        all(len(row) == len(header) + 1 for row in data_rows)
        and any(row[-1] for row in data_rows)
        and len({row[0] for row in data_rows}) == len(data_rows)
    )


def _is_repeated_header(cells: pd.DataFrame, header: list[str]) -> pd.Series:
    """Returns the mask of rows that equal `header`, as in files that were concatenated."""
    names = unescape_text(pd.Series(header))
    is_equal = pd.DataFrame({index: cells[index] == name for index, name in names.items()})
    # Each concatenated file may start with a byte-order mark.
    is_first_cell_equal = is_equal.pop(0) | cells[0].str.startswith(_BYTE_ORDER_MARK)
    return is_first_cell_equal & is_equal.all(axis=1)


def _read_text_chunks(origin: Origin, file: TextIO, find_table: TableFinder) -> Iterator[CellTable]:
    """Yields the table in a text `file` in chunks, without its title, header or blank rows."""
    lines = text_files.peek_lines(file)
    layout = find_table(origin.name, lines)
    separator, title_line_count, has_header = layout
    origin = dataclasses.replace(origin, separator=separator)
    sources.check_size(origin.name, origin.line_count - title_line_count - has_header)

    title_rows = [split_line(line, separator) for line in lines[:title_line_count]]
    preview_rows = split_rows(lines[title_line_count:], separator)
    top_row = preview_rows[0]
    data_rows = [row for row in preview_rows[has_header:] if any(row)]
    max_cell_count = max(map(len, preview_rows))
    sources.check_size(origin.name, 0, max_cell_count)
    _check_title(origin.name, title_rows, data_rows[0] if data_rows else [])

    first_line = title_line_count + 1
    names: Sequence[str] | range = range(len(top_row))
    if has_header:
        header = ["", *top_row] if _has_r_row_names(top_row, data_rows) else top_row
        names = _parse_column_names(origin.format_location(first_line), header)
    # Trailing separators are common, so a row may have extra cells, provided that they are empty.
    column_capacity = max(len(names), max_cell_count) + 1

    for cells in parse_text_chunks(origin, file, first_line, len(names), column_capacity):
        is_nonempty = cells != ""
        is_data_row = is_nonempty.any(axis=1)
        if has_header:
            is_data_row &= ~_is_repeated_header(cells, top_row) & (cells.index != first_line)
        if separator == " ":
            is_too_short = is_data_row & ~is_nonempty.iloc[:, -1]
            if is_too_short.any():
                raise InputError(
                    f"{origin.format_location(is_too_short.idxmax())}: a cell is missing, and in "
                    "a space-separated table its column is ambiguous. Write NA for a missing value."
                )
        yield CellTable(cells[is_data_row].set_axis(names, axis=1), origin, layout)


def _has_column_names(frame: pd.DataFrame) -> bool:
    """Returns whether the column labels of `frame` are names rather than integers."""
    return frame.columns.dtype.kind not in "iu"


def format_frame_rows(frame: pd.DataFrame) -> list[str]:
    """Returns the column names of `frame`, if any, and its first rows, as tab-separated lines."""
    rows = frame.head(sources.PREVIEW_LINE_COUNT).astype(object).fillna("").to_numpy().tolist()
    if _has_column_names(frame):
        rows.insert(0, frame.columns)
    return list(text_files.format_rows(rows))


def _read_frame_cells(name: str, frame: pd.DataFrame, find_table: TableFinder) -> CellTable:
    """Returns the table in `frame` with its dtypes, without its title, header or blank rows."""
    sources.check_size(name, *frame.shape)
    frame = reset_named_index(frame)
    lines = format_frame_rows(frame)
    has_names = _has_column_names(frame)
    layout = find_table(name, lines)
    separator, title_line_count, has_header = layout
    if separator != "\t":
        raise InputError(f"{name} has several cells in one column. Give pandas the right sep.")
    if has_names and not has_header and not title_line_count:
        raise InputError(f"{name} has a data row as its header. Pass header=None to pandas.")

    rows = [split_line(line, "\t") for line in lines]
    first_data_index = title_line_count + has_header
    _check_title(name, rows[:title_line_count], next(iter(rows[first_data_index:]), []))
    names = (
        _parse_column_names(name, rows[title_line_count]) if has_header else range(frame.shape[1])
    )
    cells = frame.set_axis(names, axis=1).set_axis(range(1, len(frame) + 1))
    # The column names are a line of the preview, but not a row of the frame.
    cells = cells.iloc[first_data_index - has_names :]
    is_blank = np.ones(len(cells), bool)
    for _, column in cells.items():
        is_blank[is_blank] = ~is_filled(column[is_blank])
    return CellTable(cells[~is_blank], Origin(name, is_typed=True), layout)


def _read_chunks(source: Source, find_table: TableFinder) -> Generator[CellTable]:
    """Yields the table in `source`: in chunks if it is text, and otherwise in one chunk."""
    if isinstance(source, pd.DataFrame):
        yield _read_frame_cells("The DataFrame", source, find_table)
    elif read_frame := FRAME_READERS.get(sources.get_format_suffix(source)):
        yield _read_frame_cells(str(source), read_frame(source), find_table)
    else:
        with text_files.open_table_text(source, find_table) as (origin, file):
            yield from _read_text_chunks(origin, file, find_table)


def _prefetch_chunks(chunks: Generator[CellTable]) -> Generator[CellTable]:
    """Yields `chunks`, while a background thread parses the next one."""
    results = prefetch_map(lambda _: next(chunks, None), itertools.count())
    with contextlib.closing(chunks), contextlib.closing(results):
        for chunk in results:
            if chunk is None:
                return
            yield chunk


def _find_filled_columns(cells: pd.DataFrame) -> range:
    """Returns the range from the first to the last non-empty column of a headerless table."""
    first = next(index for index in cells.columns if is_filled(cells[index]).any())
    last = next(index for index in cells.columns[::-1] if is_filled(cells[index]).any())
    return range(first, last + 1)


def _trim_columns(chunk: CellTable, table_columns: range) -> pd.DataFrame:
    """Returns the `table_columns` of a headerless `chunk`, and raises if another has a value."""
    filled_columns = _find_filled_columns(chunk.cells)
    for index in (filled_columns[0], filled_columns[-1]):
        if index not in table_columns:
            line = (chunk.cells[index] != "").idxmax()
            raise make_long_row_error(chunk.origin, line, len(table_columns))
    return chunk.cells.iloc[:, table_columns.start : table_columns.stop]


def read_cells(
    source: Source,
    find_table: TableFinder,
    convert_chunk: Callable[[CellTable], pd.DataFrame] | None = None,
) -> CellTable:
    """Returns a table's cells: as text, or with their dtypes for a DataFrame or structured file.

    Args:
        source: The file or DataFrame to read.
        find_table: Detects the table's layout from the first lines of `source`.
        convert_chunk: Converts each chunk as it is read, so that the text cells of a large file
            are never all in memory at once.
    """
    frames = []
    table_columns = None
    with contextlib.closing(_prefetch_chunks(_read_chunks(source, find_table))) as chunks:
        for chunk in chunks:
            cells = chunk.cells
            if cells.empty:
                continue
            if not chunk.layout.has_header:
                # Columns are identified by position, so only the outer empty ones are dropped.
                table_columns = table_columns or _find_filled_columns(cells)
                cells = _trim_columns(chunk, table_columns)
            frames.append(convert_chunk(chunk._replace(cells=cells)) if convert_chunk else cells)
    cells = pd.concat(frames) if frames else chunk.cells
    empty_columns = [
        name for name in cells if is_unnamed_column(str(name)) and not is_filled(cells[name]).any()
    ]
    return chunk._replace(cells=cells.drop(columns=empty_columns))
