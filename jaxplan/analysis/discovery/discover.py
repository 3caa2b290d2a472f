"""`discover`, which finds the mechanisms that a model lacks and adds them to it."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
from jax import Array
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxplan.analysis.discovery import holdout
from jaxplan.analysis.discovery.attribution import PredictedTrials, iterate_nested_scores
from jaxplan.analysis.discovery.ceiling import Ceiling, train_ceiling
from jaxplan.analysis.discovery.constants import fit_constants
from jaxplan.analysis.discovery.families import select_family
from jaxplan.analysis.discovery.families.interface import Family, Grammar
from jaxplan.analysis.discovery.selection import Limits, TermSelector
from jaxplan.analysis.discovery.source import format_model_source
from jaxplan.core.combinators.terms import Term
from jaxplan.core.components import Params
from jaxplan.core.errors import InputError, check_count
from jaxplan.core.model import Model, get_differentiable_model
from jaxplan.core.transforms import BoundedTransform
from jaxplan.core.trials import Trials
from jaxplan.inference.evaluation.comparison import compute_clustered_error, find_independent_units
from jaxplan.inference.fitting import REPEATS, fit
from jaxplan.inference.likelihood.scoring import (
    MAX_REPEATS,
    Likelihood,
    log_likelihood,
    log_probs,
    score_table,
)
from jaxplan.inference.results import Fit
from jaxplan.runtime.prng import KeyStream, derive_stream_key

MAX_SHARED = 40
LEVEL = 0.01
_MAX_PARAMETER_LIMIT = 100
_MAX_PARTICIPANT_COUNT = 10_000
# The limit on the pairs of a trial and an action, for each of which every candidate has a value.
_MAX_ELEMENT_COUNT = 3_600_000
_MIN_TRAINING_TRIAL_COUNT = 100
_TEST_FOLD_COUNT = 5
_MAX_ROUNDS = 2
_EXAMPLE_COUNT = 3


@dataclasses.dataclass(frozen=True, eq=False)
class Discovery:
    """The result of `discover`.

    Attributes:
        comparison: A row for each `model`: `baseline`, `discovered` and, if the task has one,
            `network`. It has the `heldout_nll` per trial, its standard error `se`, and the numbers
            of `participant_parameters` and `shared_parameters`.
        mechanisms: A row for each `term`, starting with those that have no gate. It has a
            `description`, the population's median `weight`, the `sd` of the weight across
            participants, and the `heldout_gain` per trial over the terms before it, with its `se`
            and `share_of_gap`. The share is NaN unless the network is the best of the models.
        terms: The terms by name.
        fit: The discovered model's hierarchical fit to the training trials. Its `model` is the
            baseline with the terms.
        baseline_fit: The baseline's fit to those trials.
        likelihoods: The likelihood of `test` under each model, for `jaxplan.compare`.
        test: The held-out trials, with the rest of their blocks unscored.
        examples: The trials of `test` that each `term` makes most likely. A row has the trial's
            index `row`, and its response's probability `before` and `after` adding the term.
        candidate_count: The size of the grammar.
        family: The task-specific steps of the discovery.
    """

    comparison: pd.DataFrame
    mechanisms: pd.DataFrame
    terms: dict[str, Term] = dataclasses.field(repr=False)
    fit: Fit = dataclasses.field(repr=False)
    baseline_fit: Fit = dataclasses.field(repr=False)
    likelihoods: dict[str, Likelihood] = dataclasses.field(repr=False)
    test: Trials = dataclasses.field(repr=False)
    examples: pd.DataFrame = dataclasses.field(repr=False)
    candidate_count: int
    family: Family = dataclasses.field(repr=False)

    def format_source(self, baseline: str | None = None) -> str:
        """Returns a Python module with the dict `TERMS` and the function `extend_model(baseline)`.

        Args:
            baseline: A Python expression for the baseline, which may use `trials` and the package
                `rl` or `search`. With it, the module also defines `build_model(trials)`.
        """
        return format_model_source(self.terms, self.family.format_extension(), baseline)


class Study(NamedTuple):
    """The validated inputs of a discovery."""

    family: Family
    grammar: Grammar
    training: Trials
    test: Trials
    limits: Limits


def _count_parameters(model: Model) -> Limits:
    is_shared = [param.shared for param in BoundedTransform(model.spec).entry_specs]
    return Limits(individual=is_shared.count(False), shared=is_shared.count(True))


def _count_term_parameters(family: Family, terms: Mapping[str, Term]) -> Limits:
    individual_count = sum(term.individual for term in terms.values())
    factors = [factor for term in terms.values() for factor in term.product.factors]
    constant_count = len(family.list_constants(factors))
    return Limits(individual_count, len(terms) - individual_count + constant_count)


def prepare_study(
    model: Model,
    trials: Trials,
    key: Array,
    heldout: ArrayLike | None = None,
    grammar: Grammar | None = None,
    max_individual: int | None = None,
    max_shared: int = MAX_SHARED,
) -> Study:
    """Checks the arguments of `discover`, and splits the trials. It fits nothing."""
    family = select_family(model, trials)
    participant_count = len(np.unique(trials.participant))
    max_trial_count = _MAX_ELEMENT_COUNT // family.action_count
    if len(trials) > max_trial_count or participant_count > _MAX_PARTICIPANT_COUNT:
        raise InputError(
            f"discover takes up to {max_trial_count:,} trials and {_MAX_PARTICIPANT_COUNT:,} "
            f"participants, not {len(trials):,} and {participant_count:,}."
        )
    grammar = family.build_grammar() if grammar is None else grammar
    if not (isinstance(grammar, Grammar) and grammar.features):
        raise InputError(f"grammar must be a Grammar with at least one feature, not {grammar!r}.")
    for factor in (*grammar.features, *grammar.gates):
        if not isinstance(factor, family.factor_type):
            raise InputError(f"The grammar has {factor}, which is for another task.")
    counts = _count_parameters(model)
    if max_individual is None:
        max_individual = max(family.default_max_individual, counts.individual)
    check_count("max_individual", max_individual, counts.individual, _MAX_PARAMETER_LIMIT)
    check_count("max_shared", max_shared, counts.shared, _MAX_PARAMETER_LIMIT)

    prepared = family.prepare_trials(trials)
    if heldout is None:
        heldout = holdout.read_heldout_column(trials)
    if heldout is None:
        split_key = derive_stream_key(key, KeyStream.SPLIT)
        heldout = holdout.sample_heldout_trials(model, prepared, _TEST_FOLD_COUNT, split_key)
    mask = holdout.check_heldout_mask(heldout, prepared)
    # Preparing the training trials again removes any trace of the test trials from their inputs.
    training = family.prepare_trials(holdout.select_trials(prepared, ~mask))
    if training.scored.sum() < _MIN_TRAINING_TRIAL_COUNT:
        raise InputError(
            f"discover needs {_MIN_TRAINING_TRIAL_COUNT} scored trials that are not held out, not "
            f"{training.scored.sum()}."
        )
    limits = Limits(max_individual - counts.individual, max_shared - counts.shared)
    return Study(family, grammar, training, holdout.select_trials(prepared, mask), limits)


def fit_participants(model: Model, trials: Trials, key: Array, starts: int | None = None) -> Fit:
    """Returns the hierarchical fit that a discovery uses, without scoring it."""
    return fit(model, trials, by="participant", key=key, prior="group", repeats=0, starts=starts)


def get_trial_params(fitted: Fit, trials: Trials) -> Params:
    """Returns each trial's parameters. A participant without a fit gets the median estimates."""
    fit_index = np.full(len(trials.labels["participant"]), len(fitted.table))
    is_fitted = fitted.trials.scored
    fit_index[fitted.trials.participant[is_fitted]] = fitted.owner[is_fitted]

    def select_rows(leaf: np.ndarray) -> np.ndarray:
        return np.concatenate([leaf, np.median(leaf, axis=0)[None]])[fit_index[trials.participant]]

    return jax.tree.map(select_rows, fitted.params)


