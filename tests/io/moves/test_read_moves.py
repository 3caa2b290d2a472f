"""`read_moves` on the lab's table: format variations, invalid rows and directories."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxplan
from tests.support import reference_search
from tests.support.layouts import (
    LAB_GAMES,
    LAB_HEADER,
    get_previous_moves,
    iterate_plies,
    join_cells,
    make_lab_rows,
)


def read_moves_from_text(content, **options):
    """Reads moves from a temporary file that contains `content`, which is text or bytes."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "moves.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return jaxplan.read_moves(path, **options)


def replace_cells(line, **cells):
    """Returns the text of the valid table, with the named `cells` replaced on a 1-based `line`."""
    rows = make_lab_rows()
    for name, cell in cells.items():
        rows[line - 1][LAB_HEADER.index(name)] = str(cell)
    return join_cells(rows)


def get_cells(rows, name):
    """Returns the cells of `rows` in the column `name`."""
    return [row[LAB_HEADER.index(name)] for row in rows]


ROWS = make_lab_rows()
FOLDS = list(map(int, get_cells(ROWS, "fold")))
VALID_TEXT = join_cells(ROWS)
EQUIVALENT_TEXTS = {
    "tabs": VALID_TEXT,
    "commas": join_cells(ROWS, ","),
    "commas and spaces": join_cells(ROWS, " , "),
    "spaces": "  " + join_cells(ROWS, "   "),
    "semicolons and decimal commas": join_cells(ROWS, ";").replace(".", ","),
    "tabs and decimal commas": VALID_TEXT.replace(".", ","),
    "byte-order mark and CRLF": "\ufeff" + VALID_TEXT.replace("\n", "\r\n"),
    "UTF-16": VALID_TEXT.encode("utf-16"),
    "CR": VALID_TEXT.replace("\n", "\r"),
    "quotes": join_cells([[f'"{cell}"' for cell in row] for row in ROWS], ","),
    "upper case": VALID_TEXT.upper(),
    "numbered colours": VALID_TEXT.replace("Black", "0").replace("White", "1"),
    "empty rows": "\n\t\t\t\t\t\t\n" + VALID_TEXT.replace("\n", "\n\n"),
    "empty columns": join_cells([["", *row, ""] for row in ROWS], ","),
    "row ids": join_cells([[*row, str(index)] for index, row in enumerate(ROWS)]),
    "floats": join_cells([[row[0] + ".0", *row[1:]] for row in ROWS]),
    "header": join_cells([LAB_HEADER, *ROWS], ","),
    "title": "Study 1, 2024\n\n" + join_cells([LAB_HEADER, *ROWS], ","),
    "title alone": "Moves of study 1\n" + VALID_TEXT,
    "title with numbers": "2024 05 17 pilot\n" + VALID_TEXT,
    "reordered": join_cells([row[::-1] for row in [LAB_HEADER, *ROWS]]),
    "other spellings": join_cells(
        [["Black", "WHITE", "Colour", " Move", "RT", "Fold", "Subject"], *ROWS]
    ),
}


@pytest.mark.parametrize("variation", EQUIVALENT_TEXTS)
def test_format_variations_give_the_same_moves(variation):
    moves = read_moves_from_text(EQUIVALENT_TEXTS[variation])
    assert moves.action.tolist() == LAB_GAMES[0] + LAB_GAMES[1]
    assert moves.game.tolist() == [0] * 7 + [1] * 4
    assert moves.column("participant").tolist() == get_cells(ROWS, "participant")
    assert moves.fold.tolist() == FOLDS
    assert moves.column("response_time").tolist() == list(
        map(float, get_cells(ROWS, "response_time"))
    )
    np.testing.assert_array_equal(
        moves.observation.board[5], reference_search.build_board(LAB_GAMES[0][:5])
    )


@given(st.integers(0, 2**32), st.sampled_from(["both", "black", "white", "sorted", "one id"]))
def test_games_and_previous_moves_are_recovered(seed, arrangement):
    rng = np.random.default_rng(seed)
    games = [reference_search.sample_game(rng, avoid_wins=index == 1) for index in range(4)]
    ids = ("NA", "NA" if arrangement == "one id" else "é")
    rows = make_lab_rows(games, ids)
    plies = list(iterate_plies(games, ids))
    omitted_side = {"black": 1, "white": 0}.get(arrangement)
    row_order = [index for index, ply in enumerate(plies) if ply.ply_index % 2 != omitted_side]
    if arrangement == "sorted":
        row_order.sort(key=lambda index: plies[index].participant)

    moves = read_moves_from_text(join_cells(rows[index] for index in row_order))
    for move_index, row_index in enumerate(row_order):
        ply = plies[row_index]
        history = games[ply.game_index][: ply.ply_index]
        assert moves.game[move_index] == ply.game_index
        assert moves.action[move_index] == ply.square
        assert moves.observation.previous[move_index].tolist() == get_previous_moves(history)
        np.testing.assert_array_equal(
            moves.observation.board[move_index], reference_search.build_board(history)
        )


