"""Batches as JAX arrays, put on their devices ahead of the step."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from headrace._core.extras import needing_extra
from headrace._core.memory import Array
from headrace._core.ragged import Ragged, map_arrays
from headrace._engine.target import Target
from headrace._frameworks.label_integers import FOR_JAX, with_wide_labels
from headrace._order.schedule import Schedule
from headrace._plan.plan import Plan

with needing_extra("jax", "to_jax()"):
    import jax

jax.tree_util.register_pytree_node(
    Ragged, lambda ragged: ((ragged.values, ragged.offsets), None), lambda _, parts: Ragged(*parts)
)


class JaxTarget(Target):
    def __init__(self, device: Any, sharding: Any) -> None:
        if device is not None and sharding is not None:
            raise ValueError("Pass device or sharding, not both.")
        self._device = _device_named(device) if isinstance(device, str) else device
        self._sharding = sharding
        self._world_size = 1
        self._batch_axes = 1
        self._has_64_bits = False
        self._default_device = None

    def open(self, plan: Plan, schedule: Schedule) -> None:
        self._world_size = schedule.world_size
        self._batch_axes = 1 if plan.batching else 0
        self._has_64_bits = jax.dtypes.canonicalize_dtype(np.int64) == np.int64
        self._default_device = jax.config.jax_default_device
        shardings = self._sharding.values() if isinstance(self._sharding, Mapping) else [self._sharding]
        if self._sharding is not None and plan.batching and not plan.batching.is_given:
            for sharding in shardings:
                _require_even_pieces(sharding, schedule)

    @property
    def placement(self) -> object:
        return self._has_64_bits, self._default_device

    def retyped(self, columns: dict[str, Any]) -> dict[str, Any]:
        return with_wide_labels(columns, self._batch_axes, widths=FOR_JAX)

    def send(self, batch: dict[str, Any]) -> Any:
        batch = self.retyped(batch)
        # Both settings belong to a thread, so the consumer's are repeated here.
        with jax.enable_x64(self._has_64_bits), jax.default_device(self._default_device):
            return {
                name: map_arrays(self._put, column, name, isinstance(column, Ragged)) for name, column in batch.items()
            }

    def _put(self, array: Array, name: str, is_ragged: bool) -> Any:
        array = self._narrowed(name, np.asarray(array))
        if self._sharding is None:
            return jax.device_put(array, self._device)
        if is_ragged:
            raise TypeError(f"The column {name!r} is ragged, so it cannot be sharded. Use batch(pad=...).")
        sharding = self._sharding
        if isinstance(sharding, Mapping):
            if name not in sharding:
                raise ValueError(f"sharding has no entry for the column {name!r}; it has {list(sharding)}.")
            sharding = sharding[name]
        if sharding.is_fully_addressable:
            return jax.device_put(array, sharding)
        shape = (len(array) * self._world_size, *array.shape[1:])
        return jax.make_array_from_process_local_data(sharding, array, shape)

    def _narrowed(self, name: str, array: Array) -> Array:
        """JAX narrows 64-bit integers by default, and would let large ones wrap around silently."""
        if self._has_64_bits or array.itemsize != 8 or array.dtype.kind not in "iu":
            return array
        narrow = array.astype(f"{array.dtype.kind}4")
        if (narrow != array).any():
            raise ValueError(
                f"The column {name!r} holds integers that need 64 bits. Leave it out with columns=, or call "
                f"jax.config.update('jax_enable_x64', True)."
            )
        return narrow


def _device_named(platform: str) -> Any:
    try:
        return jax.local_devices(backend=platform)[0]
    except RuntimeError:
        found = sorted({device.platform for device in jax.local_devices()})
        raise RuntimeError(f"JAX has no {platform!r} device here, only {found}. Leave device out to use it.") from None


def _require_even_pieces(sharding: Any, schedule: Schedule) -> None:
    """It goes by all ranks' batches, so that all ranks raise."""
    pieces = _pieces_of_first_axis(sharding)
    if sharding.is_fully_addressable:  # Each rank splits its own batch.
        pieces *= schedule.world_size
    if schedule.global_batch % pieces:
        raise ValueError(f"A global batch of {schedule.global_batch} cannot be split over {pieces} devices.")
    schedule.require_even_last_step(pieces)


def _pieces_of_first_axis(sharding: Any) -> int:
    if not isinstance(sharding, jax.sharding.NamedSharding) or not sharding.spec or sharding.spec[0] is None:
        return 1
    axes = sharding.spec[0] if isinstance(sharding.spec[0], tuple) else (sharding.spec[0],)
    return math.prod(sharding.mesh.shape[axis] for axis in axes)
