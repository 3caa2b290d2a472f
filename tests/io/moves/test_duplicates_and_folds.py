"""Detecting duplicated games, and files that are cross-validation folds."""

import numpy as np
import pandas as pd
import pytest

import jaxplan
from jaxplan import InputError
from tests.support import reference_search
from tests.support.layouts import LAB_HEADER, make_lab_rows


@pytest.fixture(scope="module")
def move_table():
    rng = np.random.default_rng(0)
    games = [reference_search.sample_game(rng) for _ in range(12)]
    table = pd.DataFrame(make_lab_rows(games, ("a", "a")), columns=LAB_HEADER).drop(columns="fold")
    return table.assign(response_time=rng.integers(300, 9000, len(table)))


@pytest.mark.parametrize("has_times", [True, False])
@pytest.mark.parametrize("copied_rows", [slice(None), slice(40)])
def test_duplicated_games_raise_or_are_dropped(has_times, copied_rows, move_table):
    table = move_table if has_times else move_table.drop(columns="response_time")
    duplicated_table = pd.concat([table, table[copied_rows]])
    with pytest.raises(InputError, match=rf"row {len(table) + 1}: games are duplicated"):
        jaxplan.read_moves(duplicated_table)
    with pytest.warns(UserWarning, match="dropped"):
        moves = jaxplan.read_moves(duplicated_table, drop_invalid=True)
    assert moves.fingerprint() == jaxplan.read_moves(table).fingerprint()


def test_game_that_was_played_twice_is_kept(move_table):
    replayed_game = move_table[:7].assign(response_time=range(500, 507))
    assert len(jaxplan.read_moves(pd.concat([move_table, replayed_game]))) == len(move_table) + 7


def write_numbered_files(directory, table, file_index, template):
    """Writes `table` for two participants, split by `file_index` into files named by `template`."""
    for name, offset in [("p1", 0), ("p2", 1)]:
        (directory / name).mkdir()
        participant_table = table.assign(response_time=table.response_time + offset)
        for index, rows in participant_table.groupby(file_index):
            rows.to_csv(directory / name / template.format(index + 1), index=False)


@pytest.mark.parametrize("template", ["{}.csv", "fold_{}.csv"])
@pytest.mark.parametrize("dropped_columns", [[], ["participant"]])
def test_files_that_split_games_are_read_as_folds(template, dropped_columns, move_table, tmp_path):
    fold = np.random.default_rng(0).integers(3, size=len(move_table))
    write_numbered_files(tmp_path, move_table.drop(columns=dropped_columns), fold, template)
    moves = jaxplan.read_moves(tmp_path)
    assert np.bincount(moves.participant).tolist() == [len(move_table)] * 2
    assert moves.fold.tolist() == sorted(fold + 1) * 2


def test_numbered_files_of_complete_games_raise_until_declared(move_table, tmp_path):
    game = (move_table.black == "0").cumsum()
    write_numbered_files(tmp_path, move_table.drop(columns="participant"), game % 3, "{}.csv")
    with pytest.raises(InputError, match="numbered_files="):
        jaxplan.read_moves(tmp_path)
    for numbered_files, participant_count in [("folds", 2), ("participants", 6)]:
        moves = jaxplan.read_moves(tmp_path, numbered_files=numbered_files)
        assert len(moves.labels["participant"]) == participant_count
    assert jaxplan.read_moves(tmp_path / "p1").labels["participant"] == ("1", "2", "3")
