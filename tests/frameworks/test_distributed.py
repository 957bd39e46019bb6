"""Real ranks under torchrun, with gloo on loopback."""

import json
from pathlib import Path

import pytest
from support import ids, numbers, torchrun

JOB = """
import json, os, pathlib, signal, sys
import numpy as np, torch, torch.distributed as dist
import headrace as hr

folder, die_at = pathlib.Path(sys.argv[1]), int(sys.argv[2])
dist.init_process_group("gloo")
rank, world_size = dist.get_rank(), dist.get_world_size()
dataset = hr.from_arrays({"id": np.arange(50)}).shuffle().transform("id", lambda id, rng: id * 100 + rng.integers(100))
loader = dataset.batch(12 // world_size).to_torch("id", rank="auto")
if (folder / "state").exists():
    loader.load_state_dict(json.loads((folder / "state").read_text()))

steps = 0
for epoch in range(loader.state_dict()["epoch"], 3):
    loader.set_epoch(epoch)
    for batch in loader:
        shares = [None] * world_size
        dist.all_gather_object(shares, batch)
        if rank == 0:
            with (folder / "batches").open("a") as log:
                print(torch.cat(shares).tolist(), file=log)
            (folder / "state").write_text(json.dumps(loader.state_dict()))
        dist.barrier()
        steps += 1
        if steps == die_at:
            os.kill(os.getpid(), signal.SIGKILL)

valid = torch.tensor(0)
for mask in hr.from_arrays({"id": np.arange(21)}).batch(4).to_torch("valid", rank="auto", remainder="mask"):
    valid += mask.sum()
dist.all_reduce(valid)
assert valid == 21
try:
    iter(dataset.batch(2).to_torch())
except RuntimeError:
    dist.barrier()
    dist.destroy_process_group()
else:
    sys.exit("a loader without a rank was iterated")
"""


def test_ranks_agree_and_evaluate_exactly(tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    torchrun(2, Path(__file__).with_name("two_rank_cases.py"), cwd=tmp_path)


def test_a_job_killed_on_two_ranks_resumes_on_three(tmp_path):
    (tmp_path / "job.py").write_text(JOB)
    with pytest.raises(AssertionError, match="SIGKILL"):
        torchrun(2, tmp_path / "job.py", tmp_path, 7)
    assert json.loads((tmp_path / "state").read_text()).items() >= {"epoch": 1, "delivered": 24}.items()
    torchrun(3, tmp_path / "job.py", tmp_path, 0)

    dataset = numbers(50).shuffle().transform("id", lambda id, rng: id * 100 + rng.integers(100))
    unbroken = dataset.batch(12).to_numpy(seed=0)
    expected = [ids([batch]) for _ in range(3) for batch in unbroken]
    for epoch in (1, 2):  # The last step has two samples, so the third rank repeats the epoch's first.
        expected[5 * epoch + 4].append(expected[5 * epoch][0])
    assert list(map(json.loads, (tmp_path / "batches").read_text().splitlines())) == expected
