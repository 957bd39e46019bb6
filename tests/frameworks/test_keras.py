import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import free_port, run, run_pytest

HERE = Path(__file__).parent


@pytest.mark.parametrize("backend", ["torch", "jax", "tensorflow"])
def test_on_each_backend(backend):
    run_pytest(HERE / "keras_cases.py", KERAS_BACKEND=backend, XLA_FLAGS="--xla_force_host_platform_device_count=2")


def test_on_two_workers_of_tensorflow():
    cluster = {"chief": [f"127.0.0.1:{free_port()}"], "worker": [f"127.0.0.1:{free_port()}"]}

    def run_task(kind):
        config = json.dumps({"cluster": cluster, "task": {"type": kind, "index": 0}})
        output = run(HERE / "two_worker_cases.py", environment={"TF_CONFIG": config, "KERAS_BACKEND": "tensorflow"})
        return json.loads(output.stdout.splitlines()[-1])

    with ThreadPoolExecutor(2) as threads:
        chief, worker = threads.map(run_task, cluster)
    for count in ("32", "29"):
        assert sorted(chief["distributed"][count] + worker["distributed"][count]) == list(range(int(count)))
    assert chief["predicted from to_keras"] == worker["predicted from to_keras"] == list(range(25))
    assert sorted(chief["predicted from to_tensorflow"]) == list(range(32))
