"""A methods paragraph that is generated from the settings of a fit."""

from importlib import metadata
from typing import NamedTuple

import numpy as np

from jaxplan.analysis.reports.covariates import CovariateStudy
from jaxplan.core.components import ExactLikelihood
from jaxplan.core.errors import InputError
from jaxplan.core.transforms import BoundedTransform
from jaxplan.inference.hierarchical.moment_matching import can_match_moments
from jaxplan.inference.results import Fit
from jaxplan.search import ALGORITHMS, Planner
from jaxplan.search.composition import find_planners

# Each source's citation in the text, and its entry in the list of references.
_REFERENCES = {
    "Acerbi and Ma, 2017": (
        "Acerbi, L., and Ma, W. J. (2017). Practical Bayesian optimization for model fitting with "
        "Bayesian adaptive direct search. Advances in Neural Information Processing Systems 30, "
        "1834-1844."
    ),
    "van Opheusden, Acerbi and Ma, 2020": (
        "van Opheusden, B., Acerbi, L., and Ma, W. J. (2020). Unbiased and efficient "
        "log-likelihood estimation with inverse binomial sampling. PLOS Computational Biology "
        "16(12), e1008483."
    ),
    "van Opheusden et al., 2023": (
        "van Opheusden, B., Kuperwajs, I., Galbiati, G., Bnaya, Z., Li, Y., and Ma, W. J. (2023). "
        "Expertise increases planning depth in human gameplay. Nature 618."
    ),
}
_ALGORITHM_DESCRIPTIONS = {
    "best_first": "best-first search",
    "fixed_branching": "best-first search with a fixed branching factor",
    "fixed_depth": "alpha-beta search to a fixed depth",
    "mcts": "Monte Carlo tree search that treats both colours symmetrically",
}
_LIKELIHOOD_DESCRIPTIONS = {
    "newton": "The likelihood was computed exactly.",
    "surrogate": "During fitting, the likelihood was approximated by an emulator of the model.",
    "refine": (
        "During fitting, the likelihood was approximated by an emulator of the model, and the "
        "estimates were then corrected by simulating the model itself."
    ),
    "bads": (
        "The likelihood was estimated by inverse binomial sampling (van Opheusden, Acerbi and Ma, "
        "2020), and optimized by Bayesian adaptive direct search (Acerbi and Ma, 2017)."
    ),
}
_SPLIT_DESCRIPTIONS = {
    "file": "the folds given in the data",
    "games": "folds of whole games or blocks",
    "people": "folds of whole participants",
    "forward": "consecutive segments, each predicted from the trials before it",
}
_MEASURE_DESCRIPTIONS = {
    "planning_depth": "Planning depth is the mean length of the search's principal line, in plies.",
    "win_length": (
        "Win length is the sum, over exactly solved forced wins of each length, of the probability "
        "that the model's move starts a shortest win."
    ),
}


class Methods(NamedTuple):
    """The result of `describe_methods`.

    Attributes:
        text: One paragraph of plain text.
        references: The sources that `text` cites, in alphabetical order.
    """

    text: str
    references: list[str]


def _join_names(names: list[str]) -> str:
    """Returns `names` as an English list, such as `a, b and c`."""
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def _describe_planner(planner: Planner) -> str:
    """Returns the sentences on the search algorithm, its budget and its fixed values."""
    names = [name for name, algorithm in ALGORITHMS.items() if algorithm == planner.algorithm]
    algorithm = _ALGORITHM_DESCRIPTIONS[names[0]] if names else "a user-defined search algorithm"
    text = f"Moves were modelled by a planner (van Opheusden et al., 2023) using {algorithm}"
    if "stopping_probability" in planner.spec:
        text += f", with a {planner.budget} budget of iterations"
    text += "."
    if planner.fixed:
        values = [f"{name} at {value:g}" for name, value in planner.fixed.items()]
        text += f" We fixed {_join_names(values)}."
    return text


