"""The built-in mechanisms against set-based reference definitions, and the mechanism ranking."""

import itertools
from typing import NamedTuple

import jax
import numpy as np
import pytest
from scipy import optimize, special

import jaxplan
from jaxplan import InputError, Position, analysis, search
from tests.support import reference_search

INJECTED_WEIGHTS = {
    "opening": {"opening_left": 2.0, "opening_corner": 2.0},
    "last_move": {"last_move_other": 1.5},
    "squares": {f"squares_{square}": 0.8 for square in range(18, 27)},
    "orientation": {"orientation_make_vertical": 1.0},
}
LINES = [set(line) for line in reference_search.LINES]
# Every run of three adjacent collinear squares.
TRIPLES = [
    {(row + i * row_step) * 9 + column + i * column_step for i in range(3)}
    for (row_step, column_step), row, column in itertools.product(
        [(0, 1), (1, 0), (1, 1), (1, -1)], range(4), range(9)
    )
    if row + 2 * row_step < 4 and 0 <= column + 2 * column_step < 9
]
IS_RIGHT_SIDE = np.arange(36) % 9 > 4


class Feature(NamedTuple):
    line: tuple[int, ...]
    class_name: str


def find_features_through(square, pieces, blockers):
    features = reference_search.find_features(pieces, blockers, reference_search.ALL_FEATURES)
    return [
        Feature(line, reference_search.CLASS_BY_PATTERN[pattern])
        for line, pattern in features
        if square in line
    ]


def count_by_class(features):
    class_names = [feature.class_name for feature in features]
    return [class_names.count(name) for name in reference_search.CLASSES]


def count_vertical_and_diagonal(features):
    strides = [abs(feature.line[1] - feature.line[0]) for feature in features]
    return [strides.count(9), strides.count(8) + strides.count(10)]


def is_double_threat(square, pieces, blockers):
    pieces_after_move = pieces | {square}
    features = find_features_through(square, pieces_after_move, blockers)
    threat_lines = [feature.line for feature in features if feature.class_name == "three"]
    winning_squares = set().union(*threat_lines) - pieces_after_move
    return len(winning_squares) > 1


def find_open_lines(required_squares, blockers):
    return [line for line in LINES if required_squares <= line and not blockers & line]


def count_dead_threes(square, pieces, blockers):
    completed_triples = [triple for triple in TRIPLES if triple - pieces == {square}]
    return sum(not find_open_lines(triple, blockers) for triple in completed_triples)


def count_single_piece_lines(square, pieces, blockers):
    return sum(len(line & pieces) == 1 for line in find_open_lines({square}, blockers))


