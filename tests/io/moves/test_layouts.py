"""Every layout is read correctly under common format variations, and rejects corrupted cells."""

import re
import shutil
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxplan
from jaxplan import InputError
from jaxplan.io.format_detection import detect_file_kind
from jaxplan.io.moves.games import BitboardMoves, find_rule_violations
from tests.support import reference_search
from tests.support.layouts import (
    EXAMPLE_PARAMS,
    PARAM_NAMES,
    PARAM_ROW_10,
    PARAM_ROW_58,
    PARTICIPANT_IDS,
    encode_bitboard,
    format_csv,
    generate_variations,
    get_previous_moves,
    iterate_plies,
    make_move_table,
)

LAYOUTS = ["lab", "header", "osf", "own", "records", "bare records"]
GAMES = [[13, 22, 4, 14, 35], [1, 2, 32], [8, 16]]
SEEDS = st.integers(0, 2**32)


class ReferenceMove(NamedTuple):
    """A position as sets of squares, and the move that is made in it."""

    black: set[int]
    white: set[int]
    square: int
    is_white: bool


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("layouts")


def write_csv(directory, header, rows):
    """Writes `rows` below an optional `header` to `moves.csv`, and returns its path."""
    path = directory / "moves.csv"
    path.write_text(format_csv([header, *rows] if header else rows), encoding="utf-8")
    return path


def assert_moves_match_games(moves, games, layout):
    """Asserts that `moves` equal what `make_move_table` encodes for `games` in `layout`."""
    plies = list(iterate_plies(games))
    if "records" in layout:  # One row contains all of one side's moves.
        plies.sort(key=lambda ply: (ply.game_index, ply.ply_index % 2))
    else:
        assert moves.column("response_time").tolist() == [ply.ply_index + 0.25 for ply in plies]
        assert moves.fold.tolist() == [ply.ply_index % 5 + 1 for ply in plies]
    assert moves.column("participant").tolist() == [ply.participant for ply in plies]
    assert moves.game.tolist() == [ply.game_index for ply in plies]
    assert moves.action.tolist() == [ply.square for ply in plies]
    histories = [games[ply.game_index][: ply.ply_index] for ply in plies]
    assert moves.observation.previous.tolist() == list(map(get_previous_moves, histories))
    expected_boards = [reference_search.build_board(history).tolist() for history in histories]
    assert moves.observation.board.tolist() == expected_boards


def find_failing_variations(header, rows, directory, expected_kind, check_source):
    """Returns the error for each variation that is misclassified or that fails `check_source`."""
    errors = {}
    variation_count = 0
    for description, source in generate_variations(header, rows, directory):
        variation_count += 1
        try:
            assert isinstance(source, pd.DataFrame) or detect_file_kind(source) == expected_kind
            check_source(source)
        except (AssertionError, InputError) as error:
            errors[description] = str(error)
    assert variation_count >= 50
    return errors


@pytest.mark.parametrize("layout", LAYOUTS)
def test_moves_are_read_in_every_variation(layout, directory):
    def check_source(source):
        assert_moves_match_games(jaxplan.read_moves(source), GAMES, layout)

    header, rows = make_move_table(layout, GAMES)
    assert not find_failing_variations(header, rows, directory, "moves", check_source)


def test_moves_in_a_directory_are_read_in_every_variation(directory):
    study_directory = directory / "study"

    def check_source(source):
        if not isinstance(source, pd.DataFrame) and source.suffix:
            shutil.rmtree(study_directory, ignore_errors=True)
            study_directory.mkdir()
            shutil.copy(source, study_directory)
            assert_moves_match_games(jaxplan.read_moves(study_directory), GAMES, "lab")

    header, rows = make_move_table("lab", GAMES)
    assert not find_failing_variations(header, rows, directory, "moves", check_source)


