"""Converting a column of cells to numbers or labels, with errors that name the invalid line."""

import re
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
lazy from jaxtyping import Bool, Int, UInt8

from jaxplan.core.errors import InputError
from jaxplan.io.tables.sources import Origin

MISSING_MARKERS = ("", "na", "nan", "n/a", "#n/a", "<na>", "null")
NUMBER_PATTERN = r"[+-]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)([eE][+-]?[0-9]+)?"
ROUNDED_NUMBER_PATTERN = r"\d([.,]\d+)?[eE]\+?\d+"
DIGITS_LOST_ADVICE = (
    "A spreadsheet has rounded it, and its digits are lost. Go back to the original file."
)
# Every integer below these limits is exactly representable in the floating-point type.
FLOAT64_EXACT_LIMIT = 2**53
_FLOAT32_EXACT_LIMIT = 2**24
# Every integer with this many digits fits in an int64.
_MAX_INTEGER_DIGITS = 18
_MAX_DISPLAYED_LENGTH = 40
_SUMMARY_PATTERN = r"(?i)((grand |sub-?)?totals?|sum|mean|average|median|overall):?"
_FORMULA_ERROR_PATTERN = r"#(REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!|SPILL!|N/A)"
_MONTH_PATTERN = "(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_DATE_ADVICE = "A spreadsheet may have converted an id such as 4-10 to a date."


def normalize_name(name: object) -> str:
    """Returns a column name in lower case, without spaces or punctuation."""
    return re.sub(r"[\W_]", "", str(name).lower())


def split_words(name: str) -> list[str]:
    """Returns the lower-case words and numbers in a name such as `stimLeft_2`."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", name)]


def get_text_bytes(column: pd.Series) -> UInt8[np.ndarray, " bytes"]:
    """Returns the concatenated UTF-8 bytes of a text `column`, as a view of its Arrow buffer."""
    cells = pa.array(column, pa.large_string())
    if isinstance(cells, pa.ChunkedArray):
        cells = cells.combine_chunks()
    _, offset_buffer, data_buffer = cells.buffers()
    # A sliced Arrow array shares the buffers of its parent, starting at `cells.offset`.
    offsets = np.frombuffer(offset_buffer, np.int64)
    start = offsets[cells.offset]
    stop = offsets[cells.offset + len(cells)]
    return np.frombuffer(data_buffer or b"", np.uint8)[start:stop]


def is_plain_ascii(column: pd.Series) -> bool:
    """Returns whether a text `column` is ASCII without whitespace or quotes."""
    # Whitespace and both quotes have codes up to that of the apostrophe, and as int8, every
    # non-ASCII byte is negative. So one minimum tests for all of them.
    signed_bytes = get_text_bytes(column).view(np.int8)
    return bool(signed_bytes.min(initial=127) > ord("'"))


def convert_to_text(column: pd.Series) -> pd.Series:
    """Converts a `column` of any dtype to stripped text, with "" for missing values."""
    if column.dtype.kind == "f" and column.abs().max(skipna=True) < FLOAT64_EXACT_LIMIT:
        column = column.convert_dtypes()  # Integer-valued floats become integers.
    if column.dtype.kind in "iu":
        # Arrow formats integers much faster than pandas does.
        arrow_dtype = "uint64[pyarrow]" if column.dtype.kind == "u" else "int64[pyarrow]"
        column = column.astype(arrow_dtype).astype("large_string[pyarrow]")
    column = column.astype("str").fillna("")
    return column if is_plain_ascii(column) else column.str.strip()


def is_filled(column: pd.Series) -> pd.Series:
    """Returns the mask of non-empty cells in a `column` of any dtype."""
    return convert_to_text(column) != "" if column.dtype.kind in "OU" else column.notna()


def check_cells(
    origin: Origin, column: pd.Series, is_valid: pd.Series | Bool[np.ndarray, " rows"], advice: str
) -> None:
    """Raises `InputError` with the line and value of the first invalid cell, and then `advice`."""
    if is_valid.all():
        return
    row_index = np.argmin(np.asarray(is_valid))
    cell = convert_to_text(column.iloc[[row_index]]).iloc[0]
    if re.fullmatch(_SUMMARY_PATTERN, cell):
        advice = "If that row sums up the others, remove it."
    location = origin.format_location(column.index[row_index])
    value = f"'{cell[:_MAX_DISPLAYED_LENGTH]}'" if cell else "empty"
    raise InputError(f"{location}: {column.name} is {value}. {advice}")


def factorize_cells(column: pd.Series) -> tuple[Int[np.ndarray, " rows"], pd.Series]:
    """Returns each row's code, and the unique cells as text, indexed by their first line."""
    codes, unique_values = column.factorize(use_na_sentinel=False)
    # Codes are numbered in order of appearance, so their running maximum is sorted.
    first_rows = np.searchsorted(np.maximum.accumulate(codes), np.arange(len(unique_values)))
    return codes, convert_to_text(column.iloc[first_rows])


