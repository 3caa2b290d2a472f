"""Letting a model play a game or a task from its start."""

import functools
import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Int

from jaxplan.core.binding import BoundParams, bind_params, merge_params
from jaxplan.core.components import (
    ActionMask,
    ActionTable,
    Learning,
    Observation,
    Outcome,
    Params,
    Response,
    State,
)
from jaxplan.core.errors import InputError, check_count
from jaxplan.core.model import (
    NO_ACTION,
    Model,
    check_inputs,
    get_initial_state,
    get_legal_action_mask,
)
from jaxplan.core.responses import get_action, replace_action
from jaxplan.core.task import Design, Task
from jaxplan.core.trials import Trials, make_trials
from jaxplan.inference.partitions import rank_within_runs
from jaxplan.inference.simulation.designs import simulate_design
from jaxplan.inference.simulation.replay import compute_log_probs_from_states
from jaxplan.inference.simulation.sampling import MAX_DRAWS, Sampler, make_table_sampler
from jaxplan.runtime.batching import map_rows
from jaxplan.runtime.prng import KeyStream, derive_draw_key, derive_stream_key
from jaxplan.runtime.pytrees import PyTree, concatenate_rows, take_rows


class _Episodes(NamedTuple):
    """The games or blocks that have not ended. Every leaf has a row for each."""

    episode_index: Int[np.ndarray, " episodes"]
    row_params: Params
    world: PyTree
    observation: Observation
    state: State


class _Transition(NamedTuple):
    """The result of one step of a task."""

    world: PyTree
    next_observation: Observation
    response: Response
    outcome: Outcome
    is_free_choice: Bool[Any, " *episodes"]
    is_terminal: Bool[Any, " *episodes"]


class _PlayedTrials(NamedTuple):
    """The trials that have been played. Every leaf has a row for each."""

    episode_index: Int[np.ndarray, " trials"]
    observation: Observation
    response: Response
    outcome: Outcome
    is_free_choice: Bool[np.ndarray, " trials"]


# The task's and the model's functions are compiled separately, so that each is compiled only once
# for all combinations.
def _reset_task(task: Task, key: Array, row: Any, is_valid: Array) -> tuple[PyTree, Observation]:
    episode_index, participant = row
    world = task.reset(derive_draw_key(key, episode_index, 0), participant)
    return world, task.observe(world)


def _step_task(task: Task, shared: Any, row: Any, is_valid: Array) -> _Transition:
    key, trial_index = shared
    episode_index, world, response = row
    forced_action = task.forced(world) if task.forced else NO_ACTION
    is_free_choice = forced_action == NO_ACTION
    action = jnp.where(is_free_choice, get_action(response), forced_action)
    response = replace_action(response, action)
    step_key = derive_draw_key(key, episode_index, trial_index + 1)
    world, outcome, is_terminal = task.step(world, step_key, action)
    return _Transition(world, task.observe(world), response, outcome, is_free_choice, is_terminal)


def _start_learner(model: Model, shared_params: Params, row: Any, is_valid: Array) -> State:
    row_params, _ = row
    return get_initial_state(model, merge_params(shared_params, row_params))


def _update_learner(model: Model, shared_params: Params, row: Any, is_valid: Array) -> State:
    row_params, *trial = row
    return model.require(Learning).update(merge_params(shared_params, row_params), *trial)


def _map_episodes(
    function: Callable[..., PyTree], static: Hashable, shared: PyTree, *inputs: PyTree
) -> Any:
    """Returns `map_rows` of `function`, where a row is a tuple with a row of each of `inputs`."""
    episode_count = len(jax.tree.leaves(inputs)[0])
    return map_rows(function, static, shared, functools.partial(take_rows, inputs), episode_count)


def step_episodes(
    task: Task,
    key: Array,
    trial_index: int,
    episode_index: Int[np.ndarray, " episodes"],
    worlds: PyTree,
    responses: Response,
) -> _Transition:
    """Applies each episode's response to its world, on the trial `trial_index` of `task`."""
    shared = key, np.int32(trial_index)
    return _map_episodes(_step_task, task, shared, episode_index, worlds, responses)


def _draw_responses(
    model: Model, key: Array, shared_params: Params, episodes: _Episodes
) -> Response:
    """Returns the model's next response in each episode."""
    bound_params = BoundParams(shared_params, episodes.row_params)
    episode_count = len(episodes.episode_index)
    sampler = Sampler(model, key, bound_params, episodes.observation, episodes.state)
    if model.supports(ActionTable):
        log_probs = compute_log_probs_from_states(
            model, bound_params, episodes.observation, episodes.state, episode_count
        )
        if np.isnan(log_probs).any():
            raise InputError("The model's probabilities are NaN.")
        sampler = make_table_sampler(log_probs, key)
    return take_rows(sampler.draw_for_each_trial(episode_count, 1), np.s_[:, 0])


