"""The reinforcement learning and working memory (RLWM) task of Collins and Frank (2012)."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from jaxplan.core.components import Latents
from jaxplan.core.errors import InputError, check_count
from jaxplan.core.model import Model
from jaxplan.core.params import Param, check_param_values
from jaxplan.core.task import Design
from jaxplan.core.trials import Trials
from jaxplan.rl.factories import make_rate_param
from jaxplan.rl.indexing import make_cell_mask, select_row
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

ACTION_COUNT = 3
# A response at or before this many seconds counts as a missed trial.
_MAX_PREMATURE_TIME = 0.15
_INVERSE_TEMPERATURE = 25
_SCHEDULE_COLUMNS = ("set_size", "stimulus", "correct_choice")
_SET_SIZES = (2, 2, 3, 4, 5, 6)
_PRESENTATION_COUNT = 10


class SetCue(NamedTuple):
    """What a participant sees on one trial.

    Attributes:
        stimulus: The index of the stimulus within its block.
        set_size: The number of stimuli in the block.
        condition: The index of the condition, which `Trials.with_condition` sets.
    """

    stimulus: ArrayLike
    set_size: ArrayLike
    condition: ArrayLike | None = None


class _MemoryState(NamedTuple):
    """The learned values, the contents of working memory, and the one-hot previous action."""

    values: Float[Array, "stimuli actions"]
    memory: Float[Array, "stimuli actions"]
    previous_choice: Float[Array, " actions"]


def _build_spec(has_bias: bool) -> dict[str, Param]:
    spec = {
        "alpha": make_rate_param(0.03, (0.003, 0.3)),
        "stick": Param(0.0, (-1, 1), (-0.04, 0.06)),
        "rho": make_rate_param(0.9, (0.6, 0.99)),
        "decay": make_rate_param(0.15, (0.02, 0.45)),
        "lapse": make_rate_param(0.02, (0.002, 0.1)),
    }
    if has_bias:
        spec["bias_wm"] = make_rate_param(0.5, (0.1, 0.95))
    return spec | {"capacity": Param(3.3, (2, 5), (2.1, 4.9), domain=(0, math.inf))}


@dataclasses.dataclass(frozen=True)
class _MemoryLearner:
    """The functions of one model. `has_bias` is whether `bias_wm` is free."""

    model_name: str
    has_bias: bool
    stimulus_count: int

    def init_state(self, params: RuleParams) -> _MemoryState:
        uniform = jnp.full((self.stimulus_count, ACTION_COUNT), 1 / ACTION_COUNT)
        return _MemoryState(uniform, uniform, jnp.zeros(ACTION_COUNT))

    def compute_log_probs(
        self, params: RuleParams, cue: SetCue, state: _MemoryState | None = None
    ) -> Float[Array, " actions"]:
        state = self.init_state(params) if state is None else state

        def compute_policy(table: Float[Array, "stimuli actions"]) -> Float[Array, " actions"]:
            utilities = select_row(table, cue.stimulus) + params["stick"] * state.previous_choice
            return jax.nn.softmax(_INVERSE_TEMPERATURE * utilities)

        weight = params["rho"] * jnp.minimum(1, params["capacity"] / cue.set_size)
        policy = weight * compute_policy(state.memory) + (1 - weight) * compute_policy(state.values)
        return jnp.log((1 - params["lapse"]) * policy + params["lapse"] / ACTION_COUNT)

    def update_state(
        self,
        params: RuleParams,
        state: _MemoryState,
        cue: SetCue,
        action: Int[Array, ""],
        reward: Float[Array, ""],
    ) -> _MemoryState:
        memory_bias = params["bias_wm"] if self.has_bias else 1
        value_bias = 0 if self.model_name == "no-rl-loss" else memory_bias
        memory_rate = jnp.where(reward == 0, memory_bias, 1)
        value_rate = params["alpha"] * jnp.where(reward == 0, value_bias, 1)
        value_target = 1 if self.model_name == "habit" else reward
        is_chosen = make_cell_mask(state.values, cue.stimulus, action)
        memory = state.memory + params["decay"] * (1 / ACTION_COUNT - state.memory)
        return _MemoryState(
            values=state.values
            + jnp.where(is_chosen, value_rate * (value_target - state.values), 0),
            memory=memory + jnp.where(is_chosen, memory_rate * (reward - memory), 0),
            previous_choice=jax.nn.one_hot(action, ACTION_COUNT),
        )

    def compute_latents(
        self, params: RuleParams, state: _MemoryState, cue: SetCue, action: Array, reward: Array
    ) -> Latents:
        values = select_row(state.values, cue.stimulus)
        predictions = {"value": values, "memory": select_row(state.memory, cue.stimulus)}
        target = 1 if self.model_name == "habit" else reward
        return predictions, {"prediction_error": target - values[action]}

    def check_inputs(self, params: RuleParams, cues: Any) -> None:
        check_param_values(_build_spec(self.has_bias), params)
        if cues is None:
            return
        if not hasattr(cues, "set_size") or np.max(cues.stimulus) >= self.stimulus_count:
            raise InputError(
                f"This model is for RLWM trials with up to {self.stimulus_count} stimuli per block."
            )


@functools.cache
def _build_learner_model(learner: _MemoryLearner) -> Model:
    return Model(
        spec=_build_spec(learner.has_bias),
        log_probs=learner.compute_log_probs,
        start=learner.init_state,
        update=learner.update_state,
        latents=learner.compute_latents,
        check=learner.check_inputs,
        starts=4,
    )


def _build_model(
    model_name: str, parts: frozenset[str], trials: Trials, initial_value: float | None
) -> Model:
    reject_initial_value(initial_value)
    has_bias = model_name in ("shared-bias", "habit") or "wm-bias" in parts
    stimulus_count = int(trials.observation.set_size.max())
    return _build_learner_model(_MemoryLearner(model_name, has_bias, stimulus_count))


def _encode_trials(columns: Columns) -> EncodedTrials:
    is_missed = np.isnan(columns["reward"])
    if "rt" in columns:
        is_missed |= columns["rt"] <= _MAX_PREMATURE_TIME
    action = to_indices(np.where(is_missed, np.nan, columns["choice"]), -1)
    cue = SetCue(to_indices(columns["stimulus"]), to_indices(columns["set_size"]))
    return EncodedTrials(cue, action, columns["reward"], tuple(range(ACTION_COUNT)))


def _decode_trials(trials: Trials) -> Columns:
    return mask_missed(trials, {"choice": trials.action, "reward": trials.outcome})


def _build_design(trials: Trials) -> Design:
    correct_choice = payoffs.get_payoff_columns(trials, ["correct_choice"])
    rewards = (correct_choice == np.arange(ACTION_COUNT)).astype(float)
    draw_reward = payoffs.draw_fixed_reward
    return payoffs.make_design(trials, _SCHEDULE_COLUMNS, rewards, draw_reward, ACTION_COUNT)


def _sample_design(
    generator: np.random.Generator, participant_count: int, blocks: int = 18
) -> Design:
    check_count("blocks", blocks)

    def sample_block(block_index: int, set_size: int) -> Columns:
        rounds = np.tile(np.arange(set_size), (_PRESENTATION_COUNT, 1))
        stimulus = generator.permuted(rounds, axis=1).ravel()
        return {
            "block": np.full(len(stimulus), block_index + 1),
            "set_size": np.full(len(stimulus), set_size),
            "stimulus": stimulus,
            "correct_choice": generator.integers(ACTION_COUNT, size=set_size)[stimulus],
            "choice": np.zeros(len(stimulus)),
            "reward": np.zeros(len(stimulus)),
        }

    def sample_table() -> Columns:
        set_sizes = generator.permutation(np.resize(_SET_SIZES[::-1], blocks))
        tables = [sample_block(index, set_size) for index, set_size in enumerate(set_sizes)]
        return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}

    return _build_design(RLWM.make_schedule([sample_table() for _ in range(participant_count)]))


RLWM: Paradigm = Paradigm(
    name="rlwm",
    parts_by_model={"rlwm": (), "shared-bias": (), "no-rl-loss": ("wm-bias",), "habit": ()},
    report_models=("rlwm", "shared-bias", "habit"),
    integer_params=("capacity",),
    encode=_encode_trials,
    decode=_decode_trials,
    build_model=_build_model,
    build_design=_build_design,
    sample_design=_sample_design,
)
