"""Features of a learner's history, from which `discover` builds its candidates."""

from jaxplan.rl.history.events import (
    Trial,
    choice,
    loss,
    no_reward,
    prediction_error,
    repeat,
    reward,
    surprise,
    switch,
)
from jaxplan.rl.history.factors import (
    Absence,
    AtLastChoice,
    Average,
    Count,
    HistoryFactor,
    Lag,
    Memory,
    Option,
    Streak,
    Total,
    Trace,
)
from jaxplan.rl.history.terms import add_terms

__all__ = [
    "Absence",
    "AtLastChoice",
    "Average",
    "Count",
    "HistoryFactor",
    "Lag",
    "Memory",
    "Option",
    "Streak",
    "Total",
    "Trace",
    "Trial",
    "add_terms",
    "choice",
    "loss",
    "no_reward",
    "prediction_error",
    "repeat",
    "reward",
    "surprise",
    "switch",
]
