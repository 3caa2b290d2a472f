"""Encoding the options that each trial offers, and a choice recorded as an option or as a side.

A position is one slot of the display, such as the left one. A side is the response that selects a
position, such as the key `f`.
"""

import re
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from jaxtyping import Int

from jaxplan.core.errors import InputError, format_first_values
from jaxplan.io.choices.choice_codes import (
    MISSING_CODE,
    NO_RESPONSE_MARKERS,
    UNKNOWN_CODE,
    EncodedChoices,
    check_options,
    encode_cells,
    find_levels,
    is_no_response,
    parse_cell,
)
from jaxplan.io.choices.choice_table import ChoiceTable
from jaxplan.io.tables.values import check_cells, split_words

# The response for each position, `False` if the choice is the option, or `None` to infer this.
type Sides = Sequence[Any] | Literal[False] | None

# In order of precedence, so that `stim_1, stim_2` is split at its comma.
_LIST_SEPARATORS = (r"[,;|]", r"[ _-](?i:vs)\.?[ _-]", r"\s", r"[/+&]", r"_", r"-")
_ACCURACY_WORDS = {"correct", "corr", "accuracy", "acc", "optimal", "best", "better"}
# Conventional responses for the left and the right position. The numbers are JavaScript key codes.
_LEFT_RIGHT_KEYS = (
    ("left", "right"),
    ("l", "r"),
    ("arrowleft", "arrowright"),
    ("leftarrow", "rightarrow"),
    ("{leftarrow}", "{rightarrow}"),
    (37, 39),
    ("f", "j"),
    (70, 74),
    ("z", "m"),
    ("q", "p"),
    ("a", "l"),
    ("e", "i"),
    ("d", "k"),
    ("s", "k"),
)


def _split_option_lists(table: ChoiceTable, column: pd.Series) -> pd.Series:
    """Returns the list of labels in each cell of `column`, such as `[1, 2]` or `AB`."""
    text = column.mask(is_no_response(column), "").str.strip("[](){} ")
    for separator in _LIST_SEPARATORS:
        if any(re.search(separator, cell) for cell in text.unique()):
            return text.str.split(f"(?:{separator})+", regex=True)
    # Without a separator, each character is a label.
    lengths = text.str.len()
    is_missing = (lengths == 0) & lengths.any()
    is_valid = is_missing | ((lengths == lengths.max()) & (lengths > 1))
    message = "A single offered column must list the options, as in 12, AB or 'red, blue'."
    check_cells(table.origin, column, is_valid, message)
    return text.map(list)


def _get_position_columns(table: ChoiceTable) -> list[pd.Series]:
    """Returns a column of option labels for each position, splitting a single column of lists."""
    columns = [table.cells[name] for name in table.roles["offered"]]
    if len(columns) > 1:
        return columns
    list_column = columns[0]
    label_lists = _split_option_lists(table, list_column)
    labels = pd.DataFrame(label_lists.tolist(), list_column.index, dtype="str").fillna("")
    return [column.str.strip("'\" ").rename(list_column.name) for _, column in labels.items()]


def _infer_sides(table: ChoiceTable, responses: list[Any], position_count: int) -> list[Any] | None:
    """Returns the response for each position, or `None` if no convention fits `responses`."""
    offered_columns = table.roles["offered"]
    has_list_column = len(offered_columns) == 1
    if has_list_column and table.layout.sides:
        return list(table.layout.sides)

    values = set(map(parse_cell, responses))
    if all(isinstance(value, float) for value in values):
        is_accuracy = bool(_ACCURACY_WORDS & set(split_words(table.roles["choice"][0])))
        # In these two cases 1 often means the first option and 0 the second, so 0 is ambiguous.
        if 0 in values and (has_list_column or is_accuracy):
            return None
        for first_index in (0, 1):
            position_indices = list(range(first_index, first_index + position_count))
            # A column that is always 1 fits both zero-based and one-based positions.
            if values <= set(position_indices) and values != {1}:
                return position_indices

    # A response may be a word of its column's name, as `left` is of `arm_left`.
    words_by_column = [split_words(name) for name in offered_columns]
    matches_by_column = [[value for value in values if value in words] for words in words_by_column]
    if not has_list_column and all(len(matches) == 1 for matches in matches_by_column):
        return [matches[0] for matches in matches_by_column]

    for keys in _LEFT_RIGHT_KEYS:
        if position_count == 2 and values <= set(map(parse_cell, keys)):
            is_right_first = not has_list_column and bool({"right", "r"} & set(words_by_column[0]))
            return list(keys[::-1] if is_right_first else keys)
    return None


