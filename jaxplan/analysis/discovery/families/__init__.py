"""What `discover` needs to know about moves and about learning tasks."""

from jaxplan.analysis.discovery.families.choices import ChoiceFamily
from jaxplan.analysis.discovery.families.interface import Family, Grammar
from jaxplan.analysis.discovery.families.moves import MoveFamily
from jaxplan.board import Position
from jaxplan.core.model import Model, check_is_model
from jaxplan.core.trials import Trials, check_trials


def select_family(model: Model, trials: Trials) -> Family:
    """Returns the family of `trials`, or raises `InputError` if it cannot extend `model`."""
    check_is_model(model)
    check_trials(trials)
    if isinstance(trials.observation, Position):
        return MoveFamily(model)
    return ChoiceFamily(model, trials)


def build_grammar(model: Model, trials: Trials) -> Grammar:
    """Returns the default grammar of `discover`, to which you can add your own factors.

    Args:
        model: The baseline.
        trials: The moves or choices.
    """
    return select_family(model, trials).build_grammar()
