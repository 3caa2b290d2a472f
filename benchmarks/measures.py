"""Heuristic quality and planning depth of 40 parameter sets, against their published values."""

import jax
import numpy as np

import jaxplan
from benchmarks.common import get_data_directory, read_study
from jaxplan import search


def main() -> None:
    """Prints the largest and the mean absolute difference in each measure."""
    jaxplan.use_all_cores()
    planner = search.planner()
    moves = read_study("hvh")
    published = jaxplan.read_params(get_data_directory() / "published/derived-metrics.csv")
    outcomes = jaxplan.read_outcomes(get_data_directory() / "published/hvh-outcomes.txt")
    depth = search.planning_depth(planner, published.params, moves, key=jax.random.key(0))
    quality = search.heuristic_quality(planner, published.params, moves, outcomes)
    for name, values in [("heuristic_quality", quality), ("planning_depth", depth)]:
        errors = np.abs(values - published.table[name].astype(float))
        print(f"{name}: largest difference {errors.max():.2g}, mean {errors.mean():.2g}")


if __name__ == "__main__":
    main()
