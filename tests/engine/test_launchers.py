"""Launchers are their variables here, and the machine is a folder of the files that Linux would show."""

import json
import os
import sys
from types import SimpleNamespace

import pytest
from support import ids, numbers, write_files

from headrace._core.launchers import launched_rank
from headrace._core.machine import available_cpus, memory_state, ranks_on_node

SRUN = "SLURM_PROCID=5 SLURM_STEP_NUM_TASKS=7 SLURM_STEP_TASKS_PER_NODE=2(x2),3 SLURM_NODEID=2"
SRUN_OF_LAUNCHERS = "SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 SLURM_STEP_TASKS_PER_NODE=1(x2) SLURM_NODEID=1"
SHELL = "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=4 SLURM_STEP_TASKS_PER_NODE=4 SLURM_JOB_NAME=bash SLURM_PTY_PORT=1"


def tf_config(kind, index, **cluster):
    cluster = {"chief": ["a:1"], "worker": ["a:2", "b:1", "a:3"], **cluster}
    return "TF_CONFIG=" + json.dumps({"cluster": cluster, "task": {"type": kind, "index": index}}, separators=",:")


@pytest.fixture
def launch(monkeypatch):
    def set_variables(variables):
        for variable in variables.split():
            monkeypatch.setenv(*variable.split("=", 1))

    return set_variables


def fake_processes(root, *processes):
    """From this process upwards. Each is its command, its first environment and its CPUs."""
    pids = [os.getpid(), *range(1, len(processes)), 0]
    for pid, parent, (command, variables, cpus) in zip(pids, pids[1:], processes, strict=False):
        files = {
            "cmdline": command.replace(" ", "\0"),
            "environ": variables.replace(" ", "\0"),
            "status": f"PPid:\t{parent}\nCpus_allowed_list:\t{cpus}\n",
        }
        write_files(root, {f"proc/{pid}/{name}": text.encode() for name, text in files.items()})


LAUNCHES = {
    "torchrun, accelerate, Ray Train": ("RANK=5 WORLD_SIZE=8 LOCAL_WORLD_SIZE=4", 5, 8, 4),
    "DeepSpeed": ("RANK=5 WORLD_SIZE=8 LOCAL_SIZE=4", 5, 8, 4),
    "Lightning, before its group": ("LOCAL_RANK=1 WORLD_SIZE=8 MASTER_ADDR=127.0.0.1", 0, 1, 8),
    "Open MPI": ("OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_SIZE=8 OMPI_COMM_WORLD_LOCAL_SIZE=4", 5, 8, 4),
    "MPICH, Intel MPI": ("PMI_RANK=5 PMI_SIZE=8 MPI_LOCALNRANKS=4", 5, 8, 4),
    "MVAPICH": ("MV2_COMM_WORLD_RANK=5 MV2_COMM_WORLD_SIZE=8 MV2_COMM_WORLD_LOCAL_SIZE=4", 5, 8, 4),
    "srun": (SRUN, 5, 7, 3),
    "srun, copied by a script": (f"{SRUN} RANK=5 WORLD_SIZE=7", 5, 7, 3),
    "srun of torchrun": (f"{SRUN_OF_LAUNCHERS} RANK=5 WORLD_SIZE=8 LOCAL_WORLD_SIZE=4", 5, 8, 4),
    "srun of mpiexec": (f"{SRUN_OF_LAUNCHERS} PMI_RANK=5 PMI_SIZE=8 MPI_LOCALNRANKS=4", 5, 8, 4),
    "sbatch": ("SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_TASKS_PER_NODE=8", 0, 1, 1),
    "srun --pty bash": (SHELL, 0, 1, 1),
    "srun --mpi=pmi2 --pty bash": (f"{SHELL} PMI_RANK=0 PMI_SIZE=4", 0, 1, 1),
    "TensorFlow's chief": (tf_config("chief", 0), 0, 4, 3),
    "TensorFlow's worker": (tf_config("worker", 1), 2, 4, 1),
    "TensorFlow's evaluator": (tf_config("evaluator", 0), 0, 1, 1),
    "TensorFlow's coordinator": (tf_config("chief", 0, ps=["c:1"]), 0, 1, 1),
    "no rank": ("RANK=-1 WORLD_SIZE=1 TF_CONFIG={}", 0, 1, 1),
}


@pytest.mark.parametrize(("variables", "rank", "world_size", "on_node"), LAUNCHES.values(), ids=LAUNCHES)
def test_the_rank_and_the_ranks_on_the_machine(launch, variables, rank, world_size, on_node):
    launch(variables)
    assert ids(numbers(56).batch(1).to_numpy(rank="auto")) == list(range(rank, 56, world_size))
    assert ranks_on_node() == on_node


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ("RANK=0 WORLD_SIZE=two", "WORLD_SIZE must be a whole number"),
        ("PMI_RANK=2 PMI_SIZE=2", "rank 2 of only 2"),
        ("TF_CONFIG={", "TF_CONFIG"),
        (tf_config("worker", 3), "TF_CONFIG"),
    ],
)
def test_variables_that_make_no_sense_are_named(launch, variables, cause):
    launch(variables)
    with pytest.raises(ValueError, match=cause):
        list(numbers(4).to_numpy(rank="auto"))


