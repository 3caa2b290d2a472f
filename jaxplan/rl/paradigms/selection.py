"""Probabilistic selection between pairs of options, with the models of Fontanesi et al. (2019).

Every block has new options, whose values start at the mean of the previous block's values. A
learner therefore keeps its state through a session, and the cue's `stimulus` is the block's index.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Int

from jaxplan.core.combinators.reparameterization import substitute_params
from jaxplan.core.errors import InputError, check_count
from jaxplan.core.model import Model
from jaxplan.core.signals import Cue, FullFeedback
from jaxplan.core.task import Design
from jaxplan.core.trials import Trials
from jaxplan.rl.choice_rules import softmax
from jaxplan.rl.delta_rules import delta_rule
from jaxplan.rl.learners import learner
from jaxplan.rl.paradigms import payoffs
from jaxplan.rl.paradigms.definition import (
    Columns,
    EncodedTrials,
    Paradigm,
    mask_missed,
    to_indices,
)
from jaxplan.rl.parts import Belief, PredictionErrors, Rule, RuleParams
from jaxplan.rl.response_times import get_timeout, make_diffusion_choice
from jaxplan.runtime.pytrees import PyTree

REWARD_COLUMNS = ("reward_better", "reward_worse")
_SCHEDULE_COLUMNS = ("block_index", "better", "worse", *REWARD_COLUMNS)
# The published models start at half of the maximum reward in the study's instructions.
_PUBLISHED_INITIAL_VALUE = 27.5
_MEAN_REWARDS = np.array([36, 40, 50, 54])
_REWARD_STD = 5
_PAIRS = np.array([(1, 0), (2, 0), (3, 1), (3, 2)])
_PUBLISHED_NAMES = {"alpha_positive": "alpha_pos", "alpha_negative": "alpha_neg"}


class _CarriedState(NamedTuple):
    """A delta rule's state, and the block to which it belongs."""

    rule_state: PyTree
    block_index: Int[Array, ""]


def _carry_mean_value(rule: Rule, block_count: int) -> Rule:
    """Returns a delta rule in which each new block resets all values to their mean."""

    def get_rule_state(state: _CarriedState, block_index: Array) -> PyTree:
        values = jax.tree.map(
            lambda table: jnp.where(block_index == state.block_index, table, table.mean()),
            state.rule_state.values,
        )
        return state.rule_state._replace(values=values)

    def predict_belief(params: RuleParams, state: _CarriedState, block_index: Array) -> Belief:
        return Belief(rule.predict(params, get_rule_state(state, block_index), 0).value)

    def update_state(
        params: RuleParams, state: _CarriedState, block_index: Array, *result: Any
    ) -> tuple[_CarriedState, PredictionErrors]:
        rule_state, errors = rule.learn(params, get_rule_state(state, block_index), 0, *result)
        return _CarriedState(rule_state, jnp.asarray(block_index, jnp.int32)), errors

    return dataclasses.replace(
        rule,
        start=lambda params: _CarriedState(rule.start(params), jnp.int32(0)),
        predict=predict_belief,
        learn=update_state,
        states=block_count,
    )


@functools.cache
def _build_learner_model(
    model_name: str,
    parts: frozenset[str],
    table_shape: tuple[int, int],
    initial_value: float,
    timeout: float | None,
) -> Model:
    block_count, option_count = table_shape
    rates = "sign" if "two-rate" in parts else ()
    rule = _carry_mean_value(delta_rule(option_count, 1, initial_value, rates=rates), block_count)
    published_names = dict(_PUBLISHED_NAMES)
    if model_name == "delta":
        model = learner(rule, dataclasses.replace(softmax(), pairs=True))
    else:
        choice = make_diffusion_choice(
            nonlinear="nonlinear" in parts, modulated="modulated" in parts, timeout=timeout
        )
        model = learner(rule, choice)
        published_names["beta"] = "m"
    outer_names = {name: published_names.get(name, name) for name in model.spec}
    spec = {outer_names[name]: param for name, param in model.spec.items()}
    return substitute_params(
        model, spec, lambda params: {name: params[outer] for name, outer in outer_names.items()}
    )


def _get_chosen_rewards(trials: Trials) -> np.ndarray:
    is_full = isinstance(trials.outcome, FullFeedback)
    return trials.outcome.reward if is_full else trials.outcome


def _choose_initial_value(trials: Trials) -> float:
    """Returns the midpoint of binary rewards, or the published value for rewards of its scale."""
    rewards = _get_chosen_rewards(trials)[trials.teach]
    if np.isin(rewards, (-1, 0, 1)).all():
        return 0.0 if rewards.min(initial=0) < 0 else 0.5
    if _PUBLISHED_INITIAL_VALUE < rewards.mean() < 2 * _PUBLISHED_INITIAL_VALUE:
        return _PUBLISHED_INITIAL_VALUE
    raise InputError(
        f"The rewards range from {rewards.min():g} to {rewards.max():g}. Pass the value that the "
        "participants expected at first, as initial_value= (--initial-value)."
    )


