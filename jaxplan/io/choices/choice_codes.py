"""Encoding a table's options and stimuli as indices that are the same for every participant."""

import re
import unicodedata
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from jaxplan.core.errors import InputError, format_first_values
from jaxplan.io.tables.sources import Origin
from jaxplan.io.tables.values import (
    MISSING_MARKERS,
    NUMBER_PATTERN,
    check_cells,
    factorize_cells,
    reject_formula_errors,
)

MAX_OPTIONS = 1000
# The codes of `encode_cells` for a cell that marks a missing value, and for an unrecognized cell.
MISSING_CODE = -1
UNKNOWN_CODE = -2
# An option that is chosen this many times less often than the mean may be a typo.
_TYPO_RARITY_FACTOR = 50
_NO_RESPONSE_WORDS = ("none", "undefined", "miss", "missed", "missing", "nr", ".", "-", "[]")
_NO_RESPONSE_PHRASES = ("no response", "no resp", "time out", "timed out", "too slow", "too late")
# The cells that experiment and statistics programs write for a trial without a response.
NO_RESPONSE_MARKERS = (
    *MISSING_MARKERS,
    *_NO_RESPONSE_WORDS,
    *(
        phrase.replace(" ", separator)
        for phrase in _NO_RESPONSE_PHRASES
        for separator in ("", " ", "_", "-")
    ),
)


class EncodedChoices(NamedTuple):
    """The choices of a table as indices.

    Attributes:
        action: An index into `options`, or -1 for a missed trial.
        options: The label of each option.
        offered: The options that each trial offers, or `None` if every trial offers all of them.
    """

    action: Int[np.ndarray, " trials"]
    options: tuple[Any, ...]
    offered: Bool[np.ndarray, "trials options"] | None = None


class EncodedStimuli(NamedTuple):
    """The stimuli of a table as indices.

    Attributes:
        stimulus: An index into the combinations of `levels`, with the last column changing fastest.
        levels: The distinct values of each stimulus column.
    """

    stimulus: Int[np.ndarray, " trials"]
    levels: dict[str, tuple[Any, ...]]


def is_no_response[Cells: (pd.Series, pd.DataFrame)](cells: Cells) -> Cells:
    """Returns a mask of the text `cells` that are among `NO_RESPONSE_MARKERS`."""
    if isinstance(cells, pd.DataFrame):
        masks = {name: is_no_response(cells[name]) for name in cells}
        return pd.DataFrame(masks, cells.index, dtype=bool)
    return cells.str.lower().isin(NO_RESPONSE_MARKERS)


def parse_cell(cell: Any) -> float | str:
    """Returns the canonical value of `cell`, so that `1` equals `1.0` and `Left` equals `left`."""
    text = unicodedata.normalize("NFKC", str(cell)).strip()
    if re.fullmatch(NUMBER_PATTERN, text):
        return float(text.replace(",", "."))
    return text.casefold().removesuffix(".")


def find_levels(origin: Origin, column: pd.Series, missing_markers: Sequence[Any]) -> list[Any]:
    """Returns the sorted numbers, then the sorted words, of `column` except `missing_markers`."""
    # Later entries overwrite earlier ones, so each value gets its alphabetically first spelling.
    spelling_by_value = {parse_cell(cell): cell for cell in sorted(column.unique(), reverse=True)}
    values = spelling_by_value.keys() - set(map(parse_cell, missing_markers))
    _, distinct_cells = factorize_cells(column)
    is_level = distinct_cells.isin([spelling_by_value[value] for value in values])
    reject_formula_errors(origin, distinct_cells[is_level])
    numbers = sorted(value for value in values if isinstance(value, float))
    words = sorted(value for value in values if isinstance(value, str))
    numeric_levels = [int(number) if number.is_integer() else number for number in numbers]
    return [*numeric_levels, *(spelling_by_value[word] for word in words)]


def encode_cells(
    column: pd.Series, levels: Sequence[Any], missing_markers: Sequence[Any]
) -> Int[np.ndarray, " trials"]:
    """Returns each cell's index in `levels`, or else `MISSING_CODE` or `UNKNOWN_CODE`."""
    code_by_value = dict.fromkeys(map(parse_cell, missing_markers), MISSING_CODE)
    code_by_value |= {parse_cell(level): code for code, level in enumerate(levels)}
    cell_indices, distinct_cells = column.factorize()
    codes = [code_by_value.get(parse_cell(cell), UNKNOWN_CODE) for cell in distinct_cells]
    return np.array(codes)[cell_indices]


