"""Reproduces the two WAIC values that rlssm's documentation gives for Fontanesi et al. (2019)."""

import arviz
import jax
import numpy as np
import tyro
import xarray
from scipy.special import logsumexp

import jaxplan
from benchmarks.task_studies import read_task_study
from jaxplan import GroupPrior, Normal, rl

_RATE_PRIOR = GroupPrior(jax.scipy.special.ndtr, Normal(0, 1), Normal(0, 0.1))
_HIERARCHICAL_PRIORS = {
    "alpha_pos": _RATE_PRIOR,
    "alpha_neg": _RATE_PRIOR,
    "beta": GroupPrior(jax.nn.softplus, Normal(1, 30), Normal(0, 30)),
}
_INDIVIDUAL_PRIORS = {
    "alpha": _RATE_PRIOR,
    "m": GroupPrior(jax.nn.softplus, Normal(1, 50)),
    "vmax": GroupPrior(jax.nn.softplus, Normal(1, 50)),
    "a": GroupPrior(jax.nn.softplus, Normal(1, 5)),
    "t0": GroupPrior(jax.nn.softplus, Normal(1, 1)),
}


def compute_waic(result: xarray.DataTree) -> float:
    """Returns the widely applicable information criterion over trials, on the deviance scale."""
    values = result.log_likelihood["response"].to_numpy()
    values = values.reshape(-1, values.shape[-1]).astype(float)
    predictive_density = logsumexp(values, axis=0) - np.log(len(values))
    return float(-2 * (predictive_density - values.var(axis=0, ddof=1)).sum())


def main(chains: int = 2, draws: int = 1000) -> None:
    """Prints each WAIC beside the published value.

    Args:
        chains: The number of Markov chains.
        draws: The number of draws per chain.
    """
    trials = read_task_study("fontanesi2019.csv")
    cases = [
        ("delta+two-rate", trials, _HIERARCHICAL_PRIORS, 5270.0),
        (
            "rlddm+nonlinear",
            trials[trials.column("participant") == "10"],
            _INDIVIDUAL_PRIORS,
            453.6,
        ),
    ]
    for name, case_trials, priors, published in cases:
        model = rl.build_task_model(name, case_trials)
        result = jaxplan.sample_posterior(
            model, case_trials, key=jax.random.key(0), priors=priors, chains=chains, draws=draws
        )
        print(
            f"{name}: WAIC {compute_waic(result):.1f}, published {published}; "
            f"-2 times LOO's elpd {-2 * arviz.loo(result).elpd:.1f}",
            flush=True,
        )


if __name__ == "__main__":
    tyro.cli(main)
