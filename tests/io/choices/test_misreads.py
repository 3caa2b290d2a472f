"""Tables that conflict with the task as read raise, and similar ordinary tables do not."""

import numpy as np
import pandas as pd
import pytest

import jaxplan
from jaxplan import InputError


def simulate_table(probabilities, seed=0, participant_count=3, trial_count=90):
    """Returns a Q-learner's trials, for reward `probabilities` by stimulus and option."""
    rng = np.random.default_rng(seed)
    probabilities = np.atleast_2d(probabilities)
    rows = []
    for participant in range(participant_count):
        values = np.zeros(probabilities.shape)
        for trial in range(trial_count):
            stimulus = rng.integers(len(values))
            choice = np.argmax(4 * values[stimulus] + rng.gumbel(size=values.shape[1]))
            reward = int(rng.random() < probabilities[stimulus, choice])
            values[stimulus, choice] += 0.3 * (reward - values[stimulus, choice])
            rows.append((participant, trial + 1, stimulus, choice, reward))
    return pd.DataFrame(rows, columns=["subject", "trial", "shown", "choice", "reward"])


BANDIT_TABLE = simulate_table([0.7, 0.3]).drop(columns="shown")
CUED_TABLE = simulate_table([[0.8, 0.2], [0.2, 0.8], [0.7, 0.3]])
RESPONSE_TIMES = np.random.default_rng(1).integers(300, 1400, len(BANDIT_TABLE))
IS_MISSED = np.arange(len(BANDIT_TABLE)) % 20 == 7


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("probabilities", [[0.7, 0.3], [0.3, 0.5, 0.8], [0.8, 0.6, 0.4, 0.3]])
def test_ordinary_extra_columns_need_no_argument(probabilities, seed):
    table = simulate_table(probabilities, seed).drop(columns="shown")
    rng = np.random.default_rng(seed)
    is_reversed = table.trial // 30 % 2
    left_reward = rng.integers(2, size=len(table))
    table = table.assign(
        rt=RESPONSE_TIMES,
        condition=rng.choice(["tone", "silence"], len(table)),
        group=np.array(["instructions", "control", "control"])[table.subject],
        correct=table.choice == 0,
        switched=table.choice.diff() != 0,
        score=table.groupby("subject").reward.cumsum(),
        reward_left=left_reward,
        reward_right=1 - left_reward,
        p_left=0.2 + 0.6 * is_reversed,
        p_right=0.8 - 0.6 * is_reversed,
        trials_since_reversal=table.trial % 30,
        feedback_image=np.array(["sad.png", "happy.png"])[table.reward],
        chosen_image=table.choice.map("{}.png".format),
        stim_onset=table.trial * 2.5,
    )
    np.testing.assert_array_equal(jaxplan.read_choices(table).action, table.choice)


