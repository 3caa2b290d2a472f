"""The planner's parameters, and how each lesion and extension changes them."""

import dataclasses
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from jaxplan.core.errors import InputError
from jaxplan.core.params import Normal, Param
from jaxplan.search.features.discovered import DISCOVERED_MECHANISMS
from jaxplan.search.mechanisms import Mechanism, as_list, as_mechanisms
from jaxplan.search.move_features import MECHANISMS
lazy from jaxplan.search.algorithms.interface import Algorithm

_UNIT_INTERVAL = (0.0, 1.0)
_WEIGHT_DOMAIN = (-1e6, 1e6)


def _make_weight(init: float, prior: Normal) -> Param:
    """Returns the parameter for an additive weight."""
    return Param(init, (-10, 10), (-5, 5), prior=prior, domain=_WEIGHT_DOMAIN)


def _make_factor(init: float = 1.0, prior: Normal | None = None) -> Param:
    """Returns the parameter for a positive factor, which is fitted on a log scale."""
    return Param(init, (0.25, 4), (0.5, 2), "log", prior or Normal(1, 0.4, "log"), _WEIGHT_DOMAIN)


# The priors were selected by held-out NLL on the two studies that have no published fits.
_DROP_RATE = Param(0.2, _UNIT_INTERVAL, (0, 0.5), prior=Normal(0.25, 0.15), domain=_UNIT_INTERVAL)
_LAB_SPEC = {
    # This and `passive_scale` are not jointly identifiable from the moves of one participant.
    "pruning_threshold": Param(
        2.0, (0.1, 10), None, "log", Normal(1.6, 1.2, "log"), (0, math.inf), shared=True
    ),
    # The likelihood of human moves increases monotonically with the search budget. Without
    # a limit on its median, a large study would put every participant on the lower bound.
    "stopping_probability": Param(
        0.02,
        (0.001, 1),
        None,
        "log",
        Normal(0.003, 1.5, "log"),
        _UNIT_INTERVAL,
        population_bounds=(0.002, 1),
    ),
    "feature_drop": _DROP_RATE,
    "lapse_rate": Param(
        0.05, (0.05, 1), (0.05, 0.5), "log", Normal(0.025, 0.7, "log"), _UNIT_INTERVAL
    ),
    "passive_scale": dataclasses.replace(_make_factor(1.2, Normal(0.6, 0.6, "log")), shared=True),
    "center": _make_weight(0.8, Normal(0.65, 0.45)),
    "connected_two": _make_weight(1.0, Normal(1, 0.45)),
    "unconnected_two": _make_weight(0.4, Normal(0.75, 0.45)),
    "three": _make_weight(3.5, Normal(5, 1.5)),
    "four": _make_weight(10.0, Normal(17, 6)),
}
SPECS = {
    "lab": _LAB_SPEC,
    "wide": {
        **_LAB_SPEC,
        "lapse_rate": dataclasses.replace(
            _LAB_SPEC["lapse_rate"], bounds=(0.001, 1), plausible=(0.001, 0.5)
        ),
        "four": dataclasses.replace(_LAB_SPEC["four"], bounds=(-10, 30), plausible=(0, 20)),
    },
}
# The ten parameters of the main model. The last five are the weights.
NAMES = tuple(_LAB_SPEC)

