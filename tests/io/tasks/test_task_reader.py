"""Reading the files of the standard tasks."""

import io

import numpy as np
import pandas as pd
import pytest

import jaxplan

TWO_STEP = """participant,trial,choice1,state2,choice2,reward
a,1,0,0,1,1
a,2,1,0,0,0
a,3,1,1,,
a,4,1,1,1,1
"""
GO_NO_GO = "participant,stimulus,go,reward\na,0,1,1\na,1,0,-1\n"
RLWM = """participant,block,set_size,stimulus,choice,reward,rt
a,1,2,cat.png,1,1,0.5
a,1,2,dog.png,3,0,0.1
a,2,2,owl.png,2,0,0.6
a,2,2,elk.png,3,1,0.7
"""
IOWA = "subjID,block,choice,gain,loss\na,1,1,100,0\na,2,4,50,-250\n"
SELECTION = "participant,better,worse,correct,reward\na,A,B,1,1\na,C,D,0,\n"


def read_text(text, task, **arguments):
    table = pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False)
    return jaxplan.read_task(table, task, **arguments)


def test_two_step_trial_that_timed_out_is_missed():
    trials = read_text(TWO_STEP, "two_step")
    assert trials.action.tolist() == [1, 2, -1, 3]
    assert trials.observation.is_common[trials.scored].tolist() == [True, False, True]


def test_two_step_choices_from_one_and_a_four_valued_second_choice_read_the_same(tmp_path):
    path = tmp_path / "two-step.txt"
    rows = ["subjID;trial;level1_choice;level2_choice;reward", "a;4;2;4;1", "a;1;1;2;1"]
    path.write_text("\n".join([*rows, "a;2;2;1;0", "a;3;2;-9;0"]))
    trials = jaxplan.read_task(path, "two_step", columns={"choice1": "level1_choice"}, missed=[-9])
    expected = read_text(TWO_STEP, "two_step")
    assert trials.action.tolist() == expected.action.tolist()
    assert trials.observation.is_common.tolist() == expected.observation.is_common.tolist()


def test_rlwm_stimuli_are_numbered_within_blocks_and_fast_responses_are_missed():
    trials = read_text(RLWM, "rlwm")
    assert trials.observation.stimulus.tolist() == [0, 1, 1, 0]
    assert trials.action.tolist() == [0, -1, 1, 2]
    assert trials.block.tolist() == [0, 0, 1, 1]


def test_iowa_learning_continues_across_blocks_and_restarts_in_each_session():
    trials = read_text(IOWA, "iowa")
    assert trials.block.tolist() == [0, 0]
    assert trials.action.tolist() == [0, 3]
    assert np.subtract(*trials.outcome).tolist() == [100, -200]
    assert read_text(IOWA, "iowa", columns={"session": "block"}).block.tolist() == [0, 1]


def test_selection_trial_without_feedback_is_scored_and_does_not_teach():
    trials = read_text(SELECTION, "selection")
    assert trials.action.tolist() == [0, 3]
    assert trials.scored.tolist() == [True, True]
    assert trials.teach.tolist() == [True, False]


@pytest.mark.parametrize(
    ("task", "text", "message"),
    [
        ("two_step", TWO_STEP.replace("a,2,1", "a,2,9"), "choice1 must have 2 values, not 0, 1, 9"),
        ("two_step", TWO_STEP.replace("reward", "points"), "--columns reward NAME"),
        (
            "two_step",
            TWO_STEP + "".join(f"b,{n},0,1,0,1\n" for n in range(20)),
            "most first choices",
        ),
        ("go_no_go", GO_NO_GO.replace("0,-1", ",-1"), "row 2: go is empty.*Write 0"),
        ("go_no_go", GO_NO_GO.replace("-1", "-10"), "row 2: reward is '-10'"),
        ("rlwm", RLWM.replace("a,2,", "a,1,"), "set_size is '2'.*column of blocks"),
        ("rlwm", RLWM.replace(",0.", ",50"), "Convert it to seconds"),
        ("iowa", IOWA.replace("100,0", "100,50"), "loss is '50'.*Use one sign"),
        ("selection", SELECTION.replace("C,D", "C,C"), "also the better option"),
        ("stroop", IOWA, "task must be one of two_step, "),
    ],
    ids=lambda value: value[:20],
)
def test_table_that_contradicts_the_task_is_rejected(task, text, message):
    with pytest.raises(jaxplan.InputError, match=message):
        read_text(text, task)
