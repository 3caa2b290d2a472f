"""Detecting the layout of a table of moves, and the role of each of its columns."""

import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

from jaxplan.core.columns import make_unique_name
from jaxplan.core.errors import InputError
from jaxplan.io.choices.column_names import PARTICIPANT_COLUMN_NAMES
from jaxplan.io.tables.cells import (
    SEPARATORS,
    CellTable,
    TableLayout,
    count_filled_cells,
    split_line,
)
from jaxplan.io.tables.sources import PREVIEW_LINE_COUNT
from jaxplan.io.tables.values import NUMBER_PATTERN, convert_to_text, normalize_name

# "own" is jaxplan's native layout.
MoveLayout = Literal["own", "lab", "header", "osf", "games"]
LAYOUT_DESCRIPTIONS = {
    "own": "jaxplan's own layout",
    "lab": "the lab's table",
    "header": "the lab's table with a header",
    "osf": "the OSF table",
    "games": "game records",
}
MOVE_COLUMNS = ("black", "white", "color", "move")
NATIVE_COLUMNS = ("black", "white", "move", "participant", "game")
PREVIOUS_MOVE_COLUMNS = ("last_move", "own_last_move")
LAB_COLUMNS_BY_WIDTH = {
    6: (*MOVE_COLUMNS, "response_time", "participant"),
    7: (*MOVE_COLUMNS, "response_time", "fold", "participant"),
    8: (*MOVE_COLUMNS, "response_time", "fold", "participant", "row_id"),
}
IS_WHITE_BY_COLOR = {"black": False, "b": False, "0": False, "white": True, "w": True, "1": True}
DASH_PATTERN = " ?[-\N{EN DASH}] ?"
RECORD_PATTERN = f"[0-9]{{1,9}}({DASH_PATTERN}[0-9]{{1,9}})*"

# The column names that denote each role, in the form that `normalize_name` returns. They are in
# groups of decreasing priority: a group applies only if no column matches an earlier group.
type RoleAliases = dict[str, list[tuple[str, ...]]]
_COMMON_ALIASES: RoleAliases = {
    "response_time": [("responsetime", "rt", "reactiontime")],
    "fold": [("fold", "crossvalidationgroup")],
    "participant": [
        ("participant",),
        PARTICIPANT_COLUMN_NAMES,
        ("pid", "playerid", "user", "userid"),
    ],
    "row_id": [("rowid",)],
}
_BITBOARD_ALIASES: RoleAliases = {
    **_COMMON_ALIASES,
    "black": [("black",)],
    "white": [("white",)],
    "move": [("move",)],
}
_COLOR_NAMES = ("color", "colour")
_SIDE_NAMES = ("side", *_COLOR_NAMES)
_PREFIXED_SIDE_NAMES = tuple(
    prefix + name for prefix in ("participant", "player", "user") for name in _SIDE_NAMES
)
_ALIASES_BY_LAYOUT: dict[str, RoleAliases] = {
    "own": {
        **_BITBOARD_ALIASES,
        "game": [("game",)],
        "last_move": [("lastmove",)],
        "own_last_move": [("ownlastmove",)],
    },
    "header": {**_BITBOARD_ALIASES, "color": [_COLOR_NAMES]},
    "osf": {
        **_BITBOARD_ALIASES,
        "black": [("blackpieces",)],
        "white": [("whitepieces",)],
        "color": [_COLOR_NAMES],
        "experiment": [("experiment",)],
    },
    "games": {
        **_COMMON_ALIASES,
        "record": [
            ("record", "gamerecord"),
            ("squares", "sequence", "movesequence", "movelist"),
            ("moves",),
            ("game", "move"),
        ],
        "color": [_SIDE_NAMES, _PREFIXED_SIDE_NAMES],
    },
}
_REQUIRED_ROLES = {
    "own": ("black", "white", "move", "game"),
    "header": MOVE_COLUMNS,
    "osf": MOVE_COLUMNS,
    "games": ("record", "color"),
}
# Column names that may or may not identify the participant.
_AMBIGUOUS_ID_NAMES = ("id", "player", "name")


class MoveSchema(NamedTuple):
    """The interpretation of a table's columns.

    Attributes:
        layout: The layout of the table.
        column_names: The role of each column, or its name in the file if it has no role.
    """

    layout: MoveLayout
    column_names: list[str]


def _match_columns(alias_groups: list[tuple[str, ...]], names: list[str]) -> list[str]:
    """Returns the `names` that are in the first of `alias_groups` to contain any of them."""
    for aliases in alias_groups:
        if matches := [name for name in names if normalize_name(name) in aliases]:
            return matches
    return []


