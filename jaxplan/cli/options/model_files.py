"""Loading a model from a user's Python file, for `--model FILE.py` or `--model FILE.py:NAME`."""

import hashlib
import re
import runpy
from pathlib import Path
from typing import NamedTuple

from jaxplan.core.errors import InputError, as_path
from jaxplan.core.model import Model
from jaxplan.core.trials import Trials

_DEFAULT_NAMES = ("model", "build_model")


class ModelFile(NamedTuple):
    """A Python file, and the name of a model in it or `None` for the default."""

    path: Path
    attribute: str | None

    @property
    def model_name(self) -> str:
        """The name of the model in tables, and of its output directory."""
        return self.attribute or self.path.stem

    def _check_exists(self) -> None:
        if not self.path.is_file():
            raise InputError(f"There is no file {self.path}.")

    def compute_hash(self) -> str:
        """Returns the SHA-256 hash of the file, so that a run does not resume after an edit."""
        self._check_exists()
        return hashlib.sha256(self.path.read_bytes()).hexdigest()

    def load_model(self, trials: Trials) -> Model:
        """Runs the file, and returns its model or the result of its function of `trials`."""
        self._check_exists()
        namespace = runpy.run_path(str(self.path))
        names = [self.attribute] if self.attribute else _DEFAULT_NAMES
        defined_names = [name for name in names if name in namespace]
        if not defined_names:
            raise InputError(
                f"{self.path} does not define {' or '.join(names)}. It must be a jaxplan.Model, or "
                "a function from the trials to one."
            )
        value = namespace[defined_names[0]]
        model = value(trials) if callable(value) else value
        if not isinstance(model, Model):
            raise InputError(
                f"{defined_names[0]} in {self.path} must give a jaxplan.Model, not "
                f"{type(model).__name__}."
            )
        return model


def parse_model_file(argument: str) -> ModelFile | None:
    """Returns the file that a value of `--model` names, or `None` for a built-in model."""
    match = re.fullmatch(r"(?P<path>.*[^/\\.]\.py)(?::(?P<attribute>\w+))?", argument)
    return ModelFile(as_path(match["path"]), match["attribute"]) if match else None