IMPOSSIBLE_CELLS = {
    "beyond square 35": {"black": 2**36},
    "two pieces on one square": {"white": 2**13},
    "piece counts": {"color": "White"},
    "already over": {"black": 0b1111, "white": 0b10111 << 27},
    "not one square": {"move": 3},
    "occupied": {"move": 2**13},
}


@pytest.mark.parametrize("violation", IMPOSSIBLE_CELLS)
def test_impossible_row_raises_or_is_dropped(violation):
    content = "Title\n\n" + replace_cells(3, **IMPOSSIBLE_CELLS[violation])
    with pytest.raises(ValueError, match=rf"1 with .*{violation}.*\(line 5\)"):
        read_moves_from_text(content)
    with pytest.warns(UserWarning, match=violation):
        moves = read_moves_from_text(content, drop_invalid=True)
    assert moves.action.tolist() == [
        square for square in LAB_GAMES[0] + LAB_GAMES[1] if square != 4
    ]
    assert moves.game.tolist() == [0] * 6 + [1] * 4


MALFORMED_TEXTS = {
    "line 6: black is '3.43597E.10'. A spreadsheet": replace_cells(6, black="3.43597E+10"),
    "line 1: black is 'x'": replace_cells(1, black="x"),
    "line 1: white is empty": replace_cells(1, white=""),
    "line 1: .* neither a move": replace_cells(1, black="?", move="?"),
    "line 2: move is '-4'": replace_cells(2, move=-4),
    "line 2: color is 'red'": replace_cells(2, color="red"),
    "line 4: participant is empty": replace_cells(4, participant=""),
    "line 2: response_time is '1,234'. The comma": replace_cells(2, response_time="1,234"),
    "line 4: there are more cells than the table's 7": "Title\n"
    + replace_cells(3, participant="1\t2"),
    "line 12: color is 'Bla'": VALID_TEXT + "0\t0\tBla",
    "line 1: .* nor a header": join_cells([list("abcdefg"), *ROWS]),
    "two columns mean 'color'": join_cells([[*LAB_HEADER[:6], "Colour"], *ROWS]),
    "look like squares": join_cells(
        [[*row[:3], str(index), *row[4:]] for index, row in enumerate(ROWS)]
    ),
    "has 5 columns": join_cells(row[:5] for row in ROWS),
    "no moves": join_cells([LAB_HEADER]),
    "line 3: a quotation mark": replace_cells(3, participant='"a')
    + replace_cells(2, participant='b"'),
    "never closed": replace_cells(3, participant='"a'),
    "not UTF-8": VALID_TEXT.encode("utf-32"),
    "not a table of moves": "",
}


@pytest.mark.parametrize("message", MALFORMED_TEXTS)
def test_malformed_file_raises_even_with_drop_invalid(message):
    with pytest.raises(jaxplan.InputError, match=message):
        read_moves_from_text(MALFORMED_TEXTS[message], drop_invalid=True)


def test_empty_inner_column_does_not_shift_later_columns():
    moves = read_moves_from_text(join_cells([*row[:4], "", *row[5:]] for row in ROWS))
    assert np.isnan(moves.column("response_time")).all()
    assert moves.fold.tolist() == FOLDS


@pytest.mark.parametrize("empty_count", [3, 11])
def test_rows_without_response_time_are_not_read_as_a_title(empty_count):
    rows = [[*row[:4], "" if index < empty_count else ".5", "AB"] for index, row in enumerate(ROWS)]
    np.testing.assert_array_equal(
        read_moves_from_text(join_cells(rows, ",")).column("response_time"),
        [np.nan] * empty_count + [0.5] * (11 - empty_count),
    )


def test_extra_column_accepts_mixed_number_formats():
    rows = [
        [*row[:4], cell] for row, cell in zip(ROWS, ["1500", "NA", "9,5", "1.5E+00"], strict=False)
    ]
    moves = read_moves_from_text(join_cells([[*LAB_HEADER[:4], "elo"], *rows], ";"))
    np.testing.assert_array_equal(moves.columns["elo"], [1500, np.nan, 9.5, 1.5])


