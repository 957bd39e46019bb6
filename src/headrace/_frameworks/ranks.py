"""Finds out whether this process is one of several, without importing or starting any framework."""

import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from headrace._engine.options import Options

_LAUNCHERS = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    # Not SLURM_NTASKS, which a lone process inside an allocation inherits too.
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)

_group_is_inherited = False


class Store(NamedTuple):
    """The keys and values that the processes of a group share. No call waits for another rank's program."""

    size: int
    """The number of processes."""
    write: Callable[[str, str], object]
    read: Callable[[str], str | None]


def rank_for(options: Options, to_iterate: bool) -> tuple[int, int]:
    """The rank whose share a loader delivers, and the number of shares."""
    if isinstance(options.rank, int) and options.world_size:
        return options.rank, options.world_size
    rank, world_size = detect_rank()
    if options.rank is None:
        if to_iterate and world_size > 1:
            raise RuntimeError(
                f"This is one of {world_size} processes, and each would get the same batches. Pass "
                f'rank="auto" to share the data out, or rank=0, world_size=1 for all of it on each.'
            )
        return 0, 1
    if options.world_size not in (None, world_size):
        raise ValueError(f"world_size={options.world_size} was given, but {world_size} processes were found.")
    return rank, world_size


def detect_rank() -> tuple[int, int]:
    """This process's rank and the number of ranks."""
    if distributed := _torch_group():
        return distributed.get_rank(), distributed.get_world_size()
    if jax := _jax_group():
        return jax.process_index(), jax.process_count()
    for rank, world_size in _LAUNCHERS:
        if os.environ.get(rank) and os.environ.get(world_size):
            return int(os.environ[rank]), int(os.environ[world_size])
    return 0, 1


def group_store() -> Store | None:
    """That of torch's or JAX's process group, if there is one. Neither framework exports it."""
    if _group_is_inherited:
        return None
    if distributed := _torch_group():
        return _torch_store(distributed)
    if jax := _jax_group():
        return _jax_store(jax)
    return None


def _torch_group() -> Any:
    distributed = sys.modules.get("torch.distributed")
    return distributed if distributed and distributed.is_available() and distributed.is_initialized() else None


def _jax_group() -> Any:
    jax = sys.modules.get("jax")
    return jax if jax and jax.distributed.is_initialized() else None


def _torch_store(distributed: Any) -> Store:
    store = distributed.distributed_c10d._get_default_store()

    def read(key: str) -> str | None:
        return store.get(key).decode() if store.check([key]) else None  # `get` alone would wait for the key.

    return Store(distributed.get_world_size(), store.set, read)


def _jax_store(jax: Any) -> Store:
    client = sys.modules["jax._src.distributed"].global_state.client

    def write(key: str, value: str) -> None:
        client.key_value_set(key, value, allow_overwrite=True)

    def read(key: str) -> str | None:
        try:
            return client.key_value_try_get(key)
        except jax.errors.JaxRuntimeError:  # Nobody has written it.
            return None

    return Store(jax.process_count(), write, read)


def _note_fork() -> None:
    """A forked child shares its parent's connection to the store, and would garble it."""
    global _group_is_inherited
    try:
        _group_is_inherited = bool(_torch_group() or _jax_group())
    except AttributeError:  # Another thread was importing the framework, so there is no group yet.
        _group_is_inherited = False


os.register_at_fork(after_in_child=_note_fork)
