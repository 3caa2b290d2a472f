"""The `jaxplan fit` command for a file of choices."""

import dataclasses
from typing import Any

import jax
import numpy as np
from jax import Array
lazy import pandas as pd

import jaxplan
from jaxplan import nets
from jaxplan.cli.console import make_seed_key, print_message
from jaxplan.cli.options.fitting import FitCommandOptions
from jaxplan.cli.options.learners import LearnerOptions
from jaxplan.cli.options.model_files import parse_model_file
from jaxplan.cli.options.reading import describe_choices
from jaxplan.cli.output import add_participant_columns, write_tables
from jaxplan.core.components import ActionTable, Learning, StructuredResponses, Training
from jaxplan.core.errors import InputError
from jaxplan.core.model import get_parameter_shapes
from jaxplan.core.params import check_known_names, describe_priors, flatten_spec
from jaxplan.core.signals import Cue, Feedback
from jaxplan.core.trials import TASK
from jaxplan.inference.evaluation.comparison import format_nll
from jaxplan.inference.evaluation.marginal_likelihood import supports_marginal_likelihood
from jaxplan.io.run_directory import record_model, remove_manifest_on_error
from jaxplan.rl.named_learners import build_named_learner, count_states, get_default_learner_name
from jaxplan.rl.paradigms.interface import get_trial_paradigm

NETWORK = "network"
_MAX_PRINTED_ROWS = 40
_MIXED_RESPONSES_MESSAGE = (
    "Only some of these models score response times, so their likelihoods cannot be compared."
)
# The options that run.json records, and that a resumed run must match.
_RECORDED_OPTION_NAMES = (
    "by",
    "fix",
    "vary",
    "between",
    "prior",
    "shared",
    "split",
    "cross_validate",
    "seed",
)


def _restrict_shared_params(options: FitCommandOptions, model: jaxplan.Model) -> FitCommandOptions:
    """Returns `options` with `--shared` restricted to the parameters of `model`."""
    if options.shared is None:
        return options
    shared = tuple(name for name in options.shared if name in get_parameter_shapes(model))
    return dataclasses.replace(options, shared=shared)


def _get_fit_arguments(options: FitCommandOptions, model: jaxplan.Model) -> dict[str, Any]:
    """Returns the arguments of `fit` and `cross_validate` that `options` sets for `model`."""
    shared = _restrict_shared_params(options, model).shared
    return {"by": options.by, "prior": options.prior, "shared": shared}


def _apply_fix_and_vary(
    options: FitCommandOptions, model: jaxplan.Model, trials: jaxplan.Trials
) -> jaxplan.Model:
    """Applies `--fix` and `--vary` to `model`, ignoring the parameters that it does not have."""
    fixed_params = {
        name: value for name, value in options.fix.items() if name in get_parameter_shapes(model)
    }
    if fixed_params:
        model = jaxplan.fix(model, fixed_params)
    varied_names = [name for name in options.vary if name in get_parameter_shapes(model)]
    if varied_names:
        model = jaxplan.vary(model, *varied_names, conditions=len(trials.conditions))
    return model


def _build_network(trials: jaxplan.Trials) -> jaxplan.Model:
    """Returns the recurrent network for the options, stimuli and outcomes of `trials`."""
    if not isinstance(trials.observation, Cue):
        raise InputError(f"--model {NETWORK} does not apply to this task.")
    outcome_count = 2 if isinstance(trials.outcome, Feedback) else 1
    return nets.recurrent(len(trials.options), count_states(trials), outcomes=outcome_count)


def build_named_models(
    learner_options: LearnerOptions, trials: jaxplan.Trials
) -> dict[str, jaxplan.Model]:
    """Returns the built-in models and those from Python files, by name."""
    models: dict[str, jaxplan.Model] = {}
    arguments = learner_options.model or [get_default_learner_name(trials)]
    argument_by_name: dict[str, object] = {NETWORK: NETWORK}
    for argument in arguments:
        model_file = parse_model_file(argument)
        name = model_file.model_name if model_file else argument.lower()
        if argument_by_name.setdefault(name.lower(), model_file or name) != (model_file or name):
            raise InputError(f"The name '{name}' of {argument} is taken. Rename one of the models.")
        if model_file:
            models[name] = model_file.load_model(trials)
            if models[name].supports(Training):
                raise InputError(f"{argument} is a network. Use jaxplan.cross_validate in Python.")
        elif name == NETWORK:
            models[name] = _build_network(trials)
        else:
            models[name] = build_named_learner(name, trials, learner_options.initial_value)
    return models


