"""Times every public job, through its function and its command, at three input sizes.

A cold run starts Python and compiles everything. A warm function call is a second call in that
process, and a warm command finds its compiled code on disk. Run the same command again to resume
after an interruption.
"""

import concurrent.futures
import functools
import multiprocessing
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import jax
import pandas as pd
import tyro

import jaxplan
from benchmarks.common import get_moves_path, measure_seconds
from benchmarks.workloads import JOBS, SIZES, Inputs, write_inputs

# Each sequence maps column names to input sizes. Its runs share one process or one compilation
# cache, so only its first run is cold.
RUN_SEQUENCES = (
    {"small cold": "small", "small warm": "small"},
    {"usual cold": "usual", "usual warm": "usual", "tenfold": "tenfold"},
)


def _time_calls(
    job_name: str, sequence: dict[str, str], input_directory: Path, start_time: float
) -> dict[str, float]:
    """Times a job's function in this process. The first time counts from `start_time`."""
    jaxplan.use_all_cores()
    compilation_seconds: list[float] = []

    def record_compilation(event: str, duration_secs: float, **_: Any) -> None:
        if event.startswith("/jax/core/compile/"):
            compilation_seconds.append(duration_secs)

    jax.monitoring.register_event_duration_secs_listener(record_compilation)
    seconds = {}
    for column, size_name in sequence.items():
        compilation_seconds.clear()
        inputs = Inputs(input_directory / size_name, SIZES[size_name].total_participant_count)
        jax.block_until_ready(JOBS[job_name].function(inputs, jax.random.key(0)))
        seconds[column] = time.time() - start_time
        start_time = time.time()
    if "tenfold" in seconds:
        seconds["of it compiling"] = sum(compilation_seconds)
    return seconds


def time_function(
    job_name: str, sequence: dict[str, str], input_directory: Path
) -> dict[str, float]:
    """Returns the seconds of each call in one new process, including reading the input files."""
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_time_calls, job_name, sequence, input_directory, time.time()).result()


def run_command(command: str, working_directory: Path, cache_directory: str) -> None:
    """Runs a program of this Python environment, with `cache_directory` for compiled code."""
    program, *arguments = shlex.split(command)
    subprocess.run(
        [Path(sys.executable).with_name(program), *arguments],
        cwd=working_directory,
        env={**os.environ, "JAX_COMPILATION_CACHE_DIR": cache_directory},
        check=True,
        capture_output=True,
    )


def time_command(
    job_name: str, sequence: dict[str, str], input_directory: Path
) -> dict[str, float]:
    """Returns the seconds of each run of a job's command, with one initially empty cache."""
    seconds = {}
    with tempfile.TemporaryDirectory() as temporary_directory:
        for index, (column, size_name) in enumerate(sequence.items()):
            command = JOBS[job_name].command.format(out=f"{temporary_directory}/{index}")
            seconds[column] = measure_seconds(
                run_command, command, input_directory / size_name, f"{temporary_directory}/cache"
            )
    return seconds


def time_job(job_name: str, interface: str, input_directory: Path) -> dict[str, Any]:
    """Prints and returns a job's result row. `interface` is "function" or "command"."""
    time_sequence = time_function if interface == "function" else time_command
    seconds: dict[str, float] = {}
    for sequence in RUN_SEQUENCES:
        seconds |= time_sequence(job_name, sequence, input_directory)
    rounded = {column: round(value, 2) for column, value in seconds.items()}
    print(job_name, interface, rounded, flush=True)
    return {"job": job_name, "through": interface, **seconds}


def run_benchmark(module_name: str, *arguments: str) -> None:
    """Runs another benchmark in a new process."""
    subprocess.run([sys.executable, "-m", f"benchmarks.{module_name}", *arguments], check=True)


def main(
    only: tuple[str, ...] = tuple(JOBS),
    lab: Path | None = None,
    peer: Path | None = None,
    work_directory: Path = Path("results/jobs"),
) -> None:
    """Prints a table of seconds, and then the ratios to the programs in `lab` and `peer`.

    Args:
        only: The names of the jobs to time.
        lab: The path of the lab's program, as for benchmarks.search.
        peer: A Python interpreter that has cpm-toolbox, as for benchmarks.learners.
        work_directory: The directory that stores the inputs and each finished row. Use a new one
            after a after a change to the code.
    """
    run_directory = jaxplan.ResultFolder(work_directory.resolve(), {})
    for size_name, size in SIZES.items():
        inputs = Inputs(run_directory.path / size_name, size.total_participant_count)
        write_inputs(inputs.directory, size)
        move_count = len(inputs.read_moves())
        print(f"{size_name}: {move_count:,} moves and {len(inputs.read_choices()):,} choices")

    for job_name in only:
        for interface in ("function", "command"):
            run_directory.once(
                f"rows/{list(JOBS).index(job_name):02}-{interface}.json",
                functools.partial(time_job, job_name, interface, run_directory.path),
            )
    table = pd.DataFrame(run_directory.stored("rows"))
    table["growth"] = table["tenfold"] / table["usual warm"]
    print(table.round(2).to_string(index=False))
    for command in ("jaxplan --help", f"jaxplan check {get_moves_path('hvh')}"):
        min_seconds = min(
            measure_seconds(run_command, command, work_directory, "") for _ in range(3)
        )
        print(f"{command}: {min_seconds:.2f} s", flush=True)
    if lab:
        run_benchmark("search", "--published", "--rounds", "1", "--lab", str(lab))
    if peer:
        run_benchmark("learners", "--peer", str(peer))


if __name__ == "__main__":
    tyro.cli(main)
