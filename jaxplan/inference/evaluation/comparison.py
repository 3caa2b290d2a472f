"""Model comparison by held-out likelihood, or by AIC and BIC."""

from collections.abc import Mapping
from typing import NamedTuple, cast

import numpy as np
from jaxtyping import Int, Real
lazy import pandas as pd

from jaxplan.core.components import StructuredResponses
from jaxplan.core.errors import InputError
from jaxplan.core.trials import Trials, check_trials
from jaxplan.inference.evaluation.simulation_noise import HeldOutScores, iterate_scores
from jaxplan.inference.likelihood.scoring import Likelihood
from jaxplan.inference.results import CrossValidation, Fit

# A difference is conclusive beyond this many standard errors.
_CRITICAL_Z_SCORE = 2.0
# Simulation noise below this fraction of a standard error changes no conclusion.
_NEGLIGIBLE_NOISE_FRACTION = 0.5


class IndependentUnits(NamedTuple):
    """A grouping of trials into units that can be treated as statistically independent.

    Attributes:
        name: The type of unit, which is `"participants"`, `"blocks"` or `"trials"`.
        unit_index: The unit of each trial, numbered consecutively from 0.
    """

    name: str
    unit_index: Int[np.ndarray, " trials"]


def check_comparable(results: Mapping[str, object]) -> None:
    """Raises `InputError` unless there are two or more `results` of one type on the same trials."""
    if not isinstance(results, Mapping) or len(results) < 2:
        raise InputError("results must be a dict from model names to two or more results.")
    if len({isinstance(result, Fit) for result in results.values()}) > 1:
        raise InputError(
            "results must be all fits or all held-out scores. "
            "A fit's training NLL favours the model with more parameters."
        )
    _check_same_folds(
        {name: result for name, result in results.items() if isinstance(result, CrossValidation)}
    )
    fitted_results = {
        name: result
        for name, result in results.items()
        if isinstance(result, Fit | CrossValidation)
    }
    if not fitted_results:
        return
    first_name, first = next(iter(fitted_results.items()))
    for name, result in fitted_results.items():
        _check_same_trials(name, result.trials, first.trials)
        if result.model.supports(StructuredResponses) != first.model.supports(StructuredResponses):
            raise InputError(
                f"Of '{name}' and '{first_name}', one scores whole responses and the other only "
                "their actions, so their likelihoods are not comparable."
            )
        if not (result.likelihood and first.likelihood):
            raise InputError(f"'{name}' was not scored. Fit it with repeats above 0.")
        if not np.array_equal(result.likelihood.scored, first.likelihood.scored):
            raise InputError(f"'{name}' and '{first_name}' score different trials.")


def _check_same_folds(results: Mapping[str, CrossValidation]) -> None:
    """Raises `InputError` unless all `results` have the same split and number of folds."""
    splits = {name: result.split for name, result in results.items()}
    if len(set(splits.values())) > 1:
        raise InputError(f"The results have different splits: {splits}. Use one value of split.")
    fold_counts = {name: result.table["fold"].nunique() for name, result in results.items()}
    if len(set(fold_counts.values())) > 1:
        raise InputError(
            f"The results have different numbers of folds: {fold_counts}. Use one value of folds."
        )


def _check_same_trials(name: str, trials: Trials, expected_trials: Trials) -> None:
    """Raises `InputError` unless `trials` has the actions and participants of `expected_trials`."""
    for field in ("action", "participant"):
        if not np.array_equal(getattr(trials, field), getattr(expected_trials, field)):
            raise InputError(f"'{name}' was scored on other trials.")


def get_information_criteria(name: str, fitted: Fit) -> pd.DataFrame:
    """Returns the `aic` and `bic` of each fit, or raises `InputError` if `fitted` has none."""
    if "aic" not in fitted.table:
        raise InputError(
            f"'{name}' has no AIC or BIC. Those need named parameters, an exact likelihood and no "
            "prior. Use prior='none', or compare results of cross_validate."
        )
    return fitted.table[["aic", "bic"]]


def _compare_fits(results: Mapping[str, Fit], baseline: str | None) -> pd.DataFrame:
    """Returns the table of `compare` for results of `fit`."""
    rows = []
    for name, fitted in results.items():
        criterion_totals = get_information_criteria(name, fitted).sum()
        assert fitted.likelihood
        rows.append(
            {
                "k": fitted.free_parameters * len(fitted.table),
                "n": fitted.table["trials"].sum(),
                "nll": fitted.likelihood.nll,
                **criterion_totals,
            }
        )
    table = pd.DataFrame(rows, index=list(results))
    for criterion in ("aic", "bic"):
        reference = table[criterion].min() if baseline is None else table[criterion][baseline]
        table[f"{criterion}_difference"] = table[criterion] - reference
    return table.sort_values("aic").reset_index(names="model")


def _get_held_out_likelihood(name: str, result: object, trials: Trials) -> Likelihood:
    """Returns the likelihood in `result`, or raises `InputError` if it is not of `trials`."""
    if isinstance(result, CrossValidation):
        _check_same_trials(name, result.trials, trials)
        result = result.likelihood
    if not isinstance(result, Likelihood) or np.shape(result.value) != (len(trials),):
        raise InputError(
            f"'{name}' must be a result of cross_validate, or of log_likelihood on these trials."
        )
    return result


def _check_held_out_scores(results: Mapping[str, object], trials: Trials) -> None:
    """Raises `InputError` unless all `results` score the same two or more of `trials`."""
    scored_masks = {
        name: _get_held_out_likelihood(name, result, trials).scored
        for name, result in results.items()
    }
    first_name, first_mask = next(iter(scored_masks.items()))
    for name, mask in scored_masks.items():
        if not np.array_equal(mask, first_mask):
            raise InputError(f"'{name}' and '{first_name}' score different trials.")
    if first_mask.sum() < 2:
        raise InputError(f"A comparison needs two scored trials or more, not {first_mask.sum()}.")


