"""Loading the table in a JSON, MATLAB or Parquet file as a DataFrame."""

import io
import json
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
lazy import pyarrow as pa
lazy import pyarrow.parquet as pq
lazy from scipy.io import matlab

from jaxplan.core.errors import InputError, format_first_values
from jaxplan.io.tables import sources

_MATLAB_ADVICE = "Save one table with a row per trial from MATLAB, as with writetable(t, 'a.csv')."


def _is_record_list(value: object) -> bool:
    """Returns whether `value` is a non-empty list of dicts."""
    return isinstance(value, list) and bool(value) and all(isinstance(row, dict) for row in value)


def _format_json_cell(value: object) -> str:
    """Returns a JSON value as cell text: a string verbatim, null as empty, and others as JSON."""
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def read_json_frame(path: Path) -> pd.DataFrame:
    """Returns a JSON list of objects as text cells.

    If the list is a member of an object, that object's other members become constant columns.
    """
    with sources.open_text(path) as file:
        try:
            content = json.load(file)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} is not valid JSON: {error}.") from None
    members = content if isinstance(content, dict) else {"": content}
    record_lists = [value for value in members.values() if _is_record_list(value)]
    if len(record_lists) != 1:
        raise InputError(
            f"{path} must contain one JSON list of row objects, and has {len(record_lists)}."
        )
    constants = {name: value for name, value in members.items() if not _is_record_list(value)}
    rows = [
        {name: _format_json_cell(value) for name, value in (constants | record).items()}
        for record in record_lists[0]
    ]
    return pd.DataFrame(rows, dtype="str")


def _tabulate_struct_array(path: Path, elements: list[dict[str, Any]]) -> pd.DataFrame:
    """Concatenates the `elements`, each of which is one trial or one participant's trials."""
    tables = [_tabulate_variables(path, element) for element in elements]
    joined = pd.concat(tables, ignore_index=True)
    if len(joined) == len(tables):
        return joined
    element_numbers = np.repeat(np.arange(len(tables)) + 1, [len(table) for table in tables])
    return joined.assign(struct_index=element_numbers)


def _tabulate_variables(path: Path, variables: Mapping[str, Any]) -> pd.DataFrame:
    """Returns vectors of equal length as columns, and scalars as constant columns."""
    values = list(variables.values())
    if len(values) == 1 and isinstance(values[0], dict):
        return _tabulate_variables(path, values[0])
    if len(values) == 1 and _is_record_list(values[0]):
        return _tabulate_struct_array(path, values[0])

    columns = {}
    for name, value in variables.items():
        # MATLAB's empty matrix is its missing value.
        column = np.asarray(value if np.size(value) else np.nan)
        is_text = column.dtype == object and all(np.ndim(cell) == 0 for cell in column.flat)
        is_nested = isinstance(value, dict) or _is_record_list(value)
        if is_nested or column.ndim > 1 or not (is_text or column.dtype.kind in "biufU"):
            raise InputError(
                f"{path} is a MATLAB file that does not hold one table: '{name}' is not a vector "
                f"of numbers or text. {_MATLAB_ADVICE}"
            )
        columns[name] = column if column.ndim else column.item()
    lengths = {len(column) for column in columns.values() if np.ndim(column)}
    if len(lengths) > 1 or not columns:
        raise InputError(
            f"{path} is a MATLAB file that does not hold one table: its variables "
            f"({format_first_values(list(columns))}) must be vectors of one length. "
            f"{_MATLAB_ADVICE}"
        )
    return pd.DataFrame(columns, index=range(max(lengths, default=1)))


def read_matlab_frame(path: Path) -> pd.DataFrame:
    """Returns the one table of a MAT-file: named vectors, a struct of them, or a struct array."""
    content = io.BytesIO(sources.read_bytes(path))
    try:
        variables = matlab.loadmat(content, simplify_cells=True)
    except NotImplementedError:
        raise InputError(f"{path} is a MATLAB 7.3 file, which is HDF5. {_MATLAB_ADVICE}") from None
    except (matlab.MatReadError, OSError, ValueError, TypeError, IndexError, zlib.error) as error:
        raise InputError(f"{path} cannot be read as a MATLAB file: {error}.") from None
    # SciPy adds entries such as `__header__`.
    user_variables = {name: value for name, value in variables.items() if not name.startswith("__")}
    return _tabulate_variables(path, user_variables)


def read_parquet_metadata(path: Path) -> pq.FileMetaData:
    """Returns a Parquet file's metadata, and raises if a later release of jaxplan wrote it."""
    sources.get_file_status(path)  # Raises the usual error for a missing file.
    try:
        metadata = pq.read_metadata(path)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} cannot be read as Parquet: {error}") from None
    version = (metadata.metadata or {}).get(sources.VERSION_KEY.encode(), b"1").decode()
    if version != str(sources.FORMAT_VERSION):
        raise InputError(f"{path} has format {version}. Upgrade jaxplan to read it.")
    return metadata


def read_parquet_frame(path: Path, max_row_count: int | None = None) -> pd.DataFrame:
    """Returns a Parquet file's table, or only its first `max_row_count` rows."""
    metadata = read_parquet_metadata(path)
    sources.check_size(path, metadata.num_rows)
    try:
        with pq.ParquetFile(path, metadata=metadata) as file:
            if max_row_count and metadata.num_rows:
                return next(file.iter_batches(max_row_count)).to_pandas()
            return file.read().to_pandas()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is damaged: {error}") from None


FRAME_READERS: dict[str, Callable[[Path], pd.DataFrame]] = {
    ".json": read_json_frame,
    ".mat": read_matlab_frame,
    **dict.fromkeys(sources.PARQUET_SUFFIXES, read_parquet_frame),
}
