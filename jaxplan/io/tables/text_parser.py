"""Parsing delimited text into chunks of cells that are indexed by line number."""

import re
from collections.abc import Iterator
from typing import TextIO

import numpy as np
import pandas as pd
lazy from jaxtyping import Int

from jaxplan.core.errors import InputError
from jaxplan.io.tables.sources import Origin
from jaxplan.io.tables.values import is_plain_ascii
from jaxplan.io.tables.writer import unescape_text

_CELLS_PER_CHUNK = 2**21


def make_long_row_error(origin: Origin, line: int | np.integer, column_count: int) -> InputError:
    """Returns the error for a `line` that has more than `column_count` cells."""
    return InputError(
        f"{origin.format_location(line)}: there are more cells than the table's {column_count}. "
        "Remove them, or put quotes around a cell that contains the separator."
    )


def _has_unclosed_quote(
    cells: pd.Series, column_index: int, column_count: int, separator: str
) -> pd.Series:
    """Returns the mask of multi-line `cells` that contain rows of the enclosing table."""
    contains_row = cells.str.count(separator) >= column_count - 1
    if separator == " ":
        return contains_row
    # Such a cell starts with the remainder of its row, and ends with the start of another row. A
    # nested table that was quoted deliberately does not align with the columns in this way.
    first_lines = cells.str.partition("\n")[0]
    last_lines = cells.str.rpartition("\n")[2]
    ends_row = first_lines.str.count(separator) >= column_count - 1 - column_index
    starts_row = last_lines.str.count(separator) >= column_index
    return contains_row & ends_row & starts_row & ~cells.str.contains('"', regex=False)


def _count_line_breaks(
    origin: Origin, cells: pd.DataFrame, first_line: int | np.integer, column_count: int
) -> Int[np.ndarray, " rows"]:
    """Counts the line breaks in each row, and raises if an unclosed quotation mark caused one."""
    break_counts = np.zeros(len(cells), int)
    is_unclosed = np.zeros(len(cells), bool)
    for column_index, column in cells.items():
        is_multiline = column.str.contains("\n", regex=False).to_numpy()
        if not is_multiline.any():
            continue
        multiline_cells = column[is_multiline]
        break_counts[is_multiline] += multiline_cells.str.count("\n")
        is_unclosed[is_multiline] |= _has_unclosed_quote(
            multiline_cells, column_index, column_count, origin.separator
        )
    if is_unclosed.any():
        row_index = is_unclosed.argmax()
        line = first_line + row_index + break_counts[:row_index].sum()
        raise InputError(
            f"{origin.format_location(line)}: a quotation mark is not closed on its line."
        )
    return break_counts


def _convert_parser_error(
    error: pd.errors.ParserError, origin: Origin, line_offset: int | np.integer, column_count: int
) -> InputError:
    """Returns an `InputError` for a pandas `error`, whose row 0 is on line `line_offset`."""
    if match := re.search(r"fields in line (\d+)", str(error)):
        # In this message pandas counts rows from 1.
        return make_long_row_error(origin, line_offset + int(match[1]) - 1, column_count)
    match = re.search(r"starting at row (\d+)", str(error))
    location = origin.format_location(line_offset + int(match[1])) if match else origin.name
    return InputError(f"{location}: a quotation mark is never closed. Close or remove it.")


def parse_text_chunks(
    origin: Origin, file: TextIO, first_line: int, column_count: int, column_capacity: int
) -> Iterator[pd.DataFrame]:
    """Yields chunks of stripped text cells, indexed by the line on which each row starts.

    Args:
        origin: The file's name and separator.
        file: The open file, positioned at its start.
        first_line: The 1-based number of the first line to parse.
        column_count: The number of columns in the table.
        column_capacity: The number of cells to parse per row. Those beyond `column_count` must be
            empty.
    """
    for _ in range(first_line - 1):
        file.readline()
    next_line = first_line
    total_break_count = 0
    try:
        chunks = pd.read_csv(
            file,
            sep=r"\s+" if origin.separator == " " else origin.separator,
            header=None,
            names=range(column_capacity),
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            chunksize=_CELLS_PER_CHUNK // column_capacity,
        )
        for cells in chunks:
            # Plain ASCII columns need no stripping or unescaping, which are slow.
            columns_to_clean = [index for index in cells if not is_plain_ascii(cells[index])]
            break_counts = _count_line_breaks(
                origin, cells[columns_to_clean], next_line, column_count
            )
            preceding_break_counts = break_counts.cumsum() - break_counts
            cells.index = next_line + np.arange(len(cells)) + preceding_break_counts
            next_line += len(cells) + break_counts.sum()
            total_break_count += break_counts.sum()
            for index in columns_to_clean:
                cells[index] = unescape_text(cells[index].str.strip())
            is_too_long = (cells.iloc[:, column_count:] != "").any(axis=1)
            if is_too_long.any():
                raise make_long_row_error(origin, is_too_long.idxmax(), column_count)
            yield cells.iloc[:, :column_count]
    except pd.errors.ParserError as error:
        line_offset = first_line + total_break_count
        raise _convert_parser_error(error, origin, line_offset, column_count) from None
