import subprocess
import sys
import textwrap

import jax
import numpy as np
import pytest
from docstrings import run_examples
from support import free_port, ids, numbers, run_python

import headrace as hr
import headrace.transforms as T

FOUR_DEVICES = {"XLA_FLAGS": "--xla_force_host_platform_device_count=4"}


def test_arrays_ragged_and_text():
    dataset = hr.from_arrays({"x": np.ones((2, 3), np.uint8), "tokens": [[1], [2, 3]], "name": ["a", "b"]})
    batch = next(iter(dataset.transform("x", T.ToDtype("bfloat16")).batch(2).to_jax(device="cpu")))
    assert (isinstance(batch["x"], jax.Array), batch["x"].dtype, batch["name"]) == (True, "bfloat16", ["a", "b"])
    assert jax.jit(lambda tokens: tokens.values.sum() + tokens.lengths.max())(batch["tokens"]) == 8


def test_kept_arrays_never_change():
    rows = np.arange(400, dtype=np.float32)[:, None].repeat(4096, 1)
    loader = hr.from_arrays({"id": rows}).shuffle().batch(8).to_jax("id")
    kept = list(loader)
    list(loader)
    assert [int(id) for batch in kept for id in batch[:, -1]] == ids(numbers(400).shuffle())


def test_integers_that_jax_would_wrap_are_refused():
    with pytest.raises(ValueError, match=r"'id' holds integers that need 64 bits.*jax_enable_x64"):
        list(hr.from_arrays({"id": [1, 2**40]}).batch(2).to_jax())


def test_a_missing_device_is_named():
    with pytest.raises(RuntimeError, match=r"no 'tpu' device here, only \['cpu'\]"):
        numbers(2).to_jax(device="tpu")


def test_sharded_over_local_devices():
    code = """
        import jax, numpy as np, pytest, headrace as hr
        from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
        mesh = Mesh(np.array(jax.devices()), ["data"])
        rows, whole = NamedSharding(mesh, P("data")), NamedSharding(mesh, P())
        dataset = hr.from_arrays({"id": np.arange(18), "x": np.ones((18, 3))})
        first, _, last = dataset.batch(8).to_jax(sharding=rows, remainder="mask")
        assert [shard.data.tolist() for shard in first["id"].addressable_shards] == [[0, 1], [2, 3], [4, 5], [6, 7]]
        assert last["valid"].sum() == 2 and last["x"].sharding == rows
        mixed = next(iter(dataset.batch(8, True).to_jax(sharding={"id": whole, "x": rows})))
        assert mixed["id"].is_fully_replicated and not mixed["x"].is_fully_replicated
        assert next(iter(dataset.batch(8).to_jax("id", device=jax.devices()[2]))).device == jax.devices()[2]
        for size, message in ((8, "last batch has 2 samples.*remainder"), (6, "batch of 6 cannot be split over 4")):
            with pytest.raises(ValueError, match=message):
                next(iter(dataset.batch(size).to_jax(sharding=rows)))
        with pytest.raises(TypeError, match="ragged.*pad"):
            list(hr.from_arrays({"t": [[1], [], [], []]}).batch(4).to_jax(sharding=rows))
    """
    run_python(code, environment=FOUR_DEVICES)


def test_global_arrays_across_processes(monkeypatch):
    code = textwrap.dedent("""
        import sys, jax, numpy as np, pytest, headrace as hr
        from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
        from headrace._frameworks import agreement
        agreement._PATIENCE_SECONDS = 60  # So that both ranks raise, however busy the machine is.
        address = sys.argv[1]
        jax.config.update("jax_cpu_collectives_implementation", None)  # Nothing here needs them.
        local = {"cluster_detection_method": "deactivate", "coordinator_bind_address": address}
        jax.distributed.initialize(address, 2, int(sys.argv[2]), **local)
        rows = NamedSharding(Mesh(np.array(jax.devices()), ["data"]), P("data"))
        dataset = hr.from_arrays({"id": np.arange(24)}).shuffle().batch(4)
        with pytest.raises(RuntimeError, match="one of 2 processes"):
            iter(dataset.to_jax(sharding=rows))
        with pytest.raises(ValueError, match="last batch has 3 samples.*remainder"):
            next(iter(hr.from_arrays({"id": np.arange(11)}).batch(4).to_jax(sharding=rows, rank="auto")))
        with pytest.raises(ValueError, match="differ in their seed"):
            next(iter(dataset.to_jax(sharding=rows, rank="auto", seed=jax.process_index())))
        for ids in dataset.to_jax("id", sharding=rows, rank="auto"):
            assert (ids.shape, hr._core.machine.ranks_on_node()) == ((8,), 2)
            for shard in ids.addressable_shards:
                print("shard", shard.index[0].start, *shard.data.tolist())
    """)
    address = f"127.0.0.1:{free_port()}"
    monkeypatch.setenv("XLA_FLAGS", "--xla_force_host_platform_device_count=2")
    ranks = [
        subprocess.Popen([sys.executable, "-c", code, address, str(n)], stdout=subprocess.PIPE, text=True)
        for n in range(2)
    ]
    try:
        outputs = [rank.communicate(timeout=120)[0] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert [rank.returncode for rank in ranks] == [0, 0]
    batches = np.zeros((3, 8), int)
    for output in outputs:
        for index, line in enumerate(line for line in output.splitlines() if line.startswith("shard")):
            start, *values = map(int, line.split()[1:])
            batches[index // 2, start : start + 2] = values
    assert batches.ravel().tolist() == ids(numbers(24).shuffle())


def test_workers_follow_the_consumers_64_bit_setting():
    with jax.enable_x64(True):
        assert next(iter(hr.from_arrays({"id": [2**40 + 5]}).batch(1).to_jax("id"))).tolist() == [2**40 + 5]


def test_the_example_in_the_docstring(tmp_path):
    run_examples(hr.Dataset.to_jax, tmp_path)
