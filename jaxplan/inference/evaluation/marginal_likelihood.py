"""Each participant's marginal likelihood under a hierarchical fit, and the integrated BIC."""

import functools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
lazy import pandas as pd
lazy from scipy import special, stats

from jaxplan.core.components import ExactLikelihood
from jaxplan.core.errors import InputError
from jaxplan.inference.evaluation.comparison import check_comparable
from jaxplan.inference.results import Fit
from jaxplan.inference.uncertainty.unit_likelihood import build_block_batches, score_units
from jaxplan.inference.unconstrained import get_unconstrained_model

_DRAW_COUNT = 1000
# A Student's t proposal has heavier tails than any posterior, so the weights are bounded.
_DEGREES_OF_FREEDOM = 5


class MarginalLikelihood(NamedTuple):
    """The likelihood of a hierarchical fit's population, with each unit integrated out.

    Attributes:
        value: Each unit's log marginal likelihood.
        variance: The Monte Carlo variance of `value`.
        parameter_count: The number of means, variances and covariances of the population.
    """

    value: Float[np.ndarray, " units"]
    variance: Float[np.ndarray, " units"]
    parameter_count: int


def supports_marginal_likelihood(fitted: object) -> bool:
    """Returns whether `fitted` is a hierarchical fit with exchangeable units and no surrogate."""
    if not (isinstance(fitted, Fit) and fitted.has_group_prior):
        return False
    design = fitted.solution.populations[0].posterior.design
    is_exchangeable = not design.has_repeated_measures and not design.covariates.size
    return is_exchangeable and fitted.model.supports(ExactLikelihood)


@functools.lru_cache(maxsize=8)
def _integrate_units(fitted: Fit) -> MarginalLikelihood:
    """Integrates by importance sampling around each unit's approximate posterior."""
    posterior = fitted.solution.populations[0].posterior
    is_free = ~posterior.hyperprior.is_shared
    free_count = int(is_free.sum())
    unit_count = len(posterior.mean)
    # A fixed seed makes the result a function of the fit alone.
    generator = np.random.default_rng(0)
    draws = np.tile(posterior.mean, (_DRAW_COUNT if free_count else 1, 1, 1))
    log_weights = np.zeros(draws.shape[:2])
    if free_count:
        proposal = stats.multivariate_t(np.zeros(free_count), df=_DEGREES_OF_FREEDOM)
        offsets = proposal.rvs(_DRAW_COUNT * unit_count, generator).reshape(
            -1, unit_count, free_count
        )
        factors = np.linalg.cholesky(posterior.covariance[:, is_free][:, :, is_free])
        draws[..., is_free] += np.matvec(factors, offsets)
        population = stats.multivariate_normal(
            posterior.population_mean[is_free], posterior.population_covariance[is_free][:, is_free]
        )
        log_ratios = population.logpdf(draws[..., is_free]) - proposal.logpdf(offsets)
        log_weights += log_ratios.reshape(log_weights.shape) + np.linalg.slogdet(factors).logabsdet

    model = get_unconstrained_model(fitted.model)
    log_likelihoods = score_units(model, build_block_batches(model, fitted.partition), draws)
    # A draw from the far tails may overflow, and has a negligible weight.
    log_weights += np.nan_to_num(log_likelihoods, nan=-np.inf)
    value = special.logsumexp(log_weights, axis=0) - np.log(len(draws))
    variance = np.exp(log_weights - value).var(axis=0) / len(draws)
    return MarginalLikelihood(value, variance, len(is_free) + free_count * (free_count + 1) // 2)


def compute_marginal_likelihood(name: str, fitted: Fit) -> MarginalLikelihood:
    """Returns the marginal likelihood of the fit `name`, or raises `InputError` if it has none."""
    if not supports_marginal_likelihood(fitted):
        raise InputError(
            f"'{name}' has no integrated BIC. That needs an exact likelihood, and a fit with "
            "by='participant' and prior='group'."
        )
    return _integrate_units(fitted)


def compare_integrated_bic(fits: Mapping[str, Fit]) -> pd.DataFrame:
    """Compares hierarchical fits by the BIC of their populations.

    Each participant's parameters are integrated out under the fitted population.

    Args:
        fits: A dict from each model's name to its fit, with `by="participant"` and `prior="group"`.

    Returns:
        A table with a row for each `model`, best first. `k` is the number of parameters of the
        population, `n` the number of trials, and `loglik` the log marginal likelihood, whose
        Monte Carlo standard error is `mc_se`. `ibic` is `k * log(n) - 2 * loglik`, and
        `ibic_difference` its excess over that of the best model.
    """
    check_comparable(fits)
    rows = []
    for name, fitted in fits.items():
        marginal = compute_marginal_likelihood(name, fitted)
        rows.append(
            {
                "model": name,
                "k": marginal.parameter_count,
                "n": fitted.table["trials"].sum(),
                "loglik": marginal.value.sum(),
                "mc_se": np.sqrt(marginal.variance.sum()),
            }
        )
    table = pd.DataFrame(rows)
    table["ibic"] = table["k"] * np.log(table["n"]) - 2 * table["loglik"]
    table["ibic_difference"] = table["ibic"] - table["ibic"].min()
    return table.sort_values("ibic", ignore_index=True)
