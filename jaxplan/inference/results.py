"""`Fit` and `CrossValidation`, the results of `fit` and `cross_validate`."""

import functools
from collections.abc import Callable
from os import PathLike

import jax
import numpy as np
from jax import Array
from jaxtyping import Int
lazy import pandas as pd

from jaxplan.core.binding import prepare_trials
from jaxplan.core.components import Learning, Params
from jaxplan.core.errors import InputError, check_count
from jaxplan.core.labels import build_label_frame, match_rows
from jaxplan.core.model import Model
from jaxplan.core.transforms import BoundedTransform
from jaxplan.core.trials import Trials, check_trials
from jaxplan.inference import storage
from jaxplan.inference.likelihood.scoring import Likelihood
from jaxplan.inference.methods import Solution
from jaxplan.inference.partitions import NO_FIT, FitPartition
from jaxplan.inference.result_tables import build_fit_table, build_population_table, compute_flags
from jaxplan.inference.simulation.regressors import regressors
from jaxplan.inference.uncertainty import laplace
from jaxplan.inference.uncertainty.differences import compute_differences
from jaxplan.inference.uncertainty.fit_posterior import FitPosterior, build_fit_posterior
from jaxplan.inference.uncertainty.laplace import build_long_table
from jaxplan.inference.uncertainty.measures import Measures, check_measures, evaluate_measures
from jaxplan.runtime.prng import KeyStream, derive_stream_key, make_numpy_generator
from jaxplan.runtime.pytrees import take_rows

MAX_DRAWN_VALUES = 2 * 10**8


class _FitResult:
    """The base class of `Fit` and `CrossValidation`."""

    def __init__(
        self,
        model: Model,
        partition: FitPartition,
        solution: Solution,
        likelihood: Likelihood | None,
    ) -> None:
        self.model = model
        self.partition = partition
        self.solution = solution
        self.likelihood = likelihood
        self.method = solution.method
        self.trials = partition.trials
        has_fit_axis = len(partition.labels.columns) > 0
        self.params = solution.params if has_fit_axis else take_rows(solution.params, 0)
        self._transform = BoundedTransform({} if solution.coordinates is None else model.spec)
        self.table = build_fit_table(model, self._transform, partition, solution, likelihood)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(method={self.method!r})\n{self.table}"

    @property
    def owner(self) -> Int[np.ndarray, " trials"]:
        """For each trial, the row of `table` whose parameters apply to it, or -1 if none does."""
        return self.partition.scoring_fit_index

    @property
    def has_group_prior(self) -> bool:
        """Whether the fits are hierarchical, as with `prior="group"`."""
        return bool(self.solution.populations)

    @property
    def group(self) -> pd.DataFrame:
        """The population: each parameter's median `center`, with `low` and `high` one SD away.

        A shared parameter has no variance, so its three values are equal. `at_bound` is true where
        the median is clipped to one of the parameter's `population_bounds`.
        """
        if not self.has_group_prior:
            raise InputError("Only a hierarchical fit has a population. Use prior='group'.")
        return build_population_table(self.model, self.partition, self.solution)


