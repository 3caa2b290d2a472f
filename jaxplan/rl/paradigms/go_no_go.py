"""The orthogonalized go/no-go task, with the models of Gershman et al. (2021). Action 1 is go."""

import dataclasses
import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from jaxplan.core.combinators.mixtures import lapse
from jaxplan.core.combinators.reparameterization import substitute_params
from jaxplan.core.errors import InputError, check_count
from jaxplan.core.model import Model
from jaxplan.core.params import Param
from jaxplan.core.signals import Cue, compute_net_reward
from jaxplan.core.task import Design
from jaxplan.core.trials import Trials
from jaxplan.rl.choice_rules import bias, softmax
from jaxplan.rl.indexing import make_cell_mask, select_row
from jaxplan.rl.learners import learner
from jaxplan.rl.paradigms import payoffs
from jaxplan.rl.paradigms.definition import (
    Columns,
    EncodedTrials,
    Paradigm,
    mask_missed,
    reject_initial_value,
    to_indices,
)
from jaxplan.rl.parts import Belief, PredictionErrors, Rule, RuleParams
from jaxplan.runtime.pytrees import PyTree

_SCHEDULE_COLUMNS = ("stimulus",)
_VALID_FEEDBACK_PROBABILITY = 0.8
# This keeps the logarithm of a predicted probability finite.
_MIN_PROBABILITY = 1e-12
_NON_NEGATIVE = (0, math.inf)
_SENSITIVITY = Param(5.0, (0.001, 50), (1, 30), "log", domain=_NON_NEGATIVE)
_INITIAL_VALUE = Param(0.3, (-0.999, 0.999), (-0.95, 0.95), domain=(-1, 1))
_PRIOR_COUNT = Param(3.0, (0.01, 100), (0.5, 50), "log", domain=_NON_NEGATIVE)


class _Values(NamedTuple):
    """A number for each stimulus and action, and another for each stimulus alone."""

    instrumental: Float[Array, "stimuli 2"]
    pavlovian: Float[Array, "stimuli 1"]

    def select_cells(self, stimulus: Int[ArrayLike, ""], action: Int[ArrayLike, ""]) -> _Values:
        """Returns the masks of the cells that a trial updates."""
        is_chosen = make_cell_mask(self.instrumental, stimulus, action)
        return _Values(is_chosen, make_cell_mask(self.pavlovian, stimulus, 0))

    def compute_errors(self, masks: _Values, target: Array) -> _Values:
        """Returns the prediction errors in the cells of `masks`, and 0 in the others."""
        return jax.tree.map(lambda values, mask: jnp.where(mask, target - values, 0), self, masks)

    def name_errors(self) -> PredictionErrors:
        """Returns the result of `compute_errors` as two named scalars."""
        return {
            "prediction_error": self.instrumental.sum(),
            "prediction_error_pavlovian": self.pavlovian.sum(),
        }


class _AdaptiveState(NamedTuple):
    """The values, their trial counts, and the log odds that the outcomes are uncontrollable."""

    values: _Values
    counts: _Values
    log_odds: Float[Array, ""]


def _fill_values(stimulus_count: int, instrumental: ArrayLike, pavlovian: ArrayLike) -> _Values:
    return _Values(
        jnp.full((stimulus_count, 2), instrumental, float),
        jnp.full((stimulus_count, 1), pavlovian, float),
    )


def _combine_values(
    values: _Values, stimulus: Int[ArrayLike, ""], instrumental: ArrayLike, pavlovian: ArrayLike
) -> Belief:
    """Returns the weighted instrumental values, with the weighted Pavlovian value added to go."""
    go_bonus = pavlovian * select_row(values.pavlovian, stimulus) * jnp.arange(2)
    return Belief(instrumental * select_row(values.instrumental, stimulus) + go_bonus)


@functools.cache
def _build_pavlovian_model(stimulus_count: int, splits_valence: bool) -> Model:
    """Returns the model `rl`: delta rules, with a go bias and a constant Pavlovian weight."""
    sensitivity_names = ["rho_reward", "rho_punishment"] if splits_valence else ["rho"]

    def predict_belief(params: RuleParams, values: _Values, stimulus: Int[Array, ""]) -> Belief:
        return _combine_values(values, stimulus, 1, params["pavlovian"])

    def update_values(
        params: RuleParams, values: _Values, stimulus: Array, action: Array, outcome: PyTree
    ) -> tuple[_Values, PredictionErrors]:
        reward = compute_net_reward(outcome)
        rho = jnp.where(reward >= 0, params[sensitivity_names[0]], params[sensitivity_names[-1]])
        errors = values.compute_errors(values.select_cells(stimulus, action), rho * reward)
        next_values = jax.tree.map(lambda old, error: old + params["alpha"] * error, values, errors)
        return next_values, errors.name_errors()

    spec = dict.fromkeys(sensitivity_names, _SENSITIVITY) | {
        "pavlovian": Param(0.3, (0, 10), (0.02, 1), "log"),
        "go_bias": Param(0.5, (-5, 5), (-1, 2.5)),
        "alpha": Param(0.2, (0.001, 0.999), (0.02, 0.7), "logit", domain=(0, 1)),
        "lapse": Param(0.04, (0, 0.2), (0.005, 0.15), "logit", domain=(0, 1)),
    }
    rule = Rule(
        settings={name: spec[name] for name in (*sensitivity_names, "pavlovian", "alpha")},
        start=lambda params: _fill_values(stimulus_count, 0, 0),
        predict=predict_belief,
        learn=update_values,
        states=stimulus_count,
    )

    def compute_inner_params(params: RuleParams) -> RuleParams:
        choice_params = {"beta": 1.0, "bias": params["go_bias"], "lapse_rate": params["lapse"]}
        return {name: params[name] for name in rule.settings} | choice_params

    return substitute_params(lapse(learner(rule, softmax(bias()))), spec, compute_inner_params)


