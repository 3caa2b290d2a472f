import jax
import numpy as np
import pandas as pd
import pytest

import jaxplan
from jaxplan import rl


def test_selection_and_jit_preserve_labels():
    trials = jaxplan.make_trials(
        None, [0, 1, -1], participant=["007", "NA", "007"], columns={"hand": ["l", "r", "r"]}
    )
    table = jax.jit(lambda t: t[1:])(trials).to_frame()
    assert table[["participant", "hand", "scored"]].values.tolist() == [
        ["NA", "r", True],
        ["007", "r", False],
    ]
    assert trials[trials.column("hand") == "l"].action.tolist() == [0]


def test_make_trials_rejects_invalid_arrays():
    for message, arguments in {
        "observation has shape": ([1, 2, 3], [0, 1]),
        "list of integers": (None, [0.5, 1]),
        "must be numbers": (None, [0, -1], [1, None]),
        "NaN": (None, [0, 1], [1, np.nan]),
    }.items():
        with pytest.raises(ValueError, match=message):
            jaxplan.make_trials(*arguments)


def test_split_keeps_games_whole(moves, key):
    parts = jaxplan.split_games(moves, key=key)
    games = [set(part.game) for part in parts]
    assert [len(part) for part in games] == [180, 10, 10]
    assert len(set.union(*games)) == 200
    assert sum(map(len, parts)) == len(moves)
    assert set(jaxplan.split_games(moves, key=jax.random.key(1))[2].game) != games[2]
    assert [len(set(p.game)) for p in jaxplan.split_games(moves[moves.game < 3], key=key)] == [
        1,
        1,
        1,
    ]
    with pytest.raises(ValueError, match="too few"):
        jaxplan.split_games(moves[moves.game < 2], key=key)


def test_blocks_keep_their_labels_and_belong_to_one_participant(key):
    trials = jaxplan.make_trials(
        None, [0] * 40, participant=np.repeat(range(20), 2), block=[2, 1] * 20
    )
    assert trials.column("block").tolist() == [2, 1] * 20
    assert [len(part) for part in jaxplan.split_games(trials, key=key)] == [36, 2, 2]

    two_player_moves = jaxplan.make_moves(
        np.zeros((3, 36)), participant=list("aba"), game=["x", "x", "y"]
    )
    assert (two_player_moves.game.tolist(), two_player_moves.column("game").tolist()) == (
        [0, 0, 1],
        ["x", "x", "y"],
    )


@pytest.mark.parametrize("convert", [list, np.array, pd.Series, lambda x: np.array(x, bool)])
def test_masks_of_any_type_exclude_missed_trials(convert):
    trials = jaxplan.make_trials(None, [0, -1, 1]).replace(
        scored=convert([0, 1, 1]), teach=convert([1, 1, 1])
    )
    np.testing.assert_array_equal(trials.scored, [False, False, True], strict=True)
    np.testing.assert_array_equal(trials.teach, [True, False, True], strict=True)
    with pytest.raises(ValueError, match="true or false"):
        trials.replace(scored=[0, 1, 2])


def test_a_selection_keeps_the_numbering_of_conditions():
    columns = {"drug": ["placebo", "active"], "dose": [5, 0], "condition": ["x", None]}
    trials = jaxplan.make_trials(rl.Cue([0, 0]), [0, 0], columns=columns)
    first = trials[:1].with_condition("drug")
    assert (first.observation.condition.tolist(), first.column("condition").tolist()) == (
        [1],
        ["x"],
    )
    assert trials[:1].with_condition("dose", [0, 5]).observation.condition.tolist() == [1]
    for name, message in [("dose", r"levels=\[0, 5\]"), ("condition", "on trial 1")]:
        with pytest.raises(ValueError, match=message):
            trials.with_condition(name)
