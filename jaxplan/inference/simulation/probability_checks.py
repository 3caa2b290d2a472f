"""The checks of a model's probabilities that are cheap enough to run on every call."""

import functools
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxplan.core.components import ActionMask, LegalFunction, Observation
from jaxplan.core.errors import InputError
from jaxplan.core.model import Model
from jaxplan.core.trials import Trials
from jaxplan.runtime.batching import map_rows
from jaxplan.runtime.pytrees import take_rows
from jaxplan.runtime.tracing import skip_when_traced

_SUM_TOLERANCE = 1e-3
# An illegal action may keep this probability, so that a mask of -20 in the logits is accepted.
_MAX_ILLEGAL_LOG_PROB = np.log(1e-6)


def _call_legal(
    legal: LegalFunction, shared: None, observation: Observation, is_valid: Array
) -> Array:
    return legal(observation)


def compute_legal_mask(
    model: Model, observation: Observation, row_count: int
) -> Bool[np.ndarray, "rows actions"] | None:
    """Returns `model.legal` of `row_count` observations, or `None` if the model has no `legal`."""
    if not model.supports(ActionMask):
        return None
    get_rows = functools.partial(take_rows, observation)
    mask = map_rows(_call_legal, model.require(ActionMask).legal, None, get_rows, row_count)
    return mask.astype(bool, copy=False)


def _find_probability_errors(
    log_probs: Float[np.ndarray, "trials actions"], legal: np.ndarray | None
) -> Iterator[str]:
    """Yields a message for each defect of `log_probs`, given the `legal` mask."""
    if legal is not None and legal.shape != log_probs.shape:
        yield f"Its legal has shape {legal.shape[1:]}, and its log_probs {log_probs.shape[1:]}."
        return
    with np.errstate(over="ignore"):
        # On a short last axis, einsum is several times faster than sum.
        totals = np.einsum("ij->i", np.exp(log_probs))
    is_unnormalized = np.abs(totals - 1) > _SUM_TOLERANCE
    if legal is not None:
        # A trial without a legal action has no distribution.
        is_unnormalized[is_unnormalized] = legal[is_unnormalized].any(axis=1)
    if is_unnormalized.any():
        trial = is_unnormalized.argmax()
        yield (
            f"Its probabilities sum to {totals[trial]:.4g}, not 1, on trial {trial}. "
            "log_probs must return normalized log probabilities, as jax.nn.log_softmax does."
        )
    if legal is None:
        return
    is_invalid = (log_probs > _MAX_ILLEGAL_LOG_PROB) & ~legal & legal.any(axis=1, keepdims=True)
    if is_invalid.any():
        trial, action = np.unravel_index(is_invalid.argmax(), is_invalid.shape)
        yield (
            f"It gives probability to the illegal action {action} on trial {trial}. "
            "Return jaxplan.masked_log_softmax(logits, legal) from log_probs."
        )


def raise_model_errors(messages: Iterable[str]) -> None:
    """Raises one `InputError` that lists `messages`, if there are any."""
    if errors := list(messages):
        raise InputError("The model has these errors:\n- " + "\n- ".join(errors))


@skip_when_traced
def check_probabilities(model: Model, log_probs: Any, observation: Observation) -> None:
    """Raises `InputError` unless each row of `log_probs` is a distribution over legal actions."""
    if log_probs.ndim != 2:
        shape = log_probs.shape[1:]
        raise_model_errors([f"Its log_probs returns shape {shape}, not one value per action."])
    legal = compute_legal_mask(model, observation, len(log_probs))
    raise_model_errors(_find_probability_errors(log_probs, legal))


@skip_when_traced
def _check_action_count(
    action_count: int, actions: Int[np.ndarray, " trials"], options: tuple[Any, ...]
) -> None:
    if actions.max() >= action_count:
        raise InputError(
            f"The model has {action_count} actions, counted from 0, "
            f"and the trials have action {actions.max()}."
        )
    if 0 < len(options) < action_count:
        warnings.warn(
            f"The model has {action_count} options, and only {options} were read. If the task had "
            "more, list them as options in read_choices.",
            stacklevel=1,
        )


@skip_when_traced
def check_not_nan(log_probs: Float[np.ndarray, "trials ..."]) -> None:
    """Raises `InputError` if the log probabilities of any trial contain a NaN."""
    is_nan = np.isnan(log_probs).reshape(len(log_probs), -1).any(axis=1)
    if is_nan.any():
        raise InputError(f"The model's probabilities are NaN on trial {is_nan.argmax()}.")


def check_log_probs(log_probs: Any, trials: Trials) -> None:
    """Raises `InputError` if the table `log_probs` has a NaN, or too few actions for `trials`."""
    _check_action_count(log_probs.shape[1], trials.action, trials.options)
    check_not_nan(log_probs)
