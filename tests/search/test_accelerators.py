"""The batched backend on the device that runs the tests, and lowering for a GPU and a TPU."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxplan
from jaxplan import nets, search
from jaxplan.inference.training.resource_estimates import is_too_small_for_accelerator
from jaxplan.runtime import batching, deferral, devices
from jaxplan.search.backends import batched, pool
from jaxplan.search.model import SearchConfig, search_position
from tests.rl.test_learners import MODELS as LEARNERS
from tests.search.test_reference import compare_with_reference
from tests.support.coins import SIMULATED_COIN, make_tosses

BATCHED_PLANNER = search.planner(lanes=128, max_expansions=1100)


@pytest.fixture(autouse=True)
def small_sizes(monkeypatch):
    """Makes searches wait for free rows and backups span ticks, and leaves less to compile."""
    monkeypatch.setattr(batched, "_ROWS_PER_SLOT", 16)
    monkeypatch.setattr(batched, "_BACKUP_STEPS_PER_TICK", 2)
    monkeypatch.setattr(batched, "_TICKS_PER_ROUND", 3)


def compute_mismatch_fraction(actual, expected):
    """Returns the fraction of summaries that differ. The two backends may round differently."""
    return np.not_equal(actual, expected).any(axis=0).mean()


@pytest.mark.slow
def test_batched_backend_matches_the_reference(parameter_sets, key):
    _, params = parameter_sets["shallow"]
    ratio, z_squared = compare_with_reference(BATCHED_PLANNER, params, "shallow", key)
    assert ratio < 1.25
    assert max(z_squared.values()) < 2.5


def test_batched_backend_gives_the_default_summaries(parameter_sets, moves, key):
    _, params = parameter_sets["geometric"]
    actual = search.summarize(BATCHED_PLANNER, params, moves[:600], key=key)
    expected = search.summarize(search.planner(), params, moves[:600], key=key)
    assert compute_mismatch_fraction(actual, expected) <= 0.005
    assert actual.depth.max() > batched._BACKUP_STEPS_PER_TICK


def test_batched_backend_gives_the_default_likelihood(parameter_sets, moves, key):
    _, params = parameter_sets["geometric"]
    actual = jaxplan.log_likelihood(BATCHED_PLANNER, params, moves[:20], key=key)
    expected = jaxplan.log_likelihood(search.planner(), params, moves[:20], key=key)
    np.testing.assert_array_equal(actual.value, expected.value)


@pytest.mark.slow
def test_backends_agree_on_early_stops_across_slot_reductions(start, moves, key, monkeypatch):
    # Searches stop by `stability_threshold` or at the capacity, in 16 slots and then in 2.
    monkeypatch.setattr(batched, "_MIN_SLOT_COUNT", 2)
    params = {**start, "stopping_probability": 0.03, "stability_threshold": 25.0}
    keys = jax.random.split(key, 400)
    capacity = 30

    def run_searches(slot_count):
        config = SearchConfig(search.BEST_FIRST, "geometric", capacity, slot_count)
        search_batch = jax.vmap(
            lambda key, position: search_position(config, params, key, position)
        )
        return search_batch(keys, moves[:400].observation)

    actual = run_searches(2 * batched._SLOT_REDUCTION_FACTOR)
    assert compute_mismatch_fraction(actual, run_searches(None)) <= 0.005
    is_truncated = actual.move == -1
    assert 0 < is_truncated.mean() < 0.5
    assert (actual.expansions[is_truncated] == capacity).all()


def test_free_blocks_overlap_no_tree():
    def pad_rows(rows):
        return np.array([*rows, *[pool.NO_ROW] * 8][:8], int)

    rng = np.random.default_rng(0)
    find_free_blocks = jax.jit(pool.find_free_blocks, static_argnums=2)
    for _ in range(200):
        boundaries = np.sort(rng.choice(np.arange(5, 61), 2 * rng.integers(9), replace=False))
        start_rows = boundaries[::2]
        end_rows = boundaries[1::2]
        block_size = rng.integers(1, 12)
        expected = []
        for gap_start, gap_end in zip([5, *end_rows], [*start_rows, 60], strict=True):
            expected += range(gap_start, gap_end - block_size + 1, block_size)
        actual = find_free_blocks(
            pad_rows(start_rows), pad_rows(end_rows), range(5, 60), block_size, np.arange(8)
        )
        assert actual.tolist() == pad_rows(expected).tolist()


def multiply_row(static, factor, row, is_valid):
    return {"product": factor * row, "is_valid": is_valid}


@pytest.mark.parametrize("row_count", [1, 16, 100])
def test_map_rows_splits_a_batch_into_chunks(monkeypatch, row_count):
    monkeypatch.setattr(batching, "_MAX_CHUNK_SIZE", 2)
    result = batching.map_rows(
        multiply_row, None, 2, lambda indices: indices + 1, row_count, batch_size=8
    )
    assert result["product"].tolist() == list(range(2, 2 * row_count + 1, 2))
    assert result["is_valid"].all()


@pytest.fixture
def simulate_accelerator(monkeypatch):
    """Returns a function that makes the CPU pass for a GPU that takes calls from a given size."""

    def set_min_row_count(row_count):
        monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
        row_count_per_device = row_count // jax.local_device_count()
        monkeypatch.setattr(batching, "_MAX_ROWS_PER_FALLBACK_DEVICE", row_count_per_device)
        monkeypatch.setattr(batching, "_ACCELERATOR_SEARCH_BATCH_SIZE", 4096)

    return set_min_row_count


@pytest.mark.parametrize("min_row_count", [0, 2**20])
def test_accelerator_does_not_change_the_likelihood(key, simulate_accelerator, min_row_count):
    def estimate_likelihood():
        trials = make_tosses([-2, 1], 20)
        return jaxplan.log_likelihood(SIMULATED_COIN, {"bias": 2.0}, trials, key=key, repeats=9)

    expected = estimate_likelihood()
    simulate_accelerator(min_row_count)
    np.testing.assert_array_equal(estimate_likelihood(), expected)


def report_device(is_nested, weights, row, is_valid):
    """Returns the row and whether an accelerator computed it. Multiples of 3 may be deferred."""

    def compute_result(row):
        if deferral.can_defer():
            deferral.record_deferral(row % 3 == 0)
        return {"row": row, "is_on_accelerator": jnp.array(devices.has_accelerator())}

    return (jax.jit(compute_result) if is_nested else compute_result)(row)


@pytest.mark.parametrize(
    ("row_count", "weight_count", "is_nested", "expected"),
    [
        (48, 1, False, [False] * 3),
        (48, 2**22, False, [False, True, True]),
        (192, 1, False, [False, True, True]),
        (192, 1, True, [True] * 3),
    ],
)
def test_cpu_takes_small_calls_and_deferred_rows(
    simulate_accelerator, row_count, weight_count, is_nested, expected
):
    simulate_accelerator(96)
    weights = np.zeros(weight_count, np.int8)
    result = batching.map_rows(report_device, is_nested, weights, np.int32, row_count)
    assert result["row"].tolist() == list(range(row_count))
    assert result["is_on_accelerator"].tolist() == expected * (row_count // 3)


def test_only_small_training_runs_fall_back_to_the_cpu():
    network = nets.residual_mlp(5, 200)
    assert is_too_small_for_accelerator(network, 5_000)
    assert not is_too_small_for_accelerator(network, 100_000)


@pytest.mark.slow
def test_deferred_searches_give_the_same_summaries(
    parameter_sets, moves, key, simulate_accelerator, monkeypatch
):
    _, params = parameter_sets["geometric"]
    expected = search.summarize(search.planner(), params, moves[:600], key=key)
    simulate_accelerator(96)
    monkeypatch.setattr(batched, "_SEARCHES_PER_DEFERRAL", 128)
    row_counts = []
    collect_rows = batching._collect_rows

    def record_row_count(row_function, shared, get_rows, row_count, batch_size):
        row_counts.append(row_count)
        return collect_rows(row_function, shared, get_rows, row_count, batch_size)

    monkeypatch.setattr(batching, "_collect_rows", record_row_count)
    actual = search.summarize(BATCHED_PLANNER, params, moves[:600], key=key)
    assert compute_mismatch_fraction(actual, expected) <= 0.005
    _, deferred_count = row_counts
    assert 16 < deferred_count <= 32 * jax.local_device_count()


@pytest.mark.parametrize("lanes", [0, 1.5, 2**20])
def test_planner_rejects_invalid_lanes(lanes):
    with pytest.raises(jaxplan.InputError, match="lanes"):
        search.planner(lanes=lanes)


def make_mixture():
    extended_planner = search.planner(
        extension=("orientation_weights", "square_drop"), lesion="noise"
    )
    return jaxplan.mix(planner=extended_planner, net=nets.residual_mlp(1, 8))


MODEL_FACTORIES = {
    "planner": search.planner,
    "mixture": make_mixture,
    "emulator": lambda: search.planner().surrogate,
    "mlp": lambda: nets.residual_mlp(2, 8),
    "line_net": lambda: nets.line_net([0], members=1),
    **{name: lambda model=model: model for name, (model, _) in LEARNERS.items()},
}


@pytest.mark.parametrize("name", MODEL_FACTORIES)
def test_every_model_lowers_for_cuda_and_tpu(moves, choices, key, name):
    model = MODEL_FACTORIES[name]()
    trials = (choices if name in LEARNERS else moves)[:16]

    def run_model(params, key):
        device_trials = jax.tree.map(jnp.asarray, trials)

        def compute_nll(params):
            return jaxplan.log_likelihood(model, params, device_trials).nll

        if model.log_probs:
            return jax.grad(compute_nll)(params)
        return jaxplan.simulate(model, params, device_trials, key=key)

    params = jax.eval_shape(model.init, key)
    exported = jax.export.export(jax.jit(run_model), platforms=["cuda", "tpu"])(params, key)
    mlir = exported.mlir_module()
    assert "xla_cpu_small_call" not in mlir
    # TF32 or bfloat16 products would change a score in its third digit.
    assert all("HIGHEST" in line for line in re.findall(r"stablehlo\.dot_general.*", mlir))
