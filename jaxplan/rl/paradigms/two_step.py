"""The two-step task, in the Daw version and the novel version of Kool et al. (2016).

In the novel version, an action is the first choice. In the Daw version, it is both choices, as
`2 * choice1 + choice2`, and the observation holds the transition that follows the first choice.
"""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from jaxplan.core.components import Latents
from jaxplan.core.errors import InputError, check_count
from jaxplan.core.model import Model
from jaxplan.core.params import Normal, Param, check_param_values
from jaxplan.core.task import Design
from jaxplan.core.trials import Trials
from jaxplan.rl.choice_rules import compute_binary_log_probs
from jaxplan.rl.factories import make_rate_param
from jaxplan.rl.indexing import Cells, fill_cells, replace_cell, select_cell
from jaxplan.rl.paradigms import payoffs
from jaxplan.rl.paradigms.definition import (
    Columns,
    EncodedTrials,
    Paradigm,
    mask_missed,
    reject_initial_value,
    to_indices,
)
from jaxplan.rl.parts import RuleParams

PROBABILITY_COLUMNS = ("p00", "p01", "p10", "p11")
PAYOFF_COLUMNS = ("payoff0", "payoff1")
_SCHEDULE_COLUMNS = ("state1", "left1", "common", *PROBABILITY_COLUMNS, *PAYOFF_COLUMNS)
_COMMON_PROBABILITY = 0.7
_GAMMA_SHAPE = 4.82
_GAMMA_SCALE = 0.88
_FIXED_WEIGHTS = {"mb": 1.0, "mf": 0.0}


class TwoStepCue(NamedTuple):
    """The schedule of one trial.

    Attributes:
        state: The first state, which is always 0 in the Daw version.
        left: The first-stage stimulus that is on the left, or `None` if that was not recorded.
        is_common: Whether the second state equals the first choice, or `None` in the novel version.
            A model must not use it for the probability of the first choice.
        condition: The index of the condition, which `Trials.with_condition` sets.
    """

    state: ArrayLike
    left: ArrayLike | None
    is_common: ArrayLike | None
    condition: ArrayLike | None = None


class _TwoStepState(NamedTuple):
    """The state of a two-step learner. A state and a choice have the index `2 * state + choice`.

    Attributes:
        first_values: The model-free value of each first state and choice.
        second_values: The value of each second state and choice or, in the novel version, state.
        evidence: For each first state, the number of common transitions minus that of rare ones.
        previous_index: The index of the previous first state and choice, or -1.
        previous_side: 1 if the previous choice was on the left, -1 if on the right, or else 0.
    """

    first_values: Cells
    second_values: Cells
    evidence: Cells
    previous_index: Int[Array, ""]
    previous_side: Int[Array, ""]


def _compute_beta_log_prior(beta: Array) -> Array:
    """Returns the log density of the gamma prior of an inverse temperature."""
    log_normalizer = math.lgamma(_GAMMA_SHAPE) + _GAMMA_SHAPE * math.log(_GAMMA_SCALE)
    return (_GAMMA_SHAPE - 1) * jnp.log(beta) - beta / _GAMMA_SCALE - log_normalizer


def _build_spec(model_name: str, parts: frozenset[str]) -> dict[str, Param]:
    beta = Param(3.0, (0, 20), (0.5, 8), "log", _compute_beta_log_prior, domain=(0, math.inf))
    stickiness = Param(0.0, (-20, 20), (-0.5, 0.5), prior=Normal(0.15, 1.42))
    spec = {"beta": beta, "alpha": make_rate_param(0.5)}
    if "stages" in parts:
        spec |= {"beta2": beta, "alpha2": make_rate_param(0.5)}
    if model_name != "mb":
        spec["lambda"] = make_rate_param(0.5)
    if model_name == "hybrid":
        spec["w"] = make_rate_param(0.5)
    return spec | {f"stick_{part}": stickiness for part in ("choice", "side") if part in parts}


