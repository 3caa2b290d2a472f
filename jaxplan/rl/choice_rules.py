"""Choice rules, and the bonuses that they can add to each option's weighted value."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxplan.core.errors import InputError, check_count
from jaxplan.core.params import Param
from jaxplan.rl.factories import make_reward_weight_param, memoize_factory
from jaxplan.rl.parts import Belief, Bonus, Choice, RuleParams

_BONUS_WEIGHT = Param(0.0, (-20, 20), (-2, 2))


def compute_binary_log_probs(log_odds: Float[Array, ""]) -> tuple[Array, Array]:
    """Returns the log probabilities of options 0 and 1, where `log_odds` favours option 1."""
    positive_part = jnp.where(log_odds > 0, log_odds, 0)
    log_normalizer = positive_part + jnp.log1p(jnp.exp(log_odds - 2 * positive_part))
    return -log_normalizer, log_odds - log_normalizer


@memoize_factory
def softmax(*bonuses: Bonus) -> Choice:
    """Returns the choice rule with probabilities proportional to `exp(beta * value + bonuses)`.

    Args:
        *bonuses: The terms to add to each option's weighted value, such as `rl.stickiness()`.
    """
    return Choice(jax.nn.log_softmax, bonuses)


@memoize_factory
def probit(*bonuses: Bonus, pairs: bool = False) -> Choice:
    """Returns the probit choice rule for two options.

    An option's probability is the standard normal CDF of the difference between the two options
    in `beta * value + bonuses`.

    Args:
        *bonuses: The terms to add to each option's weighted value, such as `rl.curiosity()`.
        pairs: Whether the learner may have more options, of which each trial offers at most two.
    """

    def compute_log_probs(preferences: Float[Array, " options"]) -> Float[Array, " options"]:
        if len(preferences) != 2:
            raise InputError(
                f"probit is for two options, not {len(preferences)}. Use softmax, or "
                "probit(pairs=True) if each trial offers two of them."
            )
        return jax.scipy.special.log_ndtr(preferences - preferences[::-1])

    return Choice(compute_log_probs, bonuses, pairs)


@memoize_factory
def bias(options: int = 2) -> Bonus:
    """Returns a constant bonus for each option, relative to option 0.

    Args:
        options: The number of options. With 2, the only parameter is `bias`, for option 1. With
            more, the parameters are `bias_1`, `bias_2` and so on.
    """
    check_count("options", options, minimum=2)
    names = ["bias"] if options == 2 else [f"bias_{option}" for option in range(1, options)]

    def compute_bonus(
        params: RuleParams, belief: Belief, previous_choice: Float[Array, " options"]
    ) -> Float[Array, " options"]:
        option_count = len(previous_choice)
        if option_count != options:
            raise InputError(
                f"This learner needs rl.bias(options={option_count}), not options={options}."
            )
        return jnp.stack([0.0, *(params[name] for name in names)])

    return Bonus(dict.fromkeys(names, _BONUS_WEIGHT), compute_bonus)


def _build_repetition_bonus(param_name: str, by_stimulus: bool) -> Bonus:
    """Returns a bonus of `params[param_name]` for repeating the previous choice."""

    def compute_bonus(
        params: RuleParams, belief: Belief, previous_choice: Float[Array, " options"]
    ) -> Float[Array, " options"]:
        return params[param_name] * previous_choice

    return Bonus({param_name: _BONUS_WEIGHT}, compute_bonus, by_stimulus)


@memoize_factory
def stickiness() -> Bonus:
    """Returns a bonus of `stickiness` for the option that was chosen on the previous trial."""
    return _build_repetition_bonus("stickiness", by_stimulus=False)


@memoize_factory
def habit() -> Bonus:
    """Returns a bonus of `habit` for the option most recently chosen for the current stimulus."""
    return _build_repetition_bonus("habit", by_stimulus=True)


def _get_uncertainty(belief: Belief) -> Float[Array, " options"]:
    """Returns `belief.uncertainty`, or raises `InputError` if the rule does not provide it."""
    if belief.uncertainty is None:
        raise InputError("This bonus needs a rule whose Belief has an uncertainty.")
    return belief.uncertainty


@memoize_factory
def curiosity() -> Bonus:
    """Returns the bonus `curiosity * uncertainty`, which models directed exploration."""

    def compute_bonus(
        params: RuleParams, belief: Belief, previous_choice: Float[Array, " options"]
    ) -> Float[Array, " options"]:
        return params["curiosity"] * _get_uncertainty(belief)

    return Bonus({"curiosity": _BONUS_WEIGHT}, compute_bonus)


@memoize_factory
def thompson() -> Bonus:
    """Returns the bonus `thompson * value / total_uncertainty`, which models random exploration.

    The total uncertainty is the square root of the sum of the offered options' variances.
    """

    def compute_bonus(
        params: RuleParams, belief: Belief, previous_choice: Float[Array, " options"]
    ) -> Float[Array, " options"]:
        net_value = belief.value if belief.punishment is None else belief.value - belief.punishment
        total_variance = jnp.sum(_get_uncertainty(belief) ** 2, where=belief.offered)
        return params["thompson"] * net_value / jnp.sqrt(total_variance)

    return Bonus({"thompson": make_reward_weight_param()}, compute_bonus)
