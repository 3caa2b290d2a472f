"""`discover` and its command: the split, the planted mechanisms and the files that it writes."""

import runpy

import numpy as np
import pandas as pd
import pytest

import jaxplan
from jaxplan import InputError, Term, analysis, cli, rl, search
from jaxplan.analysis.discovery.discover import prepare_study
from jaxplan.analysis.discovery.source import format_model_source
from jaxplan.rl import history
from jaxplan.search import features

PLANTED = history.Lag(history.choice, 3)


def test_default_split_holds_out_whole_games_and_hides_them_from_training(moves, key):
    _, _, training, test, limits = prepare_study(search.planner(), moves, key)
    assert set(training.game).isdisjoint(test.game)
    assert len(training) + len(test) == len(moves)
    assert len(test) / len(moves) == pytest.approx(0.2, abs=0.05)
    assert limits == (7, 38)
    expected = jaxplan.board.add_history(moves[np.isin(moves.game, training.game)])
    np.testing.assert_array_equal(training.observation.history, expected.observation.history)


def test_single_blocks_hold_out_their_ends(choices, key):
    first_blocks = choices[choices.block % 2 == 0]
    _, _, training, test, _ = prepare_study(rl.q_learning(), first_blocks, key)
    offsets = np.arange(len(first_blocks)) % 50
    np.testing.assert_array_equal(training.scored, (offsets > 0) & (offsets < 40))
    np.testing.assert_array_equal(test.scored, offsets >= 40)


def add_column(choices, name, values):
    return jaxplan.make_trials(
        choices.observation,
        choices.action,
        choices.outcome,
        participant=choices.participant,
        block=choices.block,
        columns={name: np.array(values)[choices.block % 2]},
    )


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("heldout", [0, 1]),
        ("Held Out", ["No", " yes"]),
        ("held_out", [np.nan, 1]),
        ("HELDOUT", [False, True]),
    ],
)
def test_column_marks_the_test_trials(name, values, choices, key):
    test = prepare_study(rl.q_learning(), add_column(choices, name, values), key).test
    np.testing.assert_array_equal(test.action, choices.action[choices.block % 2 == 1])


@pytest.mark.parametrize(
    ("values", "arguments", "message"),
    [
        ([0, 2], {}, "must be 1 on the test trials"),
        ([0, 0], {}, "0 of 1,960 are held out"),
        ([0, 1], {"max_individual": 1}, "max_individual"),
        ([0, 1], {"level": 2}, "level must be"),
        ([0, 1], {"grammar": analysis.Grammar((features.Pattern("*x"),))}, "another task"),
    ],
)
def test_invalid_arguments_raise(values, arguments, message, choices, key):
    with pytest.raises(InputError, match=message):
        jaxplan.discover(
            rl.q_learning(), add_column(choices, "heldout", values), key=key, **arguments
        )


def test_source_rebuilds_every_factor_of_both_grammars(moves, choices):
    for model, trials in ((search.planner(), moves), (rl.q_learning(), choices)):
        grammar = analysis.build_grammar(model, trials)
        terms = {
            f"w{index}": Term(
                feature * grammar.gates[index % len(grammar.gates)], index % 2 == 0, 0.5
            )
            for index, feature in enumerate(grammar.features)
        }
        namespace = {}
        exec(format_model_source(terms, ("rl", "baseline"), None), namespace)
        assert namespace["TERMS"] == terms


@pytest.mark.slow
def test_command_finds_a_planted_rule_and_writes_a_model_that_runs(key, tmp_path):
    model = history.add_terms(rl.q_learning(), {"planted": Term(PLANTED)})
    params = {"alpha": np.linspace(0.2, 0.5, 20), "beta": 3.0, "planted": 0.8}
    task = rl.bandit([0.7, 0.4], trials=50)
    trials = jaxplan.rollout(model, params, task, key=key, participants=20, blocks=5)
    table = trials.to_frame()[["participant", "block"]].assign(
        choice=np.array(["<b>left", "right"])[trials.action], reward=trials.outcome
    )
    table.assign(heldout=trials.block % 5 == 2).to_csv(tmp_path / "bandit.csv", index=False)
    output_directory = tmp_path / "out"
    cli.main(["discover", str(tmp_path / "bandit.csv"), "--out", str(output_directory)])

    comparison = pd.read_csv(output_directory / "comparison.csv", index_col="model")
    assert comparison.index.tolist() == ["baseline", "discovered", "network"]
    assert comparison["participant_parameters"]["discovered"] == 2
    is_scored = (trials.block % 5 == 2) & (np.arange(len(trials)) % 50 > 0)
    true_params = params | {"alpha": params["alpha"][trials.participant]}
    true_nll = jaxplan.log_likelihood(model, true_params, trials.replace(scored=is_scored)).nll
    assert comparison["heldout_nll"]["discovered"] == pytest.approx(true_nll, abs=0.01)
    assert comparison["heldout_nll"]["baseline"] > true_nll + 0.015
    mechanisms = pd.read_csv(output_directory / "mechanisms.csv")
    mechanism = mechanisms.iloc[0]
    # Any other term only compensates for the distorted estimates of the baseline.
    assert mechanisms["heldout_gain"][1:].sum() < 0.003
    assert mechanism["weight"] == pytest.approx(0.8, abs=0.12)
    assert mechanism["heldout_gain"] > 0.015

    namespace = runpy.run_path(str(output_directory / "model.py"))
    assert namespace["TERMS"][mechanism["term"]].expression == PLANTED
    rebuilt = namespace["build_model"](jaxplan.read_choices(tmp_path / "bandit.csv"))
    assert list(rebuilt.spec) == ["alpha", "beta", *mechanisms["term"]]
    page = (output_directory / "report.html").read_text(encoding="utf-8")
    assert "choices at lag 3" in page
    assert "&lt;b&gt;left" in page and "<b>left" not in page