@dataclasses.dataclass(frozen=True)
class _TwoStepLearner:
    """The functions of one model, for one version of the task."""

    model_name: str
    parts: frozenset[str]
    is_daw: bool

    def init_state(self, params: RuleParams) -> _TwoStepState:
        first_state_count = 1 if self.is_daw else 2
        return _TwoStepState(
            first_values=fill_cells(2 * first_state_count),
            second_values=fill_cells(4 if self.is_daw else 2),
            evidence=fill_cells(first_state_count),
            previous_index=jnp.int32(-1),
            previous_side=jnp.int32(0),
        )

    def _compute_first_values(
        self, params: RuleParams, cue: TwoStepCue, state: _TwoStepState
    ) -> list[Array]:
        """Returns each first choice's mixture of its model-based and its model-free value."""
        values = state.second_values
        if self.is_daw:
            values = jnp.maximum(values[0], values[1]), jnp.maximum(values[2], values[3])
        evidence = 1 if "instructed" in self.parts else select_cell(state.evidence, cue.state)
        transition = 0.5 + jnp.sign(evidence) * ((_COMMON_PROBABILITY if self.is_daw else 1) - 0.5)
        weight = params["w"] if self.model_name == "hybrid" else _FIXED_WEIGHTS[self.model_name]
        return [
            weight * (transition * values[choice] + (1 - transition) * values[1 - choice])
            + (1 - weight) * select_cell(state.first_values[choice::2], cue.state)
            for choice in range(2)
        ]

    def compute_log_probs(
        self, params: RuleParams, cue: TwoStepCue, state: _TwoStepState | None = None
    ) -> Float[Array, " actions"]:
        state = self.init_state(params) if state is None else state
        first_values = self._compute_first_values(params, cue, state)
        difference = first_values[1] - first_values[0]
        if "choice" in self.parts:
            offset = state.previous_index - 2 * cue.state
            difference += params["stick_choice"] * ((offset == 1).astype(int) - (offset == 0))
        if "side" in self.parts:
            side_of_second = jnp.where(cue.left == 1, 1, -1)
            difference += params["stick_side"] * (state.previous_side * side_of_second)
        first_log_probs = compute_binary_log_probs(params["beta"] * difference)
        if not self.is_daw:
            return jnp.stack(first_log_probs)
        values = state.second_values
        differences = values[1] - values[0], values[3] - values[2]
        log_probs = []
        for choice, first_log_prob in enumerate(first_log_probs):
            difference = jnp.where(
                jnp.asarray(cue.is_common), differences[choice], differences[1 - choice]
            )
            log_odds = params.get("beta2", params["beta"]) * difference
            log_probs += [first_log_prob + term for term in compute_binary_log_probs(log_odds)]
        return jnp.stack(log_probs)

    def _learn(
        self,
        params: RuleParams,
        state: _TwoStepState,
        cue: TwoStepCue,
        action: Int[Array, ""],
        reward: Float[Array, ""],
    ) -> tuple[_TwoStepState, dict[str, Array]]:
        """Returns the next state, and the prediction errors of both stages."""
        is_common = jnp.asarray(cue.is_common if self.is_daw else True)
        first_choice = jnp.where(action >= 2, 1, 0) if self.is_daw else action
        first_index = jnp.asarray(2 * cue.state + first_choice, jnp.int32)
        # A rare transition leads to the second state of the other first choice.
        second_index = jnp.where(is_common, action, action + 2 - 4 * first_choice)
        first_value = select_cell(state.first_values, first_index)
        second_value = select_cell(state.second_values, second_index)
        first_error = second_value - first_value
        second_error = reward - second_value

        first_value += params["alpha"] * (first_error + params.get("lambda", 0) * second_error)
        second_value += params.get("alpha2", params["alpha"]) * second_error
        evidence = select_cell(state.evidence, cue.state) + jnp.where(is_common, 1, -1)
        is_left = cue.left is not None and first_choice == cue.left
        next_state = _TwoStepState(
            first_values=replace_cell(state.first_values, first_index, first_value),
            second_values=replace_cell(state.second_values, second_index, second_value),
            evidence=replace_cell(state.evidence, cue.state, evidence),
            previous_index=first_index,
            previous_side=jnp.where(is_left, 1, -1).astype(jnp.int32),
        )
        return next_state, {"prediction_error1": first_error, "prediction_error2": second_error}

    def update_state(self, params: RuleParams, state: _TwoStepState, *trial: Any) -> _TwoStepState:
        next_state, _ = self._learn(params, state, *trial)
        return next_state

    def compute_latents(
        self, params: RuleParams, state: _TwoStepState, cue: TwoStepCue, *result: Any
    ) -> Latents:
        values = jnp.stack(self._compute_first_values(params, cue, state))
        _, errors = self._learn(params, state, cue, *result)
        return {"value": jnp.repeat(values, 2) if self.is_daw else values}, errors

    def check_inputs(self, params: RuleParams, cues: Any) -> None:
        check_param_values(_build_spec(self.model_name, self.parts), params)
        if cues is None:
            return
        if not hasattr(cues, "is_common") or (cues.is_common is not None) != self.is_daw:
            version = "Daw" if self.is_daw else "novel"
            raise InputError(f"This model is for trials of the {version} two-step task.")
        if "side" in self.parts and cues.left is None:
            raise InputError("+side needs the column left1, the stimulus that was on the left.")


