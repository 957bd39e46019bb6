"""Real ranks, with gloo on loopback. test_trainers.py runs these first, while their process can still be forked."""

import json
import multiprocessing
import os
import re
import runpy
import signal
import sys
from pathlib import Path

import pytest
import torch.distributed  # noqa: F401
from frameworks.examples import accuracy_in
from frameworks.hiding import import_keras
from support import ROOT, free_port, ids, numbers, torchrun
from transformers import Trainer  # noqa: F401

# Ranks are forked from this process, so that each framework is imported once for all of them.
import_keras("torch")

HERE = Path(__file__).parent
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


def run_rank(rank, ranks, port, arguments):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(ranks), CUDA_VISIBLE_DEVICES="")
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    sys.argv = list(map(str, arguments))
    sys.path.insert(0, os.path.dirname(sys.argv[0]))
    runpy.run_path(sys.argv[0], run_name="__main__")


def exit_codes(ranks, *arguments):
    """Runs a script on that many ranks."""
    port, fork = free_port(), multiprocessing.get_context("fork")
    processes = [fork.Process(target=run_rank, args=(rank, ranks, port, arguments)) for rank in range(ranks)]
    for process in processes:
        process.start()
    try:
        for process in processes:
            process.join(timeout=300)
        return [process.exitcode for process in processes]
    finally:
        for process in processes:
            process.kill()


@pytest.mark.parametrize(("script", "ranks"), [("two_rank_cases.py", 2), ("four_rank_cases.py", 4)])
def test_ranks_agree_and_evaluate_exactly(tmp_path, monkeypatch, script, ranks):
    monkeypatch.chdir(tmp_path)
    assert exit_codes(ranks, HERE / script) == [0] * ranks


def test_the_ddp_example_trains_and_then_resumes_under_torchrun(records, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    script = ROOT / "examples/torch_ddp.py"
    assert exit_codes(2, script, records, 1) == [0, 0]
    outputs = capfd.readouterr().out, torchrun(1, script, records, 2).stdout
    assert [re.findall(r"epoch (\d)", output) for output in outputs] == [["0"], ["1"]]
    assert min(map(accuracy_in, outputs)) > 90


def test_a_job_killed_on_two_ranks_resumes_on_three(tmp_path):
    (tmp_path / "job.py").write_text(JOB)
    assert -signal.SIGKILL in exit_codes(2, tmp_path / "job.py", tmp_path, 7)
    assert json.loads((tmp_path / "state").read_text()).items() >= {"epoch": 1, "delivered": 24}.items()
    assert exit_codes(3, tmp_path / "job.py", tmp_path, 0) == [0, 0, 0]

    dataset = numbers(50).shuffle().transform("id", lambda id, rng: id * 100 + rng.integers(100))
    unbroken = dataset.batch(12).to_numpy(seed=0)
    expected = [ids([batch]) for _ in range(3) for batch in unbroken]
    for epoch in (1, 2):  # The last step has two samples, so the third rank repeats the epoch's first.
        expected[5 * epoch + 4].append(expected[5 * epoch][0])
    assert list(map(json.loads, (tmp_path / "batches").read_text().splitlines())) == expected
