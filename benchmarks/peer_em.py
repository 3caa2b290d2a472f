"""Fits the two-step model `hybrid+choice` with em-jax, in the peer's Python, for `task_speed`.

Prints, as JSON, the CPU seconds of the fit including compilation, and the population's medians.
"""

import json
import sys
import time
from typing import Any

import jax
import jax.numpy as jnp
import pandas as pd
import pyem

_NAMES = ("beta", "alpha", "lambda", "w", "stick_choice")


def _decode_params(coordinates: Any) -> tuple[Any, ...]:
    return 20 * jax.nn.sigmoid(coordinates[0]), *jax.nn.sigmoid(coordinates[1:4]), coordinates[4]


@pyem.scan_likelihood
def _build_likelihood(coordinates: Any) -> tuple[Any, Any]:
    """Returns the initial state and the step of one trial, as em-jax defines a model."""
    beta, alpha, trace, weight, stickiness = _decode_params(coordinates)

    def score_trial(state: Any, *columns: Any) -> tuple[Any, Any]:
        first_values, second_values, previous_choice, evidence = state
        # em-jax numbers choices from 1.
        choice1, state2, choice2, reward = (column - 1 for column in columns)
        transition = 0.5 + 0.2 * jnp.sign(evidence)
        state_values = second_values.max(axis=1)
        model_based = transition * state_values + (1 - transition) * state_values[::-1]
        utilities = (
            weight * model_based + (1 - weight) * first_values + stickiness * previous_choice
        )
        log_prob = jax.nn.log_softmax(beta * utilities)[choice1]
        log_prob += jax.nn.log_softmax(beta * second_values[state2])[choice2]
        first_error = second_values[state2, choice2] - first_values[choice1]
        second_error = reward - second_values[state2, choice2]
        next_state = (
            first_values.at[choice1].add(alpha * (first_error + trace * second_error)),
            second_values.at[state2, choice2].add(alpha * second_error),
            jax.nn.one_hot(choice1, 2),
            evidence + jnp.where(state2 == choice1, 1, -1),
        )
        return next_state, log_prob

    return (jnp.zeros(2), jnp.zeros((2, 2)), jnp.zeros(2), jnp.zeros(())), score_trial


def main(path: str) -> None:
    """Fits the file `path` with a full covariance, and otherwise with em-jax's defaults."""
    jax.config.update("jax_enable_x64", True)
    columns = ["choice1", "state2", "choice2", "reward"]
    table = pd.read_csv(path).dropna(subset="reward")
    table[columns] = table[columns].astype(int) + 1
    start_time = time.process_time()
    predictors = jnp.ones(table["participant"].nunique())
    model = pyem.EMModel(
        table, predictors, columns, "participant", likfun=_build_likelihood, nparam=len(_NAMES)
    )
    start = jnp.array([-1.5, 0, 0, 0, 0])
    fitted = pyem.em_fit(model, start, jnp.ones(len(_NAMES)), full=True, quiet=0)
    medians = dict(zip(_NAMES, map(float, _decode_params(fitted.betas[0])), strict=True))
    print(json.dumps({"seconds": time.process_time() - start_time, "medians": medians}))


if __name__ == "__main__":
    main(sys.argv[1])