def is_missing(column: pd.Series) -> pd.Series:
    """Returns the mask of text cells that are empty or a missing-value marker such as `NA`."""
    return column.str.lower().isin(MISSING_MARKERS)


def _has_ambiguous_comma(column: pd.Series, separator: str) -> pd.Series:
    """Returns the mask of cells with a comma, if every such comma could separate thousands."""
    has_comma = column.str.contains(",", regex=False)
    could_be_thousands = column[has_comma].str.fullmatch(r"-?[1-9]\d{0,2},\d{3}").all()
    # Locales that separate cells with semicolons use decimal commas.
    return has_comma & (separator != ";" and could_be_thousands)


def _has_ambiguous_point(column: pd.Series, separator: str) -> pd.Series:
    """Returns the mask of cells such as `1.200`, if other cells suggest a thousands separator."""
    could_be_thousands = column.str.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}")
    has_no_other_point = could_be_thousands.equals(column.str.contains(".", regex=False))
    has_hundreds = (
        separator == ";" and has_no_other_point and column.str.fullmatch(r"-?\d{3}").any()
    )
    return could_be_thousands & (has_hundreds or column.str.contains(",", regex=False).any())


def parse_floats(origin: Origin, column: pd.Series) -> pd.Series:
    """Parses `column` as floats, with NaN for a missing value."""
    if column.dtype.kind in "iuf":
        return column.astype(float)
    codes, cells = factorize_cells(column)
    cells = cells.str.replace("\N{MINUS SIGN}", "-").mask(is_missing(cells), "nan")
    is_number = (cells == "nan") | cells.str.fullmatch(NUMBER_PATTERN)
    advice = "It must be a number, with no unit or thousands separator."
    check_cells(origin, cells, is_number, advice)
    advice = "The comma may mark decimals or thousands. Use a point, or no separator."
    check_cells(origin, cells, ~_has_ambiguous_comma(cells, origin.separator), advice)
    advice = "The point may mark decimals or thousands. Write it with neither, or as in 1.2000."
    check_cells(origin, cells, ~_has_ambiguous_point(cells, origin.separator), advice)
    numbers = cells.str.replace(",", ".").str.lstrip("+").astype("float64[pyarrow]")
    unique_numbers = numbers.to_numpy(float, na_value=np.nan)
    return pd.Series(unique_numbers[codes], column.index, name=column.name)


def _has_only_digits(column: pd.Series) -> bool:
    """Returns whether each cell is 1 to 18 ASCII digits, several times faster than a regex."""
    cells = pa.array(column, pa.large_string())
    if not pc.all(pc.ascii_is_decimal(cells), skip_nulls=False, min_count=0).as_py():
        return False
    max_length = pc.max(pc.binary_length(cells)).as_py() or 0
    return max_length <= _MAX_INTEGER_DIGITS


