"""Reading cells from chunked text, workbooks and DataFrames, within the size limits."""

import datetime
import gzip

import numpy as np
import openpyxl
import pandas as pd
import pytest

import jaxplan
from jaxplan import InputError
from jaxplan.io.tables import sources, text_parser
from tests.support.input_files import (
    LAB_ROWS,
    SAMPLE_GAMES,
    make_rows,
    write_file,
)
from tests.support.layouts import (
    format_csv,
    write_workbook,
)

pytestmark = pytest.mark.usefixtures("temporary_working_directory")


def test_chunked_parsing_preserves_rows_and_line_numbers(monkeypatch):
    monkeypatch.setattr(text_parser, "_CELLS_PER_CHUNK", 40)
    moves = jaxplan.read_moves(write_file("lab.csv", "\n" + format_csv(LAB_ROWS)))
    assert moves.action.tolist() == [square for game in SAMPLE_GAMES for square in game]
    with pytest.raises(InputError, match="line 6: there are more cells"):
        jaxplan.read_moves(write_file("lab.csv", format_csv([*LAB_ROWS[:5], [*LAB_ROWS[5], "x"]])))


def test_bitboards_in_exact_scientific_notation_are_read():
    np.savetxt("lab.txt", [[2**35, 0, 1, 2**34, 1.5, 7]])
    moves = jaxplan.read_moves("lab.txt")
    assert moves.action[0] == 34
    assert moves.observation.board[0, 35] == -1


@pytest.fixture
def workbook(temporary_working_directory):
    """A workbook of valid moves, which is also saved as `book.xlsx`."""
    return openpyxl.load_workbook(write_workbook(make_rows("header"), "book.xlsx", as_numbers=True))


@pytest.mark.parametrize(
    "address, value, message",
    [
        ("G3", datetime.date(2024, 4, 10), "sheet 'Sheet', line 3: .*converted an id .* to a date"),
        ("E3", "#REF!", "line 3: response_time is '#REF!'"),
    ],
)
def test_workbook_cell_with_a_date_or_formula_error_raises(address, value, message, workbook):
    workbook.active[address] = value
    workbook.save("book.xlsx")
    with pytest.raises(InputError, match=message):
        jaxplan.read_moves("book.xlsx")


def test_workbook_must_have_a_table_on_exactly_one_sheet(workbook):
    workbook["Sheet2"]["A1"] = "Notes"
    workbook.save("book.xlsx")
    with pytest.warns(UserWarning, match="not read: Sheet2"):
        assert len(jaxplan.read_moves("book.xlsx")) == 17
    workbook.copy_worksheet(workbook.active)
    workbook.save("book.xlsx")
    with pytest.raises(InputError, match="a table on each of the sheets Sheet, Sheet Copy"):
        jaxplan.read_moves("book.xlsx")


def test_dataframe_read_with_wrong_pandas_options_raises():
    write_file("lab.csv", format_csv(LAB_ROWS))
    for options, message in [
        ({}, "header=None"),
        ({"header": None, "sep": "\t"}, "the right sep"),
        ({"header": None}, "row 8: participant is empty.*keep_default_na"),
        ({"header": None, "dtype": {0: "float32"}}, "row 6: .*lost digits"),
    ]:
        with pytest.raises(InputError, match=message):
            jaxplan.read_moves(pd.read_csv("lab.csv", **options))


def test_file_exceeding_a_limit_is_rejected_before_parsing(monkeypatch):
    monkeypatch.setattr(sources, "MAX_ROWS", 100)
    monkeypatch.setattr(pd, "read_csv", None)
    for content, message in {
        format_csv(LAB_ROWS) * 10: "limit of 100 rows",
        format_csv(LAB_ROWS) + "0" * (2**20 + 1): "line 18: .*limit of 1,048,576 characters",
        format_csv([["black", "white", "color", "move", *range(5000)]]): "5,004 columns",
    }.items():
        with pytest.raises(InputError, match=message):
            jaxplan.read_moves(write_file("big.csv.gz", gzip.compress(content.encode())))


@pytest.mark.parametrize("title", ["", "Study 1\n\n"])
@pytest.mark.parametrize("ending", ["", "\n", "\n\n"])
def test_one_row_over_the_limit_is_rejected_before_parsing(title, ending, monkeypatch):
    write_file("moves.csv", title + format_csv(make_rows("header")).rstrip() + ending)
    monkeypatch.setattr(sources, "MAX_ROWS", len(LAB_ROWS))
    assert len(jaxplan.read_moves("moves.csv")) == len(LAB_ROWS)
    monkeypatch.setattr(sources, "MAX_ROWS", len(LAB_ROWS) - 1)
    monkeypatch.setattr(pd, "read_csv", None)
    with pytest.raises(InputError, match="limit of 16 rows"):
        jaxplan.read_moves("moves.csv")
