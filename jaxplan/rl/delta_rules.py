"""Learning rules that update a value by a fraction of its prediction error."""

import functools
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from jaxplan.core.errors import InputError, check_count
from jaxplan.core.params import Param
from jaxplan.core.signals import FullFeedback, as_feedback, compute_net_reward
from jaxplan.rl.factories import check_setting, check_table_size, make_rate_param, memoize_factory
from jaxplan.rl.indexing import make_cell_mask, select_row
from jaxplan.rl.parts import Belief, PredictionErrors, Rule, RuleParams
from jaxplan.runtime.pytrees import PyTree


class _DeltaState(NamedTuple):
    """The state of a delta rule.

    Attributes:
        values: For each stimulus dimension, the value of each option at each level.
        choice_counts: The number of times that each option was chosen for each stimulus.
    """

    values: dict[str, Float[Array, "_levels options"]]
    choice_counts: Float[Array, "stimuli options"]


class _RateNames(NamedTuple):
    """The parameter names of the learning rates for positive and negative prediction errors."""

    positive: str
    negative: str


def _join_name_parts(*parts: str) -> str:
    """Joins the non-empty `parts` with underscores."""
    return "_".join(filter(None, parts))


def _parse_level_counts(states: int | Mapping[str, int]) -> dict[str, int]:
    """Returns each dimension's level count. An integer `states` is one dimension, named `""`."""
    if not isinstance(states, Mapping):
        check_count("states", states)
        return {"": states}
    if not states or not all(isinstance(name, str) and name.isidentifier() for name in states):
        raise InputError(
            "states must name each dimension with an identifier, as in "
            f"states={{'colour': 2, 'shape': 3}}, not {states!r}."
        )
    for dimension, level_count in states.items():
        check_count(f"states[{dimension!r}]", level_count)
    return dict(states)


def _build_rate_names(
    rates: str | Sequence[str], level_counts: Mapping[str, int]
) -> dict[str, _RateNames]:
    """Returns each dimension's learning rate names. Rates with the same name are one parameter."""
    splits = {rates} if isinstance(rates, str) else set(rates)
    has_named_dimensions = "" not in level_counts
    valid_splits = {"sign", "dimension"} if has_named_dimensions else {"sign"}
    if not splits <= valid_splits:
        raise InputError(
            f"rates can contain 'sign' and, if states has dimensions, 'dimension', not {rates!r}."
        )
    rate_names = {}
    for dimension in level_counts:
        prefix = _join_name_parts("alpha", dimension) if "dimension" in splits else "alpha"
        if "sign" in splits:
            rate_names[dimension] = _RateNames(f"{prefix}_positive", f"{prefix}_negative")
        else:
            rate_names[dimension] = _RateNames(prefix, prefix)
    return rate_names


def _get_level_index(
    level_counts: Mapping[str, int], dimension: str, stimulus: Int[Any, ""]
) -> Int[Any, ""]:
    """Returns the level of `stimulus` on `dimension`. Stimuli are numbered in row-major order."""
    axis = list(level_counts).index(dimension)
    stride = math.prod(list(level_counts.values())[axis + 1 :])
    return stimulus // stride % level_counts[dimension]