# The values that each `optimum` fixes. They are the medians of the published fits.
OPTIMA: Mapping[str, Mapping[str, float]] = {
    "best": {},
    "published": {"pruning_threshold": 5.0, "passive_scale": 1.0},
}
# The limits of the median `stopping_probability` at the published optimum. The lower one sets the
# level of planning depth, and was chosen to match that of the published learning study.
_PUBLISHED_POPULATION_BOUNDS = (0.0013, 1)
# The values that each lesion fixes.
LESIONS: Mapping[str, Mapping[str, float]] = {
    "tree": {"stopping_probability": 1.0},
    "pruning": {"pruning_threshold": math.inf},
    "feature_drop": {"feature_drop": 0.0},
    "noise": {"noise_scale": 0.0},
    "passive_scale": {"passive_scale": 1.0},
    **{name: {name: 0.0} for name in NAMES[5:]},
}
# The published extensions. Horizontal lines and connected twos use the main model's parameters.
_PUBLISHED_EXTENSIONS: Mapping[str, Mapping[str, Param]] = {
    "orientation_weights": dict.fromkeys(("vertical_scale", "diagonal_scale"), _make_factor()),
    "orientation_drop": dict.fromkeys(("vertical_drop", "diagonal_drop"), _DROP_RATE),
    "class_drop": dict.fromkeys(("unconnected_two_drop", "three_drop", "four_drop"), _DROP_RATE),
    "square_drop": {
        "square_drop": Param(
            0.05, _UNIT_INTERVAL, (0, 0.2), prior=Normal(0.07, 0.05), domain=_UNIT_INTERVAL
        )
    },
    "opponent_scale": {"opponent_scale": dataclasses.replace(_make_factor(), domain=(0, 1e6))},
}
# Changes to the heuristic at every node. The pretrained emulator covers these, but not those above.
REWEIGHTINGS: Mapping[str, Mapping[str, Param]] = {
    "attack_weights": dict.fromkeys((f"{name}_attack" for name in NAMES[6:9]), _make_factor()),
    "defensive": {"defensive_bonus": _make_weight(0.0, Normal(0, 2))},
    "overlap": {"overlap_scale": dataclasses.replace(_make_factor(), domain=(0.001, 1e3))},
}
# The parameters that each extension adds.
EXTENSIONS: Mapping[str, Mapping[str, Param]] = {
    **_PUBLISHED_EXTENSIONS,
    **REWEIGHTINGS,
    **{name: mechanism.spec for name, mechanism in MECHANISMS.items()},
    "discovered": {
        name: param for mechanism in DISCOVERED_MECHANISMS for name, param in mechanism.spec.items()
    },
}
# The extensions of the improved planner, which `extension="improved"` selects.
IMPROVED = (
    *("attack_weights", "overlap", "first_move", "squares", "sides", "early_center", "last_move"),
    *("neighbours", "attack_and_defence", "orientation", "interactions"),
)
# Parameters that every planner accepts. Each takes effect only if `params` includes it.
OPTIONAL = {
    "stability_threshold": Param(math.inf, domain=(1, math.inf)),
    "noise_scale": Param(1.0, domain=(0, 1e3)),
    **{name: param for spec in EXTENSIONS.values() for name, param in spec.items()},
}


def parse_names(argument: str, names: Any, valid_names: Collection[str]) -> tuple[str, ...]:
    """Returns `names`, one or several, in the order of `valid_names`, or raises `InputError`."""
    requested_names = as_list(names)
    for name in requested_names:
        if not isinstance(name, str) or name not in valid_names:
            raise InputError(f"There is no {argument} {name!r}, only: {', '.join(valid_names)}.")
    return tuple(name for name in valid_names if name in requested_names)


def _is_reserved_name(name: str) -> bool:
    """Returns whether the search would interpret a parameter called `name` as a built-in one."""
    return name in NAMES or name in OPTIONAL or name.endswith(("_drop", "_attack"))


def _is_mechanism(extension: object) -> bool:
    """Returns whether `extension` is a mechanism or a plain function, and not a name."""
    return callable(extension) or isinstance(extension, Mechanism)


def split_extensions(extension: Any) -> tuple[tuple[str, ...], tuple[Mechanism, ...]]:
    """Splits the argument `extension` into built-in extensions' names and user mechanisms."""
    extensions = as_list(extension)
    mechanisms = as_mechanisms(list(filter(_is_mechanism, extensions)), MECHANISMS)
    user_mechanisms = tuple(
        mechanism for mechanism in mechanisms if mechanism.name not in MECHANISMS
    )
    for mechanism in user_mechanisms:
        for name in mechanism.spec:
            if _is_reserved_name(name):
                raise InputError(f"The planner reserves the name '{name}'. Rename that mechanism.")

    requested_names = [item for item in extensions if not _is_mechanism(item)]
    names = set(parse_names("extension", requested_names, [*EXTENSIONS, "improved"]))
    if "improved" in names:
        names.update(IMPROVED)
    names.update(mechanism.name for mechanism in mechanisms if mechanism.name in MECHANISMS)
    return tuple(name for name in EXTENSIONS if name in names), user_mechanisms


