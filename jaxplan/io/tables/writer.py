"""Writing tables as delimited text, escaped so that a spreadsheet evaluates no cell."""

import re
from os import PathLike
from pathlib import Path

lazy import pandas as pd

from jaxplan.core.errors import InputError, as_path
from jaxplan.runtime.files import write_new_file
lazy from jaxplan.io.tables import sources

_NEEDS_APOSTROPHE = re.compile(r"\s*[=+\-@\t\r']")
# By default, gzip would record the name of the temporary file and the time of writing.
_GZIP_OPTIONS = {"method": "gzip", "filename": "", "mtime": 0}


def unescape_text(column: pd.Series) -> pd.Series:
    """Removes the apostrophes that `write_table` adds. One as in `'t Hooft` is preserved."""
    if not column.str.startswith("'").any():
        return column
    return column.str.replace(f"^'({_NEEDS_APOSTROPHE.pattern})", r"\1", regex=True)


def _escape_cell(cell: object) -> object:
    """Prefixes an apostrophe to text that a spreadsheet would evaluate as a formula."""
    if not isinstance(cell, str):
        return cell
    # The CSV writer does not quote a lone carriage return, which would then end the row.
    text = cell.replace("\r\n", "\n").replace("\r", "\n")
    return f"'{text}" if _NEEDS_APOSTROPHE.match(text) else text


def reset_named_index(table: pd.DataFrame) -> pd.DataFrame:
    """Returns `table` with its named index levels, as from `groupby`, converted to columns."""
    levels = [level for level in table.index.names if level is not None and level not in table]
    return table.reset_index(levels) if levels else table


def write_text(path: Path, table: pd.DataFrame, separator: str, has_header: bool = True) -> None:
    """Appends the escaped rows of `table` to a text file, compressed if `path` ends in `.gz`."""
    table = table.rename(columns=_escape_cell)
    for column_index, (_, column) in enumerate(table.items()):
        if column.dtype.kind in "OU":
            # `Series.map` would convert integers to floats in a column with missing values.
            escaped_cells = [_escape_cell(cell) for cell in column.tolist()]
            table.isetitem(column_index, pd.Series(escaped_cells, table.index, object))
    with path.open("ab") as file:
        table.to_csv(
            file,
            sep=separator,
            header=has_header,
            index=False,
            mode="ab",
            encoding="utf-8",
            compression=_GZIP_OPTIONS if path.suffix.lower() == ".gz" else None,
            lineterminator="\n",
        )


def write_table(path: str | PathLike[str], table: pd.DataFrame, *, overwrite: bool = False) -> None:
    """Writes a table atomically as CSV or tab-separated text.

    Text that a spreadsheet would evaluate as a formula, or that starts with an apostrophe, is
    prefixed with an apostrophe. Every jaxplan reader removes that prefix.

    Args:
        path: The output file. Cells are separated by tabs if the extension is `.tsv`, and by commas
            otherwise. A further `.gz` compresses the file.
        table: The table to write. A named index is written as a column.
        overwrite: Whether to replace an existing file.

    Raises:
        InputError: If `table` is not a DataFrame, the extension implies another format, or the file
            exists and `overwrite` is false.
    """
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"table must be a DataFrame, not {type(table).__name__}.")
    path = as_path(path)
    sources.check_text_suffix(path)
    separator = "\t" if sources.get_format_suffix(path) == ".tsv" else ","
    with write_new_file(path, overwrite) as temporary_path:
        write_text(temporary_path, reset_named_index(table), separator)
