"""Checks and times jaxplan on a GPU or TPU, in under eight minutes.

Each section runs in its own process, from a cold start and with a timeout, so that one section's
failure does not affect another. Without an accelerator, the default is to count kernel launches and
host round trips in the program as it is lowered for CUDA.
"""

import functools
import math
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import jax
import numpy as np
import tyro

import jaxplan
from benchmarks import launches, training
from benchmarks.common import load_parameter_set, measure_seconds, read_study
from benchmarks.search import run_lab_program
from jaxplan import nets, search
from jaxplan.inference.training import steps
from jaxplan.inference.training.windows import extract_examples
from jaxplan.runtime.batching import get_min_accelerator_row_count
from jaxplan.runtime.devices import has_accelerator
lazy from tests.search import test_reference

MAX_TOTAL_SECONDS = 465
MIN_ACCELERATOR_SEARCH_COUNT = 2**21
VALIDATION_MOVE_COUNT = 500
# The layers and the units of each timed network, up to the largest of Kuperwajs et al. (2022).
NETWORK_SIZES = ((5, 200), (20, 1000), (80, 4000))
TIMED_STEP_COUNT = 32


def check_reference(lab_program: Path | None) -> None:
    """Runs the reference test for each parameter set, and raises if one fails."""
    failed_names = []
    for name in test_reference.SET_NAMES:
        ratio, z_squared = test_reference.compare_with_reference(
            *load_parameter_set(name), name, jax.random.key(0)
        )
        max_z_squared = max(z_squared.values())
        print(f"{name}: chi-square ratio {ratio:.3f}, largest mean z^2 {max_z_squared:.2f}")
        if not (
            ratio < test_reference.MAX_CHI_SQUARE_RATIO
            and max_z_squared < test_reference.MAX_MEAN_Z_SQUARED
        ):
            failed_names.append(name)
    if failed_names:
        raise SystemExit(f"The reference test fails for {', '.join(failed_names)}.")


def time_searches(lab_program: Path | None) -> None:
    """Prints the throughput of `simulate` in a call that is large enough for the accelerator."""
    moves = read_study("hvh")
    search_count = len(moves)
    if has_accelerator():
        search_count = max(get_min_accelerator_row_count(), MIN_ACCELERATOR_SEARCH_COUNT)
    sample_count = math.ceil(search_count / len(moves))
    for budget in ("fixed", "geometric"):
        simulate = functools.partial(
            jaxplan.simulate, search.planner(budget), key=jax.random.key(0), samples=sample_count
        )
        cold_seconds = measure_seconds(simulate, load_parameter_set("typical")[1], moves)
        print(f"{budget} budget: the first call takes {cold_seconds:.1f} s")
        for name in ("typical", "deep"):
            _, params = load_parameter_set(name)
            rate = len(moves) * sample_count / measure_seconds(simulate, params, moves)
            print(f"{name}, {budget} budget: {rate:,.0f} searches per second")
            # The lab's program has only the fixed budget.
            if lab_program and budget == "fixed":
                lab_rate = len(moves) / measure_seconds(run_lab_program, lab_program, params)
                print(f"  {rate / lab_rate:,.0f} times the lab's {lab_rate:,.0f} on one core")


def time_jobs(lab_program: Path | None) -> None:
    """Prints each job's cold and warm time, and a result to compare across devices."""
    moves = read_study("hvh")
    key = jax.random.key(0)
    planner = search.planner()
    _, params = load_parameter_set("deep")

    def score_moves() -> float:
        return jaxplan.log_likelihood(planner, params, moves, key=key).nll

    def play_games() -> float:
        return len(jaxplan.self_play(planner, params, key=key, games=2000))

    def fit_participants() -> float:
        fitted = jaxplan.fit(planner, moves, by="participant", key=key, repeats=0)
        assert planner.surrogate
        return jaxplan.log_likelihood(planner.surrogate, fitted.params_for(moves), moves).nll

    def train_network() -> float:
        split = moves[:-VALIDATION_MOVE_COUNT], moves[-VALIDATION_MOVE_COUNT:]
        trained = jaxplan.train(nets.residual_mlp(5, 200), *split, key=key)
        return trained.history["validation_nll"].min()

    jobs: dict[str, Callable[[], float]] = {
        "40 fits through the emulator": fit_participants,
        "training a 5 x 200 network": train_network,
        "log_likelihood": score_moves,
        "self_play of 2,000 games": play_games,
    }
    for name, job in jobs.items():
        start_time = time.perf_counter()
        result = float(job())
        print(f"{name}: cold {time.perf_counter() - start_time:.1f} s, result {result:.4f}", end="")
        print(f", warm {measure_seconds(job):.2f} s")


