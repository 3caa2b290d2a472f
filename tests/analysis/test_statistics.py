import numpy as np
from scipy import stats

import jaxplan
from jaxplan import analysis, board
from tests.support import reference_search


def compute_reference_statistics(cells, move):
    """Returns the nine statistics of one move, computed without vectorization."""
    coordinates = np.array(divmod(move, 9))
    mover_squares = set(np.flatnonzero(cells == 1))
    opponent_squares = set(np.flatnonzero(cells == -1))
    offsets_by_player = [
        np.array([divmod(square, 9) - coordinates for square in squares])
        for squares in (mover_squares, opponent_squares)
    ]

    def reduce_offsets(reduction):
        return [reduction(offsets) if len(offsets) else 0 for offsets in offsets_by_player]

    missing_squares_by_line = [
        set(line) - mover_squares - {move} for line in reference_search.LINES if move in line
    ]
    makes_threat = any(
        len(missing) == 1 and not missing & opponent_squares for missing in missing_squares_by_line
    )
    return [
        np.abs(coordinates - (1.5, 4)).sum(),
        *reduce_offsets(lambda offsets: np.abs(offsets).sum(axis=1).mean()),
        *reduce_offsets(lambda offsets: np.abs(offsets.mean(axis=0)).sum()),
        *reduce_offsets(lambda offsets: np.sum(np.abs(offsets).max(axis=1) == 1)),
        makes_threat,
        reference_search.has_four(opponent_squares | {move}),
    ]


def test_mean_statistics_of_hvh_match_published_values(data):
    means = analysis.move_statistics(jaxplan.read_moves(data / "moves/hvh.tsv")).mean()
    expected = [2.6689, 2.9047, 3.0629, 2.5756, 2.6896, 1.0308, 1.2266, 0.2322, 0.1755]
    np.testing.assert_allclose(means, expected, atol=1e-4)


def test_move_statistics_match_reference_implementation(predictions):
    moves = predictions[0].moves
    boards = moves.observation.board
    expected = list(map(compute_reference_statistics, boards, moves.action, strict=True))
    np.testing.assert_allclose(analysis.move_statistics(moves), expected, atol=1e-9)


def test_statistics_by_move_match_reference_for_each_source(predictions):
    uniform, biased = predictions
    table = analysis.statistics_by_move(*predictions).query("move_number == 8").set_index("source")
    rows = np.flatnonzero(board.pieces(uniform.moves.observation.board) == 7)
    square_statistics = np.array(
        [
            [compute_reference_statistics(cells, square) for square in range(36)]
            for cells in uniform.moves.observation.board[rows]
        ]
    )
    for source, prediction in [("random", uniform), ("_central", biased)]:
        totals = np.einsum("nsk,ns->k", square_statistics, prediction.probabilities[rows])
        np.testing.assert_allclose(table["mean"][source], totals / len(rows), atol=1e-5)
    # With one participant the clusters are games, and each game has one move with this number.
    played_statistics = square_statistics[np.arange(len(rows)), uniform.moves.action[rows]]
    np.testing.assert_allclose(table["se"]["people"], stats.sem(played_statistics))


def test_entropy_of_uniform_model_is_log_of_legal_move_count(predictions):
    uniform, _ = predictions
    table = analysis.entropy_by_move(uniform)
    np.testing.assert_allclose(table["mean"], np.log(37 - table.move_number), atol=1e-5)


def test_accuracy_of_uniform_model_is_inverse_of_legal_move_count(predictions):
    uniform, _ = predictions
    table = analysis.accuracy_by_move(uniform)
    np.testing.assert_allclose(table["mean"], 1 / (37 - table.move_number))
