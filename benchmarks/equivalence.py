"""Checks that this checkout gives the same seeded results as another release."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import tyro

_PROGRAM = Path(__file__).with_name("seeded_results.py")
_TOLERANCE = 1e-5


def compute_results(source_directory: Path) -> dict[str, np.ndarray]:
    """Returns the arrays that `seeded_results.py` writes with the package in `source_directory`."""
    environment = os.environ | {"PYTHONPATH": str(source_directory.resolve())}
    with tempfile.TemporaryDirectory() as directory:
        output_path = Path(directory, "results.npz")
        subprocess.run([sys.executable, "-P", _PROGRAM, output_path], env=environment, check=True)
        return dict(np.load(output_path))


def main(baseline: Path) -> None:
    """Prints each result that differs, and fails if a draw differs or a number exceeds rounding.

    Args:
        baseline: A directory with the source of another release, as from `git archive`.
    """
    expected = compute_results(baseline)
    actual = compute_results(_PROGRAM.parents[1])
    differing = [
        name
        for name in expected
        if not np.array_equal(actual[name], expected[name], equal_nan=True)
    ]
    print(f"{len(expected) - len(differing)} of {len(expected)} arrays are identical.")
    for name in differing:
        print(f"{name}: differs by at most {np.nanmax(np.abs(actual[name] - expected[name])):.3g}")
    for name in differing:
        np.testing.assert_allclose(
            actual[name], expected[name], _TOLERANCE, _TOLERANCE, err_msg=name
        )


if __name__ == "__main__":
    tyro.cli(main)
