"""The value of a board and the gain of each move, computed on the SIMD layout of `layout.py`."""

import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int, Shaped

from jaxplan.board import SQUARES
from jaxplan.board.geometry import CENTRALITY, LINE_LENGTH
from jaxplan.search.heuristic.feature_masks import CLASS_MASKS, FULL_FEATURE_MASKS
from jaxplan.search.heuristic.features import (
    SideScales,
    Weights,
    compute_line_gain,
    compute_side_scales,
    select_by_orientation,
    sum_excluding_max,
)
from jaxplan.search.heuristic.layout import (
    FULL_LINE_CODE,
    LINE_BY_LANE,
    SIMD_LANE_COUNT,
    SLICE_MASKS_BY_CHUNK,
    encode_lines,
    split_sides,
)
from jaxplan.search.kernel import (
    INT32_MIN,
    Reduction,
    compile_as_own_loop,
    concatenate_chunks,
    prevent_fusion,
    reduce_together,
    sum_reproducibly,
)

# Each line through an occupied square adds this to its gain, and so does a padding lane.
ILLEGAL_GAIN = np.float32(-1e30)

# The bits of the padding lanes' gains. The lowest bit is cleared, since it flags a win.
_FLAGGED_PADDING_GAINS = np.full(SIMD_LANE_COUNT - SQUARES, ILLEGAL_GAIN.view(np.int32) & ~1)
# The bit of each of a line's squares in a pattern code.
_OFFSET_BITS = np.array([[0b0001], [0b0010], [0b0100], [0b1000]], np.int32)
# A feature mask has 16 bits, so an `int32` holds two.
_MASK_BITS = 16


class Gains(NamedTuple):
    """The gains of one node's moves. A move's gain is its entry in `relative`, plus `common`.

    Attributes:
        relative: The part that differs between moves, indexed by square. It is about
            `ILLEGAL_GAIN` or lower for an occupied square or a padding lane.
        max_relative: The maximum of `relative`.
        common: The part that is the same for all moves.
        is_win: Whether each move completes a line.
    """

    relative: Float[Array, " 48"]
    max_relative: Float[Array, ""]
    common: Float[Array, ""]
    is_win: Bool[Array, " 48"]


class _LineWeights(NamedTuple):
    """The weight of the feature that each player has in each line, or 0 if there is none."""

    mover: Float[Array, " 48"]
    opponent: Float[Array, " 48"]

    def sum_sides(self, side_scales: SideScales) -> Float[Array, " 48"]:
        """Returns both players' weights in each line, scaled by `side_scales` and added."""
        return side_scales.mover * self.mover + side_scales.opponent * self.opponent


class _ReachableFeatures(NamedTuple):
    """The features that one move can create in each line.

    Attributes:
        masks: For a move on the empty square whose bit has the value `b` in a pattern code, bit `b`
            is whether it creates an included feature. Bit `b + 16` is whether that feature is a
            connected two.
        weight: The attack weight of the feature that it creates, unless that is a connected two.
    """

    masks: Int[Array, " 48"]
    weight: Float[Array, " 48"]


def _scale_by_orientation(
    weights: Weights, line_weights: Float[Array, "*rows 48"]
) -> Float[Array, "*rows 48"]:
    """Returns `line_weights`, multiplied by the factor of each line's orientation."""
    if weights.orientation_scales is None:
        return line_weights
    return line_weights * select_by_orientation(LINE_BY_LANE, 1, *weights.orientation_scales)


def _has_bit(bits: Int[ArrayLike, " ..."], index: Int[Array, " ..."]) -> Bool[Array, " ..."]:
    """Returns whether bit `index` of `bits` is set, for an `index` from 0 to 31."""
    # A SIMD blend reads the sign bit, so moving the bit there saves a comparison. `~index & 31`
    # is `31 - index`, in a form that needs no check for a shift of 32 or more.
    return jnp.left_shift(bits, ~index & 31) < 0


def _compute_player_weights(
    weights: Weights,
    player_codes: Int[Array, " 48"],
    blocker_codes: Int[Array, " 48"],
    feature_masks: Int[ArrayLike, " 48"],
) -> Float[Array, " 48"]:
    """Returns the active weight of the feature that one player has in each line."""
    connected_weight, unconnected_weight, three_weight, _ = weights.active
    connected_mask, _, three_mask, _ = CLASS_MASKS
    # The code 0 is not a feature. A four cannot occur before the game ends.
    codes = jnp.where(blocker_codes == 0, player_codes, 0)
    result = jnp.where(_has_bit(three_mask, codes), three_weight, unconnected_weight)
    result = jnp.where(_has_bit(connected_mask, codes), connected_weight, result)
    return _scale_by_orientation(weights, jnp.where(_has_bit(feature_masks, codes), result, 0))


def _compute_line_weights(
    weights: Weights, lines: Int[Array, " 48"], feature_masks: Int[ArrayLike, " 48"]
) -> _LineWeights:
    """Returns the active weights of both players' features in `lines`."""
    mover_codes, opponent_codes = split_sides(lines)
    return _LineWeights(
        mover=_compute_player_weights(weights, mover_codes, opponent_codes, feature_masks),
        opponent=_compute_player_weights(weights, opponent_codes, mover_codes, feature_masks),
    )


