"""Training configurations for the networks, with their default hyperparameters and optimizers."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, Literal

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from jaxplan.core.components import Training
from jaxplan.core.errors import InputError, check_count
from jaxplan.runtime.pytrees import PyTree

# A network's size is `layers * units`. The default rates are scaled relative to `REFERENCE_SIZE`.
REFERENCE_SIZE = 1000
_MIN_LARGE_SIZE = 5000
# The data size that `Model.training` assumes until `train` specializes it.
_DEFAULT_EXAMPLE_COUNT = 10**5
_WARMUP_FRACTION = 0.05
# Each participant's embedding occurs in few batches, so it needs a higher learning rate.
_EMBEDDING_RATE_MULTIPLIER = 5


@dataclasses.dataclass(frozen=True)
class Recipe:
    """A network's training hyperparameters.

    A field that is `None` gets a default that depends on the network and the number of trials.

    Attributes:
        optimizer: The optimizer's name. `"adamw"` uses a linear warmup and a cosine decay.
            `"muon"` uses the same schedule, with Muon for the weight matrices. `"sgd"` is plain
            stochastic gradient descent, with a learning rate that falls on plateaus.
        learning_rate: The peak learning rate. For an MLP the default is 0.003 at 5 layers of 200
            units. It is inversely proportional to the square root of `layers * units`, because
            larger networks need smaller steps.
        weight_decay: The weight decay coefficient. It does not apply to biases or to `"sgd"`. For
            an MLP the default is 0.4 at 5 layers of 200 units. It is inversely proportional to
            the default learning rate, so the decay per step is constant.
        dropout: The fraction of each block's hidden units that is dropped.
        mirrors: Whether an MLP trains on a random one of each position's four mirror images.
        batch_size: The number of moves per step. For an MLP the default is 512, or 1,024 for a
            large network, whose weights are slow to update. The default is limited to a sixteenth
            of the moves.
        epochs: The number of passes over the data. For an MLP the default is 30, and fewer above a
            million moves. With the default, training also stops early after a third of the
            epochs without an improvement.
        patience: The number of epochs without a better validation loss after which `"sgd"`
            divides its learning rate by 10.
        init_sd: The standard deviation of an MLP's initial weights. With `None`, they are scaled
            to the width, and each block is initialized to the identity.
    """

    optimizer: Literal["adamw", "muon", "sgd"] = "adamw"
    learning_rate: float | None = None
    weight_decay: float | None = None
    dropout: float = 0.1
    mirrors: bool = True
    batch_size: int | None = None
    epochs: int | None = None
    patience: int = 1
    init_sd: float | None = None

    def __post_init__(self) -> None:
        if self.optimizer not in ("adamw", "muon", "sgd"):
            raise InputError(f"optimizer must be 'adamw', 'muon' or 'sgd', not {self.optimizer!r}.")
        # All defaults are valid, so any of them can replace `None` for validation.
        hyperparameters = self.filled(choose_dense_defaults(REFERENCE_SIZE, _DEFAULT_EXAMPLE_COUNT))
        for name in ("batch_size", "epochs", "patience"):
            check_count(name, hyperparameters[name])
        if not (
            0 < hyperparameters["learning_rate"] < math.inf
            and hyperparameters["weight_decay"] >= 0
            and 0 <= self.dropout < 1
        ):
            raise InputError(
                "A recipe needs learning_rate > 0, weight_decay >= 0 and 0 <= dropout < 1, not "
                f"learning_rate={self.learning_rate}, weight_decay={self.weight_decay} and "
                f"dropout={self.dropout}."
            )

    def filled(self, chosen: Mapping[str, Any]) -> dict[str, Any]:
        """Returns all fields by name, with defaults substituted for `None`.

        Args:
            chosen: The default values by field name. A field without one remains `None`.
        """
        return {
            name: chosen.get(name) if value is None else value
            for name, value in dataclasses.asdict(self).items()
        }


def choose_dense_defaults(network_size: int, example_count: int) -> dict[str, Any]:
    """Returns the default hyperparameters of a network with `layers * units == network_size`."""
    max_batch_size = 1024 if network_size >= _MIN_LARGE_SIZE else 512
    return {
        "learning_rate": 3e-3 * math.sqrt(REFERENCE_SIZE / network_size),
        "weight_decay": 0.4 * math.sqrt(network_size / REFERENCE_SIZE),
        "batch_size": min(max_batch_size, max(example_count // 16, 16)),
        "epochs": min(max(round(3e7 / example_count), 1), 30),
    }


def migrate_format_1_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Returns `settings` with the defaults that checkpoint format 1 stored as null filled in."""
    if settings.get("network") != "residual_mlp":
        return settings
    size = settings["layers"] * settings["units"]
    # These are the rules of that format, and must not follow later changes to the defaults.
    defaults = {
        "learning_rate": 3e-3 * math.sqrt(1000 / size),
        "weight_decay": 0.4 * math.sqrt(size / 1000),
        "batch_size": 1024 if size >= 5000 else 512,
    }
    return settings | {name: value for name, value in defaults.items() if settings[name] is None}


