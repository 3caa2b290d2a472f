"""Training throughput on moves streamed from Parquet, against moves in memory. Linux only."""

import itertools
import math
import tempfile
import time
from pathlib import Path

import jax
import numpy as np
import tyro

import jaxplan
from benchmarks.common import get_peak_kibibytes, load_parameter_set
from jaxplan import nets

IN_MEMORY_MOVE_COUNT = 10**7


def main(moves: int = 10**8, layers: int = 2, units: int = 64) -> None:
    """Prints both rates and the peak memory. Each run's first window compiles, and is not timed.

    Args:
        moves: The number of moves in the file, which repeats 20,000 simulated games.
        layers: The depth of the network.
        units: The width of the network.
    """
    jaxplan.use_all_cores()
    key = jax.random.key(0)
    simulated = jaxplan.self_play(*load_parameter_set("typical"), key=key, games=20_000)
    network = nets.residual_mlp(layers, units, recipe=nets.Recipe(epochs=1))

    def measure_rate(source: jaxplan.Trials | jaxplan.TrialStream) -> float:
        history = jaxplan.train(network, source, simulated[:10_000], key=key).history
        moves_per_window = len(source) / len(history)
        return moves_per_window / history["seconds"][1:].mean()

    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "moves.parquet")
        start_time = time.perf_counter()
        jaxplan.write_moves(path, itertools.repeat(simulated, math.ceil(moves / len(simulated))))
        write_seconds = time.perf_counter() - start_time
        start_time = time.perf_counter()
        stream = jaxplan.stream_moves(path)
        check_seconds = time.perf_counter() - start_time
        print(
            f"{stream}: written in {write_seconds:.0f} s, {path.stat().st_size / 1e9:.2f} GB, "
            f"and checked in {check_seconds:.0f} s",
            flush=True,
        )
        stream_rate = measure_rate(stream)
        peak_gigabytes = get_peak_kibibytes() / 1e6
    repeated_rows = np.tile(np.arange(len(simulated)), IN_MEMORY_MOVE_COUNT // len(simulated))
    memory_rate = measure_rate(simulated[repeated_rows])
    print(
        f"streamed {stream_rate:,.0f}/s in {peak_gigabytes:.2f} GB; "
        f"from memory {memory_rate:,.0f}/s; ratio {stream_rate / memory_rate:.2f}"
    )


if __name__ == "__main__":
    tyro.cli(main)
