"""Shared memory as files without a name. The kernel frees them with their last holder, however that ends."""

import ctypes
import errno
import mmap
import os
import weakref
from collections.abc import Sequence

import numpy as np

from headrace._core.memory import Allocate, Array
from headrace._engine.backends.parcel import parts_in, starts_of
from headrace._storage.bounded import size_text

# The first byte says whether the reader has lost interest.
_DATA_START = mmap.ALLOCATIONGRANULARITY
_NO_ROOM = (errno.ENOSPC, errno.ENOMEM, errno.EFBIG)
_MFD_CLOEXEC = 1
# A Python that was built for old systems, as conda-forge's is, lacks `os.memfd_create` even where the C library has it.
_C_LIBRARY = ctypes.CDLL(None, use_errno=True)


def has_shared_files() -> bool:
    return hasattr(_C_LIBRARY, "memfd_create")


def lack_of_memory(size: float, what: str) -> MemoryError:
    return MemoryError(
        f"There is no room for {size_text(size)} of shared memory for {what}. It counts against the memory of the "
        f'machine or container, and `ulimit -f`. Use fewer threads or smaller batches, or executor="threads".'
    )


class SharedFile:
    """Owns its descriptor. Workers inherit that, with one position for all, so each read and write names its offset."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        weakref.finalize(self, os.close, descriptor).atexit = False

    @classmethod
    def new(cls) -> "SharedFile":
        descriptor = _C_LIBRARY.memfd_create(b"headrace", _MFD_CLOEXEC)
        if descriptor < 0:
            code = ctypes.get_errno()
            raise OSError(code, f"Shared memory for the workers cannot be made: {os.strerror(code)}")
        file = cls(descriptor)
        file.set_cancelled(False)
        return file

    def write(self, parts: Sequence[Array], what: str) -> list[int]:
        """Returns the parts' sizes. A mapping would be quicker, but would end in a signal if memory ran out."""
        sizes = [len(part) for part in parts]
        try:
            for start, part in zip(starts_of(sizes), parts, strict=False):
                written = 0
                while written < len(part):  # One call moves at most 2 GiB.
                    written += os.pwrite(self.descriptor, part[written:].data, _DATA_START + start + written)
        except OSError as error:
            if error.errno in _NO_ROOM:
                raise lack_of_memory(sum(sizes), what) from None
            raise
        return sizes

    def copied(self, sizes: Sequence[int], allocate: Allocate) -> list[Array]:
        """So that a batch holds no descriptor and no shared memory, and may lie in pinned memory."""
        block = allocate(starts_of(sizes)[-1])
        filled = 0
        # The file may end before the block does, as the padding after the last part is not written.
        while count := os.preadv(self.descriptor, [block[filled:].data], _DATA_START + filled):
            filled += count
        return parts_in(block, sizes)

    def mapped(self, sizes: Sequence[int]) -> list[Array]:
        """All workers share the pages, until one writes to its own."""
        mapping = mmap.mmap(self.descriptor, 0, access=mmap.ACCESS_COPY, offset=_DATA_START)
        return parts_in(np.frombuffer(mapping, np.uint8), sizes)

    def set_cancelled(self, is_cancelled: bool) -> None:
        os.pwrite(self.descriptor, bytes([is_cancelled]), 0)

    def is_cancelled(self) -> bool:
        return os.pread(self.descriptor, 1, 0) != b"\0"
