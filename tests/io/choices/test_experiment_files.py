"""Files from experiment programs give the expected trials, or an error that names the fix."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

import jaxplan
from jaxplan import InputError

KEYS = ["f", "j", "j", "f", None, "f", "j", "f", "f", "j", "f", "f"]
REWARDS = [1, 0, 1, 1, 0, 0, 0, 1, 1, 0, 1, 0]
TRIALS = list(zip(KEYS, REWARDS, strict=True))
TIDY_TABLE = pd.DataFrame({"trial": range(1, 13), "choice": KEYS, "reward": REWARDS})


def assert_expected_trials(trials, block_count=1):
    """Asserts that `trials` has `block_count` blocks, each with the choices in `TRIALS`."""
    scored = trials[trials.scored]
    actual = list(zip(np.array(trials.options)[scored.action], scored.outcome, strict=True))
    expected = [(key, reward) for key, reward in TRIALS if key is not None]
    assert actual == expected * block_count
    assert trials.options == ("f", "j")
    assert scored.teach.all()
    assert not scored.observation.stimulus.any()
    assert len(set(trials.block)) == block_count


def make_screen(task, stimulus, response, reward, phase):
    """Returns jsPsych's record of one screen."""
    return {
        "trial_type": "html-keyboard-response",
        "task": task,
        "stimulus": stimulus,
        "response": response,
        "reward": reward,
        "phase": phase,
    }


def make_screens(
    *,
    feedback_key=None,
    reward_screen="feedback",
    has_rating=False,
    has_practice=False,
    default_reward=None,
):
    """Returns jsPsych's records of `TRIALS`, with several screens per trial.

    Args:
        feedback_key: The response that dismisses each feedback screen.
        reward_screen: The screen on which the reward is logged, `"choice"` or `"feedback"`.
        has_rating: Whether a rating screen follows each choice.
        has_practice: Whether three practice trials come first.
        default_reward: The reward that is logged on all other screens.
    """
    screens = [{"trial_type": "preload"}]
    screens.append(make_screen("welcome", "<p>Press f</p>", "f", default_reward, "test"))
    schedule = [("practice", trial) for trial in TRIALS[:3]] if has_practice else []
    schedule += [("test", trial) for trial in TRIALS]
    for trial_index, (phase, (key, reward)) in enumerate(schedule):
        choice_reward = reward if reward_screen == "choice" else default_reward
        feedback_reward = reward if reward_screen == "feedback" else default_reward
        screens.append(make_screen("fixation", "+", None, default_reward, phase))
        screens.append(make_screen("choice", "<p>Pick</p>", key, choice_reward, phase))
        if has_rating:
            rating_key = "fj"[trial_index % 2]
            screens.append(make_screen("rating", "Sure?", rating_key, default_reward, phase))
        screens.append(make_screen("feedback", f"{reward}", feedback_key, feedback_reward, phase))
    screens.append({"trial_type": "survey-text", "response": {"age": "30"}})
    return [
        {**screen, "trial_index": index, "subject_id": "s1"} for index, screen in enumerate(screens)
    ]


def save_screens(screens, path):
    if path.suffix == ".json":
        path.write_text(json.dumps(screens))
    else:
        pd.DataFrame(screens).to_csv(path, index=False, na_rep="null")
    return path


@pytest.mark.parametrize("name", ["data.csv", "data.json"])
@pytest.mark.parametrize("query", [None, "task == 'choice'", "phase == 'test'"])
@pytest.mark.parametrize(
    "variation",
    [
        {},
        {"feedback_key": "f"},
        {"reward_screen": "choice"},
        {"default_reward": 0},
        {"default_reward": 0, "reward_screen": "choice"},
    ],
)
def test_jspsych_screens_are_merged_into_trials(variation, query, name, tmp_path):
    path = save_screens(make_screens(**variation), tmp_path / name)
    trials = jaxplan.read_choices(path, query=query)
    assert_expected_trials(trials)
    assert len(trials) == len(TRIALS)


@pytest.mark.parametrize(
    "variation, query",
    [
        ({"has_rating": True}, "task == 'choice'"),
        ({"has_rating": True, "reward_screen": "choice"}, "task == 'choice'"),
        ({"has_practice": True}, "phase == 'test'"),
        ({"has_practice": True}, "phase == 'test' and task == 'choice'"),
    ],
)
def test_ambiguous_jspsych_raises_until_queried(variation, query, tmp_path):
    path = save_screens(make_screens(**variation), tmp_path / "data.csv")
    with pytest.raises(InputError, match="query="):
        jaxplan.read_choices(path)
    assert_expected_trials(jaxplan.read_choices(path, query=query))


def test_jspsych_trial_with_a_unique_screen_type_is_included():
    table = TIDY_TABLE.assign(id=1, trial_index=range(12), trial_type=["first"] + ["bandit"] * 11)
    assert_expected_trials(jaxplan.read_choices(table))