def _describe_estimation(fitted: Fit) -> list[str]:
    """Returns the sentences on the free parameters, the data, the priors and the likelihood."""
    names = BoundedTransform(fitted.model.spec).get_column_names(fitted.trials)
    trials = fitted.trials[fitted.trials.scored]
    units = f"one set for each {_join_names(fitted.by)}" if fitted.by else "one set for all trials"
    sentences = [
        f"The free parameters ({_join_names(names)}) were fitted to {len(trials):,} trials "
        f"(N = {len(np.unique(trials.participant)):,}), with {units}."
    ]
    if fitted.has_group_prior:
        is_shared = fitted.solution.get_shared_entries(len(names))
        is_matched = can_match_moments(fitted.model, is_shared)
        approximation = "expectation propagation" if is_matched else "variational inference"
        sentences.append(
            "The model was hierarchical, with a multivariate normal population in an unconstrained "
            "space. The estimates are posterior means in that space, under a Gaussian "
            f"approximation by {approximation}."
        )
        if shared_names := np.array(names)[is_shared].tolist():
            sentences.append(f"All participants shared {_join_names(shared_names)}.")
    elif fitted.solution.is_maximum_likelihood:
        sentences.append("The estimates maximize the likelihood within the parameters' bounds.")
    elif fitted.method != "bads":
        sentences.append("The estimates maximize the posterior under the model's priors.")
    return [*sentences, _LIKELIHOOD_DESCRIPTIONS[fitted.method]]


def _describe_covariates(study: CovariateStudy) -> list[str]:
    """Returns the sentences on the effects of covariates, and on the measures."""
    sentence = (
        f"Effects of {_join_names(list(study.covariates))} were estimated in a hierarchical model "
        "with a random intercept for each participant. Their standard errors are cluster-robust "
        "across participants, and their p-values are not corrected for multiple comparisons."
    )
    definitions = [_MEASURE_DESCRIPTIONS.get(name, "") for name in study.measure_names]
    return [sentence, *filter(None, definitions)]


def describe_methods(
    fitted: Fit,
    *,
    split: str | None = None,
    is_split_hierarchical: bool = False,
    repeats: int | None = None,
    covariates: CovariateStudy | None = None,
) -> Methods:
    """Returns a draft of a paper's methods paragraph, from the settings that a fit records.

    Args:
        fitted: The result of `fit`, for a model with named parameters.
        split: The `split` of a cross-validation of the same model, to describe that too.
        is_split_hierarchical: The `has_group_prior` of that cross-validation.
        repeats: The `repeats` of that cross-validation, for a model that can only be simulated.
        covariates: The result of `study_covariates`, to describe that too.
    """
    if not isinstance(fitted, Fit) or fitted.method not in _LIKELIHOOD_DESCRIPTIONS:
        raise InputError("fitted must be a result of fit, for a model with named parameters.")
    if split is not None and split not in _SPLIT_DESCRIPTIONS:
        raise InputError(f"split must be one of {list(_SPLIT_DESCRIPTIONS)}, not {split!r}.")
    planners = [nested.planner for nested in find_planners(fitted.model) if not nested.is_mixed]
    sentences = [*map(_describe_planner, planners), *_describe_estimation(fitted)]
    if split is not None:
        sentences.append(f"Predictions were cross-validated on {_SPLIT_DESCRIPTIONS[split]}.")
        if is_split_hierarchical:
            sentences.append("Each fold's fits shared a prior, learned from its training trials.")
        if not fitted.model.supports(ExactLikelihood):
            budget = f", with repeats set to {repeats}" if repeats else ""
            sentences.append(
                "Held-out likelihoods were estimated by inverse binomial sampling (van Opheusden, "
                f"Acerbi and Ma, 2020) of the model itself{budget}."
            )
    if covariates is not None:
        sentences += _describe_covariates(covariates)
    versions = [metadata.version(package) for package in ("jaxplan", "jax")]
    text = " ".join([*sentences, "The analysis used jaxplan {} and JAX {}.".format(*versions)])
    return Methods(text, [entry for citation, entry in _REFERENCES.items() if citation in text])
