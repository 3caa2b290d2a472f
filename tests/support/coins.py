"""Models of a biased coin, whose fits are known in closed form."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import expit

import jaxplan
from jaxplan import Param, rl


def compute_coin_log_probs(logit):
    """Returns the log probabilities of tails and heads, where `logit` is the log odds of heads."""
    return jax.nn.log_softmax(jnp.stack([0 * logit, logit]))


COIN = jaxplan.Model(
    spec={"bias": Param(0.0, (-5, 5), (-2, 2))},
    log_probs=lambda params, cue, state=None: compute_coin_log_probs(params["bias"]),
)
SIMULATED_COIN = jaxplan.Model(spec=COIN.spec, sample=lambda *args: COIN.sample(*args))


def make_tosses(biases, count, seed=0, **columns):
    """Returns `count` tosses for each participant, in blocks of ten.

    `biases` has an entry for each participant, which is one logit or a logit for each toss.
    """
    participant_count = len(biases)
    logits = np.reshape(biases, (participant_count, -1))
    logits = np.broadcast_to(logits, (participant_count, count)).ravel()
    participant_index, toss_index = np.divmod(np.arange(len(logits)), count)
    is_heads = np.random.default_rng(seed).random(len(logits)) < expit(logits)
    return jaxplan.make_trials(
        rl.Cue(np.zeros_like(participant_index)),
        is_heads.astype(int),
        participant=[f"p{index}" for index in participant_index],
        block=toss_index // 10,
        columns=columns,
    )


def compute_heads_fractions(trials):
    """Returns the fraction of heads for each participant."""
    return np.bincount(trials.participant, trials.action) / np.bincount(trials.participant)
