"""Where Ray's tasks go. A script that runs in a placement group, as Tune's and Train's do, has a choice."""

from typing import Any, NamedTuple

import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy


class Placement(NamedTuple):
    cpus: float
    """That the tasks of all ranks may use."""
    group: Any = None
    """The placement group that they run in, if any."""


def task_options(group: Any) -> dict[str, Any]:
    if group is None:
        # With no strategy, a group may capture the tasks, which would then wait for the CPUs that the script holds.
        return {"num_cpus": 1, "scheduling_strategy": "DEFAULT"}
    # The script may hold all of the group's CPUs, so the tasks share those and ask for none.
    return {"num_cpus": 0, "scheduling_strategy": PlacementGroupSchedulingStrategy(group)}


def placement_for(own_group: Any) -> Placement:
    """The script's own group, or the CPUs that no group has reserved: whichever has more."""
    cpus = ray.cluster_resources().get("CPU", 0)
    if own_group is None:
        return Placement(cpus)
    groups = ray.util.placement_group_table().values()
    reserved = sum(_cpus_of(group["bundles"].values()) for group in groups if group["state"] == "CREATED")
    unreserved = cpus - reserved
    in_own_group = _cpus_of(own_group.bundle_specs)
    if unreserved >= 1 and unreserved > in_own_group:
        return Placement(unreserved)
    return Placement(in_own_group, own_group)


def _cpus_of(bundles: Any) -> float:
    return sum(bundle.get("CPU", 0) for bundle in bundles)
