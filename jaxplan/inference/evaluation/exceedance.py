"""Random-effects model selection (Stephan et al. 2009; Rigoux et al. 2014)."""

from collections.abc import Mapping
from typing import Literal, cast

import numpy as np
from jaxtyping import Float, Int
lazy import pandas as pd
lazy from scipy.special import (
    digamma,
    entr,
    expit,
    gammainc,
    gammaincinv,
    gammaln,
    logsumexp,
    softmax,
)

from jaxplan.core.errors import InputError
from jaxplan.core.trials import Trials
from jaxplan.inference.evaluation.comparison import check_comparable, get_information_criteria
from jaxplan.inference.evaluation.marginal_likelihood import compute_marginal_likelihood
from jaxplan.inference.evaluation.simulation_noise import HeldOutScores, iterate_scores
from jaxplan.inference.optimizers.matrices import compute_matrix_power
from jaxplan.inference.partitions import is_constant
from jaxplan.inference.results import CrossValidation, Fit

Criterion = Literal["aic", "bic"]

_MAX_ITERATIONS = 10_000
_CONCENTRATION_TOLERANCE = 1e-9
# Log evidences that are closer than this are tied.
_TIE_TOLERANCE = 1e-3
_QUANTILE_COUNT = 20_000
# With simulated evidence, the result is a mean over this many draws of the noise-free evidence.
_EVIDENCE_DRAW_COUNT = 40
# Models are scored again while the standard deviation of a protected exceedance probability
# across those draws is above this.
_MAX_PROTECTED_STD = 0.02


def check_criterion(criterion: str) -> None:
    """Raises `InputError` unless `criterion` is `"aic"` or `"bic"`."""
    if criterion not in ("aic", "bic"):
        raise InputError(f"criterion must be 'aic' or 'bic', not {criterion!r}.")


def compute_log_evidence(
    name: str, fitted: Fit, criterion: Criterion
) -> Float[np.ndarray, " participants"]:
    """Returns each participant's log evidence for the model `name`, as `-criterion / 2`.

    For a hierarchical fit, the likelihood is the marginal one, and the participants share the
    penalty for the population's parameters equally.
    """
    _, participant_index = np.unique(fitted.trials.participant, return_inverse=True)
    fit_index = fitted.partition.scoring_fit_index
    if not is_constant(participant_index, fit_index):
        raise InputError(f"'{name}' needs a fit for each participant: use by='participant'.")
    _, first_trial_index = np.unique(fit_index, return_index=True)
    if fitted.has_group_prior:
        marginal = compute_marginal_likelihood(name, fitted)
        penalty = np.log(fitted.table["trials"].sum()) / 2 if criterion == "bic" else 1
        fit_log_evidence = marginal.value - penalty * marginal.parameter_count / len(marginal.value)
    else:
        fit_log_evidence = -get_information_criteria(name, fitted)[criterion] / 2
    return np.bincount(participant_index[first_trial_index], fit_log_evidence)


def mark_best_models(
    log_evidence: Float[np.ndarray, "participants models"],
) -> Float[np.ndarray, "participants models"]:
    """Returns 1 for each participant's best model and 0 for others. Tied models split the 1."""
    is_best = log_evidence > log_evidence.max(axis=1, keepdims=True) - _TIE_TOLERANCE
    return is_best / is_best.sum(axis=1, keepdims=True)


def _fit_dirichlet(
    log_evidence: Float[np.ndarray, "participants models"],
) -> tuple[Float[np.ndarray, " models"], float]:
    """Returns the concentration of the variational posterior of the frequencies, and its ELBO."""
    model_count = log_evidence.shape[1]
    concentration = np.ones(model_count)
    for _ in range(_MAX_ITERATIONS):
        responsibilities = softmax(log_evidence + digamma(concentration), axis=1)
        previous_concentration = concentration
        concentration = 1 + responsibilities.sum(axis=0)
        if np.abs(concentration - previous_concentration).max() < _CONCENTRATION_TOLERANCE:
            break
    log_normalizer_ratio = (
        gammaln(concentration).sum() - gammaln(concentration.sum()) + gammaln(model_count)
    )
    elbo = (responsibilities * log_evidence + entr(responsibilities)).sum() + log_normalizer_ratio
    return concentration, float(elbo)


