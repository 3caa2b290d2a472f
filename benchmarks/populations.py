"""Simulated populations of planners around each optimum of the likelihood."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import jaxplan
from benchmarks.common import read_study
from jaxplan import Normal, search
from jaxplan.core.transforms import BoundedTransform
from jaxplan.inference.unconstrained import get_unconstrained_transform

# The values that all participants have.
SHARED_PARAMS = {
    "best": {"pruning_threshold": 1.0, "passive_scale": 0.4},
    "published": {"pruning_threshold": 5.0, "passive_scale": 1.0},
}
# The other parameters are independent, and are truncated at their bounds.
_COMMON_DISTRIBUTIONS = {
    "stopping_probability": Normal(0.004, 1.2, "log"),
    "feature_drop": Normal(0.22, 0.1),
    "lapse_rate": Normal(0.02, 0.7, "log"),
    "center": Normal(0.65, 0.35),
}
DISTRIBUTIONS = {
    "best": _COMMON_DISTRIBUTIONS
    | {
        "connected_two": Normal(1.4, 0.45),
        "unconnected_two": Normal(1.1, 0.45),
        "three": Normal(5.5, 1.3),
        "four": Normal(20, 5),
    },
    "published": _COMMON_DISTRIBUTIONS
    | {
        "connected_two": Normal(1, 0.35),
        "unconnected_two": Normal(0.4, 0.35),
        "three": Normal(3.5, 1),
        "four": Normal(15, 5),
    },
}


def sample_planners(optimum: str, generator: np.random.Generator, count: int) -> dict[str, Any]:
    """Returns the main model's parameters for `count` participants around `optimum`."""
    space = BoundedTransform(jaxplan.with_prior(search.planner(), DISTRIBUTIONS[optimum]).spec)
    return space.to_params(space.sample(generator, count)) | SHARED_PARAMS[optimum]


def make_fitted_sampler(optimum: Any, study: str) -> Callable[[np.random.Generator, int], Any]:
    """Returns a function like `sample_planners`, for the population fitted to `study`."""
    planner = search.planner(optimum=optimum)
    moves = read_study(study)
    fitted = jaxplan.fit(planner, moves, by="participant", key=jax.random.key(0), repeats=0)
    posterior = fitted.solution.populations[0].posterior

    def sample_params(generator: np.random.Generator, count: int) -> dict[str, Any]:
        draws = generator.multivariate_normal(
            posterior.population_mean, posterior.population_covariance, count
        )
        values = get_unconstrained_transform(planner).to_values(draws)
        return BoundedTransform(planner.spec).unflatten_params(values) | dict(planner.fixed)

    return sample_params


def make_depth_measure(position_count: int, sample_count: int) -> Callable[[Any], Any]:
    """Returns planning depth over positions from self-play, as a function of parameters."""
    planner = search.planner()
    key = jax.random.key(0)
    moves = jaxplan.self_play(planner, planner.init(key), key=key, games=position_count // 4)
    positions = moves[np.linspace(0, len(moves) - 1, position_count).astype(int)]
    return functools.partial(
        search.planning_depth, planner, moves=positions, key=key, samples=sample_count
    )