@functools.cache
def _build_adaptive_model(stimulus_count: int) -> Model:
    """Returns the model `adaptive`, which weights the two values by how well they predict."""

    def init_state(params: RuleParams) -> _AdaptiveState:
        values = _fill_values(stimulus_count, params["q0"], params["v0"])
        return _AdaptiveState(values, _fill_values(stimulus_count, 0, 0), jnp.zeros(()))

    def predict_belief(params: RuleParams, state: _AdaptiveState, stimulus: Array) -> Belief:
        weight = jax.nn.sigmoid(state.log_odds)
        return _combine_values(state.values, stimulus, 1 - weight, weight)

    def update_state(
        params: RuleParams, state: _AdaptiveState, stimulus: Array, action: Array, outcome: PyTree
    ) -> tuple[_AdaptiveState, PredictionErrors]:
        reward = compute_net_reward(outcome)
        masks = state.values.select_cells(stimulus, action)

        def compute_log_prob(values: Array, mask: Array) -> Array:
            magnitude = jnp.abs(jnp.where(mask, values, 0).sum())
            probability = jnp.where(reward == 0, 1 - magnitude, magnitude)
            return jnp.log(jnp.maximum(probability, _MIN_PROBABILITY))

        def update_mean(values: Array, errors: Array, counts: Array, prior_count: Array) -> Array:
            return values + errors / (prior_count + jnp.maximum(counts, 1))

        log_probs = jax.tree.map(compute_log_prob, state.values, masks)
        errors = state.values.compute_errors(masks, reward)
        counts = jax.tree.map(jnp.add, state.counts, masks)
        prior_counts = _Values(params["nq"], params["nv"])
        values = jax.tree.map(update_mean, state.values, errors, counts, prior_counts)
        log_odds = state.log_odds + log_probs.pavlovian - log_probs.instrumental
        return _AdaptiveState(values, counts, log_odds), errors.name_errors()

    settings = {"q0": _INITIAL_VALUE, "nq": _PRIOR_COUNT, "v0": _INITIAL_VALUE, "nv": _PRIOR_COUNT}
    rule = Rule(
        settings=settings,
        start=init_state,
        predict=predict_belief,
        learn=update_state,
        states=stimulus_count,
    )
    model = substitute_params(learner(rule), {"beta": _SENSITIVITY} | settings, dict)
    # More starts find fewer optima than `search_globally` does in the same time.
    return dataclasses.replace(model, starts=1)


def _build_model(
    model_name: str, parts: frozenset[str], trials: Trials, initial_value: float | None
) -> Model:
    reject_initial_value(initial_value)
    stimulus_count = int(trials.observation.stimulus.max()) + 1
    if model_name == "adaptive":
        return _build_adaptive_model(stimulus_count)
    return _build_pavlovian_model(stimulus_count, "valence" in parts)


def _encode_trials(columns: Columns) -> EncodedTrials:
    stimulus = to_indices(columns["stimulus"])
    action = to_indices(columns["go"], -1)
    options = ("no-go", "go")
    return EncodedTrials(Cue(stimulus), action, columns["reward"], options, int(stimulus.max()) + 1)


def _decode_trials(trials: Trials) -> Columns:
    reward = np.where(trials.teach, trials.outcome, np.nan)
    return mask_missed(trials, {"go": trials.action, "reward": reward})


def _build_design(trials: Trials) -> Design:
    stimulus = trials.observation.stimulus
    rewards = np.where(trials.teach, trials.outcome, 0)
    mixed_stimuli = np.intersect1d(stimulus[rewards > 0], stimulus[rewards < 0])
    if mixed_stimuli.size:
        raise InputError(
            f"Stimulus {mixed_stimuli[0]} has both gains and losses. To simulate this design, give "
            "each stimulus number the same meaning for all participants."
        )
    return payoffs.make_resampling_design(trials, _SCHEDULE_COLUMNS, stimulus)


def _draw_outcome(stimulus: Array, key: Array, action: Array, choice_count: Array) -> Array:
    """Returns an outcome. The stimuli are go to win, go to avoid, and the same two for no-go."""
    is_correct = (action == 1) == (stimulus < 2)
    is_better = is_correct == jax.random.bernoulli(key, _VALID_FEEDBACK_PROBABILITY)
    return is_better.astype(float) - stimulus % 2


def _sample_design(
    generator: np.random.Generator, participant_count: int, trials: int = 240
) -> Design:
    check_count("trials", trials, minimum=4)
    zeros = np.zeros(trials)
    tables = [
        {"stimulus": generator.permutation(np.arange(trials) % 4), "go": zeros, "reward": zeros}
        for _ in range(participant_count)
    ]
    schedule = GO_NO_GO.make_schedule(tables)
    stimulus = schedule.observation.stimulus
    return payoffs.make_design(schedule, _SCHEDULE_COLUMNS, stimulus, _draw_outcome, 2)


GO_NO_GO: Paradigm = Paradigm(
    name="go_no_go",
    parts_by_model={"rl": ("valence",), "adaptive": ()},
    report_models=("rl", "rl+valence", "adaptive"),
    singular_params=("q0", "v0"),
    encode=_encode_trials,
    decode=_decode_trials,
    build_model=_build_model,
    build_design=_build_design,
    sample_design=_sample_design,
)