def _detect_header_layout(names: list[str]) -> MoveLayout | None:
    """Returns the layout of a header, even if it lacks a column, or `None` for any other line."""
    normalized_names = set(map(normalize_name, names))
    has_both_bitboards = {"black", "white"} <= normalized_names
    has_move = "move" in normalized_names
    if normalized_names & {"blackpieces", "whitepieces"} and not has_both_bitboards:
        return "osf"
    if has_both_bitboards and has_move:
        return "header" if normalized_names.intersection(_COLOR_NAMES) else "own"
    has_record_columns = all(
        _match_columns(_ALIASES_BY_LAYOUT["games"][role], names)
        for role in _REQUIRED_ROLES["games"]
    )
    # An incomplete header of the lab's table is recognized, so that the error can name what is
    # missing. It needs a bitboard, and either the move or two more of the lab's columns.
    lab_column_count = len(normalized_names & {*MOVE_COLUMNS, *_COLOR_NAMES})
    if normalized_names & {"black", "white"} and (has_move or lab_column_count >= 3):
        return "games" if has_record_columns and not has_move else "header"
    return "games" if has_record_columns else None


def find_column_roles(layout: MoveLayout, names: list[str]) -> dict[str, list[str]]:
    """Returns, for each role in `layout`, the column `names` that denote it."""
    return {
        role: _match_columns(alias_groups, names)
        for role, alias_groups in _ALIASES_BY_LAYOUT[layout].items()
    }


def _has_record(cells: list[str]) -> bool:
    """Returns whether any of `cells` is a game record with at least two moves."""
    return any(re.fullmatch(rf"\d\d?({DASH_PATTERN}\d\d?)+", cell) for cell in cells)


def _is_data_row(cells: list[str]) -> bool:
    """Returns whether `cells` resemble a move or a game record.

    The test is permissive, so that a malformed first row raises instead of being read as a title.
    """
    filled_cells = [cell.lower() for cell in cells if cell]
    is_move_value = [
        bool(re.fullmatch(f"{NUMBER_PATTERN}|black|white", cell)) for cell in filled_cells
    ]
    # One of the four move columns may be malformed.
    if sum(is_move_value[: len(MOVE_COLUMNS)]) >= len(MOVE_COLUMNS) - 1:
        has_color = filled_cells[MOVE_COLUMNS.index("color")] in IS_WHITE_BY_COLOR
        if has_color or all(is_move_value) or len(filled_cells) > len(MOVE_COLUMNS):
            return True
    return _has_record(filled_cells) and bool(IS_WHITE_BY_COLOR.keys() & filled_cells)


def _is_part_of_table(cells: list[str], data_row: list[str]) -> bool:
    """Returns whether `cells` are more likely a header or a malformed row than a title."""
    if count_filled_cells(cells) == count_filled_cells(data_row):
        return True
    has_color = any(cell.lower() in ("black", "white") for cell in cells)
    return len(cells) == len(data_row) and (has_color or _has_record(cells))


def _check_title_rows(name: str, title_rows: list[list[str]], data_row: list[str]) -> None:
    """Raises if a line above the first `data_row` of a headerless table belongs to the table."""
    for index, cells in enumerate(title_rows):
        if _is_part_of_table(cells, data_row):
            raise InputError(
                f"{name}, line {index + 1}: this is as wide as the table, but is neither a "
                "move nor a header with the names black, white, color and move, or "
                "record and side. Correct it or remove it."
            )


def _has_header_width(cells: list[str], next_row: list[str]) -> bool:
    """Returns whether `cells` are as wide as `next_row`, unlike a title with a header's words."""
    min_row_width = min(count_filled_cells(cells), len(MOVE_COLUMNS))
    # A header may omit the name of an index column.
    return min_row_width <= len(next_row) and count_filled_cells(next_row) <= len(cells) + 1


def find_table(name: str, lines: list[str]) -> TableLayout:
    """Locates the header or the first data row in `lines`, below any title."""
    rows_by_separator = {
        separator: [split_line(line, separator) for line in lines] for separator in SEPARATORS
    }
    for index in range(len(lines)):
        for separator, rows in rows_by_separator.items():
            cells = rows[index]
            later_rows = [row for row in rows[index + 1 :] if any(row)]
            next_row = later_rows[0] if later_rows else cells
            if separator == " " and len(next_row) == 1:
                continue
            layout = _detect_header_layout(cells)
            if layout == "games" and later_rows and not any(map(_has_record, later_rows)):
                continue  # Other kinds of table may also have columns named game and side.
            if layout and _has_header_width(cells, next_row):
                return TableLayout(separator, index, has_header=True)
            if _is_data_row(cells):
                _check_title_rows(name, rows[:index], cells)
                return TableLayout(separator, index, has_header=False)
    raise InputError(
        f"{name} is not a table of moves. It needs the columns black, white, color and move, or "
        "games such as 13-22-4-14 and a side, separated by tabs, commas, semicolons or spaces, "
        f"starting within its first {PREVIEW_LINE_COUNT} lines."
    )


