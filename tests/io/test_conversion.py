"""Converting files between layouts and formats, with the writers and `jaxplan convert`."""

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import jaxplan
from jaxplan import InputError
from jaxplan.io.tables import sources
from tests.support.input_files import (
    NATIVE_HEADER,
    SAMPLE_GAMES,
    make_rows,
    run_command,
    write_file,
)
from tests.support.layouts import (
    PARAM_ROW_10,
    format_csv,
)

pytestmark = pytest.mark.usefixtures("temporary_working_directory")


def assert_moves_equal(actual, expected):
    """Asserts that two sets of moves have the same table and the same fingerprint."""
    pd.testing.assert_frame_equal(actual.to_frame(), expected.to_frame())
    assert actual.fingerprint() == expected.fingerprint()


@pytest.mark.parametrize("native_path", ["own.csv", "own.parquet"])
@pytest.mark.parametrize(
    "layout, layout_option",
    [("lab", "lab"), ("header", "header"), ("osf", "osf"), ("records", "games")],
)
def test_conversion_round_trip_reproduces_the_file(layout, layout_option, native_path):
    rows = make_rows(layout, ids=["007", "NA", "4-10", "'=1+1", "'t Hooft", "Zoë"])
    if layout != "lab":
        extra_cells = [["007", "1.5", 'a, "b"'], ["1", "", "'-3"]]
        header, *data_rows = rows
        rows = [
            [*header, "code", "elo", "note"],
            *(row + extra_cells[index % 2] for index, row in enumerate(data_rows)),
        ]
    run_command(f"convert {write_file('first.csv', format_csv(rows))} {native_path}")
    run_command(f"convert {native_path} back.csv --layout {layout_option}")
    moves = jaxplan.read_moves(native_path)
    assert_moves_equal(moves, jaxplan.read_moves("first.csv"))
    assert moves.labels["participant"][3:5] == ("=1+1", "'t Hooft")
    with open("back.csv", encoding="utf-8") as file:
        output_text = file.read().replace("''t", "'t")
    assert output_text == format_csv(rows).replace("moves,", "record,")


def test_native_layout_stores_previous_moves_only_for_a_subset():
    moves = jaxplan.read_moves(write_file("own.csv", format_csv(make_rows("own"))))
    jaxplan.write_moves("all.csv", moves)
    expected_columns = [*NATIVE_HEADER.strip().split(","), "fold", "response_time"]
    assert list(pd.read_csv("all.csv")) == expected_columns

    # Fold 4 contains the fourth ply of each game.
    subset = moves[moves.fold == 4]
    jaxplan.write_moves("subset.csv.gz", subset)
    restored = jaxplan.read_moves("subset.csv.gz")
    expected_previous = [[game[2], game[1]] for game in SAMPLE_GAMES]
    assert restored.observation.previous.tolist() == expected_previous
    pd.testing.assert_frame_equal(restored.to_frame(), subset.to_frame())


def test_native_layout_preserves_game_labels():
    text = NATIVE_HEADER + "0,0,4,a,x\n0,0,5,a,07\n16,0,1,b,x\n"
    moves = jaxplan.read_moves(write_file("labelled.csv", text))
    assert moves.game.tolist() == [0, 1, 0]
    assert moves.column("game").tolist() == ["x", "07", "x"]
    jaxplan.write_moves("labelled.parquet", moves)
    assert jaxplan.read_moves("labelled.parquet").column("file_game").tolist() == ["x", "07", "x"]


def test_osf_participants_are_distinct_per_experiment_and_round_trip():
    header, *rows = make_rows("osf", ids=["1", "2"])
    for row in rows[7:]:
        row[header.index("experiment")] = "Eye" if row is rows[7] else "eye"
    moves = jaxplan.read_moves(write_file("osf.csv", format_csv([header, *rows])))
    assert moves.labels["participant"] == ("hvh/1", "hvh/2", "Eye/1", "Eye/2")
    assert_moves_equal(jaxplan.read_moves(pd.read_csv("osf.csv")), moves)
    jaxplan.write_moves("back.csv", moves, layout="osf")
    expected_ids = [int(row[header.index("participant")]) for row in rows]
    assert pd.read_csv("back.csv").participant.tolist() == expected_ids


def test_converting_choices_normalizes_the_text():
    write_file(
        "a.txt", "Pilot\nid;trial;choice;reward;note\n007;2;left;-1,5;=x\n007;1;right;2;NA\n"
    )
    run_command("convert a.txt a.csv")
    with open("a.csv") as file:
        assert (
            file.read() == "id,trial,choice,reward,note\n007,2,left,-1.5,'=x\n007,1,right,2.0,NA\n"
        )
    assert jaxplan.read_choices("a.csv").column("note").tolist() == ["NA", "=x"]


def test_converting_parameters_round_trips_and_records_the_budget():
    row_text = format_csv([[1 / 3, *PARAM_ROW_10[1:]]])
    run_command(f"convert {write_file('ten.csv', row_text)} named.json.gz")
    run_command("convert named.json.gz named.csv --budget fixed")
    run_command("convert named.csv back.csv --numbers 10")
    assert jaxplan.read_params("named.json.gz").budget is None
    assert jaxplan.read_params("named.csv").budget == "fixed"
    with open("back.csv") as file:
        assert file.read() == row_text


def test_convert_raises_instead_of_dropping_data_or_overwriting(tmp_path):
    write_file("osf.csv", format_csv(make_rows("osf")))
    write_file("existing.csv", "existing")
    for arguments, message in {
        "existing.csv": "already exists",
        "osf.csv --overwrite": "is an input",
        "new.tsv --layout lab": "cannot store the column 'column_1'",
        "new.csv --layout games": "read from game records",
        "new.xlsx": "must end in",
        "new.csv --numbers 10": "is for parameters",
    }.items():
        with pytest.raises(SystemExit, match=message):
            run_command(f"convert osf.csv {arguments}")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["existing.csv", "osf.csv"]


def test_parquet_format_1_is_read_and_format_2_raises():
    columns = {"black": [16], "white": [2], "move": pa.array([7], pa.int8()), "participant": ["01"]}
    previous_columns = {
        "last_move": pa.array([1], pa.int8()),
        "own_last_move": pa.array([4], pa.int8()),
    }
    for version in "12":
        table = pa.table(
            {**columns, "game": [3], **previous_columns}, metadata={sources.VERSION_KEY: version}
        )
        pq.write_table(table, f"{version}.parquet")
    for moves in (jaxplan.read_moves("1.parquet"), jaxplan.stream_moves("1.parquet").load()):
        assert moves.to_frame().iloc[0, :4].tolist() == ["01", 3, -1, 7]
        assert moves.observation.previous.tolist() == [[1, 4]]
    with pytest.raises(InputError, match="Upgrade"):
        jaxplan.read_moves("2.parquet")


def test_public_moves_round_trip_through_parquet(data):
    run_command(f"convert {data}/moves/hvh.tsv hvh.parquet")
    run_command("convert hvh.parquet hvh.tsv --layout lab")
    with open("hvh.tsv", "rb") as file:
        assert file.read() == (data / "moves/hvh.tsv").read_bytes()
