"""The log likelihood of the recorded responses under a model."""

from typing import Any, NamedTuple

import numpy as np
from jax import Array
from jaxtyping import Float

from jaxplan.core.binding import bind_params, prepare_trials
from jaxplan.core.components import ActionTable, ExactLikelihood, Params, Screening
from jaxplan.core.errors import InputError, check_count
from jaxplan.core.model import Model, check_is_model
from jaxplan.core.trials import Trials, check_trials
from jaxplan.inference.likelihood import ibs, two_stage
from jaxplan.inference.simulation.probability_checks import check_log_probs, check_not_nan
from jaxplan.inference.simulation.replay import (
    compute_log_probs,
    compute_response_log_probs,
    compute_states,
)
from jaxplan.inference.simulation.sampling import Sampler
from jaxplan.runtime.prng import KeyStream, derive_stream_key
from jaxplan.runtime.tracing import get_array_namespace, is_traced, skip_when_traced

MAX_REPEATS = 10**5


class Likelihood(NamedTuple):
    """A log likelihood for each trial. Each attribute is an array with one entry per trial.

    Attributes:
        value: The log likelihood, or 0 where a trial is not scored.
        variance: The variance of `value` over keys, which is 0 where it is exact.
        scored: Whether the trial counts in `nll`.
    """

    value: Float[Any, "*batch trials"]
    variance: Float[Any, "*batch trials"]
    scored: Any

    @property
    def nll(self) -> Any:
        """The mean negative log likelihood per scored trial."""
        return -self.value.sum(axis=-1) / self.scored.sum(axis=-1)

    @property
    def mc_se(self) -> Any:
        """The standard error of `nll` that is due to simulation."""
        return self.variance.sum(axis=-1) ** 0.5 / self.scored.sum(axis=-1)


def log_probs(model: Model, params: Params, trials: Trials) -> Float[Any, "trials actions"]:
    """Returns the log probability of every action on each trial, given the recorded history.

    Args:
        model: A model with `log_probs`.
        params: Its parameters. Any of them may have a leading axis with a value for each trial.
        trials: The recorded trials.
    """
    trials = prepare_trials(model, trials)
    bound_params = bind_params(model, params, len(trials), trials.observation)
    if not model.supports(ActionTable):
        raise InputError("This model has no `log_probs`. Use simulate or log_likelihood.")
    table = compute_log_probs(model, bound_params, trials)
    check_log_probs(table, trials)
    return table


@skip_when_traced
def _check_any_scored(scored: np.ndarray) -> None:
    if not scored.any():
        raise InputError("None of these trials is scored.")


def _make_exact_likelihood(values: Float[Any, " trials"], trials: Trials) -> Likelihood:
    xp = get_array_namespace(values, trials.scored)
    scored_values = xp.where(trials.scored, values, 0).astype(float)
    check_not_nan(scored_values)
    return Likelihood(scored_values, xp.zeros_like(scored_values), trials.scored)


def score_table(table: Float[Any, "trials actions"], trials: Trials) -> Likelihood:
    """Returns the likelihood of `trials` under `table`, which is a result of `log_probs`."""
    _check_any_scored(trials.scored)
    xp = get_array_namespace(table, trials.action)
    values = xp.take_along_axis(table, trials.action[:, None], axis=1)[:, 0]
    return _make_exact_likelihood(values, trials)


def _compute_exact_likelihood(model: Model, params: Params, trials: Trials) -> Likelihood:
    if model.supports(ActionTable):
        return score_table(log_probs(model, params, trials), trials)
    trials = prepare_trials(model, trials)
    bound_params = bind_params(model, params, len(trials), trials.observation)
    values = compute_response_log_probs(model, bound_params, trials)
    if np.ndim(values) != 1:
        raise InputError(f"log_prob must return a scalar, not shape {np.shape(values)[1:]}.")
    return _make_exact_likelihood(values, trials)


def log_likelihood(
    model: Model,
    params: Params,
    trials: Trials,
    *,
    key: Array | None = None,
    repeats: int = 1,
    max_draws: int = 10**6,
) -> Likelihood:
    """Returns the log likelihood of each trial's response.

    If the model has `log_probs` or `log_prob`, the result is exact, and the function works under
    `jit`, `vmap` and `grad`. Otherwise it is an unbiased estimate by inverse binomial sampling.

    Args:
        model: Any model.
        params: Its parameters. Any of them may have a leading axis with a value for each trial.
        trials: The trials to score.
        key: A JAX key, which only an estimate needs.
        repeats: The number of inverse binomial sampling repeats per trial. The variance of the
            result is at most about that of so many repeats of the published method. A planner
            reaches it on many trials with fewer repeats where they are expensive.
        max_draws: The number of consecutive draws without a match at which `InputError` is raised.
            An estimate is never truncated.
    """
    check_trials(trials)
    check_count("repeats", repeats, maximum=MAX_REPEATS)
    check_count("max_draws", max_draws)
    _check_any_scored(trials.scored)
    check_is_model(model)
    if model.supports(ExactLikelihood):
        return _compute_exact_likelihood(model, params, trials)

    if is_traced(params, key, trials):
        raise InputError("Inverse binomial sampling cannot run inside jit, vmap or grad.")
    trials = prepare_trials(model, trials)
    bound_params = bind_params(model, params, len(trials), trials.observation)
    states = compute_states(model, bound_params, trials)
    key = derive_stream_key(key, KeyStream.LIKELIHOOD)
    sampler = Sampler(model, key, bound_params, trials.observation, states)
    scored = np.asarray(trials.scored)
    actions = np.asarray(trials.action)
    if model.supports(Screening) and two_stage.is_worthwhile(len(trials), repeats):
        estimate = two_stage.estimate_log_likelihood(sampler, actions, scored, repeats, max_draws)
    else:
        estimate = ibs.estimate_log_likelihood(sampler, actions, repeats * scored, max_draws)
    return Likelihood(estimate.value, estimate.variance, scored)