def test_extra_columns_are_preserved():
    rows = [[*row[:4], "007", "2.5", "9"] for row in ROWS]
    table = read_moves_from_text(
        join_cells([[*LAB_HEADER[:4], "code", "rating", "game"], *rows])
    ).to_frame()
    assert table.loc[0, ["participant", "code", "rating", "file_game"]].tolist() == [
        "moves",
        "007",
        2.5,
        9,
    ]


@pytest.mark.filterwarnings("ignore:.*the same moves")
def test_directory_prefixes_participant_ids_with_the_study(tmp_path):
    (tmp_path / "a.tsv").write_text(VALID_TEXT)
    (tmp_path / "b.csv").write_text(join_cells([row[:5] + row[6:] for row in ROWS], ","))
    (tmp_path / "README.txt").write_text("Two studies")
    moves = jaxplan.read_moves(tmp_path)
    assert moves.labels["participant"] == ("a/1", "a/01", "b/1", "b/01")
    assert len(moves) == 22
    assert len(set(moves.game)) == 4
    assert set(moves.fold[moves.column("study") == "b"]) == {-1}


@pytest.mark.parametrize("columns", [[0, 1, 2, 3, 4, 5, 6], [0, 1, 2, 3, 4, 6], [0, 1, 2, 3, 4, 5]])
@pytest.mark.filterwarnings("ignore:.*the same moves")
def test_fold_files_beside_data_csv_are_not_read_twice(tmp_path, columns):
    for participant in ("p1", "p2"):
        rows = make_lab_rows(participants=(participant, participant))
        (tmp_path / participant).mkdir()
        for name in ["data", *"12345"]:
            file_rows = [
                [row[column] for column in columns]
                for row, fold in zip(rows, get_cells(rows, "fold"), strict=True)
                if name in ("data", fold)
            ]
            (tmp_path / participant / f"{name}.csv").write_text(join_cells(file_rows))
    moves = jaxplan.read_moves(tmp_path)
    assert moves.column("participant").tolist() == ["p1"] * 11 + ["p2"] * 11
    assert moves.fold.tolist() == FOLDS * 2

    (tmp_path / "p1/6.csv").write_text(join_cells(make_lab_rows([[20]])))
    with pytest.raises(ValueError, match=r"6\.csv, line 1: this move is not in data\.csv"):
        jaxplan.read_moves(tmp_path)


@pytest.mark.filterwarnings("ignore:.*the same moves")
def test_column_with_different_types_across_files_becomes_text(tmp_path):
    for name, groups in [("a", ["1", "1"]), ("b", ["pilot", "1"])]:
        rows = [[*row[:4], group] for row, group in zip(ROWS, groups, strict=False)]
        (tmp_path / f"{name}.tsv").write_text(join_cells([[*LAB_HEADER[:4], "group"], *rows]))
    assert jaxplan.read_moves(tmp_path).column("group").tolist() == ["1", "1", "pilot", "1"]


def test_missing_file_and_empty_directory_raise(tmp_path):
    with pytest.raises(ValueError, match="cannot be read"):
        jaxplan.read_moves(tmp_path / "none.tsv")
    with pytest.raises(ValueError, match=r"has no \.csv"):
        jaxplan.read_moves(tmp_path)


def test_public_data_has_the_expected_counts(data):
    hvh = jaxplan.read_moves(data / "moves/hvh.tsv")
    assert len(hvh) == 5482
    assert len(set(hvh.game)) == 325
    assert len(hvh.labels["participant"]) == 40
    chance_nll = np.log((hvh.observation.board == 0).sum(axis=1)).mean()
    assert chance_nll == pytest.approx(3.195, abs=5e-4)
    all_moves = jaxplan.read_moves(data / "moves")
    assert len(all_moves) == 82_967
    assert len(all_moves.labels["participant"]) == 360


def test_public_data_with_impossible_rows_raises_or_drops_them(data):
    path = data / "peak-sample-with-bad-rows.tsv"
    message = r"(?s)7 with piece counts.*111 with a move on an occupied"
    with pytest.raises(ValueError, match=message):
        jaxplan.read_moves(path)
    with pytest.warns(UserWarning, match="118 impossible"):
        assert len(jaxplan.read_moves(path, drop_invalid=True)) == 5492
