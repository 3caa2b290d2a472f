"""Files that earlier releases wrote still open. formats/README.md says how they were made."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import jaxplan
from jaxplan import InputError, cli
from jaxplan.analysis.discovery import gap
from tests import TESTS_DIRECTORY
from tests.support import format_inputs

FORMATS_DIRECTORY = TESTS_DIRECTORY / "formats"

pytestmark = pytest.mark.filterwarnings("ignore:The run in .* began with")


@pytest.fixture
def copy_directory(tmp_path):
    """A function that copies a directory of `tests/formats` to `tmp_path`, returning the copy."""
    return lambda name: shutil.copytree(FORMATS_DIRECTORY / name, tmp_path / name)


def read_json(name):
    """Returns the content of the JSON file `name` in `tests/formats`."""
    return json.loads((FORMATS_DIRECTORY / name).read_text())


def read_files(directory):
    """Returns the bytes of every file below `directory`, keyed by path."""
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize("release", ["0.1.0", "0.3.0"])
def test_a_checkpoint_gives_the_predictions_of_its_release(release, copy_directory):
    expected = read_json(f"{release}/checkpoint.json")
    trained = jaxplan.load_trained(copy_directory(f"{release}/checkpoint"))
    log_probs = jaxplan.log_probs(trained.model, trained.params, format_inputs.simulate_moves(1))
    np.testing.assert_allclose(log_probs[-1], expected["log_probs"], rtol=1e-5)
    assert trained.history.to_dict("records") == expected["history"]


@pytest.mark.slow
@pytest.mark.parametrize("release, batch_size", [("0.1.0", 512), ("0.3.0", 75)])
def test_an_interrupted_checkpoint_resumes_with_its_batch_size(release, batch_size, copy_directory):
    expected = read_json(f"{release}/checkpoint.json")
    checkpoint = copy_directory(f"{release}/checkpoint")
    history = format_inputs.train_network(checkpoint).history
    assert history[:1].to_dict("records") == expected["history"]
    np.testing.assert_allclose(history.validation_nll, expected["validation_nll"], atol=1e-3)
    assert jaxplan.load_trained(checkpoint).model.training.batch_size == batch_size


def test_a_run_directory_resumes_with_a_warning(copy_directory):
    with pytest.warns(UserWarning, match=r"began with jaxplan 0\.1\.0"):
        run = jaxplan.ResultFolder(copy_directory("0.1.0/run"), format_inputs.RUN_SETTINGS)
    run.once("scores/count.json", lambda: pytest.fail("A stored result was recomputed."))
    assert run.stored("scores") == [{"moves": 12}]


@pytest.mark.parametrize("name", ["params.csv", "params.json"])
def test_a_parameter_file_opens(name):
    param_file = jaxplan.read_params(FORMATS_DIRECTORY / "0.2.0" / name)
    assert param_file.params == pytest.approx(format_inputs.PLANNER_PARAMS)
    assert param_file.budget == "fixed"


def test_a_journal_gives_its_estimate_without_a_new_search(copy_directory):
    journal = copy_directory("0.2.0/journal")
    files_before = read_files(journal)
    fitted = format_inputs.fit_coin(journal)
    assert fitted.params["heads"] == pytest.approx(read_json("0.2.0/journal.json")["heads"])
    assert read_files(journal) == files_before


@pytest.mark.slow
def test_an_emulator_gives_the_predictions_of_its_release(tmp_path):
    path = shutil.copy(FORMATS_DIRECTORY / "0.2.0/emulator.npz", tmp_path)
    emulator = format_inputs.emulate_habit(path).surrogate
    log_probs = jaxplan.log_probs(emulator, {"habit": 3.0}, format_inputs.simulate_moves(1))
    expected = read_json("0.2.0/emulator.json")["log_probs"]
    np.testing.assert_allclose(log_probs[-1], expected, atol=1e-3)


@pytest.mark.parametrize("name", ["0.3.0/moves.parquet", "0.4.0/moves.csv"])
def test_a_file_of_moves_opens(name):
    moves = jaxplan.read_moves(FORMATS_DIRECTORY / name)
    expected = format_inputs.simulate_moves(2)
    np.testing.assert_array_equal(moves.observation.board, expected.observation.board)
    np.testing.assert_array_equal(moves.action, expected.action)
    np.testing.assert_array_equal(moves.game, expected.game)
    assert moves.column("participant").tolist() == ["007", "p2"] * 6


def test_stored_predictions_open(copy_directory):
    run = jaxplan.ResultFolder(copy_directory("0.4.0/report"), format_inputs.RUN_SETTINGS)
    moves = format_inputs.simulate_moves(2)
    prediction = gap.load_or_compute_prediction(
        run, "planner", moves, lambda: pytest.fail("They were recomputed.")
    )
    expected = read_json("0.4.0/predictions.json")
    np.testing.assert_array_equal(prediction.probabilities[-1], expected["probabilities"])
    assert prediction.likelihood.nll == expected["nll"]


def test_outdated_estimates_are_readable_but_not_resumed(copy_directory):
    directory = copy_directory("0.4.0/fit")
    files_before = read_files(directory)
    settings = read_json("0.4.0/fit/run.json")["settings"]
    # The cause is named even if this release records other settings.
    for current_settings in (settings, settings | {"prior": "group"}):
        with pytest.raises(InputError, match=r"recomputed: jaxplan 0\.5\.0.*--out"):
            jaxplan.ResultFolder(directory, current_settings, has_estimates=True)
    assert read_files(directory) == files_before
    assert len(jaxplan.read_params(directory / "fits.csv").table) == 2


@pytest.mark.parametrize("command", ["fit", "report"])
def test_commands_that_fit_reject_outdated_estimates(command, copy_directory, tmp_path):
    directory = copy_directory(f"0.4.0/{command}")
    files_before = read_files(directory)
    jaxplan.write_moves(tmp_path / "moves.csv", format_inputs.simulate_moves(10))
    with pytest.raises(SystemExit, match=r"recomputed: jaxplan 0\.5\.0.*--out"):
        cli.main([command, str(tmp_path / "moves.csv"), "--out", str(directory)])
    assert read_files(directory) == files_before


@pytest.mark.slow
def test_score_runs_again_in_a_directory_of_an_earlier_release(copy_directory):
    directory = copy_directory("0.4.0/score")
    (directory / "participants.csv").unlink()
    inputs = [
        FORMATS_DIRECTORY / "0.4.0/moves.csv",
        "--params",
        FORMATS_DIRECTORY / "0.2.0/params.csv",
    ]
    cli.main(["score", *map(str, inputs), "--out", str(directory)])
    assert pd.read_csv(directory / "participants.csv").trials.tolist() == [6, 6]


@pytest.mark.parametrize("prior", ["none", "group"])
def test_a_saved_fit_gives_the_intervals_of_its_release(prior):
    expected = read_json(f"0.5.0/fit-{prior}.json")
    fitted = jaxplan.load_fit(FORMATS_DIRECTORY / f"0.5.0/fit-{prior}.npz", jaxplan.rl.q_learning())
    limits = fitted.intervals()[["estimate", "low", "high"]]
    np.testing.assert_allclose(limits, expected["intervals"], rtol=1e-5)
    np.testing.assert_allclose(fitted.table.nll, expected["nll"])