def compute_distance(square, other_square):
    return np.hypot(square // 9 - other_square // 9, square % 9 - other_square % 9)


def compute_reference_mechanisms(mover, opponent, previous_moves, square):
    """Returns each mechanism's values for `square`. `mover` and `opponent` are sets of squares."""
    opponent_last_move, mover_last_move = previous_moves
    created = find_features_through(square, mover | {square}, opponent)
    blocked = find_features_through(square, opponent, mover)
    return {
        # A completed four cannot be blocked.
        "attack_and_defence": count_by_class(created) + count_by_class(blocked)[:-1],
        "interactions": [bool(created), bool(blocked), bool(created and blocked)],
        "orientation": count_vertical_and_diagonal(created) + count_vertical_and_diagonal(blocked),
        "double_threats": [
            is_double_threat(square, mover, opponent),
            is_double_threat(square, opponent, mover),
        ],
        "dead_threes": [
            count_dead_threes(square, mover, opponent),
            count_dead_threes(square, opponent, mover),
        ],
        "last_move": [1 / compute_distance(square, move) for move in previous_moves],
        "last_lines": [
            bool(find_open_lines({square, opponent_last_move}, blockers=mover)),
            bool(find_open_lines({square, mover_last_move}, blockers=opponent)),
        ],
        "neighbours": [
            sum(np.isclose(compute_distance(square, piece), distance) for piece in pieces)
            for pieces in (mover, opponent)
            for distance in (1, 2**0.5)
        ],
        "open_lines": [
            count_single_piece_lines(square, mover, opponent),
            count_single_piece_lines(square, opponent, mover),
            len(find_open_lines({square}, blockers=mover | opponent)),
        ],
    }


@pytest.fixture(scope="module")
def random_positions():
    rng = np.random.default_rng(0)
    games = [reference_search.sample_game(rng) for _ in range(25)]
    games = [game[: rng.integers(2, len(game))] for game in games]
    return Position(
        board=np.stack([reference_search.build_board(game) for game in games]),
        previous=np.int8([[game[-1], game[-2]] for game in games]),
        participant=np.zeros(len(games), int),
    )


def test_built_in_mechanisms_match_reference(random_positions):
    def compute_tables(position):
        return {name: mechanism.table(position) for name, mechanism in search.MECHANISMS.items()}

    tables = jax.device_get(jax.jit(jax.vmap(compute_tables))(random_positions))
    for position_index, board in enumerate(random_positions.board):
        mover = set(np.flatnonzero(board == 1).tolist())
        opponent = set(np.flatnonzero(board == -1).tolist())
        previous_moves = random_positions.previous[position_index].tolist()
        for square in np.flatnonzero(board == 0).tolist():
            expected = compute_reference_mechanisms(mover, opponent, previous_moves, square)
            for name, expected_values in expected.items():
                actual_values = tables[name][position_index, square]
                np.testing.assert_allclose(
                    actual_values, expected_values, rtol=1e-6, equal_nan=False, err_msg=name
                )
    is_occupied = random_positions.board != 0
    assert not any(table[is_occupied].any() for table in tables.values())
    # The positions must exercise these rare features.
    assert tables["double_threats"].any()
    assert tables["dead_threes"].any()


@pytest.mark.parametrize("name", ["last_move", "last_lines"])
def test_mechanism_is_zero_when_previous_moves_are_unknown(name, random_positions):
    assert not search.MECHANISMS[name].table(Position(random_positions.board[0])).any()


def assign_participants(moves, participant_count=20):
    """Returns `moves` with the games assigned to `participant_count` participants cyclically."""
    labels = type(moves.labels)({**moves.labels, "participant": tuple(range(participant_count))})
    return moves.replace(participant=moves.game % participant_count, labels=labels)


def replace_actions(prediction, actions):
    """Returns `prediction` with `actions` as the observed moves, and the matching likelihood."""
    moves = prediction.moves.replace(action=actions)
    log_likelihoods = prediction.log_probs[np.arange(len(moves)), actions]
    likelihood = jaxplan.Likelihood(log_likelihoods, 0 * log_likelihoods, moves.scored)
    return analysis.Prediction(prediction.name, moves, prediction.probabilities, likelihood)


@pytest.mark.slow
def test_ranking_reports_exactly_the_injected_mechanism(moves, start, key):
    moves = assign_participants(moves)
    planner = search.planner(extension=list(INJECTED_WEIGHTS))
    params = {**planner.init(key), **start}
    baseline = analysis.predict("planner", planner, params, moves, key=key, samples=100, repeats=1)

    def rank_simulated_moves(weights):
        actions = jaxplan.simulate(planner, params | weights, moves, key=jax.random.key(1))[:, 0]
        return analysis.rank_mechanisms(replace_actions(baseline, actions), key=key)

    for name, weights in INJECTED_WEIGHTS.items():
        ranking = rank_simulated_moves(weights)
        assert ranking.findings == [name]
        assert ranking.table.mechanism[0] == name
    assert rank_simulated_moves({}).findings == []


def is_right_side(position, square):
    return square % 9 > 4


def is_right_of_center(position, square):
    return square % 9 >= 5


def is_top_row(position, square):
    return square < 9


@pytest.fixture(scope="module")
def true_prediction(moves, key):
    """The true probabilities of simulated moves that have a bias toward the right side."""
    moves = assign_participants(moves[:1500])
    logits = np.where(moves.observation.board == 0, 1.0 * IS_RIGHT_SIDE, -np.inf)
    probabilities = special.softmax(logits, axis=1)
    actions = np.asarray(jax.random.categorical(key, np.log(probabilities + 1e-30)))
    return replace_actions(analysis.Prediction("truth", moves, probabilities, None), actions)


@pytest.fixture(scope="module")
def uniform_prediction(true_prediction):
    """A uniformly random player's probabilities for the same moves."""
    moves = true_prediction.moves
    is_empty = moves.observation.board == 0
    probabilities = is_empty / is_empty.sum(axis=1, keepdims=True)
    return replace_actions(analysis.Prediction("random", moves, probabilities, None), moves.action)


@pytest.fixture(scope="module")
def ranking(uniform_prediction, true_prediction, key):
    mechanisms = [is_right_side, is_right_of_center, is_top_row]
    return analysis.rank_mechanisms(
        uniform_prediction, true_prediction, key=key, mechanisms=mechanisms
    )


def test_ranking_counts_equivalent_mechanisms_once(ranking):
    table = ranking.table.set_index("mechanism")
    assert ranking.findings == ["is_right_side"]
    assert table.p.is_right_of_center > 0.3
    assert table.nll_gain.is_right_of_center == table.nll_gain.is_right_side
    assert table.share_of_gap.is_right_side == pytest.approx(1, abs=0.03)
    assert ranking.joint_gain == pytest.approx(table.nll_gain.is_right_side, abs=1e-5)


def test_ranking_weight_is_maximum_a_posteriori_estimate(ranking, uniform_prediction):
    actions = uniform_prediction.moves.action

    def compute_negative_log_posterior(weight):
        logits = uniform_prediction.log_probs + weight * IS_RIGHT_SIDE
        log_probs = special.log_softmax(logits, axis=1)
        return -log_probs[np.arange(len(actions)), actions].sum() + weight**2 / 2

    expected = optimize.minimize_scalar(compute_negative_log_posterior).x
    assert ranking.weights.weight[0] == pytest.approx(expected, abs=0.01)


def test_ranking_standard_error_is_across_participants(ranking, uniform_prediction):
    gains = ranking.gains.is_right_side.groupby(uniform_prediction.moves.participant).mean()
    standard_error = ranking.table.set_index("mechanism").se.is_right_side
    assert standard_error == pytest.approx(gains.sem(), rel=0.25)


def test_ranking_rejects_invalid_mechanisms(uniform_prediction, key):
    def divide_by_zero(position, square):
        return 1 / (square - 3.0)

    for mechanisms, message in [
        (divide_by_zero, "'divide_by_zero' is not finite on move 0"),
        ("last", "no mechanism 'last', only: opening"),
        ([], "needs at least 1 mechanism"),
    ]:
        with pytest.raises(InputError, match=message):
            analysis.rank_mechanisms(uniform_prediction, key=key, mechanisms=mechanisms)
