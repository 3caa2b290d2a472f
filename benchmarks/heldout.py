"""Held-out NLL of default fits on the eight published studies, against the published fits'."""

import time

import jax
import numpy as np
import tyro

import jaxplan
from benchmarks.common import PUBLISHED_STUDIES, merge_visits, read_published_nll, read_study
from jaxplan import search


def main(sets: tuple[str, ...] = PUBLISHED_STUDIES, repeats: int = 4) -> None:
    """Cross-validates each study on its file's folds, and scores it with the real planner.

    The paired standard error is clustered by person, not by visit.

    Args:
        sets: The names of the studies.
        repeats: The number of inverse binomial sampling repeats per move.
    """
    jaxplan.use_all_cores()
    print("set     jaxplan   mc_se  published  difference  paired se  seconds")
    for study in sets:
        moves = read_study(study)
        start_time = time.perf_counter()
        published_nll = read_published_nll(study)
        result = jaxplan.cross_validate(
            search.planner(), moves, by="participant", key=jax.random.key(0), repeats=repeats
        )
        assert result.likelihood
        published = jaxplan.Likelihood(-published_nll, np.zeros_like(published_nll), moves.scored)
        table = jaxplan.compare(
            {"jaxplan": result.likelihood, "published": published},
            baseline="published",
            trials=merge_visits(moves, study),
        )
        row = table.set_index("model").loc["jaxplan"]
        print(
            f"{study:7} {row.heldout_nll:.4f}   {row.mc_se:.4f}     {published_nll.mean():.4f}     "
            f"{row.difference:+.4f}     {row.se:.4f}  {time.perf_counter() - start_time:7.0f}",
            flush=True,
        )


if __name__ == "__main__":
    tyro.cli(main)
