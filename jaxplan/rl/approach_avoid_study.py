"""The approach-avoid task of Liquin and Gopnik (2022), and its models.

The stimuli are toy blocks, and a stimulus is an index into `BLOCKS`: bit 1 is the colour, and bit 0
the pattern. Action 0 avoids the block, and action 1 approaches it.
"""

import itertools
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int, PRNGKeyArray, Shaped
from numpy.typing import ArrayLike

from jaxplan.core.combinators.parameters import with_bounds
from jaxplan.core.errors import InputError
from jaxplan.core.model import NO_ACTION, Model
from jaxplan.core.signals import Cue
from jaxplan.core.task import Task
from jaxplan.core.trials import Trials, check_trials
from jaxplan.rl.bayesian_rules import bayesian_rule
from jaxplan.rl.choice_rules import softmax
from jaxplan.rl.delta_rules import delta_rule
from jaxplan.rl.factories import memoize_factory
from jaxplan.rl.learners import learner
from jaxplan.rl.parts import Bonus, Rule
from jaxplan.runtime.pytrees import flatten_by_name

BLOCKS = ("BP", "BS", "WP", "WS")
DIMENSIONS = {"colour": 2, "pattern": 2}
BAD_REWARD = -2.0
GOOD_REWARD = 1.0
# Each set of trials shows every block once.
SET_COUNT = 4
TRIAL_COUNT = SET_COUNT * len(BLOCKS)
# The first two trials show a good block and then the bad one. Models learn from them, but the
# likelihood excludes them.
OPENING_TRIAL_COUNT = 2
_BAD_BLOCK_TRIAL_INDEX = 1


class StudyModel(NamedTuple):
    """A delta rule of Hung, Yiu and Gopnik (2022).

    Attributes:
        has_features: Whether it learns a value for each feature instead of each block.
        rates: The `rates` argument of `delta_rule`.
    """

    has_features: bool
    rates: tuple[str, ...]


STUDY_MODELS = {
    "RL": StudyModel(has_features=False, rates=()),
    "RL2a": StudyModel(has_features=False, rates=("sign",)),
    "RL-2D": StudyModel(has_features=True, rates=()),
    "RL2a-2D": StudyModel(has_features=True, rates=("sign",)),
    "RL-2D2a": StudyModel(has_features=True, rates=("dimension",)),
    "RL2a-2D2a": StudyModel(has_features=True, rates=("sign", "dimension")),
}


class _TaskState(NamedTuple):
    """One participant's stimulus sequence, forced opening actions and current trial."""

    schedule: Int[Array, " trials"]
    opening_actions: Int[Array, " opening_trials"]
    trial_index: Int[Array, ""]


def _sample_schedule(key: PRNGKeyArray) -> Int[Array, " trials"]:
    """Samples a stimulus sequence. The bad block is second, and the first is its opposite."""
    permutations = jnp.array(list(itertools.permutations(range(len(BLOCKS)))))
    # One integer orders each set, and the last selects the bad block.
    random_integers = jax.random.randint(key, (SET_COUNT + 1,), 0, len(permutations))
    # A difference mask has a bit set for each feature in which a block differs from the bad one.
    # The first set starts with 0b11 and 0b00, and continues with 0b01 and 0b10 in random order.
    third_mask = 1 + random_integers[0] % 2
    later_masks = permutations[random_integers[1:SET_COUNT]].ravel()
    difference_masks = jnp.r_[0b11, 0b00, third_mask, 0b11 - third_mask, later_masks]
    bad_block = random_integers[SET_COUNT] % len(BLOCKS)
    return difference_masks ^ bad_block


def reshape_by_participant(
    trials: Trials, values: ArrayLike
) -> Shaped[np.ndarray, "participants trials"]:
    """Reshapes the per-trial `values` to one row per participant.

    Raises:
        InputError: If `trials` does not consist of complete runs of the approach-avoid task.
    """
    check_trials(trials)
    start_indices = np.flatnonzero(np.diff(trials.block, prepend=-1))
    boundaries = np.r_[start_indices, len(trials)]
    is_complete = np.array_equal(boundaries, np.arange(len(boundaries)) * TRIAL_COUNT)
    if not (is_complete and isinstance(trials.observation, Cue)):
        raise InputError(
            f"The approach-avoid task needs {TRIAL_COUNT} consecutive trials for each participant."
        )
    return np.reshape(values, (-1, TRIAL_COUNT))


