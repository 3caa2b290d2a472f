"""Regression tests on small synthetic files of choices, each of which is easy to misread."""

import numpy as np
import pandas as pd
import pytest

import jaxplan
from jaxplan import InputError, cli
from jaxplan.io.format_detection import detect_file_kind
from tests import TESTS_DIRECTORY
from tests.support.reference_learner import compute_nll, compute_reference_nll

CASES_DIRECTORY = TESTS_DIRECTORY / "cases"


def read_case(name, **arguments):
    return jaxplan.read_choices(CASES_DIRECTORY / name, **arguments)


def test_zero_for_no_response_is_not_an_option():
    with pytest.raises(InputError, match=r"line 11: .*no response time.*missed=\[0\]"):
        read_case("zero_is_missed.csv")
    trials = read_case("zero_is_missed.csv", missed=[0])
    assert trials.scored.sum() == 57
    assert compute_nll(trials, 0.745, 3.56) / 57 == pytest.approx(0.4192, abs=1e-4)


def test_none_with_outcomes_is_a_response():
    trials = read_case("nogo_none.csv")
    assert trials.scored.sum() == 120
    assert trials.options == ("left", "None", "right")


@pytest.mark.parametrize("choice", ["response", "arm_chosen"])
def test_unused_offered_columns_raise_until_named(choice):
    with pytest.raises(InputError, match=r"offered=\['arm_left', 'arm_right'\]"):
        read_case("offered_pairs.csv", choice=choice)
    trials = read_case("offered_pairs.csv", choice=choice, offered=["arm_left", "arm_right"])
    assert compute_nll(trials, 0.17, 5.2) / 80 == pytest.approx(0.446, abs=1e-3)


@pytest.mark.parametrize("arguments", [{}, {"offered": "type"}])
def test_each_pair_of_the_selection_task_has_separate_values(arguments):
    table = pd.read_csv(CASES_DIRECTORY / "pst_type.tsv", sep="\t")
    rows = [((row.subjID, row.type), (0, 1), row.choice, row.reward) for row in table.itertuples()]
    trials = read_case("pst_type.tsv", **arguments)
    assert compute_nll(trials) == pytest.approx(compute_reference_nll(rows), rel=1e-5)


def test_eprime_block_column_is_read_as_the_trial_number():
    trials = read_case("eprime_block_is_trial.txt", choice="Pick.RESP")
    assert set(trials.block) == {0}
    assert compute_nll(trials, 0.463, 3.37) / 40 == pytest.approx(0.307, abs=1e-3)


@pytest.mark.parametrize("query", [None, "`trials.thisN` >= 0", "`trials.thisN`.notna()"])
def test_psychopy_practice_and_instructions_are_not_trials(query):
    trials = read_case("psychopy_builder.csv", choice="key_resp.keys", query=query)
    assert len(trials) == 10
    assert compute_nll(trials) == pytest.approx(2.521, abs=1e-3)


def test_file_names_give_the_participants():
    trials = read_case("one_file_each")
    assert trials.column("participant").tolist() == ["s01"] * 12 + ["s02"] * 12 + ["s03"] * 12


@pytest.mark.parametrize(
    "name, arguments, reward_sum",
    [
        ("jspsych_nested_log.csv", {}, 4),
        ("jspsych_reward_on_next_row.csv", {}, 4),
        ("jspsych.json", {}, pd.read_json(CASES_DIRECTORY / "jspsych.json").reward.sum()),
        ("gorilla.csv", {"outcome": "Correct"}, 7),
        ("eprime_unicode.txt", {"choice": "Pick.RESP"}, 3),
        ("bandit.mat", {}, 4),
    ],
)
def test_raw_file_has_eight_trials(name, arguments, reward_sum):
    trials = read_case(name, **arguments)
    assert detect_file_kind(CASES_DIRECTORY / name) == "choices"
    assert len(trials) == trials.scored.sum() == trials.teach.sum() == 8
    assert trials.outcome.sum() == reward_sum
    assert len(trials.options) == 2
    assert set(trials.block) == set(trials.observation.stimulus) == {0}


def test_trials_numbered_per_pair_keep_the_file_order():
    trials = read_case("trial_counted_per_pair.csv")
    nlls = [compute_nll(trials[trials.participant == index]) for index in range(2)]
    assert nlls == pytest.approx([12.544, 7.350], abs=1e-3)
    assert trials.observation.stimulus.tolist() == [0, 1] * 20


def test_windows_1252_file_is_decoded():
    assert read_case("excel_cp1252.csv").labels["participant"] == ("contrôle_1", "contrôle_2")


def test_choices_without_feedback_are_scored_at_chance():
    trials = read_case("one_file_each/s01.csv", outcome=False, participant=False)
    assert trials.scored.all()
    assert not trials.teach.any()
    assert compute_nll(trials) == pytest.approx(12 * np.log(2))


def test_check_shows_first_trials_and_unused_columns(capsys):
    arguments = ["--offered", "arm_left", "arm_right", "--query", "trial>1"]
    cli.main(["check", str(CASES_DIRECTORY / "offered_pairs.csv"), *arguments])
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "Unused columns: arm_chosen" in lines
    assert "Layout: one row per trial; 79 of 80 rows are trials" in lines
    header_index = lines.index("participant block offered choice outcome")
    assert lines[header_index + 1] == "a 0 3, 4 4 1.0"


@pytest.mark.parametrize(
    "name", ["one_file_each", "jspsych_reward_on_next_row.csv", "jspsych.json", "bandit.mat"]
)
def test_converted_file_gives_the_same_trials(name, tmp_path):
    cli.main(["convert", str(CASES_DIRECTORY / name), str(tmp_path / "tidy.csv")])
    converted = jaxplan.read_choices(tmp_path / "tidy.csv")
    assert converted.fingerprint() == read_case(name).fingerprint()
