import dataclasses
import functools
import json
import subprocess
import sys

import matplotlib.image
import numpy as np
import pandas as pd
import pytest

import jaxplan
from experiments import scale
from jaxplan import nets
from tests.support.layouts import join_cells, make_lab_rows


def build_small_grid_command(output_directory):
    command = [sys.executable, "-m", "experiments.scale", "--out", str(output_directory)]
    command += ["--games", "60", "--layers", "1", "2", "--units", "8", "--epochs", "2"]
    return [*command, "--no-line-net", "--curve"]


@pytest.mark.slow
def test_killed_run_resumes_only_with_same_settings(tmp_path):
    command = build_small_grid_command(tmp_path)
    results_path = tmp_path / "results.csv"
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        # The process is killed when it starts to train the second network.
        next(line for line in process.stderr if "mlp-2x8:" in line)
        process.kill()
    assert not results_path.exists()

    resumed = subprocess.run(command, capture_output=True, text=True)
    assert resumed.returncode == 0, resumed.stderr
    assert "mlp-1x8:" not in resumed.stderr
    assert "mlp-2x8:" in resumed.stderr
    lines = results_path.read_text().splitlines()
    assert lines[0] == "model,layers,units,parameters,test_nll,test_accuracy,seconds"
    assert [line.split(",")[:4] for line in lines[1:]] == [
        ["mlp", "1", "8", str(73 * 8 + 2 * 9 * 8 + 9 * 36)],
        ["mlp", "2", "8", str(73 * 8 + 4 * 9 * 8 + 9 * 36)],
        ["planner", "", "", "10"],
        ["chance", "", "", "0"],
    ]
    assert pd.read_csv(results_path).set_index("model").test_nll.idxmin() == "planner"
    assert matplotlib.image.imread(tmp_path / "scale.png").std() > 0

    reseeded = subprocess.run([*command, "--seed", "1"], capture_output=True, text=True)
    assert reseeded.returncode == 1
    assert "differs in: data, seed" in reseeded.stderr
    assert "Traceback" not in reseeded.stderr
    assert results_path.read_text().splitlines() == lines


@pytest.mark.slow
def test_second_run_on_recorded_moves_extends_grid(tmp_path, monkeypatch):
    make_small_network = functools.partial(nets.line_net, width=4, rounds=1, members=1)
    monkeypatch.setattr(nets, "line_net", make_small_network)
    games = (np.array([13, 22, 4, 14, 35]) + np.arange(20)[:, None]) % 36
    (tmp_path / "moves.tsv").write_text(join_cells(make_lab_rows(games.tolist())))
    options = scale.Options(
        tmp_path / "moves.tsv", tmp_path / "out", layers=(1,), units=(8,), epochs=2, curve=()
    )
    scale.run_experiment(options)
    unfitted_row = {"model": "planner", "parameters": 10, "test_nll": 99}
    (tmp_path / "out/scores/planner.json").write_text(json.dumps(unfitted_row))
    scale.run_experiment(dataclasses.replace(options, units=(4,), curve=(0.5,), line_net=False))

    assert pd.read_csv(tmp_path / "out/curve.csv").moves.tolist() == [45, 90]
    pair = pd.read_csv(tmp_path / "out/correlations.csv").iloc[0]
    assert (pair.network, pair.neighbour) == ("mlp-1x4", "mlp-1x8")
    assert 0 < pair.correlation < 1
    results = pd.read_csv(tmp_path / "out/results.csv")
    assert results.units.dropna().tolist() == [4, 8]
    # These games ignore the planner's features, so a fitted planner is near chance, and the one
    # with the published parameters is far above it.
    (planner_nll,) = results.test_nll[results.model == "planner"]
    assert planner_nll < np.log(36) + 0.5
    chance = results.set_index("model").loc["chance"]
    legal_move_counts = np.arange(32, 37)
    assert chance.test_nll == pytest.approx(np.log(legal_move_counts).mean())
    assert chance.test_accuracy == pytest.approx((1 / legal_move_counts).mean())


def test_accuracy_stops_drawing_only_for_clear_moves(key, monkeypatch):
    # The recorded move is square 0. It is the mode by far, narrowly, and not at all.
    probabilities = np.repeat([0.9, 0.6, 0.1], 200)
    test = jaxplan.make_moves(np.zeros((600, 36), np.int8), np.zeros(600, int))
    test = test.replace(columns={"index": np.arange(600)})
    draw_counts = np.zeros(600, int)
    rng = np.random.default_rng(0)

    def simulate_coin(planner, params, trials, key, samples):
        indices = trials.column("index")
        draw_counts[indices] += samples
        return (rng.random((len(trials), samples)) > probabilities[indices, None]).astype(int)

    monkeypatch.setattr(jaxplan, "simulate", simulate_coin)
    frequencies = scale.estimate_frequencies({}, test, key)
    assert np.mean((frequencies.argmax(axis=1) == 0) == (probabilities > 0.5)) > 0.99
    assert draw_counts.max() == 200
    assert draw_counts[probabilities != 0.6].mean() < 25


def test_grid_exceeding_memory_is_rejected_before_training(tmp_path, capsys):
    options = scale.Options(
        out=tmp_path / "out", preset="paper", layers=(5,), units=(200, 10**6), games=10
    )
    with pytest.raises(ValueError, match="not enough memory for mlp-5x1000000\\. "):
        scale.run_experiment(options)
    assert "hours" in capsys.readouterr().err
    assert not options.out.exists()


def test_unrelated_files_in_output_directory_are_not_overwritten(tmp_path):
    (tmp_path / "results.csv").write_text("unrelated")
    with pytest.raises(ValueError, match="Choose another output directory"):
        scale.run_experiment(scale.Options(out=tmp_path, games=10))
    assert (tmp_path / "results.csv").read_text() == "unrelated"
