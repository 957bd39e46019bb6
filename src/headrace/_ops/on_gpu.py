"""The op that ends a transform whose images the GPU's kernels finish."""

from collections.abc import Sequence
from typing import Any

from headrace._core.errors import blaming_column
from headrace._core.schema import Feature
from headrace._ops.endings import Ending, Erasures, Lookup, ToPlanes, ValueMap, mapped
from headrace._ops.erasing import RandomErasing
from headrace._ops.inputs import as_pixels
from headrace._ops.op import BuiltInOp, Chunk, Op, Pending
from headrace._ops.pixels import Pixels
from headrace._ops.roles import Image, Roles
from headrace._ops.step import Step
from headrace._order.keys import Purpose

DeviceOp = ValueMap | ToPlanes | RandomErasing


class OnGpu(BuiltInOp):
    """Stands for the last `steps`. It draws their parameters, and stages each image column with its whole recipe.

    `ops` has what the GPU does in place of each step, by the index of the column.
    """

    _fuses_as = "gpu"

    def __init__(self, steps: Sequence[Step], ops: dict[int, list[DeviceOp]]) -> None:
        self._steps = steps
        self._ops = ops
        self._lookups = {index: Lookup.of(_without_erasing(own)) for index, own in ops.items()}

    def __repr__(self) -> str:
        return " + ".join([*map(repr, self._inner_ops()), "staging for the GPU"])

    def _inner_ops(self) -> list[Op]:
        return [step.op for step in self._steps]

    def _run(self, columns: list[Pending], chunk: Chunk) -> list[Pending]:
        images = {}
        for index in self._ops:
            with blaming_column(chunk.names[index]):
                images[index] = as_pixels(columns[index], chunk.features[index], chunk.request.memory)
        erasures = self._erasures(images, chunk)

        results = []
        for index, name in enumerate(chunk.names):
            with blaming_column(name):
                if index in images:
                    ending = Ending.of(self._lookups[index], images[index].channels, erasures[index])
                    results.append(chunk.request.gpu.stage(images[index], ending))
                else:
                    results.append(self._on_cpu(columns[index], index, chunk))
        return results

    def _erasures(self, images: dict[int, Pixels], chunk: Chunk) -> dict[int, list[Erasures]]:
        found: dict[int, list[Erasures]] = {index: [] for index in images}
        for place, (op, inputs, roles, ordinal) in enumerate(self._steps):
            if not isinstance(op, RandomErasing) or ordinal is None:
                continue
            keys = chunk.request.keys(Purpose.AUGMENT, ordinal)
            sizes = {index: pixels.sizes for index, pixels in images.items()}
            for index, boxes in op._boxes_by_column(sizes, chunk._replace(roles=roles, keys=keys)).items():
                with blaming_column(chunk.names[index]):
                    erasures = op._erasures(boxes, keys, images[index].channels, inputs[index].dtype)
                later = _without_erasing(self._ops[index][place:])
                found[index].append(erasures._replace(values=mapped(erasures.values, later)))
        return found

    def _on_cpu(self, column: Pending, index: int, chunk: Chunk) -> Pending:
        """For a column that is no image. Of the last ops, only `ChannelsFirst` can change it."""
        for op, inputs, roles, _ in self._steps:
            role = Roles((roles.each[index],), True)
            alone = Chunk(chunk.request, (chunk.names[index],), (inputs[index],), role, chunk.keys)
            (column,) = op._run([column], alone)
        return column


def _without_erasing(ops: Sequence[Any]) -> list[ValueMap | ToPlanes]:
    return [op for op in ops if not isinstance(op, RandomErasing)]


def kernel_ops(steps: Sequence[Step], index: int, first: Feature) -> list[DeviceOp] | None:
    """What the kernels would do in place of the steps, to an image column that is `first` before them."""
    ops: list[DeviceOp] = []
    for op, inputs, roles, _ in steps:
        if not isinstance(roles.each[index], Image):
            return None
        on_device = op if isinstance(op, RandomErasing) else op._on_device(inputs[index])
        if on_device is None:
            return None
        # The means of an image without channels may belong to its columns.
        if isinstance(on_device, ValueMap) and on_device.channels > 1 and len(first.shape or ()) == 2:
            return None
        ops.append(on_device)
    return ops
