"""Search throughput of one process on all cores, against one process per core. Linux only."""

import multiprocessing
import os
import statistics
from multiprocessing.queues import Queue
from multiprocessing.synchronize import Barrier

import jaxplan
from benchmarks.common import (
    get_data_directory,
    measure_seconds,
    read_study,
    simulate_parameter_set,
)

SAMPLES_PER_CORE = {"typical": 80, "deep": 20}
ROUND_COUNT = 3


def run_worker(cores: set[int], set_name: str, barrier: Barrier, rates: Queue[float]) -> None:
    """Puts its searches per second on `rates`. All workers start timing at `barrier`."""
    os.sched_setaffinity(0, cores)
    jaxplan.use_all_cores()
    moves = read_study("hvh")
    sample_count = SAMPLES_PER_CORE[set_name] * len(cores)
    simulate_parameter_set(set_name, moves, 1)  # Compiles the search.
    barrier.wait()
    seconds = measure_seconds(simulate_parameter_set, set_name, moves, sample_count)
    rates.put(len(moves) * sample_count / seconds)


def measure_total_rate(core_groups: list[set[int]], set_name: str) -> float:
    """Returns the total searches per second of one process for each of `core_groups`."""
    context = multiprocessing.get_context("spawn")
    barrier = context.Barrier(len(core_groups))
    rates = context.Queue()
    workers = [
        context.Process(target=run_worker, args=(cores, set_name, barrier, rates))
        for cores in core_groups
    ]
    for worker in workers:
        worker.start()
    total_rate = sum(rates.get(timeout=600) for _ in workers)
    for worker in workers:
        worker.join()
    return float(total_rate)


def main() -> None:
    """Prints the median rates of several alternating rounds."""
    get_data_directory()  # Exits before any worker starts if the data is not configured.
    cores = os.sched_getaffinity(0)
    for set_name in SAMPLES_PER_CORE:
        single_process_rates = []
        per_core_rates = []
        for _ in range(ROUND_COUNT):
            single_process_rates.append(measure_total_rate([cores], set_name))
            per_core_rates.append(measure_total_rate([{core} for core in cores], set_name))
        single_process_rate = statistics.median(single_process_rates)
        per_core_rate = statistics.median(per_core_rates)
        print(
            f"{set_name}, {len(cores)} cores: one process {single_process_rate:,.0f}/s; "
            f"one per core {per_core_rate:,.0f}/s; ratio {single_process_rate / per_core_rate:.2f}"
        )


if __name__ == "__main__":
    main()