@pytest.mark.parametrize(
    ("task", "expected"),
    [("/bin/bash", None), ("-zsh -i", None), ("bash train.sh", (0, 4)), ("bash -c ./train", (0, 4)), ("env", (0, 4))],
)
def test_an_srun_typed_into_an_interactive_shell_has_ranks_again(tmp_path, launch, task, expected):
    launch(f"{SHELL} SLURM_TASK_PID=1")
    fake_processes(tmp_path, ("python train.py", "", ""), (task, "", ""), ("bash", "", ""))
    assert launched_rank(tmp_path) == expected


def fake_jax(monkeypatch, is_on_tpu=False):
    """No real JAX is involved, so nothing looks for a TPU. Asking it for the processes starts it."""
    started = []
    modules = {
        "jax": SimpleNamespace(process_index=lambda: 1, process_count=lambda: started.append(True) or 2),
        "jax._src.distributed": SimpleNamespace(global_state=SimpleNamespace(client=None)),
        "jax._src.xla_bridge": SimpleNamespace(backends_are_initialized=lambda: bool(started)),
        "jax._src.cloud_tpu_init": SimpleNamespace(running_in_cloud_tpu_vm=is_on_tpu),
    }
    for name, module in modules.items():
        monkeypatch.setitem(sys.modules, name, module)
    monkeypatch.delitem(sys.modules, "tensorflow", raising=False)
    return started


def test_an_old_jax_that_is_only_imported_is_left_alone(monkeypatch):
    """Like JAX 0.4.38, it has no `jax.distributed.is_initialized`."""
    started = fake_jax(monkeypatch)
    assert ids(numbers(4).to_numpy()) == ids(numbers(4).to_numpy(rank="auto")) == [0, 1, 2, 3]
    assert not started


def test_the_hosts_of_a_tpu_pod_need_no_initialize(monkeypatch):
    started = fake_jax(monkeypatch, is_on_tpu=True)
    loader = numbers(4).batch(1).to_numpy(rank="auto")
    assert not started  # The program may still call `initialize`.
    assert ids(loader) == [1, 3]
    with pytest.raises(RuntimeError, match="one of 2 processes"):
        iter(numbers(4).to_numpy())


VERSION_1_QUOTA = {"cpu/cpu.cfs_period_us": "100000", "cpu/cpu.cfs_quota_us": "150000"}


@pytest.mark.parametrize(
    ("allowed", "launchers_cpus", "ranks", "files", "expected"),
    [
        (256, "0-255", 1, {}, 256),
        (256, "0-255", 8, {}, 32),
        pytest.param(8, "0-255", 8, {}, 8, id="a mask for each rank"),
        pytest.param(128, "0-255", 8, {}, 32, id="a mask for each socket"),
        pytest.param(32, "0-31", 8, {}, 4, id="one mask for the launcher"),
        pytest.param(32, "255", 8, {"job/cpuset.cpus.effective": "0-15,16-31"}, 4, id="one cpuset"),
        pytest.param(32, "0-255", 8, {"cpuset/cpuset.effective_cpus": "0-31"}, 4, id="one cpuset of version 1"),
        (256, "0-255", 2, {"cpu.max": "max 100000", "job/cpu.max": "600000 100000"}, 3),
        (256, "0-255", 1, VERSION_1_QUOTA, 2),
        (256, "0-255", 1, VERSION_1_QUOTA | {"cpu/cpu.cfs_quota_us": "-1"}, 256),
    ],
)
def test_threads_are_shared_out(tmp_path, monkeypatch, launch, allowed, launchers_cpus, ranks, files, expected):
    write_files(tmp_path, {f"sys/fs/cgroup/{name}": text.encode() for name, text in files.items()})
    write_files(tmp_path, {"proc/self/cgroup": b"0::/job/task\n"})
    own = "LOCAL_RANK=0", f"0-{allowed - 1}"
    fake_processes(tmp_path, ("python train.py", *own), ("sh wrapper.sh", *own), ("torchrun", "", launchers_cpus))
    monkeypatch.setattr("os.cpu_count", lambda: 256)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(allowed), raising=False)
    launch(f"LOCAL_WORLD_SIZE={ranks}")
    assert available_cpus(tmp_path) == expected


@pytest.mark.parametrize(("high", "expected"), [("max", (700, 1000)), ("600", (300, 600)), ("200", (0, 200))])
def test_memory_ends_where_the_kernel_begins_to_throttle(tmp_path, high, expected):
    files = {"max": "1000", "high": high, "current": "400", "stat": "active_file 60\ninactive_file 40"}
    write_files(tmp_path, {f"sys/fs/cgroup/memory.{name}": text.encode() for name, text in files.items()})
    assert memory_state(tmp_path) == expected