def _infer_options(origin: Origin, column: pd.Series, missing_markers: Sequence[Any]) -> list[Any]:
    """Returns the options in the choice `column`, or raises `InputError` if they are ambiguous."""
    levels = find_levels(origin, column, missing_markers)
    if not levels:
        raise InputError(f"{origin}: {column.name} is empty or missed on every trial.")
    # In a conventional coding of two options, one that was never chosen keeps its index.
    if len(levels) == 1 and parse_cell(levels[0]) in ("left", "right"):
        return ["left", "right"]
    if levels == [0]:
        return [0, 1]
    if levels in ([1], [2]):
        return [1, 2]
    if levels == [-1, 1] or all(isinstance(level, str) for level in levels):
        return levels
    if len(levels) > 1 and all(isinstance(level, int) and level >= 0 for level in levels):
        is_consecutive = levels[-1] - levels[0] == len(levels) - 1
        # Two integers need not be consecutive, since they may be key codes.
        if is_consecutive or len(levels) == 2:
            return levels
    raise InputError(
        f"{origin}: {column.name} has the values {format_first_values(levels, 8)}, and some may "
        "mark a missed trial, or an option may be absent. Pass missed= (--missed) with those that "
        "do, or options= (--options) with all options. Exclude rows that are not trials with "
        "query=."
    )


def warn_of_unlikely_options(origin: Origin, column: pd.Series, choices: EncodedChoices) -> None:
    """Warns if `column` has only one inferred option, or one that is rare enough to be a typo."""
    action = choices.action
    options = choices.options
    choice_counts = np.bincount(action[action >= 0], minlength=len(options))
    if len(options) == 1:
        warnings.warn(
            f"{origin}: '{options[0]}' is the only option in {column.name}. List the options, with "
            "any word such as none that is a choice and not a missed trial.",
            stacklevel=4,
        )
    elif len(options) > 2 and choice_counts.min() * _TYPO_RARITY_FACTOR < choice_counts.mean():
        rarest_index = choice_counts.argmin()
        first_line = column.index[(action == rarest_index).argmax()]
        warnings.warn(
            f"{origin.format_location(first_line)}: '{options[rarest_index]}' is read as an "
            f"option, though it is chosen on only {choice_counts.min():,} of "
            f"{choice_counts.sum():,} trials. Correct it, list it as missed, or list the options.",
            stacklevel=4,
        )


def _check_option_count(origin: Origin, column_name: str, options: Sequence[Any]) -> None:
    """Raises `InputError` if there are more than `MAX_OPTIONS` options."""
    if len(options) > MAX_OPTIONS:
        raise InputError(
            f"{origin}: {column_name} has {len(options):,} options; the limit is {MAX_OPTIONS:,}."
        )


def check_options(
    origin: Origin, column_name: str, options: Sequence[Any], missed: Sequence[Any]
) -> None:
    """Raises `InputError` unless `options` are 2 to `MAX_OPTIONS` distinct values, not `missed`."""
    values = set(map(parse_cell, options))
    if len(values) < max(len(options), 2) or values & set(map(parse_cell, missed)):
        raise InputError(
            "options must be two or more different values, and none of them missed, not "
            f"[{format_first_values(options)}]."
        )
    _check_option_count(origin, column_name, options)


def encode_choices(
    origin: Origin,
    column: pd.Series,
    options: Sequence[Any] | None,
    missed: Sequence[Any],
    no_go_response: str | None = None,
) -> EncodedChoices:
    """Encodes the choices of a task that offers every option on every trial.

    Args:
        origin: The table's origin, for error messages.
        column: The choices as text.
        options: The labels of the options in order, or `None` to infer them.
        missed: The values that mark a missed trial, in addition to `NO_RESPONSE_MARKERS`.
        no_go_response: One of `NO_RESPONSE_MARKERS` that is an option in this column.
    """
    missing_markers = (*NO_RESPONSE_MARKERS, *missed)
    if options is not None:
        check_options(origin, column.name, options, missed)
    elif no_go_response:
        other_markers = [marker for marker in missing_markers if marker != no_go_response]
        options = find_levels(origin, column, other_markers)
    else:
        options = _infer_options(origin, column, missing_markers)
    _check_option_count(origin, column.name, options)
    action = encode_cells(column, options, missing_markers)
    is_valid = pd.Series(action != UNKNOWN_CODE, column.index)
    check_cells(origin, column, is_valid, f"The options are {', '.join(map(str, options))}.")
    return EncodedChoices(action, tuple(options))


def encode_stimuli(
    origin: Origin, cells: pd.DataFrame, has_choice: Bool[np.ndarray, " trials"]
) -> EncodedStimuli:
    """Encodes the stimulus columns `cells`, which must be filled wherever `has_choice` is true."""
    stimulus = np.zeros(len(cells), int)
    levels = {}
    for name, column in cells.items():
        levels[name] = tuple(find_levels(origin, column, MISSING_MARKERS))
        codes = encode_cells(column, levels[name], MISSING_MARKERS)
        is_valid = pd.Series((codes >= 0) | ~has_choice, column.index)
        message = "A choice needs its stimulus, unless the task has none."
        check_cells(origin, column, is_valid, message)
        # Each column is one digit of a mixed-radix index. A missing stimulus counts as level 0.
        stimulus = stimulus * len(levels[name]) + codes.clip(min=0)
    return EncodedStimuli(stimulus, levels)
