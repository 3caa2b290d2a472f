"""Parsing the planner's parameters from the lab's rows, a table with named columns, or JSON."""

import difflib
import json
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxplan.core.errors import InputError
from jaxplan.io.format_detection import (
    PARAMETER_COUNTS,
    find_numbered_columns,
    reject_choice_tables,
)
from jaxplan.io.parameters import lab_rows
from jaxplan.io.parameters.algorithm_columns import (
    check_param_names,
    get_file_spec,
    split_algorithm,
)
from jaxplan.io.parameters.lab_rows import SPEC
from jaxplan.io.tables import sources
from jaxplan.io.tables.cells import (
    SEPARATORS,
    TableLayout,
    count_filled_cells,
    read_cells,
    split_line,
)
from jaxplan.io.tables.sources import Origin, Source
from jaxplan.io.tables.values import (
    NUMBER_PATTERN,
    check_cells,
    convert_to_text,
    normalize_name,
    normalize_unicode,
    parse_floats,
    parse_participant_ids,
    reject_summary_rows,
)
from jaxplan.search import parameters

# Format 2 added the column `algorithm`.
FORMAT_VERSION = 2
_CANONICAL_NAMES = {
    normalize_name(name): name
    for name in (*SPEC, "participant", "fold", "budget", "algorithm", "format_version")
}
_INFINITY_PATTERN = r"(?i)\+?inf(inity)?"
# A line with this many parameter names is a header, and one with this many numbers is a data row.
_MIN_HEADER_NAMES = 3
_MIN_ROW_NUMBERS = 5


class ParamTable(NamedTuple):
    """The parsed content of a parameter file.

    Attributes:
        table: One row per parameter set, with parameters as floats and labels as text.
        budget: `"geometric"` or `"fixed"`, or `None` if the file does not specify it.
        algorithm: The name of the search algorithm.
    """

    table: pd.DataFrame
    budget: str | None = None
    algorithm: str = "best_first"


def _canonicalize_name(name: str) -> str:
    """Returns jaxplan's spelling of a known column `name`, and any other name unchanged."""
    return _CANONICAL_NAMES.get(normalize_name(name), name)


def _find_similar_parameter(name: str) -> str | None:
    """Returns the parameter of which the column `name` is probably a misspelling, if any."""
    # A name with a parameter's suffix is unlikely to be a label, so a weaker match suffices.
    cutoff = 0.5 if name.lower().endswith(("scale", "drop", "threshold")) else 0.88
    matches = difflib.get_close_matches(name.lower(), SPEC, n=1, cutoff=cutoff)
    return matches[0] if matches else None


def is_reserved_column_name(name: str, algorithm_name: str = "best_first") -> bool:
    """Returns whether a label column called `name` would not be read back as a label."""
    metadata_names = ("budget", "algorithm", "format_version", "split")
    reserved_names = map(normalize_name, (*SPEC, *get_file_spec(algorithm_name), *metadata_names))
    return normalize_name(name) in reserved_names or _find_similar_parameter(name) is not None


def reject_misspelled_columns(origin: Origin | str, names: pd.Index) -> None:
    """Raises `InputError` for a misspelled parameter in `names`, which would be read as a label."""
    for name in map(str, names):
        if name not in SPEC and (suggestion := _find_similar_parameter(name)):
            raise InputError(
                f"{origin}: '{name}' is not a parameter. Did you mean '{suggestion}'? If it is a "
                "label, rename it."
            )


def _check_positional_row(name: str, lines: list[str], separator: str) -> None:
    """Raises if the first data row, which is the last of `lines`, is ambiguous without a header."""
    *earlier_rows, row = (split_line(line, separator) for line in lines)
    numbers = [cell for cell in row if cell]
    location = f"{name}, line {len(lines)}"
    has_unknown_header = any(count_filled_cells(cells) == len(numbers) for cells in earlier_rows)
    if len(numbers) > 1 and has_unknown_header:
        raise InputError(
            f"{location}: the header above does not use jaxplan's names, which are "
            f"{', '.join(parameters.NAMES)}."
        )
    if len(numbers) == 9 < len(row) and separator != " ":
        raise InputError(
            f"{location}: nine numbers and an empty cell may be a set of 9, or a set of 10 with "
            "one missing. Fill the cell, or remove its separator."
        )
    # The sixth number is always 1. If it is not written as 1.000, the point may separate thousands.
    if len(numbers) == 58 and numbers[0] == "10.000" and numbers[5] != "1.000":
        raise InputError(f"{location}: 10.000 may be ten or ten thousand. Write 10 or 10000.")


