"""The heuristic's features as plain counts, for the emulator and the mechanisms.

A line has 81 states, which are numbered by reading its squares as the digits of a base-3 number.
The functions here look up each line's state in precomputed tables.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Shaped

from jaxplan.board import LINES, SQUARES
from jaxplan.board.geometry import LINE_LENGTH, MAX_LINES_PER_SQUARE
from jaxplan.search.heuristic.features import (
    PATTERN_CODES,
    SideScales,
    Weights,
    compute_line_gain,
    compute_side_scales,
)

_STATE_COUNT = 3**LINE_LENGTH
# The value of each square's digit in the number of a line's state. A digit is the cell plus 1.
_DIGIT_VALUES = 3 ** np.arange(LINE_LENGTH)
# The cells of each state, with 1 for the mover, -1 for the opponent and 0 for an empty square.
_STATE_CELLS = np.arange(_STATE_COUNT)[:, None] // _DIGIT_VALUES % 3 - 1
# The bit of each square in a pattern code.
_OFFSET_BITS = 1 << np.arange(LINE_LENGTH)
# The class of each pattern code as a one-hot row, or zeros if the pattern is not a feature.
_ONE_HOT_CLASSES = np.array(
    [[code in codes for codes in PATTERN_CODES.values()] for code in range(2**LINE_LENGTH)],
    np.float32,
)


def _tabulate_line_types() -> Float[np.ndarray, "81 9"]:
    """Returns the row of `classify_lines` for each state of a line."""
    columns = []
    for side in (1, -1):
        has_piece = side == _STATE_CELLS
        is_unblocked = (-side != _STATE_CELLS).all(axis=1, keepdims=True)
        is_single_piece = has_piece.sum(axis=1, keepdims=True) == 1
        # The last class is the four, which cannot occur before the game ends.
        classes = _ONE_HOT_CLASSES[has_piece @ _OFFSET_BITS, :-1]
        columns += [is_unblocked * is_single_piece, is_unblocked * classes]
    is_empty = (_STATE_CELLS == 0).all(axis=1, keepdims=True)
    return np.hstack([*columns, is_empty]).astype(np.float32)


def _tabulate_move_effects() -> Float[np.ndarray, "325 16"]:
    """Returns the row of `count_move_effects` for each state and offset, and a row of zeros."""
    groups = []
    for side in (1, -1):
        codes = ((side == _STATE_CELLS) @ _OFFSET_BITS)[:, None]
        is_unblocked = (-side != _STATE_CELLS).all(axis=1)[:, None, None]
        # The OR adds a piece at each offset in turn.
        created_classes = _ONE_HOT_CLASSES[codes | _OFFSET_BITS]
        replaced_classes = _ONE_HOT_CLASSES[codes.repeat(LINE_LENGTH, axis=1)]
        groups += [is_unblocked * created_classes, is_unblocked * replaced_classes]
    effects = np.concatenate(groups, axis=-1) * (_STATE_CELLS == 0)[..., None]
    effects = effects.reshape(_STATE_COUNT * LINE_LENGTH, -1)
    return np.vstack([effects, np.zeros_like(effects[0])]).astype(np.float32)


def _tabulate_row_coefficients() -> Float[np.ndarray, "37 7 36"]:
    """Returns the affine map from a board's digits to rows of `_MOVE_EFFECTS`.

    The row for a square and a line through it is `4 * state + offset`. The last entry on the first
    axis is the constant term. A square with fewer than 7 lines gets the row of zeros for the rest.
    """
    coefficients = np.zeros((SQUARES + 1, MAX_LINES_PER_SQUARE, SQUARES), np.float32)
    coefficients[-1] = len(_MOVE_EFFECTS) - 1
    for square in range(SQUARES):
        for rank, (line_index, offset) in enumerate(np.argwhere(square == LINES)):
            coefficients[LINES[line_index], rank, square] = LINE_LENGTH * _DIGIT_VALUES
            coefficients[-1, rank, square] = offset
    return coefficients


_LINE_TYPES = _tabulate_line_types()
_MOVE_EFFECTS = _tabulate_move_effects()
_ROW_COEFFICIENTS = _tabulate_row_coefficients()


def _gather_rows(
    table: Float[np.ndarray, "rows columns"], row_indices: Float[Array, " *batch"]
) -> Float[Array, "*batch columns"]:
    """Returns `table[row_indices]` for valid indices that are stored as floats."""
    return jnp.asarray(table).at[row_indices.astype(jnp.uint32)].get(mode="promise_in_bounds")


def count_move_effects(board: Shaped[ArrayLike, " 36"]) -> Float[Array, "7 36 16"]:
    """Returns the features that a move on each square would change in each line through it.

    The first axis follows `LINES_THROUGH_SQUARE`. The last has four groups of the four classes:
    the features that a move by the mover would create, those that it would replace, and the same
    two for a move by the opponent.
    """
    digits = jnp.asarray(board, jnp.float32) + 1
    return _gather_rows(_MOVE_EFFECTS, jnp.tensordot(jnp.append(digits, 1), _ROW_COEFFICIENTS, 1))


def compute_effect_weights(weights: Weights) -> Float[Array, "16 3"]:
    """Returns the coefficients that turn the last axis of `count_move_effects` into root gains.

    The columns are the attacking part of the mover's gain, its defending part, and the opponent's
    gain for a move on the same square, with both side scales at 1.
    """

    def tile_weights(class_weights: Weights, group_signs: list[int]) -> Float[Array, " 16"]:
        return jnp.kron(jnp.array(group_signs, jnp.float32), jnp.stack(class_weights.active))

    mover_attack_change = tile_weights(weights.attacking, [1, -1, 0, 0])
    opponent_attack_change = tile_weights(weights.attacking, [0, 0, 1, -1])
    mover_active = tile_weights(weights, [0, 1, 0, 0])
    opponent_active = tile_weights(weights, [0, 0, 0, 1])
    zeros = jnp.zeros_like(mover_active)
    root_scales = compute_side_scales(weights, ply=np.int32(0))
    unit_scales = SideScales(jnp.float32(1), jnp.float32(1))
    attack = compute_line_gain(weights, root_scales, mover_attack_change, zeros)
    defence = compute_line_gain(weights, root_scales, zeros, opponent_active)
    reply = compute_line_gain(weights, unit_scales, opponent_attack_change, mover_active)
    return jnp.stack([attack, defence, reply], axis=1)


def classify_lines(board: Shaped[ArrayLike, " 36"]) -> Float[Array, "45 9"]:
    """Returns the type of each line as a one-hot row, or zeros if both players occupy it.

    The types are the mover's single piece and first three feature classes, the same four for the
    opponent, and the empty line.
    """
    digits = jnp.asarray(board, jnp.float32) + 1
    return _gather_rows(_LINE_TYPES, digits[LINES] @ np.float32(_DIGIT_VALUES))
