"""Predicting response times, choices and evaluations from fits to moves."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy import optimize, special

import jaxplan
from experiments.expertise.study import make_positions
from jaxplan import search

# The paper analyses the times of moves on boards with this many pieces.
TIMED_PIECE_COUNTS = range(6, 31)
PUBLISHED_STABILITY_THRESHOLD = 50
LINK_FOLD_COUNT = 10
# The scale of the heuristic values in the published rating.
VALUE_SCALE = 20


def get_params(table: pd.DataFrame) -> dict[str, Any]:
    """Returns the columns of `table` that are parameters of the planner."""
    return {name: table[name].to_numpy() for name in search.planner().spec}


def predict_times(
    moves: jaxplan.Trials, move_params: pd.DataFrame, key: jax.Array, samples: int, **options: Any
) -> pd.DataFrame:
    """Returns the table of held-out response times, given a row of parameters for each move."""
    is_timed = np.isin(np.count_nonzero(moves.observation.board, axis=1), TIMED_PIECE_COUNTS)
    return search.fit_response_times(
        search.planner(),
        get_params(move_params[is_timed]),
        moves[is_timed],
        time_unit="ms",
        key=key,
        samples=samples,
        **options,
    ).table


def simulate_choices(table: pd.DataFrame, key: jax.Array, samples: int) -> np.ndarray:
    """Returns the probability of option 1 for each row of `table`, which has the parameters."""
    inputs = search.planner(), get_params(table), make_positions(table)
    return search.predict_choices(*inputs, table[["option1", "option2"]], key=key, samples=samples)


def simulate_evaluations(table: pd.DataFrame, key: jax.Array, samples: int) -> np.ndarray:
    """Returns the mean rating for each row of `table`, which has the parameters."""
    inputs = search.planner(), get_params(table), make_positions(table)
    return search.predict_evaluations(*inputs, key=key, samples=samples)


def pool_fits(
    simulate: Callable[[pd.DataFrame, jax.Array, int], np.ndarray],
    trials: pd.DataFrame,
    fits: pd.DataFrame,
    key: jax.Array,
    samples: int,
) -> pd.Series:
    """Returns each trial's prediction, with `samples` divided among its participant's `fits`."""
    params = fits[["participant", *search.planner().spec]]
    table = trials.reset_index(names="trial").merge(params, on="participant")
    samples_per_fit = max(samples * len(trials) // len(table), 1)
    return pd.Series(simulate(table, key, samples_per_fit)).groupby(table["trial"]).mean()


def cross_validate_link(
    trials: pd.DataFrame,
    predictors: np.ndarray,
    response: np.ndarray,
    fit_weights: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> np.ndarray:
    """Returns each trial's linear predictor, with weights that were fitted to other positions.

    Everyone saw the same positions, so folds of trials or participants would leak their responses.
    """
    folds = trials.groupby(["black", "white"]).ngroup().to_numpy() % LINK_FOLD_COUNT
    predictions = np.empty(len(trials))
    for fold in np.unique(folds):
        weights = fit_weights(predictors[folds != fold], response[folds != fold])
        predictions[folds == fold] = predictors[folds == fold] @ weights
    return predictions


def fit_logistic_weights(predictors: np.ndarray, is_first: np.ndarray) -> np.ndarray:
    """Returns the maximum likelihood weights of a logistic regression without an intercept."""
    signed_predictors = np.where(is_first[:, None], predictors, -predictors)
    return optimize.minimize(
        lambda weights: -special.log_expit(signed_predictors @ weights).sum(),
        np.zeros(predictors.shape[1]),
    ).x


def link_choices(choices: pd.DataFrame, fitted: jaxplan.Fit, samples: int) -> np.ndarray:
    """Returns P(option 1) from its search `prediction`, the gains, and the odds in free play."""
    positions = make_positions(choices)
    params = fitted.params_for(positions)
    assert fitted.model.surrogate
    square_scores = [
        jax.vmap(search.move_gains)(params, positions.observation.board),
        jaxplan.log_probs(fitted.model.surrogate, params, positions),
    ]
    options = choices[["option1", "option2"]].to_numpy()
    differences = np.take_along_axis(np.array(square_scores, float), options[None], 2) @ [1, -1]
    # Half a draw for each option keeps the log odds finite.
    search_log_odds = special.logit((choices["prediction"] * samples + 0.5) / (samples + 1))
    predictors = np.column_stack([search_log_odds, *differences])
    is_first = (choices["move"] == choices["option1"]).to_numpy()
    return special.expit(cross_validate_link(choices, predictors, is_first, fit_logistic_weights))


def link_evaluations(evaluations: pd.DataFrame, fitted: jaxplan.Fit) -> np.ndarray:
    """Returns the rating from its search `prediction`, and two values of the board without search.

    One value has the fitted `passive_scale`. The other weighs both players' features equally.
    """
    positions = make_positions(evaluations)
    params = fitted.params_for(positions)
    symmetric_params = params | {"passive_scale": np.ones(len(positions), np.float32)}
    values = np.array(
        [
            jax.vmap(search.board_value)(variant, positions.observation.board)
            for variant in (params, symmetric_params)
        ]
    )
    columns = [np.ones(len(positions)), evaluations["prediction"], *np.tanh(values / VALUE_SCALE)]
    return cross_validate_link(
        evaluations,
        np.column_stack(columns),
        evaluations["rating"].to_numpy(),
        lambda predictors, ratings: np.linalg.lstsq(predictors, ratings)[0],
    )
