"""Elo ratings by Coulom's Bayeselo model.

The fit is in log odds. With `x = r_black - r_white + advantage`, Black wins with probability
`expit(x - margin)` and White with `expit(-x - margin)`. The remainder, a draw, equals the product
of those two and `exp(2 * margin) - 1`, so the log likelihood is concave.
"""

import dataclasses
import math
import numbers
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy import sparse, special

from jaxplan.core.errors import InputError, check_count
from jaxplan.core.trials import Trials, factorize_labels
from jaxplan.inference.optimizers import newton
from jaxplan.inference.optimizers.objective import Quadratic
from jaxplan.inference.uncertainty.laplace import compute_critical_value
from jaxplan.search.play.records import RESULT_ADVICE, tabulate_games

# The Hessian is dense.
MAX_PLAYERS = 2000
_ELO_PER_LOG_ODDS = 400 / math.log(10)
# In Elo points. Only a margin that diverges reaches the upper bound.
_DRAW_MARGIN_BOUNDS = (0.001, 1000)
_INITIAL_DRAW_MARGIN = 100
_TOLERANCE = 1e-9
# The indices of the two entries that follow the ratings in the parameter vector.
_ADVANTAGE_INDEX = -2
_MARGIN_INDEX = -1


@dataclasses.dataclass(frozen=True)
class Ratings:
    """The result of `estimate_ratings`.

    Attributes:
        table: A row for each `player`, from the strongest. It has the `elo` rating, relative to the
            mean of all players, with its `se` and the interval from `low` to `high`. `games` counts
            the player's games, and `score` is the mean of 1 per win and 0.5 per draw.
        advantage: The advantage of moving first, in Elo points.
        draw_margin: The lead in Elo points at which a player wins half of the games. The larger it
            is, the more games are drawn.
    """

    table: pd.DataFrame
    advantage: float
    draw_margin: float


class _WeightedGames(NamedTuple):
    """The real games and the prior's virtual draws.

    Attributes:
        design: The sparse matrix that maps the parameter vector to each game's `x`.
        result: The result for Black.
        weight: The weight in the log likelihood.
    """

    design: sparse.csr_array
    result: Float[np.ndarray, " games"]
    weight: Float[np.ndarray, " games"]

    def compute_cost(self, points: Float[np.ndarray, "1 entries"], _: np.ndarray) -> Quadratic:
        """Returns the negative log posterior at one point, with its gradient and Hessian."""
        (point,) = points
        margin = point[_MARGIN_INDEX]
        margin_column = sparse.csr_array(np.arange(len(point))[None] == len(point) - 1, dtype=float)
        margin_design = margin_column[np.zeros(len(self.result), int)]
        cost = Quadratic.zeros(*points.shape)
        for sign in (1, -1):
            design = sign * self.design - margin_design
            log_odds = design @ point
            weight = self.weight * (self.result != -sign)
            complement = special.expit(-log_odds)
            cost.value[0] -= weight @ special.log_expit(log_odds)
            cost.gradient[0] -= (weight * complement) @ design
            hessian_weight = weight * complement * (1 - complement)
            cost.hessian[0] += (design.T @ design.multiply(hessian_weight[:, None])).toarray()
        draw_weight = self.weight[self.result == 0].sum()
        cost.value[0] -= draw_weight * np.log(np.expm1(2 * margin))
        cost.gradient[0, _MARGIN_INDEX] += 2 * draw_weight / np.expm1(-2 * margin)
        cost.hessian[0, _MARGIN_INDEX, _MARGIN_INDEX] += draw_weight / np.sinh(margin) ** 2
        return cost


def _compute_centering_cost(points: Float[np.ndarray, "1 entries"], _: np.ndarray) -> Quadratic:
    """Returns a penalty on the sum of the ratings, which the likelihood does not depend on."""
    is_rating = np.ones(points.shape[1])
    is_rating[_ADVANTAGE_INDEX:] = 0
    direction = is_rating / np.linalg.norm(is_rating)
    offset = points @ direction
    hessian = np.outer(direction, direction)[None]
    return Quadratic(offset**2 / 2, offset[:, None] * direction, hessian)


