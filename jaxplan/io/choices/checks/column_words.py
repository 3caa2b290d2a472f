"""The words in column names that indicate what an unused column holds."""

from jaxplan.io.tables.values import split_words

SIDE_WORDS = {
    *("left", "right", "l", "r", "top", "bottom", "middle", "center", "centre", "up", "down"),
    *("upper", "lower", "first", "second"),
}
OPTION_WORDS = {"option", "opt", "arm", "stim", "stimulus", "image", "img", "symbol", "deck"}
STIMULUS_WORDS = {
    *("stim", "stimulus", "stimuli", "cue", "pair", "image", "img", "picture", "pic", "symbol"),
    *("fractal", "context", "offered", "options"),
}
CONDITION_WORDS = {"type", "cond", "condition", "set", "category", "valence", "state", "shape"}
# Columns of quantities, and columns that are only known after the choice.
MEASUREMENT_WORDS = {
    *("reward", "rewards", "rew", "rews", "outcome", "feedback", "fb", "win", "won", "loss"),
    *("gain", "points", "score", "payoff", "pay", "amount", "magnitude", "mag", "value", "ev"),
    *("p", "prob", "probability", "mu", "mean", "q", "pe", "rpe", "rt", "time", "onset"),
    *("duration", "started", "stopped", "jitter", "iti", "isi", "delay", "x", "y"),
    *("confidence", "rating", "acc", "accuracy", "corr", "success", "error", "optimal"),
    *("switch", "switched", "explore", "stay", "repeat"),
    *("prev", "previous", "last", "next", "count"),
}
RESPONSE_WORDS = {"chosen", "unchosen", "choice", "response", "resp", "key", "keys", "correct"}
POSITION_WORDS = {"side", "position", "pos", "location", "loc", "order"}
# Counters that restart at an event within a block, such as the trials since a reversal.
EVENT_COUNTER_WORDS = {"since", "reversal", "rev", "streak", "consecutive", "until"}
TRIAL_COUNTER_WORDS = {"trial", "trials", "t", "this", "iter", "iteration"}


def get_words(column_name: str) -> set[str]:
    """Returns the set of lowercase words and numbers in `column_name`."""
    return set(split_words(column_name))