def measure_training_rate(layers: int, units: int, moves: jaxplan.Trials) -> float:
    """Returns the FLOP/s of the compiled training steps, without validation or checkpoints."""
    network = nets.residual_mlp(layers, units)
    settings = steps.resolve_training(network, 10**7)
    step_count = 2 * TIMED_STEP_COUNT
    config = steps.build_step_config(network, settings, settings.batch_size, step_count)
    move_count = TIMED_STEP_COUNT * settings.batch_size
    examples = extract_examples(network, moves[np.arange(move_count) % len(moves)])
    key = jax.random.key(0)
    params = jax.device_put(network.init(key), jax.NamedSharding(config.mesh, jax.P()))
    state = steps.TrainState(params, steps.init_optimizer_state(config, params, step_count))
    state, _ = steps.train_on_window(config, state, key, examples, step_count, 1.0)
    seconds = measure_seconds(steps.train_on_window, config, state, key, examples, step_count, 1.0)
    return move_count * training.count_operations(layers, units) / seconds


def time_training(lab_program: Path | None) -> None:
    """Prints the rate of training as a fraction of the rate of large matrix products."""
    moves = read_study("hvh")
    size = 8192 if has_accelerator() else 1024
    dtype = "bfloat16" if has_accelerator() else "float32"
    matrix_rate = training.measure_matmul_rate(size, dtype, product_count=50)
    if has_accelerator():
        matrix_rate *= jax.local_device_count()
    print(f"{dtype} matrix products: {matrix_rate / 1e12:,.2f} TFLOP/s")
    for layers, units in NETWORK_SIZES if has_accelerator() else NETWORK_SIZES[:1]:
        rate = measure_training_rate(layers, units, moves)
        print(f"{layers} x {units}: {rate / 1e12:,.2f} TFLOP/s = {rate / matrix_rate:.1%}")


class Section(NamedTuple):
    """A part of the benchmark.

    Attributes:
        run: Prints the section's results, given the path of the lab's program or `None`.
        device: `"cpu"` hides the accelerator, `"accelerator"` sends every call to it, and
            `"default"` lets jaxplan choose.
        timeout: The maximum number of seconds.
    """

    run: Callable[[Path | None], None]
    device: str
    timeout: float


SECTIONS = {
    "reference": Section(check_reference, "accelerator", 100),
    "searches": Section(time_searches, "default", 110),
    "jobs": Section(time_jobs, "default", 80),
    "jobs-cpu": Section(time_jobs, "cpu", 80),
    "training": Section(time_training, "accelerator", 150),
    "jobs-accelerator": Section(time_jobs, "accelerator", 120),
    "launches": Section(lambda lab_program: launches.main(), "cpu", 120),
}


def run_section(name: str, lab_program: Path | None, platform: str, timeout: float) -> bool:
    """Runs a section in a new process that shares this one's output, and returns its success."""
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    if SECTIONS[name].device == "cpu":
        environment["JAX_PLATFORMS"] = "cpu"
    elif SECTIONS[name].device == "accelerator":
        environment["JAX_DEFAULT_DEVICE"] = platform
    command = [sys.executable, "-u", "-m", "benchmarks.accelerator", "--in-process"]
    command += ["--sections", name, *(["--lab", str(lab_program)] if lab_program else [])]
    try:
        return not subprocess.run(command, env=environment, timeout=timeout, check=False).returncode
    except subprocess.TimeoutExpired:
        print(f"\nThe section reached its timeout of {timeout:.0f} s.", flush=True)
        return False


def main(
    lab: Path | None = None,
    sections: tuple[str, ...] = (),
    time_scale: float = 1.0,
    in_process: bool = False,
) -> None:
    """Runs the sections in order, and exits with an error if any fails or times out.

    Args:
        lab: The path of the program compute_planning_depth from basvanopheusden/fourinarow.
        sections: Any of reference, searches, jobs, jobs-cpu, training, jobs-accelerator and
            launches. The default is the first six with an accelerator, and else the last.
        time_scale: The factor on all timeouts.
        in_process: Whether to run the sections in this process, with no timeout and no change of
            device.
    """
    start_time = time.monotonic()
    if unknown_names := set(sections) - set(SECTIONS):
        raise SystemExit(f"--sections must be among {', '.join(SECTIONS)}, not {unknown_names}.")
    if in_process:
        jaxplan.use_all_cores()
        for name in sections:
            SECTIONS[name].run(lab)
        return

    # This process allocates no array, so it leaves the accelerator's memory to the sections.
    with mock.patch.dict(os.environ, XLA_PYTHON_CLIENT_PREALLOCATE="false"):
        device = jax.devices()[0]
    print(f"jax {jax.__version__} on {jax.local_device_count()} x {device.device_kind}")
    if not sections:
        sections = tuple(name for name in SECTIONS if (name != "launches") == has_accelerator())
    failed_names = []
    for name in sections:
        elapsed_seconds = time.monotonic() - start_time
        print(f"\n== {name}, at {elapsed_seconds:.0f} s", flush=True)
        remaining_seconds = time_scale * MAX_TOTAL_SECONDS - elapsed_seconds
        timeout = max(min(time_scale * SECTIONS[name].timeout, remaining_seconds), 0)
        if not run_section(name, lab, device.platform, timeout):
            failed_names.append(name)
    print(f"\nFinished in {time.monotonic() - start_time:.0f} s")
    if failed_names:
        raise SystemExit(f"These sections failed or timed out: {', '.join(failed_names)}")


if __name__ == "__main__":
    tyro.cli(main)
