"""Model recovery: how often a comparison selects the model that generated the data."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax import Array
from jaxtyping import Float
lazy import pandas as pd

from jaxplan.core.components import ExactLikelihood, Params, StructuredResponses, Training
from jaxplan.core.errors import InputError, check_count
from jaxplan.core.model import Model
from jaxplan.core.task import Design, Task
from jaxplan.inference.evaluation.exceedance import (
    Criterion,
    check_criterion,
    compute_log_evidence,
    mark_best_models,
)
from jaxplan.inference.evaluation.parameter_recovery import simulate_participants
from jaxplan.inference.fitting import fit
from jaxplan.inference.result_tables import compute_information_criteria
from jaxplan.inference.results import Fit
from jaxplan.runtime.prng import KeyStream, derive_stream_key


def _estimate_log_evidence(fitted: Fit, criterion: Criterion) -> Float[np.ndarray, " participants"]:
    """Returns `-criterion / 2` for each participant, from a likelihood that may be simulated."""
    trial_counts = fitted.table["trials"].to_numpy()
    log_likelihood = -fitted.table["nll"].to_numpy() * trial_counts
    criteria = compute_information_criteria(log_likelihood, trial_counts, fitted.free_parameters)
    return -dict(criteria)[criterion] / 2


def recover_models(
    models: Mapping[str, Model],
    task: Task | Design,
    *,
    key: Array,
    participants: int | None = None,
    trials: int | None = None,
    params: Mapping[str, Params] | None = None,
    criterion: Criterion = "bic",
    **options: Any,
) -> pd.DataFrame:
    """Simulates participants from each model, and fits every model to each participant.

    Args:
        models: A dict from names to two or more models, which may be simulators.
        task: The task to simulate, or the `Design` of a study.
        key: A JAX random key.
        participants: The number of participants to simulate from each model, as in `recover`.
        trials: The number of trials per participant, as in `recover`.
        params: A dict from the names of some or all models to their true parameters, each as in
            `recover`.
        criterion: The information criterion that selects the best model, `"aic"` or `"bic"`.
        **options: The fields of `FitOptions`. The fits use maximum likelihood by default. If any
            model is a simulator, all use `prior="model"` instead, and `repeats` sets the precision
            with which `fit` scores a simulator.

    Returns:
        A confusion matrix, with a row for each `simulated` model and a column for each `best`
        model. A cell is the fraction of the row's participants. Ties are split equally.
    """
    check_criterion(criterion)
    has_several_models = isinstance(models, Mapping) and len(models) > 1
    if not (has_several_models and all(isinstance(model, Model) for model in models.values())):
        raise InputError("recover_models needs two or more models, in a dict.")
    if any(model.supports(Training) for model in models.values()):
        raise InputError("recover_models cannot compare a network, which has no AIC or BIC.")
    if len({model.supports(StructuredResponses) for model in models.values()}) > 1:
        raise InputError("Either all models must score whole responses, or none.")
    has_simulator = not all(model.supports(ExactLikelihood) for model in models.values())
    check_count("repeats", options.get("repeats", 1))
    if options.get("prior") == "group":
        raise InputError("recover_models needs separate fits, so prior cannot be 'group'.")
    # Without a prior, a fit through a surrogate may converge where the surrogate is inaccurate.
    prior = "model" if has_simulator else "none"
    params = params or {}
    for name in params:
        if name not in models:
            raise InputError(f"params has '{name}', which is not one of the models.")

    model_keys = jax.random.split(derive_stream_key(key, KeyStream.RECOVER), len(models))
    rows = []
    for (true_name, true_model), model_key in zip(models.items(), model_keys, strict=True):
        _, simulated_trials = simulate_participants(
            true_model, task, model_key, participants, trials, params.get(true_name)
        )
        fit_arguments = {"by": "participant", "key": model_key, "prior": prior, **options}
        log_evidence = []
        for name, model in models.items():
            fitted = fit(model, simulated_trials, **fit_arguments)
            if has_simulator:
                log_evidence.append(_estimate_log_evidence(fitted, criterion))
            else:
                log_evidence.append(compute_log_evidence(name, fitted, criterion))
        rows.append(mark_best_models(np.transpose(log_evidence)).mean(axis=0))
    return pd.DataFrame(rows, pd.Index(models, name="simulated"), pd.Index(models, name="best"))