def check_drops(params: Mapping[str, object]) -> None:
    """Raises `InputError` if `params` has drop rates both by orientation and by class."""
    has_orientation_rates = params.keys() & EXTENSIONS["orientation_drop"].keys()
    has_class_rates = params.keys() & EXTENSIONS["class_drop"].keys()
    if has_orientation_rates and has_class_rates:
        raise InputError("Drop rates can differ by orientation or by class, but not by both.")


def build_main_spec(algorithm: Algorithm, bounds: str = "wide") -> dict[str, Param]:
    """Returns the main parameters without those that `algorithm` replaces, followed by its own."""
    for name in algorithm.spec:
        if _is_reserved_name(name) and name not in algorithm.replaced_params:
            raise InputError(
                f"The planner reserves the name '{name}'. Rename it in Algorithm.spec."
            )
    spec = {
        name: param
        for name, param in SPECS[bounds].items()
        if name not in algorithm.replaced_params
    }
    return spec | dict(algorithm.spec)


def get_lesions(algorithm: Algorithm) -> dict[str, Mapping[str, float]]:
    """Returns the values that each lesion fixes, for the lesions that apply to `algorithm`."""
    removed_names = set(algorithm.replaced_params) - algorithm.spec.keys()
    return {
        lesion: values
        for lesion, values in {**LESIONS, **algorithm.lesions}.items()
        if removed_names.isdisjoint(values)
    }


def get_accepted_spec(algorithm: Algorithm) -> dict[str, Param]:
    """Returns every parameter that a planner with `algorithm` accepts, required or optional."""
    optional_spec = {
        name: param for name, param in OPTIONAL.items() if name not in algorithm.replaced_params
    }
    return build_main_spec(algorithm) | optional_spec


def build_variant_spec(
    algorithm: Algorithm,
    bounds: str,
    optimum: str,
    lesions: Sequence[str],
    extensions: Sequence[str],
    user_mechanisms: Sequence[Mechanism],
) -> tuple[dict[str, Param], dict[str, float]]:
    """Returns the free parameters of a variant of the planner, and the values of the fixed ones."""
    if optimum == "published" and algorithm.replaced_params:
        raise InputError(
            "optimum='published' is an optimum of best-first search. It does not apply to an "
            f"algorithm that replaces {algorithm.replaced_params[0]}."
        )
    fixed = dict(OPTIMA[optimum])
    applicable_lesions = get_lesions(algorithm)
    for lesion in lesions:
        if lesion not in applicable_lesions:
            raise InputError(
                f"The lesion '{lesion}' fixes {', '.join(LESIONS[lesion])}, which is not a "
                "parameter of this algorithm."
            )
        fixed |= applicable_lesions[lesion]
    for extension in extensions:
        if "feature_drop" in fixed and extension.endswith("_drop"):
            raise InputError(
                f"The lesion 'feature_drop' cannot be combined with the extension '{extension}'."
            )
    if "square_drop" in extensions:
        fixed["feature_drop"] = 0.0

    spec = build_main_spec(algorithm, bounds)
    for extension in extensions:
        spec |= EXTENSIONS[extension]
    for mechanism in user_mechanisms:
        for name in mechanism.spec.keys() & algorithm.spec.keys():
            raise InputError(f"A mechanism and Algorithm.spec both have the parameter '{name}'.")
        spec |= mechanism.spec
    check_drops(spec)
    if optimum == "published":
        spec["stopping_probability"] = dataclasses.replace(
            spec["stopping_probability"], population_bounds=_PUBLISHED_POPULATION_BOUNDS
        )
    return {name: param for name, param in spec.items() if name not in fixed}, fixed
