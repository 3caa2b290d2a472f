"""The Iowa gambling task, with the models PVL-delta, PVL-decay, VPP and ORL."""

import functools
import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int
lazy import pandas as pd

from jaxplan.core.combinators.reparameterization import substitute_params
from jaxplan.core.errors import InputError, check_count
from jaxplan.core.model import Model
from jaxplan.core.params import Param
from jaxplan.core.signals import Cue, Feedback, compute_net_reward
from jaxplan.core.task import Design
from jaxplan.core.trials import Trials
from jaxplan.rl.factories import make_rate_param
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

DECK_COUNT = 4
_PAYOFF_UNIT = 100
# Each simulated deck repeats ten cards. Decks A and B lose 250 per ten cards, and C and D gain 250.
_STANDARD_GAINS = (100, 100, 50, 50)
_STANDARD_LOSSES = (
    (0, 0, 150, 0, 300, 0, 200, 0, 250, 350),
    (0, 0, 0, 0, 0, 0, 0, 0, 1250, 0),
    (0, 0, 50, 0, 50, 0, 50, 0, 50, 50),
    (0, 0, 0, 0, 0, 0, 0, 0, 0, 250),
)
_NON_NEGATIVE = (0, math.inf)
_WEIGHT = Param(0.0, (-50, 50), (-3, 3))
_CONSISTENCY = Param(1.0, (0, 5), (0.2, 2), "logit", domain=_NON_NEGATIVE)


class _DeckState(NamedTuple):
    """Each deck's expected value, expected frequency of gains, and perseverance."""

    values: Float[Array, " decks"]
    frequencies: Float[Array, " decks"]
    perseverance: Float[Array, " decks"]


def _init_state(params: RuleParams) -> _DeckState:
    return _DeckState(jnp.zeros(DECK_COUNT), jnp.zeros(DECK_COUNT), jnp.zeros(DECK_COUNT))


def _compute_utility(params: RuleParams, payoff: Float[Array, ""]) -> Float[Array, ""]:
    """Returns the prospect utility of a net payoff."""
    # The logarithm of 0 would give `shape` a NaN gradient.
    log_magnitude = jnp.log(jnp.where(payoff == 0, 1, jnp.abs(payoff)))
    magnitude = jnp.where(payoff == 0, 0, jnp.exp(params["shape"] * log_magnitude))
    return jnp.where(payoff >= 0, magnitude, -params["aversion"] * magnitude)


def _build_prospect_model(model_name: str) -> Model:
    """Returns `pvl-delta`, `pvl-decay` or `vpp`."""
    has_perseverance = model_name == "vpp"

    def predict_belief(params: RuleParams, state: _DeckState, stimulus: Array) -> Belief:
        if has_perseverance:
            return Belief(params["w"] * state.values + (1 - params["w"]) * state.perseverance)
        return Belief(state.values)

    def update_state(
        params: RuleParams, state: _DeckState, stimulus: Array, action: Array, outcome: PyTree
    ) -> tuple[_DeckState, PredictionErrors]:
        payoff = compute_net_reward(outcome) / _PAYOFF_UNIT
        utility = _compute_utility(params, payoff)
        is_chosen = jnp.arange(DECK_COUNT) == action
        errors = jnp.where(is_chosen, utility - state.values, 0)
        if model_name == "pvl-decay":
            values = params["A"] * state.values + jnp.where(is_chosen, utility, 0)
        else:
            values = state.values + params["A"] * errors
        state = state._replace(values=values)
        if has_perseverance:
            increment = jnp.where(payoff >= 0, params["p_gain"], params["p_loss"])
            perseverance = params["k"] * state.perseverance + jnp.where(is_chosen, increment, 0)
            state = state._replace(perseverance=perseverance)
        return state, {"utility": utility, "prediction_error": errors.sum()}

    settings = {
        "A": make_rate_param(),
        "shape": Param(0.5, (0, 2), (0.1, 1.2), "logit", domain=_NON_NEGATIVE),
        "aversion": Param(1.0, (0, 10), (0.1, 4), "logit", domain=_NON_NEGATIVE),
    }
    if has_perseverance:
        weight = make_rate_param(0.5)
        settings |= {"p_gain": _WEIGHT, "p_loss": _WEIGHT, "k": weight, "w": weight}
    rule = Rule(settings=settings, start=_init_state, predict=predict_belief, learn=update_state)

    def compute_inner_params(params: RuleParams) -> RuleParams:
        return {name: params[name] for name in settings} | {"beta": 3.0 ** params["c"] - 1}

    return substitute_params(learner(rule), settings | {"c": _CONSISTENCY}, compute_inner_params)


