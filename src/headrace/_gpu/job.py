"""One job's dealings with the GPU: its parts stage their images, and the part that ends last renders them."""

import time
from collections.abc import Callable
from itertools import count
from typing import NamedTuple

import numpy as np

from headrace import _native
from headrace._core.columns import Columns
from headrace._core.memory import Array
from headrace._gpu.balance import Balance, Seconds
from headrace._gpu.renderer import Renderer
from headrace._gpu.staging import Staged, Stager
from headrace._ops.device_stacks import DeviceStacks
from headrace._ops.endings import Ending
from headrace._ops.pixels import Pixels

# Its multiples spread evenly between two whole numbers.
_GOLDEN_RATIO = (1 + 5**0.5) / 2
_roundings = count()


class Sharing(NamedTuple):
    """What the jobs of a loader have in common."""

    renderer: Renderer
    balance: Balance | None
    """None if the GPU is to render all that it can."""
    step_seconds: Callable[[], float | None]
    interleaves: bool
    note: Callable[[int, int, float], None]
    """Takes a job's images, how many of them the GPU rendered, and the device's seconds."""


class _Effort(NamedTuple):
    images: int
    kept: int
    rendering: Seconds


class GpuJob:
    def __init__(self, sharing: Sharing) -> None:
        self._sharing = sharing
        self._share = sharing.balance.share(sharing.step_seconds()) if sharing.balance else 1.0
        self._efforts: list[_Effort] = []
        self._device_seconds = 0.0

    def keep_to_cpu(self) -> None:
        self._share = 0

    def stage(self, pixels: Pixels, ending: Ending, is_suited: Array | None = None) -> Staged:
        """Several parts may call this at once. The CPU renders the rows that are not suited."""
        renderer = self._sharing.renderer
        stager = Stager(pixels, ending, renderer.device.host_block, self._sharing.interleaves)
        rows, parts = np.arange(len(pixels)), []
        suited = rows if is_suited is None else rows[is_suited]
        offered = _rounded_fairly(len(suited) * self._share) if pixels.is_more_than_a_copy else 0
        is_on_gpu = np.zeros(len(rows), bool)
        if offered:
            staged = stager.for_gpu(suited[-offered:], renderer.most_bytes)
            is_taken = staged.programs["refusal"] == 0
            is_on_gpu[suited[-offered:]] = is_taken
            parts.append(staged[is_taken])

        left, kept, rendering = rows[~is_on_gpu], len(suited) - offered, Seconds()
        if len(left):
            before = _seconds_of_all_threads()
            parts.append(stager.rendered_on_cpu(left))
            after, by_choice = _seconds_of_all_threads(), kept / len(left)
            rendering = Seconds((after.cpu - before.cpu) * by_choice, (after.wall - before.wall) * by_choice)
        self._efforts.append(_Effort(len(rows), kept, rendering))
        return Staged.joined(parts)[np.concatenate([rows[is_on_gpu], left]).argsort()]

    def render(self, columns: Columns) -> tuple[Columns, Array]:
        """Also returns the rows that the kernels did not accept."""
        rendered, rejected, images, on_gpu = dict(columns), np.empty(0, np.int64), 0, 0
        for name, column in columns.items():
            staged = column.views if isinstance(column, DeviceStacks) else column
            if not isinstance(staged, Staged):
                continue
            finished, verdicts, seconds = self._sharing.renderer.render(staged)
            rendered[name] = DeviceStacks(finished, column.count) if isinstance(column, DeviceStacks) else finished
            images_of_a_row = len(staged) // len(column)
            rejected = np.union1d(rejected, np.flatnonzero(verdicts) // images_of_a_row)
            self._device_seconds += seconds
            images += len(staged)
            on_gpu += int((staged.programs["is_rendered"] == 0).sum())
        if not len(rejected):
            self._sharing.note(images, on_gpu, self._device_seconds)
        return rendered, rejected

    def account_for(self, steps: int, cpu_seconds: float, wall_seconds: float) -> None:
        """Takes the times of the whole job."""
        if self._sharing.balance and self._efforts:
            images, kept, rendering = zip(*self._efforts, strict=True)
            spent = Seconds(cpu_seconds, wall_seconds)
            self._sharing.balance.record(steps, sum(images), spent, sum(kept), Seconds(*np.sum(rendering, axis=0)))


def _seconds_of_all_threads() -> Seconds:
    """This thread's clocks, with the time that others gave to its loops."""
    helpers_cpu, helpers_wall = _native.helpers_seconds()
    return Seconds(time.thread_time() + helpers_cpu, time.perf_counter() + helpers_wall)


def _rounded_fairly(rows: float) -> int:
    """Up as often as the fraction says, so that a share holds even for parts of a few rows."""
    return int(rows + next(_roundings) * _GOLDEN_RATIO % 1)
