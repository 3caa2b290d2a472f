"""The approach-avoid study: its task, its published results, and the download of its data."""

import functools
import hashlib
import http.server
import threading
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
import pytest

import jaxplan
from experiments import approach_avoid as experiment
from jaxplan import InputError, analysis, rl
from jaxplan.io.choices import approach_avoid as study_data


class PublishedFit(NamedTuple):
    """The published parameters of a model, for the age group that it fits best."""

    group_index: int
    param_values: list[float]
    at_bound: str


PUBLISHED_AIC = {
    "Baseline": [621.06, 621.06, 930.20],
    "RL": [583.72, 464.93, 561.46],
    "RL2a": [460.48, 397.43, 528.48],
    "RL-2D": [414.84, 567.88, 654.79],
    "RL2a-2D": [316.09, 408.94, 524.81],
    "RL-2D2a": [416.84, 568.38, 639.81],
    "RL2a-2D2a": [317.91, 405.29, 517.06],
}
PUBLISHED_FITS = {
    "RL2a-2D": PublishedFit(0, [0.663, 0.01, 3.497], "alpha_negative"),
    "RL2a": PublishedFit(1, [1, 0.01, 2.223], "alpha_positive alpha_negative"),
    "RL2a-2D2a": PublishedFit(2, [0.572, 0.043, 0.428, 0.124, 5.437], ""),
}


@pytest.fixture(scope="module")
def simulated_trials(key):
    return experiment.simulate_participants(key)


@pytest.fixture(scope="module")
def csv_files(simulated_trials):
    """The simulated trials as shuffled CSV text in the study's layout, by file name."""
    block_names = np.array(["BP", "BS", "WP", "WS"])[simulated_trials.observation.stimulus]
    table = pd.DataFrame(
        {
            "PartID": simulated_trials.column("participant"),
            "Block": block_names,
            "AA": simulated_trials.action,
            "AgeGroup": simulated_trials.column("group"),
            "Trial": np.arange(len(simulated_trials)) % 16 + 1,
            "BadBlocks": block_names[1::16].repeat(16),
        }
    )
    table = table.sample(frac=1, random_state=0)
    is_adult = table.AgeGroup == "Adult"
    contents = [table[~is_adult].to_csv(), table[is_adult].to_csv()]
    return dict(zip(study_data.FILES, contents, strict=True))


@pytest.mark.parametrize("name", PUBLISHED_AIC)
@pytest.mark.slow
def test_fits_match_published_results_for_any_key(name, data):
    trials = jaxplan.read_approach_avoid(data.parent / "approach-avoid")
    model = rl.approach_avoid_model(name)
    for seed in range(3):
        table = jaxplan.fit(model, trials, by="group", key=jax.random.key(seed)).table
        assert table.trials.tolist() == [448, 448, 671]
        np.testing.assert_allclose(table.aic, PUBLISHED_AIC[name], atol=0.02)
        if name in PUBLISHED_FITS:
            expected = PUBLISHED_FITS[name]
            param_values = table[list(model.spec)].iloc[expected.group_index]
            np.testing.assert_allclose(param_values, expected.param_values, atol=0.002)
            assert table.at_bound[expected.group_index] == expected.at_bound


def test_task_matches_study_design(simulated_trials):
    schedules = simulated_trials.observation.stimulus.reshape(-1, 16)
    bad_blocks = schedules[:, 1]
    assert (np.sort(schedules.reshape(-1, 4)) == np.arange(4)).all()
    assert len(set(bad_blocks)) == 4
    assert (schedules[:, 0] == 3 - bad_blocks).all()
    is_bad = (schedules == bad_blocks[:, None]).ravel()
    expected_outcomes = simulated_trials.action * np.where(is_bad, -2, 1)
    np.testing.assert_array_equal(simulated_trials.outcome, expected_outcomes)
    trial_indices = np.arange(len(simulated_trials)) % 16
    np.testing.assert_array_equal(simulated_trials.scored, trial_indices >= 2)


