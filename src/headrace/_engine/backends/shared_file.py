"""Shared memory as files without a name. The kernel frees them with their last holder, however that ends."""

import errno
import mmap
import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from headrace._core.memory import Allocate, Array
from headrace._engine.backends.parcel import parts_in, starts_of
from headrace._storage.bounded import size_text

# The first byte says whether the reader has lost interest.
_DATA_START = mmap.ALLOCATIONGRANULARITY
_NO_ROOM = (errno.ENOSPC, errno.ENOMEM, errno.EFBIG)


def lack_of_memory(size: float, what: str) -> MemoryError:
    return MemoryError(
        f"There is no room for {size_text(size)} of shared memory for {what}. It counts against the memory of the "
        f'machine or container, and `ulimit -f`. Use fewer threads or smaller batches, or executor="threads".'
    )


class SharedFile(NamedTuple):
    """Other processes of the same user open it through its owner's descriptor."""

    owner: int
    descriptor: int

    @classmethod
    def new(cls) -> "SharedFile":
        os.pwrite(descriptor := os.memfd_create("headrace"), b"\0", 0)
        return cls(os.getpid(), descriptor)

    @property
    def path(self) -> str:
        return f"/proc/{self.owner}/fd/{self.descriptor}"

    def write(self, descriptor: int, parts: Sequence[Array], what: str) -> list[int]:
        """Returns the parts' sizes. A mapping would be quicker, but would end in a signal if memory ran out."""
        sizes = [len(part) for part in parts]
        try:
            with open(descriptor, "wb", closefd=False) as file:
                for start, part in zip(starts_of(sizes), parts, strict=False):
                    file.seek(_DATA_START + start)
                    file.write(part.data)
        except OSError as error:
            raise lack_of_memory(sum(sizes), what) if error.errno in _NO_ROOM else error from None
        return sizes

    def copied(self, sizes: Sequence[int], allocate: Allocate) -> list[Array]:
        """So that a batch holds no descriptor and no shared memory, and may lie in pinned memory."""
        with open(self.descriptor, "rb", closefd=False) as file:
            file.seek(_DATA_START)
            file.readinto((block := allocate(starts_of(sizes)[-1])).data)
        return parts_in(block, sizes)

    def mapped(self, sizes: Sequence[int]) -> list[Array]:
        """All workers share the pages, until one writes to its own."""
        return parts_in(np.asarray(np.memmap(self.path, mode="c", offset=_DATA_START)), sizes)

    def set_cancelled(self, is_cancelled: bool) -> None:
        os.pwrite(self.descriptor, bytes([is_cancelled]), 0)
