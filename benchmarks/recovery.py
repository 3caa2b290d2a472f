"""Recovery of the planner's parameters and planning depth, around each optimum."""

import functools
import time
from typing import Any

import jax
import numpy as np
import pandas as pd
import tyro

import jaxplan
from benchmarks.populations import make_depth_measure, make_fitted_sampler, sample_planners
from jaxplan import search


def main(
    optima: tuple[str, ...] = ("best", "published"),
    participants: int = 40,
    moves: int = 150,
    studies: int = 3,
    population: str | None = None,
    depth: bool = True,
    seed: int = 100,
) -> None:
    """Prints correlations with the true values and the coverage of 90% intervals, as study means.

    Args:
        optima: The optima to simulate populations around. All are fitted with default settings.
        participants: The number of participants in each study.
        moves: The number of moves of each participant.
        studies: The number of studies for each optimum.
        population: A file of moves, such as hvh, whose fitted population is simulated. By default
            the parameters are independent.
        depth: Whether to recover planning depth too.
        seed: The seed of the first study.
    """
    jaxplan.use_all_cores()
    measures = {"planning_depth": make_depth_measure(200, 1)} if depth else None
    for optimum in optima:
        sample_params: Any = functools.partial(sample_planners, optimum)
        if population:
            sample_params = make_fitted_sampler(optimum, population)
        start_time = time.perf_counter()
        tables = [
            jaxplan.recover(
                search.planner(),
                jaxplan.FOUR_IN_A_ROW,
                key=jax.random.key(study_seed),
                participants=participants,
                trials=moves,
                params=sample_params(np.random.default_rng(study_seed), participants),
                measures=measures,
            ).table
            for study_seed in range(seed, seed + studies)
        ]
        columns = ["correlation", "bias", "coverage", "at_bound", "unidentified"]
        table = pd.concat(tables).groupby("parameter", sort=False)[columns].mean()
        print(f"The {optimum} optimum, in {time.perf_counter() - start_time:.0f} s")
        print(table.round(3).to_string())
        coverage = table["coverage"].drop("planning_depth", errors="ignore").mean()
        print(f"Coverage of all parameters: {coverage:.3f}", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
