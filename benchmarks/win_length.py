"""Recovery of win length, and its agreement between the two optima and between algorithms."""

import functools
from typing import Any

import jax
import numpy as np
import pandas as pd
import tyro

import jaxplan
from benchmarks.common import measure_seconds, read_study
from benchmarks.populations import sample_planners
from jaxplan import search

DEPTH_POSITION_COUNT = 200


def make_planner(variant: str) -> search.Planner:
    """Returns the planner for the name of an optimum or of an algorithm."""
    options: Any = {"algorithm" if variant in search.ALGORITHMS else "optimum": variant}
    return search.planner(**options)


def main(
    populations: tuple[str, ...] = ("best", "published"),
    variants: tuple[str, ...] = ("best", "published", "fixed_branching", "fixed_depth"),
    participants: int = 40,
    moves: int = 150,
    samples: int = 2,
    seed: int = 100,
) -> None:
    """Fits each variant to the same moves, and prints the measures' means and correlations.

    Args:
        populations: The optima to simulate participants around, or files of moves such as hvh.
        variants: The optima and the algorithms to fit.
        participants: The number of simulated participants.
        moves: The number of moves of each simulated participant.
        samples: The number of searches per position in each measure.
        seed: The seed of the simulation.
    """
    jaxplan.use_all_cores()
    key = jax.random.key(seed)
    wins = search.generate_forced_wins(key=key)
    main_planner = search.planner()
    player = jaxplan.Player(main_planner, main_planner.init(key))
    choose_move = functools.partial(player.choose_move, np.zeros(36), key=key)
    seconds = np.median([measure_seconds(choose_move) for _ in range(101)])
    print(f"One move takes {1000 * seconds:.1f} ms", flush=True)

    for population in populations:
        estimates = {}
        if population in ("best", "published"):
            params = sample_planners(population, np.random.default_rng(seed), participants)
            estimates["true"] = main_planner, params
            trials = jaxplan.rollout(
                main_planner,
                params,
                jaxplan.FOUR_IN_A_ROW,
                key=key,
                participants=participants,
                blocks=moves // 5,
            )
            trials = trials[trials.to_frame().groupby("participant").cumcount() < moves]
        else:
            trials = read_study(population)
        for variant in variants:
            planner = make_planner(variant)
            fitted = jaxplan.fit(planner, trials, by="participant", key=key, repeats=0)
            estimates[variant] = planner, fitted.params

        positions = trials[:: len(trials) // DEPTH_POSITION_COUNT]
        measures = {
            "win_length": functools.partial(search.measure_win_length, wins=wins),
            "planning_depth": functools.partial(search.planning_depth, moves=positions),
        }
        for name, measure in measures.items():
            # A key for each column keeps shared simulation noise out of the correlations.
            table = pd.DataFrame(
                {
                    variant: measure(*estimate, key=jax.random.fold_in(key, index), samples=samples)
                    for index, (variant, estimate) in enumerate(estimates.items())
                }
            )
            summary = pd.concat([table.agg(["mean", "std"]), table.corr().add_prefix("r ", axis=0)])
            print(f"{name}, for the population {population}\n{summary.round(2)}", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