def approach_avoid(like: Trials | None = None) -> Task:
    """Returns the approach-avoid task: four sets of trials that each show the same four blocks.

    Approaching the one bad block gives a reward of -2, and approaching any other gives 1.

    Args:
        like: Trials of this task to replicate. Each simulated participant then gets the stimulus
            sequence and the two opening actions of one real participant. By default the sequence
            is random, and both opening actions are to approach.
    """
    if like is not None:
        opening_actions = reshape_by_participant(like, like.action)[:, :OPENING_TRIAL_COUNT]
        schedules = reshape_by_participant(like, like.observation.stimulus)

    def reset_task(key: PRNGKeyArray, participant: Int[Array, ""]) -> _TaskState:
        if like is None:
            return _TaskState(
                schedule=_sample_schedule(key),
                opening_actions=jnp.ones(OPENING_TRIAL_COUNT, int),
                trial_index=jnp.int32(0),
            )
        source_index = participant % len(schedules)
        return _TaskState(
            schedule=jnp.asarray(schedules)[source_index],
            opening_actions=jnp.asarray(opening_actions)[source_index],
            trial_index=jnp.int32(0),
        )

    def get_cue(state: _TaskState) -> Cue:
        return Cue(state.schedule[state.trial_index % TRIAL_COUNT])

    def step_task(
        state: _TaskState, key: PRNGKeyArray, action: Int[Array, ""]
    ) -> tuple[_TaskState, Float[Array, ""], Bool[Array, ""]]:
        is_bad_block = state.schedule[state.trial_index] == state.schedule[_BAD_BLOCK_TRIAL_INDEX]
        approach_reward = jnp.where(is_bad_block, BAD_REWARD, GOOD_REWARD)
        reward = jnp.where(action == 1, approach_reward, 0)
        return state._replace(trial_index=state.trial_index + 1), reward, jnp.array(False)

    def get_forced_action(state: _TaskState) -> Int[Array, ""]:
        opening_action = state.opening_actions[state.trial_index % OPENING_TRIAL_COUNT]
        # A missed opening trial has the action -1, and is replayed as avoiding.
        forced_action = jnp.maximum(opening_action, 0)
        return jnp.where(state.trial_index < OPENING_TRIAL_COUNT, forced_action, NO_ACTION)

    return Task(
        reset_task, get_cue, step_task, length=TRIAL_COUNT, actions=2, forced=get_forced_action
    )


def _build_bayesian_rule() -> Rule:
    """Returns the Bayesian rule whose 16 hypotheses label each block as good or bad."""
    is_good = np.array(list(itertools.product((0, 1), repeat=len(BLOCKS))))
    is_good_by_feature = is_good.reshape(-1, *DIMENSIONS.values())
    # A dimension is relevant to a hypothesis if the label changes along its axis.
    is_relevant = [np.diff(is_good_by_feature, axis=axis).any(axis=(1, 2)) for axis in (1, 2)]
    traits = {"simplicity": -np.sum(is_relevant, axis=0), "optimism": is_good.sum(axis=1)}
    hypotheses = np.stack([np.zeros_like(is_good), is_good], axis=-1)
    return bayesian_rule(hypotheses, (BAD_REWARD, GOOD_REWARD), traits=traits, avoid=True)


@memoize_factory
def approach_avoid_model(
    name: str, *bonuses: Bonus, combine: Literal["product", "mean"] = "product"
) -> Model:
    """Returns a model of the task, with `beta` in [0, 10] and each learning rate in [0.01, 1].

    Args:
        name: The model's name: `"Baseline"`, a key of `STUDY_MODELS`, or `"Bayes"`. `"Bayes"` has
            a posterior over which blocks are bad. The log prior of a hypothesis increases by
            `simplicity` for each dimension that it ignores, and by `optimism` for each good block.
        *bonuses: The terms to add to the softmax, such as `rl.curiosity()`.
        combine: Whether a block's value is the `"product"` of its features' values, as published,
            or their `"mean"`.

    Raises:
        InputError: If `name` is unknown, or is `"Baseline"` and there are bonuses.
    """
    if name == "Baseline" and not bonuses:
        return Model(spec={}, log_probs=lambda params, cue, state=None: jnp.log(jnp.full(2, 0.5)))
    if name == "Bayes":
        rule = _build_bayesian_rule()
    elif name in STUDY_MODELS:
        study_model = STUDY_MODELS[name]
        rule = delta_rule(
            options=2,
            states=DIMENSIONS if study_model.has_features else len(BLOCKS),
            initial_value=-0.5,
            rates=study_model.rates,
            combine=combine,
            avoid=True,
        )
    else:
        raise InputError(
            f"name must be one of Baseline (without bonuses), {', '.join(STUDY_MODELS)} or Bayes, "
            f"not {name!r}."
        )
    model = learner(rule, softmax(*bonuses))
    learning_rate_bounds = {
        param_name: (0.01, 1)
        for param_name in flatten_by_name(model.spec)
        if param_name.startswith("alpha")
    }
    return with_bounds(model, learning_rate_bounds, beta=(0, 10))
