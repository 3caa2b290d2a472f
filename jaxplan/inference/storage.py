"""Reading and writing of fit files. The manual's page on results describes their format."""

import dataclasses
import zipfile
import zlib
from collections.abc import Mapping
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from jaxplan.core.errors import InputError, as_path
from jaxplan.core.model import Model, get_parameter_shapes
from jaxplan.core.params import map_named_spec
from jaxplan.core.trials import Labels, Trials
from jaxplan.inference import partitions
from jaxplan.inference.archive import read_archive, write_archive
from jaxplan.inference.hierarchical.design import Design, Hyperprior
from jaxplan.inference.hierarchical.estimation import PopulationFit
from jaxplan.inference.hierarchical.linear_model import Covariances, MixedModelPosterior, Sites
from jaxplan.inference.likelihood.scoring import Likelihood
from jaxplan.inference.methods import Solution
from jaxplan.inference.optimizers.newton import Minimum
from jaxplan.inference.optimizers.objective import Quadratic
from jaxplan.runtime.files import write_new_file
from jaxplan.runtime.pytrees import flatten_by_name

FORMAT_VERSION = 1
# These define the coordinates in which the estimates and their covariances are stored.
_COORDINATE_FIELDS = ("init", "bounds", "plausible", "scale", "per_outcome")


class StoredFit(NamedTuple):
    """The arguments from which a `Fit` is constructed."""

    model: Model
    partition: partitions.FitPartition
    solution: Solution
    likelihood: Likelihood | None


def _serialize_population(population: PopulationFit) -> dict[str, Any]:
    """Returns the stored fields of `population`. Its `converged` is stored with the solution."""
    posterior = population.posterior
    return {
        "sites": posterior.sites._asdict(),
        "design": posterior.design._asdict(),
        "hyperprior": posterior.hyperprior._asdict(),
        "covariances": posterior.covariances._asdict(),
        "is_bounded": population.is_bounded,
        "plug_in_error": population.plug_in_error,
    }


def _deserialize_population(stored: dict[str, Any], converged: np.ndarray) -> PopulationFit:
    """Returns the population that `_serialize_population` converted to `stored`."""
    posterior = MixedModelPosterior(
        Sites(**stored["sites"]),
        Design(**stored["design"]),
        Hyperprior(**stored["hyperprior"]),
        Covariances(**stored["covariances"]),
    )
    # Files from before release 0.7.0 have no plug-in error, and keep their intervals.
    return PopulationFit(posterior, converged, stored["is_bounded"], stored.get("plug_in_error"))


def write_fit(path: str | PathLike[str], fit: StoredFit, overwrite: bool) -> None:
    """Writes `fit` to `path` atomically."""
    solution = fit.solution
    trials = fit.partition.trials
    trial_fields = {field.name: getattr(trials, field.name) for field in dataclasses.fields(trials)}
    if trials.structured_response is None:
        del trial_fields["structured_response"]
    costs = [solution.minimum.likelihood, solution.minimum.prior] if solution.minimum else []
    content = {
        "format_version": FORMAT_VERSION,
        "identity": fit.model.get_identity(),
        "shapes": get_parameter_shapes(fit.model),
        "spec": {
            name: {field: getattr(param, field) for field in _COORDINATE_FIELDS}
            for name, param in flatten_by_name(fit.model.spec).items()
        },
        "trials": trial_fields,
        "by": list(fit.partition.labels.columns),
        "method": solution.method,
        "params": solution.params,
        "coordinates": solution.coordinates,
        "converged": solution.converged,
        "is_maximum_likelihood": solution.is_maximum_likelihood,
        "costs": [cost._asdict() for cost in costs],
        "populations": [_serialize_population(population) for population in solution.populations],
        "likelihood": fit.likelihood and fit.likelihood._asdict(),
    }
    with write_new_file(as_path(path), overwrite) as partial_path:
        write_archive(partial_path, content)


def _restore_model(model: Model, content: dict[str, Any], path: object) -> Model:
    """Returns `model` with the bounds and scales under which the stored fit was made."""
    shapes = get_parameter_shapes(model)
    # Files from before release 0.7.0 have no identity.
    for name, stored_value in content.get("identity", {}).items():
        value = model.get_identity().get(name)
        if value != stored_value:
            raise InputError(
                f"{path} holds a fit of another model, whose {name} is {stored_value}, not {value}."
            )
    stored_shapes = content["shapes"]
    names = shapes | stored_shapes
    if mismatched_names := [name for name in names if shapes.get(name) != stored_shapes.get(name)]:
        raise InputError(
            f"{path} holds a fit of another model, whose parameters differ in: "
            f"{', '.join(mismatched_names[:10])}."
        )
    current_specs = flatten_by_name(model.spec)
    stored_specs = {
        name: dataclasses.replace(current_specs[name], **fields)
        for name, fields in content["spec"].items()
    }
    if stored_specs == current_specs:
        return model
    return dataclasses.replace(
        model, spec=map_named_spec(lambda name, _: stored_specs[name], model.spec)
    )


def read_fit(
    path: str | PathLike[str], model: Model, record_types: Mapping[str, type]
) -> StoredFit:
    """Returns what `write_fit` wrote, for a `model` with the same parameters.

    `record_types` gives the classes of the named tuples in the trials, by name.
    """
    path = as_path(path)
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    try:
        content = read_archive(path, record_types)
        version = content["format_version"]
    except EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile, zlib.error:
        raise InputError(f"{path} was not written by Fit.save, or is damaged.") from None
    if version != FORMAT_VERSION:
        raise InputError(f"{path} has fit format {version}. Upgrade jaxplan to read it.")

    model = _restore_model(model, content, path)
    trials = Trials(**content["trials"] | {"labels": Labels(content["trials"]["labels"])})
    coordinates = content["coordinates"]
    converged = content["converged"]
    minimum = None
    if content["costs"]:
        likelihood_cost, prior_cost = (Quadratic(**cost) for cost in content["costs"])
        minimum = Minimum(coordinates, likelihood_cost, prior_cost, converged)
    populations = [_deserialize_population(stored, converged) for stored in content["populations"]]
    solution = Solution(
        method=content["method"],
        params=content["params"],
        coordinates=coordinates,
        converged=converged,
        minimum=minimum,
        populations=populations,
        is_maximum_likelihood=content["is_maximum_likelihood"],
    )
    likelihood = content["likelihood"] and Likelihood(**content["likelihood"])
    partition = partitions.partition_by_group(model, trials, content["by"])
    return StoredFit(model, partition, solution, likelihood)