def evaluate_board(weights: Weights, board: Shaped[ArrayLike, " 36"]) -> Float[Array, ""]:
    """Returns the value of `board` for the player to move, with no feature dropped."""
    mover_codes, opponent_codes = split_sides(encode_lines(board))
    centrality = sum_reproducibly(jnp.asarray(board) * CENTRALITY)
    mover_total = sum_reproducibly(
        _compute_player_weights(weights, mover_codes, opponent_codes, FULL_FEATURE_MASKS)
    )
    opponent_total = sum_reproducibly(
        _compute_player_weights(weights.attacking, opponent_codes, mover_codes, FULL_FEATURE_MASKS)
    )
    return weights.center * centrality + mover_total - weights.passive_scale * opponent_total


def _find_reachable_features(
    weights: Weights, lines: Int[Array, " 48"], feature_masks: Int[ArrayLike, " 48"]
) -> _ReachableFeatures:
    """Returns what one more piece of the mover can create in each line."""
    mover_codes, opponent_codes = split_sides(lines)
    _, unconnected_weight, three_weight, four_weight = weights.attacking.active
    connected_mask, unconnected_mask, three_mask, _ = CLASS_MASKS
    has_two = _has_bit(connected_mask | unconnected_mask, mover_codes)
    weight = jnp.where(has_two, three_weight, unconnected_weight)
    weight = jnp.where(_has_bit(three_mask, mover_codes), four_weight, weight)
    # A move adds its square's bit to the code. After this shift, that bit alone is the index.
    masks = jnp.bitwise_or(feature_masks, connected_mask << _MASK_BITS) >> mover_codes
    return _ReachableFeatures(jnp.where(opponent_codes == 0, masks, 0), weight)


def _compute_line_gains(
    weights: Weights,
    lines: Int[Array, " 48"],
    reachable: _ReachableFeatures,
    side_scales: SideScales,
    active: _LineWeights,
    attacking: _LineWeights,
) -> tuple[Float[Array, "4 48"], Bool[Array, "4 48"]]:
    """Returns each line's gain for a move at each offset, and whether the move completes it."""
    connected_weight = weights.attacking.active[0]
    is_included = reachable.masks & 1 << _OFFSET_BITS != 0
    is_connected_two = reachable.masks & 1 << _OFFSET_BITS + _MASK_BITS != 0
    created = jnp.where(is_connected_two, connected_weight, reachable.weight)
    created = _scale_by_orientation(weights, jnp.where(is_included, created, 0))
    line_gains = compute_line_gain(weights, side_scales, created - attacking.mover, active.opponent)
    # A square is empty if its bit is in neither nibble.
    is_empty = lines & (_OFFSET_BITS | _OFFSET_BITS << LINE_LENGTH) == 0
    # The XOR gives the pattern that lacks only this square.
    is_win = lines == FULL_LINE_CODE ^ _OFFSET_BITS
    if weights.defensive_bonus is not None:
        is_win &= is_included
    return jnp.where(is_empty, line_gains, ILLEGAL_GAIN), is_win


def _slice_line_gains(
    line_gains: Shaped[Array, "4 48"], squares: range
) -> list[tuple[Shaped[Array, " squares"], Int[np.ndarray, " squares"]]]:
    """Returns slices of `line_gains`, each with the mask of its entries for `squares`."""
    flat_gains = line_gains.ravel()
    return [
        (lax.slice(flat_gains, [start], [start + len(squares)]), mask)
        for start, mask in SLICE_MASKS_BY_CHUNK[squares].items()
    ]


def _add_line_gains(
    weights: Weights,
    base_gains: Float[Array, " squares"],
    line_gains: Sequence[Float[Array, " squares"]],
) -> Float[Array, " squares"]:
    """Returns `base_gains` plus the gains of the lines through each square."""
    gains = sum(line_gains, start=base_gains)
    if weights.overlap is not None:
        gains += weights.overlap * sum_excluding_max(line_gains)
    return gains


def _compute_common_gain(
    weights: Weights, active_total: Float[Array, ""], attacking_total: Float[Array, ""]
) -> Float[Array, ""]:
    """Returns `Gains.common`: every move turns the board's active weights into passive ones."""
    common = (weights.passive_scale - 1) * attacking_total
    if weights.attack is not None:
        common += attacking_total - active_total
    return common


