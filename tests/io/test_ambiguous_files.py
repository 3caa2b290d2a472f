"""Files with more than one plausible interpretation are read correctly, or are reported."""

import pandas as pd
import pytest

import jaxplan
from jaxplan import InputError
from tests.support.input_files import (
    NATIVE_HEADER,
    SAMPLE_GAMES,
    make_rows,
    replace_cell,
    write_file,
)
from tests.support.layouts import (
    PARAM_NAMES,
    PARAM_ROW_10,
    format_csv,
)

pytestmark = pytest.mark.usefixtures("temporary_working_directory")


def test_game_numbers_reused_across_participants_are_separate_games():
    moves = jaxplan.read_moves(
        write_file("own.csv", NATIVE_HEADER + "0,0,4,a,1\n16,0,1,b,1\n0,0,5,c,1\n")
    )
    assert moves.game.tolist() == [0, 0, 1]
    assert moves.column("file_game").tolist() == [1, 1, 1]


def test_layout_determines_whether_a_move_is_a_square_or_a_bitboard():
    for content, expected_square in {
        "black,white,color,move\n0,0,0,16\n": 4,
        "black,white,move,game\n0,0,16,1\n": 16,
        f"black_pieces,white_pieces,move,color\n{0:036},{0:036},16,Black\n": 16,
    }.items():
        assert jaxplan.read_moves(write_file("one.csv", content)).action.tolist() == [
            expected_square
        ]


def test_impossible_record_is_dropped_entirely():
    write_file(
        "games.csv",
        "moves,side\n1-2-1-3,White\n4-5-6,Black\n0-9-1-10-2-11-3-12,Black\n7-36,Black\n",
    )
    with pytest.warns(
        UserWarning, match=r"(?s)over \(line 4.*one square \(line 5.*occupied.*line 2"
    ):
        assert jaxplan.read_moves("games.csv", drop_invalid=True).action.tolist() == [4, 6]


@pytest.mark.parametrize(
    "cell, message", [("10-Apr", "line 2: .*a date"), ("na", "two participants")]
)
def test_ambiguous_id_is_read_verbatim_with_a_warning(cell, message):
    with pytest.warns(UserWarning, match=message):
        moves = jaxplan.read_moves(write_file("moves.csv", replace_cell("header", 6, cell)))
    assert moves.labels["participant"][:4] == (cell, "4-10", "007", "NA")


def test_summary_label_is_allowed_only_in_rows_that_jaxplan_wrote():
    rows = [
        ["group", *PARAM_NAMES, "format_version"],
        ["average", *PARAM_ROW_10, 1],
        ["expert", *PARAM_ROW_10, 1],
    ]
    assert jaxplan.read_params(write_file("fits.csv", format_csv(rows))).table.group[0] == "average"
    with pytest.raises(InputError, match="sums up"):
        jaxplan.read_params(
            write_file("fits.csv", format_csv([*rows[::2], ["Mean", *PARAM_ROW_10, ""]]))
        )


def test_unrecognized_participant_column_warns():
    text = "black,white,move,game,WorkerId\n0,0,4,1,a\n0,0,5,2,b\n"
    with pytest.warns(UserWarning, match="one participant. If 'WorkerId'"):
        jaxplan.read_moves(write_file("moves.csv", text))


@pytest.mark.parametrize("reader", [jaxplan.read_moves, jaxplan.read_params])
def test_other_readers_reject_a_table_of_choices(reader):
    with pytest.raises(InputError, match="holds choices"):
        reader(write_file("bandit.csv", "id,choice,reward\na,1,1\n"))


def test_directory_skips_nested_results_but_raises_for_a_broken_link(tmp_path):
    write_file("moves.csv", format_csv(make_rows("own")))
    jaxplan.write_table(jaxplan.ResultFolder("results", {}).path / "fits.csv", pd.DataFrame([1]))
    with pytest.warns(UserWarning, match="fits.csv"):
        assert len(jaxplan.read_moves(tmp_path)) == sum(map(len, SAMPLE_GAMES))
    (tmp_path / "broken.csv").symlink_to("missing.csv")
    with pytest.raises(InputError, match=r"broken\.csv cannot be read"), pytest.warns(UserWarning):
        jaxplan.read_moves(tmp_path)