def _convert_to_digits(origin: Origin, column: pd.Series) -> pd.Series:
    """Rewrites integers such as `12.0` or `1.2e1` as plain digits, and rejects other text."""
    # Scientific notation is exact if the mantissa has every digit, as `numpy.savetxt` writes it.
    scientific = column.str.extract(r"^\d\.?(?P<decimals>\d*)[eE]\+?(?P<exponent>\d\d?)$").dropna()
    is_exact = scientific["decimals"].str.len() >= scientific["exponent"].astype(int)
    exact_lines = scientific.index[is_exact]
    # Exactly three trailing zeros are not stripped, because `1.000` may mean one thousand.
    digits = column.str.replace(r"[.,](00?|0{4,})$", "", regex=True)
    digits[exact_lines] = [f"{float(cell):.17g}" for cell in column[exact_lines]]
    check_cells(origin, column, ~digits.str.fullmatch(ROUNDED_NUMBER_PATTERN), DIGITS_LOST_ADVICE)
    is_integer = digits.str.fullmatch(f"[0-9]{{1,{_MAX_INTEGER_DIGITS}}}")
    advice = (
        f"It must be an integer of up to {_MAX_INTEGER_DIGITS} digits, with no sign or separators."
    )
    check_cells(origin, column, is_integer, advice)
    return digits


def parse_integers(origin: Origin, column: pd.Series) -> pd.Series:
    """Parses `column` as non-negative integers, and rejects values that have lost digits."""
    if column.dtype == np.int64 and (column >= 0).all():
        return column
    if column.dtype.kind == "f" and column.dtype.itemsize < 8:
        advice = f"As {column.dtype} it has lost digits. Read the file again with dtype=str."
        check_cells(origin, column, ~(column >= _FLOAT32_EXACT_LIMIT), advice)
    text = convert_to_text(column) if origin.is_typed else column
    digits = text if _has_only_digits(text) else _convert_to_digits(origin, text)
    return digits.astype("int64[pyarrow]").astype(np.int64)


def parse_optional_indices(origin: Origin, column: pd.Series, limit: int) -> pd.Series:
    """Parses indices below `limit`, such as folds or squares, with -1 for a missing value."""
    codes, cells = factorize_cells(column)
    is_absent = is_missing(cells) | (cells == "-1")
    indices = parse_integers(origin, cells.mask(is_absent, "0")).mask(is_absent, -1)
    check_cells(origin, cells, indices < limit, f"It must be below {limit:,}.")
    return pd.Series(indices.to_numpy(np.int32)[codes], column.index)


def reject_summary_rows(origin: Origin, column: pd.Series) -> None:
    """Raises `InputError` if a label such as `Total` occurs exactly once among several rows."""
    codes, cells = factorize_cells(column)
    occurs_once = np.bincount(codes) == 1
    is_summary = cells.str.fullmatch(_SUMMARY_PATTERN) & occurs_once & (len(column) > 1)
    # `check_cells` supplies the advice for a summary label.
    check_cells(origin, cells, ~is_summary, "")


def reject_formula_errors(origin: Origin, cells: pd.Series) -> None:
    """Raises `InputError` for text such as `#REF!`, which would otherwise become a label."""
    advice = "That is a spreadsheet's error. Replace it with the intended value."
    check_cells(origin, cells, ~cells.str.fullmatch(_FORMULA_ERROR_PATTERN), advice)


def normalize_unicode(cells: pd.Series) -> pd.Series:
    """Returns `cells` in Unicode form NFC, with no-break spaces replaced by ordinary ones."""
    if is_plain_ascii(cells):
        return cells
    return cells.str.replace("\N{NO-BREAK SPACE}", " ").str.normalize("NFC")


def _canonicalize_labels(cells: pd.Series) -> pd.Series:
    """Returns comparison keys that ignore letter case, Unicode form and a trailing `.0`."""
    return cells.str.normalize("NFKC").str.lower().str.replace(r"[.,]0*$", "", regex=True)