def compute_differentiable_gains(
    weights: Weights, board: Shaped[ArrayLike, " 36"], ply: Int[ArrayLike, ""]
) -> Float[Array, " 36"]:
    """Returns the total gain of each empty square, without noise or feature drop.

    It runs the same steps as `compute_gains`, but without that function's bit casts, which have
    no gradient.
    """
    lines = encode_lines(board)
    side_scales = compute_side_scales(weights, ply)
    active = _compute_line_weights(weights, lines, FULL_FEATURE_MASKS)
    attacking = _compute_line_weights(weights.attacking, lines, FULL_FEATURE_MASKS)
    reachable = _find_reachable_features(weights, lines, FULL_FEATURE_MASKS)
    line_gains, _ = _compute_line_gains(weights, lines, reachable, side_scales, active, attacking)

    def compute_square_gains(squares: range) -> Float[Array, " squares"]:
        slices = _slice_line_gains(line_gains, squares)
        aligned_gains = [jnp.where(mask, gains, 0) for gains, mask in slices]
        return _add_line_gains(weights, weights.center * CENTRALITY[squares], aligned_gains)

    relative = jnp.concatenate(list(map(compute_square_gains, SLICE_MASKS_BY_CHUNK)))
    active_total = active.sum_sides(side_scales).sum()
    attacking_total = attacking.sum_sides(side_scales).sum()
    return relative + _compute_common_gain(weights, active_total, attacking_total)


def _pack_flag(
    gains: Float[Array, " *shape"], flags: Shaped[Array, " *shape"]
) -> Int[Array, " ..."]:
    """Returns the bits of `gains`, with `flags` in place of the lowest bit of the mantissa.

    One pass over the result then both adds the gains and finds the wins.
    """
    # `& ~1` clears the lowest bit, and the OR stores the flag there.
    return lax.bitcast_convert_type(gains, jnp.int32) & ~1 | flags.astype(jnp.int32)


def to_sortable_bits(float_bits: Int[Array, " *shape"]) -> Int[Array, " *shape"]:
    """Maps the bits of floats to integers of the same order. It is its own inverse."""
    # The arithmetic shift gives all ones for a negative float and zero otherwise. So the XOR flips
    # the 31 magnitude bits of negative floats, whose order is otherwise reversed.
    return float_bits ^ (float_bits >> 31 & 0x7FFFFFFF)


def _to_float(float_bits: Int[Array, " *shape"]) -> Float[Array, " *shape"]:
    """Reinterprets `float_bits` as `float32`."""
    return lax.bitcast_convert_type(float_bits, jnp.float32)


def compute_gains(
    weights: Weights,
    lines: Int[Array, " 48"],
    feature_masks: Int[ArrayLike, " 48"],
    ply: Int[ArrayLike, ""],
    offsets: Float[Array, " lanes"],
) -> Gains:
    """Returns the gain of every move.

    Args:
        weights: The parameters of the heuristic.
        lines: The encoded board, whose game must not be over.
        feature_masks: The features of each line that were not dropped.
        ply: The distance from the root. The root player moves where it is even.
        offsets: The noise and any mechanisms' bonus, which are added to each square's gain.
            Entries after the first 36 are ignored.
    """

    def compute_line_weights(weights: Weights) -> _LineWeights:
        return _compute_line_weights(weights, lines, feature_masks)

    side_scales = prevent_fusion(lambda: compute_side_scales(weights, ply))()
    active = prevent_fusion(compute_line_weights)(weights)
    attacking = active
    if weights.attack is not None:
        attacking = prevent_fusion(compute_line_weights)(weights.attacking)

    reachable = compile_as_own_loop(_find_reachable_features)(weights, lines, feature_masks)

    @prevent_fusion
    def compute_flagged_line_gains() -> Int[Array, "4 48"]:
        return _pack_flag(
            *_compute_line_gains(weights, lines, reachable, side_scales, active, attacking)
        )

    flagged_line_gains = compute_flagged_line_gains()

    def compute_flagged_square_gains(squares: range) -> Int[Array, " squares"]:
        base_gains = weights.center * CENTRALITY[squares] + offsets[squares.start : squares.stop]
        # The AND turns the entries of other squares into zero bits, which are the float 0.
        aligned_bits = [
            bits & mask for bits, mask in _slice_line_gains(flagged_line_gains, squares)
        ]
        gains = _add_line_gains(weights, base_gains, list(map(_to_float, aligned_bits)))
        # The lowest bit of the OR is set if the move completes any of its lines.
        return _pack_flag(gains, functools.reduce(operator.or_, aligned_bits) & 1)

    flagged_gains = concatenate_chunks(
        compute_flagged_square_gains, SLICE_MASKS_BY_CHUNK, _FLAGGED_PADDING_GAINS
    )
    distinct_weights = [active] if weights.attack is None else [active, attacking]
    # A maximum over integers is cheaper than one over floats.
    max_sortable_bits, *totals = reduce_together(
        Reduction(jnp.maximum, INT32_MIN, to_sortable_bits(flagged_gains)),
        *(
            Reduction(jnp.add, np.float32(0), line_weights.sum_sides(side_scales))
            for line_weights in distinct_weights
        ),
    )
    return Gains(
        relative=_to_float(flagged_gains),
        common=_compute_common_gain(weights, active_total=totals[0], attacking_total=totals[-1]),
        max_relative=_to_float(to_sortable_bits(max_sortable_bits)),
        # The lowest bit is the flag from `_pack_flag`.
        is_win=flagged_gains & 1 == 1,
    )