def _convert_sides_to_actions(
    table: ChoiceTable,
    option_by_position: Int[np.ndarray, "trials positions"],
    sides: Sequence[Any],
    missing_markers: Sequence[Any],
) -> Int[np.ndarray, " trials"]:
    """Returns the option in each trial's chosen position, or -1 for a missed trial."""
    trial_count, position_count = option_by_position.shape
    if len(set(map(parse_cell, sides))) != position_count or len(sides) != position_count:
        raise InputError(
            f"sides must have a different value for each of the {position_count} offered "
            f"positions, and is {list(sides)}."
        )
    choice = table.choice_cells
    position = encode_cells(choice, sides, missing_markers)
    message = (
        f"The sides are {format_first_values(sides)}. If it means no response, pass missed= "
        "(--missed)."
    )
    check_cells(table.origin, choice, position != UNKNOWN_CODE, message)
    has_choice = position >= 0
    chosen_option = option_by_position[np.arange(trial_count), position]
    action = np.where(has_choice, chosen_option, MISSING_CODE)
    check_cells(table.origin, choice, ~has_choice | (action >= 0), "That side offers no option.")
    return action


def _encode_actions(
    table: ChoiceTable,
    option_by_position: Int[np.ndarray, "trials positions"],
    options: Sequence[Any],
    missing_markers: Sequence[Any],
    sides: Sides,
) -> Int[np.ndarray, " trials"]:
    """Returns each trial's index into `options`, whether the table holds the option or its side."""
    if sides:
        return _convert_sides_to_actions(table, option_by_position, sides, missing_markers)
    choice = table.choice_cells
    action = encode_cells(choice, options, missing_markers)
    is_valid_option = (action == MISSING_CODE) | (option_by_position == action[:, None]).any(axis=1)
    responses = find_levels(table.origin, choice, missing_markers)
    inferred_sides = None
    if sides is not False:
        inferred_sides = _infer_sides(table, responses, option_by_position.shape[1])
    if inferred_sides is None:
        message = (
            "That option is not offered on this trial. If it means no response, pass missed= "
            "(--missed). If the column gives the side, pass sides= (--sides) with its value for "
            "each offered position, as in sides=[1, 0]."
        )
        check_cells(table.origin, choice, is_valid_option, message)
        return action
    if not is_valid_option.all():
        return _convert_sides_to_actions(table, option_by_position, inferred_sides, missing_markers)

    # Every response is an offered option. If the responses were sides, some would not be, unless
    # the options with those labels are offered on every trial. Only then is the column ambiguous.
    has_choice = action >= 0
    is_always_offered = all(
        (option_by_position[has_choice] == option).any(axis=1).all()
        for option in np.unique(action[has_choice])
    )
    if not is_always_offered:
        return action
    action_from_sides = _convert_sides_to_actions(
        table, option_by_position, inferred_sides, missing_markers
    )
    if (action_from_sides != action).any():
        raise InputError(
            f"{table.origin}: {choice.name} may be the chosen option or its side. Pass "
            f"sides=False (--sides none) for the option, or sides={inferred_sides} (--sides)."
        )
    return action


def encode_offered_choices(
    table: ChoiceTable, options: Sequence[Any] | None, missed: Sequence[Any], sides: Sides
) -> EncodedChoices:
    """Encodes the choices and the offered options of a table that has the role `offered`.

    The arguments `options`, `missed` and `sides` are those of `read_choices`.
    """
    position_columns = _get_position_columns(table)
    if all(is_no_response(column).all() for column in position_columns):
        names = ", ".join(table.roles["offered"])
        raise InputError(f"{table.origin.name}: the offered columns {names} list no option.")
    if options is None:
        all_labels = pd.concat(position_columns).rename(", ".join(table.roles["offered"]))
        options = find_levels(table.origin, all_labels, NO_RESPONSE_MARKERS)
    check_options(table.origin, "offered", options, missed=())

    position_codes = [
        encode_cells(column, options, NO_RESPONSE_MARKERS) for column in position_columns
    ]
    option_by_position = np.stack(position_codes, axis=1)
    is_offered = np.zeros((len(table.cells), len(options)), bool)
    for column, codes in zip(position_columns, position_codes, strict=True):
        message = f"The options are {format_first_values(options)}."
        check_cells(table.origin, column, codes != UNKNOWN_CODE, message)
        is_in_position = codes[:, None] == np.arange(len(options))
        is_duplicate = (is_offered & is_in_position).any(axis=1)
        message = (
            "A trial offers that option twice. Each offered column must hold an option's label."
        )
        check_cells(table.origin, column, ~is_duplicate, message)
        is_offered |= is_in_position

    missing_markers = (*NO_RESPONSE_MARKERS, *missed)
    action = _encode_actions(table, option_by_position, options, missing_markers, sides)
    # A missed trial may have no record of its options, and is then taken to offer all of them.
    is_offered[~is_offered.any(axis=1)] = True
    return EncodedChoices(action, tuple(options), is_offered)
