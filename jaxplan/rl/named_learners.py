"""Building learners from names such as `q+sign+stickiness`, with sizes taken from the trials.

A name is a learning rule, followed by any number of components that each start with `+`.
"""

import math
from typing import Any

from jaxplan.core.combinators.mixtures import lapse
from jaxplan.core.errors import InputError
from jaxplan.core.model import Model
from jaxplan.core.signals import Cue, Feedback
from jaxplan.core.trials import TASK, Trials
from jaxplan.rl import choice_rules
from jaxplan.rl.bayesian_rules import kalman_filter
from jaxplan.rl.delta_rules import delta_rule, reward_and_punishment
from jaxplan.rl.learners import learner
from jaxplan.rl.paradigms.interface import build_task_model, get_trial_paradigm, split_model_name
from jaxplan.rl.parts import Choice, Rule, TimedChoice
from jaxplan.rl.response_times import get_timeout, make_diffusion_choice
from jaxplan.rl.reversal_rules import make_experience_rule, make_fictive_rule

# The components that apply to only one learning rule.
_COMPONENTS_BY_RULE = {
    "q": ("sign", "dimension", "forgetting", "product", "mean"),
    "dual": ("forgetting", "fictive"),
    "kalman": (),
    "fictive": ("sign",),
    "ewa": (),
}
_BONUS_FACTORIES = {
    "stickiness": choice_rules.stickiness,
    "habit": choice_rules.habit,
    "curiosity": choice_rules.curiosity,
    "thompson": choice_rules.thompson,
}
_COMMON_COMPONENTS = ("probit", "diffusion", "outliers", "bias", *_BONUS_FACTORIES, "lapse")


def get_default_learner_name(trials: Trials) -> str:
    """Returns the name of the simplest learner that uses all outcomes of `trials`."""
    if TASK in trials.labels:
        return next(iter(get_trial_paradigm(trials).parts_by_model))
    return "dual" if isinstance(trials.outcome, Feedback) else "q"


def list_common_learner_names(trials: Trials) -> tuple[str, ...]:
    """Returns the default learner for `trials`, and its common variants with one component."""
    if TASK in trials.labels:
        return tuple(get_trial_paradigm(trials).report_models)
    rule_name = get_default_learner_name(trials)
    components = ["stickiness", "bias"]
    if rule_name == "q":
        components += ["sign", "forgetting"]
    return rule_name, *(f"{rule_name}+{component}" for component in components)


def _count_stimulus_levels(trials: Trials) -> dict[str, int]:
    """Returns the number of levels of each stimulus column of `trials`."""
    return {name: len(levels) for name, levels in trials.stimuli.items()}


def count_states(trials: Trials) -> int:
    """Returns the number of combinations of the stimulus levels of `trials`."""
    return math.prod(_count_stimulus_levels(trials).values())


def _build_delta_rule(components: list[str], trials: Trials, initial_value: float) -> Rule:
    """Returns the learning rule `q`, with those of `components` that apply to it."""
    level_counts = _count_stimulus_levels(trials)
    combine_modes: list[Any] = [name for name in components if name in ("product", "mean")]
    uses_features = bool(combine_modes) or "dimension" in components
    if uses_features and not (len(combine_modes) == 1 and len(level_counts) > 1):
        raise InputError(
            "Feature values need two or more stimulus columns, and either +product or +mean."
        )
    if combine_modes == ["product"] and not initial_value:
        raise InputError("+product multiplies feature values, so --initial-value must not be 0.")
    return delta_rule(
        len(trials.options),
        level_counts if combine_modes else count_states(trials),
        initial_value,
        rates=[name for name in components if name in ("sign", "dimension")],
        combine=combine_modes[0] if combine_modes else "product",
        forgetting="forgetting" in components,
    )


def _build_learning_rule(
    rule_name: str, components: list[str], trials: Trials, initial_value: float
) -> Rule:
    """Returns the learning rule `rule_name`, sized for the options and stimuli of `trials`."""
    option_count = len(trials.options)
    if rule_name == "kalman":
        return kalman_filter(option_count, count_states(trials), prior_mean=initial_value)
    if rule_name == "fictive":
        rates = "sign" if "sign" in components else None
        return make_fictive_rule(
            option_count, count_states(trials), rates=rates, midpoint=initial_value
        )
    if rule_name in ("dual", "ewa") and initial_value:
        raise InputError(
            f"The values of {rule_name} start at 0, so omit --initial-value {initial_value:g}."
        )
    if rule_name == "ewa":
        return make_experience_rule(option_count, count_states(trials))
    if rule_name == "dual":
        flags = dict.fromkeys({"forgetting", "fictive"}.intersection(components), True)
        return reward_and_punishment(option_count, count_states(trials), **flags)
    return _build_delta_rule(components, trials, initial_value)


def _build_choice_rule(components: list[str], trials: Trials) -> Choice | TimedChoice:
    """Returns a softmax, probit or diffusion choice rule with the bonuses among `components`."""
    bonuses = [choice_rules.bias(len(trials.options))] if "bias" in components else []
    bonuses += [make_bonus() for name, make_bonus in _BONUS_FACTORIES.items() if name in components]
    if "diffusion" in components:
        if "probit" in components:
            raise InputError("+diffusion and +probit are both choice rules. Use one of them.")
        timeout = get_timeout(trials) if "outliers" in components else None
        return make_diffusion_choice(*bonuses, timeout=timeout)
    if "outliers" in components:
        raise InputError("+outliers needs +diffusion.")
    if "probit" in components:
        return choice_rules.probit(*bonuses, pairs=trials.observation.offered is not None)
    return choice_rules.softmax(*bonuses)


def _is_task_model(name: str, trials: Trials) -> bool:
    """Returns whether `name` must be one of the models of the standard task of `trials`."""
    if TASK not in trials.labels:
        return False
    is_general_name = split_model_name(name)[0] in _COMPONENTS_BY_RULE
    return not (is_general_name and isinstance(trials.observation, Cue))


def build_named_learner(name: str, trials: Trials, initial_value: float | None = None) -> Model:
    """Returns the model that `name` describes, as in `jaxplan fit --model`.

    Args:
        name: A learning rule or a task's model, with its components joined by `+`.
        trials: The trials, which give the numbers of options and stimuli.
        initial_value: The value of each option at the start of a block, or `None` for the default.
    """
    if _is_task_model(name, trials):
        return build_task_model(name, trials, initial_value=initial_value)
    option_count = len(trials.options)
    if option_count < 2:
        raise InputError(
            f"A learner needs two or more options, not {option_count}. List them with --options."
        )
    rule_name, *components = name.split("+")
    if rule_name not in _COMPONENTS_BY_RULE:
        raise InputError(
            f"A learner's name must start with {', '.join(_COMPONENTS_BY_RULE)}, not '{name}'."
        )
    valid_components = [*_COMPONENTS_BY_RULE[rule_name], *_COMMON_COMPONENTS]
    for component in components:
        if component not in valid_components:
            raise InputError(
                f"{rule_name} has no part '{component}', only: {', '.join(valid_components)}."
            )
    learning_rule = _build_learning_rule(rule_name, components, trials, initial_value or 0)
    model = learner(learning_rule, _build_choice_rule(components, trials))
    return lapse(model) if "lapse" in components else model
