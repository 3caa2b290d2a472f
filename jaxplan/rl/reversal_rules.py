"""Learning rules for tasks whose contingencies reverse."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from jaxplan.core.errors import InputError
from jaxplan.core.signals import compute_net_reward
from jaxplan.rl.factories import check_table_size, make_rate_param, memoize_factory
from jaxplan.rl.indexing import make_cell_mask, select_row
from jaxplan.rl.parts import Belief, PredictionErrors, Rule, RuleParams
from jaxplan.runtime.pytrees import PyTree


class _ExperienceState(NamedTuple):
    """Each option's value, and the discounted number of outcomes on which it is based."""

    values: Float[Array, "stimuli options"]
    experience: Float[Array, "stimuli options"]


@memoize_factory
def make_fictive_rule(
    options: int = 2, states: int = 1, *, rates: str | None = None, midpoint: float = 0
) -> Rule:
    """Returns a delta rule that assumes that every other option had the opposite outcome.

    Args:
        options: The number of options to choose from.
        states: The number of distinct stimuli.
        rates: With `"sign"`, the chosen option's prediction error selects `alpha_positive` or
            `alpha_negative` for all options. By default, there is one rate, `alpha`.
        midpoint: The initial value, and the outcome that is its own opposite. Use 0 for outcomes
            of 1 and -1, and 0.5 for outcomes of 1 and 0.
    """
    check_table_size(options, states)
    if rates not in (None, "sign"):
        raise InputError(f"rates must be 'sign' or None, not {rates!r}.")
    rate_names = ["alpha_positive", "alpha_negative"] if rates else ["alpha"]

    def update_values(
        params: RuleParams,
        values: Float[Array, "stimuli options"],
        stimulus: Int[ArrayLike, ""],
        action: Int[ArrayLike, ""],
        outcome: PyTree,
    ) -> tuple[Float[Array, "stimuli options"], PredictionErrors]:
        reward = compute_net_reward(outcome)
        is_chosen = make_cell_mask(values, stimulus, action)
        errors = jnp.where(is_chosen, reward, 2 * midpoint - reward) - values
        chosen_error = jnp.where(is_chosen, errors, 0).sum()
        rate = jnp.where(chosen_error >= 0, params[rate_names[0]], params[rate_names[-1]])
        is_stimulus = is_chosen.any(axis=1, keepdims=True) if states > 1 else True
        return values + jnp.where(is_stimulus, rate * errors, 0), {"prediction_error": chosen_error}

    return Rule(
        settings=dict.fromkeys(rate_names, make_rate_param()),
        start=lambda params: jnp.full((states, options), midpoint, float),
        predict=lambda params, values, stimulus: Belief(select_row(values, stimulus)),
        learn=update_values,
        states=states,
    )


@memoize_factory
def make_experience_rule(options: int = 2, states: int = 1) -> Rule:
    """Returns the experience-weighted attraction rule, whose learning slows with experience.

    After an outcome, the chosen option's experience `n` becomes `rho * n + 1`. Its value becomes
    `phi * n * value + reward`, divided by the new experience. Both start at 0.

    Args:
        options: The number of options to choose from.
        states: The number of distinct stimuli.
    """
    check_table_size(options, states)

    def init_state(params: RuleParams) -> _ExperienceState:
        return _ExperienceState(jnp.zeros((states, options)), jnp.zeros((states, options)))

    def update_state(
        params: RuleParams,
        state: _ExperienceState,
        stimulus: Int[ArrayLike, ""],
        action: Int[ArrayLike, ""],
        outcome: PyTree,
    ) -> tuple[_ExperienceState, PredictionErrors]:
        reward = compute_net_reward(outcome)
        is_chosen = make_cell_mask(state.values, stimulus, action)
        experience = params["rho"] * state.experience + 1
        values = (params["phi"] * state.experience * state.values + reward) / experience
        next_state = _ExperienceState(
            values=jnp.where(is_chosen, values, state.values),
            experience=jnp.where(is_chosen, experience, state.experience),
        )
        error = jnp.where(is_chosen, reward - state.values, 0).sum()
        return next_state, {"prediction_error": error}

    return Rule(
        settings={"phi": make_rate_param(0.5), "rho": make_rate_param(0.5)},
        start=init_state,
        predict=lambda params, state, stimulus: Belief(select_row(state.values, stimulus)),
        learn=update_state,
        states=states,
    )
