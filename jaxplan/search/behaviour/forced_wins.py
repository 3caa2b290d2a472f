"""A measure of search that depends only on a model's moves: the length of the wins it finds."""

import dataclasses
import functools
import itertools
import math
from typing import Any

import jax
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from jaxplan.board import Position
from jaxplan.core.binding import BoundParams, bind_params, merge_params
from jaxplan.core.components import ActionTable, Learning, Params, Probing
from jaxplan.core.errors import InputError, check_count
from jaxplan.core.model import Model
from jaxplan.core.trials import Trials, make_trials
from jaxplan.inference.simulation.replay import compute_log_probs_from_states
from jaxplan.inference.simulation.sampling import MAX_DRAWS
from jaxplan.runtime.batching import get_search_batch_size, map_rows
from jaxplan.runtime.prng import KeyStream, as_key, derive_draw_key, derive_stream_key
from jaxplan.runtime.pytrees import concatenate_rows, take_rows
from jaxplan.search.behaviour import solver
from jaxplan.search.behaviour.solver import Sides
from jaxplan.search.measures import count_parameter_sets
from jaxplan.search.model import planner as make_planner
from jaxplan.search.play.games import self_play

# The exact solution takes about 20 times as long for each further move.
MAX_LENGTH = 5
MAX_WIN_COUNT = 1000
_GAMES_PER_BATCH = 2048
# On an emptier board, most moves keep the win, and the exact solution is slow.
_MIN_PIECE_COUNT = 12


@dataclasses.dataclass(frozen=True, eq=False)
class ForcedWins:
    """Positions in which the player to move can force a win. `generate_forced_wins` returns them.

    Attributes:
        moves: The positions, each with a correct move as its action. The column `length` is the
            number of the mover's own moves in the shortest win against the best defence.
        is_correct: For each position, the squares that force a win of that length.
    """

    moves: Trials
    is_correct: Bool[np.ndarray, "positions 36"] = dataclasses.field(repr=False)


def _select_wins(games: Trials, length: int, max_count: int) -> Position:
    """Returns at most one position per game whose shortest win takes exactly `length` moves."""
    games = games[np.count_nonzero(games.observation.board, axis=1) >= _MIN_PIECE_COUNT]
    sides = Sides.from_boards(games.observation.board)
    winning_moves = solver.find_winning_moves(sides, length, threats_only=True)
    is_candidate = winning_moves != 0
    if length > 1:
        # Neither blocking a threat nor making an arbitrary one should be enough.
        is_candidate &= solver.find_completing_squares(sides.defender, sides.empty) == 0
        threat_moves = solver.find_threatening_squares(sides.attacker, sides.empty)
        is_candidate &= np.bitwise_count(threat_moves) >= 2 * np.bitwise_count(winning_moves)
        is_candidate[is_candidate] = ~solver.can_force_win(sides.select(is_candidate), length - 1)
    (rows,) = np.nonzero(is_candidate)
    _, first_indices = np.unique(games.game[rows], return_index=True)
    return take_rows(games.observation, rows[first_indices[:max_count]])


def generate_forced_wins(*, key: Array, max_length: int = 5, count: int = 100) -> ForcedWins:
    """Generates positions with a forced win of each length, and solves them exactly.

    The positions come from games of the planner at its initial parameters, and have at least 12
    pieces. In each, a sequence of threats to complete a line wins, and nothing wins sooner. Unless
    the win is immediate, the mover has no threat to block, and at most half of the available
    threats start such a sequence.

    Args:
        key: A JAX key.
        max_length: The number of the mover's own moves in the longest wins, up to 5. A win of 5
            moves is 9 plies deep.
        count: The number of positions for each length.
    """
    check_count("max_length", max_length, maximum=MAX_LENGTH)
    check_count("count", count, maximum=MAX_WIN_COUNT)
    key = as_key(key)
    planner = make_planner()

    @functools.cache
    def play_batch(batch_index: int) -> Trials:
        batch_key = jax.random.fold_in(key, batch_index)
        return self_play(planner, planner.init(key), key=batch_key, games=_GAMES_PER_BATCH)

    batches = []
    for length in range(1, max_length + 1):
        missing_count = count
        for games in map(play_batch, itertools.count()):
            positions = _select_wins(games, length, missing_count)
            sides = Sides.from_boards(np.asarray(positions.board))
            batches.append((positions, solver.find_winning_moves(sides, length)))
            missing_count -= len(sides.attacker)
            if not missing_count:
                break
    positions, correct_moves = concatenate_rows(batches)
    is_correct = solver.unpack_squares(correct_moves)
    moves = make_trials(
        positions,
        is_correct.argmax(axis=1),
        block=np.arange(len(is_correct)),
        columns={"length": np.repeat(np.arange(1, max_length + 1), count)},
    )
    return ForcedWins(moves, is_correct)


