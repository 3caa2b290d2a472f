"""A small recurrent network for learning tasks, as a flexible benchmark for the learners."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int, PRNGKeyArray

from jaxplan.core.errors import InputError, check_count
from jaxplan.core.model import Model, get_parameter_shapes, masked_log_softmax
from jaxplan.core.params import check_known_names
from jaxplan.core.signals import Cue, check_cues, get_legal_options, get_offered, get_stimulus
from jaxplan.nets.recipes import REFERENCE_SIZE, Recipe, build_training, choose_dense_defaults
from jaxplan.runtime.pytrees import PyTree, flatten_by_name

# The limit on `units`, and on `options * states`.
_MAX_SIZE = 10_000
RECURRENT_RECIPE = Recipe(
    learning_rate=0.01, weight_decay=0.1, dropout=0.0, mirrors=False, batch_size=16, epochs=150
)


class _RecurrentNetwork(nn.Module):
    """A GRU cell with a linear readout. `cell` and `output` are keys in stored weights."""

    option_count: int
    stimulus_count: int
    unit_count: int

    def setup(self) -> None:
        self.cell = nn.GRUCell(self.unit_count)
        self.output = nn.Dense(self.option_count, kernel_init=nn.initializers.zeros)

    def compute_log_probs(
        self, hidden: Float[ArrayLike, " units"], stimulus: Int[ArrayLike, ""]
    ) -> Float[Array, " options"]:
        """Returns the log probability of each option for `stimulus`."""
        features = jnp.append(hidden, 1)
        if self.stimulus_count > 1:
            # Each stimulus has separate readout weights. The appended 1 adds a shared readout.
            stimulus_one_hot = jax.nn.one_hot(stimulus, self.stimulus_count)
            features = jnp.outer(jnp.append(stimulus_one_hot, 1), features)
        return nn.log_softmax(self.output(features.ravel()))

    def update_hidden_state(
        self,
        hidden: Float[Array, " units"],
        stimulus: Int[ArrayLike, ""],
        action: Int[ArrayLike, ""],
        outcomes: Float[Array, " outcomes"],
    ) -> Float[Array, " units"]:
        """Returns the hidden state after `action` for `stimulus` has led to `outcomes`."""
        choice_one_hot = jax.nn.one_hot(
            stimulus * self.option_count + action, self.stimulus_count * self.option_count
        )
        # arcsinh keeps rewards of any magnitude within the range of the gates.
        outcome_features = jnp.append(jnp.arcsinh(outcomes), 1)
        # With the appended ones, the outer product has both main effects and their interaction.
        inputs = jnp.outer(jnp.append(choice_one_hot, 1), outcome_features).ravel()
        next_hidden, _ = self.cell(hidden, inputs)
        return next_hidden

    def __call__(self, outcomes: Float[Array, " outcomes"]) -> Float[Array, " options"]:
        """Runs both methods once, so that `init` creates all weights."""
        zero = jnp.int32(0)
        hidden = self.update_hidden_state(jnp.zeros(self.unit_count), zero, zero, outcomes)
        return self.compute_log_probs(hidden, zero)


def check_recurrent_arguments(
    options: int, states: int, units: int, outcomes: int, recipe: Recipe
) -> None:
    """Raises `InputError` if a size is out of range, or `recipe` has an unsupported setting."""
    check_count("options", options, minimum=2)
    check_count("states", states)
    check_count("units", units)
    check_count("outcomes", outcomes)
    if max(options * states, units) > _MAX_SIZE:
        raise InputError(
            f"units and options * states must each be at most {_MAX_SIZE:,}, not {units:,} and "
            f"{options * states:,}."
        )
    if not isinstance(recipe, Recipe) or recipe.dropout or recipe.mirrors or recipe.init_sd:
        raise InputError(
            f"recipe must be a nets.Recipe with no dropout, mirrors or init_sd, not {recipe!r}."
        )


def encode_outcome(outcome: PyTree, outcomes: int) -> Float[Array, " outcomes"]:
    """Returns one trial's `outcome` as a vector, which must have the length `outcomes`."""
    outcome_values = jnp.array(jax.tree.leaves(outcome), float).ravel()
    if len(outcome_values) != outcomes:
        raise InputError(
            f"Each outcome has {len(outcome_values)} values, but the network was created with "
            f"outcomes={outcomes}."
        )
    return outcome_values


@functools.cache  # Equal arguments share one Model, and so its compiled code.
def recurrent(
    options: int = 2,
    states: int = 1,
    units: int = 8,
    *,
    outcomes: int = 1,
    recipe: Recipe = RECURRENT_RECIPE,
) -> Model:
    """Returns a gated recurrent network that predicts choices from the same inputs as a learner.

    The model observes an `rl.Cue`, or `None`. Its state is a vector of `units` values, which is
    reset to 0 at the start of each block.

    Args:
        options: The number of options to choose from.
        states: The number of distinct stimuli.
        units: The size of the hidden state.
        outcomes: The number of values in an outcome: 1, or 2 for an `rl.Feedback`.
        recipe: The training configuration, whose `batch_size` counts whole blocks. It must not set
            `dropout`, `mirrors` or `init_sd`.

    Raises:
        InputError: If a size is out of range, or `recipe` has an unsupported setting.
    """
    check_recurrent_arguments(options, states, units, outcomes, recipe)
    network = _RecurrentNetwork(options, states, units)

    @jax.jit
    def init_params(key: PRNGKeyArray) -> PyTree:
        return network.init(key, jnp.zeros(outcomes))["params"]

    def compute_log_probs(
        params: PyTree, cue: Cue | None, hidden: Float[Any, " units"] = None
    ) -> Float[Array, " options"]:
        log_probs = jnp.asarray(
            network.apply({"params": params}, hidden, get_stimulus(cue), method="compute_log_probs")
        )
        offered = get_offered(cue)
        return log_probs if offered is None else masked_log_softmax(log_probs, offered)

    def update_state(
        params: PyTree,
        hidden: Float[Array, " units"],
        cue: Cue | None,
        action: Int[ArrayLike, ""],
        outcome: PyTree,
    ) -> Float[Array, " units"]:
        outcome_values = encode_outcome(outcome, outcomes)
        next_hidden = network.apply(
            {"params": params},
            hidden,
            get_stimulus(cue),
            action,
            outcome_values,
            method="update_hidden_state",
        )
        return jnp.asarray(next_hidden)

    def check_inputs(params: PyTree, cues: object) -> None:
        check_cues(cues, states, options)
        check_known_names(flatten_by_name(params), get_parameter_shapes(model))

    network_settings = {
        "network": "recurrent",
        "options": options,
        "states": states,
        "units": units,
        "outcomes": outcomes,
    }
    choose_defaults = functools.partial(choose_dense_defaults, REFERENCE_SIZE)
    model = Model(
        init=init_params,
        log_probs=compute_log_probs,
        legal=functools.partial(get_legal_options, options),
        start=lambda params: jnp.zeros(units),
        update=update_state,
        check=check_inputs,
        training=build_training(
            recipe, choose_defaults, compute_loss=None, network_settings=network_settings
        ),
    )
    return model
