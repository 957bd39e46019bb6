"""Runs staged programs on a device, within a bound on its scratch memory."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from headrace._core.blobs import bytes_of
from headrace._core.columns import DeviceColumn
from headrace._core.memory import Array
from headrace._core.ragged import offsets_from
from headrace._gpu.device import Buffer, Device
from headrace._gpu.staging import Form, Staged

DEFAULT_SCRATCH_BYTES = 512_000_000

_SLOT = np.dtype([(name, np.int64) for name in ("program", "scratch", "output", "verdict")])
# A block of threads needs enough pixels to be worth starting, and yet one large image must not hold up a launch.
_USUAL_PIXELS_A_TILE, _MOST_PIXELS_A_TILE, _MOST_TILES = 2**12, 2**16, 256
# The arena grows by more than it must, since a framework's allocator keeps the one before.
_HEADROOM = 1.5


class Verdict(IntEnum):
    """The first three are the kernels' own."""

    ACCEPTED = 0
    BAD_CODES = 1
    OUT_OF_RANGE = 2
    NO_ROOM = 3


@dataclass(frozen=True, eq=False)
class Rendered(DeviceColumn):
    """Images on a device, end to end."""

    buffer: Buffer
    offsets: Array
    sizes: Array
    form: Form

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, rows: slice | Array) -> Self:
        assert isinstance(rows, slice), "rows are put in order before they are rendered"
        start, stop, _ = rows.indices(len(self))
        return type(self)(self.buffer, self.offsets[start : stop + 1], self.sizes[rows], self.form)

    @property
    def shapes(self) -> Array:
        return self.form.shapes(self.sizes)

    @property
    def nbytes(self) -> int:
        return int(self.offsets[-1] - self.offsets[0])

    @property
    def bytes(self) -> Buffer:
        return self.buffer[int(self.offsets[0]) : int(self.offsets[-1])]


class Outcome(NamedTuple):
    images: Rendered
    verdicts: Array
    """A row that is not accepted has worthless pixels, and the CPU must do it instead."""
    seconds: float
    """On the device."""


class Renderer:
    """All launches share one arena, which is safe because the device runs them in order."""

    def __init__(self, device: Device, scratch_bytes: int = DEFAULT_SCRATCH_BYTES) -> None:
        self.device = device
        self.most_bytes = scratch_bytes
        """Of the arena. It falls when the device runs out of memory."""
        self._arena: Buffer | None = None
        self._lock = threading.Lock()

    def render(self, staged: Staged) -> Outcome:
        """Waits for the device, without the GIL."""
        sizes = staged.sizes
        offsets = offsets_from(staged.form.row_bytes(sizes))
        slots = self.device.host_block(len(staged) * _SLOT.itemsize).view(_SLOT)
        # By where their programs lie, so that neighbours are copied together.
        order = np.lexsort((staged.programs["start"], staged.programs["block"]))
        output = []

        def queue() -> None:
            output.append(self._room_for_batch(int(offsets[-1])))
            slots["output"] = self.device.address(output[0]) + offsets[order]
            self._queue_in_waves(staged[order], slots)

        with self._lock:
            wait = self.device.run(queue)
        seconds = wait()
        verdicts = np.empty(len(staged), np.int64)
        verdicts[order] = slots["verdict"]
        return Outcome(Rendered(output[0], offsets, sizes, staged.form), verdicts, seconds)

    def release(self) -> None:
        with self._lock:
            self._arena = None

    def _room_for_batch(self, size: int) -> Buffer:
        """The arena gives way to it."""
        try:
            return self.device.empty(size)
        except self.device.out_of_memory:
            if self._arena is None:
                raise
            self.most_bytes = len(self._arena) // 2
            self._arena = None
        return self.device.empty(size)

    def _queue_in_waves(self, staged: Staged, slots: Array) -> None:
        programs = staged.programs
        needs = _SLOT.itemsize + programs["length"] + programs["scratch_bytes"]
        # An image that the CPU has rendered has nowhere else to go, so there must be room for one of those.
        arena = self._arena_for(int(needs.sum()), int(needs.max(initial=0, where=programs["is_rendered"] > 0)))
        fits = needs <= len(arena)
        slots["verdict"] = np.where(fits, Verdict.ACCEPTED, Verdict.NO_ROOM)
        for wave in _waves(needs, len(arena)):
            if fits[wave.start]:
                self._queue_wave(staged[wave], slots[wave], arena)

    def _arena_for(self, wanted: int, least: int) -> Buffer:
        while True:
            if self._arena is not None and len(self._arena) >= max(min(wanted, self.most_bytes), least):
                return self._arena
            size, self._arena = max(min(int(wanted * _HEADROOM), self.most_bytes), least), None
            try:
                self._arena = self.device.empty(size)
            except self.device.out_of_memory:
                if size == least:
                    raise
                self.most_bytes = size // 2

    def _queue_wave(self, staged: Staged, slots: Array, arena: Buffer) -> None:
        """The arena gets the slots, then the programs, and then their scratch memory."""
        device, programs = self.device, staged.programs
        places = slots.nbytes + offsets_from(programs["length"])
        slots["program"] = device.address(arena) + places[:-1]
        slots["scratch"] = device.address(arena) + places[-1] + offsets_from(programs["scratch_bytes"])[:-1]
        device_slots = arena[: slots.nbytes]
        device.upload(bytes_of(slots), device_slots)
        for first, end in _runs(programs):
            start, length = int(programs["start"][first]), int(places[end] - places[first])
            block = staged.blocks[programs["block"][first]]
            device.upload(block[start : start + length], arena[int(places[first]) : int(places[end])])

        rows, tiles = len(programs), _tiles(programs["most_pixels"])
        if programs["has_photo"].any():
            device.launch("read_codes_kernel", device_slots, rows, 1, 0)
            device.launch("inverse_dct_kernel", device_slots, rows, tiles, 0)
        for step in range(programs["steps"].max()):
            device.launch("step_kernel", device_slots, rows, tiles, step)
        device.download(device_slots, bytes_of(slots))


def _waves(needs: Array, room: int) -> Iterator[slice]:
    """Runs of rows that fit together. A row that does not fit at all is a run of its own."""
    totals, start = offsets_from(needs), 0
    while start < len(needs):
        stop = max(start + 1, int(totals.searchsorted(totals[start] + room, side="right")) - 1)
        yield slice(start, stop)
        start = stop


def _runs(programs: Array) -> Iterator[tuple[int, int]]:
    """Of programs that lie end to end in one block."""
    earlier, later = programs[:-1], programs[1:]
    is_apart = (later["block"] != earlier["block"]) | (later["start"] != earlier["start"] + earlier["length"])
    return pairwise([0, *(np.flatnonzero(is_apart) + 1).tolist(), len(programs)])


def _tiles(pixels: Array) -> int:
    wanted = max(pixels.mean() / _USUAL_PIXELS_A_TILE, pixels.max() / _MOST_PIXELS_A_TILE)
    return int(min(max(wanted, 1), _MOST_TILES))
