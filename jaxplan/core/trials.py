"""Choices and what led to them, as arrays of equal length."""

import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Int
from numpy.typing import ArrayLike
lazy import pandas as pd

from jaxplan.core.columns import NO_FOLD, RESERVED_COLUMNS
from jaxplan.core.errors import InputError
from jaxplan.core.responses import get_action, replace_action
from jaxplan.runtime.pytrees import PyTree, flatten_by_name

_CONDITIONS = "observation.condition"
# The keys of `Trials.labels` that do not belong to a column.
OPTIONS = "action.options"
STIMULI = "observation.stimulus"
TASK = "observation.task"


class Labels(dict[str, tuple[Any, ...]]):
    """By column name, the user's label for each code. It is hashable, as `jit` requires."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(self))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Trials:
    """A pytree with a row for each choice. Make one with a reader, `make_trials` or `rollout`.

    Every array has a leading axis of trials. `trials[rows]` selects by slice, indices or mask, and
    does not change the codes.

    Attributes:
        observation: A pytree of what the participant saw.
        action: The `int32` index of the action, or -1 where there was none.
        outcome: A pytree of what followed the action. It is `None` for moves.
        participant: The index of the participant in `labels["participant"]`.
        block: A code for the game or block. Only the two players of a game share one.
        fold: The file's cross-validation fold, or -1.
        scored: Whether the trial counts in a likelihood.
        teach: Whether a learner learns from the trial.
        columns: The file's other columns by name, with text replaced by codes.
        labels: The labels of the participants, of the blocks and of each coded column.
        structured_response: The fields of a response other than its action, or `None`. `response`
            returns them along with the action.
    """

    observation: PyTree
    action: Int[Any, " trials"]
    outcome: PyTree
    participant: Int[Any, " trials"]
    block: Int[Any, " trials"]
    fold: Int[Any, " trials"]
    scored: Bool[Any, " trials"]
    teach: Bool[Any, " trials"]
    columns: dict[str, np.ndarray]
    labels: Labels = dataclasses.field(metadata={"static": True})
    structured_response: PyTree = None

    def __len__(self) -> int:
        return len(self.action)

    def __getitem__(self, rows: Any) -> Trials:
        index = rows if isinstance(rows, slice) else np.atleast_1d(rows)
        if not isinstance(index, slice) and index.dtype.kind not in "biu":
            if index.size:
                raise InputError("Select trials by slice, indices or mask, or use .column(name).")
            index = index.astype(int)
        if not isinstance(index, slice) and index.dtype == bool and len(index) != len(self):
            raise InputError(f"The mask has {len(index):,} entries, for {len(self):,} trials.")
        return jax.tree.map(lambda x: x[index], self)

    def __repr__(self) -> str:
        return f"Trials({np.size(self.action):,} rows, columns={list(self.columns)})"

    @property
    def response(self) -> PyTree:
        """Each trial's whole response: `action`, or the dict or named tuple that contains it."""
        return replace_action(self.structured_response, self.action)

    @property
    def game(self) -> np.ndarray:
        """The same as `block`."""
        return self.block

    @property
    def conditions(self) -> tuple[Any, ...]:
        """The label of each condition that `with_condition` has numbered."""
        return self.labels.get(_CONDITIONS, ())

    @property
    def options(self) -> tuple[Any, ...]:
        """The label of each action, where `read_choices` has numbered them."""
        return self.labels.get(OPTIONS, ())

    @property
    def stimuli(self) -> dict[str, tuple[Any, ...]]:
        """The labels in each column from which `read_choices` has numbered the stimuli."""
        return dict(self.labels.get(STIMULI, ()))

    def replace(self, **changes: Any) -> Trials:
        """Returns a copy with other values for some attributes, such as `scored`.

        A trial with no action stays out of `scored` and `teach`, whatever the mask.

        Args:
            **changes: The new values, by attribute name.
        """
        for name in changes.keys() & {"action", "scored", "teach"}:
            if not isinstance(changes[name], jax.Array):
                changes[name] = np.asarray(changes[name])
            if changes[name].shape != self.action.shape:
                raise InputError(f"{name} has shape {changes[name].shape}, for {len(self)} trials.")
        has_action = changes.get("action", self.action) >= 0
        for name in ("scored", "teach"):
            mask = changes.get(name, getattr(self, name))
            if mask.dtype != bool and not np.isin(mask, (0, 1)).all():
                raise InputError(f"{name} must be true or false for each trial.")
            changes[name] = mask.astype(bool) & has_action
        return dataclasses.replace(self, **changes)

    def column(self, name: str) -> np.ndarray:
        """Returns a column with the user's labels in place of codes.

        Args:
            name: One of `columns`, or an attribute such as `participant`.
        """
        names = [*RESERVED_COLUMNS, *self.columns]
        if name not in names:
            raise InputError(f"There is no column '{name}', only {', '.join(names)}.")
        name = "block" if name == "game" else name
        values = np.asarray(getattr(self, name) if name in RESERVED_COLUMNS else self.columns[name])
        return np.array(self.labels[name], object)[values] if name in self.labels else values

    def with_condition(self, name: str, levels: Sequence[Any] | None = None) -> Trials:
        """Returns a copy whose observations hold a column as their `condition`, for `vary`.

        Args:
            name: The name of the column.
            levels: The conditions, in the order in which they are numbered. For text, the default
                is the sorted labels of the whole data set, so every selection from it agrees.
        """
        values = self.column(name)
        if not hasattr(self.observation, "condition"):
            raise InputError("These observations have no field called `condition`.")
        if levels is None:
            if name not in self.labels:
                raise InputError(
                    f"'{name}' holds numbers, so list the conditions in order, "
                    f"as in levels={np.unique(values)[:5].tolist()}."
                )
            levels = sorted(pd.Series(self.labels[name]).dropna().drop_duplicates().tolist())
        condition = pd.Index(levels).get_indexer(values).astype(np.int32)
        if condition.min(initial=0) < 0:
            trial = condition.argmin()
            raise InputError(f"'{name}' is {values[trial]} on trial {trial}, not one of {levels}.")
        return self.replace(
            observation=self.observation._replace(condition=condition),
            labels=Labels({**self.labels, _CONDITIONS: tuple(levels)}),
        )

    def fingerprint(self, *columns: str) -> str:
        """Returns a SHA-256 hash of everything that a model sees.

        Args:
            *columns: The names of further columns to include.
        """
        digest = hashlib.sha256()
        for name in columns:
            digest.update(repr(self.column(name).tolist()).encode())
        inputs = self.observation, self.action, self.outcome, self.participant, self.block
        for leaf in jax.tree.leaves((*inputs, self.scored, self.teach, self.structured_response)):
            digest.update(np.asarray(leaf).tobytes())
        return digest.hexdigest()

    def to_frame(self) -> pd.DataFrame:
        """Returns a table of all but the observations and outcomes, with the user's own labels."""
        names = ["participant", "block", "fold", "action", "scored", "teach", *self.columns]
        return pd.DataFrame({name: self.column(name) for name in names})


