"""Converting between the planner's named parameters and the lab's rows of 9, 10 or 58 numbers.

A row of 10 has the parameters in the order of `NAMES`, and a row of 9 omits `passive_scale`. A row
of 58 has 7 scalars and then three blocks of 17: active weights, passive weights and drop rates.
Each block has four feature classes for each of four directions, and one unused entry.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
lazy from jaxtyping import Bool, Float

from jaxplan.core.errors import InputError
from jaxplan.search.parameters import NAMES, OPTIONAL, SPECS

SPEC = {**SPECS["wide"], **OPTIONAL}
_FEATURE_CLASSES = ("connected_two", "unconnected_two", "three", "four")
_FULL_WIDTH = 58
_BLOCK_SIZE = 17
# The scalars at the start of a row of 58. `exploration` is not a parameter, and is written as 1.
_SCALAR_NAMES = (
    "stability_threshold",
    "pruning_threshold",
    "stopping_probability",
    "lapse_rate",
    "opponent_scale",
    "exploration",
    "center",
)
# Indices in a row of 58 that need not round-trip: the two thresholds are capped, and `exploration`
# and the last drop rate have no effect.
_UNCHECKED_INDICES = [0, 1, 5, 57]
# The lab's programs cannot parse "inf", so these finite values disable the two thresholds.
_MAX_STABILITY_THRESHOLD = 10_000
_MAX_PRUNING_THRESHOLD = 1e20
# The value at which each optional parameter has no effect.
_NEUTRAL_VALUES = {
    "stability_threshold": np.inf,
    "opponent_scale": 1.0,
    "vertical_scale": 1.0,
    "diagonal_scale": 1.0,
    "noise_scale": 1.0,
    "square_drop": 0.0,
}
# The indices in the block of drop rates that each optional parameter sets.
_DROP_INDICES = {
    "unconnected_two_drop": [1, 5, 9, 13],
    "three_drop": [2, 6, 10, 14],
    "four_drop": [3, 7, 11, 15],
    "vertical_drop": [4, 5, 6, 7],
    "diagonal_drop": [8, 9, 10, 11, 12, 13, 14, 15],
}
_FULL_ROW_NAMES = {*NAMES, *_NEUTRAL_VALUES, *_DROP_INDICES} - {"noise_scale", "square_drop"}


class DecodedRows(NamedTuple):
    """The result of `decode_lab_rows`.

    Attributes:
        params: The value of each parameter in each row.
        is_unrepresentable: The mask of numbers in the rows that `params` does not reproduce.
    """

    params: dict[str, Float[np.ndarray, " sets"]]
    is_unrepresentable: Bool[np.ndarray, "sets width"]


def _drop_neutral_params(
    params: Mapping[str, Float[np.ndarray, " sets"]],
) -> dict[str, Float[np.ndarray, " sets"]]:
    """Returns `params` without the optional parameters that have no effect in any set."""
    neutral_values = _NEUTRAL_VALUES | dict.fromkeys(_DROP_INDICES, params["feature_drop"])
    return {
        name: values
        for name, values in params.items()
        if name not in neutral_values
        or not np.allclose(values, neutral_values[name], rtol=1e-9, atol=0)
    }


def encode_lab_rows(
    params: Mapping[str, Float[np.ndarray, " sets"]], width: int
) -> Float[np.ndarray, "sets width"]:
    """Returns `params` as rows of 10 or 58 numbers, and raises if those cannot store them."""
    params = _drop_neutral_params(params)
    supported_names = _FULL_ROW_NAMES if width == _FULL_WIDTH else NAMES
    for name in params:
        if name not in supported_names:
            raise InputError(f"The lab's rows of {width} numbers cannot store '{name}'.")
    set_count = len(params["center"])
    columns = {name: np.full(set_count, value) for name, value in _NEUTRAL_VALUES.items()} | params
    columns["pruning_threshold"] = np.minimum(columns["pruning_threshold"], _MAX_PRUNING_THRESHOLD)
    if width != _FULL_WIDTH:
        return np.column_stack([columns[name] for name in NAMES])

    columns["stability_threshold"] = np.minimum(
        columns["stability_threshold"], _MAX_STABILITY_THRESHOLD
    )
    columns["exploration"] = np.ones(set_count)
    scalars = [columns[name] for name in _SCALAR_NAMES]
    horizontal = np.column_stack([columns[name] for name in _FEATURE_CLASSES])
    vertical = horizontal * columns["vertical_scale"][:, None]
    diagonal = horizontal * columns["diagonal_scale"][:, None]
    active = np.column_stack([horizontal, vertical, diagonal, diagonal, np.zeros(set_count)])
    passive = active * columns["passive_scale"][:, None]
    drop_rates = np.tile(columns["feature_drop"][:, None], _BLOCK_SIZE)
    for name in _DROP_INDICES.keys() & params.keys():
        drop_rates[:, _DROP_INDICES[name]] = params[name][:, None]
    return np.column_stack([*scalars, active, passive, drop_rates])


def _estimate_scale(
    scaled: Float[np.ndarray, "sets weights"], base: Float[np.ndarray, "sets weights"]
) -> Float[np.ndarray, " sets"]:
    """Returns `scaled / base` at each row's largest weight, or 1 if its `base` is all zeros."""
    row_index = np.arange(len(base))
    column_index = np.abs(base).argmax(axis=1)
    numerator = scaled[row_index, column_index]
    denominator = base[row_index, column_index]
    return np.divide(numerator, denominator, out=np.ones(len(base)), where=denominator != 0)


