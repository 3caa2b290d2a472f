"""The options that submit a command's work to Slurm."""

import dataclasses
from pathlib import Path
from typing import Any

from jaxplan.core.errors import InputError
from jaxplan.runtime import executors


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClusterOptions:
    """Options for a command that can run on a cluster."""

    slurm: bool = False
    """Submit the work to Slurm as job arrays, and wait for them. The results equal a local run's.
    """
    slurm_options: dict[str, str] = dataclasses.field(default_factory=dict)
    """The Slurm options of each job, as in --slurm-options partition long time 600 cpus_per_task 4
    mem 16G."""

    def create_executor(self, output_directory: Path) -> Any:
        """Returns a Slurm executor, or `None` without `--slurm`.

        Args:
            output_directory: The directory of the results. The jobs' scripts and logs are written
                to its subdirectory `slurm`.

        Raises:
            InputError: If `--slurm-options` is set without `--slurm`, or Slurm is unavailable.
        """
        if not self.slurm:
            if self.slurm_options:
                raise InputError("--slurm-options needs --slurm.")
            return None
        job_options = {
            name.replace("-", "_"): int(value) if value.isdecimal() else value
            for name, value in self.slurm_options.items()
        }
        return executors.slurm(output_directory / "slurm", **job_options)
