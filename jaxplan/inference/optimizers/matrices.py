"""Functions of symmetric matrices, computed from their eigendecompositions."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float


def map_eigenvalues(
    function: Callable[[np.ndarray], np.ndarray], matrices: Float[np.ndarray, "*batch size size"]
) -> Float[np.ndarray, "*batch size size"]:
    """Returns symmetric `matrices` with `function` applied to their eigenvalues."""
    eigenvalues, eigenvectors = np.linalg.eigh(matrices)
    return eigenvectors * function(eigenvalues)[..., None, :] @ eigenvectors.mT


def compute_matrix_power(
    matrices: Float[np.ndarray, "*batch size size"], power: float
) -> Float[np.ndarray, "*batch size size"]:
    """Returns a power of symmetric `matrices`, whose eigenvalues are first clipped to above 0."""
    tiny = np.finfo(float).tiny
    return map_eigenvalues(lambda eigenvalues: np.maximum(eigenvalues, tiny) ** power, matrices)
