"""Opening a text file, or one sheet of a workbook, as lines of delimited text."""

import contextlib
import csv
import io
import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TextIO

lazy import python_calamine

from jaxplan.core.errors import InputError
from jaxplan.io.tables import sources
from jaxplan.io.tables.sources import MAX_LINE_LENGTH, PREVIEW_LINE_COUNT, Origin
from jaxplan.io.tables.values import FLOAT64_EXACT_LIMIT

# Receives a table's name and its first lines, and raises `InputError` if they contain no table.
type PreviewCheck = Callable[[str, list[str]], object]


def _count_lines(path: Path, file: TextIO) -> int:
    """Returns the number of the last non-blank line, and checks the limits before any parsing."""
    newline_count = 0
    last_line = 0
    # The length of the line that is still unterminated at the end of the previous chunk.
    partial_length = 0
    while chunk := file.read(MAX_LINE_LENGTH):
        null_offset = chunk.find("\0")
        if null_offset >= 0:
            line = newline_count + 1 + chunk.count("\n", 0, null_offset)
            raise InputError(f"{path}, line {line}: {sources.NOT_TEXT_MESSAGE}")
        # Only a line that spans several chunks can be too long.
        first_segment, newline, _ = chunk.partition("\n")
        partial_length += len(first_segment)
        if partial_length > MAX_LINE_LENGTH:
            raise InputError(
                f"{path}, line {newline_count + 1}: this line exceeds the limit of "
                f"{MAX_LINE_LENGTH:,} characters. A table must have one line per row."
            )
        if newline:
            partial_length = len(chunk) - chunk.rfind("\n") - 1
        newline_count += chunk.count("\n")
        if text_length := len(chunk.rstrip()):
            last_line = newline_count + 1 - chunk.count("\n", text_length)
        # The preview lines may be a title. The exact row count is checked once the layout is known.
        sources.check_size(path, last_line - PREVIEW_LINE_COUNT)
    file.seek(0)
    return last_line


def peek_lines(file: TextIO) -> list[str]:
    """Returns the first `PREVIEW_LINE_COUNT` lines of `file`, and rewinds it."""
    all_lines = iter(lambda: file.readline(MAX_LINE_LENGTH), "")
    lines = list(itertools.islice(all_lines, PREVIEW_LINE_COUNT))
    file.seek(0)
    return lines


def _format_cell(value: object) -> str:
    """Returns `value` as one line of text. An integer-valued float has no decimal point."""
    if isinstance(value, float) and value.is_integer() and abs(value) < FLOAT64_EXACT_LIMIT:
        value = int(value)
    return " ".join(str(value).splitlines())


def format_rows(rows: Iterable[Iterable[object]]) -> TextIO:
    """Returns `rows` as an in-memory file of tab-separated text, with one line per row."""
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    writer.writerows(map(_format_cell, row) for row in rows)
    text.seek(0)
    return text


def _format_sheet_name(path: Path, sheet_name: str) -> str:
    """Returns the name by which messages refer to a sheet of the workbook `path`."""
    return f"{path}, sheet '{sheet_name}'"


def _read_sheets(path: Path) -> dict[str, TextIO]:
    """Returns each non-empty sheet of a workbook as tab-separated text, keyed by sheet name."""
    sources.check_byte_count(path, sources.get_file_status(path).st_size)
    texts = {}
    try:
        with python_calamine.CalamineWorkbook.from_path(path) as workbook:
            for sheet_name in workbook.sheet_names:
                sheet = workbook.get_sheet_by_name(sheet_name, load_merged_cells=False)
                if not sheet.end:
                    continue
                last_row, last_column = sheet.end
                name = _format_sheet_name(path, sheet_name)
                sources.check_size(name, last_row + 1, last_column + 1)
                # An error value such as #REF! is read as its text, and not as an empty cell.
                rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
                texts[sheet_name] = format_rows(
                    [getattr(cell, "value", cell) for cell in row] for row in rows
                )
    except (OSError, python_calamine.CalamineError) as error:
        raise InputError(
            f"{path} cannot be read as a workbook: {error}. If it is text, use the extension .txt."
        ) from None
    return texts


def _open_table_sheet(path: Path, check_preview: PreviewCheck) -> tuple[Origin, TextIO]:
    """Returns the origin and the text of the only sheet that passes `check_preview`."""
    texts = _read_sheets(path)
    table_sheets = []
    error_messages = []
    for sheet_name, text in texts.items():
        try:
            check_preview(_format_sheet_name(path, sheet_name), peek_lines(text))
            table_sheets.append(sheet_name)
        except InputError as error:
            error_messages.append(str(error))
    if not table_sheets:
        raise InputError("\n".join(error_messages) or f"{path} is empty.")
    if len(table_sheets) > 1:
        raise InputError(
            f"{path} has a table on each of the sheets {', '.join(table_sheets)}. Save each as a "
            "separate file, or pass pandas.read_excel(path, sheet_name=..., dtype=str) instead."
        )
    (table_sheet,) = table_sheets
    if skipped_sheets := [name for name in texts if name != table_sheet]:
        warnings.warn(
            f"In {path}, these sheets were not read: {', '.join(skipped_sheets)}.", stacklevel=2
        )
    return Origin(_format_sheet_name(path, table_sheet), is_sheet=True), texts[table_sheet]


@contextlib.contextmanager
def open_table_text(path: Path, check_preview: PreviewCheck) -> Iterator[tuple[Origin, TextIO]]:
    """Yields the origin and text of a file, or of the one sheet that passes `check_preview`."""
    if path.suffix.lower() in sources.WORKBOOK_SUFFIXES:
        yield _open_table_sheet(path, check_preview)
        return
    with sources.open_text(path) as file:
        yield Origin(str(path), line_count=_count_lines(path, file)), file
