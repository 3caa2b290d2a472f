"""Gauss-Hermite quadrature, for expectations under normal distributions."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float


class Quadrature(NamedTuple):
    """A rule by which the mean of `f(x)` is the average of `f(points)` with these `weights`."""

    points: Float[np.ndarray, " nodes *batch"]
    weights: Float[np.ndarray, " nodes"]


def build_normal_quadrature(
    mean: Float[np.ndarray, " *batch"], std: Float[np.ndarray, " *batch"], order: int
) -> Quadrature:
    """Returns the rule with `order` nodes for elementwise functions of normal variables."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(order)
    return Quadrature(mean + np.multiply.outer(nodes, std), weights)
