"""Fits a table of choices with cpm-toolbox, in the peer's Python, for `benchmarks.learners`.

Prints, as JSON, the seconds that fitting all participants takes after Numba has compiled, and each
participant's summed NLL.
"""

import json
import sys
import time

import pandas as pd
from cpm.applications.reinforcement_learning import RLRW
from cpm.optimisation import FminBound, minimise


def main(path: str, start_count: int) -> None:
    """Fits `alpha` in [0, 1] and `beta` in [0, 50] to each participant in the file `path`."""
    rows = pd.read_csv(path)
    data = pd.DataFrame({"ppt": rows["participant"], "arm_1": 1, "arm_2": 2})
    data = data.assign(reward_1=rows["reward"], reward_2=rows["reward"])
    data = data.assign(response=rows["choice"], observed=rows["choice"])
    # The initial value, lower bound and upper bound of alpha and of beta.
    parameter_settings = [[0.3, 0, 1], [2, 0, 50]]
    model = RLRW(data=data[data["ppt"] == 0], dimensions=2, parameters_settings=parameter_settings)
    model.run()  # Triggers compilation.
    start_time = time.perf_counter()
    fit = FminBound(
        model=model,
        data=data.groupby("ppt"),
        minimisation=minimise.LogLikelihood.bernoulli,
        number_of_starts=start_count,
        approx_grad=True,
        hessian="finite_differences",  # The faster of its Hessian methods.
    )
    fit.optimise(display=False)
    print(json.dumps([time.perf_counter() - start_time, fit.export()["fun"].tolist()]))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
