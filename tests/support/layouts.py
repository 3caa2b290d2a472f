"""Valid tables in each layout, and common variations of them, generated without jaxplan."""

import csv
import gzip
import io
import re
import unicodedata
from typing import NamedTuple

import openpyxl
import pandas as pd

PARTICIPANT_IDS = ["007", "4-10", "NA", "1", "01", "Zoë Ñ"]
SIDES = ["Black", "White"]
_TITLE = "Study 2: pilot, März 2024"
LAB_GAMES = [[13, 22, 4, 14, 35, 23, 31], [0, 1, 2, 33]]
LAB_HEADER = ["black", "white", "color", "move", "response_time", "fold", "participant"]

# One set of planner parameters: by name, and as the lab's rows of 10 and 58 numbers.
EXAMPLE_PARAMS = {
    "pruning_threshold": 5,
    "stopping_probability": 0.005,
    "feature_drop": 0.2,
    "lapse_rate": 0.02,
    "passive_scale": 1.5,
    "center": 0.68,
    "connected_two": 1,
    "unconnected_two": 0.35,
    "three": 3.18,
    "four": -15,
}
PARAM_NAMES = list(EXAMPLE_PARAMS)
PARAM_ROW_10 = list(EXAMPLE_PARAMS.values())
_ACTIVE_WEIGHTS = [*PARAM_ROW_10[6:] * 4, 0]
_PASSIVE_WEIGHTS = [1.5 * weight for weight in _ACTIVE_WEIGHTS]
PARAM_ROW_58 = [10000, 5, 0.005, 0.02, 1, 1, 0.68, *_ACTIVE_WEIGHTS, *_PASSIVE_WEIGHTS, *[0.2] * 17]


def make_lab_rows(games=LAB_GAMES, participants=("1", "01")):
    """Returns one row of text cells per move in `games`, with the columns of `LAB_HEADER`."""
    return [
        [
            str(encode_bitboard(game[:ply:2])),
            str(encode_bitboard(game[1:ply:2])),
            SIDES[ply % 2],
            str(encode_bitboard([square])),
            f"{ply + 1}.25",
            str(ply % 5 + 1),
            participants[ply % 2],
        ]
        for game in games
        for ply, square in enumerate(game)
    ]


def encode_bitboard(squares):
    """Returns the integer in which bit `square` is set for each of `squares`."""
    return sum(1 << square for square in squares)


def get_previous_moves(history):
    """Returns the last two squares of `history`, most recent first, with -1 for a missing one."""
    *_, second_last, last = [-1, -1, *history]
    return [last, second_last]


def join_cells(rows, separator="\t"):
    """Returns `rows` as lines of text, without quoting any cell."""
    return "".join(separator.join(row) + "\n" for row in rows)


class Ply(NamedTuple):
    """One move of a game, with the squares that both players occupied before it."""

    game_index: int
    ply_index: int
    participant: str
    square: int
    black_squares: list[int]
    white_squares: list[int]


def _get_participant(ids, game_index, side_index):
    """Returns the id of one player of a game. Consecutive games cycle through `ids`."""
    return ids[(2 * game_index + side_index) % len(ids)]


def iterate_plies(games, ids=PARTICIPANT_IDS):
    """Yields a `Ply` for each move in `games`, each of which is a list of squares."""
    for game_index, game in enumerate(games):
        for ply_index, square in enumerate(game):
            yield Ply(
                game_index=game_index,
                ply_index=ply_index,
                participant=_get_participant(ids, game_index, ply_index % 2),
                square=square,
                black_squares=game[:ply_index:2],
                white_squares=game[1:ply_index:2],
            )


def _make_move_row(layout, ply, row_index):
    """Returns the text cells of `ply` in a `layout` that has one row per move."""
    bitboards = [encode_bitboard(ply.black_squares), encode_bitboard(ply.white_squares)]
    color = SIDES[ply.ply_index % 2]
    response_time = f"{ply.ply_index}.25"
    fold = ply.ply_index % 5 + 1
    if layout == "own":
        cells = [*bitboards, ply.square, ply.participant, ply.game_index, response_time, fold]
    elif layout == "osf":
        boards = [f"{bitboard:036b}" for bitboard in bitboards]
        cells = [row_index, *boards, ply.square, color, response_time, ply.participant, fold, "hvh"]
    else:
        cells = [*bitboards, color, 2**ply.square, response_time, fold, ply.participant]
    return list(map(str, cells))