def _decode_full_rows(rows: Float[np.ndarray, "sets 58"]) -> dict[str, Float[np.ndarray, " sets"]]:
    """Returns the parameters in `rows` of 58 numbers, without the optional ones of no effect."""
    scalar_count = len(_SCALAR_NAMES)
    scalars = dict(zip(_SCALAR_NAMES, rows[:, :scalar_count].T, strict=True))
    active, passive, drop_rates = np.split(rows[:, scalar_count:], 3, axis=1)
    horizontal, vertical, diagonal, _ = np.split(active[:, :-1], 4, axis=1)
    stability = scalars["stability_threshold"]
    params = {
        "pruning_threshold": scalars["pruning_threshold"],
        "stopping_probability": scalars["stopping_probability"],
        "feature_drop": drop_rates[:, 0],
        "lapse_rate": scalars["lapse_rate"],
        "passive_scale": _estimate_scale(passive, active),
        "center": scalars["center"],
        **dict(zip(_FEATURE_CLASSES, horizontal.T, strict=True)),
        "stability_threshold": np.where(stability >= _MAX_STABILITY_THRESHOLD, np.inf, stability),
        "opponent_scale": scalars["opponent_scale"],
        "vertical_scale": _estimate_scale(vertical, horizontal),
        "diagonal_scale": _estimate_scale(diagonal, horizontal),
        **{name: drop_rates[:, indices[0]] for name, indices in _DROP_INDICES.items()},
    }
    return _drop_neutral_params(params)


def decode_lab_rows(rows: Float[np.ndarray, "sets width"]) -> DecodedRows:
    """Returns the parameters in `rows` of 9, 10 or 58 numbers, and what they cannot represent."""
    width = rows.shape[1]
    if width == _FULL_WIDTH:
        params = _decode_full_rows(rows)
        # The lab's programs print five digits, which limits the precision of the scaled weights.
        is_unrepresentable = ~np.isclose(encode_lab_rows(params, width), rows, rtol=1e-3, atol=1e-4)
        is_unrepresentable[:, _UNCHECKED_INDICES] = False
        return DecodedRows(params, is_unrepresentable)
    values = rows
    if width < len(NAMES):
        values = np.insert(rows, NAMES.index("passive_scale"), 1, axis=1)
    return DecodedRows(dict(zip(NAMES, values.T, strict=True)), np.zeros(rows.shape, bool))
