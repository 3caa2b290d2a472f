"""The playouts of Monte Carlo tree search, in which both players take the highest noisy gain."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxplan.board import SQUARES
from jaxplan.search.algorithms.inputs import Leaf, SearchContext, SearchInputs, evaluate_leaf
from jaxplan.search.heuristic.layout import SIMD_LANE_COUNT, add_opponent_piece, swap_sides
from jaxplan.search.kernel import Reduction, compile_as_one_kernel, prevent_fusion, reduce_together

# An iteration has noise for one expansion and for a playout of at most 35 moves.
EVALUATIONS_PER_ITERATION = SQUARES
# A winner is one of these three. Black has the highest value.
NO_WINNER = np.int32(0)
_WHITE = np.int32(1)
_BLACK = np.int32(2)


class _PlayoutCarry(NamedTuple):
    """The position that a playout has reached, and the player who has a line in it."""

    lines: Int[Array, " 48"]
    ply: Int[Array, ""]
    winner: Int[Array, ""]


def _get_mover(inputs: SearchInputs, ply: Int[Array, ""]) -> Int[Array, ""]:
    """Returns the player to move at `ply`. White fills the board, so it moves at `last_ply`."""
    return jnp.where((inputs.last_ply - ply) & 1 == 0, _WHITE, _BLACK)


def update_winner(
    inputs: SearchInputs, winner: Int[Array, ""], ply: Int[Array, ""], is_win: Bool[Array, ""]
) -> Int[Array, ""]:
    """Returns the winner after a move from `ply`, which completes a line if `is_win`.

    The tree continues past the end of a game, so both players can have a line. Black then counts
    as the winner, as in the lab's program.
    """
    return jnp.maximum(winner, jnp.where(is_win, _get_mover(inputs, ply), NO_WINNER))


def play_out(
    context: SearchContext, leaf: Leaf, winner: Int[Array, ""], first_noise_index: Int[Array, ""]
) -> Float[Array, ""]:
    """Returns the reward of one playout from `leaf`, for the player who moved to `leaf`.

    Args:
        context: The context of the search.
        leaf: The position at which the playout starts.
        winner: The player who already has a line in that position, or `NO_WINNER`.
        first_noise_index: The index of the first move's noise. Each further move takes the next.
    """
    inputs = context.inputs
    squares = jnp.arange(SIMD_LANE_COUNT, dtype=jnp.int32)
    noise_offset = first_noise_index - leaf.ply

    def is_running(carry: _PlayoutCarry) -> Bool[Array, ""]:
        return (carry.winner == NO_WINNER) & (carry.ply <= inputs.last_ply)

    @compile_as_one_kernel
    def play_move(carry: _PlayoutCarry) -> _PlayoutCarry:
        position = Leaf(carry.lines, jnp.float32(0), carry.ply)
        gains = evaluate_leaf(context, position, noise_offset + carry.ply)
        is_best = gains.relative == prevent_fusion(lambda: gains.max_relative)()
        square, win_count = reduce_together(
            Reduction(jnp.maximum, np.int32(0), jnp.where(is_best, squares, 0)),
            Reduction(jnp.add, np.int32(0), (is_best & gains.is_win).astype(jnp.int32)),
        )
        return _PlayoutCarry(
            lines=add_opponent_piece(swap_sides(carry.lines), square),
            ply=carry.ply + 1,
            winner=update_winner(inputs, carry.winner, carry.ply, win_count > 0),
        )

    result = lax.while_loop(is_running, play_move, _PlayoutCarry(leaf.lines, leaf.ply, winner))
    is_win = result.winner == _get_mover(inputs, leaf.ply - 1)
    return jnp.where(result.winner == NO_WINNER, np.float32(0.5), is_win.astype(jnp.float32))