def _have_same_responses(models: dict[str, jaxplan.Model]) -> bool:
    """Returns whether either all `models` score response times or none does."""
    return len({model.supports(StructuredResponses) for model in models.values()}) == 1


def check_same_responses(models: dict[str, jaxplan.Model]) -> None:
    """Raises `InputError` if the likelihoods of `models` are not comparable."""
    if not _have_same_responses(models):
        raise InputError(_MIXED_RESPONSES_MESSAGE)


def fit_learner(
    model: jaxplan.Model, trials: jaxplan.Trials, *, key: Array, **arguments: Any
) -> jaxplan.Fit:
    """Returns `jaxplan.fit`, after the further steps that a standard task's parameters need."""
    fitted = jaxplan.fit(model, trials, key=key, **arguments)
    if TASK not in trials.labels or fitted.method != "newton" or fitted.has_group_prior:
        return fitted
    paradigm = get_trial_paradigm(trials)
    shapes = get_parameter_shapes(model)
    if shapes.keys() & paradigm.singular_params and fitted.solution.is_maximum_likelihood:
        fitted = jaxplan.search_globally(fitted, key=key)
    for name in paradigm.integer_params:
        if shapes.get(name) == ():
            fitted = jaxplan.restrict_to_integers(fitted, name)
    return fitted


def tabulate_fits(fitted: jaxplan.Fit) -> pd.DataFrame:
    """Returns the table of fits with `loglik`, any `logpost`, and the participants' columns."""
    table = fitted.table.copy()
    if "loglik" not in table:
        table.insert(table.columns.get_loc("nll"), "loglik", -table["nll"] * table["trials"])
    spec = fitted.model.spec
    if fitted.solution.minimum and not fitted.solution.is_maximum_likelihood:
        log_priors = jax.vmap(lambda params: jaxplan.log_prior(spec, params))(
            fitted.solution.params
        )
        table.insert(
            table.columns.get_loc("nll"), "logpost", table["loglik"] + np.array(log_priors)
        )
    return add_participant_columns(table, fitted.trials, fitted.by)


def _has_regressors(model: jaxplan.Model) -> bool:
    if not model.supports(Learning):
        return False
    return model.supports(ActionTable) or model.require(Learning).latents is not None


def build_learners(
    options: FitCommandOptions, learner_options: LearnerOptions, trials: jaxplan.Trials, key: Array
) -> dict[str, jaxplan.Model]:
    """Returns the models of `--model` by name, and validates `options` for each of them."""
    models = build_named_models(learner_options, trials)
    if NETWORK in models and not (options.cross_validate and len(models) > 1):
        raise InputError(
            "--model network is only scored on held-out trials, so it needs cross-validation and "
            "another model."
        )
    if NETWORK in models and len(options.by) > 1:
        raise InputError(
            "--model network is one model for all participants, so its folds need at most one "
            f"--by column, not {len(options.by)}."
        )
    param_names = {
        name: None for model in models.values() for name in flatten_spec(model.spec or {})
    }
    check_known_names([*options.fix, *options.vary, *(options.shared or ())], param_names)
    for name in models:
        model = _apply_fix_and_vary(options, models[name], trials)
        if name != NETWORK:
            _restrict_shared_params(options, model).validate_fit(model, trials, key, "newton")
        models[name] = model
    return models


def cross_validate_models(
    options: FitCommandOptions,
    models: dict[str, jaxplan.Model],
    trials: jaxplan.Trials,
    **common_arguments: Any,
) -> dict[str, jaxplan.CrossValidation]:
    """Cross-validates each learner, and then any network with the learners' split.

    Args:
        options: The command's options.
        models: The result of `build_learners`, which includes at least one learner.
        trials: The trials to fit and score.
        **common_arguments: Arguments of `cross_validate` for every model, such as `key`.
    """
    results = {}
    learner_split: Any = None
    for name, model in models.items():
        if name == NETWORK:
            continue
        print_message(f"Cross-validating {name}")
        fit_arguments = _get_fit_arguments(options, model) | common_arguments
        results[name] = jaxplan.cross_validate(model, trials, split=options.split, **fit_arguments)
        learner_split = results[name].split
    if NETWORK in models:
        print_message(f"Cross-validating {NETWORK}")
        results[NETWORK] = jaxplan.cross_validate(
            models[NETWORK], trials, split=learner_split, **common_arguments
        )
    return results


