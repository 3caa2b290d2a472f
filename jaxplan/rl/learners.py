"""Combines a learning rule and a choice rule into a `Model`."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float

from jaxplan.core.errors import InputError
from jaxplan.core.model import ILLEGAL_LOG_PROB, Model, masked_log_softmax
from jaxplan.core.params import Param, check_param_values, get_initial_values
from jaxplan.core.responses import get_action
from jaxplan.core.signals import Cue, check_cues, get_legal_options, get_offered, get_stimulus
from jaxplan.core.trials import Trials
from jaxplan.rl.choice_rules import softmax
from jaxplan.rl.delta_rules import delta_rule
from jaxplan.rl.factories import make_reward_weight_param, memoize_factory
from jaxplan.rl.indexing import make_pair_mask, select_row
from jaxplan.rl.parts import Belief, Choice, PredictionErrors, Rule, RuleParams, TimedChoice
from jaxplan.rl.response_times import attach_response_times, build_timed_functions
from jaxplan.runtime.pytrees import PyTree


class _LearnerState(NamedTuple):
    """A learner's state between two trials.

    Attributes:
        rule_state: The state of the learning rule.
        previous_choice: The one-hot previous choice, or zeros at the start of a block.
        previous_choice_by_stimulus: The one-hot most recent choice for each stimulus, or zeros.
    """

    rule_state: PyTree
    previous_choice: Float[Array, " options"]
    previous_choice_by_stimulus: Float[Array, "stimuli options"]


def _infer_belief_shapes(rule: Rule) -> Belief:
    """Returns the result of `rule.predict`, with a `jax.ShapeDtypeStruct` for each array."""

    def predict_initial_belief() -> Any:
        params = {
            name: get_initial_values(setting) if isinstance(setting, Param) else setting
            for name, setting in rule.settings.items()
        }
        return rule.predict(params, rule.start(params), jnp.int32(0))

    belief = jax.eval_shape(predict_initial_belief)
    if not isinstance(belief, Belief) or belief.value.ndim != 1:
        raise InputError(
            f"rule.predict must return an rl.Belief with one value per option, not {belief!r}."
        )
    return belief


def _merge_settings(
    component_settings: Sequence[Mapping[str, Param | float]],
) -> dict[str, Param | float]:
    """Merges the components' settings in order. A duplicate name raises `InputError`."""
    merged_settings: dict[str, Param | float] = {}
    for settings in component_settings:
        for name, setting in settings.items():
            if name in merged_settings:
                raise InputError(f"Two components of this learner have a parameter '{name}'.")
            merged_settings[name] = setting
    return merged_settings


def _validate_stimulus_dimensions(rule: Rule, trials: Trials) -> Trials:
    """Returns `trials`, or raises `InputError` if its stimulus dimensions conflict with `rule`."""
    trial_dimensions = {name.lower(): len(levels) for name, levels in trials.stimuli.items()}
    rule_dimensions = {name.lower(): size for name, size in (rule.dimensions or {}).items()}
    if not rule_dimensions or len(trial_dimensions) <= 1:
        return trials
    has_same_names = trial_dimensions.keys() == rule_dimensions.keys()
    is_reordered = has_same_names and list(trial_dimensions) != list(rule_dimensions)
    if is_reordered or list(trial_dimensions.values()) != list(rule_dimensions.values()):
        raise InputError(
            f"These stimuli need states={trial_dimensions}, in that order, not {rule_dimensions}."
        )
    return trials


def _weight_values(params: RuleParams, belief: Belief) -> Float[Array, " options"]:
    """Returns each option's preference before bonuses: its value times the inverse temperature."""
    if belief.punishment is None:
        return params["beta"] * belief.value
    return params["beta_reward"] * belief.value - params["beta_punishment"] * belief.punishment


