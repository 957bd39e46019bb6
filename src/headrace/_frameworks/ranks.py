"""Finds out whether this process is one of several, without importing or starting any framework."""

import os
import sys

_LAUNCHERS = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    # Not SLURM_NTASKS, which a lone process inside an allocation inherits too.
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)


def detect_rank() -> tuple[int, int]:
    """This process's rank and the number of ranks."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    jax = sys.modules.get("jax")
    if jax and jax.distributed.is_initialized():
        return jax.process_index(), jax.process_count()
    for rank, world_size in _LAUNCHERS:
        if os.environ.get(rank) and os.environ.get(world_size):
            return int(os.environ[rank]), int(os.environ[world_size])
    return 0, 1
