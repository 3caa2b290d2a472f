"""The memory and the time that training a network will take, estimated before it starts."""

import functools
import time
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxplan.core.components import Training
from jaxplan.core.errors import InputError, check_count
from jaxplan.core.model import Model, check_is_model
from jaxplan.inference.training.steps import (
    choose_training_mesh,
    count_weights,
    get_matmul_precision,
    resolve_training,
)
from jaxplan.runtime.devices import get_host_memory_limit, get_local_devices, has_accelerator

_BYTES_PER_VALUE = 4
# Training reaches about this fraction of the machine's rate of matrix products.
_EFFICIENCY = 0.6
# The weights, their gradient and their update.
_DEVICE_COPY_COUNT = 3
# The best weights so far, their replacement while it is copied, and Orbax's copy.
_HOST_COPY_COUNT = 3
# One product in the forward pass, and two in the backward pass.
_PRODUCTS_PER_WEIGHT = 3
_PRODUCTS_PER_ACTIVATION = 30
# Two cores need about ten seconds for these products, and an accelerator about as long to compile.
_MIN_ACCELERATOR_PRODUCT_COUNT = 5e11


class ResourceEstimate(NamedTuple):
    """The memory that training takes.

    Attributes:
        weights: The number of weights in the network.
        memory: The bytes needed on each device. On a CPU, that includes the copies for checkpoints.
        available: The bytes that a device has.
    """

    weights: int
    memory: int
    available: int


def training_needs(model: Model, examples: int) -> ResourceEstimate:
    """Returns the memory that training a network needs, without allocating its weights.

    Args:
        model: The network.
        examples: The number of training examples.
    """
    check_count("examples", examples)
    check_is_model(model)
    if not model.supports(Training):
        raise InputError("This is for networks, and this model has no `training`.")
    training = resolve_training(model, examples)
    weight_count = count_weights(model)
    # The size of the optimizer's state does not depend on the number of steps.
    state = jax.eval_shape(lambda: training.optimizer(100).init(model.init(jax.random.key(0))))
    optimizer_size = sum(leaf.size for leaf in jax.tree.leaves(state))
    shard_size = training.batch_size / choose_training_mesh(model, training.batch_size).size
    activation_count = int(shard_size * training.activations)
    value_count = _DEVICE_COPY_COUNT * weight_count + optimizer_size + activation_count
    if device_limit := (get_local_devices()[0].memory_stats() or {}).get("bytes_limit"):
        return ResourceEstimate(weight_count, _BYTES_PER_VALUE * value_count, device_limit)
    value_count += _HOST_COPY_COUNT * weight_count + optimizer_size
    return ResourceEstimate(weight_count, _BYTES_PER_VALUE * value_count, get_host_memory_limit())


def is_too_small_for_accelerator(model: Model, example_count: int) -> bool:
    """Returns whether a CPU would finish training before an accelerator had repaid its start."""
    training = resolve_training(model, example_count)
    # A network that shares its weights between nodes has far more products than weights.
    forward_count = count_weights(model) + _PRODUCTS_PER_ACTIVATION * training.activations
    product_count = _PRODUCTS_PER_WEIGHT * forward_count * example_count * training.epochs
    return jax.process_count() == 1 and product_count < _MIN_ACCELERATOR_PRODUCT_COUNT


def check_memory(model: Model, example_count: int) -> None:
    """Raises `InputError` if training `model` needs more memory than is available."""
    estimate = training_needs(model, example_count)
    if estimate.memory > estimate.available:
        raise InputError(
            f"Training {estimate.weights:,} weights needs about {estimate.memory / 1e9:.1f} GB on "
            f"each device, and there are {estimate.available / 1e9:.1f} GB. "
            "Choose a smaller network."
        )


@functools.cache
def _measure_multiply_rate() -> float:
    """Returns the multiplications per second in a large matrix product on the default device."""
    size = 4096 if has_accelerator() else 1024
    matrix = jnp.ones((size, size))
    multiply = jax.jit(functools.partial(jnp.dot, precision=get_matmul_precision()))
    durations = []
    for _ in range(8):
        start_time = time.perf_counter()
        multiply(matrix, matrix).block_until_ready()
        durations.append(time.perf_counter() - start_time)
    return size**3 / float(np.median(durations))


def training_seconds(model: Model, examples: int) -> float:
    """Returns a rough estimate of a dense network's training time, by timing a matrix product.

    Args:
        model: The network.
        examples: The number of training examples.
    """
    weight_count = training_needs(model, examples).weights
    epoch_count = resolve_training(model, examples).epochs
    # The devices of one CPU share its cores, which the timed product already uses.
    processor_count = jax.device_count() if has_accelerator() else jax.process_count()
    product_count = _PRODUCTS_PER_WEIGHT * weight_count * examples * epoch_count
    return product_count / (_EFFICIENCY * processor_count * _measure_multiply_rate())
