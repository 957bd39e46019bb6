"""Keeps a Ray cluster for tests and benchmarks to this machine."""

from pathlib import Path


def environment(home: Path) -> dict[str, str]:
    """To be set before Ray is imported."""
    home.mkdir(parents=True, exist_ok=True)
    # Without this file, Ray asks the clouds' metadata services where it runs, even if it reports no usage.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    return {
        "HOME": str(home),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "",  # Or a cluster would report that reporting is off.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Whatever the system, this makes it use the loopback address.
    }
