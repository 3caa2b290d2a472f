"""Checks for common errors in a user-defined model."""

import dataclasses
import functools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int
lazy from scipy.stats import binom, chi2

from jaxplan.core.binding import BoundParams, bind_params, prepare_trials
from jaxplan.core.components import ActionTable, ExactLikelihood, Params, Probing, Screening
from jaxplan.core.errors import InputError
from jaxplan.core.model import Model
from jaxplan.core.params import as_arrays
from jaxplan.core.responses import get_action
from jaxplan.core.trials import Trials
from jaxplan.inference.likelihood.scoring import log_likelihood
from jaxplan.inference.simulation.probability_checks import (
    check_log_probs,
    compute_legal_mask,
    raise_model_errors,
)
from jaxplan.inference.simulation.replay import compute_log_probs, compute_states
from jaxplan.inference.simulation.sampling import ANY_ACTION, DrawRequests, Sampler
from jaxplan.runtime.prng import KeyStream, derive_stream_key
from jaxplan.runtime.pytrees import flatten_by_name, take_rows

_MAX_TRIAL_COUNT = 2000
_SAMPLED_TRIAL_COUNT = 32
_DRAWS_PER_TRIAL = 512
# The probability that a correct sampler is reported as incorrect.
_FALSE_POSITIVE_RATE = 1e-6
# The chi-square approximation holds only for cells with at least this expected count.
_MIN_EXPECTED_COUNT = 10


def check_model(
    model: Model, trials: Trials, params: Params = None, *, key: Array | None = None
) -> None:
    """Evaluates a model on the first 2,000 trials, and raises an error if it is inconsistent.

    It detects a `spec` that does not match the parameters, probabilities that do not sum to 1,
    illegal actions, a sampler that differs from `log_probs`, a `probe` that differs from the
    sampler, and a likelihood or gradient that is not finite at `params` or at a bound.

    Args:
        model: The model to check.
        trials: Trials of the task for which the model is written.
        params: One set of parameters. The default is the model's initial values.
        key: A JAX random key. The default is a fixed key.

    Raises:
        InputError: If any check fails. The message lists the errors.
    """
    trials = prepare_trials(model, trials)
    key = derive_stream_key(jax.random.key(0) if key is None else key, KeyStream.SIMULATE)
    params = as_arrays(model.init(key) if params is None else params)
    trials = trials[:_MAX_TRIAL_COUNT]
    missing_names = flatten_by_name(model.spec).keys() - flatten_by_name(params).keys()
    if missing_names:
        raise InputError(f"spec describes {sorted(missing_names)}, which params does not have.")

    bound_params = bind_params(model, params, len(trials), trials.observation)
    errors: list[str] = []
    log_probs = None
    if model.supports(ActionTable):
        log_probs = np.asarray(compute_log_probs(model, bound_params, trials))
        check_log_probs(log_probs, trials)
    if model.supports(ExactLikelihood):
        errors += _find_gradient_errors(model, params, trials)
    errors += _find_sampler_errors(model, bound_params, trials, key, log_probs)
    raise_model_errors(errors)


def _find_gradient_errors(model: Model, params: Params, trials: Trials) -> Iterator[str]:
    """Yields a message wherever the NLL or its gradient is not finite: at `params`, or a bound."""
    if not trials.scored.any():
        return

    @jax.jit
    @jax.value_and_grad
    def compute_nll_and_gradient(params: Params, trials: Trials) -> Float[Array, ""]:
        return log_likelihood(model, params, trials).nll

    values_by_name = flatten_by_name(params)
    points = {"these parameters": values_by_name}
    for name, param in flatten_by_name(model.spec).items():
        for bound in filter(np.isfinite, param.bounds):
            bound_value = jnp.full_like(values_by_name[name], bound)
            points[f"{name} = {bound:g}"] = {**values_by_name, name: bound_value}
    for description, point in points.items():
        point_params = jax.tree.unflatten(jax.tree.structure(params), list(point.values()))
        outputs = compute_nll_and_gradient(point_params, trials)
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(outputs)):
            yield f"Its likelihood or gradient is NaN or infinite at {description}."


