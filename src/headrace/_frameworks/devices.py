"""Waits for the work that frameworks have queued. It imports none that the program has not."""

import sys
from typing import Any

from headrace._frameworks.groups import jax_has_started


def wait_for_devices(result: Any) -> None:
    """`result` is what the latest step returned."""
    if torch := sys.modules.get("torch"):
        _wait_for_torch(torch)
    if jax := sys.modules.get("jax"):
        _wait_for_jax(jax, result)
    # Asking TensorFlow before it has run anything would make it take the GPU's memory.
    eager = sys.modules.get("tensorflow.python.eager.context")
    context = eager.context_safe() if eager else None
    if context is not None and context._initialized:
        sys.modules["tensorflow"].test.experimental.sync_devices()


def _wait_for_torch(torch: Any) -> None:
    for backend in (torch.cuda, torch.xpu):
        if not backend.is_initialized():
            continue
        for device in range(backend.device_count()):
            # Waiting for a device that this process has not used would make a context on it.
            if backend.memory_reserved(device) or device == backend.current_device():
                backend.synchronize(device)
    if torch.backends.mps.is_available():
        torch.mps.synchronize()


def _wait_for_jax(jax: Any, result: Any) -> None:
    """JAX cannot wait for a device, only for arrays. A step may keep its new state and return nothing."""
    jax.block_until_ready(result)
    if jax_has_started():
        jax.block_until_ready([array for array in jax.live_arrays() if not array.is_deleted()])
        jax.effects_barrier()


def was_donated(batch: Any) -> bool:
    """Whether a JAX step has taken the batch's memory for its results."""
    jax = sys.modules.get("jax")
    return jax is not None and any(isinstance(x, jax.Array) and x.is_deleted() for x in jax.tree.leaves(batch))


def with_copied_arrays(batch: Any) -> Any:
    jax = sys.modules["jax"]
    return jax.tree.map(lambda leaf: leaf.copy() if isinstance(leaf, jax.Array) else leaf, batch)
