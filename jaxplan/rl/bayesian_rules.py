"""Learning rules that maintain a posterior distribution, and so estimate their uncertainty."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from jaxplan.core.errors import InputError
from jaxplan.core.params import Param
from jaxplan.core.signals import compute_net_reward
from jaxplan.rl.factories import (
    MAX_TABLE_SIZE,
    check_setting,
    check_table_size,
    make_rate_param,
    memoize_factory,
)
from jaxplan.rl.indexing import make_cell_mask, select_row
from jaxplan.rl.parts import Belief, PredictionErrors, Rule, RuleParams
from jaxplan.runtime.pytrees import PyTree

_NOISE_VARIANCE = Param(1.0, (1e-3, 1e3), (0.05, 20), scale="log", domain=(1e-12, math.inf))
_DRIFT_VARIANCE = Param(0.05, (0, 10), (0.001, 1), scale="log", domain=(0, math.inf))
# `doubt` must be positive, or an outcome that no hypothesis allows makes the posterior undefined.
_DOUBT = Param(0.05, (1e-3, 0.5), (0.005, 0.3), scale="log", domain=(1e-12, 0.5))
_TRAIT_WEIGHT = Param(0.0, (-10, 10), (-3, 3))
# These keep the gradients of a square root and of a logarithm finite at 0.
_MIN_VARIANCE = 1e-10
_MIN_PROBABILITY = 1e-15


class _KalmanState(NamedTuple):
    """The Gaussian posterior over the mean reward of each stimulus and option."""

    mean: Float[Array, "stimuli options"]
    variance: Float[Array, "stimuli options"]


@memoize_factory
def kalman_filter(
    options: int = 2,
    states: int = 1,
    *,
    prior_mean: float | Param = 0,
    prior_variance: float | Param = 1,
    noise_variance: float | Param = _NOISE_VARIANCE,
    drift_variance: float | Param = _DRIFT_VARIANCE,
    decay: float | Param = 0,
    decay_center: float | Param = 0,
) -> Rule:
    """Returns a rule that tracks each option's mean reward with a Kalman filter.

    A setting that is a `Param` is fitted, and a number is constant. The posterior means depend only
    on the ratios of the three variances, so keep at least one variance constant.

    Args:
        options: The number of options to choose from.
        states: The number of distinct stimuli.
        prior_mean: The mean of each option's prior at the start of a block.
        prior_variance: The variance of each option's prior at the start of a block.
        noise_variance: The variance of a reward around its option's mean.
        drift_variance: The variance of each mean's step after a trial. Use 0 for a stationary task.
        decay: The fraction by which each mean moves toward `decay_center` after a trial.
        decay_center: The value toward which the means decay.

    Raises:
        InputError: If a setting is out of range, or `options * states` exceeds 10,000.
    """
    check_table_size(options, states)
    check_setting("prior_mean", prior_mean)
    check_setting("prior_variance", prior_variance, minimum=1e-12)
    check_setting("noise_variance", noise_variance, minimum=1e-12)
    check_setting("drift_variance", drift_variance, minimum=0)
    check_setting("decay", decay, minimum=0, maximum=1)
    check_setting("decay_center", decay_center)
    settings = {
        "prior_mean": prior_mean,
        "prior_variance": prior_variance,
        "noise_variance": noise_variance,
        "drift_variance": drift_variance,
        "decay": decay,
        "decay_center": decay_center,
    }

    def init_state(params: RuleParams) -> _KalmanState:
        return _KalmanState(
            mean=jnp.full((states, options), params["prior_mean"], float),
            variance=jnp.full((states, options), params["prior_variance"], float),
        )

    def predict_belief(
        params: RuleParams, state: _KalmanState, stimulus: Int[ArrayLike, ""]
    ) -> Belief:
        return Belief(
            value=select_row(state.mean, stimulus),
            uncertainty=jnp.sqrt(select_row(state.variance, stimulus)),
        )

    def update_state(
        params: RuleParams,
        state: _KalmanState,
        stimulus: Int[ArrayLike, ""],
        action: Int[ArrayLike, ""],
        outcome: PyTree,
    ) -> tuple[_KalmanState, PredictionErrors]:
        is_chosen = make_cell_mask(state.mean, stimulus, action)
        error = jnp.where(is_chosen, compute_net_reward(outcome) - state.mean, 0)
        gain = state.variance / (state.variance + params["noise_variance"])
        posterior_variance = jnp.where(is_chosen, gain * params["noise_variance"], state.variance)
        mean = state.mean + gain * error
        if decay != 0:
            mean += params["decay"] * (params["decay_center"] - mean)
            posterior_variance *= (1 - params["decay"]) ** 2
        next_state = _KalmanState(mean, posterior_variance + params["drift_variance"])
        return next_state, {"prediction_error": error.sum()}

    return Rule(
        settings=settings,
        start=init_state,
        predict=predict_belief,
        learn=update_state,
        states=states,
    )


def _parse_hypotheses(hypotheses: npt.ArrayLike) -> Float[np.ndarray, "hypotheses stimuli options"]:
    """Validates `hypotheses`, and returns it as an array with a stimulus axis."""
    table = np.array(hypotheses, float)
    input_shape = table.shape
    if table.ndim == 2:
        table = table[:, None]
    if table.ndim != 3 or not 0 < table.size <= MAX_TABLE_SIZE:
        raise InputError(
            "hypotheses must have shape [rules, options] or [rules, states, options] and at most "
            f"{MAX_TABLE_SIZE:,} entries, not shape {input_shape}."
        )
    is_in_range = (table >= 0) & (table <= 1)
    if not is_in_range.all():
        raise InputError(
            f"hypotheses must contain probabilities from 0 to 1, not {table[~is_in_range][0]:g}."
        )
    _, stimulus_count, option_count = table.shape
    check_table_size(option_count, stimulus_count)
    return table


def _parse_traits(
    traits: Mapping[str, npt.ArrayLike], hypothesis_count: int
) -> dict[str, Float[np.ndarray, " hypotheses"]]:
    """Validates `traits`, and returns each trait's scores as an array."""
    trait_scores = {name: np.array(scores, float) for name, scores in traits.items()}
    for name, scores in trait_scores.items():
        if scores.shape != (hypothesis_count,) or not np.isfinite(scores).all():
            raise InputError(
                f"traits[{name!r}] must have a finite number for each of the {hypothesis_count} "
                f"hypotheses, not {scores}."
            )
    return trait_scores