def _compute_exceedance_probabilities(
    concentration: Float[np.ndarray, " models"], quantile_count: int
) -> Float[np.ndarray, " models"]:
    """Returns the probability that each component of a Dirichlet variable is the largest.

    The components are normalized independent gamma variables. The probability that all others are
    smaller is therefore a product of gamma CDFs, averaged over `quantile_count` quantiles.
    """
    levels = (np.arange(quantile_count) + 0.5) / quantile_count
    probabilities = []
    for model_index, gamma_shape in enumerate(concentration):
        quantiles = gammaincinv(gamma_shape, levels)
        other_shapes = np.delete(concentration, model_index)
        probabilities.append(gammainc(other_shapes[:, None], quantiles).prod(axis=0).mean())
    return np.array(probabilities) / sum(probabilities)


def _summarize_evidence(
    log_evidence: Float[np.ndarray, "participants models"], quantile_count: int = _QUANTILE_COUNT
) -> pd.DataFrame:
    """Returns the numeric columns of `exceedance`, with a row for each model."""
    if min(log_evidence.shape) < 2 or not np.isfinite(log_evidence).all():
        raise InputError(
            "exceedance needs a finite log evidence for two or more participants and models."
        )
    model_count = log_evidence.shape[1]
    log_evidence = log_evidence - log_evidence.max(axis=1, keepdims=True)
    concentration, elbo = _fit_dirichlet(log_evidence)
    # Under the null hypothesis, all models are equally frequent.
    null_log_evidence = logsumexp(log_evidence, axis=1, b=1 / model_count).sum()
    omnibus_risk = expit(null_log_evidence - elbo)
    probabilities = _compute_exceedance_probabilities(concentration, quantile_count)
    columns = {
        "people": mark_best_models(log_evidence).sum(axis=0),
        "frequency": concentration / concentration.sum(),
        "exceedance": probabilities,
        "protected": (1 - omnibus_risk) * probabilities + omnibus_risk / model_count,
        "omnibus_risk": omnibus_risk,
    }
    return pd.DataFrame(columns)


def _sample_noise_free_evidence(
    log_evidence: Float[np.ndarray, "participants models"],
    noise_covariance: Float[np.ndarray, "participants models models"],
    trial_counts: Int[np.ndarray, " participants"],
    generator: np.random.Generator,
) -> Float[np.ndarray, "participants models"]:
    """Returns a posterior draw of `log_evidence` without simulation noise, relative to model 0.

    The true differences per trial are assumed to be normal across participants. Their covariance
    is the observed one minus that of the noise, and a Bayesian bootstrap represents its
    uncertainty.
    """
    participant_count, model_count = log_evidence.shape
    # Only differences between models matter, so these are contrasts with the first.
    identity = np.eye(model_count)
    contrasts = identity[1:] - identity[0]
    differences = log_evidence @ contrasts.T / trial_counts[:, None]
    noise = contrasts @ noise_covariance @ contrasts.T / trial_counts[:, None, None] ** 2

    weights = generator.dirichlet(np.ones(participant_count))
    residuals = differences - weights @ differences
    scatter = residuals.T * weights @ residuals
    observed_covariance = scatter * participant_count / (participant_count - 1)
    mean_noise = np.average(noise, axis=0, weights=weights)
    # The first power sets negative eigenvalues to 0.
    true_covariance = compute_matrix_power(observed_covariance - mean_noise, 1)

    # The shrinkage toward the population mean is 0 in a direction without noise.
    shrinkage = noise @ np.linalg.pinv(true_covariance + noise, hermitian=True)
    posterior_root = compute_matrix_power(shrinkage @ true_covariance, 0.5)
    draws = differences - np.matvec(shrinkage, residuals)
    draws += np.matvec(posterior_root, generator.standard_normal(differences.shape))
    return np.column_stack([np.zeros(participant_count), draws * trial_counts[:, None]])