def parse_labels(origin: Origin, column: pd.Series, merge_variants: bool = False) -> pd.Series:
    """Parses `column` as a categorical of verbatim labels, apart from Unicode normalization.

    With `merge_variants`, labels such as `Pilot` and `pilot`, or `1` and `1.0`, form one category,
    which is named after its first occurrence.
    """
    codes, cells = factorize_cells(column)
    advice = "Fill it in on every row."
    if origin.is_typed:
        advice += " To keep an id such as NA, pass dtype=str and keep_default_na=False to pandas."
    check_cells(origin, cells, cells != "", advice)
    reject_formula_errors(origin, cells)
    if not origin.is_typed:
        check_cells(origin, cells, ~cells.str.fullmatch(r"\d[.,]\d+E\+\d+"), DIGITS_LOST_ADVICE)
    cells = normalize_unicode(cells)
    keys = _canonicalize_labels(cells) if merge_variants else cells
    merged_codes, _ = keys.factorize()
    is_first_occurrence = ~pd.Series(merged_codes).duplicated().to_numpy()
    categories = pd.Index(cells[is_first_occurrence].to_numpy(), dtype="str")
    labels = pd.Categorical.from_codes(merged_codes[codes], categories)
    return pd.Series(labels, column.index, name=column.name)


def parse_participant_ids(origin: Origin, column: pd.Series) -> pd.Series:
    """Parses participant ids as labels, and reports ids that resemble dates or each other."""
    ids = parse_labels(origin, column)
    names = ids.cat.categories
    if origin.is_sheet or column.dtype.kind == "M":
        is_date = ids.isin(names[names.str.match(r"\d{4}-\d\d-\d\d($| 00)")])
        advice = f"{_DATE_ADVICE} Enter it again as text, or if it is correct, use CSV."
        check_cells(origin, ids, ~is_date, advice)

    date_names = names[names.str.fullmatch(rf"\d\d?-{_MONTH_PATTERN}|{_MONTH_PATTERN}-\d\d")]
    if len(date_names):
        location = origin.format_location((ids == date_names[0]).idxmax())
        warnings.warn(
            f"{location}: '{date_names[0]}' is read verbatim. {_DATE_ADVICE}", stacklevel=2
        )

    keys = _canonicalize_labels(names.to_series())
    similar_names = keys[keys.duplicated(keep=False)].sort_values(kind="stable").index
    if len(similar_names):
        first, second = similar_names[:2]
        warnings.warn(
            f"{origin}: '{first}' and '{second}' count as two participants.", stacklevel=2
        )
    return ids


def _convert_to_numpy_dtype(column: pd.Series) -> pd.Series:
    """Converts a nullable numeric column to a NumPy dtype, and a column of mixed types to text."""
    if column.dtype == object and pd.api.types.infer_dtype(column).startswith("mixed"):
        return column.astype("str")
    is_nullable = column.dtype.kind in "iuf" and not isinstance(column.dtype, np.dtype)
    if is_nullable:
        return column.astype(float if column.hasnans else column.dtype.type)
    return column


def infer_numeric_column(origin: Origin, column: pd.Series) -> pd.Series:
    """Converts `column` to numbers if that loses no digits, so that an id `007` remains text."""
    if origin.is_typed:
        return _convert_to_numpy_dtype(column)
    codes, cells = factorize_cells(column)
    if cells.str.fullmatch(r"0|-?[1-9][0-9]{0,17}").all():
        return pd.Series(cells.astype(np.int64).to_numpy()[codes], column.index, name=column.name)
    present_cells = cells[~is_missing(cells)].str.replace("\N{MINUS SIGN}", "-")
    # A float would drop a leading zero, and may round a number of 16 or more digits.
    if present_cells.empty or present_cells.str.match(r"0[0-9]|-?[0-9]{16}").any():
        return column
    try:
        return parse_floats(origin, column)
    except InputError:
        return column