def _add_virtual_draws(
    black: Int[np.ndarray, " games"],
    white: Int[np.ndarray, " games"],
    result: Float[np.ndarray, " games"],
    game_counts: Int[np.ndarray, " players"],
) -> _WeightedGames:
    """Returns the games, and for each of them one virtual draw with either colour assignment."""
    prior_weight = 0.5 / game_counts[black] + 0.5 / game_counts[white]
    entry_count = len(game_counts) + 2
    unit_vectors = sparse.eye_array(entry_count, format="csr")
    difference = unit_vectors[black] - unit_vectors[white]
    advantage = unit_vectors[np.full(len(black), entry_count + _ADVANTAGE_INDEX)]
    designs = [advantage + difference, advantage + difference, advantage - difference]
    return _WeightedGames(
        design=sparse.vstack(designs, format="csr"),
        result=np.concatenate([result, np.zeros(2 * len(result))]),
        weight=np.concatenate([np.ones(len(result)), prior_weight, prior_weight]),
    )


def _check_games(games: object) -> pd.DataFrame:
    """Returns `games` as a table whose every row has two different players and a result."""
    table = tabulate_games(games) if isinstance(games, Trials) else games
    column_names = ["black", "white", "result"]
    if not isinstance(table, pd.DataFrame) or not set(column_names) <= set(table) or table.empty:
        raise InputError(
            "games must be moves, or a DataFrame with the columns black, white and result and at "
            "least one row."
        )
    problems = {
        "lacks a player or a result. Drop such rows from jaxplan.tabulate_games(moves).": (
            table[column_names].isna().any(axis=1)
        ),
        f"has an invalid result. {RESULT_ADVICE}": ~table["result"].isin((-1, 0, 1)),
        "has the same player on both sides.": (
            table["black"].astype(object) == table["white"].astype(object)
        ),
    }
    for problem, has_problem in problems.items():
        if has_problem.any():
            label = table.get("game", table.index.to_series()).iloc[has_problem.argmax()]
            raise InputError(f"Game {label} {problem}")
    return table


def _check_connected(
    black: Int[np.ndarray, " games"], white: Int[np.ndarray, " games"], names: tuple[object, ...]
) -> None:
    """Raises `InputError` unless a chain of games links every two players."""
    graph = sparse.coo_array((np.ones(len(black)), (black, white)), (len(names), len(names)))
    _, component = sparse.csgraph.connected_components(graph, directed=False)
    if component.any():
        raise InputError(
            f"No chain of games links {names[0]!r} and {names[component.argmax()]!r}, so their "
            "ratings cannot be compared. Rate each connected group separately."
        )


def _build_bounds(
    player_count: int, advantage: float | None, draw_margin: float | None
) -> Float[np.ndarray, "2 entries"]:
    """Returns the bounds of the parameter vector. They are equal for a value that is given."""
    bounds = np.tile([[-np.inf], [np.inf]], player_count + 2)
    bounds[:, _MARGIN_INDEX] = _DRAW_MARGIN_BOUNDS
    min_margin, max_margin = _DRAW_MARGIN_BOUNDS
    for name, value, index, minimum in (
        ("advantage", advantage, _ADVANTAGE_INDEX, -max_margin),
        ("draw_margin", draw_margin, _MARGIN_INDEX, min_margin),
    ):
        if value is None:
            continue
        if not (isinstance(value, numbers.Real) and minimum <= float(value) <= max_margin):
            raise InputError(f"{name} must be from {minimum} to {max_margin}, not {value!r}.")
        bounds[:, index] = value
    return bounds / _ELO_PER_LOG_ODDS


