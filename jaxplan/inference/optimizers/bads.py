"""Fitting any simulator by PyBADS, with its likelihood from inverse binomial sampling."""

import contextlib
import itertools
import logging
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int
lazy from scipy.special import spence

from jaxplan.core.binding import bind_params
from jaxplan.core.errors import InputError
from jaxplan.core.model import Model
from jaxplan.core.transforms import BoundedTransform
from jaxplan.core.trials import Trials
from jaxplan.inference.likelihood import ibs
from jaxplan.inference.optimizers.journal import Journal, JournalEntry
from jaxplan.inference.optimizers.objective import Objective
from jaxplan.inference.simulation.probability_checks import compute_legal_mask
from jaxplan.inference.simulation.replay import compute_states
from jaxplan.inference.simulation.sampling import Sampler
from jaxplan.runtime.prng import make_numpy_generator
from jaxplan.runtime.pytrees import take_rows

# The expected number of draws in one evaluation, unless one repeat per trial already needs more.
_DRAWS_PER_EVALUATION = 4000
# The repeats of the first evaluation, whose probabilities determine the later allocation.
_INITIAL_REPEATS = 10
_MAX_DRAWS_PER_MATCH = 10**5
# An evaluation is aborted once its mean NLL exceeds both the chance level and the initial mean NLL
# by this much.
_ABORT_NLL_MARGIN = 0.3
# PyBADS requires a positive standard deviation.
_MIN_COST_STD = 1e-3


class BadsResult(NamedTuple):
    """The result of one fit or, with a leading axis, of several.

    Attributes:
        x: The estimate under `BoundedTransform`.
        converged: Whether BADS stopped before the maximum number of evaluations.
    """

    x: Float[np.ndarray, "*batch entries"]
    converged: Bool[np.ndarray, " *batch"]


class _CostEstimate(NamedTuple):
    """An estimate of a summed NLL, and its standard deviation."""

    value: float
    std: float


def allocate_repeats(
    probability: Float[np.ndarray, " trials"], draw_count: float
) -> Int[np.ndarray, " trials"]:
    """Returns the repeats that minimize the total variance, for about `draw_count` draws in all."""
    # The variance of one repeat is the dilogarithm Li2(1 - p), which is spence(p).
    variance = spence(probability) + 1e-3
    repeats = np.sqrt(probability * variance) * draw_count / np.sqrt(variance / probability).sum()
    return np.maximum(np.round(repeats), 1).astype(int)


def _compute_chance_nll(model: Model, trials: Trials) -> float:
    """Returns the mean NLL of the scored trials under a uniform choice among legal actions."""
    scored_trials = trials[np.flatnonzero(trials.scored)]
    legal_mask = compute_legal_mask(model, scored_trials.observation, len(scored_trials))
    action_count = trials.action.max() + 1 if legal_mask is None else legal_mask.sum(axis=1)
    return float(np.log(action_count).mean())


class _NoisyCost:
    """A stochastic estimator of the summed NLL of one fit's scored trials.

    Attributes:
        transform: The coordinates in which the cost is defined.
        repeats: The number of inverse binomial sampling repeats for each trial.
        initial_nll: The estimated mean NLL at the model's initial values.
    """

    def __init__(self, model: Model, trials: Trials, key: Array, subsample: int) -> None:
        self._model = model
        self._trials = trials
        self._scored_indices = np.flatnonzero(trials.scored)
        self._sample_size = min(subsample, len(self._scored_indices))
        self.transform = BoundedTransform(model.spec)

        uses_all_trials = self._sample_size == len(self._scored_indices)
        self.repeats = np.zeros(len(trials), int)
        self.repeats[self._scored_indices] = _INITIAL_REPEATS if uses_all_trials else 1
        initial = self._estimate_log_likelihood(np.zeros(len(self.transform)), key, max_nll=None)
        if uses_all_trials:
            probability = np.exp(initial.value)
            repeats = allocate_repeats(probability, _DRAWS_PER_EVALUATION)
            self.repeats[self._scored_indices] = repeats
        self.initial_nll = -float(initial.value.mean())
        baseline_nll = max(_compute_chance_nll(model, trials), self.initial_nll)
        self._max_nll = baseline_nll + _ABORT_NLL_MARGIN

    def _estimate_log_likelihood(
        self, x: Float[np.ndarray, " entries"], key: Array, max_nll: float | None
    ) -> ibs.Estimate:
        """Returns the log likelihood at `x` of each trial in a random subsample."""
        generator = make_numpy_generator(key)
        indices = np.sort(generator.choice(self._scored_indices, self._sample_size, replace=False))
        repeats = np.zeros_like(self.repeats)
        repeats[indices] = self.repeats[indices]
        trials = self._trials
        bound_params = bind_params(self._model, self.transform.to_params(x), len(trials), None)
        states = compute_states(self._model, bound_params, trials)
        sampler = Sampler(self._model, key, bound_params, trials.observation, states)
        # Stored journals identify their model by estimates from separate repeats.
        estimate = ibs.estimate_log_likelihood(
            sampler, trials.action, repeats, _MAX_DRAWS_PER_MATCH, max_nll, pools_repeats=False
        )
        return take_rows(estimate, indices)

    def __call__(self, x: Float[np.ndarray, " entries"], key: Array) -> _CostEstimate:
        scored_count = len(self._scored_indices)
        try:
            estimate = self._estimate_log_likelihood(x, key, self._max_nll)
        except ibs.EstimateAbortedError:
            std = scored_count / np.sqrt(self._sample_size)
            return _CostEstimate(self._max_nll * scored_count, std)
        # Subsampling adds the variance between trials, with a finite population correction.
        omitted_fraction = 1 - self._sample_size / scored_count
        simulation_variance = (1 - omitted_fraction) * estimate.variance.mean()
        variance = simulation_variance + omitted_fraction * estimate.value.var()
        std = scored_count * np.sqrt(variance / self._sample_size)
        return _CostEstimate(-estimate.value.mean() * scored_count, max(std, _MIN_COST_STD))


