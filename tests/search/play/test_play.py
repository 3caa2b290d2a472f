import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxplan
from jaxplan import InputError, Player, board, rl, search

# With a large `direction` it plays the last empty square, and with a negative one the first.
ORDERED_MODEL = jaxplan.Model(
    spec={"direction": jaxplan.Param(0.0, bounds=(-50, 50))},
    log_probs=lambda params, position, state=None: jaxplan.masked_log_softmax(
        params["direction"] * jnp.arange(36), board.legal_moves(position)
    ),
    legal=board.legal_moves,
)


@pytest.fixture(scope="module")
def players(start):
    return {
        "planner": Player(search.planner(), start),
        "first": Player(ORDERED_MODEL, {"direction": -50.0}),
        "last": Player(ORDERED_MODEL, {"direction": 50.0}),
        "random": Player(ORDERED_MODEL, {"direction": 0.0}),
    }


@pytest.fixture(scope="module")
def tournament(players, key):
    return jaxplan.play_games(players, key=key, games=8)


def make_board(mover, opponent):
    cells = np.zeros(36, int)
    cells[mover] = 1
    cells[opponent] = -1
    return cells


def test_round_robin_plays_each_pair_with_both_colours(tournament):
    games = jaxplan.tabulate_games(tournament)
    assert games.groupby(["black", "white"]).size().tolist() == [8] * 12
    assert games.is_finished.all()
    assert games.move_count.sum() == len(tournament)


def test_each_player_uses_their_own_parameters(tournament):
    is_empty = tournament.observation.board == 0
    names = tournament.column("participant")
    assert (tournament.action == is_empty.argmax(axis=1))[names == "first"].all()
    assert (tournament.action == 35 - is_empty[:, ::-1].argmax(axis=1))[names == "last"].all()


def test_result_is_from_the_perspective_of_black(tournament):
    games = jaxplan.tabulate_games(tournament).groupby(["black", "white"]).result.mean()
    # Neither blocks the other, so whoever moves first completes a row first.
    assert games["first", "last"] == games["last", "first"] == 1
    assert games["planner", "random"] > 0.5
    assert games["random", "planner"] < -0.5


def test_same_key_gives_same_games(players, tournament, key):
    assert jaxplan.play_games(players, key=key, games=8).fingerprint() == tournament.fingerprint()


@pytest.mark.parametrize("name", ["games.csv", "games.parquet"])
def test_records_survive_a_file(tournament, tmp_path, name):
    jaxplan.write_moves(tmp_path / name, tournament)
    moves = jaxplan.read_moves(tmp_path / name)
    np.testing.assert_array_equal(moves.observation.previous, tournament.observation.previous)
    pd.testing.assert_frame_equal(
        jaxplan.tabulate_games(moves).drop(columns="game"),
        jaxplan.tabulate_games(tournament).drop(columns="game"),
    )


def test_result_column_decides_only_an_unfinished_game(tournament):
    game = tournament[tournament.game == 0]
    result = game.column("result")
    assert jaxplan.tabulate_games(game[:-1]).result.item() == result[0]
    assert np.isnan(jaxplan.tabulate_games(game[:-1].replace(columns={})).result.item())
    with pytest.raises(InputError, match="its final board gives"):
        jaxplan.tabulate_games(game.replace(columns={"result": result * 0}))
    with pytest.raises(InputError, match=r"has the result 0\.5"):
        jaxplan.tabulate_games(game[:-1].replace(columns={"result": np.full(len(game) - 1, 0.5)}))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"pairs": [("first", "nobody")]}, "two names from players"),
        ({"pairs": ("first", "last")}, "two names from players"),
        ({"pairs": []}, "no game to play"),
        ({"games": 10**6}, "the limit is 1,000,000"),
    ],
)
def test_invalid_schedule_is_rejected(players, key, arguments, message):
    with pytest.raises(InputError, match=message):
        jaxplan.play_games(players, key=key, **arguments)


@pytest.mark.slow
def test_planner_completes_its_line(start):
    player = Player(search.planner(), start | {"lapse_rate": 0.0, "feature_drop": 0.0})
    cells = make_board([0, 1, 2], [9, 10, 20]).reshape(4, 9).tolist()
    moves = {player.choose_move(cells, key=jax.random.key(seed)) for seed in range(5)}
    assert moves == {3}


@pytest.mark.parametrize(
    ("cells", "previous", "message"),
    [
        (np.zeros(35), (-1, -1), r"shape \(36,\) or \(4, 9\)"),
        (np.full(36, 2), (-1, -1), "each 1"),
        (make_board([0, 1], []), (-1, -1), "piece counts"),
        (make_board([9, 10, 20], [0, 1, 2, 3]), (-1, -1), "finished game"),
        (make_board([0], [1]), (0, 1), "no piece of the opponent"),
    ],
)
def test_invalid_board_is_rejected(players, key, cells, previous, message):
    with pytest.raises(InputError, match=message):
        players["first"].choose_move(cells, key=key, previous=previous)


def test_invalid_player_is_rejected(start):
    with pytest.raises(InputError, match="model of four-in-a-row"):
        Player(rl.q_learning(), {"alpha": 0.3, "beta": 4.0})
    with pytest.raises(InputError, match="one value per player"):
        Player(search.planner(), start | {"center": np.ones(3)})
