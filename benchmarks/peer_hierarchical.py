"""Fits a hierarchical Q-learner with em-jax or cpm-toolbox, for `benchmarks.hierarchical`.

It runs in the peers' Python. It prints, as JSON, the seconds of the first fit and of a second one,
and each participant's learning rate and inverse temperature.
"""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd


def build_em_jax_fit(rows: pd.DataFrame) -> Callable[[], Any]:
    """Returns a function that fits the bundled Q-learner of em-jax, as its README does."""
    import jax

    jax.config.update("jax_enable_x64", True)
    import pyem
    from scipy import special

    # Its values start at 0, and rewards of -1 and 1 make that equivalent to starting at 0.5.
    columns = {"sub": rows["participant"], "c": rows["choice"] + 1, "r": 2 * rows["reward"] - 1}
    data = pd.DataFrame(columns)

    def fit_participants() -> Any:
        intercepts = np.ones(data["sub"].nunique())
        model = pyem.EMModel(data, intercepts, likfun=pyem.qlik_nll, nparam=2)
        fit = pyem.em_fit(model, np.array([1.0, 0.0]), np.array([5.0, 1.0]), full=True, quiet=0)
        scaled_beta, probit_alpha = np.asarray(fit.x).T
        # Its update does not multiply the reward by the learning rate, which rescales beta.
        alpha = special.ndtr(probit_alpha)
        return [alpha, 2 * scaled_beta / alpha]

    return fit_participants


def build_cpm_fit(rows: pd.DataFrame) -> Callable[[], Any]:
    """Returns a function that runs one short chain of cpm-toolbox's empirical Bayes."""
    from cpm.applications.reinforcement_learning import RLRW
    from cpm.hierarchical import EmpiricalBayes
    from cpm.optimisation import FminBound, minimise

    data = pd.DataFrame({"ppt": rows["participant"], "arm_1": 1, "arm_2": 2})
    data = data.assign(reward_1=rows["reward"], reward_2=rows["reward"])
    data = data.assign(response=rows["choice"], observed=rows["choice"])

    def fit_participants() -> Any:
        settings = [[0.3, 0, 1], [2, 0, 50]]
        optimizer = FminBound(
            model=RLRW(data=data[data["ppt"] == 0], dimensions=2, parameters_settings=settings),
            data=data.groupby("ppt"),
            minimisation=minimise.LogLikelihood.bernoulli,
            number_of_starts=1,
            prior=True,
            ppt_identifier="ppt",
            approx_grad=True,
            hessian="finite_differences",
        )
        # These settings are much cheaper than its defaults, 4 chains to a tolerance of 1e-6.
        fit = EmpiricalBayes(
            optimizer, iteration=10, tolerance=1e-2, chain=1, quiet=True, start="prior_mean"
        )
        fit.optimise()
        return pd.DataFrame(fit.optimiser.parameters)[["alpha", "temperature"]].to_numpy().T

    return fit_participants


def main(peer_name: str, path: str) -> None:
    """Fits the choices in the file `path` twice, with the peer `em-jax` or `cpm-toolbox`."""
    build_fit = build_em_jax_fit if peer_name == "em-jax" else build_cpm_fit
    fit_participants = build_fit(pd.read_csv(path))
    timings = []
    for _ in range(2):
        start_time = time.process_time()
        estimates = fit_participants()
        timings.append(time.process_time() - start_time)
    print(json.dumps([*timings, *np.asarray(estimates).tolist()]))


if __name__ == "__main__":
    main(*sys.argv[1:])
