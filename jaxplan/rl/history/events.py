"""Events: the numbers that describe one trial, and that a memory accumulates.

An event is a function of a `Trial`. Its name and its docstring appear in reports. It uses only
operators, so that it applies to NumPy and JAX arrays alike.
"""

from collections.abc import Callable
from typing import Any, NamedTuple


class Trial(NamedTuple):
    """What an event may depend on.

    Attributes:
        reward: The net reward.
        is_repeat: 1 if the choice equals the previous choice in the block, and otherwise 0.
        is_switch: 1 if it differs from that choice. The first choice is neither.
        prediction_error: The reward minus the mean of the earlier rewards for this stimulus and
            option, which is 0 if there are none.
    """

    reward: Any
    is_repeat: Any
    is_switch: Any
    prediction_error: Any


type Event = Callable[[Trial], Any]


def choice(trial: Trial) -> Any:
    """Choices."""
    return 1.0


def reward(trial: Trial) -> Any:
    """Rewards."""
    return trial.reward


def no_reward(trial: Trial) -> Any:
    """Choices without a positive reward."""
    return 1.0 * (trial.reward <= 0)


def loss(trial: Trial) -> Any:
    """Negative rewards."""
    return 1.0 * (trial.reward < 0)


def repeat(trial: Trial) -> Any:
    """Repeated choices."""
    return trial.is_repeat


def switch(trial: Trial) -> Any:
    """Switches."""
    return trial.is_switch


def prediction_error(trial: Trial) -> Any:
    """Prediction errors."""
    return trial.prediction_error


def surprise(trial: Trial) -> Any:
    """Absolute prediction errors."""
    return abs(trial.prediction_error)
