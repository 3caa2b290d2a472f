"""The game and the planner in plain Python. They share no logic with jaxplan, and so test it."""

import math
from typing import NamedTuple

import numpy as np

LINES = [
    tuple((row + offset * row_step) * 9 + column + offset * column_step for offset in range(4))
    for row_step, column_step in [(0, 1), (1, 0), (1, 1), (1, -1)]
    for row in range(4)
    for column in range(9)
    if 0 <= row + 3 * row_step < 4 and 0 <= column + 3 * column_step < 9
]
CLASSES = {
    "connected_two": ["xx..", ".xx.", "..xx"],
    "unconnected_two": ["x.x.", ".x.x", "x..x"],
    "three": ["xxx.", "xx.x", "x.xx", ".xxx"],
    "four": ["xxxx"],
}
CLASS_BY_PATTERN = {pattern: name for name, patterns in CLASSES.items() for pattern in patterns}
# A feature is a pair of a line and a pattern.
ALL_FEATURES = {(line, pattern) for line in LINES for pattern in CLASS_BY_PATTERN}
# The outcome of a win is this, minus its ply.
WIN_OUTCOME = 40


class RandomDraws(NamedTuple):
    """The randomness of one search. `noise[index]` is that of expansion `index`, by square."""

    budget: int
    features: set
    noise: np.ndarray


def has_four(pieces):
    return any(pieces.issuperset(line) for line in LINES)


def sample_game(rng, avoid_wins=False):
    """Returns the squares of a complete random game."""
    player_pieces = (set(), set())
    squares = []
    while len(squares) < 36 and not has_four(player_pieces[(len(squares) - 1) % 2]):
        mover = player_pieces[len(squares) % 2]
        empty_squares = [int(square) for square in rng.permutation(36) if square not in squares]
        square = min(empty_squares, key=lambda square: avoid_wins and has_four(mover | {square}))
        mover.add(square)
        squares.append(square)
    return squares


def build_board(squares):
    """Returns the board after the moves `squares`, from the perspective of the next player."""
    board = np.zeros(36, np.int8)
    latest_first = squares[::-1]
    board[latest_first[::2]] = -1
    board[latest_first[1::2]] = 1
    return board


def split_pieces(board):
    """Returns the squares of the mover's pieces and of the opponent's, as sets."""
    return tuple(set(np.flatnonzero(board == side).tolist()) for side in (1, -1))


