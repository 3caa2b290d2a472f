"""Loading a table of choices as text, and assigning its columns to roles such as `choice`."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

import pandas as pd

from jaxplan.core.errors import InputError
from jaxplan.io.choices.choice_directory import (
    add_path_columns,
    has_bids_name,
    read_choice_directory,
)
from jaxplan.io.choices.column_names import (
    ROLE_COLUMN_NAMES,
    ColumnArgument,
    find_column,
    find_header,
    find_known_columns,
    format_argument,
    list_column_names,
)
from jaxplan.io.choices.experiment_layouts import ExperimentLayout, detect_layout, match_columns
from jaxplan.io.tables.cells import is_unnamed_column, read_cells
from jaxplan.io.tables.sources import Origin, Source
from jaxplan.io.tables.values import convert_to_text, is_missing, normalize_name

# A pandas expression, `None` for the default selection, or `False` to keep practice rows too.
Query = str | Literal[False] | None

LOOP_COLUMN = "loop_name"
_MULTI_COLUMN_ROLES = ("participant", "block", "stimulus", "offered")


class ChoiceTable(NamedTuple):
    """A table of choices as text.

    Attributes:
        cells: The cells, indexed by line number.
        origin: The table's origin, for messages.
        roles: The columns that have each role.
        explicit_roles: The roles that the caller has named or set to `False`.
        layout: The conventions of the program that saved the table.
        query: The caller's selection of rows.
        source_row_count: The number of rows before any selection.
    """

    cells: pd.DataFrame
    origin: Origin
    roles: dict[str, list[str]]
    explicit_roles: frozenset[str]
    layout: ExperimentLayout
    query: Query
    source_row_count: int

    @property
    def choice_cells(self) -> pd.Series:
        """The column that has the role `choice`."""
        return self.cells[self.roles["choice"][0]]

    @property
    def outcome_columns(self) -> list[str]:
        """The names of the reward column and the punishment column, where they exist."""
        return [*self.roles["outcome"], *self.roles["punishment"]]

    def get_unused_columns(self) -> list[str]:
        """Returns the columns that have no role, and so are not passed to a model."""
        used_columns = {name for names in self.roles.values() for name in names}
        return [name for name in self.cells if name not in used_columns and name.lower() != "fold"]

    def group_rows(self, column_names: list[str]) -> pd.Series:
        """Returns a code for each row's combination of cells in `column_names`, or 0 if none."""
        if not column_names:
            return pd.Series(0, self.cells.index)
        return self.cells.groupby(column_names, sort=False).ngroup()


class _LoadedTable(NamedTuple):
    """The fields of a `ChoiceTable` that are known before its roles are assigned."""

    cells: pd.DataFrame
    origin: Origin
    layout: ExperimentLayout


def _infer_columns(role: str, header: list[str], layout: ExperimentLayout) -> list[str]:
    """Returns the columns with a conventional name for `role`, or else the name in `layout`."""
    return find_known_columns(role, header) or match_columns(layout.roles.get(role), header)


def _get_loop_names(cells: pd.DataFrame, layout: ExperimentLayout) -> pd.Series:
    """Returns the names of the loops that contain each row, joined by `/`."""
    loop_names = pd.Series("", cells.index)
    for column_name in match_columns(layout.loop_columns, cells):
        # The index column of the loop `trials` is `trials.thisN`.
        loop_name = column_name.rpartition(".")[0]
        is_in_loop = ~is_missing(cells[column_name])
        loop_names = loop_names.mask(is_in_loop, loop_names + "/" + loop_name)
    return loop_names.str.removeprefix("/")


def _load_table(source: Source, explicit_names: set[str], infers_participant: bool) -> _LoadedTable:
    """Reads the cells of `source` as text, and adds the columns that its paths and loops imply.

    Args:
        source: A file, a directory or a DataFrame.
        explicit_names: The column names that the caller has passed, which identify the header.
        infers_participant: Whether the paths give the participant if no column does.
    """
    find_table = functools.partial(find_header, explicit_names)
    paths = None
    if isinstance(source, Path) and source.is_dir():
        cells, origin, paths = read_choice_directory(source, find_table)
    else:
        cells, origin, _ = read_cells(source, find_table)
        if cells.empty:
            raise InputError(f"{origin} has no trials.")
        cells = cells.apply(convert_to_text)
    layout = detect_layout(list(cells))
    if (
        paths is None
        and isinstance(source, Path)
        and layout.has_participant_in_path
        and has_bids_name(source)
    ):
        paths = pd.Series(source.stem, cells.index)
    if paths is not None:
        participant_columns = _infer_columns("participant", list(cells), layout)
        needs_participant = infers_participant and not participant_columns
        cells = add_path_columns(cells, origin, paths, needs_participant)
    if layout.loop_columns:
        cells[LOOP_COLUMN] = _get_loop_names(cells, layout)
    return _LoadedTable(cells, origin, layout)


