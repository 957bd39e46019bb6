"""Run by test_ray.py, in a process whose environment keeps Ray to this machine."""

import os
import time

import pytest
import ray
from executor_cases import *  # noqa: F403
from executor_cases import TABLE, ids_in
from ray.cluster_utils import Cluster

from headrace._engine.backends import on_ray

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
        return set(ray._private.worker._global_node.all_processes)
    finally:
        ray.shutdown()


def test_a_new_head_lacks_the_server_that_asks_metadata_services(processes_of_own_head):
    assert "raylet" in processes_of_own_head
    assert ray._private.ray_constants.PROCESS_TYPE_DASHBOARD not in processes_of_own_head


@pytest.fixture
def executor(cluster):
    return "ray"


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
