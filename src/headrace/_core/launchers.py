"""What the environment variables of a launcher say about this process's place in its job."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from headrace._core.system_files import own_lineage

_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_SHELLS = ("bash", "csh", "dash", "fish", "ksh", "sh", "tcsh", "zsh")

# The variables in which a launcher counts the ranks of the whole job, and those of this machine.
_RANK_COUNTS = (
    ("WORLD_SIZE", "LOCAL_WORLD_SIZE"),
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("PMI_SIZE", "MPI_LOCALNRANKS"),
    ("SLURM_STEP_NUM_TASKS", "SLURM_STEP_TASKS_PER_NODE"),
)


class Launch(NamedTuple):
    """What one launcher says. None stands for what the launcher leaves open."""

    rank: int | None
    world_size: int | None
    ranks_on_node: int | None
    marker: str
    """A variable that the launcher gives to each rank, and does not have itself."""


def launched_rank(root: Path = Path("/")) -> tuple[int, int] | None:
    """This process's rank and the number of ranks."""
    for launch in _launches(root):
        if launch.rank is None or launch.world_size is None:
            continue
        if launch.rank >= launch.world_size:
            raise ValueError(f"The environment calls this process rank {launch.rank} of only {launch.world_size}.")
        return launch.rank, launch.world_size
    return None


def launch_on_node(root: Path = Path("/")) -> Launch | None:
    """The launch that says how many ranks this machine has."""
    job_size = None
    for launch in _launches(root):
        job_size = job_size or launch.world_size
        # Scripts copy srun's numbers into torchrun's variables. But an srun of another size has started launchers.
        if launch.ranks_on_node and launch.world_size in (None, job_size):
            return launch
    return None


def _launches(root: Path) -> Iterator[Launch]:
    """From the innermost launcher outwards: srun may start mpirun, and either may start torchrun."""
    yield _torch_launch()
    yield _mpi_launch("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE")
    yield _mpi_launch("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_SIZE")
    # MPICH and Intel MPI. srun may set the first two variables as well, but never the third.
    hydra = _mpi_launch("PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS")
    if hydra.ranks_on_node is not None or "SLURM_STEP_NUM_TASKS" not in os.environ:
        yield hydra
    if tensorflow := _tensorflow_launch():
        yield tensorflow
    if not _is_in_interactive_step(root):
        yield _slurm_launch()


def _number(variable: str) -> int | None:
    text = os.environ.get(variable, "").strip()
    if text in ("", "-1"):  # Training scripts write -1 for a process that is no rank.
        return None
    if not text.isdecimal():
        raise ValueError(f"The environment variable {variable} must be a whole number, and is {text!r}.")
    return int(text)


def _torch_launch() -> Launch:
    """torchrun's variables, which accelerate, DeepSpeed, Ray Train and Lightning set too, or some of them."""
    world_size = _number("WORLD_SIZE")
    ranks_on_node = _number("LOCAL_WORLD_SIZE")
    if ranks_on_node is None and world_size is not None:
        ranks_on_node = _number("LOCAL_SIZE")  # DeepSpeed's name.
    if ranks_on_node is None and os.environ.get("MASTER_ADDR") in _LOOPBACK:
        ranks_on_node = world_size  # No other machine could reach that address.
    rank = _number("RANK") if world_size else None
    return Launch(rank, world_size, ranks_on_node, "LOCAL_RANK")


def _mpi_launch(rank: str, world_size: str, ranks_on_node: str) -> Launch:
    return Launch(_number(rank), _number(world_size), _number(ranks_on_node), rank)


def _tensorflow_launch() -> Launch | None:
    """The workers of `MultiWorkerMirroredStrategy`, numbered as TensorFlow does: the chief comes first."""
    text = os.environ.get("TF_CONFIG", "").strip()
    if not text:
        return None
    try:
        config = json.loads(text)
        cluster, task = config.get("cluster", {}), config.get("task", {})
        chiefs, workers = list(cluster.get("chief", [])), list(cluster.get("worker", []))
        if not chiefs and not workers:
            return None
        # Parameter servers have a coordinator instead of ranks, and an evaluator works alone.
        if cluster.get("ps") or task.get("type") not in ("chief", "worker"):
            return Launch(0, 1, None, "TF_CONFIG")
        rank = int(task.get("index", 0))
        if task["type"] == "worker":
            rank += len(chiefs)
        hosts = [address.rpartition(":")[0] for address in chiefs + workers]
        return Launch(rank, len(hosts), hosts.count(hosts[rank]), "TF_CONFIG")
    except (ValueError, TypeError, AttributeError, IndexError) as error:
        raise ValueError(f"The environment variable TF_CONFIG names no task of a cluster: {error}.") from None


def _slurm_launch() -> Launch:
    # Not SLURM_NTASKS, which a lone process inside an allocation inherits too.
    return Launch(_number("SLURM_PROCID"), _number("SLURM_STEP_NUM_TASKS"), _slurm_tasks_on_node(), "SLURM_STEP_ID")


def _slurm_tasks_on_node() -> int | None:
    """SLURM writes the counts 2, 2, 2 and 1 of four nodes as `2(x3),1`."""
    nodes_to_pass = _number("SLURM_NODEID") or 0
    for group in filter(None, os.environ.get("SLURM_STEP_TASKS_PER_NODE", "").split(",")):
        tasks, _, nodes = group.removesuffix(")").partition("(x")
        nodes_to_pass -= int(nodes or 1)
        if nodes_to_pass < 0:
            return int(tasks)
    return None


def _is_in_interactive_step(root: Path) -> bool:
    """Whether this program was typed into the shell of `srun --pty bash`, so that no other task runs it.

    The variables alone cannot tell, because the tasks of an srun that is typed into that shell inherit them.
    """
    if "SLURM_PTY_PORT" not in os.environ or _number("SLURM_PROCID") != 0:  # Only task 0 has the terminal.
        return False
    task_pid = _number("SLURM_TASK_PID")
    for process in own_lineage(root) if task_pid else ():
        if _is_shell_with_prompt(process.command):
            return True
        if process.pid == task_pid:
            return False
    # The task is out of sight, as from a container. A job is named after its command, which Lightning goes by too.
    return os.environ.get("SLURM_JOB_NAME") in ("interactive", *_SHELLS)


def _is_shell_with_prompt(command: list[str]) -> bool:
    """A shell that runs a script, or the text after `-c`, has an argument that is no option."""
    if not command:
        return False
    program, *arguments = command
    name = os.path.basename(program).removeprefix("-")  # The name of a login shell begins with a dash.
    return name in _SHELLS and all(argument.startswith("-") for argument in arguments)


def is_all_on_this_machine(world_size: int) -> bool:
    """All ranks must get the same answer at any time, or they would share samples. So only the launcher is asked."""
    return any(os.environ.get(job) == os.environ.get(machine) == str(world_size) for job, machine in _RANK_COUNTS)
