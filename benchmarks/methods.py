"""The three methods of fitting the planner, on hvh without fold 1, against the published fits."""

import time
from pathlib import Path
from typing import Any

import jax
import pandas as pd
import tyro

import jaxplan
from benchmarks.common import get_data_directory, read_study
from jaxplan import search

REPEAT_COUNT = 200


def main(
    participants: tuple[str, ...] = ("0", "1", "2"),
    methods: tuple[str, ...] = ("bads", "surrogate", "refine"),
    journal: Path | None = None,
) -> None:
    """Prints each maximum-likelihood fit's CPU time, and its training NLL from new simulations.

    Args:
        participants: The ids of the hvh participants to fit.
        methods: The fitting methods to compare.
        journal: A directory that stores the optimizers' progress, so that a run can resume.
    """
    jaxplan.use_all_cores()
    planner = search.planner()
    moves = read_study("hvh")
    fit_key, score_key = jax.random.split(jax.random.key(0))
    published = pd.read_csv(get_data_directory() / "published/fits.csv", dtype={"participant": str})
    published = published.query("set == 'hvh' and fold == 1").set_index("participant")

    def estimate_params(participant: str, method: str, training: jaxplan.Trials) -> Any:
        if method == "published":
            return published.loc[participant, list(planner.spec)]
        options: dict[str, Any] = {"method": method, "journal": journal and journal / participant}
        fitted = jaxplan.fit(planner, training, key=fit_key, prior="none", repeats=0, **options)
        return fitted.params

    rows = []
    for participant in participants:
        training = moves[(moves.column("participant") == participant) & (moves.fold != 1)]
        for method in ("published", *methods):
            start_time = time.process_time()
            params = estimate_params(participant, method, training)
            core_seconds = time.process_time() - start_time
            likelihood = jaxplan.log_likelihood(
                planner, params, training, key=score_key, repeats=REPEAT_COUNT
            )
            rows.append({"method": method, "core_seconds": core_seconds, "nll": likelihood.nll})
            print(
                f"{participant} {method} {core_seconds:.4f} {likelihood.nll:.4f} "
                f"{likelihood.mc_se:.4f}",
                flush=True,
            )
    print(pd.DataFrame(rows).groupby("method", sort=False).mean().round(4))


if __name__ == "__main__":
    tyro.cli(main)