class Fit(_FitResult):
    """The fitted parameters that `fit` returns.

    Attributes:
        table: A row for each fit. Its columns are those of `by`, each parameter, the number of
            `trials`, the mean `nll` per trial excluding the prior, its simulation error `mc_se`,
            the names of the parameters that are `at_bound` and `unidentified`, and whether the
            optimizer `converged`. An exact likelihood without a prior also has `aic` and `bic`.
        params: The estimates. With `by`, each has a leading axis in the order of `table`.
        likelihood: The likelihood of each trial under its fit, computed by the model itself. It is
            `None` if `repeats` was 0.
        method: The name of the fitting method.
        model: The model that was fitted.
        trials: The trials that it was fitted to.
    """

    def params_for(self, trials: Trials) -> Params:
        """Returns the parameters of each trial's group, with a leading axis of trials.

        Args:
            trials: Any trials whose values in the columns `by` match those of a fit.
        """
        check_trials(trials)
        if not self.by:
            return jax.tree.map(
                lambda leaf: np.broadcast_to(leaf, (len(trials), *leaf.shape)), self.params
            )
        fit_index = match_rows(self.partition.labels, build_label_frame(trials, self.by))
        return take_rows(self.params, fit_index)

    @property
    def by(self) -> list[str]:
        """The names of the columns whose groups were fitted separately."""
        return list(self.partition.labels.columns)

    @property
    def free_parameters(self) -> int:
        """The number of values estimated in each fit, excluding the weights of a trained model."""
        return len(self._transform)

    def regressors(self) -> pd.DataFrame:
        """Returns `jaxplan.regressors` of the trials, each under the parameters of its fit."""
        return regressors(self.model, self.params_for(self.trials), self.trials)

    @functools.cached_property
    def _posterior(self) -> FitPosterior:
        return build_fit_posterior(self.model, self.partition, self.solution)

    def _check_draw_count(self, name: str, count: int, minimum: int) -> None:
        """Raises `InputError` if the argument `name` asks for too few or too many draws."""
        values_per_draw = max(len(self.partition) * len(self._transform), 1)
        check_count(name, count, minimum, MAX_DRAWN_VALUES // values_per_draw)

    def sample_params(self, key: Array, count: int) -> Params:
        """Returns posterior draws of the parameters, with the leading axes `(count, fits)`.

        In a hierarchical fit the draws are joint, so each includes the uncertainty of the
        population's mean and of the shared parameters.

        Args:
            key: The JAX random key.
            count: The number of draws.
        """
        self._check_draw_count("count", count, minimum=1)
        generator = make_numpy_generator(derive_stream_key(key, KeyStream.POSTERIOR))
        return self._transform.unflatten_params(self._posterior.sample_values(generator, count))

    def _compute_measure_intervals(
        self, measures: Measures, level: float, draw_count: int | None
    ) -> dict[str, np.ndarray]:
        """Returns the `estimate`, `low` and `high` of `measures`, each with a row per fit."""
        min_draw_count = laplace.count_min_draws(level)
        if draw_count is None:
            draw_count = 5 * min_draw_count + 4
        self._check_draw_count("draws", draw_count, min_draw_count)
        # A fixed seed makes the intervals a function of the fit alone.
        draws = self._posterior.sample_values(np.random.default_rng(0), draw_count)
        samples = [evaluate_measures(measures, self._transform, draw) for draw in draws]
        # This definition of a quantile has the stated coverage for any number of draws.
        probabilities = [(1 - level) / 2, (1 + level) / 2]
        low, high = np.quantile(samples, probabilities, axis=0, method="weibull")
        values = self._transform.to_values(self.solution.coordinates)
        estimate = evaluate_measures(measures, self._transform, values)
        return {"estimate": estimate, "low": low, "high": high}

    def intervals(
        self, level: float = 0.9, *, measures: Measures | None = None, draws: int | None = None
    ) -> pd.DataFrame:
        """Returns a row for each fit and parameter: `estimate`, `low`, `high` and the two flags.

        Args:
            level: The probability of the intervals.
            measures: By name, functions from parameters with a leading axis of fits to a number
                for each fit. Each adds rows with its value at the estimates, and its quantiles
                over posterior draws. It has no flags.
            draws: The number of posterior draws at which each measure is evaluated. The default is
                99 for a `level` of 0.9, and more for a higher one.

        Raises:
            InputError: If the fitting method provides no posterior.
        """
        low, high = self._posterior.compute_limits(level)
        estimate = self._transform.to_values(self.solution.coordinates)
        flags = compute_flags(self._transform, self.partition, self.solution)
        columns = {"estimate": estimate, "low": low, "high": high, **flags}
        names = self._transform.get_column_names(self.trials)
        measures = check_measures(measures, names)
        if measures:
            measure_columns = self._compute_measure_intervals(measures, level, draws)
            unset_flags = np.zeros(measure_columns["estimate"].shape, bool)
            columns = {
                name: np.hstack([column, measure_columns.get(name, unset_flags)])
                for name, column in columns.items()
            }
        return build_long_table(self.partition.labels, [*names, *measures], **columns)

    def differences(self, between: str = "condition", level: float = 0.9) -> pd.DataFrame:
        """Returns each parameter's `difference`, `second` minus `first`, with `low` and `high`.

        With several fits on a side, the trials are fitted again as in `estimate_effects`, and the
        difference is between population means. The columns `at_bound` and `unidentified` are the
        fractions of this fit's estimates with that flag.

        Args:
            between: The name of the column whose values are compared, or `"condition"` for the
                parameters that `vary` has split.
            level: The probability of the intervals.
        """
        if self.solution.coordinates is None:
            raise InputError("This model has no named parameters to compare.")
        flags = compute_flags(self._transform, self.partition, self.solution)
        return compute_differences(self.model, self.partition, self.solution, flags, between, level)

    def save(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Writes the fit and its trials to one file, which `jaxplan.load_fit` reads.

        Args:
            path: The file to write, in NumPy's `.npz` format.
            overwrite: Whether to replace an existing file, instead of raising `InputError`.
        """
        stored = storage.StoredFit(self.model, self.partition, self.solution, self.likelihood)
        storage.write_fit(path, stored, overwrite)


class CrossValidation(_FitResult):
    """The fits that `cross_validate` returns, each scored on the fold that it held out.

    Attributes:
        table: A row for each group and `fold`, with the columns of `Fit.table` and `split`. The
            scores are named `heldout_nll`, `training_aic` and `training_bic`.
        params: The estimates, each with a leading axis in the order of `table`.
        likelihood: The likelihood of each trial under the fit that held it out. Its `nll` is the
            overall mean. It is `None` if `repeats` was 0.
        method: The name of the fitting method.
        model: The model that was fitted.
        trials: The trials that were cross-validated.
    """

    def __init__(
        self,
        model: Model,
        partition: FitPartition,
        solution: Solution,
        likelihood: Likelihood | None,
        rescore: Callable[[int], Likelihood],
    ) -> None:
        super().__init__(model, partition, solution, likelihood)
        self._score_replicate = rescore
        self._replicates = [likelihood] if likelihood else []

    def sample_likelihoods(self, count: int) -> list[Likelihood]:
        """Returns independent estimates of the held-out likelihood, starting with `likelihood`.

        Each estimate has the `repeats` of the cross-validation, and is cached once it is simulated.

        Args:
            count: The number of estimates.
        """
        if self.likelihood is None:
            raise InputError("These fits were not scored. Cross-validate with repeats above 0.")
        is_exact = not self.likelihood.variance.any()
        for index in range(len(self._replicates), count):
            self._replicates.append(self.likelihood if is_exact else self._score_replicate(index))
        return self._replicates[:count]

    @property
    def split(self) -> str | None:
        """The method by which the folds were made."""
        return self.partition.split

    @property
    def fold(self) -> Int[np.ndarray, " trials"]:
        """The fold in which each trial was held out, or -1 if it was never held out."""
        return self.partition.fold

    def params_for(self, trials: Trials) -> Params:
        """Returns the parameters of the fit that held out each trial, along a leading axis.

        Args:
            trials: The trials that were cross-validated.

        Raises:
            InputError: If `trials` are different ones, the model learns, or some trials were never
                held out.
        """
        if prepare_trials(self.model, trials).fingerprint() != self.trials.fingerprint():
            raise InputError("Only the trials that were cross-validated have held-out parameters.")
        if self.model.supports(Learning) or (self.owner == NO_FIT).any():
            raise InputError(
                "One set of parameters per trial cannot reproduce the held-out scores of a "
                "learner, or of trials that are in no fold. Use .likelihood, or a row of .params."
            )
        return take_rows(self.params, self.owner)
