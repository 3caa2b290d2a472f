"""`read_choices` on tables with one row per trial."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxplan
from jaxplan import InputError, cli, rl
from tests.support.reference_learner import compute_reference_nll

LEARNER = rl.q_learning()
PARAMS = {"alpha": 0.3, "beta": 2}


@pytest.fixture(scope="module")
def table(choices):
    """Three participants with two blocks of 50 trials each, and options coded as 1 and 2."""
    rows = choices[choices.participant < 3].to_frame()
    participant_ids = np.array(["007", "NA", "4-10"])
    return pd.DataFrame(
        {
            "subject": participant_ids[rows.participant.to_numpy(int)],
            "block": rows.block + 9,
            "trial": np.arange(300) % 50 + 1,
            "choice": rows.action + 1,
            "reward": choices.outcome[:300],
        }
    )


@pytest.fixture(scope="module")
def read_content(tmp_path_factory):
    def write_and_read_choices(content, **arguments):
        """Writes a string or a DataFrame to a CSV file, and returns the trials in that file."""
        path = tmp_path_factory.mktemp("choices") / "choices.csv"
        path.write_text(content if isinstance(content, str) else content.to_csv(index=False))
        return jaxplan.read_choices(path, **arguments)

    return write_and_read_choices


def compute_expected_nlls(table, params=PARAMS):
    """Returns each participant's summed NLL under the reference learner, with a tolerance."""
    nll_by_participant = {}
    for participant, participant_table in table.dropna().groupby("subject"):
        rows = [
            (row.block, (1, 2), row.choice, row.reward) for row in participant_table.itertuples()
        ]
        nll_by_participant[participant] = compute_reference_nll(rows, **params)
    return pytest.approx(nll_by_participant, rel=1e-5)


def compute_nlls(trials):
    """Returns each participant's summed NLL under jaxplan's learner."""
    nll = -jaxplan.log_likelihood(LEARNER, PARAMS, trials).value
    return dict(pd.Series(nll).groupby(trials.column("participant")).sum())


def test_participants_may_have_different_trial_counts(table, read_content, key):
    table = table.drop([*range(140, 200), *range(207, 300)])
    fits = jaxplan.fit(LEARNER, read_content(table), by="participant", key=key).table
    assert fits.trials.tolist() == [100, 40, 7]
    for row in fits.itertuples():
        participant_table = table[table.subject == row.participant]
        expected = compute_expected_nlls(participant_table, {"alpha": row.alpha, "beta": row.beta})
        assert {row.participant: row.nll * row.trials} == expected


@pytest.mark.parametrize("marker", ["", "NA", "nan", "None", "no_response", "-999"])
def test_missed_trials_are_not_scored(marker, table, read_content):
    table_with_misses = table.astype({"choice": object})
    table_with_misses.loc[::7, ["choice", "reward"]] = [marker, 1 if marker else np.nan]
    trials = read_content(table_with_misses, missed={-999})
    assert len(trials) == 300
    assert trials.scored.sum() == 257
    assert compute_nlls(trials) == compute_expected_nlls(table.drop(range(0, 300, 7)))


@given(st.integers(0, 2**32 - 1), st.booleans())
def test_shuffled_rows_are_sorted_by_time(table, read_content, seed, is_numbered_across_blocks):
    numbered = table.assign(trial=np.arange(300) % 100) if is_numbered_across_blocks else table
    trials = read_content(numbered.sample(frac=1, random_state=seed))
    assert compute_nlls(trials) == compute_expected_nlls(table)
    assert trials.column("block")[:100].tolist() == ["9"] * 50 + ["10"] * 50


def test_values_reset_in_each_session_unless_block_is_false(table, read_content):
    sessions = table.rename(columns={"block": "Session"}).assign(block=1)
    assert compute_nlls(read_content(sessions)) == compute_expected_nlls(table)
    single_block_trials = read_content(sessions[::-1], block=False)
    assert compute_nlls(single_block_trials) == compute_expected_nlls(table.assign(block=1))


