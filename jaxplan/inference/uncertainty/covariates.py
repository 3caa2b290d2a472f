"""The covariates of each fit, from the trials' columns and a formula."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
lazy import formulaic
lazy import pandas as pd
lazy from formulaic.errors import FormulaicError

from jaxplan.core.errors import InputError
from jaxplan.core.labels import build_label_frame, format_label_row
from jaxplan.core.trials import factorize_labels
from jaxplan.inference.hierarchical.solver import find_clusters
from jaxplan.inference.partitions import FitPartition, is_constant

# A cluster with a leverage of 1 determines an effect alone, which then has no standard error.
_MAX_LEVERAGE = 1 - 1e-8


def get_fit_columns(partition: FitPartition, columns: Sequence[str]) -> pd.DataFrame:
    """Returns `columns` with a row for each fit, or raises `InputError` if one varies in a fit."""
    trial_frame = build_label_frame(partition.trials, columns)
    for name in columns:
        codes, _ = factorize_labels(trial_frame[name])
        if not is_constant(codes[partition.trial_index], partition.fit_index):
            raise InputError(
                f"'{name}' must be the same within each fit. Add it to `by`, or use vary and "
                "differences(between='condition')."
            )
    fit_offsets = np.searchsorted(partition.fit_index, np.arange(len(partition)))
    fit_frame = trial_frame.iloc[partition.trial_index[fit_offsets]].reset_index(drop=True)
    is_missing = fit_frame.isna().to_numpy()
    if is_missing.any():
        fit_index, column_index = np.argwhere(is_missing)[0].tolist()
        fit_label = format_label_row(partition.labels, fit_index)
        raise InputError(
            f"'{columns[column_index]}' is missing for {fit_label}. Provide a value, or exclude "
            "those trials."
        )
    return fit_frame


def check_covariates(partition: FitPartition, covariates: pd.DataFrame) -> None:
    """Raises `InputError` unless each effect stays estimable if any one participant is removed."""
    values = covariates.to_numpy(float)
    is_term_finite = np.isfinite(values).all(axis=0)
    if not is_term_finite.all():
        term = covariates.columns[is_term_finite.argmin()]
        raise InputError(f"The term '{term}' is not finite for every fit.")
    centered = values - values.mean(axis=0)
    # A constant term becomes exactly 0, which the rank test then detects.
    standardized = centered / np.where(np.ptp(values, axis=0) > 0, centered.std(axis=0), np.inf)
    predictors = np.column_stack([np.ones(len(values)), standardized])
    for column_count, term in enumerate(covariates.columns, start=2):
        if np.linalg.matrix_rank(predictors[:, :column_count]) < column_count:
            raise InputError(
                f"The term '{term}' is the same for all fits, or is a linear combination of "
                "the terms before it. Remove it."
            )
    _check_leverage(partition, predictors)


def _check_leverage(
    partition: FitPartition, predictors: Float[np.ndarray, "fits predictors"]
) -> None:
    """Raises `InputError` if one cluster alone determines a combination of the coefficients."""
    basis = np.linalg.qr(predictors).Q
    cluster_index = find_clusters(partition)
    predictor_count = predictors.shape[1]
    leverage = np.zeros((cluster_index.max() + 1, predictor_count, predictor_count))
    np.add.at(leverage, cluster_index, basis[:, :, None] * basis[:, None, :])
    has_full_leverage = np.linalg.eigvalsh(leverage)[:, -1] > _MAX_LEVERAGE
    if has_full_leverage.any():
        fit_index = int(has_full_leverage[cluster_index].argmax())
        raise InputError(
            "An effect needs two or more participants at each level, and one depends only on "
            f"{format_label_row(partition.labels, fit_index)}."
        )


def build_covariates(partition: FitPartition, formula: str) -> pd.DataFrame:
    """Returns the design matrix of `formula` without its intercept, with a row for each fit."""
    if not isinstance(formula, str) or "~" in formula.strip().removeprefix("~"):
        raise InputError(
            f"formula must name only covariates, as in 'session + age', not {formula!r}. "
            "Every parameter and measure is an outcome."
        )
    try:
        parsed_formula = formulaic.Formula(formula)
        fit_frame = get_fit_columns(partition, sorted(parsed_formula.required_variables))
        design_matrix = pd.DataFrame(parsed_formula.get_model_matrix(fit_frame, na_action="raise"))
    except InputError:
        # It is a `ValueError`, which the next clause would otherwise reword.
        raise
    except (FormulaicError, SyntaxError, ValueError) as error:
        raise InputError(f"The formula {formula!r} cannot be evaluated: {error}") from None
    if "Intercept" not in design_matrix or len(design_matrix.columns) < 2:
        raise InputError(
            f"The formula {formula!r} needs its intercept, and a covariate that differs between "
            "fits."
        )
    covariates = design_matrix.drop(columns="Intercept")
    check_covariates(partition, covariates)
    return covariates


def build_posterior_covariates(
    partition: FitPartition, formula: str | None, session: str | None
) -> pd.DataFrame:
    """Returns the terms of `formula`, and indicators of the sessions that they do not distinguish.

    Every population of `partition` has its own mean, so no term may be a function of those alone.
    """
    covariates = pd.DataFrame(index=range(len(partition)))
    if formula is not None:
        covariates = build_covariates(partition, formula)
    population_index = partition.population_index
    population_indicators = np.eye(population_index.max() + 1)[population_index]

    def is_estimable(terms: pd.DataFrame) -> bool:
        standardized = ((terms - terms.mean()) / terms.std()).to_numpy(float)
        predictors = np.hstack([population_indicators, standardized])
        return bool(np.linalg.matrix_rank(predictors) == predictors.shape[1])

    if len(covariates.columns) and not is_estimable(covariates):
        raise InputError(f"The formula {formula!r} repeats `group`. Omit one of them.")
    if session is not None:
        for level in sorted(partition.labels[session].unique())[1:]:
            indicator = (partition.labels[session] == level).astype(float)
            extended = pd.concat([covariates, indicator.rename(f"{session}[T.{level}]")], axis=1)
            covariates = extended if is_estimable(extended) else covariates
    return covariates
