"""Simulating complete games of four-in-a-row."""

import itertools
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from jaxtyping import Bool, Int

from jaxplan.board import SQUARES, Position
from jaxplan.board.game import FOUR_IN_A_ROW
from jaxplan.core.binding import bind_params, prepare_trials
from jaxplan.core.components import Probing, Training
from jaxplan.core.errors import InputError, check_count
from jaxplan.core.model import Model
from jaxplan.core.trials import Labels, Trials, make_trials
from jaxplan.inference.simulation.rollout import rollout, step_episodes
from jaxplan.inference.simulation.sampling import Sampler
from jaxplan.runtime.prng import KeyStream, derive_stream_key
from jaxplan.runtime.pytrees import PyTree, concatenate_rows, take_rows
from jaxplan.search.play.players import Player, make_initial_positions
from jaxplan.search.play.records import RESULT_COLUMN, compute_results

MAX_GAMES = 10**6
_SMALL_BATCH_SIZE = 32


class _MoveSampler(Sampler):
    """A `Sampler` for the few games that one player has in progress."""

    @property
    def batch_size(self) -> int:
        """The number of draws per call. Only with a `probe` is a row of padding cheap."""
        return super().batch_size if self.model.supports(Probing) else _SMALL_BATCH_SIZE


class _PlayerGroup(NamedTuple):
    """Players of one model, whose moves are drawn in one batch.

    Attributes:
        model: Their model.
        player_indices: Their indices among all players, in ascending order.
        params: Their parameters, with a leading axis of players if there are several.
    """

    model: Model
    player_indices: Int[np.ndarray, " players"]
    params: PyTree


class _PlayedMoves(NamedTuple):
    """Moves that have been played. Every leaf has a row for each."""

    game_index: Int[np.ndarray, " moves"]
    position: Position
    move: Int[np.ndarray, " moves"]
    is_terminal: Bool[np.ndarray, " moves"]


def self_play(model: Model, params: PyTree, *, key: Array, games: int = 1) -> Trials:
    """Simulates games of four-in-a-row in which one model plays both sides.

    Args:
        model: A model of four-in-a-row, such as a planner or a network.
        params: The model's parameters.
        key: A JAX key.
        games: The number of games to simulate.

    Returns:
        The moves of all games, in order.
    """
    check_count("games", games)
    return rollout(model, params, FOUR_IN_A_ROW, key=key, blocks=games)


def _group_players(players: Sequence[Player]) -> list[_PlayerGroup]:
    """Groups `players` by model. A network is alone, to avoid copying its weights per game."""
    members: dict[Hashable, list[int]] = {}
    for index, player in enumerate(players):
        structure = player.model, jax.tree.structure(player.params)
        is_network = player.model.spec is None or player.model.supports(Training)
        members.setdefault(index if is_network else structure, []).append(index)
    groups = []
    for indices in members.values():
        params = players[indices[0]].params
        if len(indices) > 1:
            member_params = [players[index].params for index in indices]
            params = jax.tree.map(lambda *leaves: np.stack(leaves), *member_params)
        groups.append(_PlayerGroup(players[indices[0]].model, np.array(indices), params))
    return groups


def _schedule_games(
    names: Sequence[Hashable], pairs: Sequence[Sequence[Hashable]] | None, games_per_pair: int
) -> Int[np.ndarray, "games 2"]:
    """Returns the indices of the players of Black and of White in each game."""
    pair_count = len(names) * (len(names) - 1) if pairs is None else len(pairs)
    if not pair_count:
        raise InputError("There is no game to play. Give two or more players, or one of `pairs`.")
    check_count("games", games_per_pair)
    check_count("games times the number of pairs", pair_count * games_per_pair, maximum=MAX_GAMES)
    index_by_name = {name: index for index, name in enumerate(names)}
    indices = []
    for pair in itertools.permutations(names, 2) if pairs is None else pairs:
        is_pair = isinstance(pair, tuple | list | np.ndarray) and len(pair) == 2
        if not is_pair or not all(name in index_by_name for name in pair):
            raise InputError(f"Each of pairs must be two names from players, not {pair!r}.")
        indices.append([index_by_name[name] for name in pair])
    return np.repeat(np.array(indices, np.int32), games_per_pair, axis=0)


