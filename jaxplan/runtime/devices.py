"""The devices, cores and memory that are available to this process."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
lazy import psutil

from jaxplan.core.errors import InputError

_SLURM_CPU_VARIABLES = ("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE")
_CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")


def _read_cgroup_quotas() -> Iterator[float]:
    """Yields the CPU quota, in cores, of each cgroup of this process and of their ancestors."""
    if not _CGROUP_MEMBERSHIP.exists():
        return
    for line in _CGROUP_MEMBERSHIP.read_text().splitlines():
        _, controllers, group_name = line.split(":", 2)
        if not controllers:  # cgroup v2
            mount = _CGROUP_ROOT
            file_names = ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount = _CGROUP_ROOT / "cpu"
            file_names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        group = Path(group_name.lstrip("/"))
        for ancestor in (group, *group.parents):
            try:
                text = " ".join((mount / ancestor / name).read_text() for name in file_names)
            except OSError:  # A container mounts only its own part of the hierarchy.
                continue
            quota, period = text.split()
            if quota not in ("max", "-1"):
                yield int(quota) / int(period)


def count_usable_cores() -> int:
    """Returns the minimum of the CPU affinity, the Slurm allocation and the cgroup quota."""
    slurm_values = [os.environ.get(name, "") for name in _SLURM_CPU_VARIABLES]
    allocations = [int(value) for value in slurm_values if value.isdecimal()]
    # A GPU host may run a copy of jaxplan on Python 3.12, which has no `process_cpu_count`.
    count_cpus = getattr(os, "process_cpu_count", lambda: len(os.sched_getaffinity(0)))
    core_count = min([count_cpus() or 1, *allocations, *_read_cgroup_quotas()])
    return max(math.ceil(core_count), 1)


def use_all_cores() -> None:
    """Gives JAX one CPU device for each core that this process may use.

    The count respects the CPU affinity, a Slurm allocation and a cgroup quota.
    A device count that is already configured is not changed. If JAX has a GPU or TPU, these
    devices take the calls that are too small for it.

    Raises:
        InputError: If JAX has already run a computation.
    """
    flags = os.environ.get("XLA_FLAGS", "")
    if jax.config.values["jax_num_cpu_devices"] > 0 or "host_platform_device_count" in flags:
        return
    try:
        jax.config.update("jax_num_cpu_devices", count_usable_cores())
    except RuntimeError:
        raise InputError("Call use_all_cores() before the first JAX computation.") from None


def get_selected_platform() -> str | None:
    """Returns the platform that `jax.default_device` has selected, or `None` for JAX's default."""
    device = jax.default_device.value
    return getattr(device, "platform", device)


def has_accelerator() -> bool:
    """Returns whether JAX computes on a GPU or TPU."""
    return (get_selected_platform() or jax.default_backend()) != "cpu"


def get_local_devices() -> list[Any]:
    """Returns this process's devices of the platform that JAX computes on."""
    return jax.local_devices(backend=get_selected_platform())


def count_fallback_devices() -> int:
    """Returns the number of CPU devices that may take work from an accelerator.

    It is 0 if JAX computes on a CPU, or if the user has selected a device or excluded the CPU.
    """
    if not has_accelerator() or get_selected_platform():
        return 0
    try:
        return len(jax.local_devices(backend="cpu"))
    except RuntimeError:  # `JAX_PLATFORMS` omits the CPU.
        return 0


def prefer_cpu(condition: bool = True) -> contextlib.AbstractContextManager[Any]:
    """Returns a context that computes on the CPU if `condition` and `count_fallback_devices()`."""
    if condition and count_fallback_devices():
        return jax.default_device(jax.local_devices(backend="cpu")[0])
    return contextlib.nullcontext()


def get_host_memory_limit() -> int:
    """Returns the bytes of memory that this process may use, under any cgroup limit."""
    limits = [psutil.virtual_memory().total]
    if _CGROUP_MEMBERSHIP.exists():
        group_name = _CGROUP_MEMBERSHIP.read_text().rpartition(":")[2].strip("/\n")
        group_directory = _CGROUP_ROOT / group_name
        for directory in (group_directory, *group_directory.parents):
            limit_path = directory / "memory.max"
            if limit_path.exists() and (limit := limit_path.read_text().strip()).isdigit():
                limits.append(int(limit))
    return min(limits)