def _resolve_role(
    table: _LoadedTable, role: str, argument: ColumnArgument, unassigned_columns: list[str]
) -> list[str]:
    """Returns the columns in `argument`, or if it is `None` infers them from those unassigned."""
    if argument is None:
        columns = _infer_columns(role, unassigned_columns, table.layout)
        if len(columns) > 1 and role != "block":
            raise InputError(
                f"{table.origin} has both '{columns[0]}' and '{columns[1]}'. "
                f"Specify which is the {role}, as with {format_argument(role, columns[-1])}."
            )
        return columns
    header = table.cells.columns.tolist()
    columns = [find_column(table.origin, header, name) for name in list_column_names(argument)]
    if len(columns) > 1 and role not in _MULTI_COLUMN_ROLES:
        raise InputError(f"{role} must be one column, not {len(columns)}.")
    return columns


def _check_roles(
    table: _LoadedTable, roles: dict[str, list[str]], arguments: Mapping[str, ColumnArgument]
) -> None:
    """Raises `InputError` if a column has two roles, or a required role has no column."""
    # A column may separate the blocks in addition to having another role.
    used_columns = [name for role, names in roles.items() if role != "block" for name in names]
    for name in used_columns:
        if used_columns.count(name) > 1:
            raise InputError(f"The column '{name}' cannot have two roles.")

    header = table.cells.columns.tolist()
    named_columns = {name for name in header if not is_unnamed_column(name)}
    has_unused_columns = bool(named_columns - {*used_columns, *roles["block"]})
    required_roles = ["choice"]
    if arguments["outcome"] is not False or roles["punishment"]:
        required_roles.append("outcome")
    # Without an unused column that could hold the ids, the table has a single participant.
    if has_unused_columns and arguments["participant"] is None:
        required_roles.append("participant")
    for role in required_roles:
        if roles[role]:
            continue
        message = (
            f"{table.origin} has no column that is recognized as the {role}. Pass one of these "
            f"with {role}= or --columns: {', '.join(header)}."
        )
        if role == "participant":
            message += " For one participant, pass participant=False (--columns participant none)."
        raise InputError(message)


def read_table(
    source: Source, role_arguments: Mapping[str, ColumnArgument], query: Query = None
) -> ChoiceTable:
    """Reads all rows of `source` as text, and assigns its columns to roles.

    Args:
        source: A file, a directory or a DataFrame.
        role_arguments: The caller's columns by role. Other roles are inferred from column names.
        query: The selection of rows, which is stored in the table and not yet applied.
    """
    if not (query is None or query is False or isinstance(query, str)):
        raise InputError(f"query must be a string such as \"phase == 'test'\", not {query!r}.")
    explicit_roles = frozenset(
        role for role, argument in role_arguments.items() if argument is not None
    )
    arguments = dict.fromkeys(ROLE_COLUMN_NAMES) | dict(role_arguments)
    # An explicit outcome is taken to be complete, so no punishment column is inferred.
    if arguments["outcome"] is not None:
        arguments["punishment"] = arguments["punishment"] or False
    explicit_names = {
        normalize_name(name)
        for argument in arguments.values()
        for name in list_column_names(argument)
    }
    table = _load_table(source, explicit_names, infers_participant=arguments["participant"] is None)

    unassigned_columns = [
        name for name in table.cells.columns if normalize_name(name) not in explicit_names
    ]
    roles = {
        role: _resolve_role(table, role, arguments[role], unassigned_columns)
        for role in ROLE_COLUMN_NAMES
    }
    # A column named `outcome` is the net outcome, which already includes any loss.
    if arguments["punishment"] is None and "outcome" in map(normalize_name, roles["outcome"]):
        roles["punishment"] = []
    _check_roles(table, roles, arguments)
    return ChoiceTable(
        cells=table.cells,
        origin=table.origin,
        roles=roles,
        explicit_roles=explicit_roles,
        layout=table.layout,
        query=query,
        source_row_count=len(table.cells),
    )