def _predict_trials(fitted: Fit, trials: Trials) -> PredictedTrials:
    model = get_differentiable_model(fitted.model)
    return PredictedTrials(trials, log_probs(model, get_trial_params(fitted, trials), trials))


def _extend_in_rounds(
    study: Study,
    baseline_fit: Fit,
    ceiling: Ceiling | None,
    level: float,
    key: Array,
    report_progress: Callable[[str], None],
) -> tuple[dict[str, Term], Fit]:
    """Selects terms and refits the model with them, in turn. The terms' weights are in log odds."""
    family, grammar, training, _, limits = study
    selector = TermSelector(family, grammar, training, level)
    terms: dict[str, Term] = {}
    fitted = baseline_fit
    for _ in range(_MAX_ROUNDS):
        remaining = Limits(*np.subtract(limits, _count_term_parameters(family, terms)).tolist())
        if not any(remaining):
            break
        predicted = _predict_trials(fitted, training)
        table = predicted.log_probs
        reference = ceiling.get_reference(score_table(table, training)) if ceiling else None
        report_progress(f"Screening {len(grammar):,} candidates")
        existing = [term.product for term in terms.values()]
        new_terms = selector.select_terms(table, reference, existing, remaining)
        if not new_terms:
            break
        for term in fit_constants(family, new_terms, predicted):
            terms[f"w{len(terms) + 1}_{term.product.feature.get_name()}"] = term
        report_progress(f"Refitting the model with {len(terms)} terms")
        model = family.extend_model({name: family.make_term(term) for name, term in terms.items()})
        fitted = fit_participants(model, training, key, starts=1)
    return terms, fitted


def _compute_standard_error(values: Float[np.ndarray, " trials"], test: Trials) -> float:
    units = find_independent_units(test[test.scored])
    return compute_clustered_error(values[test.scored], units.unit_index)


