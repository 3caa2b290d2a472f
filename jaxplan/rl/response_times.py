"""The drift-diffusion choice rule, and the functions that give a learner response times.

The process has unit variance, and starts midway between two boundaries. In the units used here the
boundaries are 1 apart: a time is divided by the squared separation, and a drift is multiplied by
the separation.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Key

from jaxplan.core.errors import InputError
from jaxplan.core.model import ILLEGAL_LOG_PROB
from jaxplan.core.params import Param
from jaxplan.core.responses import is_structured
from jaxplan.core.signals import Cue, get_legal_options
from jaxplan.core.trials import Trials
from jaxplan.rl.factories import check_setting, memoize_factory
from jaxplan.rl.indexing import make_pair_mask
from jaxplan.rl.parts import Belief, Bonus, OfferedPair, RuleParams, TimedChoice
from jaxplan.runtime.pytrees import PyTree

# A median above this many seconds indicates milliseconds.
MAX_MEDIAN_SECONDS = 60
# The short-time and the long-time series converge equally fast at this scaled time.
_SERIES_BOUNDARY = 1 / math.tau
# Below this scaled time, the density without drift is under 1e-49. The log density continues along
# that tangent, so that an optimizer gets a finite gradient where `t0` exceeds a response time.
_MIN_SCALED_TIME = 1e-3
_TANGENT_SLOPE = 0.125 / _MIN_SCALED_TIME**2 - 1.5 / _MIN_SCALED_TIME
_MISSING_TIMES_MESSAGE = "This model needs response times in seconds, in a column named 'rt'."

_POSITIVE = (1e-6, math.inf)
_SEPARATION = Param(2.0, (0.1, 20), (0.8, 4), scale="log", domain=_POSITIVE)
_SEPARATION_INTERCEPT = Param(2.0, (-20, 20), (0.5, 4))
_SEPARATION_SLOPE = Param(0.0, (-20, 20), (-0.4, 0.4), per_outcome=True)
_MAX_DRIFT = Param(3.0, (0.01, 100), (1, 8), scale="log", domain=(0, math.inf))
_NONDECISION_TIME = Param(0.1, (0, 10), (0.05, 0.8), domain=(0, math.inf))
_OUTLIER_RATE = Param(0.02, (1e-4, 0.5), (0.002, 0.1), scale="log", domain=(1e-12, 1 - 1e-6))


def _compute_short_time_term(time: Float[Array, ""]) -> Float[Array, ""]:
    """Returns the log density of first reaching one boundary without drift, if it had no other."""
    return -0.125 / time - 1.5 * jnp.log(time) - math.log(2 * math.sqrt(math.tau))


def _compute_driftless_log_density(time: Float[Array, ""]) -> Float[Array, ""]:
    """Returns the log density of first reaching a given boundary at `time`, without drift."""
    is_short = time < _SERIES_BOUNDARY
    long_time_term = math.log(math.pi) - math.pi**2 * time / 2
    leading_term = jnp.where(is_short, _compute_short_time_term(time), long_time_term)
    # Relative to its leading term, either series is 1 - 3q + 5q^3 - 7q^6 + ... Since q is at most
    # exp(-2 pi), the fourth term is below 1e-15.
    ratio = jnp.exp(jnp.where(is_short, -1 / time, -(math.tau**2) * time))
    return leading_term + jnp.log1p(ratio * (5 * ratio**2 - 3))


def compute_passage_log_density(
    time: Float[Array, ""], drift: Float[Array, ""], separation: Float[Array, ""]
) -> Float[Array, ""]:
    """Returns the log density of first reaching the boundary toward which `drift` is positive."""
    scaled_time = time / separation**2
    scaled_drift = drift * separation
    clipped_time = jnp.maximum(scaled_time, _MIN_SCALED_TIME)
    drift_term = scaled_drift * (1 - scaled_drift * clipped_time) / 2
    log_density = (
        drift_term + _compute_driftless_log_density(clipped_time) - 2 * jnp.log(separation)
    )
    return log_density + _TANGENT_SLOPE * jnp.minimum(scaled_time - _MIN_SCALED_TIME, 0)


def sample_passage(
    key: Key[Array, ""], drift: Float[Array, ""], separation: Float[Array, ""]
) -> tuple[Bool[Array, ""], Float[Array, ""]]:
    """Returns an exact draw of whether the upper boundary is reached first, and of the time.

    From a start midway, the two are independent. The time is drawn by rejection from the inverse
    Gaussian distribution of a single boundary, which accepts at least half of its proposals.
    """
    speed = jnp.abs(drift * separation)

    def propose_time(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        key, normal_key, uniform_key = jax.random.split(carry[0], 3)
        root_draw, acceptance_draw = jax.random.uniform(uniform_key, (2,))
        # This is the method of Michael, Schucany and Haas, in a form that allows a speed of 0.
        square = jnp.maximum(jax.random.normal(normal_key) ** 2, 1e-20)
        smaller_root = 0.5 / (square + speed + jnp.sqrt(square**2 + 2 * speed * square))
        is_larger_root = root_draw * (0.5 + speed * smaller_root) > 0.5
        time = jnp.where(is_larger_root, 0.25 / (speed**2 * smaller_root), smaller_root)
        clipped_time = jnp.maximum(time, _MIN_SCALED_TIME)
        log_ratio = _compute_driftless_log_density(clipped_time)
        log_ratio -= _compute_short_time_term(clipped_time)
        # A NaN is not rejected, so that invalid parameters cannot cause an infinite loop.
        return key, time, jnp.log(acceptance_draw) > log_ratio

    boundary_key, time_key = jax.random.split(key)
    initial_carry = time_key, jnp.zeros_like(speed), jnp.array(True)
    _, scaled_time, _ = jax.lax.while_loop(lambda carry: carry[2], propose_time, initial_carry)
    is_upper = jax.random.bernoulli(boundary_key, jax.nn.sigmoid(drift * separation))
    return is_upper, scaled_time * separation**2


@memoize_factory
def make_diffusion_choice(
    *bonuses: Bonus,
    nonlinear: bool = False,
    modulated: bool = False,
    timeout: float | None = None,
) -> TimedChoice:
    """Returns the drift-diffusion choice rule, for trials that offer two options.

    The drift is the difference between the options in `beta * value + bonuses`. The boundaries are
    `a` apart, and the response follows the decision after `t0` seconds.

    Args:
        *bonuses: The terms to add to each option's weighted value, such as `rl.stickiness()`.
        nonlinear: Whether the drift is instead `vmax * (sigmoid(difference) - 0.5)`.
        modulated: Whether the separation is instead `softplus(a0 + a1 * mean_value)`.
        timeout: The longest possible response time, in seconds. This adds `outlier_rate`, the
            probability of a random choice at a time that is uniform from 0 to `timeout`.
    """
    settings: dict[str, Param | float] = {"vmax": _MAX_DRIFT} if nonlinear else {}
    if modulated:
        settings |= {"a0": _SEPARATION_INTERCEPT, "a1": _SEPARATION_SLOPE}
    else:
        settings["a"] = _SEPARATION
    settings["t0"] = _NONDECISION_TIME
    if timeout is not None:
        check_setting("timeout", timeout, minimum=1e-3)
        settings |= {"outlier_rate": _OUTLIER_RATE, "timeout": timeout}

    def compute_process(params: RuleParams, pair: OfferedPair) -> tuple[Array, Array]:
        drift = pair.preferences[1] - pair.preferences[0]
        if nonlinear:
            drift = params["vmax"] * jnp.tanh(drift / 2) / 2
        if modulated:
            return drift, jax.nn.softplus(params["a0"] + params["a1"] * pair.values.mean())
        return drift, jnp.asarray(params["a"])

    def compute_log_density(
        params: RuleParams, pair: OfferedPair, is_second: Array, time: Array
    ) -> Float[Array, ""]:
        drift, separation = compute_process(params, pair)
        drift = jnp.where(is_second, drift, -drift)
        log_density = compute_passage_log_density(time - params["t0"], drift, separation)
        if timeout is None:
            return log_density
        outlier_term = jnp.log(params["outlier_rate"] / (2 * params["timeout"]))
        outlier_term = jnp.where(time <= params["timeout"], outlier_term, ILLEGAL_LOG_PROB)
        return jnp.logaddexp(jnp.log1p(-params["outlier_rate"]) + log_density, outlier_term)

    def sample_choice(params: RuleParams, key: Array, pair: OfferedPair) -> tuple[Array, Array]:
        passage_key, outlier_key = jax.random.split(key)
        is_second, decision_time = sample_passage(passage_key, *compute_process(params, pair))
        time = params["t0"] + decision_time
        if timeout is None:
            return is_second, time
        outlier_draw, choice_draw, time_draw = jax.random.uniform(outlier_key, (3,))
        is_outlier = outlier_draw < params["outlier_rate"]
        is_second = jnp.where(is_outlier, choice_draw < 0.5, is_second)
        return is_second, jnp.where(is_outlier, (1 - time_draw) * params["timeout"], time)

    return TimedChoice(settings, compute_log_density, sample_choice, bonuses)


def attach_response_times(trials: Trials) -> Trials:
    """Returns `trials` with their column `rt` in the responses, if those have no times yet."""
    column_names = [name for name in trials.columns if name.lower() == "rt"]
    if trials.structured_response is not None or not column_names:
        return trials
    name = column_names[0]
    if name in trials.labels:
        raise InputError(f"The column '{name}' must hold numbers, which are response times.")
    times = np.asarray(trials.columns[name], float)
    has_choice = trials.action >= 0
    is_invalid = has_choice & ~((times > 0) & np.isfinite(times))
    if is_invalid.any():
        raise InputError(
            f"'{name}' is {times[is_invalid.argmax()]:g} on trial {is_invalid.argmax()}. Every "
            "choice needs a positive response time, so exclude that trial."
        )
    median_time = np.median(times[has_choice])
    if median_time > MAX_MEDIAN_SECONDS:
        raise InputError(f"The median of '{name}' is {median_time:g}. Convert it to seconds.")
    return dataclasses.replace(trials, structured_response={"action": None, "rt": times})


def get_timeout(trials: Trials) -> float:
    """Returns the longest response time in `trials`, rounded up to whole seconds."""
    response = attach_response_times(trials).structured_response
    if response is None:
        raise InputError(_MISSING_TIMES_MESSAGE)
    return float(np.ceil(response["rt"][trials.action >= 0].max()))


def build_timed_functions(
    choice: TimedChoice,
    constants: RuleParams,
    compute_preferences: Callable[[RuleParams, Cue | None, Any], tuple[Array, Belief]],
) -> dict[str, Callable[..., Any]]:
    """Returns the `sample` and the `log_prob` of a learner whose choice rule is `choice`."""

    def select_pair(params: RuleParams, cue: Cue | None, state: Any) -> tuple[OfferedPair, Array]:
        preferences, belief = compute_preferences(params, cue, state)
        values = belief.value if belief.punishment is None else belief.value - belief.punishment
        mask = make_pair_mask(get_legal_options(len(preferences), cue))
        pair = OfferedPair(
            jnp.where(mask, preferences, 0).sum(1), jnp.where(mask, values, 0).sum(1)
        )
        return pair, jnp.where(mask, jnp.arange(len(preferences)), 0).sum(1)

    def sample_response(
        params: RuleParams, key: Array, cue: Cue | None, state: Any = None
    ) -> dict[str, Array]:
        pair, options = select_pair(params, cue, state)
        is_second, time = choice.sample({**constants, **params}, key, pair)
        return {"action": jnp.where(is_second, options[1], options[0]), "rt": time}

    def compute_log_prob(
        params: RuleParams, cue: Cue | None, response: PyTree, state: Any = None
    ) -> Float[Array, ""]:
        if not is_structured(response) or "rt" not in response:
            raise InputError(_MISSING_TIMES_MESSAGE)
        pair, options = select_pair(params, cue, state)
        is_second = response["action"] == options[1]
        log_density = choice.log_density({**constants, **params}, pair, is_second, response["rt"])
        is_offered = is_second | (response["action"] == options[0])
        return jnp.where(is_offered, log_density, ILLEGAL_LOG_PROB)

    return {"sample": sample_response, "log_prob": compute_log_prob}