def _compare_models(
    options: FitCommandOptions,
    fits: dict[str, jaxplan.Fit],
    heldout_results: dict[str, jaxplan.CrossValidation],
) -> dict[str, pd.DataFrame]:
    """Returns those of the tables `comparison`, `heldout-comparison`, `exceedance` that apply."""
    tables = {}
    has_criteria = len(fits) > 1 and all("aic" in fitted.table for fitted in fits.values())
    if has_criteria:
        tables["comparison"] = jaxplan.compare(fits)
    elif len(fits) > 1 and all(map(supports_marginal_likelihood, fits.values())):
        has_criteria = True
        tables["comparison"] = jaxplan.compare_integrated_bic(fits)
    if len(heldout_results) > 1:
        tables["heldout-comparison"] = jaxplan.compare(heldout_results)
    if has_criteria and "participant" in options.by:
        first_fit = next(iter(fits.values()))
        if first_fit.table["participant"].nunique() > 1:
            tables["exceedance"] = jaxplan.exceedance(fits)
    return tables


def fit_choices(options: FitCommandOptions, learner_options: LearnerOptions) -> None:
    """Fits, cross-validates and compares the models of `--model`, and writes their tables."""
    key = make_seed_key(options.seed)
    trials = learner_options.read_trials(options.file)
    trials = options.select_participants(trials, options.file)
    trials = options.assign_conditions(trials)
    print_message(describe_choices(trials))
    models = build_learners(options, learner_options, trials, key)

    settings = {name: getattr(options, name) for name in _RECORDED_OPTION_NAMES}
    settings |= learner_options.get_model_settings(list(models))
    run_directory = options.open_run_directory(trials, settings)
    priors = {name: describe_priors(model.spec) for name, model in models.items()}
    record_model(run_directory, {"priors": priors})
    output_directory = run_directory.path
    # With several models, each has a subdirectory.
    model_directories = {
        name: output_directory / name if len(models) > 1 else output_directory for name in models
    }
    common_arguments = {"key": key, "executor": options.create_executor(output_directory)}

    fits = {}
    for name, model in models.items():
        if name == NETWORK:
            continue
        print_message(f"Fitting {name}")
        fit_arguments = _get_fit_arguments(options, model) | common_arguments
        with remove_manifest_on_error(run_directory):
            fitted = fit_learner(model, trials, **fit_arguments)
        fits[name] = fitted
        tables = {"fits": tabulate_fits(fitted)} | options.summarize_fit(fitted)
        if "intervals" in tables:
            tables["intervals"] = add_participant_columns(tables["intervals"], trials, options.by)
        if _has_regressors(model):
            tables["trials"] = fitted.regressors()
        write_tables(model_directories[name], tables)
        estimates = fitted.table.drop(columns="mc_se")
        print(name)
        print(estimates.to_string(index=False, max_rows=_MAX_PRINTED_ROWS, float_format="%.4g"))

    heldout_results = {}
    if options.cross_validate:
        heldout_results = cross_validate_models(options, models, trials, **common_arguments)
    for name, result in heldout_results.items():
        assert result.likelihood
        heldout_table = add_participant_columns(result.table, trials, options.by)
        write_tables(model_directories[name], {"heldout": heldout_table})
        nll = format_nll(result.likelihood, trials, "trial")
        print(f"{name}: held-out NLL {nll}, split {result.split}")

    comparisons = {}
    if _have_same_responses(models):
        comparisons = _compare_models(options, fits, heldout_results)
    else:
        print_message(f"warning: {_MIXED_RESPONSES_MESSAGE}")
    write_tables(output_directory, comparisons)
    for name, table in comparisons.items():
        print(name)
        print(table.round(4).to_string(index=False))
    print(f"The results are in {output_directory}")