def _tabulate_mechanisms(
    study: Study,
    terms: Mapping[str, Term],
    fits: Mapping[str, Fit],
    gap: float,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Returns `Discovery.mechanisms` and `Discovery.examples`."""
    rows = []
    examples = []
    if terms:
        predictions = (
            _predict_trials(fits["baseline"], part) for part in (study.training, study.test)
        )
        scores = list(iterate_nested_scores(study.family, list(terms.values()), *predictions))
        group = fits["discovered"].group.set_index("parameter")
    for index, (name, term) in enumerate(terms.items()):
        before, after = scores[index : index + 2]
        gains = after - before
        gain = gains[study.test.scored].mean()
        weight = group.loc[name]
        weight_std = (weight["high"] - weight["low"]) / 2
        error = _compute_standard_error(gains, study.test)
        description = term.product.describe()
        rows.append((name, description, weight["center"], weight_std, gain, error, gain / gap))
        increases = np.exp(after) - np.exp(before)
        for row in np.argsort(-increases)[: min(_EXAMPLE_COUNT, np.sum(increases > 0))]:
            examples.append((name, row, np.exp(before[row]), np.exp(after[row])))
    columns = ["term", "description", "weight", "sd", "heldout_gain", "se", "share_of_gap"]
    return pd.DataFrame(rows, columns=columns), pd.DataFrame(
        examples, columns=["term", "row", "before", "after"]
    )


def discover(
    model: Model,
    trials: Trials,
    *,
    key: Array,
    heldout: ArrayLike | None = None,
    grammar: Grammar | None = None,
    network: Model | bool = True,
    max_individual: int | None = None,
    max_shared: int = MAX_SHARED,
    level: float = LEVEL,
    repeats: int = REPEATS,
    report_progress: Callable[[str], None] = lambda message: None,
) -> Discovery:
    """Finds the mechanisms that a model lacks, adds them to it, and scores the result once.

    Args:
        model: The baseline: a `search.planner`, or a model of a learning task with `log_probs`.
        trials: The moves or choices, with each participant's games or blocks in the order of time.
        key: A JAX random key.
        heldout: The mask of the test trials. The default is the column `heldout`, or else a fifth
            of each participant's games or blocks.
        grammar: The candidates. The default is `build_grammar(model, trials)`.
        network: The network that serves as the ceiling. `True` selects the task's own, and `False`
            omits it.
        max_individual: The limit on the parameters per participant, including the baseline's. The
            default is 15 for moves and 12 for choices.
        max_shared: The limit on the parameters that all participants share.
        level: The maximum probability of adding any term in a round, if none would help.
        repeats: The number of inverse binomial sampling repeats per move that score a planner.
        report_progress: A function that receives a message before each step.
    """
    check_count("repeats", repeats, maximum=MAX_REPEATS)
    if not 0 < level < 1:
        raise InputError(f"level must be between 0 and 1, not {level}.")
    study = prepare_study(model, trials, key, heldout, grammar, max_individual, max_shared)
    family, grammar, training, test, _ = study
    report_progress(f"Fitting the baseline to {training.scored.sum():,} trials")
    baseline_fit = fit_participants(model, training, key)
    ceiling = None
    if ceiling_network := family.build_network(training) if network is True else network:
        report_progress("Training the network")
        ceiling = train_ceiling(ceiling_network, family.network_count, training, test, key)
    terms, fitted = _extend_in_rounds(study, baseline_fit, ceiling, level, key, report_progress)

    report_progress(f"Scoring {test.scored.sum():,} held-out trials")
    fits = {"baseline": baseline_fit, "discovered": fitted}
    likelihoods = {
        name: log_likelihood(
            result.model, get_trial_params(result, test), test, key=key, repeats=repeats
        )
        for name, result in fits.items()
    }
    counts = {"baseline": _count_parameters(model)}
    counts["discovered"] = Limits(
        *np.add(counts["baseline"], _count_term_parameters(family, terms))
    )
    gap = np.nan
    if ceiling:
        likelihoods["network"] = ceiling.likelihood
        counts["network"] = Limits(ceiling.individual_count, ceiling.shared_count)
        # A network that one of the models beats is no ceiling, so it defines no gap.
        if ceiling.likelihood.nll < min(likelihoods[name].nll for name in fits):
            gap = likelihoods["baseline"].nll - ceiling.likelihood.nll
    comparison = pd.DataFrame(
        [
            (name, score.nll, _compute_standard_error(score.value, test), *counts[name])
            for name, score in likelihoods.items()
        ],
        columns=["model", "heldout_nll", "se", "participant_parameters", "shared_parameters"],
    )
    mechanisms, examples = _tabulate_mechanisms(study, terms, fits, gap)
    return Discovery(
        comparison=comparison,
        mechanisms=mechanisms,
        terms={name: family.make_term(term) for name, term in terms.items()},
        fit=fitted,
        baseline_fit=baseline_fit,
        likelihoods=likelihoods,
        test=test,
        examples=examples,
        candidate_count=len(grammar),
        family=family,
    )