def _build_outcome_representation_model() -> Model:
    """Returns `orl`, which learns each deck's value and its frequency of gains separately."""

    def predict_belief(params: RuleParams, state: _DeckState, stimulus: Array) -> Belief:
        bonus = params["beta_f"] * state.frequencies + params["beta_p"] * state.perseverance
        return Belief(state.values + bonus)

    def update_state(
        params: RuleParams, state: _DeckState, stimulus: Array, action: Array, outcome: PyTree
    ) -> tuple[_DeckState, PredictionErrors]:
        payoff = compute_net_reward(outcome) / _PAYOFF_UNIT
        chosen_rate = jnp.where(payoff >= 0, params["a_rew"], params["a_pun"])
        other_rate = jnp.where(payoff >= 0, params["a_pun"], params["a_rew"])
        is_chosen = jnp.arange(DECK_COUNT) == action
        errors = jnp.where(is_chosen, payoff - state.values, 0)
        frequency_targets = jnp.sign(payoff) * jnp.where(is_chosen, 1, -1 / (DECK_COUNT - 1))
        frequency_rates = jnp.where(is_chosen, chosen_rate, other_rate)
        next_state = _DeckState(
            state.values + chosen_rate * errors,
            state.frequencies + frequency_rates * (frequency_targets - state.frequencies),
            jnp.where(is_chosen, 1, state.perseverance) * params["retention"],
        )
        return next_state, {"prediction_error": errors.sum()}

    rates = {"a_rew": make_rate_param(0.2, (0.02, 0.6)), "a_pun": make_rate_param(0.1, (0.01, 0.4))}
    weights = {"beta_f": _WEIGHT, "beta_p": _WEIGHT}
    rule = Rule(
        settings=rates | weights | {"retention": make_rate_param()},
        start=_init_state,
        predict=predict_belief,
        learn=update_state,
    )

    def compute_inner_params(params: RuleParams) -> RuleParams:
        retention = jnp.exp(-math.log(3) * params["K"])
        return {name: params[name] for name in rates | weights} | {
            "retention": retention,
            "beta": 1.0,
        }

    spec = rates | {"K": Param(0.5, (0, 5), (0.05, 2), "logit", domain=_NON_NEGATIVE)} | weights
    return substitute_params(learner(rule), spec, compute_inner_params)


@functools.cache
def _build_named_model(model_name: str) -> Model:
    if model_name == "orl":
        return _build_outcome_representation_model()
    return _build_prospect_model(model_name)


def _build_model(
    model_name: str, parts: frozenset[str], trials: Trials, initial_value: float | None
) -> Model:
    reject_initial_value(initial_value)
    return _build_named_model(model_name)


def _encode_trials(columns: Columns) -> EncodedTrials:
    action = to_indices(columns["choice"], -1)
    outcome = Feedback(columns["gain"], np.abs(columns["loss"]))
    return EncodedTrials(Cue(np.zeros_like(action)), action, outcome, tuple("ABCD"))


def _decode_trials(trials: Trials) -> Columns:
    gain, loss = (np.where(trials.teach, amounts, np.nan) for amounts in trials.outcome)
    return mask_missed(trials, {"choice": trials.action, "gain": gain, "loss": 0 - loss})


def _make_deck_design(
    trials: Trials,
    deck_index: Int[np.ndarray, " cards"],
    card_index: Int[np.ndarray, " cards"],
    cards: Feedback,
) -> Design:
    """Returns a design whose draw `n` from a deck is one of the `cards` with that `card_index`.

    A deck starts again after its last card.
    """
    deck_sizes = np.zeros(DECK_COUNT, int)
    np.maximum.at(deck_sizes, deck_index, card_index + 1)
    if not deck_sizes.all():
        raise InputError(f"Deck {deck_sizes.argmin()} was never chosen, so its cards are unknown.")
    pool_count = DECK_COUNT * deck_sizes.max()
    pools = payoffs.OutcomePools(card_index * DECK_COUNT + deck_index, cards, pool_count)

    def draw_card(_: None, key: Array, action: Array, choice_count: Array) -> Feedback:
        return pools.draw(key, choice_count % jnp.asarray(deck_sizes)[action] * DECK_COUNT + action)

    return payoffs.make_design(trials, (), None, draw_card, DECK_COUNT)


def _build_design(trials: Trials) -> Design:
    draws = trials[trials.teach]
    card_index = pd.Series(draws.action).groupby([draws.block, draws.action]).cumcount()
    return _make_deck_design(trials, draws.action, card_index.to_numpy(), draws.outcome)


def _sample_design(
    generator: np.random.Generator, participant_count: int, trials: int = 100
) -> Design:
    check_count("trials", trials)
    table = dict.fromkeys(("choice", "gain", "loss"), np.zeros(trials))
    deck_index, card_index = np.indices(np.shape(_STANDARD_LOSSES)).reshape(2, -1)
    cards = Feedback(np.take(_STANDARD_GAINS, deck_index), np.ravel(_STANDARD_LOSSES))
    schedule = IOWA.make_schedule([table] * participant_count)
    return _make_deck_design(schedule, deck_index, card_index, cards)


IOWA: Paradigm = Paradigm(
    name="iowa",
    parts_by_model=dict.fromkeys(("orl", "pvl-delta", "pvl-decay", "vpp"), ()),
    report_models=("orl", "pvl-delta", "pvl-decay", "vpp"),
    encode=_encode_trials,
    decode=_decode_trials,
    build_model=_build_model,
    build_design=_build_design,
    sample_design=_sample_design,
)
