"""Loading a stored fit, or a training checkpoint together with its network."""

import dataclasses
import inspect
from collections.abc import Callable
from os import PathLike
from typing import Any

import numpy as np

from jaxplan import nets
from jaxplan.board import Position
from jaxplan.core.components import ExactLikelihood, Training
from jaxplan.core.errors import InputError
from jaxplan.core.model import Model
from jaxplan.core.signals import Cue, Feedback, FullFeedback
from jaxplan.inference import storage
from jaxplan.inference.likelihood.scoring import log_likelihood
from jaxplan.inference.results import Fit
from jaxplan.inference.training import checkpoints
from jaxplan.inference.training.loop import Trained, make_trained
from jaxplan.nets.recipes import migrate_format_1_settings

# A stored fit names the types of its observations and outcomes.
_RECORD_TYPES = {
    "Position": Position,
    "Cue": Cue,
    "Feedback": Feedback,
    "FullFeedback": FullFeedback,
}
_NETWORK_FACTORIES: dict[str, Callable[..., Model]] = {
    "residual_mlp": nets.residual_mlp,
    "line_net": nets.line_net,
    "recurrent": nets.recurrent,
    "option_network": nets.build_option_network,
}


def _rebuild_network(settings: dict[str, Any]) -> Model | None:
    """Returns the built-in network that a checkpoint's `settings` describe, or `None`."""
    make_network = _NETWORK_FACTORIES.get(settings.get("network", ""))
    if make_network is None:
        return None
    recipe_fields = {field.name: settings[field.name] for field in dataclasses.fields(nets.Recipe)}
    argument_names = inspect.signature(make_network).parameters
    arguments = {name: settings[name] for name in argument_names if name in settings}
    return make_network(**arguments, recipe=nets.Recipe(**recipe_fields))


def load_trained(checkpoint: str | PathLike[str]) -> Trained:
    """Returns the network, its best weights so far and its training history from a checkpoint.

    Args:
        checkpoint: The directory that was passed to `train` as `checkpoint`.

    Raises:
        InputError: If the directory contains no checkpoint.
    """
    saved = checkpoints.load_checkpoint(checkpoint, migrate_format_1_settings)
    if saved is None:
        raise InputError(f"There is no checkpoint in {checkpoint}.")
    network = _rebuild_network(saved.manifest)
    return make_trained(saved.best_params, saved.history, network)


def load_fit(path: str | PathLike[str], model: Model) -> Fit:
    """Returns the fit that `Fit.save` wrote, with its trials, scores and posterior.

    Args:
        path: The path of the stored fit.
        model: The model that was fitted, since the file contains no code. It must have the same
            parameters and, if it has `log_probs`, must reproduce the stored likelihood.

    Raises:
        InputError: If the file is corrupt or contains a fit of another model.
    """
    fitted = Fit(*storage.read_fit(path, model, _RECORD_TYPES))
    if fitted.likelihood and model.supports(ExactLikelihood) and not model.supports(Training):
        trials = fitted.trials
        recomputed = log_likelihood(model, fitted.params_for(trials), trials)
        if not np.allclose(recomputed.value, fitted.likelihood.value, rtol=1e-3, atol=1e-3):
            raise InputError(
                f"{path} contains a fit of another model: its NLL is {fitted.likelihood.nll:.4f}, "
                f"and this model gives {recomputed.nll:.4f} under the same parameters."
            )
    return fitted