def _convert_to_elo(
    point: Float[np.ndarray, " entries"],
    hessian: Float[np.ndarray, "entries entries"],
    is_free: np.ndarray,
) -> tuple[Float[np.ndarray, " players"], Float[np.ndarray, " players"]]:
    """Returns the centered ratings in Elo points, and their standard errors by the delta method."""
    ratings = point[:_ADVANTAGE_INDEX] - point[:_ADVANTAGE_INDEX].mean()
    half_margin = point[_MARGIN_INDEX] / 2
    # This gives the expected score at a difference of 0 the slope that it has in Elo's model.
    scale = _ELO_PER_LOG_ODDS / np.cosh(half_margin) ** 2
    jacobian = np.zeros((len(ratings), len(point)))
    jacobian[:, :_ADVANTAGE_INDEX] = scale * (np.eye(len(ratings)) - 1 / len(ratings))
    jacobian[:, _MARGIN_INDEX] = -scale * np.tanh(half_margin) * ratings
    jacobian = jacobian[:, is_free]
    solution = np.linalg.solve(hessian[np.ix_(is_free, is_free)], jacobian.T)
    return scale * ratings, np.sqrt(np.vecdot(jacobian, solution.T))


def estimate_ratings(
    games: Trials | pd.DataFrame,
    *,
    level: float = 0.9,
    advantage: float | None = None,
    draw_margin: float | None = None,
) -> Ratings:
    """Estimates the players' Elo ratings by the Bayeselo model, with intervals.

    The prior gives each player about two virtual draws, so a player who won every game has a
    finite rating.

    Args:
        games: The moves of both players, as from `play_games` or `read_moves`. It may also be a
            table like that of `tabulate_games`, with the columns `black`, `white` and `result`.
        level: The probability of the intervals.
        advantage: The advantage of moving first, in Elo points. By default it is estimated.
        draw_margin: The value of `Ratings.draw_margin`. By default it is estimated.

    Raises:
        InputError: If a game is invalid, no chain of games links two of the players, or the games
            do not determine `draw_margin`.
    """
    critical_value = compute_critical_value(level)
    table = _check_games(games)
    player_indices, names = factorize_labels(pd.concat([table["black"], table["white"]]))
    check_count("The number of players", len(names), maximum=MAX_PLAYERS)
    black, white = np.split(player_indices, 2)
    _check_connected(black, white, names)
    result = table["result"].to_numpy(float)
    game_counts = np.bincount(player_indices)

    lower, upper = _build_bounds(len(names), advantage, draw_margin)
    start = np.zeros((1, len(lower)))
    start[:, _MARGIN_INDEX] = _INITIAL_DRAW_MARGIN / _ELO_PER_LOG_ODDS
    compute_cost = _add_virtual_draws(black, white, result, game_counts).compute_cost
    fit_indices = np.zeros(1, int)
    minimum = newton.minimize(
        compute_cost,
        _compute_centering_cost,
        start.clip(lower, upper),
        fit_indices,
        (lower, upper),
        _TOLERANCE,
    )
    (point,) = minimum.x
    if draw_margin is None and point[_MARGIN_INDEX] >= upper[_MARGIN_INDEX]:
        raise InputError(
            "These games do not determine draw_margin, because the side that is expected to lose "
            "never wins. Play more games, or pass a value such as draw_margin=47."
        )
    cost = compute_cost(minimum.x, fit_indices).add(_compute_centering_cost(minimum.x, fit_indices))
    elo, se = _convert_to_elo(point, cost.hessian[0], is_free=lower < upper)
    scores = np.bincount(player_indices, (1 + np.concatenate([result, -result])) / 2)
    columns = {
        "player": names,
        "elo": elo,
        "se": se,
        "low": elo - critical_value * se,
        "high": elo + critical_value * se,
        "games": game_counts,
        "score": scores / game_counts,
    }
    return Ratings(
        table=pd.DataFrame(columns).sort_values("elo", ascending=False, ignore_index=True),
        advantage=float(point[_ADVANTAGE_INDEX] * _ELO_PER_LOG_ODDS),
        draw_margin=float(point[_MARGIN_INDEX] * _ELO_PER_LOG_ODDS),
    )
