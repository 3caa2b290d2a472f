"""Models that learn from reward, trial by trial, and tasks to run them in."""

from jaxplan.core.signals import Cue, Feedback, FullFeedback
from jaxplan.rl import history
from jaxplan.rl.approach_avoid_study import STUDY_MODELS, approach_avoid, approach_avoid_model
from jaxplan.rl.bayesian_rules import bayesian_rule, kalman_filter
from jaxplan.rl.choice_rules import bias, curiosity, habit, probit, softmax, stickiness, thompson
from jaxplan.rl.delta_rules import delta_rule, reward_and_punishment
from jaxplan.rl.learners import learner, q_learning
from jaxplan.rl.named_learners import build_named_learner
from jaxplan.rl.paradigms.interface import (
    build_design,
    build_task_model,
    sample_design,
    tabulate_task,
)
from jaxplan.rl.parts import Belief, Bonus, Choice, OfferedPair, Rule, TimedChoice
from jaxplan.rl.response_times import make_diffusion_choice
from jaxplan.rl.reversal_rules import make_experience_rule, make_fictive_rule
from jaxplan.rl.tasks import bandit, drifting_bandit, reversing_bandit

__all__ = [
    "STUDY_MODELS",
    "Belief",
    "Bonus",
    "Choice",
    "Cue",
    "Feedback",
    "FullFeedback",
    "OfferedPair",
    "Rule",
    "TimedChoice",
    "approach_avoid",
    "approach_avoid_model",
    "bandit",
    "bayesian_rule",
    "bias",
    "build_design",
    "build_named_learner",
    "build_task_model",
    "curiosity",
    "delta_rule",
    "drifting_bandit",
    "habit",
    "history",
    "kalman_filter",
    "learner",
    "make_diffusion_choice",
    "make_experience_rule",
    "make_fictive_rule",
    "probit",
    "q_learning",
    "reversing_bandit",
    "reward_and_punishment",
    "sample_design",
    "softmax",
    "stickiness",
    "tabulate_task",
    "thompson",
]