def _find_sampler_errors(
    model: Model,
    bound_params: BoundParams,
    trials: Trials,
    key: Array,
    log_probs: Float[np.ndarray, "trials actions"] | None,
) -> Iterator[str]:
    """Yields a message for each of the model's other functions that contradicts `sample`."""
    states = compute_states(model, bound_params, trials)
    sampled_trials = np.unique(np.linspace(0, len(trials) - 1, _SAMPLED_TRIAL_COUNT).astype(int))
    trial_index = np.repeat(sampled_trials, _DRAWS_PER_TRIAL)
    draw_index = np.tile(np.arange(_DRAWS_PER_TRIAL), len(sampled_trials))

    def sample_actions(
        model: Model, target_actions: Int[np.ndarray, " draws"]
    ) -> Int[np.ndarray, " draws"]:
        sampler = Sampler(model, key, bound_params, trials.observation, states)
        requests = DrawRequests(trial_index, draw_index, target_actions)
        return get_action(sampler.draw(len(trial_index), functools.partial(take_rows, requests)))

    model_without_probe = dataclasses.replace(model, probe=None)
    actions = sample_actions(model_without_probe, np.full_like(trial_index, ANY_ACTION))
    if model.supports(Probing):
        # Each target is the previous draw, so that both matches and mismatches occur.
        target_actions = np.roll(actions, 1)
        probed_actions = sample_actions(model, target_actions)
        if ((probed_actions == target_actions) != (actions == target_actions)).any():
            yield "Its probe does not agree with its sampler."
        if model.supports(Screening):
            sampler = Sampler(model, key, bound_params, trials.observation, states)
            requests = DrawRequests(trial_index, draw_index, target_actions)
            screened, _ = sampler.screen(len(trial_index), functools.partial(take_rows, requests))
            is_wrong = (screened == target_actions) != (actions == target_actions)
            if is_wrong[screened >= 0].any():
                yield "Its screen does not agree with its sampler."

    legal_mask = compute_legal_mask(model, trials.observation, len(trials))
    if legal_mask is None and log_probs is not None:
        legal_mask = np.ones(log_probs.shape, bool)
    if legal_mask is not None:
        action_count = legal_mask.shape[1]
        is_illegal = (actions >= action_count) | ~legal_mask[trial_index, actions % action_count]
        if is_illegal.any():
            index = is_illegal.argmax()
            yield f"It drew the illegal action {actions[index]} on trial {trial_index[index]}."
            return

    if log_probs is not None:
        actions_by_trial = actions.reshape(-1, _DRAWS_PER_TRIAL)
        if not _is_sample_consistent(actions_by_trial, log_probs[sampled_trials]):
            yield "Its sampler does not draw with the probabilities that log_probs gives."


def _is_sample_consistent(
    actions: Int[np.ndarray, "trials draws"], log_probs: Float[np.ndarray, "trials actions"]
) -> bool:
    """Returns whether `actions` pass binomial and chi-square tests against `log_probs`."""
    counts = (actions[..., None] == np.arange(log_probs.shape[1])).sum(axis=1)
    probabilities = np.minimum(np.exp(log_probs.astype(float)), 1 - 1e-7)
    lower_tails = binom.cdf(counts, _DRAWS_PER_TRIAL, probabilities)
    upper_tails = binom.sf(counts - 1, _DRAWS_PER_TRIAL, probabilities)
    bonferroni_p_value = np.minimum(lower_tails, upper_tails).min() * counts.size

    expected_counts = _DRAWS_PER_TRIAL * probabilities
    is_tested = expected_counts >= _MIN_EXPECTED_COUNT
    statistic = ((counts - expected_counts)[is_tested] ** 2 / expected_counts[is_tested]).sum()
    chi_square_p_value = chi2.sf(statistic, is_tested.sum() + 1)
    # The false positive rate is divided among the two binomial tails and the chi-square test.
    return bool(min(bonferroni_p_value, chi_square_p_value) > _FALSE_POSITIVE_RATE / 3)
