"""Counter-based random numbers, for kernels in which `jax.random` would be the largest cost."""

import functools
import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float32, Integer, UInt32

_MANTISSA_BITS = 24


def _hash_bits[Bits: (Array, np.ndarray)](bits: Bits) -> Bits:
    """Returns a 32-bit hash, with the constants from Wellons's search for low-bias hashes."""
    # An xor-shift mixes high bits into low bits, and an odd multiplier does the reverse.
    bits = (bits ^ (bits >> 16)) * np.uint32(0x21F0AAAD)
    bits = (bits ^ (bits >> 15)) * np.uint32(0x735A2D97)
    return bits ^ (bits >> 15)


def generate_bits(
    seed: UInt32[Array, " 2"], counter: Integer[ArrayLike, " *batch"]
) -> UInt32[Array, " *batch"]:
    """Returns random bits that depend only on `seed` and `counter`."""
    return _hash_bits(_hash_bits(seed[0] + jnp.asarray(counter).astype(jnp.uint32)) ^ seed[1])


def generate_bits_on_host(
    seed: UInt32[np.ndarray, " 2"], counter: Integer[np.ndarray, " *batch"]
) -> UInt32[np.ndarray, " *batch"]:
    """Returns the result of `generate_bits` with NumPy, which compiles nothing for a new shape."""
    return _hash_bits(_hash_bits(seed[0] + counter.astype(np.uint32)) ^ seed[1])


def bits_to_uniform(random_bits: UInt32[Array, " *batch"]) -> Float32[Array, " *batch"]:
    """Returns uniform numbers in [0, 1)."""
    # The top 24 bits fit a float32 exactly. They convert as signed integers, which has a SIMD form.
    top_bits = (random_bits >> (32 - _MANTISSA_BITS)).astype(jnp.int32)
    return top_bits.astype(jnp.float32) * np.float32(2.0**-_MANTISSA_BITS)


def _fit_quantile_polynomial() -> Float32[np.ndarray, " coefficients"]:
    """Fits z / u as a polynomial in sqrt(1 - log(1 - u^2)), where u = 2 Phi(z) - 1."""
    z = np.linspace(1e-3, 5.5, 200)
    u = np.array([math.erf(x / math.sqrt(2)) for x in z])
    return np.polyfit(np.sqrt(1 - np.log1p(-u * u)), z / u, 8).astype(np.float32)


_QUANTILE_COEFFICIENTS = _fit_quantile_polynomial()


def _bits_to_symmetric_uniform(random_bits: UInt32[Array, " *batch"]) -> Float32[Array, " *batch"]:
    """Returns uniform numbers that are symmetric around 0, and strictly between -1 and 1."""
    return 2 * bits_to_uniform(random_bits) - np.float32(1 - 2.0**-_MANTISSA_BITS)


def compute_quantile_argument(random_bits: UInt32[Array, " *batch"]) -> Float32[Array, " *batch"]:
    """Returns the argument of the quantile polynomial, the first stage of `bits_to_normal`."""
    u = _bits_to_symmetric_uniform(random_bits)
    float_bits = lax.bitcast_convert_type((1 - u) * (1 + u), jnp.uint32)
    # Every float from 2**-31 to 1 starts with the bits 0011, so setting them changes nothing. It
    # lets the compiler drop the logarithm's cases for zero, negative and non-finite numbers.
    float_bits = float_bits & np.uint32(0x3FFFFFFF) | np.uint32(0x30000000)
    return jnp.sqrt(1 - jnp.log(lax.bitcast_convert_type(float_bits, jnp.float32)))


def evaluate_quantile(
    random_bits: UInt32[Array, " *batch"], argument: Float32[Array, " *batch"]
) -> Float32[Array, " *batch"]:
    """Returns the normal numbers from their `argument`, the second stage of `bits_to_normal`."""
    # Horner's method.
    ratio = functools.reduce(lambda total, term: total * argument + term, _QUANTILE_COEFFICIENTS)
    return _bits_to_symmetric_uniform(random_bits) * ratio


def bits_to_normal(random_bits: UInt32[Array, " *batch"]) -> Float32[Array, " *batch"]:
    """Returns standard normal numbers, at a lower cost than `erf_inv`."""
    return evaluate_quantile(random_bits, compute_quantile_argument(random_bits))


def generate_normals(
    seed: UInt32[Array, " 2"], counters: Integer[ArrayLike, " *batch"]
) -> Float32[Array, " *batch"]:
    """Returns a standard normal number for each of `counters`."""
    return bits_to_normal(generate_bits(seed, counters))
