"""`fit`, `score`, `simulate` and the planner experiment, on a file of simulated moves."""

import hashlib
import json

import matplotlib.image
import numpy as np
import pandas as pd
import pytest

import jaxplan
from experiments import planner as experiment
from jaxplan import cli, search
from jaxplan.search.emulator.surrogate import BASE_WEIGHTS_PATH

PARTICIPANT_IDS = ["007", "$x_1$"]


def run_cli(*arguments):
    cli.main([str(argument) for argument in arguments])


@pytest.fixture(scope="module")
def data_directory(start, tmp_path_factory):
    """Holds `truth.csv` for two participants, and `moves.csv` with their simulated games."""
    directory = tmp_path_factory.mktemp("data")
    params_path = directory / "truth.csv"
    games_path = directory / "games.csv"
    true_params = pd.DataFrame({"participant": PARTICIPANT_IDS, **start, "center": [0.0, 1.5]})
    jaxplan.write_params(params_path, search.planner(), true_params)
    run_cli("simulate", "--params", params_path, "--samples", 10, "--out", games_path)
    games = pd.read_csv(games_path, dtype=str)
    games = games.assign(session=np.arange(len(games)) % 2, response_time=games.index % 7 + 1)
    games.to_csv(directory / "moves.csv", index=False)
    return directory


@pytest.mark.slow
def test_fit_writes_results_that_resume_and_match_score(data_directory, tmp_path, capsys):
    moves_path = data_directory / "moves.csv"
    fit_directory = tmp_path / "fit"
    fit_arguments = ["fit", moves_path, "--out", fit_directory, "--repeats", 2]
    run_cli(*fit_arguments)
    fits_path = fit_directory / "fits.csv"
    fits = pd.read_csv(fits_path, dtype={"participant": str})
    assert fits.participant.tolist() == PARTICIPANT_IDS
    assert np.diff(fits.center) > 0.6
    assert len(pd.read_csv(fit_directory / "intervals.csv")) == 20
    heldout_path = fit_directory / "heldout.csv"
    heldout = pd.read_csv(heldout_path)
    mean_nll = pd.read_csv(fit_directory / "moves.csv").nll.mean()
    assert len(heldout) == 10
    assert np.average(heldout.heldout_nll, weights=heldout.trials) == pytest.approx(mean_nll)
    assert f"Held-out NLL {mean_nll:.4f}" in capsys.readouterr().out

    recorded_model = json.loads((fit_directory / "run.json").read_text())["model"]
    assert recorded_model["algorithm"] == fits.algorithm[0] == "best_first"
    assert (
        recorded_model["priors"]["three"]["center"] == search.planner().spec["three"].prior.center
    )
    expected_digest = hashlib.sha256(BASE_WEIGHTS_PATH.read_bytes()).hexdigest()
    assert recorded_model["emulator"]["sha256"] == expected_digest

    # A resumed run recomputes only the missing stage, and rejects different settings.
    expected_bytes = heldout_path.read_bytes()
    heldout_path.unlink()
    run_cli(*fit_arguments)
    assert heldout_path.read_bytes() == expected_bytes
    assert "Fitting" not in capsys.readouterr().err
    with pytest.raises(SystemExit, match="differs in: budget"):
        run_cli(*fit_arguments, "--budget", "fixed")
    with pytest.raises(SystemExit, match="differs in: algorithm"):
        run_cli(*fit_arguments, "--algorithm", "mcts")

    score_directory = tmp_path / "score"
    run_cli("score", moves_path, "--params", fits_path, "--out", score_directory, "--repeats", 2)
    scores = pd.read_csv(score_directory / "participants.csv")
    assert (np.abs(scores.nll - fits.nll) < 4 * np.hypot(scores.mc_se, fits.mc_se)).all()
    assert {"response_time", "expansions"} < set(pd.read_csv(score_directory / "moves.csv"))


@pytest.mark.slow
def test_simulate_command_matches_the_function(data_directory, tmp_path):
    moves_path = data_directory / "moves.csv"
    params_path = data_directory / "truth.csv"
    output_path = tmp_path / "draws.csv"
    run_cli("simulate", moves_path, "--params", params_path, "--samples", 2, "--out", output_path)
    moves = jaxplan.read_moves(moves_path)
    params = jaxplan.read_params(params_path).params_for(moves)
    key = cli.make_seed_key(0)
    expected = jaxplan.simulate(search.planner(), params, moves, key=key, samples=2)
    np.testing.assert_array_equal(pd.read_csv(output_path).simulated, expected.ravel())


@pytest.mark.slow
def test_fit_writes_fixed_and_varied_parameters(data_directory, tmp_path):
    moves_path = data_directory / "moves.csv"
    options = ["--no-cross-validate", "--repeats", 1, "--lesion", "tree", "--fix", "four", 12]
    options += ["--vary", "center", "--between", "session"]
    run_cli("fit", moves_path, "--out", tmp_path, *options)
    params = jaxplan.read_params(tmp_path / "fits.csv").params_for(jaxplan.read_moves(moves_path))
    assert (params["four"] == 12).all()
    assert (params["stopping_probability"] == 1).all()
    intervals = pd.read_csv(tmp_path / "intervals.csv")
    center_estimates = intervals.query("parameter.str.startswith('center')").estimate
    np.testing.assert_allclose(params["center"][:2], center_estimates[:2])
    assert pd.read_csv(tmp_path / "differences.csv").method[0] == "hierarchical, 2 participants"


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("fit moves.csv --participant 7", "no participant '7', only 007"),
        ("fit moves.csv --lesion trees", "no lesion 'trees'"),
        ("fit moves.csv --fix centre 1", "Did you mean 'center'"),
        ("fit moves.csv --between session", "Add it to `by`"),
        ("fit moves.csv --by --prior group", "three fits or more"),
        ("fit moves.csv --shared centre", "Did you mean 'center'"),
        ("fit moves.csv --split file", "no fold"),
        ("score moves.csv --params truth.csv --budget fixed", "made with the geometric budget"),
        ("score moves.csv --params moves.csv", "moves.csv"),
        ("simulate --params truth.csv --out moves.csv", "already exists"),
        ("simulate --params truth.csv --out truth.csv --overwrite", "is an input"),
    ],
)
def test_invalid_arguments_exit_without_writing_files(
    arguments, message, data_directory, monkeypatch
):
    monkeypatch.chdir(data_directory)
    expected_paths = sorted(data_directory.iterdir())
    with pytest.raises(SystemExit, match=message):
        run_cli(*arguments.split())
    assert sorted(data_directory.iterdir()) == expected_paths


@pytest.mark.slow
def test_planner_experiment_writes_tables_and_figures(data_directory, tmp_path):
    moves_path = data_directory / "moves.csv"
    options = experiment.Options(moves_path, tmp_path, lesions=("three",), repeats=2)
    experiment.run_experiment(options)
    lesions = pd.read_csv(tmp_path / "lesions.csv")
    assert lesions.model.tolist() == ["main model", "no three"]
    assert lesions.difference[1] > 0.05
    assert pd.read_csv(tmp_path / "fits.csv").planning_depth.between(1, 10).all()
    for name in ("lesions", "parameters", "recovery", "effort"):
        assert matplotlib.image.imread(tmp_path / f"{name}.png").std() > 0
    assert json.loads((tmp_path / "run.json").read_text())["settings"]["repeats"] == 2