def make_move_table(layout, games, ids=PARTICIPANT_IDS):
    """Returns the header, or `None` if `layout` has none, and the rows of both players' moves."""
    if layout in ("records", "bare records"):
        rows = [
            ["-".join(map(str, game)), side, _get_participant(ids, game_index, side_index)]
            for game_index, game in enumerate(games)
            for side_index, side in enumerate(SIDES[: len(game)])
        ]
    else:
        plies = iterate_plies(games, ids)
        rows = [_make_move_row(layout, ply, row_index) for row_index, ply in enumerate(plies)]
    header = {
        "records": "moves,side,participant",
        "header": "black,white,color,move,response_time,fold,participant",
        "own": "black,white,move,participant,game,response_time,fold",
        "osf": ",black_pieces,white_pieces,move,color,response_time,participant,"
        "cross-validation group,experiment",
    }.get(layout)
    return header and header.split(","), rows


def format_csv(rows, separator=",", end="\n", quoting=csv.QUOTE_MINIMAL):
    """Returns `rows` as the text of a CSV file."""
    file = io.StringIO()
    csv.writer(file, delimiter=separator, lineterminator=end, quoting=quoting).writerows(rows)
    return file.getvalue()


def write_workbook(rows, path, as_numbers=False):
    """Writes `rows` to the first of two sheets, and returns `path`."""

    def convert_cell(cell):
        if as_numbers and re.fullmatch(r"(0|-?[1-9]\d{0,14})(\.\d+)?", cell):
            return float(cell)
        return cell or None

    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(list(map(convert_cell, row)))
    workbook.create_sheet("Sheet2")
    workbook.save(path)
    return path