@memoize_factory
def delta_rule(
    options: int = 2,
    states: int | Mapping[str, int] = 1,
    initial_value: float | Param = 0,
    *,
    rates: str | Sequence[str] = (),
    combine: Literal["product", "mean"] = "product",
    forgetting: bool = False,
    avoid: bool = False,
) -> Rule:
    """Returns the Q-learning rule, which adds `alpha * (reward - value)` to the chosen value.

    If the outcome is a `FullFeedback`, every option whose reward is shown is updated likewise.

    Args:
        options: The number of options to choose from.
        states: The number of distinct stimuli, or the number of levels of each stimulus dimension,
            as in `{"colour": 2, "pattern": 2}`. The last dimension varies fastest with the
            stimulus index. With dimensions, each feature has a value and a prediction error.
        initial_value: The value of every option at the start of a block. A `Param` is fitted.
        rates: How to split the learning rate: by the `"sign"` of the prediction error, by stimulus
            `"dimension"`, or by both. The parameters are named as in `alpha_colour_positive`.
        combine: Whether a stimulus's value is the `"product"` or the `"mean"` of the values of its
            features.
        forgetting: Whether all values but the chosen one decay toward `initial_value`. This adds
            the rate parameter `forgetting`.
        avoid: Whether option 0 avoids the stimulus, which has value 0 and gives no feedback.

    Raises:
        InputError: If an argument is invalid, or `options * states` exceeds 10,000.
    """
    level_counts = _parse_level_counts(states)
    stimulus_count = math.prod(level_counts.values())
    check_table_size(options, stimulus_count)
    rate_names = _build_rate_names(rates, level_counts)
    if combine not in ("product", "mean"):
        raise InputError(f"combine must be 'product' or 'mean', not {combine!r}.")
    check_setting("initial_value", initial_value)

    settings: dict[str, Param | float] = {
        name: make_rate_param() for names in rate_names.values() for name in names
    }
    if forgetting:
        settings["forgetting"] = make_rate_param(0.1, (0.01, 0.7))
    settings["initial_value"] = initial_value
    # With `avoid`, the tables have no column for option 0.
    option_offset = int(avoid)
    column_count = options - option_offset

    def init_state(params: RuleParams) -> _DeltaState:
        values = {
            dimension: jnp.full((level_count, column_count), params["initial_value"], float)
            for dimension, level_count in level_counts.items()
        }
        return _DeltaState(values, choice_counts=jnp.zeros((stimulus_count, column_count)))

    def predict_belief(
        params: RuleParams, state: _DeltaState, stimulus: Int[ArrayLike, ""]
    ) -> Belief:
        feature_values = [
            select_row(state.values[dimension], _get_level_index(level_counts, dimension, stimulus))
            for dimension in level_counts
        ]
        if combine == "product":
            value = functools.reduce(operator.mul, feature_values)
        else:
            value = functools.reduce(operator.add, feature_values) / len(feature_values)
        # The rule has no posterior, so its uncertainty decreases like a mean's standard error.
        uncertainty = 1 / jnp.sqrt(1 + select_row(state.choice_counts, stimulus))
        padding = (option_offset, 0)
        return Belief(jnp.pad(value, padding), jnp.pad(uncertainty, padding))

    def update_state(
        params: RuleParams,
        state: _DeltaState,
        stimulus: Int[ArrayLike, ""],
        action: Int[ArrayLike, ""],
        outcome: PyTree,
    ) -> tuple[_DeltaState, PredictionErrors]:
        reward = compute_net_reward(outcome)
        column_index = action - option_offset
        next_values = {}
        prediction_errors = {}
        for dimension, names in rate_names.items():
            values = state.values[dimension]
            level_index = _get_level_index(level_counts, dimension, stimulus)
            is_chosen = make_cell_mask(values, level_index, column_index)
            is_updated = is_chosen
            targets = reward
            if isinstance(outcome, FullFeedback):
                is_level = jnp.arange(len(values)) == level_index
                is_updated = is_level[:, None] & (jnp.asarray(outcome.is_shown)[option_offset:] > 0)
                targets = jnp.asarray(outcome.rewards)[option_offset:]
            error = jnp.where(is_updated, targets - values, 0)
            learning_rate = jnp.where(error > 0, params[names.positive], params[names.negative])
            next_values[dimension] = values + error * learning_rate
            if forgetting:
                decay_direction = jnp.where(is_updated, 0, params["initial_value"] - values)
                next_values[dimension] += params["forgetting"] * decay_direction
            error_name = _join_name_parts("prediction_error", dimension)
            prediction_errors[error_name] = jnp.where(is_chosen, error, 0).sum()
        count_increment = make_cell_mask(state.choice_counts, stimulus, column_index)
        return _DeltaState(next_values, state.choice_counts + count_increment), prediction_errors

    return Rule(
        settings=settings,
        start=init_state,
        predict=predict_belief,
        learn=update_state,
        states=stimulus_count,
        dimensions=level_counts if len(level_counts) > 1 else None,
    )


@memoize_factory
def reward_and_punishment(
    options: int = 2, states: int = 1, *, forgetting: bool = False, fictive: bool = False
) -> Rule:
    """Returns a rule that learns rewards and punishments with two separate delta rules.

    Both start at 0, and their learning rates are `alpha_reward` and `alpha_punishment`. A learner
    weights their values by `beta_reward` and `beta_punishment`, and takes the difference. The
    outcome is a `Feedback`, or a number whose negative values are punishments.

    Args:
        options: The number of options to choose from.
        states: The number of distinct stimuli.
        forgetting: Whether all values but the chosen one decay toward 0. This adds the rate
            parameter `forgetting`.
        fictive: Whether those values decay at their own learning rates instead, as if every other
            option had paid nothing.
    """
    if forgetting and fictive:
        raise InputError("forgetting and fictive both decay the unchosen values. Use one of them.")
    base_rule = delta_rule(options, states, forgetting=forgetting or fictive)
    valences = ("reward", "punishment")

    def select_params(params: RuleParams, valence: str) -> RuleParams:
        alpha = params[f"alpha_{valence}"]
        decay_rate = params["forgetting"] if forgetting else alpha
        return {"alpha": alpha, "initial_value": 0, "forgetting": decay_rate}

    def init_state(params: RuleParams) -> dict[str, _DeltaState]:
        return {valence: base_rule.start(select_params(params, valence)) for valence in valences}

    def predict_belief(
        params: RuleParams, state: dict[str, _DeltaState], stimulus: Int[ArrayLike, ""]
    ) -> Belief:
        beliefs = {
            valence: base_rule.predict(select_params(params, valence), state[valence], stimulus)
            for valence in valences
        }
        return beliefs["reward"]._replace(punishment=beliefs["punishment"].value)

    def update_state(
        params: RuleParams,
        state: dict[str, _DeltaState],
        stimulus: Int[ArrayLike, ""],
        action: Int[ArrayLike, ""],
        outcome: PyTree,
    ) -> tuple[dict[str, _DeltaState], PredictionErrors]:
        next_state = {}
        prediction_errors = {}
        for valence, magnitude in zip(valences, as_feedback(outcome), strict=True):
            next_state[valence], base_errors = base_rule.learn(
                select_params(params, valence), state[valence], stimulus, action, magnitude
            )
            prediction_errors[f"prediction_error_{valence}"] = base_errors["prediction_error"]
        return next_state, prediction_errors

    settings: dict[str, Param | float] = {
        f"alpha_{valence}": make_rate_param() for valence in valences
    }
    if forgetting:
        settings["forgetting"] = base_rule.settings["forgetting"]
    return Rule(
        settings=settings,
        start=init_state,
        predict=predict_belief,
        learn=update_state,
        states=states,
    )