def test_jspsych_reward_stays_with_its_participant(tmp_path):
    # The first participant's last feedback screen is missing.
    first_screens = make_screens()[:-2]
    second_screens = [{**screen, "subject_id": "s2"} for screen in make_screens()]
    path = save_screens(second_screens[::-1] + first_screens, tmp_path / "data.csv")
    with pytest.warns(UserWarning, match="1 choices have no reward"):
        trials = jaxplan.read_choices(path)
    assert_expected_trials(trials[trials.column("participant") == "s2"])


def make_psychopy_table(*loops):
    parts = [pd.DataFrame({"key.keys": ["space"]})]
    for loop in loops:
        columns = {f"{loop}.thisN": range(12), f"{loop}.thisTrialN": [0, 1, 2] * 4}
        columns[f"{loop}.thisRepN"] = np.arange(12) // 3
        parts.append(pd.DataFrame({**columns, "key.keys": KEYS, "reward": REWARDS}).fillna("None"))
    return pd.concat(parts, ignore_index=True).assign(participant="p1")


def test_psychopy_skips_practice_loops_and_raises_for_several_others():
    assert_expected_trials(jaxplan.read_choices(make_psychopy_table("pracTrials", "trials")))
    table = make_psychopy_table("training", "trials")
    with pytest.raises(InputError, match="loop_name == 'trials'"):
        jaxplan.read_choices(table)
    assert_expected_trials(jaxplan.read_choices(table, query="loop_name == 'trials'"))
    assert_expected_trials(jaxplan.read_choices(table, block="loop_name"), block_count=2)


def test_psychopy_outer_loop_raises_until_named():
    inner_loop = make_psychopy_table("trials").shift(-1).assign(participant="p1")
    table = pd.concat([inner_loop.assign(**{"games.thisN": index}) for index in range(2)])
    with pytest.raises(InputError, match=r"block='games\.thisN'"):
        jaxplan.read_choices(table)
    assert_expected_trials(jaxplan.read_choices(table, block="games.thisN"), block_count=2)


@pytest.mark.parametrize(
    "column, response_type, other_type",
    [("Zone Type", "response_keyboard", "fixation"), ("Response Type", "response", "continue")],
)
def test_gorilla_keeps_only_response_rows(column, response_type, other_type):
    trials = TIDY_TABLE.set_axis(["Trial Number", "Response", "Correct"], axis=1)
    screens = [trials.assign(**{column: other_type}, Response="go", Correct=0)]
    screens.append(trials.assign(**{column: response_type}))
    table = pd.concat(screens).sort_index(kind="stable").assign(**{"Participant Private ID": 7})
    table["Event Index"] = range(len(table))
    assert_expected_trials(jaxplan.read_choices(table, outcome="Correct"))


def test_eprime_practice_list_raises_until_queried(tmp_path):
    table = (
        pd.concat([TIDY_TABLE[:3], TIDY_TABLE])
        .drop(columns="trial")
        .rename(columns={"choice": "A.RESP"})
    )
    table = table.assign(ExperimentName="x", Subject=1, Block=range(1, 16), Trial="NULL")
    table["Running"] = ["PracList"] * 3 + ["TrialList"] * 12
    path = tmp_path / "export.txt"
    path.write_text("C:\\data\\x.emrg2\n" + table.to_csv(sep="\t", index=False), encoding="utf-16")
    with pytest.raises(InputError, match=r"Running not in \['PracList'\]"):
        jaxplan.read_choices(path)
    assert_expected_trials(jaxplan.read_choices(path, query="Running not in ['PracList']"))


@pytest.mark.parametrize("has_event_rows", [False, True])
def test_bids_paths_give_participants_and_runs(has_event_rows, tmp_path):
    table = TIDY_TABLE.drop(columns="trial").assign(trial_type="choice")
    if has_event_rows:
        feedback = table.assign(trial_type="feedback", choice=None)
        table = pd.concat([table.assign(reward=None), feedback]).sort_index(kind="stable")
    (tmp_path / "participants.tsv").write_text("participant_id\tage\nsub-01\t30\n")
    for index, (subject, run) in enumerate([("01", 1), ("01", 2), ("02", 1)]):
        path = tmp_path / f"sub-{subject}/func/sub-{subject}_task-bandit_run-{run}_events.tsv"
        path.parent.mkdir(parents=True, exist_ok=True)
        events = table.assign(onset=np.arange(len(table)) * 2.5 + index, duration=1)
        events.to_csv(path, sep="\t", index=False, na_rep="n/a")
    trials = jaxplan.read_choices(tmp_path)
    assert_expected_trials(trials, block_count=3)
    assert trials.labels["participant"] == ("sub-01", "sub-02")
    assert jaxplan.read_choices(path).labels["participant"] == ("sub-02",)


def save_directory(directory, names, table=TIDY_TABLE):
    for name in names:
        (directory / name).parent.mkdir(exist_ok=True)
        table.to_csv(directory / name, index=False)
    return directory