@pytest.mark.parametrize(
    "labels", [(0, 1), (1.0, 2.0), (-1, 1), (37, 39), (3, 4), ("left", "right")]
)
def test_option_indices_are_the_same_for_all_participants(labels, table, read_content):
    # One participant never chooses the first option.
    table = table.assign(choice=table.choice.mask(table.subject == "007", 2))
    relabelled = table.assign(choice=np.array(labels)[table.choice - 1])
    if labels[0] == "left":
        relabelled.loc[::3, "choice"] = relabelled.choice.str.upper()
    trials = read_content(relabelled)
    np.testing.assert_array_equal(trials.action, table.choice - 1)
    assert compute_nlls(trials) == compute_expected_nlls(table)


def test_unchosen_option_keeps_its_index(read_content):
    assert read_content("choice,reward\n2,1\n2,0\n").action.tolist() == [1, 1]
    trials = read_content("choice,reward\nb,1\na,0\n", options=["c", "b", "a"])
    assert trials.action.tolist() == [1, 2]


def test_model_with_more_options_than_the_file_warns(read_content):
    with pytest.warns(UserWarning, match=r"3 options, and only \(1, 2\) were read"):
        jaxplan.log_likelihood(rl.q_learning(3), PARAMS, read_content("choice,reward\n1,1\n2,0\n"))


def test_unrewarded_zero_in_a_short_file_is_an_option_with_a_warning(read_content):
    with pytest.warns(UserWarning, match="the choice 0 always has the outcome 0"):
        assert read_content("choice,reward\n1,1\n2,1\n0,0\n").options == (0, 1, 2)


@pytest.mark.parametrize("scale", [1e-3, 1e6])
def test_reward_scale_only_rescales_beta(scale, table, read_content, key):
    scaled_table = table.assign(reward=table.reward * scale)
    scaled_trials = read_content(scaled_table)
    fits = jaxplan.fit(LEARNER, read_content(table), by="participant", key=key).table
    scaled_fits = jaxplan.fit(LEARNER, scaled_trials, by="participant", key=key).table
    np.testing.assert_allclose(scaled_fits.nll, fits.nll, atol=1e-5)
    np.testing.assert_allclose(scaled_fits.beta * scale, fits.beta, rtol=0.01)
    assert compute_nlls(scaled_trials) == compute_expected_nlls(scaled_table)


@pytest.mark.parametrize("scale", [1, 100])
def test_constant_choices_put_beta_at_its_bound(scale, table, read_content, key):
    table = table.assign(choice=table.choice.mask(table.subject == "NA", 1))
    # The first trial of each block is rewarded, so only those two choices are at chance.
    table.loc[[100, 150], "reward"] = 1
    table["reward"] *= scale
    row = jaxplan.fit(LEARNER, read_content(table), by="participant", key=key).table.iloc[1]
    assert row.nll == pytest.approx(2 * np.log(2) / 100, abs=1e-5)
    assert row.beta == 50 / scale
    assert "beta" in row.at_bound
    assert "beta" in row.unidentified


def test_common_file_dialects_give_the_same_trials(table, read_content):
    table = table.assign(reward=table.reward * 1.5)
    renamed = table.set_axis(["subjID", "Block", "Trial No.", " CHOICE", "Outcome"], axis=1)
    text = table.to_csv(index=False)
    title = "\ufeffSubject, choice and reward\n\n"
    concatenated_text = table[:100].to_csv(index=False) + ",,,,\n" + table[100:].to_csv(index=False)
    text_with_custom_names = text.replace("choice", "key").replace("reward", "win")
    trials_by_dialect = {
        "tabs": read_content(renamed.to_csv(index=False, sep="\t")),
        "title and decimal commas": read_content(title + renamed.to_csv(sep=";", decimal=",")),
        "repeated header": read_content(concatenated_text),
        "spaces and CRLF": read_content(text.replace(",", " ").replace("\n", "\r\n")),
        "custom names": read_content(text_with_custom_names, choice="Key", outcome="win"),
        "unnamed index": read_content(table.to_csv(sep=" ", index_label=False)),
        "trailing commas": read_content(text.replace("\n", ",\n").replace(",\n", "\n", 1)),
        "multiline cells": read_content(table.assign(page="<p>\nChoose, now</p>")),
        "id as index and column": jaxplan.read_choices(table.set_index("subject", drop=False)),
        "id as index": jaxplan.read_choices(table.set_index("subject")),
    }
    for dialect, trials in trials_by_dialect.items():
        assert compute_nlls(trials) == compute_expected_nlls(table), dialect


