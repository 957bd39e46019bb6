"""What any race reports beside its rates."""

import platform
import statistics
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from headrace._core.machine import available_cpus


def median_ratio(ours: list[float], theirs: list[float]) -> float:
    """Round by round, so that drift cancels."""
    return statistics.median(our / their for our, their in zip(ours, theirs, strict=True))


def describe_machine(packages: Iterable[str]) -> str:
    """With the versions of those packages that are installed."""
    cpu_info = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    models = [line.split(":")[1].strip() for line in cpu_info.splitlines() if line.startswith("model name")]
    found = (package for name in dict.fromkeys(packages) for package in metadata.distributions(name=name))
    versions = ", ".join(dict.fromkeys(f"{package.name.lower()} {package.version}" for package in found))
    cpu = models[0] if models else platform.machine()
    return f"{available_cpus()} cores of {cpu}; Python {platform.python_version()}; {versions}"
