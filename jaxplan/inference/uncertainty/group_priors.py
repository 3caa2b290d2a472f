"""The priors of the population in `sample_posterior`, and the coordinates to which they apply."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxplan.core.combinators.reparameterization import substitute_params
from jaxplan.core.components import Params
from jaxplan.core.errors import InputError
from jaxplan.core.model import Model
from jaxplan.core.params import Normal, Param, check_known_names, flatten_spec, map_named_spec
from jaxplan.inference.unconstrained import get_unconstrained_transform
from jaxplan.runtime.pytrees import flatten_by_name

_STANDARD_NORMAL = Normal(0, 1)
# A link is inverted by interpolation on this grid, which runs from about -1,500 to 1,500.
_LATENT_GRID = np.sinh(np.linspace(-8, 8, 3201))


@dataclasses.dataclass(frozen=True)
class GroupPrior:
    """The distribution of one parameter in the population, for `sample_posterior`.

    A participant's value is `link(z)`, where `z` is normal across participants.

    Attributes:
        link: An increasing JAX function from `z` to the parameter. The default is the identity.
        mean: The prior of the mean of `z`, as a `Normal` on the linear scale.
        std: The log prior density of the standard deviation of `z`, which is truncated at 0. So
            `Normal(0, 0.2)` is a half-normal prior.
    """

    link: Callable[[Array], Array] = jnp.asarray
    mean: Normal = _STANDARD_NORMAL
    std: Callable[[Array], Array] = _STANDARD_NORMAL

    def __post_init__(self) -> None:
        if not (isinstance(self.mean, Normal) and self.mean.scale == "linear"):
            raise InputError(f"mean must be a Normal on the linear scale, not {self.mean!r}.")
        if not (callable(self.link) and callable(self.std)):
            raise InputError("A GroupPrior's link and std must be functions.")


class EntryPrior(NamedTuple):
    """A `GroupPrior` for one entry, whose `z` is `origin + unit * coordinate`."""

    prior: GroupPrior
    origin: float = 0.0
    unit: float = 1.0


@dataclasses.dataclass(frozen=True)
class LatentModel:
    """A model whose parameters with a `GroupPrior` are replaced by their `z`.

    Attributes:
        model: That model.
        entry_priors: The prior of each of its unconstrained coordinates.
    """

    model: Model
    entry_priors: tuple[EntryPrior, ...]

    @property
    def mean_center(self) -> Float[np.ndarray, " entries"]:
        """The prior mean of each coordinate's population mean."""
        return np.array(
            [(entry.prior.mean.center - entry.origin) / entry.unit for entry in self.entry_priors]
        )

    @property
    def mean_std(self) -> Float[np.ndarray, " entries"]:
        """The prior standard deviation of each coordinate's population mean."""
        return np.array([entry.prior.mean.spread / entry.unit for entry in self.entry_priors])

    def compute_std_log_prior(self, log_std: Float[Array, "groups entries"]) -> Float[Array, ""]:
        """Returns the log prior density of `log_std`, up to a constant."""
        log_density = log_std.sum()  # This is the Jacobian of the exponential.
        for index, entry in enumerate(self.entry_priors):
            log_density += entry.prior.std(entry.unit * jnp.exp(log_std[:, index])).sum()
        return log_density

    def to_values(self, coordinates: Float[np.ndarray, "*batch entries"]) -> np.ndarray:
        """Returns the original parameters' values at `coordinates`."""
        values = get_unconstrained_transform(self.model).to_values(np.asarray(coordinates))
        for index, entry in enumerate(self.entry_priors):
            if entry.prior.link is not jnp.asarray:
                values[..., index] = entry.prior.link(values[..., index])
        return values


def _invert_param(name: str, param: Param, prior: GroupPrior) -> Param:
    """Returns the description of `z`, with the start and the plausible range of `param`."""
    grid_values = np.asarray(prior.link(jnp.asarray(_LATENT_GRID)), float)
    is_finite = np.isfinite(grid_values)
    grid = _LATENT_GRID[is_finite]
    grid_values = grid_values[is_finite]
    is_covered = (
        len(grid) and grid_values[0] < np.min(param.init) <= np.max(param.init) < grid_values[-1]
    )
    if not is_covered or (np.diff(grid_values) < -1e-5 * np.abs(grid_values[1:])).any():
        raise InputError(
            f"The link of '{name}' must increase, and cover the starting value {param.init}."
        )
    if grid_values[0] < param.domain[0] - 1e-5 or grid_values[-1] > param.domain[1] + 1e-5:
        raise InputError(f"The link of '{name}' must stay within its domain {param.domain}.")
    init: Any = np.interp(param.init, grid_values, grid)
    plausible = np.array(param.plausible, float)
    # An end of the plausible range that the link does not reach is replaced by a default.
    is_reached = (grid_values[0] < plausible) & (plausible < grid_values[-1])
    default_range = np.mean(init) + np.array([-2, 2])
    low, high = np.where(is_reached, np.interp(plausible, grid_values, grid), default_range)
    return Param(init, plausible=(low, high), varies_by=param.varies_by)


@functools.lru_cache(maxsize=16)
def _build_latent_model(
    model: Model, prior_items: tuple[tuple[str, GroupPrior], ...]
) -> LatentModel:
    priors = dict(prior_items)

    def describe_latent(name: str, param: Param) -> Param:
        return _invert_param(name, param, priors[name]) if name in priors else param

    def apply_links(params: Params) -> Params:
        values = flatten_by_name(params)
        values |= {name: prior.link(values[name]) for name, prior in priors.items()}
        return map_named_spec(lambda name, _: values[name], model.spec)

    latent_model = model
    if priors:
        latent_model = substitute_params(
            model, map_named_spec(describe_latent, model.spec), apply_links
        )
    transform = get_unconstrained_transform(latent_model)
    origins, ends = transform.to_values(np.outer([0.0, 1.0], np.ones(len(transform)))).tolist()
    entry_priors = [
        EntryPrior(priors[entry.name], origin, end - origin)
        if entry.name in priors
        else EntryPrior(GroupPrior())
        for entry, origin, end in zip(transform.entries, origins, ends, strict=True)
    ]
    return LatentModel(latent_model, tuple(entry_priors))


def build_latent_model(model: Model, priors: Mapping[str, GroupPrior] | None) -> LatentModel:
    """Returns `model` under `priors`. Other parameters get standard priors on their coordinates."""
    priors = {} if priors is None else priors
    if not isinstance(priors, Mapping) or not all(
        isinstance(prior, GroupPrior) for prior in priors.values()
    ):
        raise InputError("priors must be a dict from parameter names to instances of GroupPrior.")
    check_known_names(priors, flatten_spec(model.spec))
    return _build_latent_model(model, tuple(priors.items()))
