"""Refits the standard tasks' models as `jaxplan fit` does, and compares with the authors' fits.

The objective is the log posterior where the authors used a prior, and otherwise the log likelihood.
"""

import time

import jax
import numpy as np
import pandas as pd
import tyro
from jaxtyping import Float

import jaxplan
from benchmarks.task_studies import (
    FITTED_FILES,
    read_published_fits,
    read_task_study,
    score_participants,
)
from jaxplan import rl
from jaxplan.cli.fit_choices import fit_learner

_TOLERANCE = 0.01


def compute_objective(
    model: jaxplan.Model, estimates: pd.DataFrame, trials: jaxplan.Trials
) -> Float[np.ndarray, " participants"]:
    """Returns each participant's log likelihood plus log prior."""
    params = {name: estimates[name].to_numpy(float) for name in model.spec}
    log_priors = jax.vmap(lambda row: jaxplan.log_prior(model.spec, row))(params)
    return score_participants(model, estimates, trials) + np.asarray(log_priors, float)


def main(
    files: tuple[str, ...] = FITTED_FILES, models: tuple[str, ...] = (), refit: bool = True
) -> None:
    """Prints each model's totals, and the number of participants whose refit is worse.

    Args:
        files: The studies to refit.
        models: The models to refit. The default is all that were published.
        refit: Whether to refit. Otherwise this prints the largest difference from a participant's
            published log likelihood, at the published parameters and in float64.
    """
    jax.config.update("jax_enable_x64", not refit)
    print("file model", "published refitted worse participants cpu_seconds" if refit else "error")
    for file_name in files:
        trials = read_task_study(file_name)
        for name, published in read_published_fits(file_name).items():
            if models and name not in models:
                continue
            start_time = time.process_time()
            model = rl.build_task_model(name, trials)
            if not refit:
                errors = score_participants(model, published, trials) - published["loglik"]
                print(file_name, name, f"{errors.abs().max():.0e}")
                continue
            fitted = fit_learner(model, trials, by="participant", key=jax.random.key(0))
            seconds = time.process_time() - start_time
            expected = published.get("logpost", published["loglik"]).to_numpy()
            actual = compute_objective(model, fitted.table, trials)
            worse_count = np.sum(actual < expected - _TOLERANCE)
            totals = f"{expected.sum():.2f} {actual.sum():.2f}"
            print(file_name, name, totals, worse_count, len(actual), f"{seconds:.0f}", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
