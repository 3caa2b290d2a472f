"""Response times as a power function of the number of expansions in a planner's search."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int
lazy import pandas as pd

from jaxplan.core.errors import InputError
from jaxplan.core.labels import build_label_frame, match_rows
from jaxplan.core.model import Model
from jaxplan.core.trials import NO_FOLD, Trials, check_trials
from jaxplan.runtime.pytrees import PyTree
from jaxplan.search.composition import resolve_planner
from jaxplan.search.inspection import map_searches
from jaxplan.search.measures import tabulate_moves
from jaxplan.search.model import SearchConfig, search_position
from jaxplan.search.parameters import get_accepted_spec

THRESHOLDS = (1, 2, 3, 5, 8, 13, 20, 30, 50, 100)
_SECONDS_PER_UNIT = {"ms": 0.001, "s": 1.0}
# This keeps the logarithm finite for a position in which every search lapsed.
_EXPANSION_OFFSET = 0.5
_FOLD_COUNT = 5
_MIN_TRAINING_MOVE_COUNT = 5
_MIN_VARIANCE = 1e-12


def _count_expansions(
    config: SearchConfig, params: PyTree, key: Array, position: Any, threshold: Float[Array, ""]
) -> Int[Any, ""]:
    """Returns the number of expansions of a search whose `stability_threshold` is `threshold`."""
    params = {**params, "stability_threshold": threshold}
    return search_position(config, params, key, position).expansions


def _simulate_expansions(
    planner: Model, params: PyTree, moves: Trials, threshold: float, key: Array, samples: int
) -> Float[np.ndarray, " moves"]:
    """Returns the mean number of expansions in each position."""
    thresholds = np.full(len(moves), threshold, np.float32)
    counts = map_searches(_count_expansions, planner, params, moves, key, samples, thresholds)
    return counts.mean(axis=1)


def _predict_seconds(
    coefficients: pd.DataFrame, expansions: Float[np.ndarray, " moves"]
) -> Float[np.ndarray, " moves"]:
    """Returns the median response times, given a row of `coefficients` for each move."""
    intercept, slope = coefficients[["intercept", "slope"]].to_numpy().T
    return np.exp(intercept + slope * np.log(expansions + _EXPANSION_OFFSET))


@dataclasses.dataclass(frozen=True, eq=False)
class ResponseTimes:
    """The result of `fit_response_times`.

    Attributes:
        planner: The planner whose searches predict the times.
        stability_threshold: The threshold of maximum likelihood, for the whole study.
        profile: The `log_likelihood` of the log times at each `stability_threshold` that was tried.
        coefficients: For each `participant`, the `intercept` and the `slope` of log seconds on
            `log(expansions + 0.5)`, and the residual `std`.
        table: The columns of the moves, with the observed `seconds`, the mean `expansions` and the
            median `predicted_seconds`. The last two are held out: their `stability_threshold` and
            their coefficients were fitted without the move's `fold`.
    """

    planner: Model = dataclasses.field(repr=False)
    stability_threshold: float
    profile: pd.DataFrame = dataclasses.field(repr=False)
    coefficients: pd.DataFrame = dataclasses.field(repr=False)
    table: pd.DataFrame = dataclasses.field(repr=False)

    def predict_seconds(
        self, params: PyTree, moves: Trials, *, key: Array, samples: int = 20
    ) -> Float[np.ndarray, " moves"]:
        """Returns the median response time in seconds for each of `moves`.

        Args:
            params: The planner's parameters. Each may be one value or have one value per move.
            moves: Any moves by participants that are in `coefficients`.
            key: A JAX key.
            samples: The number of searches per position.
        """
        check_trials(moves)
        participants = build_label_frame(moves, ["participant"])
        rows = match_rows(self.coefficients[["participant"]], participants)
        expansions = _simulate_expansions(
            self.planner, params, moves, self.stability_threshold, key, samples
        )
        return _predict_seconds(self.coefficients.iloc[rows], expansions)


def _fit_regressions(
    expansions: Float[np.ndarray, " moves"],
    log_seconds: Float[np.ndarray, " moves"],
    participant: Int[np.ndarray, " moves"],
) -> pd.DataFrame:
    """Returns each participant's least-squares fit and its log likelihood, by participant code."""
    table = pd.DataFrame({"x": np.log(expansions + _EXPANSION_OFFSET), "y": log_seconds})
    groups = table.groupby(participant)
    means = groups.mean()
    x, y = (table - groups.transform("mean")).to_numpy().T
    moments = pd.DataFrame({"xx": x * x, "xy": x * y, "yy": y * y}).groupby(participant).mean()
    slope = (moments["xy"] / moments["xx"]).where(moments["xx"] > _MIN_VARIANCE, 0)
    variance = np.maximum(moments["yy"] - slope * moments["xy"], _MIN_VARIANCE)
    columns = {
        "intercept": means["y"] - slope * means["x"],
        "slope": slope,
        "std": np.sqrt(variance),
        "log_likelihood": -groups.size() * (np.log(2 * np.pi * variance) + 1) / 2,
    }
    return pd.DataFrame(columns)


