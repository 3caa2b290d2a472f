"""Extended planners against the refitted main model, on the eight studies, by real simulation."""

import functools
import time
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np
import tyro

import jaxplan
from benchmarks.common import merge_visits, read_published_studies
from jaxplan import search


def main(
    models: tuple[str, ...] = ("improved",),
    validation: bool = False,
    prior: Literal["model", "group"] = "group",
    every: int = 1,
    repeats: int = 8,
    work_directory: Path = Path("results/improved"),
) -> None:
    """Fits each participant id on folds 1 to 4, and scores fold 5.

    The standard errors are clustered by person, not by visit.

    Args:
        models: The extended planners, each as the names of its extensions joined by +.
        validation: Whether to fit folds 1 to 3 and score fold 4, for choosing among models.
        prior: The prior of all the fits.
        every: The stride with which participant ids are selected.
        repeats: The number of inverse binomial sampling repeats per move.
        work_directory: The directory that stores the scores, so that no model is scored twice.
    """
    jaxplan.use_all_cores()
    key = jax.random.key(0)
    test_fold = 4 if validation else 5
    moves = read_published_studies()
    moves = moves[moves.participant % every == 0]
    training = moves[moves.fold < test_fold]
    test = moves[moves.fold == test_fold]
    settings = {"fold": test_fold, "prior": prior, "every": every, "repeats": repeats}
    run_directory = jaxplan.ResultFolder(work_directory, settings, has_estimates=True)

    def score_model(name: str) -> dict[str, Any]:
        planner = search.planner(extension=[] if name == "main" else name.split("+"))
        start_time = time.perf_counter()
        fitted = jaxplan.fit(planner, training, by="participant", key=key, prior=prior, repeats=0)
        seconds = time.perf_counter() - start_time
        jaxplan.write_table(work_directory / f"fits/{name}.csv", fitted.table, overwrite=True)
        params = fitted.params_for(test)
        assert planner.surrogate
        emulated_nll = jaxplan.log_likelihood(planner.surrogate, params, test).nll
        likelihood = jaxplan.log_likelihood(planner, params, test, key=key, repeats=repeats)
        print(
            f"{name}: {likelihood.nll:.4f}, emulated {emulated_nll:.4f}, fitted in {seconds:.0f} s",
            flush=True,
        )
        return {"model": name, "likelihood": [array.tolist() for array in likelihood]}

    for name in ("main", *models):
        run_directory.once(f"scores/{name}.json", functools.partial(score_model, name))
    likelihoods = {
        row["model"]: jaxplan.Likelihood(*map(np.array, row["likelihood"]))
        for row in run_directory.stored("scores")
    }
    table = jaxplan.compare(likelihoods, baseline="main", trials=merge_visits(test))
    print(table.round(4).to_string(index=False))
    print(f"The published fits score {test.columns['published'].mean():.4f} on {len(test):,} moves")


if __name__ == "__main__":
    tyro.cli(main)