def build_training(
    recipe: Recipe,
    choose_defaults: Callable[[int], dict[str, Any]],
    compute_loss: Callable[..., Array] | None,
    network_settings: Mapping[str, Any],
    activation_count: int = 0,
) -> Training:
    """Returns a network's `Training`.

    Args:
        recipe: The user's hyperparameters.
        choose_defaults: Maps the number of examples to defaults for the `None` fields of `recipe`.
        compute_loss: The value of `Training.loss`.
        network_settings: The network's name and arguments, from which a checkpoint rebuilds it.
        activation_count: The number of values that the backward pass stores for one example.
    """

    def specialize_training(example_count: int) -> Training:
        defaults = choose_defaults(example_count)
        hyperparameters = recipe.filled(defaults)
        defaulted_names = sorted(name for name in defaults if getattr(recipe, name) is None)
        return Training(
            loss=compute_loss,
            optimizer=functools.partial(_build_optimizer, hyperparameters),
            batch_size=hyperparameters["batch_size"],
            epochs=hyperparameters["epochs"],
            patience=recipe.patience if recipe.optimizer == "sgd" else None,
            settings={**network_settings, **hyperparameters, "chosen": defaulted_names},
            give_up_after=None if recipe.epochs else max(hyperparameters["epochs"] // 3, 3),
            activations=activation_count,
            suited=specialize_training,
            traces_steps=True,
            migrate_settings=migrate_format_1_settings,
        )

    return specialize_training(_DEFAULT_EXAMPLE_COUNT)


def _build_schedule(peak_rate: float, step_count: Int[ArrayLike, ""]) -> optax.Schedule:
    """Returns a linear warmup to `peak_rate`, followed by a cosine decay to 0 at `step_count`."""
    warmup_step_count = jnp.ceil(_WARMUP_FRACTION * step_count)
    # Optax's schedules cannot take a traced length, so these have length 1 and take a fraction.
    warmup_schedule = optax.linear_schedule(peak_rate / 100, peak_rate, 1)
    decay_schedule = optax.cosine_decay_schedule(peak_rate, 1)

    def compute_learning_rate(step: Int[ArrayLike, ""]) -> Float[Array, ""]:
        warmup_rate = warmup_schedule(step / warmup_step_count)
        decay_step_count = jnp.maximum(step_count - warmup_step_count, 1)
        decay_rate = decay_schedule((step - warmup_step_count) / decay_step_count)
        return jnp.where(step < warmup_step_count, warmup_rate, decay_rate)

    return compute_learning_rate


def _build_optimizer(
    hyperparameters: Mapping[str, Any], step_count: Int[ArrayLike, ""]
) -> optax.GradientTransformation:
    """Returns the optimizer that `hyperparameters` specifies. `step_count` may be traced."""
    if hyperparameters["optimizer"] == "sgd":
        return optax.sgd(hyperparameters["learning_rate"])
    schedule = _build_schedule(hyperparameters["learning_rate"], step_count)
    weight_decay = hyperparameters["weight_decay"]
    if hyperparameters["optimizer"] == "adamw":
        return optax.adamw(schedule, weight_decay=weight_decay, mask=_build_weight_decay_mask)

    # The labels are keys in a checkpoint's optimizer state.
    optimizer_by_label = {
        "kernel": optax.contrib.muon(
            schedule,
            consistent_rms=0.2,
            weight_decay=weight_decay,
            # An ensemble stacks its matrices along the leading axis.
            muon_weight_dimension_numbers=optax.contrib.MuonDimensionNumbers(-2, -1),
        ),
        "people": optax.adamw(
            lambda step: _EMBEDDING_RATE_MULTIPLIER * schedule(step), weight_decay=weight_decay
        ),
        "other": optax.adam(schedule),
    }
    return optax.chain(
        optax.clip_by_global_norm(1.0), optax.partition(optimizer_by_label, _label_params)
    )


def _label_params(params: PyTree) -> PyTree:
    """Labels each leaf `"kernel"` (a weight matrix), `"people"` (embeddings) or `"other"`."""

    def label_leaf(path: jax.tree_util.KeyPath, _leaf: object) -> str:
        leaf_name = path[-1].key
        return leaf_name if leaf_name in ("kernel", "people") else "other"

    return jax.tree.map_with_path(label_leaf, params)


def _build_weight_decay_mask(params: PyTree) -> PyTree:
    """Returns a tree that is `True` for the weight matrices and the participants' embeddings."""
    return jax.tree.map(lambda label: label != "other", _label_params(params))


# Kuperwajs, Schütt and Ma (2022), with the learning rate and the epoch count of their code.
PAPER_RECIPE = Recipe(
    optimizer="sgd",
    learning_rate=1e-3,
    weight_decay=0.0,
    dropout=0.0,
    mirrors=False,
    batch_size=128,
    epochs=10,
    init_sd=0.01,
)