def _find_table(name: str, lines: list[str]) -> TableLayout:
    """Locates the header or the first data row. A malformed row is never skipped as a title."""
    if lines and lines[0].lstrip().startswith(("{", "[{", "[\n")):
        raise InputError(f"{name} looks like JSON. If it is, use the extension .json.")
    for index, line in enumerate(lines):
        for separator in SEPARATORS:
            cells = [cell for cell in split_line(line, separator) if cell]
            parameter_count = sum(_canonicalize_name(cell) in SPEC for cell in cells)
            if parameter_count >= _MIN_HEADER_NAMES or find_numbered_columns(cells):
                return TableLayout(separator, index, has_header=True)
            number_count = sum(bool(re.fullmatch(NUMBER_PATTERN, cell)) for cell in cells)
            is_mostly_numeric = number_count > len(cells) / 2
            if is_mostly_numeric and (number_count >= _MIN_ROW_NUMBERS or len(cells) == 1):
                _check_positional_row(name, lines[: index + 1], separator)
                return TableLayout(separator, index, has_header=False)
    raise InputError(
        f"{name} holds no parameters. It needs rows of 9, 10 or 58 numbers, or a header with the "
        f"names {', '.join(parameters.NAMES)}, within its first {sources.PREVIEW_LINE_COUNT} lines."
    )


def _parse_numbers(origin: Origin, cells: pd.DataFrame) -> pd.DataFrame:
    """Parses all `cells` as one column, so that one clear decimal comma disambiguates the rest."""
    column_count = cells.shape[1]
    text = pd.Series(cells.to_numpy().ravel(), cells.index.repeat(column_count), dtype="str")
    is_infinite = text.str.fullmatch(_INFINITY_PATTERN)
    is_number = is_infinite | text.str.replace("\N{MINUS SIGN}", "-").str.fullmatch(NUMBER_PATTERN)
    # The error message then names the column of the first invalid cell.
    text.name = cells.columns[is_number.argmin() % column_count]
    check_cells(origin, text, is_number, "It must be a number.")
    finite_numbers = parse_floats(origin, text.mask(is_infinite, "0").rename("a parameter"))
    numbers = np.where(is_infinite, np.inf, finite_numbers).reshape(cells.shape)
    return pd.DataFrame(numbers, cells.index, cells.columns)


def _parse_lab_rows(origin: Origin, cells: pd.DataFrame) -> pd.DataFrame:
    """Parses the lab's rows of numbers, or one set in a single column, into named parameters."""
    cells = cells.set_axis([f"number {index + 1}" for index in range(cells.shape[1])], axis=1)
    rows = _parse_numbers(origin, cells).to_numpy()
    if rows.shape[1] == 1:
        rows = rows.T
    if rows.shape[1] not in PARAMETER_COUNTS:
        raise InputError(
            f"{origin}, read as the planner's parameters, has {rows.shape[1]} numbers per set. "
            "The lab's rows have 9, 10 or 58."
        )
    params, is_unrepresentable = lab_rows.decode_lab_rows(rows)
    if is_unrepresentable.any():
        row_index, column_index = np.argwhere(is_unrepresentable)[0]
        raise InputError(
            f"{origin.format_location(cells.index[row_index])}: number {column_index + 1} is "
            f"{rows[row_index, column_index]:g}, which neither the planner nor its extensions can "
            "represent together with the other numbers."
        )
    return pd.DataFrame(params, index=cells.index[: len(rows)])


def _check_labels(origin: Origin, cells: pd.DataFrame) -> None:
    """Raises `InputError` for a summary row or an invalid participant id in a named table."""
    for name in cells.columns.difference(list(SPEC)):
        reject_summary_rows(origin, cells[name])
    if "participant" in cells:
        parse_participant_ids(origin, cells["participant"])


def _reject_duplicate_columns(origin: Origin, names: pd.Index) -> None:
    """Raises `InputError` if two of the canonical `names` are equal."""
    if names.has_duplicates:
        duplicate_name = names[names.duplicated()][0]
        raise InputError(f"{origin}: two columns mean '{duplicate_name}'. Rename one.")