def _attempt_move(model: Model, shared: Any, row: Any, is_valid: Array) -> Bool[Array, ""]:
    """Returns whether one draw of the model's move is correct."""
    key, shared_params = shared
    row_params, position, is_correct, position_index, sample_index = row
    params = merge_params(shared_params, row_params)
    # The key does not depend on the parameter set, so differences between sets have less noise.
    key = derive_draw_key(key, position_index, sample_index)
    if model.supports(Probing):
        move = model.require(Probing).probe(params, key, position, is_correct & is_valid, None)
    else:
        move = model.sample(params, key, position, None)
    return is_correct[move]


def _simulate_success(
    model: Model, params: BoundParams, wins: ForcedWins, set_count: int, key: Array, samples: int
) -> Float[np.ndarray, "sets positions"]:
    """Returns the fraction of `samples` draws that are correct in each position."""
    shape = set_count, len(wins.moves), samples

    def get_rows(indices: np.ndarray) -> Any:
        set_index, position_index, sample_index = np.unravel_index(indices, shape)
        inputs = take_rows((wins.moves.observation, wins.is_correct), position_index)
        return take_rows(params.per_row, set_index), *inputs, position_index, sample_index

    shared = derive_stream_key(key, KeyStream.SIMULATE), params.shared
    is_correct = map_rows(
        _attempt_move, model, shared, get_rows, math.prod(shape), get_search_batch_size()
    )
    return is_correct.reshape(shape).mean(axis=2)


def _compute_success(
    model: Model, params: BoundParams, wins: ForcedWins, set_count: int
) -> Float[np.ndarray, "sets positions"]:
    """Returns the probability of a correct move in each position, for a model with `log_probs`."""
    set_index, position_index = np.divmod(np.arange(set_count * len(wins.moves)), len(wins.moves))
    row_params = BoundParams(params.shared, take_rows(params.per_row, set_index))
    positions = take_rows(wins.moves.observation, position_index)
    log_probs = compute_log_probs_from_states(model, row_params, positions, None, len(set_index))
    is_correct = wins.is_correct[position_index]
    return np.exp(log_probs).sum(axis=1, where=is_correct, dtype=float).reshape(set_count, -1)


def measure_win_length(
    model: Model, params: Params, wins: ForcedWins, *, key: Array, samples: int = 4
) -> Float[np.ndarray | np.float64, " *sets"]:
    """Returns the length of the forced wins that a model finds, in its own moves.

    It is the sum, over the lengths in `wins`, of the probability that the model's move starts a
    shortest win. A model that finds every win of up to 3 moves and no longer one scores 3. The
    measure depends only on the model's moves, so it is comparable between parameterizations, search
    algorithms and networks.

    Args:
        model: Any model of four-in-a-row. A planner's `surrogate` gives a fast approximation.
        params: One parameter set, or several along a leading axis.
        wins: The result of `generate_forced_wins`. Only values from the same `wins` are comparable.
        key: A JAX key.
        samples: The number of moves drawn in each position. A model with `log_probs` needs none.

    Returns:
        A number of moves for one parameter set, or an array with one value per set.
    """
    if not isinstance(wins, ForcedWins):
        raise InputError(
            f"wins must come from generate_forced_wins, not be a {type(wins).__name__}."
        )
    set_count = count_parameter_sets(model, params)
    if model.supports(Learning):
        raise InputError("measure_win_length needs a model of four-in-a-row without `update`.")
    row_count = set_count or 1
    check_count("samples", samples, maximum=MAX_DRAWS // (row_count * len(wins.moves)))
    bound_params = bind_params(model, params, row_count, wins.moves.observation, "set")
    if model.supports(ActionTable):
        success = _compute_success(model, bound_params, wins, row_count)
    else:
        success = _simulate_success(model, bound_params, wins, row_count, key, samples)
    lengths = wins.moves.column("length")
    win_lengths = success @ (1 / np.bincount(lengths)[lengths])
    return win_lengths if set_count else win_lengths[0]
