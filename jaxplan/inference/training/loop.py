"""Training a network by minibatches, with validation, early stopping and checkpoints."""

import dataclasses
import time
from os import PathLike
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
lazy import optax
lazy import pandas as pd
lazy from tqdm import tqdm

from jaxplan.core.binding import bind_params, prepare_trials
from jaxplan.core.components import ActionTable, Learning, Params, Training
from jaxplan.core.errors import InputError
from jaxplan.core.model import Model, check_is_model
from jaxplan.core.streams import TrialStream
from jaxplan.core.trials import Trials
from jaxplan.inference.likelihood.scoring import log_probs
from jaxplan.inference.splits import split_games
from jaxplan.inference.training import checkpoints, steps
from jaxplan.inference.training.checkpoints import Checkpoint, History
from jaxplan.inference.training.resource_estimates import check_memory, is_too_small_for_accelerator
from jaxplan.inference.training.windows import Windows, extract_examples
from jaxplan.runtime.devices import has_accelerator, prefer_cpu
from jaxplan.runtime.manifest import Manifest, check_manifest, make_manifest
from jaxplan.runtime.prng import KeyStream, derive_stream_key

# More trials would add to the cost of each validation, and little to its precision.
MAX_VALIDATION_TRIALS = 2**17
_MAX_VALIDATION_FRACTION = 0.1
_HISTORY_COLUMNS = ["epoch", "train_loss", "validation_nll", "step_scale", "seconds"]


@dataclasses.dataclass(frozen=True)
class Trained:
    """A trained network.

    Attributes:
        params: The weights with the lowest NLL on the validation trials.
        history: A row for each validation: the `epoch`, the `train_loss` under dropout, the
            `validation_nll`, the `step_scale`, which is below 1 after a reduction of the learning
            rate, and the `seconds` since the previous row.
        model: The network. It is `None` for a user-defined network that `load_trained` read.
    """

    params: Params = dataclasses.field(repr=False)
    history: pd.DataFrame
    model: Any = dataclasses.field(default=None, repr=False)

    @property
    def table(self) -> pd.DataFrame:
        """The row of `history` at which `params` were recorded."""
        return self.history.nsmallest(1, "validation_nll")


def make_trained(params: Params, history: History, model: Model | None) -> Trained:
    """Returns the result of training, from a `history` in its stored form."""
    return Trained(params, pd.DataFrame(history, columns=_HISTORY_COLUMNS), model)


class _PlateauSchedule:
    """The factor on the optimizer's updates, which is divided by 10 after each plateau."""

    def __init__(self, patience: int | None, history: History) -> None:
        self.scale = 1.0
        self._update = None
        if patience:
            # Any improvement counts, but Optax requires a positive tolerance.
            transform = optax.contrib.reduce_on_plateau(0.1, patience, rtol=0, atol=1e-30)
            self._state = transform.init(np.zeros((), np.float32))
            self._update = jax.jit(transform.update)
        for row in history:
            self.add_validation(row)

    def add_validation(self, row: dict[str, float]) -> None:
        """Updates `scale` with a row of the history, if that is the end of an epoch."""
        if self._update and row["epoch"] % 1 == 0:
            _, self._state = self._update((), self._state, value=row["validation_nll"])
            # This removes the float32 rounding error from a power of 10.
            self.scale = float(f"{float(self._state.scale):.0e}")


def _should_stop(history: History, training: Training) -> bool:
    epoch = history[-1]["epoch"]
    best_epoch = min(history, key=lambda row: row["validation_nll"])["epoch"]
    return epoch >= training.epochs or epoch - best_epoch >= (training.give_up_after or np.inf)


class _Run(NamedTuple):
    """What identifies a run, how it is trained, and the checkpoint from which it resumes."""

    manifest: Manifest
    training: Training
    checkpoint: Checkpoint | None


def _resume_run(directory: str | PathLike[str], manifest: Manifest, training: Training) -> _Run:
    """Returns the run in `directory`, or raises `InputError` if that differs from `manifest`."""
    checkpoint = checkpoints.load_checkpoint(directory, training.migrate_settings)
    if checkpoint is None:
        return _Run(manifest, training, None)
    stored = checkpoint.manifest
    if "chosen" in manifest and "chosen" not in stored:
        # "chosen" lists the settings that have defaults. Format 1 had others, which stay in force.
        names = {"batch_size", "epochs"} & set(manifest.pop("chosen"))
        stored_defaults = {name: stored[name] for name in names}
        manifest |= stored_defaults
        training = training._replace(**stored_defaults, give_up_after=None)
    if checkpoint.state_leaves is None:  # The window size does not matter to a finished run.
        manifest["windows"] = stored["windows"]
    check_manifest({name: stored.get(name) for name in manifest}, manifest, directory)
    return _Run(manifest, training, checkpoint)


def _split_validation(trials: Any, validation: Any, key: Array) -> tuple[Any, Trials]:
    """Returns the training trials, and the validation trials in memory."""
    if validation is None:
        if isinstance(trials, Trials) and len(np.unique(trials.block)) == 1:
            raise InputError(
                "A network needs two games or blocks, to validate on one. "
                "Fit one network to all participants."
            )
        fraction = min(_MAX_VALIDATION_FRACTION, MAX_VALIDATION_TRIALS / max(len(trials), 1))
        trials, validation = split_games(trials, key=key, shares=(1 - fraction, fraction))
    if isinstance(validation, TrialStream):
        validation = validation.load(MAX_VALIDATION_TRIALS)
    return trials, validation