@pytest.mark.parametrize(
    "code, columns",
    [
        (0, {"reward": BANDIT_TABLE.reward.mask(IS_MISSED, 0)}),
        (3, {"reward": BANDIT_TABLE.reward.mask(IS_MISSED, -1)}),
        (0, {"RT": np.where(IS_MISSED, 0, RESPONSE_TIMES)}),
        (3, {"response_time": np.where(IS_MISSED, RESPONSE_TIMES // 100 + 1500, RESPONSE_TIMES)}),
        (0, {"timed_out": IS_MISSED}),
        (0, {"reward": BANDIT_TABLE.reward.mask(IS_MISSED, 1)}),
    ],
)
def test_no_response_code_raises_until_declared(code, columns):
    table = BANDIT_TABLE.assign(choice=(BANDIT_TABLE.choice + 1).mask(IS_MISSED, code), **columns)
    with pytest.raises(InputError, match=rf"missed=\[{code}\]"):
        jaxplan.read_choices(table)
    np.testing.assert_array_equal(jaxplan.read_choices(table, missed=[code]).scored, ~IS_MISSED)
    assert jaxplan.read_choices(table, options=sorted({code, 1, 2})).scored.all()


@pytest.mark.parametrize("code", ["", "NA", "no response", "timeout"])
def test_no_go_response_raises_until_declared(code):
    table = CUED_TABLE.rename(columns={"shown": "cue"})
    table["choice"] = np.array([code, "space"])[CUED_TABLE.choice]
    with pytest.raises(InputError, match=rf"options=\['{code}', 'space'\]"):
        jaxplan.read_choices(table)
    trials = jaxplan.read_choices(table, options=[code, "space"])
    np.testing.assert_array_equal(trials.action, CUED_TABLE.choice)


@pytest.mark.parametrize("name", ["pair", "stim_file", "condition", "trial_type", "colour"])
def test_unused_stimulus_column_raises_until_named(name):
    table = CUED_TABLE.rename(columns={"shown": name})
    with pytest.raises(InputError, match=f"stimulus='{name}'"):
        jaxplan.read_choices(table)
    trials = jaxplan.read_choices(table, stimulus=name)
    np.testing.assert_array_equal(trials.observation.stimulus, CUED_TABLE.shown)
    assert not jaxplan.read_choices(table, stimulus=False).stimuli


@pytest.mark.parametrize("labels", [["AB", "CD", "EF"], ["red", "green", "blue"]])
def test_stimuli_with_the_same_best_option_raise(labels):
    table = simulate_table([[0.6, 0.4]] * 3, participant_count=20, trial_count=120)
    table["shown"] = np.array(labels)[table.shown]
    with pytest.raises(InputError, match="stimulus='shown'"):
        jaxplan.read_choices(table)


def test_trials_counted_per_stimulus_keep_the_file_order():
    table = CUED_TABLE.assign(trial=CUED_TABLE.groupby(["subject", "shown"]).cumcount())
    with pytest.raises(InputError, match="stimulus='shown'"):
        jaxplan.read_choices(table)
    np.testing.assert_array_equal(
        jaxplan.read_choices(table, stimulus="shown").action, CUED_TABLE.choice
    )


def test_stimulus_that_never_repeats_raises():
    with pytest.raises(InputError, match="stimulus=False"):
        jaxplan.read_choices(
            BANDIT_TABLE.assign(stimulus=BANDIT_TABLE.trial.map("face{}.png".format))
        )


def test_selection_task_with_overlapping_pairs_raises():
    table = CUED_TABLE.drop(columns="trial").rename(columns={"subject": "subjID", "shown": "type"})
    table["type"] = np.array([12, 21, 13])[CUED_TABLE.shown]
    with pytest.raises(InputError, match="offered='type'"):
        jaxplan.read_choices(table)
    chosen = np.where(table.choice == 1, table.type // 10, table.type % 10)
    np.testing.assert_array_equal(jaxplan.read_choices(table, offered="type").action + 1, chosen)


@pytest.mark.parametrize("counter", ["trial", "trial_in_game", "step"])
def test_restarting_trial_count_raises_until_blocks_are_named(counter):
    table = BANDIT_TABLE.assign(
        game=(BANDIT_TABLE.trial - 1) // 15, **{counter: (BANDIT_TABLE.trial - 1) % 15 + 1}
    )
    with pytest.raises(InputError, match="block='game'"):
        jaxplan.read_choices(table)
    assert np.bincount(jaxplan.read_choices(table, block="game").block).tolist() == [15] * 18


def test_single_trial_blocks_are_ignored_unless_named():
    table = BANDIT_TABLE.rename(columns={"trial": "block"})
    assert np.bincount(jaxplan.read_choices(table).block).tolist() == [90] * 3
    with pytest.raises(InputError, match=r"alone in their block.*block=False"):
        jaxplan.read_choices(table, block="block")


@pytest.mark.parametrize(
    "name, practice, main",
    [
        ("phase", "Practice", "main"),
        ("block", "practice_1", "1"),
        ("isPractice", True, False),
        ("practice_trial", 1, None),
        ("screen", "instructions", "task"),
    ],
)
def test_practice_rows_raise_with_a_query_that_excludes_them(name, practice, main):
    table = BANDIT_TABLE.assign(
        **{name: [practice if trial <= 5 else main for trial in BANDIT_TABLE.trial]}
    )
    with pytest.raises(InputError, match="practice or instructions") as error:
        jaxplan.read_choices(table)
    query = str(error.value).split('"')[1]
    assert len(jaxplan.read_choices(table, query=query)) == 3 * 85
    assert len(jaxplan.read_choices(table, query=False)) == 3 * 90


@pytest.mark.parametrize("row", ["n/a,1,0", "NaN,2,1"])
def test_single_row_with_placeholder_id_raises(row, tmp_path):
    path = tmp_path / "choices.csv"
    path.write_text("\n".join(["subject,choice,reward", row, *["7,1,0", "7,2,1"] * 5]))
    with pytest.raises(InputError, match=r"line 2.*No other row has this id"):
        jaxplan.read_choices(path)