def factorize_labels(values: ArrayLike) -> tuple[Int[np.ndarray, " rows"], tuple[Any, ...]]:
    """Returns a code for each value, in order of first appearance, and each code's label."""
    codes, labels = pd.Series(values).factorize(use_na_sentinel=False)
    return codes.astype(np.int32), tuple(labels.tolist())


def _encode_columns(columns: Mapping[str, ArrayLike]) -> tuple[dict[str, np.ndarray], Labels]:
    """Returns `columns` as numeric arrays, and the labels of those that were text."""
    arrays = {}
    labels = Labels()
    for name, values in columns.items():
        if name in RESERVED_COLUMNS:
            raise InputError(f"Trials have their own '{name}', so give that column another name.")
        # Text from pandas is coded directly, which avoids a Python string for each trial.
        if hasattr(values, "str") or np.asarray(values).dtype.kind not in "biuf":
            arrays[name], labels[name] = factorize_labels(values)
        else:
            arrays[name] = np.asarray(values)
    return arrays, labels


def _parse_actions(action: ArrayLike) -> Int[np.ndarray, " trials"]:
    actions = np.asarray(action)
    is_integer_list = actions.ndim == 1 and len(actions) > 0 and actions.dtype.kind in "iu"
    if not is_integer_list or actions.min() < -1:
        raise InputError("action must be a list of integers from 0, with -1 for no choice.")
    return actions.astype(np.int32)