@pytest.mark.parametrize("block_columns", [["day", "run"], ["run", "day"], "day"])
def test_nested_blocks_stay_in_time_order(block_columns, read_content):
    day, run, trial = np.indices((2, 3, 8)).reshape(3, -1)
    columns = {"day": day, "run": run, "trial": trial, "choice": trial % 2, "reward": range(48)}
    trials = read_content(pd.DataFrame(columns), participant=False, block=block_columns)
    assert trials.outcome.tolist() == list(range(48))


def test_unicode_and_case_variants_are_merged(read_content):
    trials = read_content(
        "id,choice,reward\nJos\u00e9,Left.,\u22121\nJose\u0301,left,1\nJos\u00e9,right,1\n"
    )
    assert trials.participant.tolist() == [0, 0, 0]
    assert trials.action.tolist() == [0, 0, 1]
    assert trials.outcome[0] == -1


def test_loss_is_not_subtracted_from_a_net_outcome(read_content):
    trials = read_content("id,choice,gain,loss,outcome\n1,1,100,-250,-150\n")
    assert trials.outcome.tolist() == [-150]


def test_choice_without_an_outcome_still_updates_stickiness(read_content):
    with pytest.warns(UserWarning, match="do not update a learner's values"):
        trials = read_content("choice,reward\n0,0\n1,\nNA,\n1,0\n")
    model = jaxplan.lapse(rl.learner(rl.delta_rule(), rl.softmax(rl.stickiness())))
    params = {**PARAMS, "stickiness": np.log(3), "lapse_rate": 0}
    regressors = jaxplan.regressors(model, params, trials)
    np.testing.assert_allclose(regressors["probability[1]"], [0.5, 0.25, 0.75, 0.75], rtol=1e-5)


@pytest.fixture(scope="module")
def feature_trials(read_content):
    """Trials with two stimulus columns, gains and losses, and one missing outcome."""
    text = "colour,shape,choice,gain,loss\nred,2,1,5,\nblue,10,2,,-3\nRed,10,1,,\nred,2,1,1,-1\n"
    with pytest.warns(UserWarning, match="1 choices have no gain, the first on line 4"):
        return read_content(text, stimulus=["colour", "shape"])


def test_last_stimulus_column_changes_fastest(feature_trials):
    assert feature_trials.observation.stimulus.tolist() == [2, 1, 3, 2]
    assert feature_trials.stimuli == {"colour": ("blue", "Red"), "shape": (2, 10)}


def test_trial_has_feedback_if_its_gain_or_its_loss_is_filled(feature_trials):
    np.testing.assert_array_equal(feature_trials.outcome, [[5, 0, 0, 1], [0, 3, 0, 1]])
    assert feature_trials.scored.all()
    assert feature_trials.teach.tolist() == [True, True, False, True]


def test_model_with_reordered_stimulus_columns_raises(feature_trials):
    model = rl.learner(rl.delta_rule(states={"shape": 2, "colour": 2}))
    with pytest.raises(InputError, match="in that order"):
        jaxplan.log_likelihood(model, PARAMS, feature_trials)


