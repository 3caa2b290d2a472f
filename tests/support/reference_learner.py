"""A float64 Q-learner in plain Python, which shares no code with jaxplan."""

import collections
import math

import numpy as np

import jaxplan
from jaxplan import rl


def compute_reference_nll(rows, alpha=0.3, beta=3.0):
    """Returns the summed NLL of `rows`, each `(context, offered options, chosen option, reward)`.

    Every context, such as a block or a stimulus, has separate values that start at 0.
    """
    values = collections.defaultdict(float)
    total_nll = 0.0
    for context, offered, chosen, reward in rows:
        logits = {option: beta * values[context, option] for option in offered}
        # Subtracting the maximum prevents overflow with large rewards.
        max_logit = max(logits.values())
        normalizer = sum(math.exp(logit - max_logit) for logit in logits.values())
        total_nll += math.log(normalizer) + (max_logit - logits[chosen])
        values[context, chosen] += alpha * (reward - values[context, chosen])
    return total_nll


def compute_nll(trials, alpha=0.3, beta=3.0):
    """Returns jaxplan's summed NLL of `trials`, for a Q-learner with their options and stimuli."""
    state_count = math.prod(map(len, trials.stimuli.values()))
    model = rl.q_learning(len(trials.options), state_count)
    likelihood = jaxplan.log_likelihood(model, {"alpha": alpha, "beta": beta}, trials)
    return -np.asarray(likelihood.value, float)[trials.scored].sum()