def _apply_link(
    choice: Choice,
    preferences: Float[Array, " options"],
    offered: Bool[ArrayLike, " options"] | None,
) -> Float[Array, " options"]:
    """Returns log probabilities that are normalized over the `offered` options."""
    if offered is None:
        return choice.link(preferences)
    if choice.pairs or len(preferences) == 2:
        pair_mask = make_pair_mask(offered)
        first_log_prob, second_log_prob = choice.link(jnp.where(pair_mask, preferences, 0).sum(1))
        log_probs = jnp.where(pair_mask[0], first_log_prob, second_log_prob)
    else:
        log_probs = choice.link(jnp.where(offered, preferences, ILLEGAL_LOG_PROB))
    # A user-defined link, such as epsilon-greedy, may give probability to every option.
    return masked_log_softmax(log_probs, offered)


def _check_pairs(cues: Cue, option_count: int, is_timed: bool) -> None:
    """Raises `InputError` if a cue offers over two options or, if `is_timed`, only one."""
    offered_counts = option_count if cues.offered is None else np.sum(cues.offered, axis=-1)
    is_invalid = np.not_equal(offered_counts, 2) if is_timed else np.greater(offered_counts, 2)
    if is_invalid.any():
        offered_count = np.extract(is_invalid, offered_counts)[0]
        raise InputError(
            f"This choice rule is for two options, and a trial offers {offered_count}. Use "
            "softmax, or pass offered= to read_choices."
        )


