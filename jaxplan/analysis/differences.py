"""The moves on which two models' predictions differ."""

from typing import Literal, get_args

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxplan.analysis.predictions import Prediction, get_common_moves
from jaxplan.analysis.statistics import compute_move_numbers
from jaxplan.core.errors import InputError, check_count
from jaxplan.inference.evaluation.comparison import compute_clustered_error, find_independent_units

ExampleKind = Literal["kl", "model_nll", "reference_right", "model_right"]


def compute_kl_divergence(
    model: Prediction, reference: Prediction, rows: slice | list[int] = slice(None)
) -> Float[np.ndarray, " rows"]:
    """Returns KL(reference || model) for the moves at `rows`, by default all of them."""
    log_ratios = reference.log_probs[rows] - model.log_probs[rows]
    return np.vecdot(reference.probabilities[rows], log_ratios)


def disagreements(model: Prediction, reference: Prediction) -> pd.DataFrame:
    """Returns a table that compares two predictions move by move.

    The columns are:

    - `participant`, `game`, `move_number` and the `move` that was played.
    - `position`: a code that is equal for equal boards.
    - `unit`: the cluster for standard errors, which is the participant, or the game if there is
      only one participant.
    - `model_move` and `reference_move`: the most probable square under each prediction.
    - `model_nll` and `reference_nll`: the negative log-likelihood of the move.
    - `difference`: the reference's log-likelihood minus the model's.
    - `kl`: the divergence KL(reference || model).

    Args:
        model: The predictions of the model under study.
        reference: The predictions of another model for the same moves.

    Returns:
        A table with a row for each move, indexed by the move's index in the predictions.
    """
    moves = get_common_moves([model, reference])
    _, position = np.unique(moves.observation.board, axis=0, return_inverse=True)
    _, unit = find_independent_units(moves)
    columns = {
        "participant": moves.column("participant"),
        "game": moves.column("game"),
        "move_number": compute_move_numbers(moves),
        "move": moves.action,
        "position": position,
        "unit": unit,
    }
    for role, prediction in {"model": model, "reference": reference}.items():
        columns[f"{role}_move"] = prediction.probabilities.argmax(axis=1)
        # Negation would give -0.0 for a move with probability 1.
        columns[f"{role}_nll"] = 0 - prediction.likelihood.value
    columns["difference"] = reference.likelihood.value - model.likelihood.value
    columns["kl"] = compute_kl_divergence(model, reference)
    return pd.DataFrame(columns)


def mean_difference(table: pd.DataFrame) -> tuple[float, float]:
    """Returns the mean log-likelihood difference between two models, and its standard error.

    Args:
        table: The result of `disagreements`. The standard error is clustered by its column `unit`.
    """
    difference = table["difference"].to_numpy()
    return float(difference.mean()), compute_clustered_error(difference, table["unit"].to_numpy())


def examples(table: pd.DataFrame, kind: ExampleKind = "kl", count: int = 4) -> pd.DataFrame:
    """Returns the top rows of `disagreements` by one criterion, with no board repeated.

    Args:
        table: The result of `disagreements`.
        kind: The criterion. `"kl"` selects the largest divergences, and `"model_nll"` the moves
            that are least probable under the model. `"reference_right"` and `"model_right"` select
            the largest differences among the moves that only that model predicted correctly.
        count: The maximum number of rows to return.
    """
    if kind not in get_args(ExampleKind):
        raise InputError(f"kind must be one of {', '.join(get_args(ExampleKind))}, not {kind!r}.")
    check_count("count", count)
    if kind.endswith("_right"):
        role = kind.removesuffix("_right")
        predictions_differ = table["model_move"] != table["reference_move"]
        is_correct = table[f"{role}_move"] == table["move"]
        table = table[predictions_differ & is_correct]
        table = table.sort_values("difference", ascending=role == "model")
    else:
        table = table.sort_values(kind, ascending=False)
    return table.drop_duplicates("position").head(count)
