"""Bandit tasks."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int, PRNGKeyArray
from numpy.typing import ArrayLike

from jaxplan.core.errors import InputError, check_count
from jaxplan.core.signals import Cue
from jaxplan.core.task import Task
from jaxplan.rl.factories import check_table_size, memoize_factory


class _BanditState(NamedTuple):
    """The current cue and trial of a Bernoulli bandit."""

    cue: Cue
    trial_index: Int[Array, ""]


def bandit(probabilities: ArrayLike, trials: int) -> Task:
    """Returns a Bernoulli bandit, in which each choice gives a reward of 1 or 0.

    Args:
        probabilities: The reward probabilities, with shape `[options]`. With shape
            `[states, options]`, the task shows a random stimulus on each trial.
        trials: The number of trials in a block.
    """
    return reversing_bandit(probabilities, trials, every=trials)


@memoize_factory
def reversing_bandit(probabilities: ArrayLike, trials: int, every: int) -> Task:
    """Returns a Bernoulli bandit whose reward probabilities rotate among the options.

    Args:
        probabilities: The initial reward probabilities, with shape `[options]` or
            `[states, options]`, as in `bandit`.
        trials: The number of trials in a block.
        every: The number of trials after which each probability shifts to the next option.
    """
    check_count("trials", trials)
    check_count("every", every)
    probability_table = np.atleast_2d(np.array(probabilities, float))
    is_in_range = (probability_table >= 0) & (probability_table <= 1)
    if probability_table.ndim != 2 or not probability_table.size or not is_in_range.all():
        raise InputError(
            "probabilities must have shape [options] or [states, options] and values from 0 to 1, "
            f"not {probabilities!r}."
        )
    stimulus_count, option_count = probability_table.shape

    def sample_cue(key: PRNGKeyArray) -> Cue:
        return Cue(jax.random.randint(key, (), 0, stimulus_count))

    def reset_task(key: PRNGKeyArray, participant: ArrayLike) -> _BanditState:
        return _BanditState(sample_cue(key), trial_index=jnp.int32(0))

    def get_cue(state: _BanditState) -> Cue:
        return state.cue

    def step_task(
        state: _BanditState, key: PRNGKeyArray, action: Int[Array, ""]
    ) -> tuple[_BanditState, Float[Array, ""], Bool[Array, ""]]:
        reward_key, cue_key = jax.random.split(key)
        reversal_count = state.trial_index // every
        column_index = (action - reversal_count) % option_count
        probability = jnp.asarray(probability_table)[state.cue.stimulus, column_index]
        reward = jax.random.bernoulli(reward_key, probability).astype(float)
        next_state = _BanditState(sample_cue(cue_key), state.trial_index + 1)
        return next_state, reward, jnp.array(False)

    return Task(reset_task, get_cue, step_task, length=trials, actions=option_count)


@memoize_factory
def drifting_bandit(
    options: int, trials: int, *, spread: float = 1.0, drift: float = 0.2, noise: float = 0.5
) -> Task:
    """Returns a Gaussian bandit whose mean rewards follow independent random walks.

    Args:
        options: The number of options to choose from.
        trials: The number of trials in a block.
        spread: The standard deviation of the initial means around 0.
        drift: The standard deviation of each mean's step after a trial. With 0, the task is
            stationary.
        noise: The standard deviation of a reward around its option's mean.
    """
    check_table_size(options, stimulus_count=1)
    check_count("trials", trials)
    for name, std in {"spread": spread, "drift": drift, "noise": noise}.items():
        if not 0 <= std < math.inf:
            raise InputError(f"{name} must be a finite standard deviation of 0 or more, not {std}.")

    def reset_task(key: PRNGKeyArray, participant: ArrayLike) -> Float[Array, " options"]:
        return spread * jax.random.normal(key, (options,))

    def get_cue(means: Float[Array, " options"]) -> Cue:
        return Cue(jnp.int32(0))

    def step_task(
        means: Float[Array, " options"], key: PRNGKeyArray, action: Int[Array, ""]
    ) -> tuple[Float[Array, " options"], Float[Array, ""], Bool[Array, ""]]:
        normal_samples = jax.random.normal(key, (options + 1,))
        next_means = means + drift * normal_samples[1:]
        reward = means[action] + noise * normal_samples[0]
        return next_means, reward, jnp.array(False)

    return Task(reset_task, get_cue, step_task, length=trials, actions=options)