@pytest.mark.parametrize(
    "text, message",
    [
        ("1,1,0\n1,2,1\n", "no header"),
        ("id;choice;reward\na;1;1,5\na;2;1.200\n", "line 3.*decimals or thousands"),
        ("id,choice,reward\na,1,1\na,2,0\nTotal,,1\n", "line 4.*sums up"),
        ("id,choice,reward\n", "no trials"),
        ("id,choice,reward\na,1,1\na,2,0\nExported on Monday,,\n", "line 4.*If it is a note"),
        ("id,choice,reward\na,1,1\n#REF!,2,0\n", "line 3.*spreadsheet's error"),
        ("id,choice,reward\na,left,1\na,right,1\na,#VALUE!,0\n", "line 4.*spreadsheet's error"),
        ("who,choice,reward\na,1,1\n", "recognized as the participant"),
        ("id,choice,reward,outcome\na,1,1,1\n", "both 'outcome' and 'reward'"),
        ("id,choice,choice,reward\na,1,1,1\n", "two columns called"),
        ("id,choice,reward\na,1,1\n,2,1\n", "line 3: id is empty"),
        ("id,choice,reward\na,1,1\na,2,win\n", "line 3: reward is 'win'"),
        ("id,choice,reward\na,1,1\na,2,1e99\n", "line 3.*too large"),
        ("id,choice,reward\na,1,1\na,2,1\na,99,0\n", "1, 2, 99, and some may mark a missed"),
        ("id,choice,reward\na,1,1\na,2,1\na,5,0\n", "an option may be absent"),
        ("id,choice,reward,loss\na,1,-1,2\na,2,1,0\n", "may already include loss"),
        ("block,choice,reward\na,1,1\nb,2,1\na,1,0\n", "line 4: the block 'a' recurs"),
        ('id,choice,reward,note\na,1,1,"x\ny"\na,2,win,\n', "line 4: reward"),
        ('id,choice,reward,note\na,1,1,"x\na,2,1,y"\n', "line 2: a quotation mark"),
        ("id,choice,reward\na,1,1\na,2,1\na,late,0\n", "some may mark a missed"),
        ("id,choice,reward\na,1,1\na,2,1\na,0,\n", "whenever the choice is 0"),
        (
            "id,trial,choice,reward\na,1,1,1\na,2,2,1\na,1,2,0\n",
            "line 4: trial 1 is also on line 2",
        ),
    ],
)
def test_invalid_or_ambiguous_table_raises(text, message, read_content):
    with pytest.raises(InputError, match=message):
        read_content(text)


@pytest.mark.parametrize(
    "rows, message",
    [
        ("a,1,go,1\na,2,none,0\n", "'go' is the only option"),
        ("a,1,left,1\na,1,right,0\n" * 100 + "a,1,rigth,0\n", "line 202: 'rigth'.* 1 of 201"),
        ("a,2,left,1\na,1,right,0\n", "not that of 'trial_id'"),
    ],
    ids=["single option", "typo", "unused trial numbers"],
)
def test_probable_misread_warns(rows, message, read_content):
    with pytest.warns(UserWarning, match=message):
        read_content("id,trial_id,choice,reward\n" + rows)


def test_missed_trial_may_have_a_word_as_its_reward(read_content):
    trials = read_content("id,choice,reward\na,1,1\na,timeout,timeout\na,2,0\n")
    assert trials.scored.tolist() == [True, False, True]


def test_fold_column_name_is_case_insensitive(read_content):
    trials = read_content("id,choice,reward,Fold\na,1,1,1\na,timeout,timeout,2\na,2,0,3\n")
    assert trials.fold.tolist() == [1, 2, 3]


@pytest.mark.slow
def test_fit_command_matches_the_functions(table, tmp_path, key):
    path = tmp_path / "choices.txt"
    output_directory = tmp_path / "out"
    table.assign(subject=table.subject.replace("4-10", "=1+1")).to_csv(path, sep="\t", index=False)
    command = ["fit", str(path), "--out", str(output_directory)]
    cli.main([*command, "--model", "q", "Q+stickiness"])
    expected = jaxplan.fit(LEARNER, jaxplan.read_choices(path), by="participant", key=key)

    fits_path = output_directory / "q/fits.csv"
    fits = pd.read_csv(fits_path, dtype={"participant": str}, keep_default_na=False)
    assert fits.participant.tolist() == ["007", "NA", "'=1+1"]
    np.testing.assert_allclose(fits.alpha, expected.params["alpha"])
    prediction_errors = pd.read_csv(output_directory / "q/trials.csv").prediction_error
    np.testing.assert_allclose(prediction_errors, expected.regressors().prediction_error, atol=1e-6)
    comparison = pd.read_csv(output_directory / "comparison.csv", index_col="model")
    assert comparison.bic["q"] == pytest.approx(expected.table.bic.sum())
    assert pd.read_csv(output_directory / "exceedance.csv")["people"].sum() == 3

    message_by_arguments = {
        "--model kalman": "differs in: model",
        "--model q+sgin": "no part 'sgin'",
        "--lesion tree": "for the planner",
        "--fix gamma 1": "no parameter 'gamma'",
        "--columns choice key": "no column 'key'",
    }
    for arguments, message in message_by_arguments.items():
        with pytest.raises(SystemExit, match=message):
            cli.main([*command, *arguments.split()])
