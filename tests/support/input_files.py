"""Small files of moves in the working directory, for tests of the readers and their commands."""

from pathlib import Path

from jaxplan import cli
from tests.support.layouts import format_csv, make_move_table

SAMPLE_GAMES = [[13, 22, 4, 14, 35, 23, 31], [0, 1, 2, 33, 9, 10], [8, 16, 3, 5]]
NATIVE_HEADER = "black,white,move,participant,game\n"
_, LAB_ROWS = make_move_table("lab", SAMPLE_GAMES)


def write_file(name, content):
    """Writes `content`, which is text or bytes, to the file `name`, and returns `name`."""
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def make_rows(layout, **options):
    """Returns the rows of `SAMPLE_GAMES` in `layout`, starting with the header if it has one."""
    header, rows = make_move_table(layout, SAMPLE_GAMES, **options)
    return [header, *rows] if header else rows


def replace_cell(layout, column_index, cell, line=2):
    """Returns `SAMPLE_GAMES` as CSV text in `layout`, with a cell of a 1-based `line` replaced."""
    rows = make_rows(layout)
    rows[line - 1][column_index] = cell
    return format_csv(rows)


def run_command(command):
    """Runs a jaxplan `command` in this process."""
    cli.main(command.split())
