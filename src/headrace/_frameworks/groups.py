"""The process groups of torch and JAX. Nothing here imports a framework that the program has not."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

_FIRST_PAUSE_SECONDS = 0.005

_group_is_inherited = False


class Store(NamedTuple):
    """The keys and values that the processes of a group share. No call waits for another rank's program."""

    rank: int
    """This process's, among all processes."""
    size: int
    """The number of processes."""
    write: Callable[[str, str], object]
    read: Callable[[str], str | None]


def torch_group() -> Any:
    """The module `torch.distributed`, if it has a group."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed
    return None


def jax_client() -> Any:
    """What `jax.distributed.initialize` has made, if it was called.

    TensorFlow imports any JAX that is installed, and old ones have no `jax.distributed.is_initialized`.
    """
    state = getattr(sys.modules.get("jax._src.distributed"), "global_state", None)
    return state.client if state else None


def jax_has_started() -> bool:
    """Whether JAX has taken its devices."""
    is_started = getattr(sys.modules.get("jax._src.xla_bridge"), "backends_are_initialized", None)
    return is_started is not None and is_started()


def group_store() -> Store | None:
    """That of torch's or JAX's process group, if there is one. Neither framework exports it."""
    if _group_is_inherited:
        return None
    if distributed := torch_group():
        return _torch_store(distributed)
    client = jax_client()
    if hasattr(client, "key_value_try_get"):  # An old JAX can only wait for a key.
        return _jax_store(client)
    return None


def store_key(name: str, rank: int) -> str:
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")  # torchrun's store outlives a restart.
    return f"headrace/{attempt}/{name}/{rank}"


def attempts(patience_seconds: float) -> Iterator[None]:
    """For a loop that waits for other ranks: yields at once, and then after growing pauses until the time is up."""
    deadline = time.monotonic() + patience_seconds
    pause = _FIRST_PAUSE_SECONDS
    yield
    while time.monotonic() + pause <= deadline:
        time.sleep(pause)
        pause *= 1.5
        yield


def _torch_store(distributed: Any) -> Store:
    store = distributed.distributed_c10d._get_default_store()

    def read(key: str) -> str | None:
        return store.get(key).decode() if store.check([key]) else None  # `get` alone would wait for the key.

    return Store(distributed.get_rank(), distributed.get_world_size(), store.set, read)


def _jax_store(client: Any) -> Store:
    jax = sys.modules["jax"]

    def write(key: str, value: str) -> None:
        client.key_value_set(key, value, allow_overwrite=True)

    def read(key: str) -> str | None:
        try:
            return client.key_value_try_get(key)
        except jax.errors.JaxRuntimeError:  # Nobody has written it.
            return None

    return Store(jax.process_index(), jax.process_count(), write, read)


def _note_fork() -> None:
    """A forked child shares its parent's connection to the store, and would garble it."""
    global _group_is_inherited
    try:
        _group_is_inherited = bool(torch_group() or jax_client())
    except AttributeError:  # Another thread was importing the framework, so there is no group yet.
        _group_is_inherited = False


os.register_at_fork(after_in_child=_note_fork)
