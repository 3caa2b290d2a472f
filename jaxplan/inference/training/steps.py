"""The compiled steps of training, with each batch sharded over the devices."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental import multihost_utils
from jax.sharding import Mesh, PartitionSpec
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int, UInt32

from jaxplan.core.components import ExactLikelihood, Params, Training
from jaxplan.core.model import Model, get_parameter_shapes
from jaxplan.inference.simulation.replay import compute_block_nll
from jaxplan.inference.training.windows import BlockExamples, Examples, count_examples
from jaxplan.runtime.devices import get_selected_platform, has_accelerator
from jaxplan.runtime.prng import sample_permutation
from jaxplan.runtime.pytrees import PyTree, take_rows
from jaxplan.runtime.xla import jit_with_cpu_options, use_full_precision

# Above this many weights one CPU device is faster, because its matrix products use all cores and no
# gradients are exchanged.
_MAX_WEIGHTS_FOR_CPU_SHARDING = 10**6
_MIN_EXAMPLES_PER_CORE = 32
_MAX_BATCHES_PER_CALL = 256
_MAX_BYTES_PER_CALL = 2**22
# On a CPU, microbatches of this size keep the activations of a narrow network in the cache.
_CPU_MICROBATCH_SIZE = 16
# Products take bfloat16 and accumulate in float32. Everything else stays in float32.
_MIXED_PRECISION = "BF16_BF16_F32"
_BATCH_AXIS = "batch"


@dataclasses.dataclass(frozen=True)
class StepConfig:
    """The static arguments of the compiled steps. The number of examples is not among them.

    Attributes:
        model: The network.
        training: Its training, resolved for these examples.
        settings: The settings of `training` as text, which is compared in place of its functions.
        batch_size: The number of examples per step.
        step_count: The number of steps in the whole run, or `None` if the optimizer traces it.
        mesh: The devices.
    """

    model: Model
    training: Training = dataclasses.field(compare=False)
    settings: str
    batch_size: int
    step_count: int | None
    mesh: Mesh


class TrainState(NamedTuple):
    """What a step changes."""

    params: Params
    optimizer_state: PyTree


class BatchChunk(NamedTuple):
    """The batches of one compiled call. Examples after the first `example_count` are padding."""

    batches: Examples
    example_count: Int[Any, ""]


class _StepInputs(NamedTuple):
    """The traced scalars of one compiled call."""

    key_data: UInt32[Array, " key_size"]
    first_step: Int[ArrayLike, ""]
    step_count: Int[ArrayLike, ""]
    step_scale: Float[ArrayLike, ""]


class _Microbatches(NamedTuple):
    """One device's indices into a batch, and which of them are not padding."""

    indices: Int[Array, "*microbatches size"]
    is_valid: Bool[Array, "*microbatches size"]


def resolve_training(model: Model, example_count: int) -> Training:
    """Returns a network's training, with the settings for `example_count` examples."""
    training = model.require(Training)
    if training.suited:
        training = training.suited(example_count)
    return training._replace(batch_size=min(training.batch_size, example_count))


def count_weights(model: Model) -> int:
    """Returns the total size of the parameters of `model`."""
    return sum(int(np.prod(shape)) for shape in get_parameter_shapes(model).values())


