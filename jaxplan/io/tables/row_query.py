"""Evaluating a user's `query` on a table of text cells."""

import re
import tokenize

import pandas as pd

from jaxplan.core.errors import InputError
from jaxplan.io.tables.sources import Origin
from jaxplan.io.tables.values import infer_numeric_column, is_missing

# Matches from the end of a column name to the start of the operand that it is compared with.
_COMPARISON_PATTERN = r"`?\s*(?:[=!<>]=|[<>]|(?:not\s+)?in\b|\.isin\(|\.between\()\s*[\[(]?\s*"
_STRING_LITERAL_PATTERN = r"'[^']*'|\"[^\"]*\""
_EVALUATION_ERRORS = (
    AttributeError,
    KeyError,
    NameError,
    NotImplementedError,
    SyntaxError,
    TypeError,
    ValueError,
    tokenize.TokenError,
)


def _get_reference_pattern(name: str) -> str:
    """Returns a regex that matches the column `name` as a complete identifier."""
    return rf"(?<![\w.]){re.escape(name)}(?!\w)"


def mentions_column(query: str | bool | None, name: str) -> bool:
    """Returns whether `query` refers to the column `name`."""
    if not isinstance(query, str):
        return False
    without_literals = re.sub(_STRING_LITERAL_PATTERN, "", query)
    return bool(re.search(_get_reference_pattern(name), without_literals))


def _convert_column(origin: Origin, column: pd.Series, query: str) -> pd.Series:
    """Converts `column` to the type of its operand in `query`, so that `1` and `'1'` match."""
    reference = _get_reference_pattern(str(column.name))
    if re.search(rf"{reference}({_COMPARISON_PATTERN}['\"]|`?\.str\b)", query):
        return column
    is_empty = is_missing(column)
    lower_case = column.str.lower()
    if not is_empty.all() and lower_case[~is_empty].isin(["true", "false"]).all():
        return lower_case == "true"
    values = infer_numeric_column(Origin(origin.name, origin.separator), column)
    if re.search(rf"{reference}{_COMPARISON_PATTERN}[-.\d]", query):
        return pd.to_numeric(values, errors="coerce")
    return values.mask(is_empty)


def evaluate_query(origin: Origin, cells: pd.DataFrame, query: str) -> pd.Series:
    """Returns the mask of rows for which a pandas expression is true, and raises if none is."""
    columns = {
        name: _convert_column(origin, column, query)
        for name, column in cells.items()
        if mentions_column(query, name)
    }
    try:
        mask = pd.DataFrame(columns, cells.index).eval(
            query, engine="python", local_dict={}, global_dict={}
        )
    except _EVALUATION_ERRORS as error:
        raise InputError(
            f"query={query!r} cannot be evaluated: {error}. Put text in quotes, and a column name "
            f"with a space or a dot in backticks. The columns are: {', '.join(cells)}."
        ) from None
    if not (isinstance(mask, pd.Series) and mask.dtype.kind == "b"):
        raise InputError(f"query={query!r} must be a condition, such as \"phase == 'test'\".")
    if not mask.any():
        raise InputError(f"query={query!r} selects no row of {origin}.")
    return mask.fillna(False).astype(bool)
