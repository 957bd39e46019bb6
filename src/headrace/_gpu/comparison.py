"""Renders images with both renderers, and compares the bits."""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from headrace._core.blobs import bytes_of
from headrace._core.errors import RowError
from headrace._core.memory import Array
from headrace._gpu.renderer import Rendered, Renderer, Verdict
from headrace._gpu.staging import REFUSALS, Staged, Stager
from headrace._ops.endings import Ending
from headrace._ops.pixels import Pixels
from headrace._order.request import request_for
from headrace._plan.batching import Batching
from headrace._plan.devices import DeviceWork
from headrace._plan.nodes import Apply, Node
from headrace._plan.plan import Plan
from headrace._plan.transform import Transform

SAME, DIFFERENT, DAMAGED = "the same", "other pixels than the CPU's", "damaged, as the CPU finds too"
REJECTIONS = {
    Verdict.BAD_CODES: "the kernels met bad codes, and the CPU did not",
    Verdict.OUT_OF_RANGE: "coefficients outside the range in which decoders agree",
    Verdict.NO_ROOM: "no room on the device",
}

_Result = TypeVar("_Result")


class Comparison(NamedTuple):
    outcomes: list[str]
    """For each row: one of the texts above, or why the kernels do not take it."""
    cpu_seconds: float
    """Of the CPU's renderer, and of reading."""
    host_seconds: float
    """Of the CPU's work for the GPU, and of reading."""
    device_seconds: float


class _OnlyStaging(NamedTuple):
    """In place of a `GpuJob`. It leaves refused rows as they are."""

    renderer: Renderer
    only_finishes: bool

    def stage(self, pixels: Pixels, ending: Ending) -> Staged:
        stager = Stager(pixels, ending, self.renderer.device.host_block)
        rows = np.arange(len(pixels))
        return stager.rendered_on_cpu(rows) if self.only_finishes else stager.for_gpu(rows, self.renderer.most_bytes)


class Comparer:
    """Of the column `image` of a source, after these ops. Several threads may use it at once."""

    def __init__(self, renderer: Renderer, source: Node, ops: Sequence[Any], seed: int = 0) -> None:
        chain = Apply(source, Transform.of(("image",), None, ops, source.features))
        self._renderer, self._seed = renderer, seed
        self._on_cpu = Plan(chain, None, ["image"])
        self._on_gpu = Plan(chain, Batching(1), ["image"], DeviceWork.KERNELS)
        if not self._on_gpu.moved.staged:
            raise ValueError(f"The kernels do not take the ops {list(ops)}.")

    def compare(self, positions: Array, only_finishes: bool = False) -> Comparison:
        """With `only_finishes`, the kernels get images that the CPU has rendered, and do just the last ops."""

        def fetch(plan: Plan) -> Callable[[Array], Any]:
            gpu = _OnlyStaging(self._renderer, only_finishes)
            return lambda rows: plan.root.fetch(request_for(positions[rows], self._seed)._replace(gpu=gpu))["image"]

        sound_rows, images, cpu_seconds = _without_damage(fetch(self._on_cpu), len(positions))
        staged_rows, staged, host_seconds = _without_damage(fetch(self._on_gpu), len(positions))
        expected = dict(zip(sound_rows.tolist(), () if images is None else images, strict=True))
        outcomes = [DIFFERENT if row in expected else DAMAGED for row in range(len(positions))]
        if staged is None:
            return Comparison(outcomes, cpu_seconds, host_seconds, 0)

        refusals = staged.programs["refusal"]
        for row, refusal in zip(staged_rows.tolist(), refusals.tolist(), strict=True):
            if refusal and row in expected:
                outcomes[row] = REFUSALS[refusal]
        if refusals.all():
            return Comparison(outcomes, cpu_seconds, host_seconds, 0)

        rendered, verdicts, device_seconds = self._renderer.render(staged[refusals == 0])
        taken = zip(staged_rows[refusals == 0].tolist(), verdicts.tolist(), self._downloaded(rendered), strict=True)
        for row, verdict, image in taken:
            if verdict == Verdict.ACCEPTED:
                is_same = row in expected and np.array_equal(image, bytes_of(expected[row]))
                outcomes[row] = SAME if is_same else DIFFERENT
            elif row in expected:
                outcomes[row] = REJECTIONS[verdict]
        return Comparison(outcomes, cpu_seconds, host_seconds, device_seconds)

    def _downloaded(self, rendered: Rendered) -> list[Array]:
        """The bytes of each image."""
        device = self._renderer.device
        block = device.host_block(rendered.nbytes)
        device.run(lambda: device.download(rendered.bytes, block))()
        return np.split(block, rendered.offsets[1:-1])


def _without_damage(work: Callable[[Array], _Result], count: int) -> tuple[Array, _Result | None, float]:
    """Returns the rows on which the work succeeds, its result for them, and that attempt's CPU time."""
    rows = np.arange(count)
    while len(rows):
        start = time.thread_time()
        try:
            return rows, work(rows), time.thread_time() - start
        except RowError as error:
            if error.is_io_failure:
                raise error.cause from None  # type: ignore[misc]
            rows = np.delete(rows, error.row)
    return rows, None, 0