@contextlib.contextmanager
def _suppress_logging_and_warnings() -> Iterator[None]:
    """Silences warnings, and prevents PyBADS from configuring the caller's root logger."""
    # PyBADS calls logging.basicConfig, which has no effect if the root logger has a handler.
    handler = logging.NullHandler()
    logging.root.addHandler(handler)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.root.removeHandler(handler)


def _run_pybads(
    evaluate_target: Callable[[np.ndarray], tuple[float, float]],
    transform: BoundedTransform,
    key: Array,
    max_evaluations: int,
) -> JournalEntry:
    """Minimizes `evaluate_target`, and returns the result as the final entry of a journal."""
    options = {
        "display": "off",
        "show_tips": False,
        "random_seed": int(make_numpy_generator(key).integers(2**31)),
        "max_fun_evals": max_evaluations,
        "uncertainty_handling": True,
        "specify_target_noise": True,
        "noise_final_samples": 0,
        "nonlinear_scaling": False,
    }
    with _suppress_logging_and_warnings():
        from pybads import BADS

        start = np.zeros(len(transform))
        bounds = transform.lower, transform.upper
        optimizer = BADS(evaluate_target, start, *bounds, *transform.plausible, options=options)
        result = optimizer.optimize()
    converged = bool(result["func_count"] < max_evaluations)
    return {"x": np.ravel(result["x"]).tolist(), "converged": converged}


def minimize_by_bads(
    model: Model,
    trials: Trials,
    prior: Objective,
    key: Array,
    max_evaluations: int,
    subsample: int,
    journal_path: Path | None,
) -> BadsResult:
    """Returns the estimate of one fit.

    Args:
        model: The model to fit.
        trials: The trials, of which the scored ones are fitted.
        prior: The negative log prior.
        key: The random key for the simulations and for BADS.
        max_evaluations: The maximum number of evaluations of the cost.
        subsample: The maximum number of scored trials in one evaluation. If there are more, each
            evaluation draws a new subsample.
        journal_path: The file in which evaluations are recorded, and from which they are resumed.
    """
    initial_key, search_key = jax.random.split(key)
    cost = _NoisyCost(model, trials, initial_key, subsample)
    transform = cost.transform

    def compute_prior_values(points: np.ndarray) -> np.ndarray:
        return prior(points, np.zeros(len(points), int)).value

    # The journal identifies the model and the prior by their costs. A change to them may have no
    # effect at the initial values, so they are also evaluated on either side of those.
    probes = transform.clip(np.outer([-1, 1], np.linspace(0.1, 0.2, len(transform))))
    bounds = transform.lower.tolist(), transform.upper.tolist()
    settings = {
        "data": trials.fingerprint(),
        "key": jax.random.key_data(search_key).tolist(),
        "model": [transform.entries, *bounds, cost.initial_nll],
        "model's choices": [cost(x, initial_key).value for x in probes] if journal_path else None,
        "prior": compute_prior_values(probes).round(4).tolist(),
        "evaluations": max_evaluations,
        "subsample": subsample,
    }
    journal = Journal(journal_path, settings)
    evaluation_counter = itertools.count()

    def evaluate_target(x: np.ndarray) -> tuple[float, float]:
        index = next(evaluation_counter)
        x = np.ravel(x)

        def compute_entry() -> JournalEntry:
            nll = cost(x, jax.random.fold_in(search_key, index))
            value = nll.value + compute_prior_values(x[None])[0]
            return {"x": x.tolist(), "value": value, "sd": nll.std}

        entry = journal.get_or_compute_entry(index, compute_entry)
        if not np.allclose(entry["x"], x):
            raise InputError(
                f"BADS requested other points than those recorded in {journal_path}, which can "
                "happen with other library versions or another processor. Choose another "
                "directory for journal."
            )
        return entry["value"], entry["sd"]

    is_finished = bool(journal.entries) and "converged" in journal.entries[-1]
    if not is_finished:
        journal.append_entry(_run_pybads(evaluate_target, transform, search_key, max_evaluations))
    final_entry = journal.entries[-1]
    x = transform.clip(np.array(final_entry["x"]))
    return BadsResult(x, np.array(final_entry["converged"]))
