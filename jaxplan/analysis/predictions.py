"""A model's predictions for held-out moves, which are the input of every analysis of moves."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
import pandas as pd
from jax import Array
from jaxtyping import Float

from jaxplan.analysis.probabilities import compute_probabilities
from jaxplan.board import SQUARES, Position, to_bitboards
from jaxplan.core.components import ActionTable, Learning, Training
from jaxplan.core.errors import InputError, check_count
from jaxplan.core.model import Model, check_is_model
from jaxplan.core.trials import Trials, check_trials
from jaxplan.inference.fitting import REPEATS
from jaxplan.inference.likelihood.scoring import Likelihood, log_likelihood, log_probs, score_table
from jaxplan.inference.partitions import NO_FIT
from jaxplan.inference.results import CrossValidation, Fit
from jaxplan.runtime.pytrees import PyTree, take_rows

# The default number of simulated moves per position.
SAMPLES = 200


@dataclasses.dataclass(frozen=True, eq=False)
class Prediction:
    """One model's predictions for a set of held-out moves, all of which are scored.

    Attributes:
        name: The model's name in tables and legends.
        moves: The moves that were predicted.
        probabilities: The probability of each square. For a simulator, these are the frequencies
            of its draws, mixed with its lapse distribution, or its surrogate's probabilities if
            `likelihood` shows that those are more accurate.
        likelihood: The log-likelihood of each move. For a simulator, this is the unbiased estimate
            from inverse binomial sampling.
    """

    name: str
    moves: Trials
    probabilities: Float[np.ndarray, "moves 36"] = dataclasses.field(repr=False)
    likelihood: Likelihood = dataclasses.field(repr=False)

    @property
    def hits(self) -> Float[np.ndarray, " moves"]:
        """1 where the most probable move was played, or 1/k if it is one of k tied moves."""
        is_maximum = self.probabilities == self.probabilities.max(axis=1, keepdims=True)
        return is_maximum[np.arange(len(is_maximum)), self.moves.action] / is_maximum.sum(axis=1)

    @functools.cached_property
    def log_probs(self) -> Float[np.ndarray, "moves 36"]:
        """The logarithm of `probabilities`, clipped so that it is finite where they are 0."""
        return np.log(np.maximum(self.probabilities, np.finfo(np.float32).tiny))


def check_moves(moves: Trials) -> None:
    """Raises `InputError` unless `moves` are trials of four-in-a-row."""
    check_trials(moves)
    if not isinstance(moves.observation, Position):
        raise InputError(
            "This analysis is for four-in-a-row, and these trials are not moves: their observation "
            f"is of type {type(moves.observation).__name__}, not Position."
        )


def _get_identifying_columns(moves: Trials) -> list[np.ndarray | np.generic]:
    """Returns per-move columns that together identify a move in any subset of its file."""
    black, white = to_bitboards(moves.observation.board)
    return [moves.column("participant"), moves.column("game"), black, white, moves.action]


def get_common_moves(predictions: Sequence[Prediction]) -> Trials:
    """Returns the moves of `predictions`, which must have equal moves and distinct names."""
    if not predictions or not all(isinstance(item, Prediction) for item in predictions):
        type_names = [type(item).__name__ for item in predictions]
        raise InputError(
            "Expected one or more predictions from analysis.held_out or analysis.predict, not "
            f"{type_names}."
        )
    first, *others = predictions
    for other in others:
        columns = _get_identifying_columns(other.moves)
        expected_columns = _get_identifying_columns(first.moves)
        if not all(np.array_equal(*pair) for pair in zip(columns, expected_columns, strict=True)):
            raise InputError(f"'{other.name}' and '{first.name}' predict different moves.")
    names = [prediction.name for prediction in predictions]
    if len(set(names)) < len(names):
        raise InputError(f"Each prediction must have a unique name, but the names are {names}.")
    return first.moves


def _make_prediction(
    name: str, moves: Trials, probabilities: Float[np.ndarray, "moves 36"], likelihood: Likelihood
) -> Prediction:
    """Returns a `Prediction` of the moves that `likelihood` scores."""
    return Prediction(str(name), *take_rows((moves, probabilities, likelihood), likelihood.scored))


def predict(
    name: str,
    model: Model,
    params: PyTree,
    moves: Trials,
    *,
    key: Array | None = None,
    samples: int = SAMPLES,
    repeats: int = REPEATS,
) -> Prediction:
    """Returns a model's predictions under parameters that were obtained without `moves`.

    Args:
        name: The model's name in tables and legends.
        model: A model of four-in-a-row.
        params: The model's parameters, which must not have been fitted to `moves`.
        moves: The moves to predict.
        key: A JAX random key, which is required if `model` is a simulator.
        samples: The number of moves that a simulator draws in each position.
        repeats: The number of inverse binomial sampling repeats per move, for a simulator.
    """
    check_moves(moves)
    check_count("samples", samples)
    check_is_model(model)
    if model.supports(ActionTable):
        table = log_probs(model, params, moves)
        return _make_prediction(name, moves, np.exp(table, dtype=float), score_table(table, moves))
    likelihood = log_likelihood(model, params, moves, key=key, repeats=repeats)
    probabilities = compute_probabilities(model, params, moves, likelihood, key, samples)
    return _make_prediction(name, moves, probabilities, likelihood)


def _check_not_fitted(moves: Trials, fitted_moves: Trials) -> None:
    """Raises `InputError` if a scored move of `moves` is also scored in `fitted_moves`."""
    fitted_ids = pd.MultiIndex.from_arrays(
        _get_identifying_columns(fitted_moves[fitted_moves.scored])
    )
    move_ids = pd.MultiIndex.from_arrays(_get_identifying_columns(moves[moves.scored]))
    overlap_count = move_ids.isin(fitted_ids).sum()
    if overlap_count:
        raise InputError(
            f"{overlap_count:,} of these moves were fitted, so they are not held out. "
            "If they are from other games with the same ids, use analysis.predict."
        )


def _predict_held_out_folds(
    name: str, result: CrossValidation | Fit, key: Array | None, sample_count: int
) -> Prediction:
    """Predicts each move of a cross-validation with the fit that held it out."""
    if result.likelihood is None:
        raise InputError(f"'{name}' was not scored. Cross-validate it with repeats above 0.")
    model = result.model
    moves = result.trials
    is_learner = model.supports(Learning)
    is_scored = result.likelihood.scored & (result.owner != NO_FIT)
    probabilities = np.zeros((len(moves), SQUARES))

    if not (is_learner or model.supports(Training)):
        params = take_rows(result.params, result.owner[is_scored])
        likelihood = take_rows(result.likelihood, is_scored)
        probabilities[is_scored] = compute_probabilities(
            model, params, moves[is_scored], likelihood, key, sample_count
        )
        return _make_prediction(name, moves, probabilities, result.likelihood)

    # These models take one call per fit: a network's weights are too large to copy for each move,
    # and a learner must replay whole games.
    for fit_index in np.unique(result.owner[is_scored]):
        target_mask = is_scored & (result.owner == fit_index)
        input_mask = np.isin(moves.game, moves.game[target_mask]) if is_learner else target_mask
        params = take_rows(result.params, fit_index)
        likelihood = take_rows(result.likelihood._replace(scored=target_mask), input_mask)
        predicted = compute_probabilities(
            model, params, moves[input_mask], likelihood, key, sample_count
        )
        probabilities[target_mask] = predicted[target_mask[input_mask]]
    return _make_prediction(name, moves, probabilities, result.likelihood)


def held_out(
    name: str,
    result: CrossValidation | Fit,
    moves: Trials | None = None,
    *,
    key: Array | None = None,
    samples: int = SAMPLES,
    repeats: int = REPEATS,
) -> Prediction:
    """Returns the held-out predictions of a cross-validation, or of a fit for new moves.

    Args:
        name: The model's name in tables and legends.
        result: The result of `cross_validate`, or the result of `fit` if `moves` is passed.
        moves: The moves to predict with the result of `fit`. None of them may have been fitted.
        key: A JAX random key, which is required if the model is a simulator.
        samples: The number of moves that a simulator draws in each position.
        repeats: The number of inverse binomial sampling repeats per move. It does not apply to a
            cross-validation, whose likelihood is reused.

    Raises:
        InputError: If any of `moves` was fitted, or the cross-validation was not scored.
    """
    if not isinstance(result, Fit if moves is not None else CrossValidation):
        raise InputError(
            "Pass the result of cross_validate, or the result of fit and some other moves. "
            f"Here result is of type {type(result).__name__}, and moves is "
            f"{'None' if moves is None else 'not None'}."
        )
    check_moves(result.trials)
    check_count("samples", samples)
    if moves is not None and isinstance(result, Fit):
        check_moves(moves)
        _check_not_fitted(moves, result.trials)
        params = result.params_for(moves) if result.by else result.params
        return predict(name, result.model, params, moves, key=key, samples=samples, repeats=repeats)
    return _predict_held_out_folds(name, result, key, samples)