def compute_centrality(square):
    return 1 / math.hypot(square // 9 - 1.5, square % 9 - 4)


def find_features(pieces, blockers, included_features):
    """Returns those of `included_features` that the player with `pieces` has."""

    def get_symbol(square):
        return "x" if square in pieces else "o" if square in blockers else "."

    return included_features & {(line, "".join(map(get_symbol, line))) for line in LINES}


def sum_weights(params, features, is_passive=False):
    """Returns the total active weight of `features`, or their total passive weight."""

    def get_class_weight(name):
        if is_passive:
            return params[name] * params["passive_scale"] * params.get(f"{name}_attack", 1)
        return params[name] + (name == "three") * params.get("defensive_bonus", 0)

    def get_orientation_scale(line):
        orientation = {1: "horizontal", 9: "vertical"}.get(line[1] - line[0], "diagonal")
        return params.get(f"{orientation}_scale", 1)

    return sum(
        get_class_weight(CLASS_BY_PATTERN[pattern]) * get_orientation_scale(line)
        for line, pattern in features
    )


def evaluate_board(params, mover, opponent):
    """Returns the heuristic value for the player whose pieces are `mover`."""
    centrality = sum(map(compute_centrality, mover)) - sum(map(compute_centrality, opponent))
    return (
        params["center"] * centrality
        + sum_weights(params, find_features(mover, opponent, ALL_FEATURES))
        - sum_weights(params, find_features(opponent, mover, ALL_FEATURES), is_passive=True)
    )


def compute_gains(params, mover, opponent, included_features, ply):
    """Returns the gain of each empty square, without noise."""
    ratio = params.get("opponent_scale", 1)
    root_scales = (2 / (1 + ratio), 2 * ratio / (1 + ratio))
    mover_scale, opponent_scale = reversed(root_scales) if ply % 2 else root_scales
    mover_features = find_features(mover, opponent, included_features)
    opponent_features = find_features(opponent, mover, included_features)
    common_gain = sum(
        scale * (sum_weights(params, features, is_passive=True) - sum_weights(params, features))
        for scale, features in [(mover_scale, mover_features), (opponent_scale, opponent_features)]
    )

    def sum_line_gains(square):
        line_gains = dict.fromkeys(LINES, 0)
        for features, scale, is_passive in [
            (find_features(mover | {square}, opponent, included_features), mover_scale, True),
            (mover_features, -mover_scale, True),
            (opponent_features, opponent_scale, False),
        ]:
            for line, pattern in features:
                if square in line:
                    line_gains[line] += scale * sum_weights(params, [(line, pattern)], is_passive)
        max_gain = max(line_gains.values())
        return max_gain + params.get("overlap_scale", 1) * (sum(line_gains.values()) - max_gain)

    return {
        square: params["center"] * compute_centrality(square) + sum_line_gains(square) + common_gain
        for square in sorted(set(range(36)) - mover - opponent)
    }


class Node:
    """A position. `mover`, `value` and the bounds `lower` and `upper` are the next player's."""

    def __init__(self, mover, opponent, value, ply=0, square=None, gain=0, is_lost=False):
        self.mover = mover
        self.opponent = opponent
        self.value = value
        self.ply = ply
        self.square = square
        self.gain = gain
        self.children = []
        self.upper = WIN_OUTCOME - ply - 1
        self.lower = -self.upper
        if is_lost:
            self.value = -10_000
            self.lower = self.upper = ply - WIN_OUTCOME
        elif len(mover | opponent) == 36:
            self.value = self.lower = self.upper = 0

    @property
    def is_solved(self):
        return self.lower == self.upper

    def find_best_child(self):
        def get_sort_key(child):
            return -child.upper if self.is_solved else -child.value, child.gain

        return max(self.children, key=get_sort_key)


def is_win(params, pieces, included_features):
    if "defensive_bonus" in params:
        return any(
            pieces.issuperset(line) and (line, "xxxx") in included_features for line in LINES
        )
    return has_four(pieces)


def select_path(root):
    """Returns the nodes from `root` to a leaf, along the best unsolved children."""
    path = [root]
    while path[-1].children:
        unsolved_children = [child for child in path[-1].children if not child.is_solved]
        path.append(max(unsolved_children, key=lambda child: (-child.value, child.gain)))
    return path


def select_within_threshold(params, leaf, gains):
    """Returns the squares that the default pruning rule selects."""
    max_gain = max(gains.values())
    return [square for square in gains if max_gain - gains[square] < params["pruning_threshold"]]


def run_search(
    params,
    board,
    draws,
    compute_bonus=lambda leaf, square: 0,
    select_children=select_within_threshold,
    should_stop=lambda root, expanded_nodes: False,
):
    """Runs best-first search, and returns the expanded nodes in order."""
    mover, opponent = split_pieces(board)
    root = Node(mover, opponent, evaluate_board(params, mover, opponent))
    expanded_nodes = []
    stable_count = 0
    while len(expanded_nodes) < draws.budget and not root.is_solved:
        previous_best_child = root.find_best_child() if expanded_nodes else None
        path = select_path(root)
        leaf = path[-1]
        gains = compute_gains(params, leaf.mover, leaf.opponent, draws.features, leaf.ply)
        noise = draws.noise[len(expanded_nodes)]
        gains = {
            square: gain + float(noise[square]) + compute_bonus(leaf, square)
            for square, gain in gains.items()
        }
        leaf.children = [
            Node(
                mover=leaf.opponent,
                opponent=leaf.mover | {square},
                value=-(leaf.value + gains[square]),
                ply=leaf.ply + 1,
                square=square,
                gain=gains[square],
                is_lost=is_win(params, leaf.mover | {square}, draws.features),
            )
            for square in sorted(select_children(params, leaf, gains))
        ]
        expanded_nodes.append(leaf)
        for node in reversed(path):
            node.value = max(-child.value for child in node.children)
            node.lower = max(-child.upper for child in node.children)
            node.upper = max(-child.lower for child in node.children)
        stable_count = stable_count + 1 if root.find_best_child() is previous_best_child else 0
        is_stable = stable_count >= params.get("stability_threshold", math.inf)
        if is_stable or should_stop(root, expanded_nodes):
            break
    return expanded_nodes


def list_child_values(expanded_nodes):
    """Returns the value of every child for the player who moved there, as `Search.tree` does."""
    return [-child.value for node in expanded_nodes for child in node.children]
