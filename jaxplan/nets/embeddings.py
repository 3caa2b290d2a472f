"""Matching participants to the rows of a network's table of embeddings, which is `people`."""

import dataclasses
import warnings
from collections.abc import Iterable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxplan.core.errors import InputError
from jaxplan.core.trials import Trials
from jaxplan.runtime.pytrees import PyTree

_UNKNOWN_INDEX = -1


def _format_participant_label(label: object) -> str:
    """Returns `label` as a string. A prefix distinguishes a simulated 1 from a file's `"1"`."""
    return str(label) if isinstance(label, str) else f"#{label}"


def parse_participants(participants: Trials | Iterable[Any]) -> tuple[str, ...]:
    """Returns the distinct labels in a network's argument `participants`, as strings."""
    if isinstance(participants, Trials):
        all_labels = np.array(participants.labels["participant"], object)
        participants = all_labels[np.unique(participants.participant)]
    if isinstance(participants, str) or not isinstance(participants, Iterable):
        raise InputError(
            "participants must be Trials or a list of participant labels, such as "
            f"stream.participants, not {participants!r}."
        )
    return tuple(dict.fromkeys(map(_format_participant_label, participants)))


def assign_embedding_indices(participant_labels: tuple[str, ...], trials: Trials) -> Trials:
    """Returns `trials` with `known_as` set to each participant's index in `participant_labels`."""
    # Match by label, because two data sets may give one participant different integer codes.
    index_by_label = {label: index for index, label in enumerate(participant_labels)}
    trial_labels = [_format_participant_label(label) for label in trials.labels["participant"]]
    indices = np.array([index_by_label.get(label, _UNKNOWN_INDEX) for label in trial_labels])
    if indices.max() == _UNKNOWN_INDEX:
        warnings.warn(
            "The network has no embedding for any of these participants, so it uses the zero "
            f"embedding. Its first participant label is {participant_labels[0]!r}, and the first "
            f"label in the trials is {trial_labels[0]!r}.",
            stacklevel=1,
        )
    array_module = np if isinstance(trials.participant, np.ndarray) else jnp
    known_as = array_module.asarray(indices, np.int32)[trials.participant]
    return dataclasses.replace(trials, observation=trials.observation._replace(known_as=known_as))


def get_embedding(params: PyTree, observation: Any, size: int) -> Float[Array, " size"]:
    """Returns the embedding of the participant in `observation`, or zeros if there is none."""
    known_as = getattr(observation, "known_as", None)
    if "people" not in params or known_as is None:
        return jnp.zeros(size)
    return jnp.where(known_as == _UNKNOWN_INDEX, 0, jnp.asarray(params["people"])[known_as])