def _get_seconds(moves: Trials, time_unit: str) -> Float[np.ndarray, " moves"]:
    """Returns the response times in seconds, with NaN for one that is missing or not positive."""
    check_trials(moves)
    if time_unit not in _SECONDS_PER_UNIT:
        raise InputError(f"time_unit must be 'ms' or 's', not {time_unit!r}.")
    times = moves.column("response_time")
    if times.dtype.kind not in "iuf":
        raise InputError(f"The column response_time must hold numbers, not {times[0]!r}.")
    is_timed = moves.scored & np.isfinite(times) & (times > 0)
    return np.where(is_timed, times.astype(float) * _SECONDS_PER_UNIT[time_unit], np.nan)


def _assign_folds(moves: Trials, is_timed: Bool[np.ndarray, " moves"]) -> Int[np.ndarray, " moves"]:
    """Returns the file's folds, or else folds of whole games, if each leaves enough to fit."""
    folds = moves.fold
    if (folds == NO_FOLD).any():
        game_ranks = pd.Series(moves.game).groupby(moves.participant).rank(method="dense")
        folds = game_ranks.to_numpy(int) % _FOLD_COUNT
    counts = pd.crosstab(moves.column("participant"), folds, is_timed, aggfunc="sum").fillna(0)
    training_counts = counts.sum(axis=1) - counts.max(axis=1)
    if training_counts.min() < _MIN_TRAINING_MOVE_COUNT:
        raise InputError(
            f"Participant {training_counts.idxmin()} has {training_counts.min():.0f} moves with a "
            f"positive response_time outside one of the folds, and needs "
            f"{_MIN_TRAINING_MOVE_COUNT}. Exclude that participant's moves."
        )
    return folds


def _check_thresholds(planner: Model, thresholds: Sequence[float]) -> None:
    """Raises `InputError` unless `planner` can search with each of `thresholds`."""
    if "stability_threshold" not in get_accepted_spec(resolve_planner(planner).planner.algorithm):
        raise InputError("The algorithm of planner has no stability_threshold to fit.")
    values = np.asarray(thresholds)
    is_numeric_list = values.ndim == 1 and values.size and values.dtype.kind in "iuf"
    if not is_numeric_list or not (values >= 1).all():
        raise InputError(f"thresholds must be a list of numbers from 1, not {thresholds!r}.")


def fit_response_times(
    planner: Model,
    params: PyTree,
    moves: Trials,
    *,
    time_unit: Literal["ms", "s"],
    key: Array,
    thresholds: Sequence[float] = THRESHOLDS,
    samples: int = 20,
) -> ResponseTimes:
    """Fits `stability_threshold`, and the relation between search effort and response time.

    A search stops once its best move has not changed for `stability_threshold` expansions. The log
    of a response time is normal, with a mean that is linear in `log(expansions + 0.5)`. The study
    has one threshold, and each participant has their own intercept, slope and variance.

    Args:
        planner: A model from `search.planner`, optionally after `fix`, `tie` or `vary`.
        params: The planner's parameters, as fitted to moves. Each may be one value or have one
            value per move.
        moves: The moves, with the column `response_time`. A move without a positive time gets a
            prediction, but is not fitted. Without folds in `moves`, five folds of games are used.
        time_unit: The unit of `response_time`, either `"ms"` or `"s"`.
        key: A JAX key.
        thresholds: The values of `stability_threshold` to try. With `math.inf`, only the budget
            and a solution end a search.
        samples: The number of searches per position and threshold.
    """
    _check_thresholds(planner, thresholds)
    seconds = _get_seconds(moves, time_unit)
    is_timed = ~np.isnan(seconds)
    folds = _assign_folds(moves, is_timed)
    expansions = np.stack(
        [_simulate_expansions(planner, params, moves, value, key, samples) for value in thresholds]
    )

    def fit_thresholds(rows: np.ndarray) -> tuple[list[float], int, pd.DataFrame]:
        """Returns each threshold's log likelihood, and the best one's index and coefficients."""
        fits = [
            _fit_regressions(counts[rows], np.log(seconds[rows]), moves.participant[rows])
            for counts in expansions
        ]
        log_likelihoods = [fitted.pop("log_likelihood").sum() for fitted in fits]
        best_index = int(np.argmax(log_likelihoods))
        return log_likelihoods, best_index, fits[best_index]

    column_names = ("stability_threshold", "expansions", "predicted_seconds")
    heldout = np.empty((len(column_names), len(moves)))
    for fold in np.unique(folds):
        is_heldout = folds == fold
        _, index, coefficients = fit_thresholds(is_timed & ~is_heldout)
        counts = expansions[index, is_heldout]
        predictions = _predict_seconds(coefficients.loc[moves.participant[is_heldout]], counts)
        heldout[:, is_heldout] = np.broadcast_arrays(thresholds[index], counts, predictions)

    log_likelihoods, index, coefficients = fit_thresholds(is_timed)
    labels = [moves.labels["participant"][code] for code in coefficients.index]
    coefficients.insert(0, "participant", labels)
    columns = dict(zip(column_names, heldout, strict=True))
    return ResponseTimes(
        planner=planner,
        stability_threshold=float(thresholds[index]),
        profile=pd.DataFrame(
            {"stability_threshold": thresholds, "log_likelihood": log_likelihoods}
        ),
        coefficients=coefficients.reset_index(drop=True),
        table=tabulate_moves(moves.replace(fold=folds), seconds=seconds, **columns),
    )