def _parse_named_columns(origin: Origin, cells: pd.DataFrame) -> ParamTable:
    """Parses a table whose header has the names of the parameters."""
    cells = cells.rename(columns=_canonicalize_name)
    _reject_duplicate_columns(origin, cells.columns)
    # A row that jaxplan wrote is a parameter set, even if it has a label such as "average".
    is_written_by_jaxplan = "format_version" in cells and (cells["format_version"] != "").all()
    if not is_written_by_jaxplan:
        _check_labels(origin, cells)
    if "format_version" in cells:
        version = cells["format_version"]
        is_supported = version.str.fullmatch(rf"[1-{FORMAT_VERSION}]([.,]0+)?")
        check_cells(origin, version, is_supported, "Upgrade jaxplan to read that format.")
    algorithm_name, cells = split_algorithm(origin, cells)
    cells = cells.drop(columns="format_version", errors="ignore")
    _reject_duplicate_columns(origin, cells.columns)
    spec = get_file_spec(algorithm_name)
    reject_misspelled_columns(origin, cells.columns)
    check_param_names(origin, algorithm_name, list(cells))
    if cells.empty:
        raise InputError(f"{origin} has a header and no parameters.")
    if "participant" in cells:
        cells["participant"] = normalize_unicode(cells["participant"])
    budgets = set(cells.pop("budget").str.lower()) if "budget" in cells else {None}
    if budgets not in ({"geometric"}, {"fixed"}, {None}):
        raise InputError(f"{origin}: budget must be geometric throughout, or fixed throughout.")
    param_names = [name for name in cells if name in spec]
    table = cells.assign(**_parse_numbers(origin, cells[param_names]))
    return ParamTable(table, budgets.pop(), algorithm_name)


def _parse_numbered_columns(
    origin: Origin, cells: pd.DataFrame, numbered_columns: list[str]
) -> pd.DataFrame:
    """Parses the lab's rows from `numbered_columns`, and keeps the other columns as labels."""
    if cells.empty:
        raise InputError(f"{origin} has a header and no parameters.")
    label_cells = cells.drop(columns=numbered_columns).rename(columns=_canonicalize_name)
    for _, column in label_cells.items():
        reject_summary_rows(origin, column)
    return label_cells.assign(**_parse_lab_rows(origin, cells[numbered_columns]))


def _build_json_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Returns the key-value `pairs` as a dict, and raises `ValueError` for a duplicate key."""
    keys = [key for key, _ in pairs]
    for key in keys:
        if keys.count(key) > 1:
            raise ValueError(f"'{key}' occurs twice")
    return dict(pairs)


def _read_json_cells(path: Path) -> pd.DataFrame:
    """Returns text cells from a JSON object, a list of objects, or an object with a list `fits`."""
    with sources.open_text(path) as file:
        text = file.read()
    try:
        content = json.loads(
            text, parse_int=str, parse_float=str, object_pairs_hook=_build_json_object
        )
        if isinstance(content, list):
            content = {"fits": content}
        fits = content.pop("fits", [{}])
        # The other top-level members apply to every fit.
        rows = [{**content, **fit} for fit in fits]
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} is not JSON with parameters by name: {error}.") from None
    return pd.DataFrame(rows, range(1, len(rows) + 1), dtype=object).apply(convert_to_text)


def _check_domains(origin: Origin, table: pd.DataFrame, algorithm_name: str) -> None:
    """Raises `InputError` for a parameter outside its domain, or for conflicting drop rates."""
    spec = get_file_spec(algorithm_name)
    for name in table.columns.intersection(list(spec)):
        low, high = spec[name].domain
        advice = f"'{name}' must be between {low:g} and {high:g}."
        check_cells(origin, table[name], table[name].between(low, high), advice)
    try:
        parameters.check_drops(dict(table))
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None


def read_param_table(source: Source) -> ParamTable:
    """Parses and validates the parameter sets in `source`, in any supported format."""
    if isinstance(source, Path) and sources.get_format_suffix(source) == ".json":
        origin = Origin(str(source), is_typed=True)
        parsed = _parse_named_columns(origin, _read_json_cells(source))
    else:
        cells, origin, layout = read_cells(source, reject_choice_tables(_find_table, "parameters"))
        if origin.is_typed:
            cells = cells.apply(convert_to_text)
        if not layout.has_header:
            parsed = ParamTable(_parse_lab_rows(origin, cells))
        elif numbered_columns := find_numbered_columns(list(cells)):
            parsed = ParamTable(_parse_numbered_columns(origin, cells, numbered_columns))
        else:
            parsed = _parse_named_columns(origin, cells)
    _check_domains(origin, parsed.table, parsed.algorithm)
    return parsed._replace(table=parsed.table.reset_index(drop=True))