def _make_player_trials(
    positions: Position, moves: Int[np.ndarray, " moves"], names: Sequence[Hashable]
) -> Trials:
    """Returns `moves` as `Trials`, whose participant codes are the players' indices."""
    labels = Labels({"participant": tuple(names)})
    return make_trials(positions, moves).replace(participant=positions.participant, labels=labels)


def _draw_moves(
    groups: Sequence[_PlayerGroup], positions: Position, names: Sequence[Hashable], key: Array
) -> Int[np.ndarray, " games"]:
    """Returns the move of the player `positions.participant` in each of `positions`."""
    moves = np.zeros(len(np.asarray(positions.board)), np.int32)
    trials = _make_player_trials(positions, moves, names)
    for group_index, group in enumerate(groups):
        (rows,) = np.nonzero(np.isin(trials.participant, group.player_indices))
        if not len(rows):
            continue
        params = group.params
        if len(group.player_indices) > 1:
            member_indices = np.searchsorted(group.player_indices, trials.participant[rows])
            params = take_rows(params, member_indices)
        observation = prepare_trials(group.model, trials[rows]).observation
        bound_params = bind_params(group.model, params, len(rows), observation)
        group_key = jax.random.fold_in(key, group_index)
        sampler = _MoveSampler(group.model, group_key, bound_params, observation, None)
        moves[rows] = sampler.draw_for_each_trial(len(rows), 1)[:, 0]
    is_empty_square = (positions.board == 0) & (np.arange(SQUARES) == moves[:, None])
    is_illegal = ~is_empty_square.any(axis=1)
    if is_illegal.any():
        row = is_illegal.argmax()
        name = names[trials.participant[row]]
        raise InputError(f"The player {name!r} chose {moves[row]}, which is not an empty square.")
    return moves


def play_games(
    players: Mapping[Hashable, Player],
    *,
    key: Array,
    games: int = 1,
    pairs: Sequence[Sequence[Hashable]] | None = None,
) -> Trials:
    """Simulates games of four-in-a-row between any models or parameter sets.

    Args:
        players: Each `Player`, by name.
        key: A JAX key.
        games: The number of games for each of `pairs`.
        pairs: The names of the players of Black and of White in each pairing. The default is a
            round-robin tournament, in which each player meets every other with both colours.

    Returns:
        The moves of all games, in order. The `participant` is the mover's name, and the column
        `result` is 1 if Black won the game, -1 if White won and 0 for a draw.
    """
    is_mapping = isinstance(players, Mapping)
    if not is_mapping or not all(isinstance(player, Player) for player in players.values()):
        raise InputError("players must be a dict from names to jaxplan.Player(model, params).")
    names = list(players)
    schedule = _schedule_games(names, pairs, games)
    groups = _group_players(list(players.values()))
    key = derive_stream_key(key, KeyStream.ROLLOUT)

    game_index = np.arange(len(schedule), dtype=np.int32)
    positions = make_initial_positions(len(schedule))
    history = []
    for ply in range(SQUARES):
        positions = positions._replace(participant=schedule[game_index, ply % 2])
        moves = _draw_moves(groups, positions, names, jax.random.fold_in(key, ply))
        step = step_episodes(FOUR_IN_A_ROW, key, ply, game_index, positions, moves)
        history.append(_PlayedMoves(game_index, positions, moves, step.is_terminal))
        game_index, positions = take_rows((game_index, step.world), ~step.is_terminal)
        if not len(game_index):
            break

    played = concatenate_rows(history)
    played = take_rows(played, np.argsort(played.game_index, kind="stable"))
    final = take_rows(played, played.is_terminal)
    results = compute_results(final.position.board, final.move).astype(int)
    trials = _make_player_trials(played.position, played.move, names)
    return trials.replace(
        block=played.game_index, columns={RESULT_COLUMN: results[played.game_index]}
    )
