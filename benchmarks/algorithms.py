"""The built-in search algorithms: their speed, their held-out NLL, and their model recovery."""

import json
import resource
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
import tyro

import jaxplan
from benchmarks.common import get_data_directory, get_moves_path, pin_to_one_core, read_study
from jaxplan import search

_PARAMETER_SETS_PATH = Path(__file__).parents[1] / "tests/reference/variant-parameter-sets.json"
# The lab's program has the fixed budget in best-first search, and the geometric one in MCTS.
_LAB_BUDGETS: dict[str, Any] = {
    "fixed_branching": "fixed",
    "fixed_depth": "geometric",
    "mcts": "geometric",
}
_SAMPLES_PER_POSITION = 10


def load_reference_params(algorithm: str) -> dict[str, float]:
    """Returns the reference parameters of `algorithm`, which are near its median published fit."""
    if algorithm == "best_first":
        shared_params = load_reference_params("fixed_branching")
        del shared_params["branching_factor"]
        return shared_params | {"pruning_threshold": 5.0, "stopping_probability": 0.005}
    params = json.loads(_PARAMETER_SETS_PATH.read_text())[algorithm]
    params.pop("budget", None)
    return params


def time_lab_program(program: Path, algorithm: str, moves_path: Path) -> float:
    """Returns the CPU seconds that the lab's code takes for one search in each position."""
    params = load_reference_params(algorithm)
    value = params.pop((params.keys() - search.planner().spec.keys()).pop())
    params_path = moves_path.with_name(f"{algorithm}.txt")
    # The row needs all ten parameters, and the program ignores the one that `value` replaces.
    params = load_reference_params("best_first") | params
    jaxplan.write_params(params_path, search.planner(), params, numbers=58, overwrite=True)
    command = [program.resolve(), algorithm, moves_path, params_path, value]
    start_seconds = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
    result = subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True)
    assert int(result.stdout.split()[0]) == len(moves_path.read_text().splitlines())
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - start_seconds


def measure_speed(lab: Path, stride: int = 5, rounds: int = 3) -> None:
    """Prints the searches per CPU second on one core, against the lab's C++. Linux only.

    Args:
        lab: A program around the code of basvanopheusden/fourinarow. Its arguments are the
            algorithm's name, a file of moves, a row of 58 parameters and the value of the
            algorithm's own parameter. It prints the number of positions, and searches each once.
        stride: The interval between the hvh positions that are searched.
        rounds: The number of times that each program is timed, in alternation.
    """
    pin_to_one_core()
    moves = read_study("hvh")[::stride]
    key = jax.random.key(0)
    with tempfile.TemporaryDirectory() as directory:
        moves_path = Path(directory, "moves.tsv")
        lines = get_moves_path("hvh").read_text().splitlines(keepends=True)
        moves_path.write_text("".join(lines[::stride]))
        for algorithm, budget in _LAB_BUDGETS.items():
            planner = search.planner(budget, algorithm=algorithm)
            params = load_reference_params(algorithm)
            # `summarize` runs complete searches, without the shortcuts of `simulate`.
            search.summarize(planner, params, moves[:1], key=key)
            timings = []
            for _ in range(rounds):
                lab_seconds = time_lab_program(lab, algorithm, moves_path)
                start_seconds = time.process_time()
                search.summarize(planner, params, moves, key=key, samples=_SAMPLES_PER_POSITION)
                seconds = (time.process_time() - start_seconds) / _SAMPLES_PER_POSITION
                timings.append([lab_seconds, seconds])
            lab_rate, rate = len(moves) / np.median(timings, axis=0)
            ratio = rate / lab_rate
            print(
                f"{algorithm}: C++ {lab_rate:,.0f}/s; jaxplan {rate:,.0f}/s = {ratio:.1f}x",
                flush=True,
            )


def measure_heldout_nll(
    algorithms: tuple[str, ...] = tuple(search.ALGORITHMS),
    repeats: int = 2,
    out: Path = Path("results/algorithms"),
) -> None:
    """Cross-validates each algorithm on the folds of hvh, and compares it with best-first search.

    Args:
        algorithms: The algorithms to cross-validate. Those with scores in `out` are not refitted.
        repeats: The number of inverse binomial sampling repeats per move.
        out: The directory for each algorithm's estimates and scores.
    """
    moves = read_study("hvh")
    key = jax.random.key(0)
    out.mkdir(parents=True, exist_ok=True)
    scores = {}
    for algorithm in algorithms:
        path = out / f"{algorithm}.npz"
        if not path.exists():
            planner = search.planner(algorithm=algorithm)
            start_seconds = time.process_time()
            result = jaxplan.cross_validate(planner, moves, by="participant", key=key, repeats=0)
            fit_seconds = time.process_time() - start_seconds
            jaxplan.write_params(out / f"{algorithm}.csv", planner, result.table, overwrite=True)
            params = result.params_for(moves)
            score = jaxplan.log_likelihood(planner, params, moves, key=key, repeats=repeats)
            assert planner.surrogate
            emulator_nll = jaxplan.log_likelihood(planner.surrogate, params, moves).nll
            np.savez(path, value=score.value, variance=score.variance)
            print(
                f"{algorithm}: fitted in {fit_seconds:.0f} CPU seconds; held-out NLL "
                f"{score.nll:.4f}, and {emulator_nll:.4f} by the emulator",
                flush=True,
            )
        scores[algorithm] = jaxplan.Likelihood(**np.load(path), scored=moves.scored)

    if len(scores) > 1:
        table = jaxplan.compare(scores, baseline=algorithms[0], trials=moves).set_index("model")
        published = pd.read_csv(get_data_directory() / "published/variant-nll.csv", index_col=0)
        table["published"] = published["hvh"].rename({"main": "best_first"})
        # The published figures are means over participants, and not over moves.
        table["participant_mean"] = {
            name: -pd.Series(score.value).groupby(moves.participant).mean().mean()
            for name, score in scores.items()
        }
        print(table.to_string(float_format="%.4f"))


def measure_recovery(trials: int = 150, participants: int = 10, repeats: int = 4) -> None:
    """Prints the model-recovery matrix, for participants with the reference parameters.

    Args:
        trials: The number of moves of each participant.
        participants: The number of participants to simulate from each algorithm.
        repeats: The number of inverse binomial sampling repeats per move.
    """
    start_seconds = time.process_time()
    confusion = jaxplan.recover_models(
        {name: search.planner(algorithm=name) for name in search.ALGORITHMS},
        jaxplan.FOUR_IN_A_ROW,
        key=jax.random.key(0),
        participants=participants,
        trials=trials,
        params={name: load_reference_params(name) for name in search.ALGORITHMS},
        repeats=repeats,
        starts=1,
    )
    print(confusion.to_string(float_format="%.2f"))
    print(f"{time.process_time() - start_seconds:.0f} CPU seconds")


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict(
        {"speed": measure_speed, "heldout": measure_heldout_nll, "recovery": measure_recovery}
    )