@pytest.mark.parametrize("layout", ["named", 9, 10, 58])
def test_parameters_are_read_in_every_variation(layout, directory):
    numbers = {9: PARAM_ROW_10[:4] + PARAM_ROW_10[5:], 58: PARAM_ROW_58}.get(layout, PARAM_ROW_10)
    cells = [f"{number:g}" for number in numbers]
    expected = EXAMPLE_PARAMS | ({"passive_scale": 1} if layout == 9 else {})
    header = None
    rows = [cells, cells]
    if layout == "named":
        header = ["participant", *PARAM_NAMES]
        rows = [[participant, *cells] for participant in PARTICIPANT_IDS]

    def check_source(source):
        table = jaxplan.read_params(source).table
        assert table[PARAM_NAMES].to_dict("records") == [pytest.approx(expected)] * len(rows)
        assert not header or table.participant.tolist() == PARTICIPANT_IDS

    errors = find_failing_variations(header, rows, directory, "parameters", check_source)
    if layout == 9:  # Nine numbers and an empty cell are rejected, as they may be a set of ten.
        errors = {name: error for name, error in errors.items() if "a set of 9" not in error}
    assert not errors


@pytest.mark.slow
def test_choices_are_read_in_every_variation(directory):
    header = ["subjID", "trial", "choice", "outcome"]
    rows = [
        [participant, str(trial + 1), choice, f"{participant_index - trial}.5"]
        for participant_index, participant in enumerate(PARTICIPANT_IDS)
        for trial, choice in enumerate(["left", "right"])
    ]

    def check_source(source):
        trials = jaxplan.read_choices(source)
        assert trials.column("participant").tolist() == [participant for participant, *_ in rows]
        assert trials.action.tolist() == [0, 1] * len(PARTICIPANT_IDS)
        assert trials.outcome.tolist() == [float(outcome) for *_, outcome in rows]

    assert not find_failing_variations(header, rows, directory, "choices", check_source)


@settings(max_examples=6)
@given(SEEDS)
def test_legal_games_round_trip_from_every_layout(directory, seed):
    rng = np.random.default_rng(seed)
    games = [reference_search.sample_game(rng, avoid_wins=index == 1) for index in range(3)]
    for layout in LAYOUTS:
        moves = jaxplan.read_moves(write_csv(directory, *make_move_table(layout, games)))
        assert_moves_match_games(moves, games, layout)
        native_path = directory / rng.choice(["own.csv", "own.tsv.gz", "own.parquet"])
        jaxplan.write_moves(native_path, moves, overwrite=True)
        assert_moves_match_games(jaxplan.read_moves(native_path), games, layout)


def decode_bitboard(bitboard):
    """Returns the indices of the bits that are set in `bitboard`."""
    return {square for square in range(64) if (bitboard >> square) & 1}


def is_legal(move):
    """Returns whether a `ReferenceMove` obeys the rules, without using bitboards."""
    occupied = move.black | move.white
    return (
        max(occupied | {move.square}) < 36
        and not move.black & move.white
        and len(move.black) - len(move.white) == move.is_white
        and not (reference_search.has_four(move.black) or reference_search.has_four(move.white))
        and move.square not in occupied
    )


def parse_record_row(row):
    """Returns the participant's moves in a game record, and asserts that the game is legal."""
    record, side, _ = row
    game = [int(square) for square in record.split("-")]
    moves = [
        ReferenceMove(set(game[:ply:2]), set(game[1:ply:2]), square, is_white=ply % 2 == 1)
        for ply, square in enumerate(game)
    ]
    assert all(map(is_legal, moves))
    is_white = side.lower() in ("white", "w", "1")
    return [move for move in moves if move.is_white == is_white]


