"""Hierarchical Q-learning fits on one core, against em-jax and cpm-toolbox. Linux only."""

import json
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
import tyro
from scipy import special, stats

import jaxplan
from benchmarks.common import pin_to_one_core
from jaxplan import rl


class Result(NamedTuple):
    """The processor seconds of a first and a second fit, and each participant's estimates."""

    cold_seconds: float
    warm_seconds: float
    alpha: Any
    beta: Any


def fit_with_jaxplan(choices: jaxplan.Trials) -> Result:
    """Fits `choices` twice, with no compiled code before the first fit."""
    jax.clear_caches()
    learner = rl.q_learning(initial_value=0.5)
    timings = []
    for _ in range(2):
        start_time = time.process_time()
        fitted = jaxplan.fit(
            learner, choices, by="participant", prior="group", key=jax.random.key(0)
        )
        timings.append(time.process_time() - start_time)
    cold_seconds, warm_seconds = timings
    return Result(cold_seconds, warm_seconds, fitted.params["alpha"], fitted.params["beta"])


def fit_with_peer(peer_python: Path, peer_name: str, choices: jaxplan.Trials) -> Result:
    """Fits `choices` with the library `peer_name`, in a process of `peer_python`."""
    table = pd.DataFrame(
        {"participant": choices.participant, "choice": choices.action, "reward": choices.outcome}
    )
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        table.to_csv(file.name, index=False)
        script = Path(__file__).with_name("peer_hierarchical.py")
        output = subprocess.check_output([peer_python, script, peer_name, file.name])
    return Result(*json.loads(output.splitlines()[-1]))


def main(
    peer: Path,
    participants: int = 200,
    trials: int = 200,
    libraries: tuple[str, ...] = ("em-jax", "cpm-toolbox"),
    seed: int = 0,
) -> None:
    """Prints each library's times relative to jaxplan's, and how well it recovers the parameters.

    Args:
        peer: A Python interpreter that has em-jax and cpm-toolbox[numba].
        participants: The number of simulated participants.
        trials: The number of trials of each.
        libraries: The peers to time.
        seed: The random seed for the simulated participants.
    """
    pin_to_one_core()
    jax.config.update("jax_enable_compilation_cache", False)
    z_scores = np.random.default_rng(seed).standard_normal((2, participants))
    params = {"alpha": special.expit(z_scores[0] - 0.5), "beta": 4 * np.exp(z_scores[1] / 2)}
    choices = jaxplan.rollout(
        rl.q_learning(initial_value=0.5),
        params,
        rl.bandit([0.7, 0.3], trials),
        key=jax.random.key(seed),
        participants=participants,
    )
    results = {"jaxplan": fit_with_jaxplan(choices)}
    results |= {name: fit_with_peer(peer, name, choices) for name in libraries}
    for name, result in results.items():
        print(
            f"{name}: cold {result.cold_seconds:.2f} s = "
            f"{result.cold_seconds / results['jaxplan'].cold_seconds:.1f}x, "
            f"warm {result.warm_seconds:.2f} s = "
            f"{result.warm_seconds / results['jaxplan'].warm_seconds:.1f}x; rank correlations "
            f"{stats.spearmanr(result.alpha, params['alpha']).statistic:.3f} for alpha and "
            f"{stats.spearmanr(result.beta, params['beta']).statistic:.3f} for beta"
        )


if __name__ == "__main__":
    tyro.cli(main)
