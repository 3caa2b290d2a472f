"""The observations and outcomes of learning tasks."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float

from jaxplan.core.errors import InputError


class Cue(NamedTuple):
    """What a learner observes before a choice.

    Attributes:
        stimulus: The index of the stimulus that is shown, from 0.
        condition: The index of the condition, which `Trials.with_condition` sets.
        offered: The boolean mask of the options that can be chosen. `None` offers all of them.
        known_as: The participant's index in a network's list of participants, or -1.
    """

    stimulus: ArrayLike
    condition: ArrayLike | None = None
    offered: ArrayLike | None = None
    known_as: ArrayLike | None = None


class Feedback(NamedTuple):
    """An outcome with a reward and a punishment, which may occur together.

    Where they never coincide, one signed number serves as well.

    Attributes:
        reward: The size of the reward.
        punishment: The size of the punishment. A larger value is worse.
    """

    reward: ArrayLike
    punishment: ArrayLike


class FullFeedback(NamedTuple):
    """An outcome that also shows what some of the options that were not chosen would have paid.

    Attributes:
        reward: The reward of the chosen option.
        rewards: The reward of each option, which is arbitrary where it is not shown.
        is_shown: The mask of the options whose rewards are shown, including the chosen one.
    """

    reward: ArrayLike
    rewards: ArrayLike
    is_shown: ArrayLike


def compute_net_reward(outcome: Any) -> Float[Array, ""]:
    """Returns an outcome as one number. For a `Feedback`, that is reward minus punishment."""
    if isinstance(outcome, FullFeedback):
        return compute_net_reward(outcome.reward)
    if isinstance(outcome, Feedback):
        return compute_net_reward(outcome.reward) - compute_net_reward(outcome.punishment)
    if getattr(outcome, "shape", None) != () and not isinstance(outcome, int | float):
        raise InputError("This learner needs the outcome of each trial, as one number.")
    return jnp.asarray(outcome, float)


def as_feedback(outcome: Any) -> Feedback:
    """Returns an outcome as a `Feedback`, in which a negative number is a punishment."""
    if isinstance(outcome, Feedback):
        return outcome
    net_reward = compute_net_reward(outcome)
    return Feedback(jnp.maximum(net_reward, 0), jnp.maximum(-net_reward, 0))


def get_stimulus(cue: Cue | None) -> Any:
    """Returns the index of the stimulus, which is 0 where a task has no cues."""
    return 0 if cue is None else cue.stimulus


def get_offered(cue: Cue | None) -> Any:
    """Returns the mask of offered options, or `None` if all are always offered."""
    return getattr(cue, "offered", None)


def get_legal_options(option_count: int, cue: Cue | None) -> Bool[Array, " options"]:
    """Returns the mask of the options that can be chosen on one trial."""
    offered = get_offered(cue)
    return jnp.ones(option_count, bool) if offered is None else jnp.asarray(offered)


def _check_offered(offered: np.ndarray, option_count: int) -> None:
    if offered.dtype != bool or offered.ndim == 0:
        raise InputError("Cue.offered must be a boolean mask with one entry per option.")
    if offered.shape[-1] != option_count:
        raise InputError(
            f"The trials offer options from a set of {offered.shape[-1]}, and the model has "
            f"{option_count}. Create the model with options={offered.shape[-1]}."
        )
    if not offered.any(axis=-1).all():
        raise InputError("Cue.offered must be true for at least one option on every trial.")


def check_cues(cues: Any, states: int, option_count: int) -> None:
    """Raises `InputError` unless `cues`, with any batch axes, match a model of this size."""
    if cues is None:
        return
    if not isinstance(cues, Cue):
        raise InputError("This model is for a learning task, and observes an rl.Cue.")
    if cues.offered is not None:
        _check_offered(np.asarray(cues.offered), option_count)
    stimuli = np.asarray(cues.stimulus)
    if stimuli.dtype.kind not in "iu" or stimuli.min() < 0 or stimuli.max() >= states:
        raise InputError(
            f"With states={states}, stimuli must be from 0 to {states - 1}, and these go from "
            f"{stimuli.min()} to {stimuli.max()}. Give the model more states, or read no stimulus."
        )