def find_independent_units(trials: Trials, min_count: int = 2) -> IndependentUnits:
    """Groups `trials` by participant, or else by block, if that gives `min_count` units or more.

    Otherwise each trial is a unit.
    """
    for name, codes in {"participants": trials.participant, "blocks": trials.block}.items():
        unique_codes, unit_index = np.unique(codes, return_inverse=True)
        if len(unique_codes) >= min_count:
            return IndependentUnits(name, unit_index)
    return IndependentUnits("trials", np.arange(len(trials)))


def compute_clustered_error(
    values: Real[np.ndarray, " trials"], unit_index: Int[np.ndarray, " trials"]
) -> float:
    """Returns the standard error of the mean of `values`, clustered by `unit_index`."""
    _, consecutive_index = np.unique(unit_index, return_inverse=True)
    residual_sums = np.bincount(consecutive_index, values - values.mean())
    unit_count = len(residual_sums)
    variance = np.var(residual_sums, ddof=1) if unit_count > 1 else np.nan
    return float(np.sqrt(variance * unit_count) / len(values))


def format_nll(likelihood: Likelihood, trials: Trials, trial_noun: str) -> str:
    """Formats the mean NLL per `trial_noun`, with its standard error and any simulation error."""
    units = find_independent_units(trials[likelihood.scored])
    standard_error = compute_clustered_error(likelihood.value[likelihood.scored], units.unit_index)
    error_text = f"SE {standard_error:.4f} across {units.name}"
    if likelihood.mc_se > 0:
        error_text += f"; simulation error {likelihood.mc_se:.4f}"
    return f"{likelihood.nll:.4f} per {trial_noun} ({error_text})"


def _compare_scores(
    scores: HeldOutScores, baseline: str | None, trials: Trials
) -> tuple[pd.DataFrame, bool]:
    """Returns the table of `compare`, and whether more draws could change its conclusions."""
    likelihoods = scores.likelihoods
    if baseline is None:
        baseline = min(likelihoods, key=lambda name: likelihoods[name].nll)
    is_scored = likelihoods[baseline].scored
    units = find_independent_units(trials[is_scored])
    noise_covariance = scores.covariance[is_scored].sum(axis=0) / is_scored.sum() ** 2
    rows = []
    is_undecided = False
    for name, likelihood in likelihoods.items():
        differences = (likelihoods[baseline].value - likelihood.value)[is_scored]
        contrast = np.array([float(key == name) - float(key == baseline) for key in likelihoods])
        # Noise that is common to both models cancels, so the remainder cannot exceed the standard
        # error of the differences across trials.
        noise_std = min(
            np.sqrt(abs(contrast @ noise_covariance @ contrast)),
            compute_clustered_error(differences, np.arange(len(differences))),
        )
        # With few units, the clustered error may by chance be smaller than the noise alone.
        standard_error = max(compute_clustered_error(differences, units.unit_index), noise_std)
        margin = abs(abs(differences.mean()) - _CRITICAL_Z_SCORE * standard_error)
        is_noisy = noise_std > _NEGLIGIBLE_NOISE_FRACTION * standard_error
        is_undecided |= bool(is_noisy and margin < noise_std)
        rows.append(
            {
                "model": name,
                "heldout_nll": likelihood.nll,
                "mc_se": likelihood.mc_se,
                "difference": differences.mean(),
                "se": standard_error,
                "across": units.name,
            }
        )
    return pd.DataFrame(rows).sort_values("heldout_nll", ignore_index=True), is_undecided


def compare(
    results: Mapping[str, CrossValidation | Likelihood | Fit],
    *,
    baseline: str | None = None,
    trials: Trials | None = None,
) -> pd.DataFrame:
    """Compares models on the same trials.

    Where simulation noise could decide whether a difference exceeds two standard errors,
    cross-validated simulators are scored again, up to eight times in all.

    Args:
        results: A dict from each model's name to its result. Either all results come from `fit`,
            or each comes from `cross_validate` or `log_likelihood`.
        baseline: The name of the model from which differences are measured. The default is the
            best model.
        trials: The trials that were scored. They are required if all results come from
            `log_likelihood`.

    Returns:
        A table with a row for each `model`, best first. For held-out scores, the other columns are
        `heldout_nll`, its Monte Carlo standard error `mc_se`, the `difference` from the baseline,
        its paired standard error `se`, and the units `across` which that is computed:
        participants, or else blocks, or else trials. For fits, they are the parameter count `k`,
        the trial count `n`, the mean `nll`, `aic` and `bic` summed over the result's fits,
        `aic_difference` and `bic_difference`.

    Raises:
        InputError: If the results differ in their type, trials or folds.
    """
    check_comparable(results)
    if baseline not in (None, *results):
        raise InputError(
            f"The baseline {baseline!r} is not one of: {', '.join(map(str, results))}."
        )
    if isinstance(next(iter(results.values())), Fit):
        return _compare_fits(cast(Mapping[str, Fit], results), baseline)

    if trials is None:
        validations = [result for result in results.values() if isinstance(result, CrossValidation)]
        if not validations:
            raise InputError("`trials` is required when no result is from cross_validate.")
        trials = validations[0].trials
    check_trials(trials)
    _check_held_out_scores(results, trials)
    for scores in iterate_scores(cast(Mapping[str, CrossValidation | Likelihood], results)):
        table, is_undecided = _compare_scores(scores, baseline, trials)
        if not is_undecided:
            break
    return table
