"""What `jaxplan check` reports for valid and invalid files."""

import gzip
import json
import subprocess
import sys

import pytest

from tests.support.input_files import (
    LAB_ROWS,
    NATIVE_HEADER,
    make_rows,
    replace_cell,
    run_command,
    write_file,
)
from tests.support.layouts import (
    EXAMPLE_PARAMS,
    PARAM_NAMES,
    PARAM_ROW_10,
    format_csv,
)

pytestmark = pytest.mark.usefixtures("temporary_working_directory")


INVALID_FILES = {
    "line 1: .*no color column and no game column": "black,white,move\n0,0,16\n",
    r"line 2: .*look like 2\*\*square": NATIVE_HEADER + "0,0,8192,a,1\n0,0,16,a,2\n",
    "line 2: black_pieces is '1E.35'.*digits are lost": replace_cell("osf", 1, "1E+35"),
    "line 2: black_pieces is '10'.*36 characters": replace_cell("osf", 1, "10"),
    "line 2: .*name the columns black_pieces": replace_cell("header", 0, "0" * 36),
    "line 2: participant is '1.23E.17'.*rounded": replace_cell("header", 6, "1.23E+17"),
    "line 1: 'id' may be the participant": replace_cell("header", 6, "id", line=1),
    "line 1: .*may be the fold": format_csv([*row[:6], ""] for row in LAB_ROWS),
    "line 3: .*part of a name": format_csv(
        ([*row[:6], "Ann", "Lee"] for row in LAB_ROWS[:1] * 2), " "
    ).replace("\n", "\n\n"),
    "line 2: a cell is missing": format_csv([LAB_ROWS[0], LAB_ROWS[1][:4] + LAB_ROWS[1][5:]], " "),
    "line 1: .*above its start": "a,1,1\nid,choice,reward\na,2,0\n",
    "line 2: record is '13--4'": replace_cell("records", 0, "13--4"),
    "either of two columns may be the side": "13-22,0,1\n4-5,1,1\n",
    "line 1: .*neither a move": "13-22,,a\n4-5,Black,b\n",
    "need a header": "13-22,Black,a,x\n",
    "line 3: this is not UTF-8": format_csv(make_rows("header")).replace("4-10", "\0"),
    "line 2: .*Upgrade": "black,white,move,game,jaxplan_format_version\n0,0,1,1,2\n",
    "line 4: participant is 'Total'.*sums up": format_csv(
        [["participant", *PARAM_NAMES], *([name, *PARAM_ROW_10] for name in ("a", "b", "Total"))]
    ),
    "line 2: lapse_rate .*between 0 and 1": format_csv(
        [PARAM_ROW_10, [*PARAM_ROW_10[:3], 2, *PARAM_ROW_10[4:]]]
    ),
    "line 3: reward is '1.200'.*thousands": "id;choice;reward\na;1;850\na;2;1.200\n",
    "line 2: response_time is 'inf'": replace_cell("header", 4, "inf"),
    "holds no table": "Dear Zoë,\nhere are the data.\n",
}


@pytest.mark.parametrize("message", INVALID_FILES)
def test_check_names_the_file_the_line_and_the_cause(message):
    with pytest.raises(SystemExit, match=rf"^error: bad\.csv.*{message}"):
        run_command(f"check {write_file('bad.csv', INVALID_FILES[message])}")


def test_check_rejects_content_that_does_not_match_the_extension():
    for name, content, message in [
        (
            "truncated.csv.gz",
            gzip.compress(format_csv(LAB_ROWS).encode())[:-20],
            "not a complete gzip",
        ),
        ("text.xls", format_csv(LAB_ROWS), "cannot be read as a workbook"),
        ("text.parquet", format_csv(LAB_ROWS), "cannot be read as Parquet"),
        ("twice.json", json.dumps(EXAMPLE_PARAMS)[:-1] + ', "four": 2}', "'four' occurs twice"),
    ]:
        with pytest.raises(SystemExit, match=message):
            run_command(f"check {write_file(name, content)}")


def test_check_prints_a_summary_of_each_kind_of_file(capsys):
    run_command(f"check {write_file('lab.txt', format_csv(LAB_ROWS))}")
    run_command(f"check {write_file('ten.txt', format_csv([PARAM_ROW_10]))}")
    write_file("bandit.csv", "who,key,win,game,side\na,1,5,1,0\na,9,0,1,1\nb,2,1,1,0\n")
    run_command("check bandit.csv --columns participant who choice key outcome win --missed 9")
    output = capsys.readouterr().out
    for line in (
        "17 moves of 6 participants in 3 games",
        "Read 1 set of",
        "3 trials (1 missed) of 2 participants",
    ):
        assert line in output


def test_check_reads_the_example_file_of_the_lab(data, capsys):
    run_command(f"check {data}/ninarow-example-moves.csv")
    assert "Read 30 moves of 1 participant" in capsys.readouterr().out


def test_checking_moves_does_not_import_jax():
    code = "import sys, jaxplan.cli; jaxplan.cli.main(); assert 'jax' not in sys.modules"
    subprocess.run(
        [sys.executable, "-c", code, "check", write_file("lab.csv", format_csv(LAB_ROWS))],
        check=True,
    )
