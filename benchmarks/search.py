"""Searches per second on one core, against the lab's C++ program, on hvh. Linux only."""

import functools
import subprocess
import tempfile
from pathlib import Path

import jax
import pandas as pd
import tyro

import jaxplan
from benchmarks.common import (
    get_data_directory,
    get_moves_path,
    load_parameter_set,
    measure_cpu_seconds,
    pin_to_one_core,
    read_study,
    simulate_parameter_set,
)
from jaxplan import search

# The number of searches per position for each reference parameter set, and for a published fit.
SAMPLE_COUNTS = {"typical": 20, "deep": 10}
PUBLISHED_SAMPLE_COUNT = 5


def load_published_sets() -> dict[str, tuple[search.Planner, dict[str, float]]]:
    """Returns each study's published fit of median budget, with the lab's fixed-budget planner."""
    fits = pd.read_csv(get_data_directory() / "published/fits.csv")
    planner = search.planner("fixed")
    return {
        study: (planner, rows[list(planner.spec)].iloc[len(rows) // 2].to_dict())
        for study, rows in fits.sort_values("stopping_probability").groupby("set")
    }


def run_lab_program(program: Path, params: dict[str, float]) -> None:
    """Runs the lab's program for one search in each hvh position."""
    moves_path = get_moves_path("hvh")
    with tempfile.TemporaryDirectory() as directory:
        params_path = Path(directory, "params.txt")
        jaxplan.write_params(params_path, search.planner("fixed"), params, numbers=58)
        command = [program.resolve(), moves_path, params_path, 0, 1, Path(directory, "out.txt"), 1]
        result = subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True)
    # The program first prints the number of positions that it read, which the rate assumes is all.
    assert int(result.stdout.split()[0]) == len(moves_path.read_text().splitlines())


def main(lab: Path, rounds: int = 3, published: bool = False) -> None:
    """Prints the median rates per CPU second of several alternating rounds.

    Args:
        lab: The path of the program compute_planning_depth from basvanopheusden/fourinarow.
        rounds: The number of times that each program is timed.
        published: Whether to use a published fit from each study instead of the reference sets.
    """
    pin_to_one_core()
    moves = read_study("hvh")
    cold_seconds = measure_cpu_seconds(simulate_parameter_set, "typical", moves[:1], 1)
    print(f"jax {jax.__version__}; first call {cold_seconds:.1f} s")
    if published:
        parameter_sets = load_published_sets()
    else:
        parameter_sets = {name: load_parameter_set(name) for name in SAMPLE_COUNTS}
    for name, (planner, params) in parameter_sets.items():
        samples = SAMPLE_COUNTS.get(name, PUBLISHED_SAMPLE_COUNT)
        simulate = functools.partial(jaxplan.simulate, planner, params, key=jax.random.key(0))
        summarize = functools.partial(search.summarize, planner, params, key=jax.random.key(0))
        # These calls compile both functions before they are timed.
        summarize(moves[:1])
        simulate(moves[:1])
        timings = [
            {
                "lab": measure_cpu_seconds(run_lab_program, lab, params),
                "simulate": measure_cpu_seconds(simulate, moves, samples=samples) / samples,
                "summarize": measure_cpu_seconds(summarize, moves, samples=samples) / samples,
            }
            for _ in range(rounds)
        ]
        rates = len(moves) / pd.DataFrame(timings).median()
        speedups = rates / rates["lab"]
        print(
            f"{name}: C++ {rates['lab']:,.0f}/s; "
            f"simulate {rates['simulate']:,.0f}/s = {speedups['simulate']:.1f}x; "
            f"summarize (forced moves searched too) {rates['summarize']:,.0f}/s = "
            f"{speedups['summarize']:.1f}x",
            flush=True,
        )


if __name__ == "__main__":
    tyro.cli(main)