def _infer_record_columns(table: CellTable) -> list[str]:
    """Infers the roles of the two or three columns of headerless game records from their values."""
    cells = table.cells.apply(convert_to_text)
    record_column = cells.apply(lambda column: column.str.count(DASH_PATTERN).sum()).idxmax()
    other_cells = cells.drop(columns=record_column).apply(lambda column: column.str.lower())
    color_fractions = other_cells.isin(["black", "white"]).mean()
    if not color_fractions.any():
        color_fractions = other_cells.isin(list(IS_WHITE_BY_COLOR)).mean()
    if (color_fractions > 0.5).sum() > 1:
        raise InputError(
            f"{table.origin}: either of two columns may be the side. Add a header with the names "
            "record, side and participant."
        )
    roles = {record_column: "record", color_fractions.idxmax(): "color"}
    return [roles.get(column_index, "participant") for column_index in cells]


def _infer_headerless_schema(table: CellTable, location: str) -> MoveSchema:
    """Infers the schema of a table without a header from its number of columns."""
    column_count = table.cells.shape[1]
    if column_count in (2, 3):
        return MoveSchema("games", _infer_record_columns(table))
    leading_cells = list(map(str, table.cells.iloc[0, : len(MOVE_COLUMNS)]))
    if _has_record(leading_cells) and column_count < min(LAB_COLUMNS_BY_WIDTH):
        raise InputError(
            f"{location}: game records with {column_count} columns need a header, with the names "
            "record, side and participant."
        )
    if column_count not in LAB_COLUMNS_BY_WIDTH:
        raise InputError(
            f"{location}: the table has {column_count} columns. Add a header, or use 6 to 8 "
            "columns: black, white, color, move, response time, [fold], participant, [row id]."
        )
    return MoveSchema("lab", list(LAB_COLUMNS_BY_WIDTH[column_count]))


def _check_roles(
    location: str, layout: MoveLayout, names: list[str], columns_by_role: dict[str, list[str]]
) -> None:
    """Raises `InputError` if the header `names` make a role duplicate, missing or ambiguous."""
    for role, columns in columns_by_role.items():
        if len(columns) > 1:
            raise InputError(
                f"{location}: two columns mean '{role}': {', '.join(columns)}. Rename one."
            )
    if layout == "own" and not columns_by_role["game"]:
        raise InputError(
            f"{location}: the header has no color column and no game column, so the encoding of "
            "a move is ambiguous. Add color if it is 2**square, or game if it is the square."
        )
    required_roles = _REQUIRED_ROLES[layout]
    if any(columns_by_role.get(role) for role in PREVIOUS_MOVE_COLUMNS):
        required_roles += PREVIOUS_MOVE_COLUMNS
    for role in required_roles:
        if not columns_by_role[role]:
            is_osf_board = layout == "osf" and role in ("black", "white")
            expected_name = f"{role}_pieces" if is_osf_board else role
            raise InputError(
                f"{location}: the header has no {expected_name} column, only: {', '.join(names)}."
            )
    ambiguous_columns = _match_columns([_AMBIGUOUS_ID_NAMES], names)
    if ambiguous_columns and not columns_by_role["participant"]:
        raise InputError(
            f"{location}: '{ambiguous_columns[0]}' may be the participant. Rename it to "
            "participant if it is, and otherwise to something else."
        )


def infer_schema(table: CellTable, reserved_names: Iterable[str]) -> MoveSchema:
    """Returns the layout of `table` and the name to use for each column.

    A column is named after its role. A column without a role keeps its name, unless that collides
    with a role or with one of `reserved_names`.
    """
    location = table.origin.format_location(table.layout.title_line_count + 1)
    if not table.layout.has_header:
        return _infer_headerless_schema(table, location)

    names = list(table.cells)
    layout = _detect_header_layout(names) or "header"
    columns_by_role = find_column_roles(layout, names)
    if table.origin.is_typed:
        location = table.origin.name  # The header of a DataFrame has no row number.
    _check_roles(location, layout, names, columns_by_role)
    role_by_name = {columns[0]: role for role, columns in columns_by_role.items() if columns}
    unavailable_names = {
        *reserved_names,
        *MOVE_COLUMNS,
        *PREVIOUS_MOVE_COLUMNS,
        *role_by_name.values(),
    }
    column_names = []
    for name in names:
        if name in role_by_name:
            column_names.append(role_by_name[name])
        elif name in unavailable_names:
            column_names.append(make_unique_name(name, {*unavailable_names, *names}))
        else:
            column_names.append(name)
    return MoveSchema(layout, column_names)