@pytest.mark.parametrize(
    "names, participants",
    [
        (["a/data.csv", "b/data.csv"], ("a", "b")),
        (["s1_run1.csv", "s1_run2.csv", "s2_run1.csv"], ("s1", "s2")),
        (["a/session1.csv", "a/session2.csv", "b/session1.csv"], ("a", "b")),
        (["1.csv", "2.csv"], ("1", "2")),
    ],
)
def test_paths_give_participants_and_blocks(names, participants, tmp_path):
    trials = jaxplan.read_choices(save_directory(tmp_path, names))
    assert trials.labels["participant"] == participants
    assert_expected_trials(trials, block_count=len(names))


def test_ambiguous_paths_raise_until_named(tmp_path):
    save_directory(tmp_path, ["a/1.csv", "a/2.csv", "b/1.csv"])
    with pytest.raises(InputError, match="participant='directory' with block='file'"):
        jaxplan.read_choices(tmp_path)
    assert_expected_trials(
        jaxplan.read_choices(tmp_path, participant="directory", block="file"), block_count=3
    )


def test_one_participant_in_two_files_raises_until_named(tmp_path):
    save_directory(tmp_path, ["a.csv", "b.csv"], TIDY_TABLE.assign(subject=1))
    with pytest.raises(InputError, match=r"b\.csv, line 2 .*block='file'"):
        jaxplan.read_choices(tmp_path)
    assert_expected_trials(jaxplan.read_choices(tmp_path, block="file"), block_count=2)
    continued = jaxplan.read_choices(tmp_path, block=False)
    assert continued.column("trial").tolist() == [*range(1, 13)] * 2


def test_file_without_the_choice_column_raises(tmp_path):
    save_directory(tmp_path, ["a.csv"])
    save_directory(tmp_path, ["b.csv"], TIDY_TABLE.rename(columns={"choice": "key"}))
    with pytest.raises(InputError, match=r"b\.csv has no value in the column 'choice'"):
        jaxplan.read_choices(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["é", "€5", "Ã", "Müller"])
@pytest.mark.parametrize("ascii_row_count", [0, 500])
def test_text_encoding_is_detected(encoding, name, ascii_row_count, tmp_path):
    text = "id,choice,reward\n" + "a,1,0\n" * ascii_row_count + f"{name},2,1\n"
    (tmp_path / "a.csv").write_text(text, encoding=encoding)
    assert jaxplan.read_choices(tmp_path / "a.csv").labels["participant"][-1] == name


def test_table_inside_a_cell_is_not_taken_for_the_header(tmp_path):
    log = pd.DataFrame(np.ones((60, 9), int)).rename(columns={0: "trial"}).to_csv(index=False)
    TIDY_TABLE.assign(log=log, id=1).to_csv(tmp_path / "a.csv", index=False)
    assert_expected_trials(jaxplan.read_choices(tmp_path / "a.csv"))


MATLAB_COLUMNS = {"subject": 3, "choice": [1, 2, 2], "reward": [0.5, 1, 0]}


def test_matlab_variables_and_structs_are_read(tmp_path):
    columns = MATLAB_COLUMNS
    struct_array = np.rec.fromarrays([columns["choice"], columns["reward"]], names="choice,reward")
    for variables in (columns, {"data": columns}, {"data": struct_array}):
        savemat(tmp_path / "a.mat", variables)
        trials = jaxplan.read_choices(tmp_path / "a.mat")
        assert trials.action.tolist() == [0, 1, 1]
        assert trials.outcome.tolist() == columns["reward"]


@pytest.mark.parametrize(
    "variables",
    [
        {"data": np.ones((3, 3))},
        {"a": MATLAB_COLUMNS, "b": MATLAB_COLUMNS},
        {**MATLAB_COLUMNS, "x": [1, 2]},
    ],
)
def test_matlab_file_without_exactly_one_table_raises(variables, tmp_path):
    savemat(tmp_path / "a.mat", variables)
    with pytest.raises(InputError, match="MATLAB file that does not hold one table"):
        jaxplan.read_choices(tmp_path / "a.mat")


@pytest.mark.parametrize(
    "query", ["day == 1", "day == '001'", "is_main", "is_main == 'TRUE'", "`a b`.notna()"]
)
def test_query_compares_text_numbers_and_booleans(query):
    main_rows = TIDY_TABLE.assign(day="001", is_main="TRUE", **{"a b": "x"})
    table = pd.concat([TIDY_TABLE.assign(day="002", is_main="FALSE"), main_rows]).assign(id=1)
    assert_expected_trials(jaxplan.read_choices(table, query=query))


@pytest.mark.parametrize(
    "query, message",
    [("phase == 1", "The columns are"), ("trial > 99", "no row"), ("trial", "a condition")],
)
def test_invalid_query_raises(query, message):
    with pytest.raises(InputError, match=message):
        jaxplan.read_choices(TIDY_TABLE, query=query)
