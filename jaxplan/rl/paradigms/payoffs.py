"""Building a `Design` from the payoffs that a study has recorded."""

import dataclasses
from collections.abc import Callable, Collection, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from jaxplan.core.errors import InputError
from jaxplan.core.task import Design
from jaxplan.core.trials import Labels, Trials, factorize_labels
from jaxplan.runtime.pytrees import PyTree, take_rows


def draw_fixed_reward(
    rewards: Float[Array, " actions"], key: Array, action: Array, choice_count: Array
) -> Float[Array, ""]:
    """Returns the reward that was scheduled for `action`."""
    return rewards[action]


def draw_binary_reward(
    probabilities: Float[Array, " actions"], key: Array, action: Array, choice_count: Array
) -> Float[Array, ""]:
    """Returns 1 with the probability that was scheduled for `action`, and otherwise 0."""
    return jax.random.bernoulli(key, probabilities[action]).astype(float)


class OutcomePools:
    """Recorded outcomes, divided into pools from which a simulation resamples them."""

    def __init__(
        self, pool_index: Int[np.ndarray, " outcomes"], outcomes: PyTree, pool_count: int
    ) -> None:
        self.sizes = np.bincount(pool_index, minlength=pool_count)
        self._offsets = np.cumsum(self.sizes) - self.sizes
        self._outcomes = take_rows(outcomes, np.argsort(pool_index, kind="stable"))

    def draw(self, key: Array, pool_index: Int[Array, ""]) -> PyTree:
        """Returns a random outcome of one pool, which must not be empty."""
        size = jnp.asarray(self.sizes)[pool_index]
        offset = jnp.minimum((jax.random.uniform(key) * size).astype(int), size - 1)
        index = jnp.asarray(self._offsets)[pool_index] + offset
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, float)[index], self._outcomes)


def get_payoff_columns(trials: Trials, names: Sequence[str]) -> Float[np.ndarray, "trials columns"]:
    """Returns the columns `names`, which must be numbers on every trial with an outcome."""
    for name in names:
        if name not in trials.columns or name in trials.labels:
            raise InputError(
                f"Simulating this design needs the numeric columns {', '.join(names)}, and the "
                f"trials have no such column '{name}'."
            )
    payoffs = np.stack([trials.columns[name] for name in names], axis=1).astype(float)
    is_missing = ~np.isfinite(payoffs) & trials.teach[:, None]
    if is_missing.any():
        trial_index, column_index = np.argwhere(is_missing)[0].tolist()
        raise InputError(f"'{names[column_index]}' is missing on trial {trial_index}.")
    return np.nan_to_num(payoffs)


def check_probabilities(probabilities: np.ndarray, names: Sequence[str]) -> None:
    """Raises `InputError` unless the values of the columns `names` are from 0 to 1."""
    invalid_values = probabilities[(probabilities < 0) | (probabilities > 1)]
    if invalid_values.size:
        raise InputError(f"{', '.join(names)} must be from 0 to 1, not {invalid_values[0]:g}.")


def _is_constant_in_blocks(trials: Trials, name: str) -> bool:
    codes, _ = factorize_labels(trials.columns[name])
    _, first_trial_index, block_index = np.unique(
        trials.block, return_index=True, return_inverse=True
    )
    return bool((codes == codes[first_trial_index][block_index]).all())


def make_design(
    trials: Trials,
    schedule_columns: Collection[str],
    payoffs: PyTree,
    draw_outcome: Callable[..., Any],
    action_count: int,
) -> Design:
    """Returns a `Design` whose trials have no column that may describe the recorded responses.

    They keep `schedule_columns`, the trial numbers, and any column that is constant in each block.
    """
    removed_names = [
        name
        for name in trials.columns
        if name not in schedule_columns
        and name.lower() != "trial"
        and (name.lower() == "rt" or not _is_constant_in_blocks(trials, name))
    ]
    schedule = dataclasses.replace(
        trials,
        columns={
            name: trials.columns[name] for name in trials.columns if name not in removed_names
        },
        labels=Labels({name: trials.labels[name] for name in trials.labels.keys() - removed_names}),
        structured_response=None,
    )
    return Design(schedule, payoffs, draw_outcome, action_count)


def make_resampling_design(
    trials: Trials, schedule_columns: Collection[str], stimulus: Int[np.ndarray, " trials"]
) -> Design:
    """Returns a `Design` that resamples all participants' outcomes of each stimulus and action."""
    action_count = len(trials.options)
    pool_index = (stimulus * action_count + trials.action)[trials.teach]
    pool_count = (stimulus.max() + 1) * action_count
    pools = OutcomePools(pool_index, take_rows(trials.outcome, trials.teach), pool_count)
    offered = trials.observation.offered
    is_unknown = (pools.sizes.reshape(-1, action_count)[stimulus] == 0) & trials.teach[:, None]
    if offered is not None:
        is_unknown &= offered
    if is_unknown.any():
        trial_index, action = np.argwhere(is_unknown)[0]
        raise InputError(
            f"Option {trials.options[action]}, which trial {trial_index} offers, has no recorded "
            "outcome for that stimulus, so its payoffs are unknown."
        )

    def draw_outcome(stimulus: Array, key: Array, action: Array, choice_count: Array) -> PyTree:
        return pools.draw(key, stimulus * action_count + action)

    return make_design(trials, schedule_columns, stimulus, draw_outcome, action_count)
