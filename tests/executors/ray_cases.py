"""Run by test_ray.py, in a process whose environment keeps Ray to this machine."""

import os
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import ray
from executor_cases import *  # noqa: F403
from executor_cases import TABLE, ids_in
from ray.cluster_utils import Cluster
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

import headrace as hr
from headrace._engine.backends import on_ray
from headrace._engine.backends.ray_placement import placement_for

# Before any cluster starts, as Ray would otherwise ask the clouds' metadata services.
if os.environ.get("RAY_USAGE_STATS_REPORT_URL") != "" or not (Path.home() / "ray_bootstrap_config.yaml").exists():
    pytest.exit("Run these through test_ray.py, which keeps Ray to this machine.")

NODE = {"num_cpus": 1, "object_store_memory": 80 * 2**20, "node_ip_address": "127.0.0.1"}


@pytest.fixture(scope="module")
def cluster(processes_of_own_head):
    cluster = Cluster(initialize_head=True, head_node_args={**NODE, "include_dashboard": False})
    os.environ["RAY_ADDRESS"] = cluster.address  # Headrace connects by itself.
    yield cluster
    ray.shutdown()
    cluster.shutdown()


@pytest.fixture(scope="module")
def processes_of_own_head():
    """Of a head that Headrace starts by itself, before the tests' cluster exists."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_ADDRESS", "local")
        on_ray._start_or_join()
    try:
        programs = set()
        for child in psutil.Process().children():
            with suppress(psutil.Error):
                programs.update(Path(word).name for word in child.cmdline()[:3])
        return programs
    finally:
        ray.shutdown()


def test_a_new_head_lacks_the_server_that_asks_metadata_services(processes_of_own_head):
    assert "raylet" in processes_of_own_head
    assert "dashboard.py" not in processes_of_own_head


@pytest.fixture
def executor(cluster):
    return "ray"


def test_inside_a_placement_group_whose_cpus_are_all_taken(cluster, monkeypatch):
    """As in a trial of Ray Tune, which captures child tasks."""

    class Trial:
        def run(self):
            dataset = hr.from_arrays({"id": list(range(8))}).batch(4)
            return [int(id) for ids in dataset.to_numpy("id", executor="ray", threads=1) for id in ids]

    group = ray.util.placement_group([{"CPU": 1}])
    inside = PlacementGroupSchedulingStrategy(group, placement_group_capture_child_tasks=True)
    actor = ray.remote(num_cpus=1, scheduling_strategy=inside)(Trial).remote()
    try:
        assert ray.get(actor.run.remote(), timeout=300) == list(range(8))
        assert placement_for(group) == (1, group)
        monkeypatch.setattr(ray, "cluster_resources", lambda: {"CPU": 3})
        assert placement_for(group) == (2, None)
    finally:
        ray.kill(actor)
        ray.util.remove_placement_group(group)


def failing_gets(monkeypatch, errors):
    """The next results raise these errors."""
    get = ray.get

    def failing(reference):
        if errors:
            raise errors.pop()
        return get(reference)

    monkeypatch.setattr(ray, "get", failing)


@pytest.mark.parametrize(
    "error",
    [
        ray.exceptions.RuntimeEnvSetupError("no such package"),
        ray.exceptions.TaskUnschedulableError("no such node"),
        ray.exceptions.TaskPlacementGroupRemoved(),
        ray.exceptions.ObjectStoreFullError(),
    ],
    ids=lambda error: type(error).__name__,
)
def test_a_failure_of_the_cluster_is_raised_and_blames_no_record(cluster, monkeypatch, error):
    failing_gets(monkeypatch, [error])
    with pytest.raises(type(error)), TABLE.batch(40).to_numpy(executor="ray", on_error="replace") as loader:
        next(iter(loader))


def test_lost_nodes_blame_no_record(cluster, monkeypatch):
    failing_gets(monkeypatch, [ray.exceptions.NodeDiedError("preempted")] * 7)
    with TABLE.batch(40).to_numpy(executor="ray", threads=1) as loader:
        assert ids_in(loader) == list(range(40))


def test_a_node_joins_and_is_killed_within_an_epoch(cluster, monkeypatch):
    def work(sample):
        time.sleep(0.01)
        return {"id": sample["id"], "node": ray.get_runtime_context().get_node_id()}

    monkeypatch.setattr(on_ray, "_SECONDS_BETWEEN_COUNTS", 0)
    sent, put = [], ray.put
    monkeypatch.setattr(ray, "put", lambda value: sent.append(value) or put(value))
    loader = TABLE.repeat().map(work).batch(4).to_numpy(executor="ray")
    batches = iter(loader)
    delivered = [next(batches)]
    node = cluster.add_node(**NODE)
    while delivered[-1]["node"][0] != node.node_id:
        delivered.append(next(batches))
        assert len(delivered) < 3000, "the new node got no work"
    assert loader.report().threads <= 4
    cluster.remove_node(node, allow_graceful=False)
    delivered += [next(batches) for _ in range(30)]
    assert ids_in(delivered) == [id % 40 for id in range(4 * len(delivered))]
    assert (delivered[-1]["node"][0], len(sent)) == (cluster.head_node.node_id, 1)
