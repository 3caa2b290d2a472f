import os
import socket
import subprocess
import sys

import chex
import jax
import numpy as np
import pandas as pd
import pytest

import jaxplan
from jaxplan import InputError, nets
from jaxplan.core.trials import Labels
from jaxplan.inference.training import windows
from jaxplan.io.moves import writer
from tests.support import trainer


@pytest.fixture(scope="module", autouse=True)
def small_chunks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writer, "_ROWS_PER_GROUP", 170)
        patch.setattr(windows, "MAX_WINDOW_SIZE", trainer.WINDOW_SIZE)
        yield


@pytest.fixture(scope="module")
def path(moves, tmp_path_factory):
    path = tmp_path_factory.mktemp("stream") / "moves.parquet"
    jaxplan.write_moves(path, moves)
    return path


@pytest.fixture(scope="module")
def uninterrupted(path):
    return trainer.train_network(path, None)


def get_sorted_rows(observation, action):
    return sorted(map(tuple, np.c_[observation.board, observation.previous, action].tolist()))


def test_parquet_round_trip_preserves_moves(moves, tmp_path):
    relabeled = moves.replace(labels=Labels({**moves.labels, "participant": ("007",)}))
    jaxplan.write_moves(tmp_path / "two.parquet", iter([moves, relabeled]))
    jaxplan.write_moves(tmp_path / "_temporary/part.parquet", moves)
    loaded = jaxplan.stream_moves(tmp_path).load()
    assert loaded.column("participant").tolist() == ["0"] * len(moves) + ["007"] * len(moves)
    np.testing.assert_array_equal(loaded.game, np.r_[moves.game, moves.game + 200])
    second_half = loaded[len(moves) :]
    chex.assert_trees_all_equal(
        (second_half.observation[:2], second_half.action), (moves.observation[:2], moves.action)
    )
    with pytest.raises(InputError, match="not scored"):
        jaxplan.write_moves(tmp_path / "masked.parquet", moves.replace(scored=moves.game > 5))
    with pytest.raises(InputError, match="already exists"):
        jaxplan.write_moves(tmp_path / "two.parquet", moves)


def test_a_table_from_pandas_gets_its_previous_moves_from_the_boards(moves, path, tmp_path):
    table = pd.read_parquet(path).drop(columns=["last_move", "own_last_move"])
    table.assign(participant=7, other=1.5).to_parquet(tmp_path / "custom.parquet")
    loaded = jaxplan.stream_moves(tmp_path / "custom.parquet").load()
    np.testing.assert_array_equal(loaded.observation.previous, moves.observation.previous)
    assert loaded.labels["participant"] == ("7",)
    table.assign(game=table.game % 2).to_parquet(tmp_path / "custom.parquet")
    with pytest.raises(InputError, match="a second game with one number"):
        jaxplan.stream_moves(tmp_path / "custom.parquet")


@pytest.mark.parametrize(
    "column, value, message",
    [
        ("move", 36, "row 302: a move that is not from 0 to 35"),
        ("black", -1, "row 302: a piece beyond"),
        ("last_move", 99, "row 302: a last move"),
        ("participant", None, "row 302: no participant"),
        ("white", np.nan, "white must hold integers"),
    ],
)
def test_stream_rejects_an_impossible_row(column, value, message, path, tmp_path):
    table = pd.read_parquet(path)
    table.loc[301, column] = value
    table.to_parquet(tmp_path / "bad.parquet", row_group_size=100)
    with pytest.raises(InputError, match=message):
        jaxplan.stream_moves(tmp_path / "bad.parquet")


def test_a_stream_splits_by_whole_games(moves, path, key):
    parts = jaxplan.split_games(jaxplan.stream_moves(path), key=key, shares=(0.75, 0.25))
    first, second = (part.load() for part in parts)
    assert [len(first), len(second)] == [len(part) for part in parts]
    assert len(first) + len(second) == len(moves) and not set(first.game) & set(second.game)
    assert len(second) / len(moves) == pytest.approx(0.25, abs=0.1)
    nested_part = jaxplan.split_games(parts[0], key=key, shares=(0.75, 0.25))[1]
    assert len(nested_part) / len(first) == pytest.approx(0.25, abs=0.1)


@pytest.mark.parametrize("is_streamed", [False, True])
def test_each_epoch_has_each_move_once_in_a_new_order(is_streamed, moves, tmp_path, key):
    moves = moves[:2100]
    jaxplan.write_moves(tmp_path / "moves.parquet", moves)
    all_windows = windows.Windows(
        trainer.NETWORK, jaxplan.stream_moves(tmp_path) if is_streamed else moves, key
    )
    loaded_windows = list(all_windows.iterate_range(0, 6))
    for epoch in (loaded_windows[:3], loaded_windows[3:]):
        examples = jax.tree.map(lambda *parts: np.concatenate(parts), *epoch)
        assert get_sorted_rows(*examples) == get_sorted_rows(moves.observation, moves.action)
    assert get_sorted_rows(*loaded_windows[0]) != get_sorted_rows(*loaded_windows[3])
    chex.assert_trees_all_equal(next(all_windows.iterate_range(4, 5)), loaded_windows[4])


def test_fit_takes_a_stream(path, uninterrupted, key):
    fitted = jaxplan.fit(trainer.NETWORK, jaxplan.stream_moves(path), key=key)
    chex.assert_trees_all_equal(fitted.params, uninterrupted.params)
    assert fitted.history.epoch.iloc[-1] == 3 < len(fitted.history)


def start_trainer(*arguments):
    environment = {**os.environ, "no_proxy": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
    return subprocess.Popen(
        [sys.executable, trainer.__file__, *map(str, arguments)], env=environment
    )


@pytest.mark.parametrize("operation_count", [2, 9])
def test_a_run_killed_during_a_save_reaches_the_same_weights(
    operation_count, path, uninterrupted, tmp_path
):
    assert start_trainer(path, tmp_path, operation_count).wait() < 0
    resumed = trainer.train_network(path, tmp_path)
    chex.assert_trees_all_equal(resumed.params, uninterrupted.params)
    assert resumed.history.train_loss.equals(uninterrupted.history.train_loss)


@pytest.mark.slow
def test_two_processes_match_one(path, uninterrupted, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    processes = [start_trainer(path, tmp_path, port, rank) for rank in (0, 1)]
    try:
        assert [process.wait(200) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    chex.assert_trees_all_close(
        jaxplan.load_trained(tmp_path).params, uninterrupted.params, atol=1e-5
    )


def test_one_device_matches_two(path, uninterrupted, monkeypatch):
    monkeypatch.setattr(jax, "devices", lambda backend=None: jax.local_devices()[:1])
    chex.assert_trees_all_close(
        trainer.train_network(path, None).params, uninterrupted.params, atol=1e-5
    )


def test_train_rejects_a_network_that_exceeds_memory(moves, key):
    huge = nets.residual_mlp(2, 10**6, recipe=nets.PAPER_RECIPE)
    assert jaxplan.training_needs(huge, 1000).weights == 4 * 10**12 + 113 * 10**6 + 36
    with pytest.raises(InputError, match="GB on each device"):
        jaxplan.train(huge, moves, key=key)
