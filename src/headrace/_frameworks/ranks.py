"""Finds out whether this process is one of several, and which share of the data is its own."""

import sys

from headrace._core.launchers import launched_rank
from headrace._engine.options import Options
from headrace._frameworks.accelerate import accelerate_state, ranks_per_batch
from headrace._frameworks.census import count_ranks_on_node
from headrace._frameworks.groups import jax_client, jax_has_started, torch_group


def rank_for(options: Options, to_iterate: bool) -> tuple[int, int]:
    """The rank whose share a loader delivers, and the number of shares."""
    if to_iterate and options.rank is not None:
        count_ranks_on_node()
    if isinstance(options.rank, int) and options.world_size:
        return options.rank, options.world_size
    if options.rank is None:
        if to_iterate:
            _require_one_process()
        return 0, 1
    if to_iterate:
        _start_jax_on_tpu()
    process, processes = detect_rank()
    sharing_a_batch = ranks_per_batch()
    rank, world_size = process // sharing_a_batch, processes // sharing_a_batch
    if options.world_size not in (None, world_size):
        raise ValueError(f"world_size={options.world_size} was given, but {world_size} data-parallel ranks were found.")
    return rank, world_size


def detect_rank() -> tuple[int, int]:
    """This process's number and the number of processes. It imports no framework, and takes no device."""
    if distributed := torch_group():
        return distributed.get_rank(), distributed.get_world_size()
    if state := accelerate_state():  # On TPUs, accelerate has no group of torch's.
        return state.process_index, state.num_processes
    # The hosts of a TPU pod find each other even without `jax.distributed.initialize`.
    if jax_client() or jax_has_started():
        jax = sys.modules["jax"]
        if jax_client() or jax.process_count() > 1:
            return jax.process_index(), jax.process_count()
    return launched_rank() or (0, 1)


def _require_one_process() -> None:
    _, processes = detect_rank()
    if processes > 1:
        raise RuntimeError(
            f"This is one of {processes} processes, and each would get the same batches. Pass "
            f'rank="auto" to share the data out, or rank=0, world_size=1 for all of it on each.'
        )


def _start_jax_on_tpu() -> None:
    """A host of a pod learns of the others only when JAX takes its TPUs, which the first step would do anyway."""
    is_on_tpu = getattr(sys.modules.get("jax._src.cloud_tpu_init"), "running_in_cloud_tpu_vm", False)
    # TensorFlow and torch_xla import JAX too, and need the TPUs for themselves.
    may_be_for_another = "tensorflow" in sys.modules or "torch_xla" in sys.modules
    delivers_to_jax = "headrace._frameworks.jax" in sys.modules
    if is_on_tpu and (delivers_to_jax or not may_be_for_another):
        sys.modules["jax"].process_count()