def test_task_replays_schedules_and_opening_actions(simulated_trials, key):
    # The first participant always avoids, and the second always approaches.
    source_trials = simulated_trials[:32].replace(action=np.arange(32) // 16)
    task = rl.approach_avoid(like=source_trials)
    trials = jaxplan.rollout(rl.approach_avoid_model("Baseline"), {}, task, key=key, participants=4)
    expected_stimuli = np.tile(source_trials.observation.stimulus, 2)
    np.testing.assert_array_equal(trials.observation.stimulus, expected_stimuli)
    assert trials.action[~trials.scored].tolist() == [0, 0, 1, 1] * 2


def test_approach_behaviour_matches_known_counts():
    stimuli = np.tile([2, 1, 0, 3], 8)
    # Participant 0 always approaches. Participant 1 avoids block 0, and the bad block after set 1.
    actions = np.r_[[1] * 16, [1, 1, 0, 1], [1, 0, 0, 1] * 3]
    outcomes = actions * np.where(stimuli == 1, -2, 1)
    trials = jaxplan.make_trials(
        rl.Cue(stimuli), actions, outcomes, participant=np.arange(32) // 16
    )
    table = analysis.approach_behaviour(trials).pivot(index="measure", columns="set", values="mean")
    np.testing.assert_allclose(table.loc["good"], 5 / 6)
    assert table.loc["bad"].tolist() == [1, 0.5, 0.5, 0.5]
    assert table.loc["positive_reward"].tolist() == [2.5, 5, 7.5, 10]
    assert table.loc["net_reward"].tolist() == [0.5, 2, 3.5, 5]
    assert table.loc["trapped"].tolist() == [0.5] * 4


@pytest.fixture
def server_url(csv_files, tmp_path, monkeypatch):
    """The URL of a local HTTP server that serves `csv_files` from `tmp_path / "served"`."""
    served_directory = tmp_path / "served"
    served_directory.mkdir()
    for name, text in csv_files.items():
        (served_directory / name).write_bytes(text.encode())
        monkeypatch.setitem(study_data.FILES, name, hashlib.sha256(text.encode()).hexdigest())
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served_directory)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.slow
def test_experiment_downloads_data_and_writes_results(server_url, simulated_trials, tmp_path, key):
    output_directory = tmp_path / "out"
    options = experiment.Options(
        out=output_directory, url=server_url, extensions=("RL+bias",), network=False
    )
    experiment.run_experiment(options)
    table = pd.read_csv(output_directory / "comparison.csv")
    assert list(table) == ["group", "model", "k", "n", "nll", "aic", "bic"]
    aic = table.set_index(["model", "group"]).aic
    model = rl.approach_avoid_model("RL2a")
    expected = jaxplan.fit(model, simulated_trials, by="group", key=key).table
    np.testing.assert_allclose(aic["RL2a"][expected.group], expected.aic, atol=0.01)
    assert aic.unstack().idxmin()["Old"] == "RL2a"
    figure_names = {path.stem for path in output_directory.glob("*.png")}
    assert figure_names == {"people", "models", "extensions", "trap"}


def test_failed_download_suggests_alternatives(server_url, tmp_path):
    options = experiment.Options(out=tmp_path / "out", url=server_url + "/missing")
    with pytest.raises(InputError, match=r"could not be downloaded.*--data.*--simulated"):
        experiment.run_experiment(options)
    assert not (tmp_path / "out").exists()


def test_download_rejects_file_with_wrong_hash(server_url, tmp_path):
    (tmp_path / "served/Study3_AAData_Kids.csv").write_text("changed")
    with pytest.raises(InputError, match="hash"):
        jaxplan.download_approach_avoid(tmp_path / "downloads", server_url)
    assert not list((tmp_path / "downloads").iterdir())


def test_download_does_not_overwrite_modified_file(server_url, tmp_path):
    modified_path = tmp_path / "served/Study3_AAData_Kids.csv"
    modified_path.write_text("changed")
    with pytest.raises(InputError, match="is not the published file"):
        jaxplan.download_approach_avoid(modified_path.parent, server_url)
    assert modified_path.read_text() == "changed"


def test_reader_rejects_participant_with_missing_row(csv_files, tmp_path):
    for name, text in csv_files.items():
        (tmp_path / name).write_text("\n".join(text.splitlines()[:-1]))
    with pytest.raises(InputError, match="trials 1 to 16 once"):
        jaxplan.read_approach_avoid(tmp_path)