def _check_action_count(
    model: Model, task: Task, shared_params: Params, episodes: _Episodes
) -> None:
    """Raises `InputError` if the model declares another number of actions than the task has."""
    if not (model.supports(ActionMask) or model.supports(ActionTable)):
        return
    first = take_rows(episodes, 0)
    params = merge_params(shared_params, first.row_params)
    get_mask = functools.partial(get_legal_action_mask, model)
    action_count = len(jax.eval_shape(get_mask, params, first.observation, first.state))
    if action_count != task.actions:
        raise InputError(f"The model has {action_count} actions, and the task {task.actions}.")


def _play_episodes(
    model: Model, shared_params: Params, task: Task, keys: Array, episodes: _Episodes
) -> _PlayedTrials:
    """Plays `episodes` in lockstep to their ends, and returns their trials, sorted by episode."""
    model_key, task_key = keys
    history = []
    for trial_index in range(task.length):
        trial_key = jax.random.fold_in(model_key, trial_index)
        responses = _draw_responses(model, trial_key, shared_params, episodes)
        step = step_episodes(
            task, task_key, trial_index, episodes.episode_index, episodes.world, responses
        )
        trial = episodes.observation, step.response, step.outcome
        history.append(_PlayedTrials(episodes.episode_index, *trial, step.is_free_choice))
        if step.is_terminal.all():
            break
        state = episodes.state
        if model.supports(Learning):
            state = _map_episodes(
                _update_learner, model, shared_params, episodes.row_params, state, *trial
            )
        episodes = episodes._replace(
            world=step.world, observation=step.next_observation, state=state
        )
        # Finished episodes leave the batch, so they cost no further draws.
        episodes = take_rows(episodes, ~step.is_terminal)
    played = concatenate_rows(history)
    return take_rows(played, np.argsort(played.episode_index, kind="stable"))


def rollout(
    model: Model,
    params: Params,
    task: Task | Design,
    *,
    key: Array,
    participants: int = 1,
    blocks: int = 1,
) -> Trials:
    """Simulates participants who play a task from its start, and returns their trials.

    Args:
        model: Any model.
        params: Its parameters. Any of them may have a leading axis with a value per participant.
            With a `Design`, it may instead have a value per trial, as from `Fit.params_for`.
        task: A learning task, a game such as `FOUR_IN_A_ROW`, or the `Design` of a study, which
            defines the participants and blocks itself.
        key: A JAX key.
        participants: The number of participants.
        blocks: The number of blocks or games that each participant plays.
    """
    check_count("participants", participants)
    check_count("blocks", blocks)
    if isinstance(task, Design):
        if (participants, blocks) != (1, 1):
            raise InputError("A Design has its own participants and blocks, so omit both counts.")
        return simulate_design(model, params, task, derive_stream_key(key, KeyStream.ROLLOUT))
    if not isinstance(task, Task):
        raise InputError(f"task must be a Task, not {type(task).__name__}.")
    max_trial_count = int(participants) * int(blocks) * task.length
    check_count("participants * blocks * task.length", max_trial_count, maximum=MAX_DRAWS)
    keys = jax.random.split(derive_stream_key(key, KeyStream.ROLLOUT))
    _, task_key = keys

    episode_index = np.arange(participants * blocks, dtype=np.int32)
    participant = episode_index // blocks
    world, observation = _map_episodes(_reset_task, task, task_key, episode_index, participant)
    bound_params = bind_params(
        model, params, participants, take_rows(observation, 0), "participant"
    )
    row_params = take_rows(bound_params.per_row, participant)
    state = None
    if model.supports(Learning):
        # The index gives the number of rows even if no parameter has a value per participant.
        state = _map_episodes(_start_learner, model, bound_params.shared, row_params, episode_index)
    episodes = _Episodes(episode_index, row_params, world, observation, state)
    _check_action_count(model, task, bound_params.shared, episodes)

    played = _play_episodes(model, bound_params.shared, task, keys, episodes)
    check_inputs(model, merge_params(bound_params.shared, bound_params.per_row), played.observation)
    max_action = get_action(played.response).max()
    if max_action >= task.actions:
        raise InputError(f"The model chose {max_action}, and the task has {task.actions} actions.")
    participant, block = np.divmod(played.episode_index, blocks)
    trials = make_trials(
        played.observation, played.response, played.outcome, participant=participant, block=block
    )
    return trials.replace(scored=played.is_free_choice)


def rollout_trials(
    model: Model, params: Params, task: Task, key: Array, participant_count: int, trial_count: int
) -> Trials:
    """Returns a `rollout` that is truncated to exactly `trial_count` trials per participant."""
    block_count = math.ceil(trial_count / task.length)
    while True:
        trials = rollout(
            model, params, task, key=key, participants=participant_count, blocks=block_count
        )
        min_trial_count = np.bincount(trials.participant).min()
        if min_trial_count >= trial_count:
            return trials[rank_within_runs(trials.participant) < trial_count]
        # Games may end early. A margin of 10% makes a third attempt unlikely.
        block_count = math.ceil(1.1 * block_count * trial_count / min_trial_count)
