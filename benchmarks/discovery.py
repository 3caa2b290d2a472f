"""Discovery on the public studies of four-in-a-row, and on the approach-avoid data."""

import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
import tyro

import jaxplan
from benchmarks.common import get_data_directory, read_study
from jaxplan import analysis, rl, search
from jaxplan.analysis.discovery.discover import fit_participants, get_trial_params, prepare_study
from jaxplan.cli import print_message, run_command

# The two studies without published fits take no part in the discovery.
_TRANSFER_STUDIES = ("tur1", "tur2")
_ROLLOUT_COUNT = 50


def discover_in_studies(out: Path = Path("results/discovery"), repeats: int = 3) -> None:
    """Runs one discovery on the eight studies that have published fits.

    Args:
        out: The directory for the model and the report.
        repeats: The number of inverse binomial sampling repeats per move.
    """
    moves = jaxplan.read_moves(get_data_directory() / "moves")
    moves = moves[~np.isin(moves.column("study"), _TRANSFER_STUDIES)]
    discovery = jaxplan.discover(
        search.planner(),
        moves,
        key=jax.random.key(0),
        repeats=repeats,
        report_progress=lambda message: print_message(f"{time.process_time():.0f} s: {message}"),
    )
    print(discovery.comparison.to_string(index=False))
    print(jaxplan.compare(discovery.likelihoods, baseline="baseline", trials=discovery.test))
    print(discovery.format_source("search.planner()"))
    analysis.write_discovery_report(out / "report.html", discovery, overwrite=True)


def measure_transfer(study: str = "tur2", repeats: int = 4) -> None:
    """Compares the extension `discovered` with the main model, on held-out games of another study.

    Args:
        study: The study to which both models are fitted.
        repeats: The number of inverse binomial sampling repeats per move.
    """
    key = jax.random.key(0)
    _, _, training, test, _ = prepare_study(search.planner(), read_study(study), key)
    scores = {}
    for name, extension in {"main": (), "discovered": "discovered"}.items():
        planner = search.planner(extension=extension)
        params = get_trial_params(fit_participants(planner, training, key), test)
        scores[name] = jaxplan.log_likelihood(planner, params, test, key=key, repeats=repeats)
    print(jaxplan.compare(scores, baseline="main", trials=test).to_string(index=False))


def _measure_trapped_fraction(trials: jaxplan.Trials) -> float:
    """Returns the fraction of participants who are in the learning trap from the second set on."""
    return analysis.approach_behaviour(trials).set_index(["measure", "set"])["mean"]["trapped", 2]


def discover_in_approach_avoid(baseline: str = "RL2a-2D") -> None:
    """Prints the terms that each age group's data support, and the fractions in the learning trap.

    Args:
        baseline: The name of the model to extend.
    """
    key = jax.random.key(0)
    all_trials = jaxplan.read_approach_avoid(get_data_directory().parent / "approach-avoid")
    model = rl.approach_avoid_model(baseline)
    for group in all_trials.labels["group"]:
        trials = all_trials[all_trials.column("group") == group]
        discovery = jaxplan.discover(model, trials, key=key, network=False)
        fractions = {"people": _measure_trapped_fraction(trials)}
        for name, fitted in {
            "baseline": discovery.baseline_fit,
            "discovered": discovery.fit,
        }.items():
            params = {name: np.tile(x, _ROLLOUT_COUNT) for name, x in fitted.params.items()}
            count = _ROLLOUT_COUNT * len(fitted.table)
            task = rl.approach_avoid(like=trials)
            simulated = jaxplan.rollout(fitted.model, params, task, key=key, participants=count)
            fractions[name] = _measure_trapped_fraction(simulated)
        print(group, discovery.comparison.to_string(index=False), sep="\n")
        print(discovery.mechanisms.to_string(index=False))
        print(pd.Series(fractions, name="trapped").round(2).to_dict(), flush=True)


if __name__ == "__main__":
    commands: dict[str, Any] = {
        "studies": discover_in_studies,
        "transfer": measure_transfer,
        "approach-avoid": discover_in_approach_avoid,
    }
    run_command(lambda: tyro.extras.subcommand_cli_from_dict(commands))