def parse_reference_moves(layout, row):
    """Returns the moves in a `row` of text cells, and asserts that they are legal."""
    if "records" in layout:
        return parse_record_row(row)
    if layout == "osf":
        _, black_cell, white_cell, move_cell, *_ = row
    elif layout == "own":
        black_cell, white_cell, move_cell, *_ = row
    else:
        black_cell, white_cell, _, move_cell, *_ = row
    base = 2 if layout == "osf" else 10
    black = decode_bitboard(int(black_cell, base))
    white = decode_bitboard(int(white_cell, base))
    square = int(move_cell)
    if layout in ("lab", "header"):
        (square,) = decode_bitboard(square)
    move = ReferenceMove(black, white, square, is_white=len(black) > len(white))
    assert is_legal(move)
    return [move]


def make_character_edit(offset, inserted_text, deletes_character):
    """Returns a function that inserts text at `offset` in a cell, and may delete a character."""

    def edit_cell(cell):
        index = offset % (len(cell) + 1)
        return cell[:index] + inserted_text + cell[index + deletes_character :]

    return edit_cell


# Strategies for functions that corrupt a cell, by replacing it or by editing one character.
REPLACEMENTS = st.sampled_from(
    ["", "NA", "x", "-1", "0", "1", "36", "1.5", "3.43597E+10", "White", "4-4", "9" * 30, '"']
).map(lambda replacement: lambda _: replacement)
CHARACTER_EDITS = st.builds(
    make_character_edit, st.integers(0, 40), st.sampled_from(["", *"0123456789-x"]), st.booleans()
)


@pytest.mark.filterwarnings("ignore:.*end before the participant")
@settings(max_examples=100)
@given(SEEDS, st.sampled_from(LAYOUTS), REPLACEMENTS | CHARACTER_EDITS)
def test_corrupted_cell_raises_unless_the_row_is_still_legal(directory, seed, layout, corrupt_cell):
    rng = np.random.default_rng(seed)
    games = [reference_search.sample_game(rng)[:9] for _ in range(2)]
    header, rows = make_move_table(layout, games)
    # The first row is chosen more often, because it must not be mistaken for a title.
    row_index = rng.choice([0, rng.integers(len(rows))])
    column_index = rng.integers(len(rows[0]))
    rows[row_index][column_index] = corrupt_cell(rows[row_index][column_index])
    try:
        moves = jaxplan.read_moves(write_csv(directory, header, rows))
    except InputError as error:
        line = row_index + 1 + bool(header)
        assert re.search(rf"moves\.csv(.|\n)*line {line}\b", str(error))
        return
    expected_moves = [move for row in rows for move in parse_reference_moves(layout, row)]
    assert moves.action.tolist() == [move.square for move in expected_moves]
    for board, expected in zip(moves.observation.board, expected_moves, strict=True):
        # A board has 1 for the pieces of the player to move.
        white_value = 1 if expected.is_white else -1
        assert set(np.flatnonzero(board == white_value)) == expected.white
        assert set(np.flatnonzero(board == -white_value)) == expected.black


def sample_reference_move(rng, move_pair_count):
    """Returns a random move, which may be illegal in any way, including square 36."""
    squares = rng.permutation(37)[: 2 * move_pair_count + rng.integers(2)].tolist()
    black = set(squares[::2])
    white = set(squares[1::2])
    if rng.random() < 0.1:
        white.add(0)
    return ReferenceMove(black, white, int(rng.integers(37)), is_white=rng.random() < 0.5)


@given(SEEDS)
def test_rule_violations_match_the_reference_implementation(seed):
    rng = np.random.default_rng(seed)
    moves = [sample_reference_move(rng, count) for count in rng.integers(0, 19, 100)]
    bitboard_moves = BitboardMoves(
        black=np.array([encode_bitboard(move.black) for move in moves]),
        white=np.array([encode_bitboard(move.white) for move in moves]),
        move=np.array([encode_bitboard([move.square]) for move in moves]),
        is_white=np.array([move.is_white for move in moves]),
    )
    violation_counts = sum(find_rule_violations(bitboard_moves).values())
    assert violation_counts.tolist() == [not is_legal(move) for move in moves]
