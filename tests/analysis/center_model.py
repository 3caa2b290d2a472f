"""A model of moves with an exact likelihood and one parameter, which is fast to fit."""

import jax.numpy as jnp

import jaxplan


def compute_center_log_probs(params, position, state=None):
    column_distance = jnp.abs(jnp.arange(36) % 9 - 4)
    logits = -params["center_weight"] * column_distance
    return jaxplan.masked_log_softmax(logits, position.board == 0)


CENTER_MODEL = jaxplan.Model(
    spec={"center_weight": jaxplan.Param(0.0, (-5, 5))}, log_probs=compute_center_log_probs
)