def _make_text_variations(header, data_rows):
    """Returns the text of one table in many common formats, keyed by a description."""
    header_rows = [header] if header else []
    rows = header_rows + data_rows

    def map_cells(transform, table=rows):
        return [[transform(cell) for cell in row] for row in table]

    def replace_numbers(pattern, replacement):
        return header_rows + map_cells(
            lambda cell: re.sub(f"^{pattern}$", replacement, cell), data_rows
        )

    def change_case(transform):
        keywords = (*SIDES, "left", "right")
        changed_rows = map_cells(
            lambda cell: transform(cell) if cell in keywords else cell, data_rows
        )
        return map_cells(transform, header_rows) + changed_rows

    decimal_comma_rows = replace_numbers(r"(-?\d+)\.(\d+)", r"\1,\2")
    csv_text = format_csv(rows)
    empty_row = [""] * len(data_rows[0])
    texts = {
        "commas": csv_text,
        "tabs": format_csv(rows, "\t"),
        "semicolons": format_csv(rows, ";"),
        "spaces": format_csv(map_cells(lambda cell: cell or "row"), " "),
        "semicolons and decimal commas": format_csv(decimal_comma_rows, ";"),
        "tabs and decimal commas": format_csv(decimal_comma_rows, "\t"),
        "quoted decimal commas": format_csv(decimal_comma_rows),
        "byte-order mark": "\ufeff" + csv_text,
        "byte-order mark and quotes": "\ufeff" + format_csv(rows, quoting=csv.QUOTE_ALL),
        "CRLF": format_csv(rows, end="\r\n"),
        "CR": format_csv(rows, end="\r"),
        "CR CR LF": format_csv(rows, end="\r\r\n"),
        "mixed line ends": csv_text.replace("\n", "\r\n", 2),
        "no last line end": csv_text.rstrip("\n"),
        "Excel in German": "\ufeff" + format_csv(decimal_comma_rows, ";", "\r\n"),
        "Excel's sep line": "sep=;\n" + format_csv(rows, ";"),
        "quotes": format_csv(rows, quoting=csv.QUOTE_ALL),
        "quotes and tabs": format_csv(rows, "\t", quoting=csv.QUOTE_ALL),
        "quotes after a space": format_csv(rows, quoting=csv.QUOTE_ALL).replace('","', '", "'),
        "spaces in quotes": format_csv(map_cells(" {} ".format), quoting=csv.QUOTE_ALL),
        "a space after each comma": csv_text.replace(",", ", "),
        "spaces around cells": format_csv(map_cells(" {} ".format)),
        "spaces around tabs": format_csv(map_cells(" {} ".format), "\t"),
        "aligned": format_csv(map_cells("{:>40}".format)),
        "no-break spaces": format_csv(map_cells("{}\N{NO-BREAK SPACE}".format)),
        "indented": "".join(f"  {line}\n" for line in csv_text.splitlines()),
        "upper case": format_csv(change_case(str.upper)),
        "lower case": format_csv(change_case(str.lower)),
        "title case": format_csv(change_case(str.title)),
        "spaces in names": format_csv(
            map_cells(lambda name: name.replace("_", " "), header_rows) + data_rows
        ),
        "trailing zeros": format_csv(replace_numbers(r"(-?\d+\.\d+)", r"\g<1>000")),
        "no leading zero": format_csv(replace_numbers(r"0(\.\d+)", r"\1")),
        "plus signs": format_csv(replace_numbers(r"(\d+\.\d+)", r"+\1")),
        "exponents": format_csv(replace_numbers(r"(-?\d+\.\d+)", r"\1E+00")),
        "decomposed accents": unicodedata.normalize("NFD", csv_text),
        "empty lines first": "\n\n" + csv_text,
        "empty lines between": csv_text.replace("\n", "\n\n"),
        "empty lines last": csv_text + "\n \n\n",
        "rows of separators": format_csv([empty_row, *rows[:2], empty_row, *rows[2:], empty_row]),
        "an empty first column": format_csv(["", *row] for row in rows),
        "empty last columns": format_csv([*row, "", ""] for row in rows),
        "a separator after some rows": format_csv(
            [*row, *[""] * (index % 2)] for index, row in enumerate(rows)
        ),
        "a title": f'"{_TITLE}"\n' + csv_text,
        "a title in a padded row": format_csv([[_TITLE, *empty_row[1:]], empty_row, *rows], ";"),
        "a title with a date": "Exported 2024-05-17 14:02\n\n" + format_csv(rows, "\t"),
        "a title with a header's words": "Moves, side and choice of each participant\n"
        + format_csv(rows, "\t"),
        "comments first": "# lab 3\n# version 1.2\n" + csv_text,
    }
    if header:
        texts["reversed columns"] = format_csv(row[::-1] for row in rows)
        texts["rotated columns"] = format_csv(row[2:] + row[:2] for row in rows)
        texts["a repeated header"] = format_csv(rows[:2] + header_rows + rows[2:])
        texts["concatenated files"] = (
            "\ufeff" + format_csv(rows[:2]) + "\ufeff" + format_csv(header_rows + rows[2:])
        )
        texts["a column of notes"] = format_csv(
            [[*header, "note"], *([*row, 'a, "b"\nc'] for row in data_rows)]
        )
    return texts


def generate_variations(header, data_rows, directory):
    """Yields a description of each variation of a table, and its path or DataFrame."""
    rows = [header, *data_rows] if header else data_rows
    texts = _make_text_variations(header, data_rows)
    for description, text in texts.items():
        (directory / "table.csv").write_bytes(text.encode())
        yield description, directory / "table.csv"
    for name in ("table.TXT", "table", "tablé one.tsv"):
        (directory / name).write_bytes(texts["commas"].encode())
        yield f"named {name}", directory / name
    (directory / "table.csv.gz").write_bytes(gzip.compress(texts["Excel in German"].encode()))
    yield "gzip", directory / "table.csv.gz"
    workbook_path = directory / "table.xlsx"
    yield "a workbook of text", write_workbook(rows, workbook_path)
    titled_rows = [[_TITLE], [], *(["", *row] for row in rows)]
    write_workbook(titled_rows, workbook_path, as_numbers=True)
    yield "a workbook of numbers, with a title", workbook_path
    yield "a DataFrame", pd.DataFrame(data_rows, columns=header)
    empty_row = [""] * len(data_rows[0])
    yield "a DataFrame with its header in a row", pd.DataFrame([empty_row, *rows])
