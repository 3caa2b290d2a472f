"""Regression tests for files of moves and parameters that are easy to misread."""

import shutil

import numpy as np
import pandas as pd
import pytest

import jaxplan
from jaxplan import InputError
from jaxplan.core.model import masked_log_softmax
from jaxplan.io.format_detection import detect_file_kind
from tests import TESTS_DIRECTORY

CASES_DIRECTORY = TESTS_DIRECTORY / "cases"


def test_fold_files_are_not_participants():
    moves = jaxplan.read_moves(CASES_DIRECTORY / "ninarow_splits")
    assert moves.column("participant").tolist() == ["p01"] * 9 + ["p02"] * 9
    assert moves.fold.tolist() == [0, 0, 0, 1, 1, 1, 2, 2, 2] * 2


def test_moves_concatenated_with_themselves_raise(tmp_path):
    (tmp_path / "twice.csv").write_text(
        (CASES_DIRECTORY / "ninarow_splits/p01/0.csv").read_text() * 2
    )
    with pytest.raises(InputError, match="line 6: games are duplicated"):
        jaxplan.read_moves(tmp_path / "twice.csv")


def test_copy_of_a_file_of_moves_in_a_directory_raises(tmp_path):
    for name in ("a.csv", "a copy.csv"):
        shutil.copy(CASES_DIRECTORY / "ninarow_splits/p01/0.csv", tmp_path / name)
    with pytest.raises(InputError, match="games are duplicated"):
        jaxplan.read_moves(tmp_path)


def test_self_play_is_written_as_game_records(key, tmp_path):
    uniform_model = jaxplan.Model(
        spec={},
        log_probs=lambda _, position, state=None: masked_log_softmax(0.0, position.board == 0),
    )
    moves = jaxplan.self_play(uniform_model, {}, key=key, games=5)
    jaxplan.write_moves(tmp_path / "games.csv", moves, layout="games")
    games = np.split(moves.action, np.flatnonzero(np.diff(moves.game)) + 1)
    table = pd.read_csv(tmp_path / "games.csv")
    # Each game has a row for each of its two players.
    expected_records = ["-".join(map(str, game)) for game in games for _ in range(2)]
    assert table.record.tolist() == expected_records
    assert len(jaxplan.read_moves(tmp_path / "games.csv")) == len(moves)
    with pytest.raises(InputError, match="both players' moves"):
        jaxplan.write_moves(tmp_path / "black.csv", moves[::2], layout="games")


def test_numbered_header_is_not_a_parameter_set():
    path = CASES_DIRECTORY / "params_numbered_header.csv"
    assert detect_file_kind(path) == "parameters"
    assert jaxplan.read_params(path).params["pruning_threshold"].tolist() == [4, 4]