def _parse_folds(fold: ArrayLike) -> np.ndarray:
    folds = np.asarray(fold)
    is_integer = folds.dtype.kind in "iuf" and (folds == np.round(folds)).all()
    if not (is_integer and (np.abs(folds) < 2**31).all()):
        raise InputError("fold must be an integer on every trial.")
    return folds.astype(np.int32)


def _check_numbers(trials: Trials) -> None:
    """Raises `InputError` if a model's inputs are not numeric, or not finite where they count."""
    inputs = trials.observation, trials.outcome, trials.structured_response
    if any(leaf.dtype.kind not in "biuf" for leaf in jax.tree.leaves(inputs)):
        raise InputError(
            "Observations, responses and outcomes must be numbers. Write NaN for a missing one."
        )
    for name, tree in {"An outcome": trials.outcome, "A response": trials.response}.items():
        if not all(np.isfinite(leaf[trials.teach]).all() for leaf in jax.tree.leaves(tree)):
            raise InputError(f"{name} is NaN or infinite. Mark a missed trial with action -1.")


def make_trials(
    observation: PyTree,
    action: PyTree,
    outcome: PyTree = None,
    *,
    participant: ArrayLike | None = None,
    block: ArrayLike | None = None,
    fold: ArrayLike | None = None,
    columns: Mapping[str, ArrayLike] | None = None,
) -> Trials:
    """Checks arrays that have a row for each trial, in order of time, and returns them as `Trials`.

    Args:
        observation: A pytree of what the participant saw.
        action: The index of each action, from 0. A trial with -1 is not scored and does not teach.
            For a model with `log_prob`, this may be a dict or named tuple with the field `action`
            and others, such as a response time.
        outcome: A pytree of what followed each action.
        participant: Labels of any type. By default, there is one participant.
        block: Labels of any type, which may restart for each participant. By default, each
            participant has one block.
        fold: The integer cross-validation fold of each trial.
        columns: Any other columns, by name.
    """
    actions = _parse_actions(get_action(action))
    zeros = np.zeros(len(actions), np.int32)
    participant_codes, participant_labels = factorize_labels(
        zeros if participant is None else participant
    )
    if any(label != label for label in participant_labels):  # Only NaN is unequal to itself.
        raise InputError("participant is missing on some trials. Give each a label.")
    column_arrays, column_labels = _encode_columns(columns or {})
    labels = Labels({"participant": participant_labels, **column_labels})
    block_codes, block_labels = factorize_labels(zeros if block is None else block)
    # The action is stored only once, so that `replace(action=...)` also changes the response.
    observation, outcome, structured_response = jax.tree.map(
        np.asarray,
        (observation, outcome, replace_action(action, None)),
        is_leaf=lambda node: isinstance(node, list),
    )
    trials = Trials(
        observation=observation,
        action=actions,
        outcome=outcome,
        participant=participant_codes,
        block=block_codes,
        fold=_parse_folds(zeros + NO_FOLD if fold is None else fold),
        scored=actions >= 0,
        teach=actions >= 0,
        columns=column_arrays,
        labels=labels,
        structured_response=structured_response,
    )
    check_trials(trials)
    _check_numbers(trials)

    # Blocks with one label are different blocks if they belong to different participants.
    pair_codes = participant_codes.astype(np.int64) * len(block_labels) + block_codes
    block_codes, pairs = factorize_labels(pair_codes)
    labels["block"] = tuple(block_labels[pair % len(block_labels)] for pair in pairs)
    return trials.replace(block=block_codes)


def check_trials(trials: Trials) -> None:
    """Raises `InputError` unless `trials` is a `Trials` with rows, and as many in each array."""
    if not isinstance(trials, Trials):
        raise InputError(f"Expected Trials, as from read_moves, not {type(trials).__name__}.")
    if not len(trials):
        raise InputError("There are no trials: the selection is empty.")
    for name, leaf in flatten_by_name(trials).items():
        if np.shape(leaf)[:1] != (len(trials),):
            raise InputError(f"{name} has shape {np.shape(leaf)}, for {len(trials)} actions.")
