"""The FLOP rate of `jaxplan.train`, against the machine's rate of float32 matrix multiplication."""

import statistics

import jax
import jax.numpy as jnp
import tyro

import jaxplan
from benchmarks.common import load_parameter_set, measure_seconds
from jaxplan import nets

MATRIX_SIZES = (1024, 2048, 4096)


def measure_matmul_rate(size: int, dtype: str, product_count: int) -> float:
    """Returns the FLOP/s of `product_count` square matrix products."""
    matrix = jax.random.normal(jax.random.key(0), (size, size), dtype)
    multiply = jax.jit(jnp.dot)
    multiply(matrix, matrix).block_until_ready()
    seconds = sum(measure_seconds(multiply, matrix, matrix) for _ in range(product_count))
    return product_count * 2 * size**3 / seconds


def count_operations(layers: int, units: int) -> int:
    """Returns the floating-point operations that training a residual MLP takes for one move."""
    # Each weight takes 2 operations in the forward pass and 4 in the backward pass. A weight of the
    # input layer takes only 2 in the backward pass, since the input needs no gradient.
    return 6 * units * (2 * layers * units + 36) + 4 * 72 * units


def main(layers: int = 20, units: int = 500, moves: int = 2**15, rounds: int = 4) -> None:
    """Prints the median rates of several alternating rounds.

    Args:
        layers: The depth of the network.
        units: The width of the network.
        moves: The number of moves per epoch. Validation on another 5% is timed, but its operations
            are not counted.
        rounds: The number of times that each rate is measured.
    """
    jaxplan.use_all_cores()
    key = jax.random.key(0)
    simulated = jaxplan.self_play(*load_parameter_set("geometric"), key=key, games=moves // 6)
    network = nets.residual_mlp(layers, units, recipe=nets.Recipe(epochs=3))

    epoch_timings = []
    matmul_rates: dict[int, list[float]] = {size: [] for size in MATRIX_SIZES}
    for _ in range(rounds):
        trained = jaxplan.train(network, simulated[:moves], simulated[-moves // 20 :], key=key)
        epoch_timings += trained.history["seconds"].tolist()
        for size in MATRIX_SIZES:
            # These products take about as long as an epoch.
            product_count = int(1e12 / size**3)
            matmul_rates[size].append(measure_matmul_rate(size, "float32", product_count))
    machine_rate = max(map(statistics.median, matmul_rates.values()))

    cold_epoch_seconds, *warm_epoch_timings = epoch_timings
    epoch_seconds = statistics.median(warm_epoch_timings)
    rate = moves * count_operations(layers, units) / epoch_seconds
    print(
        f"jax {jax.__version__}, {layers} x {units}: training {rate / 1e9:.0f} GFLOP/s; matrix "
        f"multiplication {machine_rate / 1e9:.0f} GFLOP/s; ratio {rate / machine_rate:.2f}; "
        f"compilation {cold_epoch_seconds - epoch_seconds:.1f} s"
    )


if __name__ == "__main__":
    tyro.cli(main)