def _apply_doubt(
    probabilities: Float[Array, " *shape"], doubt: ArrayLike
) -> Float[Array, " *shape"]:
    """Returns `probabilities` of a binary outcome that is flipped with probability `doubt`."""
    return probabilities + doubt * (1 - 2 * probabilities)


@memoize_factory
def bayesian_rule(
    hypotheses: npt.ArrayLike,
    payoffs: tuple[float, float] = (0, 1),
    *,
    traits: Mapping[str, npt.ArrayLike] | None = None,
    doubt: float | Param = _DOUBT,
    switching: bool = False,
    avoid: bool = False,
) -> Rule:
    """Returns a learning rule with a posterior over discrete hypotheses about the task.

    Args:
        hypotheses: The probability that each option gives the higher payoff under each
            hypothesis, with shape `[rules, options]` or `[rules, states, options]`.
        payoffs: The lower and the higher payoff. An outcome is classified as the nearer one.
        traits: A mapping from the name of a new parameter to one score per hypothesis. The log
            prior is the sum of the scores, weighted by those parameters. Without traits, the prior
            is uniform.
        doubt: The assumed probability that an outcome is the opposite of the hypothesis's
            prediction. A `Param` is fitted.
        switching: Whether the learner assumes that the true hypothesis may be resampled from the
            prior after each trial. This adds the probability parameter `switching`.
        avoid: Whether option 0 avoids the stimulus, which has value 0 and gives no feedback.

    Raises:
        InputError: If an argument has an invalid shape or value.
    """
    hypothesis_table = _parse_hypotheses(hypotheses)
    hypothesis_count, stimulus_count, _ = hypothesis_table.shape
    if np.shape(payoffs) != (2,) or not -math.inf < payoffs[0] < payoffs[1] < math.inf:
        raise InputError(f"payoffs must be two finite, increasing numbers, not {payoffs!r}.")
    low_payoff, high_payoff = payoffs
    trait_scores = _parse_traits(traits or {}, hypothesis_count)
    check_setting("doubt", doubt, minimum=1e-12, maximum=0.5)

    settings: dict[str, Param | float] = dict.fromkeys(trait_scores, _TRAIT_WEIGHT)
    if switching:
        settings["switching"] = make_rate_param(0.05, (0.005, 0.3))
    settings["doubt"] = doubt
    # With `avoid`, the table has no entries for option 0.
    option_offset = int(avoid)
    table_by_stimulus = hypothesis_table[:, :, option_offset:].transpose(1, 2, 0)

    def get_high_payoff_probs(stimulus: Int[ArrayLike, ""]) -> Float[Array, "options hypotheses"]:
        return select_row(jnp.asarray(table_by_stimulus), stimulus)

    def compute_log_prior(params: RuleParams) -> Float[Array, " hypotheses"]:
        weighted_scores = [params[name] * scores for name, scores in trait_scores.items()]
        return jax.nn.log_softmax(sum(weighted_scores, jnp.zeros(hypothesis_count)))

    def predict_belief(
        params: RuleParams, log_posterior: Float[Array, " hypotheses"], stimulus: Int[ArrayLike, ""]
    ) -> Belief:
        high_payoff_probs = _apply_doubt(get_high_payoff_probs(stimulus), params["doubt"])
        expected_payoffs = low_payoff + (high_payoff - low_payoff) * high_payoff_probs
        posterior = jnp.exp(log_posterior)
        mean = (posterior * expected_payoffs).sum(axis=1)
        variance = (posterior * (expected_payoffs - mean[:, None]) ** 2).sum(axis=1)
        std = jnp.sqrt(variance + _MIN_VARIANCE)
        padding = (option_offset, 0)
        return Belief(jnp.pad(mean, padding), jnp.pad(std, padding))

    def update_posterior(
        params: RuleParams,
        log_posterior: Float[Array, " hypotheses"],
        stimulus: Int[ArrayLike, ""],
        action: Int[Any, ""],
        outcome: PyTree,
    ) -> tuple[Float[Array, " hypotheses"], PredictionErrors]:
        reward = compute_net_reward(outcome)
        has_feedback = action >= option_offset
        is_high_payoff = reward > (low_payoff + high_payoff) / 2
        high_payoff_probs = select_row(get_high_payoff_probs(stimulus), action - option_offset)
        outcome_probs = jnp.where(is_high_payoff, high_payoff_probs, 1 - high_payoff_probs)
        log_likelihood = jnp.log(_apply_doubt(outcome_probs, params["doubt"]))
        next_log_posterior = jax.nn.log_softmax(
            log_posterior + jnp.where(has_feedback, log_likelihood, 0)
        )
        if switching:
            posterior = jnp.exp(next_log_posterior)
            prior = jnp.exp(compute_log_prior(params))
            mixture = posterior + params["switching"] * (prior - posterior)
            next_log_posterior = jnp.log(jnp.maximum(mixture, _MIN_PROBABILITY))
        belief = predict_belief(params, log_posterior, stimulus)
        error = reward - select_row(belief.value, action)
        return next_log_posterior, {"prediction_error": jnp.where(has_feedback, error, 0)}

    return Rule(
        settings=settings,
        start=compute_log_prior,
        predict=predict_belief,
        learn=update_posterior,
        states=stimulus_count,
    )