def _build_model(
    model_name: str, parts: frozenset[str], trials: Trials, initial_value: float | None
) -> Model:
    if initial_value is None:
        initial_value = _choose_initial_value(trials)
    table_shape = int(trials.observation.stimulus.max()) + 1, len(trials.options)
    timeout = get_timeout(trials) if "outliers" in parts else None
    return _build_learner_model(model_name, parts, table_shape, initial_value, timeout)


def _spread_pair(columns: Columns, option_count: int, names: tuple[str, str]) -> np.ndarray:
    """Returns a table with the two columns `names` at the options `better` and `worse`."""
    options = np.arange(option_count)
    table = np.where(columns["better"][:, None] == options, columns[names[0]][:, None], 0.0)
    return np.where(columns["worse"][:, None] == options, columns[names[1]][:, None], table)


def _encode_trials(columns: Columns) -> EncodedTrials:
    better = to_indices(columns["better"])
    worse = to_indices(columns["worse"])
    options = np.arange(max(better.max(), worse.max()) + 1)
    offered = (better[:, None] == options) | (worse[:, None] == options)
    is_correct = columns["correct"] == 1
    action = np.where(np.isnan(columns["correct"]), -1, np.where(is_correct, better, worse))
    if "reward" in columns:
        outcome: Any = columns["reward"]
    else:
        reward = np.where(is_correct, columns["reward_better"], columns["reward_worse"])
        outcome = FullFeedback(reward, _spread_pair(columns, len(options), REWARD_COLUMNS), offered)
    cue = Cue(to_indices(columns["block_index"]), offered=offered)
    block_count = int(np.max(cue.stimulus)) + 1
    return EncodedTrials(cue, action, outcome, tuple(options.tolist()), block_count)


def decode_trials(trials: Trials) -> Columns:
    """Returns whether each choice was correct, and any response times and single rewards."""
    columns = {"correct": (trials.action == trials.columns["better"]).astype(int)}
    if not isinstance(trials.outcome, FullFeedback):
        columns["reward"] = np.where(trials.teach, trials.outcome, np.nan)
    if trials.structured_response is not None:
        columns["rt"] = trials.structured_response["rt"]
    elif "rt" in trials.columns:
        columns["rt"] = trials.columns["rt"]
    return mask_missed(trials, columns)


def _draw_full_feedback(
    outcome: FullFeedback, key: Array, action: Array, choice_count: Array
) -> FullFeedback:
    return outcome._replace(reward=jnp.asarray(outcome.rewards)[action])


def _build_design(trials: Trials) -> Design:
    if isinstance(trials.outcome, FullFeedback):
        return payoffs.make_design(
            trials, _SCHEDULE_COLUMNS, trials.outcome, _draw_full_feedback, len(trials.options)
        )
    return payoffs.make_resampling_design(trials, _SCHEDULE_COLUMNS, np.zeros(len(trials), int))


def _sample_design(
    generator: np.random.Generator, participant_count: int, blocks: int = 3, feedback: str = "both"
) -> Design:
    check_count("blocks", blocks)
    if feedback not in ("both", "chosen"):
        raise InputError(f"feedback must be 'both' or 'chosen', not {feedback!r}.")
    pair_index = np.tile(np.arange(len(_PAIRS)), (blocks, 20))

    def sample_table() -> Columns:
        pairs = _PAIRS[generator.permuted(pair_index, axis=1).ravel()].T
        rewards = generator.normal(_MEAN_REWARDS[pairs], _REWARD_STD).round()
        return {
            "block_index": np.arange(blocks).repeat(pair_index.shape[1]),
            "better": pairs[0],
            "worse": pairs[1],
            "correct": np.ones(pair_index.size),
        } | dict(zip(REWARD_COLUMNS, rewards, strict=True))

    design = _build_design(
        SELECTION.make_schedule([sample_table() for _ in range(participant_count)])
    )
    if feedback == "both":
        return design
    columns = design.trials.columns
    schedule = design.trials.replace(
        outcome=design.payoffs.reward,
        columns={name: columns[name] for name in columns if name not in REWARD_COLUMNS},
    )
    return Design(schedule, design.payoffs.rewards, payoffs.draw_fixed_reward, design.actions)


SELECTION: Paradigm = Paradigm(
    name="selection",
    parts_by_model={
        "delta": ("two-rate",),
        "rlddm": ("two-rate", "nonlinear", "modulated", "outliers"),
    },
    report_models=("delta", "delta+two-rate"),
    encode=_encode_trials,
    decode=decode_trials,
    build_model=_build_model,
    build_design=_build_design,
    sample_design=_sample_design,
)
