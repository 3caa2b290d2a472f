"""The conventional column names in a table of choices, and finding its header by them."""

import shlex
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from jaxplan.core.errors import InputError
from jaxplan.io.tables.cells import SEPARATORS, TableLayout, split_rows
from jaxplan.io.tables.sources import PREVIEW_LINE_COUNT, Origin
from jaxplan.io.tables.values import normalize_name

# The argument for a role: one column or several, `None` to infer it, or `False` for no column.
ColumnArgument = str | Sequence[str] | Literal[False] | None

# All names below are in the form that `normalize_name` returns.
_ID_SUFFIXES = ("", "id", "nr", "no", "num", "number")
_PARTICIPANT_STEMS = ("participant", "subject", "subj", "sub", "ppt")
PARTICIPANT_COLUMN_NAMES = (
    *(stem + suffix for stem in _PARTICIPANT_STEMS for suffix in _ID_SUFFIXES),
    "partid",
)
ROLE_COLUMN_NAMES = {
    "participant": (*PARTICIPANT_COLUMN_NAMES, "pid", "id"),
    "choice": ("choice", "action", "response"),
    "outcome": ("outcome", "reward", "gain", "feedback"),
    "punishment": ("punishment", "punish", "loss"),
    "block": tuple(
        stem + suffix for stem in ("session", "run", "block") for suffix in _ID_SUFFIXES
    ),
    "stimulus": ("stimulus", "stim", "state", "cue"),
    "trial": tuple("trial" + suffix for suffix in ("", "nr", "no", "num", "number", "index")),
    "offered": (),
}
# These names have other meanings too, so they match only if no other name of their role does.
_AMBIGUOUS_NAMES = {"id", "pid", "action", "response", "gain", "feedback", "trialindex"}
# These names have no role, but identify the header of a BIDS or jsPsych file.
_OTHER_HEADER_NAMES = {"onset", "trialtype"}


class _HeaderScore(NamedTuple):
    """How well a line, split at one separator, fits as the header. Fields compare in order.

    Attributes:
        matches_next_row: Whether it has a known name, and about as many cells as the next row.
        known_name_count: The number of distinct known column names among its cells.
        has_explicit_separator: Whether the separator is not a space, which also splits prose.
        negative_line_index: Breaks ties in favour of the first line.
    """

    matches_next_row: bool
    known_name_count: int
    has_explicit_separator: bool
    negative_line_index: int


def list_column_names(argument: ColumnArgument) -> list[str]:
    """Returns the column names in a role's `argument`, and none for `None` or `False`."""
    if argument is None or argument is False:
        return []
    names = argument if isinstance(argument, list | tuple) else [argument]
    if not all(isinstance(name, str | int) and name is not True for name in names):
        raise InputError(f"Give columns by their names, not as a {type(argument).__name__}.")
    return [str(name) for name in names]


def format_argument(role: str, columns: str | list[str] | Literal[False]) -> str:
    """Returns the argument that assigns `columns` to `role`, in Python and command line syntax."""
    names = list_column_names(columns)
    value = names[0] if len(names) == 1 else names or False
    if role == "offered":
        return f"offered={value!r} (--offered {shlex.join(names) or 'none'})"
    return f"{role}={value!r} (--columns {role} {shlex.quote(','.join(names) or 'none')})"


def quote_column(name: str) -> str:
    """Returns the column `name` as a pandas query refers to it, in backticks if necessary."""
    return name if name.isidentifier() else f"`{name}`"


def find_known_columns(role: str, header: Iterable[str]) -> list[str]:
    """Returns the columns in `header` with a conventional name for `role`, by precedence."""
    known_names = ROLE_COLUMN_NAMES[role]
    matches = [name for name in header if normalize_name(name) in known_names]
    matches.sort(key=lambda name: known_names.index(normalize_name(name)))
    unambiguous_matches = [name for name in matches if normalize_name(name) not in _AMBIGUOUS_NAMES]
    return unambiguous_matches or matches


def find_column(origin: Origin, header: list[str], name: str) -> str:
    """Returns `name` if it is in `header`, or else the one column with its normalized form."""
    if name in header:
        return name
    matches = [column for column in header if normalize_name(column) == normalize_name(name)]
    if len(matches) != 1:
        raise InputError(f"{origin} has no column '{name}', only: {', '.join(header)}.")
    return matches[0]


def _score_header(
    rows: list[list[str]], line_index: int, separator: str, known_names: set[str]
) -> _HeaderScore:
    """Scores `rows[line_index]` as the header, where `rows` are lines split at `separator`."""
    cells = rows[line_index]
    next_row: list[str] = next((row for row in rows[line_index + 1 :] if any(row)), [])
    filled_count = sum(map(bool, cells))
    next_filled_count = sum(map(bool, next_row))
    # A title may contain the same words, but unlike a header it does not have a cell for each cell
    # of the next row. The counts may differ by one, as with an unnamed index column.
    has_matching_width = 1 < next_filled_count <= filled_count + 1 <= len(next_row) + 2
    known_name_count = len(known_names & set(map(normalize_name, cells)))
    return _HeaderScore(
        matches_next_row=has_matching_width and known_name_count > 0,
        known_name_count=known_name_count,
        has_explicit_separator=separator != " ",
        negative_line_index=-line_index,
    )


def find_header(explicit_names: Iterable[str], path: str, lines: list[str]) -> TableLayout:
    """Finds the header line and the separator of a table of choices, below any title.

    Args:
        explicit_names: The column names that the caller has passed. They are searched for in
            addition to the conventional names.
        path: The file's name, for error messages.
        lines: The first lines of the file.
    """
    if any(line.strip() == "*** Header Start ***" for line in lines):
        raise InputError(
            f"{path} is E-Prime's raw log, which is not a table. Export its .edat file from "
            "E-DataAid as tab-delimited text."
        )
    known_names = set(map(normalize_name, explicit_names))
    known_names.update(_OTHER_HEADER_NAMES, *ROLE_COLUMN_NAMES.values())
    scores = {}
    for separator in SEPARATORS:
        rows = split_rows(lines, separator)
        for line_index in range(len(rows)):
            layout = TableLayout(separator, line_index, has_header=True)
            scores[layout] = _score_header(rows, line_index, separator, known_names)
    best_layout = max(scores, key=scores.__getitem__, default=None)
    if best_layout is None or not scores[best_layout].known_name_count:
        raise InputError(
            f"{path} has no header with columns such as participant, choice and outcome in its "
            f"first {PREVIEW_LINE_COUNT} lines. Add one, or pass the names of its columns."
        )
    return best_layout