def choose_training_mesh(model: Model, batch_size: int) -> Mesh:
    """Returns the devices of all processes, unless fewer CPU devices would be faster."""
    devices = jax.devices(get_selected_platform())
    if not has_accelerator() and jax.process_count() == 1:
        is_small = count_weights(model) <= _MAX_WEIGHTS_FOR_CPU_SHARDING
        devices = devices[: max(batch_size // _MIN_EXAMPLES_PER_CORE, 1) if is_small else 1]
    return Mesh(np.array(devices), (_BATCH_AXIS,))


def build_step_config(
    model: Model, training: Training, batch_size: int, step_count: int
) -> StepConfig:
    """Returns the configuration of a run of `step_count` steps."""
    static_step_count = None if training.traces_steps else step_count
    mesh = choose_training_mesh(model, batch_size)
    return StepConfig(model, training, repr(training.settings), batch_size, static_step_count, mesh)


def get_matmul_precision() -> str | None:
    """Returns the precision of matrix products in training, which is mixed on an accelerator."""
    configured_precision = jax.config.values["jax_default_matmul_precision"]
    return configured_precision or (_MIXED_PRECISION if has_accelerator() else None)


def replicate_tree(mesh: Mesh, tree: PyTree) -> PyTree:
    """Returns host arrays, which every process has, with a copy on each device of `mesh`."""
    sharding = jax.NamedSharding(mesh, PartitionSpec())

    def replicate_leaf(leaf: ArrayLike) -> Array:
        return jax.make_array_from_callback(np.shape(leaf), sharding, lambda _: np.asarray(leaf))

    return jax.tree.map(replicate_leaf, tree)


def broadcast_flag(flag: bool) -> bool:
    """Returns the first process's `flag`, so that all act alike although their clocks differ."""
    return bool(multihost_utils.broadcast_one_to_all(flag))


def iterate_chunks(
    config: StepConfig, examples: Examples, order: Int[np.ndarray, " examples"] | None = None
) -> Iterator[BatchChunk]:
    """Yields the examples in `order` on the devices, as chunks that are padded to one shape."""
    order = np.arange(count_examples(examples)) if order is None else order
    batch_bytes = config.batch_size * sum(leaf[:1].nbytes for leaf in jax.tree.leaves(examples))
    batch_count = np.clip(_MAX_BYTES_PER_CALL // batch_bytes, 1, _MAX_BATCHES_PER_CALL)
    chunk_size = config.batch_size * batch_count
    for indices in np.split(order, range(chunk_size, len(order), chunk_size)):
        padded_indices = np.pad(indices, (0, chunk_size - len(indices)), "edge")
        batches = take_rows(examples, padded_indices.reshape(-1, config.batch_size))
        yield replicate_tree(config.mesh, BatchChunk(batches, np.int32(len(indices))))


def _get_microbatches(config: StepConfig, example_count: int | Array) -> _Microbatches:
    """Returns this device's shard of a batch whose first `example_count` examples are valid."""
    shard_size = -(-config.batch_size // config.mesh.size)
    microbatch_size = shard_size
    if config.training.activations > count_weights(config.model) and not has_accelerator():
        microbatch_size = min(shard_size, _CPU_MICROBATCH_SIZE)
    shard_size += -shard_size % microbatch_size
    indices = lax.axis_index(_BATCH_AXIS) * shard_size + jnp.arange(shard_size)
    indices = indices.reshape(-1, microbatch_size)
    is_valid = indices < jnp.minimum(example_count, config.batch_size)
    return _Microbatches(indices.clip(max=config.batch_size - 1), is_valid)


def _sum_over_microbatches(
    function: Callable[[_Microbatches], PyTree], microbatches: _Microbatches
) -> PyTree:
    """Returns the sum of `function` over this device's microbatches, and then over the devices."""
    first_microbatch = take_rows(microbatches, 0)
    if len(microbatches.indices) == 1:
        return lax.psum(function(first_microbatch), _BATCH_AXIS)
    function = jax.jit(function)  # `eval_shape` and `scan` then share one trace.

    def add_microbatch(total: PyTree, microbatch: _Microbatches) -> tuple[PyTree, None]:
        return jax.tree.map(jnp.add, total, function(microbatch)), None

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, first_microbatch))
    total, _ = lax.scan(add_microbatch, zeros, microbatches)
    return lax.psum(total, _BATCH_AXIS)


def _compute_example_nll(model: Model, params: Params, example: Examples) -> tuple[Array, Array]:
    """Returns the summed NLL of one example, and its number of scored trials."""
    if isinstance(example, BlockExamples):
        nll = compute_block_nll(model, params, example.records, example.is_scored)
        return nll, example.is_scored.sum()
    log_prob = model.require(ExactLikelihood).log_prob
    return -log_prob(params, example.observation, example.response, None), jnp.ones(())


def _map_over_devices(config: StepConfig, function: Callable[..., Any]) -> Callable[..., Any]:
    """Returns `function` as it runs on every device, with replicated arguments and results."""
    replicated = PartitionSpec()
    return jax.shard_map(
        function, mesh=config.mesh, in_specs=replicated, out_specs=replicated, check_vma=False
    )


def _build_optimizer(config: StepConfig, step_count: Any) -> Any:
    return config.training.optimizer(config.step_count or step_count)


@functools.partial(jit_with_cpu_options, static_argnums=0)
def init_optimizer_state(config: StepConfig, params: Params, step_count: int) -> PyTree:
    """Returns the optimizer's state at the start of a run of `step_count` steps."""
    return _build_optimizer(config, step_count).init(params)


def _train_on_batch(
    config: StepConfig, inputs: _StepInputs, state: TrainState, key: Array, batch: Examples
) -> tuple[TrainState, Float[Array, ""]]:
    """Returns the state after one step, and the mean loss per trial before it."""
    keys = jax.random.split(key, config.batch_size)

    def compute_example_loss(params: Params, key: Array, example: Examples) -> tuple[Array, Array]:
        if config.training.loss is None:
            return _compute_example_nll(config.model, params, example)
        return config.training.loss(params, key, *example), jnp.ones(())

    def compute_microbatch_loss(params: Params, microbatch: _Microbatches) -> tuple[Array, Array]:
        indices, is_valid = microbatch
        compute_losses = jax.vmap(compute_example_loss, in_axes=(None, 0, 0))
        with jax.default_matmul_precision(get_matmul_precision()):
            losses, trial_counts = compute_losses(params, keys[indices], take_rows(batch, indices))
        return (losses * is_valid).sum(), (trial_counts * is_valid).sum()

    differentiate = jax.value_and_grad(compute_microbatch_loss, has_aux=True)
    microbatches = _get_microbatches(config, config.batch_size)
    (total_loss, trial_count), gradient = _sum_over_microbatches(
        functools.partial(differentiate, state.params), microbatches
    )
    gradient = jax.tree.map(lambda leaf: (leaf / trial_count).astype(leaf.dtype), gradient)
    optimizer = _build_optimizer(config, inputs.step_count)
    updates, optimizer_state = optimizer.update(gradient, state.optimizer_state, state.params)
    params = jax.tree.map(
        lambda value, update: value + (inputs.step_scale * update).astype(value.dtype),
        state.params,
        updates,
    )
    return TrainState(params, optimizer_state), total_loss / trial_count


@functools.partial(jit_with_cpu_options, static_argnums=0, donate_argnums=1)
def _train_on_chunk(
    config: StepConfig, state: TrainState, chunk: BatchChunk, inputs: _StepInputs
) -> tuple[TrainState, Float[Array, ""]]:
    """Returns the state after a step on each full batch, and the sum of their mean losses."""

    def run_steps(state: TrainState, chunk: BatchChunk, inputs: _StepInputs) -> Any:
        def run_step(index: Array, carry: tuple[TrainState, Array]) -> tuple[TrainState, Array]:
            state, total_loss = carry
            key = jax.random.wrap_key_data(inputs.key_data)
            key = jax.random.fold_in(key, inputs.first_step + index)
            batch = take_rows(chunk.batches, index)
            state, loss = _train_on_batch(config, inputs, state, key, batch)
            return state, total_loss + loss

        batch_count = chunk.example_count // config.batch_size
        return lax.fori_loop(0, batch_count, run_step, (state, jnp.zeros(())))

    return _map_over_devices(config, run_steps)(state, chunk, inputs)


def train_on_window(
    config: StepConfig,
    state: TrainState,
    key: Array,
    examples: Examples,
    step_count: int,
    step_scale: float,
) -> tuple[TrainState, float]:
    """Returns the state after one pass over shuffled `examples`, and the mean loss.

    Args:
        config: The configuration of the run.
        state: The state before the pass. Its buffers are donated.
        key: The key for the order of the examples and for the loss.
        examples: One window. The examples that do not fill a batch are omitted.
        step_count: The number of steps in the whole run.
        step_scale: The factor on the optimizer's updates.
    """
    order_key, step_key = jax.random.split(key)
    example_count = count_examples(examples)
    batch_count = example_count // config.batch_size
    order = sample_permutation(order_key, example_count)
    chunks = iterate_chunks(config, examples, order[: batch_count * config.batch_size])
    losses = []
    for chunk_index, chunk in enumerate(chunks):
        inputs = _StepInputs(
            key_data=jax.random.key_data(step_key),
            first_step=np.int32(chunk_index * count_examples(chunk.batches)),
            step_count=np.int32(step_count),
            step_scale=np.float32(step_scale),
        )
        state, loss = _train_on_chunk(config, state, chunk, replicate_tree(config.mesh, inputs))
        losses.append(loss)
    return state, sum(map(float, losses)) / batch_count


@functools.partial(jit_with_cpu_options, static_argnums=0)
def _sum_chunk_nll(config: StepConfig, params: Params, chunk: BatchChunk) -> Float[Array, " 2"]:
    """Returns the summed NLL of a chunk, and its number of scored trials."""

    def sum_batches(params: Params, chunk: BatchChunk) -> Array:
        compute_nlls = jax.vmap(functools.partial(_compute_example_nll, config.model, params))

        def add_batch(index: Array, sums: Array) -> Array:
            def sum_microbatch(microbatch: _Microbatches) -> Array:
                examples = take_rows(take_rows(chunk.batches, index), microbatch.indices)
                with use_full_precision():
                    nlls_and_counts = compute_nlls(examples)
                return (jnp.stack(nlls_and_counts) * microbatch.is_valid).sum(axis=1)

            remaining_count = chunk.example_count - index * config.batch_size
            microbatches = _get_microbatches(config, remaining_count)
            return sums + _sum_over_microbatches(sum_microbatch, microbatches)

        batch_count = -(-chunk.example_count // config.batch_size)
        return lax.fori_loop(0, batch_count, add_batch, jnp.zeros(2))

    return _map_over_devices(config, sum_batches)(params, chunk)


def compute_mean_nll(config: StepConfig, params: Params, chunks: Iterable[BatchChunk]) -> float:
    """Returns the mean NLL per trial, computed on the devices that hold the weights."""
    sums = [_sum_chunk_nll(config, params, chunk) for chunk in chunks]
    total_nll, trial_count = np.sum(list(map(np.asarray, sums)), axis=0, dtype=float)
    return float(total_nll / trial_count)
