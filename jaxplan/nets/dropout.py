"""Dropout masks from counter-based noise, which is cheaper than JAX's default generator."""

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, UInt32

from jaxplan.runtime import noise


def sample_dropout_mask(
    seed: UInt32[Array, " 2"], unit_count: int, dropout_rate: float
) -> Bool[Array, " units"]:
    """Returns a mask over `unit_count` units, each `False` with probability `dropout_rate`."""
    random_bits = noise.generate_bits(seed, jnp.arange(unit_count))
    return noise.bits_to_uniform(random_bits) >= dropout_rate