@functools.cache
def _build_learner_model(learner: _TwoStepLearner) -> Model:
    return Model(
        spec=_build_spec(learner.model_name, learner.parts),
        log_probs=learner.compute_log_probs,
        start=learner.init_state,
        update=learner.update_state,
        latents=learner.compute_latents,
        check=learner.check_inputs,
    )


def _build_model(
    model_name: str, parts: frozenset[str], trials: Trials, initial_value: float | None
) -> Model:
    reject_initial_value(initial_value)
    is_daw = trials.observation.is_common is not None
    if "stages" in parts and not is_daw:
        raise InputError("+stages needs a second choice, which only the Daw version has.")
    learner = _TwoStepLearner(model_name, parts, is_daw)
    learner.check_inputs({}, trials.observation)
    return _build_learner_model(learner)


def _encode_trials(columns: Columns) -> EncodedTrials:
    is_daw = "choice2" in columns
    first_choice = columns["choice1"]
    cue = TwoStepCue(
        state=to_indices(columns.get("state1", np.zeros(len(first_choice)))),
        left=to_indices(columns["left1"]) if "left1" in columns else None,
        is_common=columns["common"] == 1 if is_daw else None,
    )
    action = 2 * first_choice + columns["choice2"] if is_daw else first_choice
    # A trial that timed out at either stage has no reward, and is skipped entirely.
    action = to_indices(np.where(np.isnan(columns["reward"]), np.nan, action), -1)
    options = ("0/0", "0/1", "1/0", "1/1") if is_daw else (0, 1)
    return EncodedTrials(cue, action, columns["reward"], options)


def decode_trials(trials: Trials) -> Columns:
    """Returns the choices, the second states and the rewards, with NaN on missed trials."""
    is_common = trials.observation.is_common
    columns = {"choice1": trials.action, "state2": trials.action}
    if is_common is not None:
        first_choice, second_choice = np.divmod(trials.action, 2)
        second_state = np.where(is_common, first_choice, 1 - first_choice)
        columns = {"choice1": first_choice, "state2": second_state, "choice2": second_choice}
    return mask_missed(trials, columns | {"reward": trials.outcome})


def _build_design(trials: Trials) -> Design:
    is_common = trials.observation.is_common
    if is_common is None:
        rewards = payoffs.get_payoff_columns(trials, PAYOFF_COLUMNS)
        return payoffs.make_design(trials, _SCHEDULE_COLUMNS, rewards, payoffs.draw_fixed_reward, 2)
    by_state = payoffs.get_payoff_columns(trials, PROBABILITY_COLUMNS)
    payoffs.check_probabilities(by_state, PROBABILITY_COLUMNS)
    by_action = np.where(is_common[:, None], by_state, np.roll(by_state, 2, axis=1))
    return payoffs.make_design(trials, _SCHEDULE_COLUMNS, by_action, payoffs.draw_binary_reward, 4)


def _sample_random_walks(
    generator: np.random.Generator, shape: tuple[int, int], low: float, high: float, std: float
) -> Float[np.ndarray, "walks trials"]:
    """Returns Gaussian random walks that are reflected at `low` and `high`."""
    width = high - low
    positions = generator.uniform(0, width, (shape[0], 1)) + generator.normal(0, std, shape).cumsum(
        1
    )
    return high - np.abs(positions % (2 * width) - width)


def _sample_design(
    generator: np.random.Generator, participant_count: int, trials: int = 125, version: str = "daw"
) -> Design:
    check_count("trials", trials)
    if version not in ("daw", "novel"):
        raise InputError(f"version must be 'daw' or 'novel', not {version!r}.")

    def sample_table() -> Columns:
        zeros = np.zeros(trials)
        table = {"left1": generator.integers(2, size=trials), "choice1": zeros, "reward": zeros}
        if version == "novel":
            walks = _sample_random_walks(generator, (2, trials), -4, 5, std=2).round()
            table["state1"] = generator.integers(2, size=trials)
            return table | dict(zip(PAYOFF_COLUMNS, walks, strict=True))
        walks = _sample_random_walks(generator, (4, trials), 0.25, 0.75, std=0.025)
        table["common"] = (generator.random(trials) < _COMMON_PROBABILITY).astype(int)
        return table | {"choice2": zeros} | dict(zip(PROBABILITY_COLUMNS, walks, strict=True))

    return _build_design(TWO_STEP.make_schedule([sample_table() for _ in range(participant_count)]))


TWO_STEP: Paradigm = Paradigm(
    name="two_step",
    parts_by_model=dict.fromkeys(
        ("hybrid", "mb", "mf"), ("choice", "side", "stages", "instructed")
    ),
    report_models=("hybrid+choice", "mb+choice", "mf+choice"),
    encode=_encode_trials,
    decode=decode_trials,
    build_model=_build_model,
    build_design=_build_design,
    sample_design=_sample_design,
)
