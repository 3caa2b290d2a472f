"""Detecting from its first lines whether a file contains moves, choices or parameters."""

import contextlib
import re
from pathlib import Path
from typing import Literal

from jaxplan.core.errors import InputError, as_path
from jaxplan.io.choices.column_names import ROLE_COLUMN_NAMES, find_header, find_known_columns
from jaxplan.io.directories import CHOICE_SUFFIXES, list_data_files
from jaxplan.io.moves import move_layouts
from jaxplan.io.tables import sources, text_files
from jaxplan.io.tables.cells import (
    SEPARATORS,
    TableFinder,
    TableLayout,
    count_filled_cells,
    format_frame_rows,
    split_line,
    split_rows,
)
from jaxplan.io.tables.structured_files import read_matlab_frame, read_parquet_frame
from jaxplan.io.tables.values import NUMBER_PATTERN, normalize_name

FileKind = Literal["moves", "choices", "parameters"]
# The possible widths of the lab's rows of parameters.
PARAMETER_COUNTS = (9, 10, 58)
# Normalized parameter names that are unlikely to occur in any other kind of file.
_PARAMETER_NAME_PATTERN = "pruningthreshold|stoppingprobability|connectedtwo"
_NUMBERED_COLUMN_PATTERN = r"(?i)(?:v|x|p|var|par|param|parameter|theta)?[ _]?(\d+)(?:[.,]0+)?"
_COLOR_PATTERN = r"(?i)\b(black|white)\b"


def find_numbered_columns(header: list[str]) -> list[str]:
    """Returns the columns of a row of the lab's parameters, such as `V1` to `V10`, in order.

    The result is empty unless the numbers are consecutive from 0 or 1, and their count is one of
    `PARAMETER_COUNTS`.
    """
    matches = [re.fullmatch(_NUMBERED_COLUMN_PATTERN, name) for name in header]
    name_by_number = {int(match[1]): match[0] for match in matches if match}
    numbers = sorted(int(match[1]) for match in matches if match)
    column_count = len(numbers)
    is_consecutive = numbers in (list(range(column_count)), list(range(1, column_count + 1)))
    if not is_consecutive or column_count not in PARAMETER_COUNTS:
        return []
    return [name_by_number[number] for number in numbers]


def _find_choice_roles(name: str, lines: list[str]) -> set[str]:
    """Returns the column roles of a choice table, such as `outcome`, that the header provides."""
    try:
        separator, title_line_count, _ = find_header((), name, lines)
    except InputError:
        return set()
    header, *rows = filter(any, split_rows(lines[title_line_count:], separator))
    first_row = rows[0] if rows else []
    # A title may contain column names, but a header names all but at most one of the columns.
    if count_filled_cells(header) < max(2, count_filled_cells(first_row) - 1):
        return set()
    if separator == " " and rows and len(first_row) < len(header):
        return set()
    return {role for role in ROLE_COLUMN_NAMES if find_known_columns(role, header)}


def reject_choice_tables(find_table: TableFinder, expected_kind: FileKind) -> TableFinder:
    """Wraps `find_table`, so that its error for a table of choices names the correct reader."""

    def find_expected_table(name: str, lines: list[str]) -> TableLayout:
        try:
            return find_table(name, lines)
        except InputError:
            if {"choice", "outcome"} <= _find_choice_roles(name, lines):
                raise InputError(
                    f"{name} holds choices, not {expected_kind}. Read it with read_choices, and "
                    "fit it with a learner."
                ) from None
            raise

    return find_expected_table


def _count_numeric_cells(line: str) -> int:
    """Counts the numbers in `line`, using the first separator that yields several cells."""
    candidates = (split_line(line, separator) for separator in SEPARATORS)
    cells = next((row for row in candidates if len(row) > 1), [line.strip()])
    return sum(bool(re.fullmatch(NUMBER_PATTERN, cell)) for cell in cells)


def _has_numbered_header(lines: list[str]) -> bool:
    """Returns whether any of `lines` is a header such as `V1` to `V10`."""
    return any(
        find_numbered_columns(split_line(line, separator))
        for line in lines
        for separator in SEPARATORS
    )


def _classify_lines(name: str, lines: list[str]) -> FileKind:
    """Returns the kind of the file `name` from its first `lines`, or raises `InputError`.

    The tests run from the most reliable to the least, so that a malformed file is still passed to
    its reader, which gives a specific error.
    """
    move_layout = None
    with contextlib.suppress(InputError):
        move_layout = move_layouts.find_table(name, lines)
    if move_layout and move_layout.has_header:
        return "moves"
    if any(re.search(_PARAMETER_NAME_PATTERN, normalize_name(line)) for line in lines):
        return "parameters"
    choice_roles = _find_choice_roles(name, lines)
    if choice_roles & {"choice", "outcome"}:
        return "choices"
    if _has_numbered_header(lines):
        return "parameters"
    mentions_color = any(re.search(_COLOR_PATTERN, line) for line in lines)
    if mentions_color and (move_layout or not choice_roles):
        return "moves"
    if choice_roles:
        return "choices"
    if max(map(_count_numeric_cells, lines), default=0) > max(move_layouts.LAB_COLUMNS_BY_WIDTH):
        return "parameters"
    if move_layout:
        return "moves"
    # One parameter set may also be stored with one number per line.
    numeric_line_count = sum(bool(re.fullmatch(NUMBER_PATTERN, line.strip())) for line in lines)
    if numeric_line_count >= min(PARAMETER_COUNTS):
        return "parameters"
    raise InputError(
        f"{name} holds no table that jaxplan recognizes. Moves need the columns black, white, "
        "color and move, or games such as 13-22-4-14 and a side. Choices need a header such as "
        "participant, choice, outcome; name other columns with --columns. Parameters need their "
        "names, or rows of 9, 10 or 58 numbers. The table must start within "
        f"{sources.PREVIEW_LINE_COUNT} lines."
    )


def _detect_directory_kind(directory: Path) -> FileKind:
    """Returns the kind of the first file of moves or choices in `directory`."""
    for path in list_data_files(directory, CHOICE_SUFFIXES).data_paths:
        with contextlib.suppress(InputError):
            kind = detect_file_kind(path)
            if kind != "parameters":
                return kind
    # The reader of moves then reports why the directory cannot be read.
    return "moves"


def detect_file_kind(path: Path) -> FileKind:
    """Returns what a file or directory contains, or raises `InputError` if it is unrecognized."""
    path = as_path(path)
    if path.is_dir():
        return _detect_directory_kind(path)
    suffix = sources.get_format_suffix(path)
    if suffix == ".json":
        with sources.open_text(path) as file:
            text = normalize_name(file.read(sources.MAX_LINE_LENGTH))
        return "parameters" if re.search(_PARAMETER_NAME_PATTERN, text) else "choices"
    if suffix == ".mat":
        return _classify_lines(str(path), format_frame_rows(read_matlab_frame(path)))
    if path.suffix.lower() in sources.PARQUET_SUFFIXES:
        preview = read_parquet_frame(path, sources.PREVIEW_LINE_COUNT)
        return _classify_lines(str(path), format_frame_rows(preview))
    with text_files.open_table_text(path, _classify_lines) as (origin, file):
        return _classify_lines(origin.name, text_files.peek_lines(file))
