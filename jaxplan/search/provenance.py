"""The record of what determines a planner's fit besides the data: algorithm, priors, emulator."""

import hashlib
from pathlib import Path
from typing import Any

from jaxplan.core.model import Model
from jaxplan.core.params import describe_priors
from jaxplan.search.composition import resolve_planner
from jaxplan.search.emulator.surrogate import get_weights_path
from jaxplan.search.emulator.training import build_emulator_spec


def describe_planner(model: Model, emulator_path: Path | None) -> dict[str, Any]:
    """Returns the algorithm, the priors and the emulator of `model`, as JSON values.

    Args:
        model: A planner, optionally changed by combinators.
        emulator_path: The file of the emulator that was trained for `model`. If there is no such
            file, the emulator is a bundled one. It is `None` if the fit uses no emulator.
    """
    emulator = None
    if emulator_path is not None:
        is_bundled = not emulator_path.exists()
        if is_bundled:
            emulator_spec = build_emulator_spec(model)
            emulator_path = get_weights_path(
                emulator_spec.is_extended, emulator_spec.algorithm_name
            )
        emulator = {
            "file": emulator_path.name,
            "is_bundled": is_bundled,
            "sha256": hashlib.sha256(emulator_path.read_bytes()).hexdigest(),
        }
    return {
        **resolve_planner(model).planner.get_identity(),
        "priors": describe_priors(model.spec),
        "emulator": emulator,
    }