@memoize_factory
def learner(rule: Rule, choice: Choice | TimedChoice | None = None) -> Model:
    """Returns the model that combines a learning rule with a choice rule.

    The model observes a `Cue`, or `None` if there is only one stimulus. Its outcome is a number or
    a `Feedback`.

    Args:
        rule: The learning rule, such as `rl.delta_rule()`.
        choice: The choice rule. It defaults to `rl.softmax()` without bonuses.

    Returns:
        A model whose parameters are those of `rule`, then the inverse temperature `beta`, then
        those of the bonuses. With a `TimedChoice`, that rule's parameters follow, and a response is
        a dict of the `action` and its response time `rt`.

    Raises:
        InputError: If the components are incompatible, or two of them have the same parameter.
    """
    choice = softmax() if choice is None else choice
    if not (isinstance(rule, Rule) and isinstance(choice, Choice | TimedChoice)):
        raise InputError(
            "rule must be an rl.Rule and choice an rl.Choice, as in learner(rl.delta_rule(), "
            f"rl.softmax()), not {type(rule).__name__} and {type(choice).__name__}."
        )
    belief_shapes = _infer_belief_shapes(rule)
    option_count = len(belief_shapes.value)
    has_punishment = belief_shapes.punishment is not None
    beta_names = ["beta_reward", "beta_punishment"] if has_punishment else ["beta"]
    beta_settings = dict.fromkeys(beta_names, make_reward_weight_param())
    bonus_settings = [bonus.settings for bonus in choice.bonuses]
    time_settings = choice.settings if isinstance(choice, TimedChoice) else {}
    settings = _merge_settings([rule.settings, beta_settings, *bonus_settings, time_settings])
    spec = {name: setting for name, setting in settings.items() if isinstance(setting, Param)}
    constants = {name: setting for name, setting in settings.items() if name not in spec}

    def add_constants(params: RuleParams) -> RuleParams:
        return {**constants, **params}

    def init_state(params: RuleParams) -> _LearnerState:
        return _LearnerState(
            rule_state=rule.start(add_constants(params)),
            previous_choice=jnp.zeros(option_count),
            previous_choice_by_stimulus=jnp.zeros((rule.states, option_count)),
        )

    def compute_preferences(
        params: RuleParams, cue: Cue | None, state: _LearnerState | None
    ) -> tuple[Float[Array, " options"], Belief]:
        state = init_state(params) if state is None else state
        params = add_constants(params)
        stimulus = get_stimulus(cue)
        belief = rule.predict(params, state.rule_state, stimulus)
        belief = belief._replace(offered=get_offered(cue))
        preferences = _weight_values(params, belief)
        for bonus in choice.bonuses:
            if bonus.by_stimulus:
                previous_choice = select_row(state.previous_choice_by_stimulus, stimulus)
            else:
                previous_choice = state.previous_choice
            preferences += bonus.amount(params, belief, previous_choice)
        return preferences, belief

    def compute_log_probs(
        params: RuleParams, cue: Cue | None, state: _LearnerState | None = None
    ) -> Float[Array, " options"]:
        assert isinstance(choice, Choice)
        preferences, belief = compute_preferences(params, cue, state)
        return _apply_link(choice, preferences, belief.offered)

    def record_choice(
        params: RuleParams, state: _LearnerState, cue: Cue | None, response: PyTree
    ) -> _LearnerState:
        one_hot_choice = jax.nn.one_hot(get_action(response), option_count)
        is_current_stimulus = jnp.arange(rule.states) == get_stimulus(cue)
        choice_by_stimulus = jnp.where(
            is_current_stimulus[:, None], one_hot_choice, state.previous_choice_by_stimulus
        )
        return _LearnerState(state.rule_state, one_hot_choice, choice_by_stimulus)

    def update_state(
        params: RuleParams,
        state: _LearnerState,
        cue: Cue | None,
        response: PyTree,
        outcome: PyTree,
    ) -> _LearnerState:
        action = get_action(response)
        rule_state, _ = rule.learn(
            add_constants(params), state.rule_state, get_stimulus(cue), action, outcome
        )
        return record_choice(params, state._replace(rule_state=rule_state), cue, action)

    def compute_latents(
        params: RuleParams,
        state: _LearnerState,
        cue: Cue | None,
        response: PyTree,
        outcome: PyTree,
    ) -> tuple[dict[str, Array], PredictionErrors]:
        action = get_action(response)
        params = add_constants(params)
        stimulus = get_stimulus(cue)
        belief = rule.predict(params, state.rule_state, stimulus)
        predictions = {name: field for name, field in belief._asdict().items() if field is not None}
        _, prediction_errors = rule.learn(params, state.rule_state, stimulus, action, outcome)
        return predictions, dict(prediction_errors)

    def check_inputs(params: PyTree, cues: Any) -> None:
        check_cues(cues, rule.states, option_count)
        if choice.pairs and cues is not None:
            _check_pairs(cues, option_count, isinstance(choice, TimedChoice))
        check_param_values(spec, params)

    def prepare_trials(trials: Trials) -> Trials:
        trials = _validate_stimulus_dimensions(rule, trials)
        return attach_response_times(trials) if isinstance(choice, TimedChoice) else trials

    # Trace one trial, so that incompatible components raise here and not during a fit.
    example_cue = Cue(0, offered=np.arange(option_count) < 2) if choice.pairs else None
    response_functions: dict[str, Any] = {"log_probs": compute_log_probs}
    if isinstance(choice, TimedChoice):
        response_functions = build_timed_functions(choice, constants, compute_preferences)
        jax.eval_shape(lambda: compute_preferences(get_initial_values(spec), example_cue, None))
    else:
        jax.eval_shape(lambda: compute_log_probs(get_initial_values(spec), example_cue))
    return Model(
        spec=spec,
        **response_functions,
        legal=functools.partial(get_legal_options, option_count),
        start=init_state,
        update=update_state,
        remember=record_choice if choice.bonuses else None,
        latents=compute_latents,
        prepare=prepare_trials,
        check=check_inputs,
    )


def q_learning(options: int = 2, states: int = 1, initial_value: float = 0) -> Model:
    """Returns `learner(delta_rule(...), softmax())`, with the parameters `alpha` and `beta`.

    Choice probabilities are proportional to `exp(beta * value)`. After each trial, the model adds
    `alpha * (reward - value)` to the chosen option's value.

    Args:
        options: The number of options to choose from.
        states: The number of distinct stimuli.
        initial_value: The value of every option at the start of a block.
    """
    return learner(delta_rule(options, states, initial_value))