def _summarize_scores(scores: HeldOutScores, trials: Trials) -> tuple[pd.DataFrame, float]:
    """Returns the numeric columns of `exceedance`, and the largest noise std of `protected`."""
    likelihoods = list(scores.likelihoods.values())
    is_scored = likelihoods[0].scored
    _, participant_index, trial_counts = np.unique(
        trials.participant[is_scored], return_inverse=True, return_counts=True
    )
    log_evidence = np.transpose(
        [np.bincount(participant_index, likelihood.value[is_scored]) for likelihood in likelihoods]
    )
    table = _summarize_evidence(log_evidence)
    if not scores.covariance.any():
        return table, 0.0

    noise_covariance = np.zeros((len(trial_counts), len(likelihoods), len(likelihoods)))
    np.add.at(noise_covariance, participant_index, scores.covariance[is_scored])
    generator = np.random.default_rng(0)
    tables = []
    for _ in range(_EVIDENCE_DRAW_COUNT):
        draw = _sample_noise_free_evidence(log_evidence, noise_covariance, trial_counts, generator)
        tables.append(_summarize_evidence(draw, _QUANTILE_COUNT // 10))
    draws_by_model = pd.concat(tables).groupby(level=0)
    return draws_by_model.mean(), draws_by_model.std()["protected"].max()


def _summarize_results(
    results: Mapping[str, Fit | CrossValidation], criterion: Criterion
) -> pd.DataFrame:
    """Returns the numeric columns of `exceedance` for results of `fit` or `cross_validate`."""
    check_comparable(results)
    if not all(isinstance(result, Fit | CrossValidation) for result in results.values()):
        raise InputError("exceedance needs results of fit or of cross_validate.")
    first_result = next(iter(results.values()))
    if isinstance(first_result, Fit):
        if len({result.has_group_prior for result in results.values()}) > 1:
            raise InputError("Either all fits must be hierarchical, or none.")
        log_evidence = [
            compute_log_evidence(name, fitted, criterion)
            for name, fitted in cast(Mapping[str, Fit], results).items()
        ]
        return _summarize_evidence(np.transpose(log_evidence))
    for scores in iterate_scores(cast(Mapping[str, CrossValidation], results)):
        table, protected_std = _summarize_scores(scores, first_result.trials)
        if protected_std <= _MAX_PROTECTED_STD:
            break
    return table


def exceedance(
    results: Mapping[str, Fit | CrossValidation] | pd.DataFrame, *, criterion: Criterion = "bic"
) -> pd.DataFrame:
    """Estimates which model is the most frequent in the population of participants.

    Simulation noise does not count as a difference between participants. Where it could still
    change the result, cross-validated simulators are scored again, up to eight times in all.

    Args:
        results: A dict from each model's name to a result of `cross_validate`, or of `fit` by
            participant. It may instead be a table of log evidences, with a row for each
            participant and a column for each model.
        criterion: The information criterion that approximates the log evidence of a fit, `"aic"`
            or `"bic"`. For hierarchical fits it is integrated, as in `compare_integrated_bic`.

    Returns:
        A table with a row for each `model`, most frequent first. `people` is the number of
        participants for whom the model is best, and `frequency` its estimated frequency.
        `exceedance` is the probability that it is the most frequent. `omnibus_risk` is the
        probability that all models are equally frequent, and `protected` is the exceedance
        probability corrected for that.
    """
    check_criterion(criterion)
    if isinstance(results, pd.DataFrame):
        log_evidence = results.apply(pd.to_numeric, errors="coerce").to_numpy(float)
        table = _summarize_evidence(log_evidence)
    else:
        table = _summarize_results(results, criterion)
    table.insert(0, "model", list(results))
    return table.sort_values("frequency", ascending=False, ignore_index=True)