def _check_data(model: Model, params: Params, trials: Trials | TrialStream) -> None:
    """Raises `InputError` if `model` rejects `trials` or, for a stream, its largest chunk."""
    if isinstance(trials, TrialStream):
        trials = trials.read(int(trials.sizes.argmax()))
    trials = prepare_trials(model, trials)
    bind_params(model, params, len(trials), trials.observation)
    if not trials.scored.any():
        raise InputError("Training and validation both need scored trials.")
    if model.supports(Learning) and model.supports(ActionTable):
        # This raises an error if the largest action is beyond the model's.
        log_probs(model, params, trials[[trials.action.argmax()]])


def train(
    model: Model,
    trials: Trials | TrialStream,
    validation: Trials | TrialStream | None = None,
    *,
    key: Array,
    checkpoint: str | PathLike[str] | None = None,
    save_every: float = 20.0,
    progress: bool | str = False,
) -> Trained:
    """Trains a network by its recipe, and keeps the weights that are best on `validation`.

    Each batch is sharded over the devices. Under `jax.distributed` it is sharded over all
    processes, each of which must make this same call.

    Args:
        model: A network, such as `nets.line_net()`.
        trials: The training data. Only the scored trials are used.
        validation: Other games or blocks, as from `split_games`. By default, some of `trials` are
            set aside.
        key: A JAX key, for the initial weights, the order of the trials and dropout.
        checkpoint: A directory in which to save the run. If it holds this run, training resumes and
            reaches the weights of an uninterrupted run. If it holds another run, that is an error.
        save_every: The minimum number of seconds between saves, which follow a validation.
        progress: Whether to show a progress bar on standard error, or the title of that bar.
    """
    check_is_model(model)
    if not model.supports(Training):
        raise InputError("train is for networks, and this model has no `training`.")
    if not isinstance(trials, Trials | TrialStream):
        raise InputError(f"Expected Trials or a TrialStream, not {type(trials).__name__}.")
    trials, validation = _split_validation(trials, validation, key)
    with prefer_cpu(has_accelerator() and is_too_small_for_accelerator(model, max(len(trials), 1))):
        return _run_training(model, trials, validation, key, checkpoint, save_every, progress)


def _run_training(
    model: Model,
    trials: Trials | TrialStream,
    validation: Trials,
    key: Array,
    checkpoint: str | PathLike[str] | None,
    save_every: float,
    progress: bool | str,
) -> Trained:
    """Implements `train` on the current platform, for validated arguments."""
    init_key, epoch_key = jax.random.split(derive_stream_key(key, KeyStream.TRAIN))
    check_memory(model, max(len(trials), 1))
    params = model.init(init_key)
    _check_data(model, params, trials)
    _check_data(model, params, validation)

    windows = Windows(model, trials, epoch_key)
    run = _Run({}, steps.resolve_training(model, windows.count * windows.size), None)
    if checkpoint is not None:
        settings = {
            **run.training.settings,
            "key": init_key,
            "windows": windows.count,
            "data": trials.fingerprint(),
            "validation data": validation.fingerprint(),
        }
        run = _resume_run(checkpoint, make_manifest(settings), run.training)
    best_params = run.checkpoint.best_params if run.checkpoint else None
    history = run.checkpoint.history if run.checkpoint else []
    if run.checkpoint and run.checkpoint.state_leaves is None:
        return make_trained(best_params, history, model)

    window_count = windows.count * run.training.epochs
    batch_size = min(run.training.batch_size, windows.size)
    step_count = window_count * (windows.size // batch_size)
    config = steps.build_step_config(model, run.training, batch_size, step_count)
    state = steps.TrainState(params, steps.init_optimizer_state(config, params, step_count))
    if run.checkpoint and run.checkpoint.state_leaves:
        state = jax.tree.unflatten(jax.tree.structure(state), run.checkpoint.state_leaves)
    state = steps.replicate_tree(config.mesh, state)
    validation_chunks = list(steps.iterate_chunks(config, extract_examples(model, validation)))
    del params  # `state` has a copy, and a large network has no memory to spare.

    schedule = _PlateauSchedule(run.training.patience, history)
    title = progress if isinstance(progress, str) else "training"
    is_hidden = not progress or jax.process_index() > 0
    start_time = last_save_time = time.monotonic()
    with tqdm(desc=title, total=window_count, initial=len(history), disable=is_hidden) as bar:
        for window in windows.iterate_range(len(history), window_count):
            window_number = len(history) + 1
            window_key = jax.random.fold_in(epoch_key, window_number)
            state, loss = steps.train_on_window(
                config, state, window_key, window, step_count, schedule.scale
            )
            nll = steps.compute_mean_nll(config, state.params, validation_chunks)
            epoch = window_number / windows.count
            if not np.isfinite(loss + nll):
                raise InputError(f"Training diverged in epoch {epoch:g}. Lower the learning rate.")
            if all(nll < row["validation_nll"] for row in history):
                best_params = jax.tree.map(np.array, state.params)
            history.append(
                {
                    "epoch": int(epoch) if epoch.is_integer() else epoch,
                    "train_loss": loss,
                    "validation_nll": nll,
                    "step_scale": schedule.scale,
                    "seconds": time.monotonic() - start_time,
                }
            )
            schedule.add_validation(history[-1])
            bar.set_postfix(validation_nll=f"{nll:.3f}", refresh=False)
            bar.update()

            is_finished = _should_stop(history, run.training)
            should_save = is_finished or time.monotonic() - last_save_time >= save_every
            if checkpoint is not None and steps.broadcast_flag(should_save):
                state_leaves = None if is_finished else jax.tree.leaves(state)
                contents = Checkpoint(run.manifest, history, best_params, state_leaves)
                checkpoints.save_checkpoint(checkpoint, window_number, contents)
                last_save_time = time.monotonic()
            if is_finished:
                break
            start_time = time.monotonic()
    return make_trained(best_params, history, model)
