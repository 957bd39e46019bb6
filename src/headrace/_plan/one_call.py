"""The node that takes small records from their positions to finished columns in one native call.

Raw images have a known size, so their recipes can be noted on stand-ins before anything is read. The call handles only
records that are just as expected. For any other it says no, and the nodes below do the chunk, with their own errors.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from headrace._core.blobs import Blobs
from headrace._core.columns import Columns
from headrace._core.errors import Origin, RowError
from headrace._core.memory import HEAP
from headrace._core.schema import Feature
from headrace._ops import op_traits
from headrace._ops.op import Op
from headrace._ops.pixels import Pixels
from headrace._ops.roles import Roles
from headrace._ops.step import Step
from headrace._order.request import Request
from headrace._plan.nodes import Apply, Node, Read, Reorder
from headrace._plan.stages import Keep, Select
from headrace._plan.transform import Transform
from headrace._sources.one_call import OneCallReader

_NEED_REAL_VALUES = ("python", "array", "erase", "decode", "gpu")
# Beside a larger value the Python costs nothing, and separate stages tell more about where the time goes.
_LARGEST_VALUE = 2**16


class _Rendering(NamedTuple):
    recipe: Pixels
    shape: tuple[int, ...]
    dtype: Any


class _RawColumn:
    """A column of bytes of one length, and the transform that begins by decoding them."""

    def __init__(self, transform: Transform, stored: Feature) -> None:
        self._transform = replace(transform, unrendered=frozenset(transform.names))
        self._stored_shape: Any = stored.shape
        self._stored_dtype = stored.dtype
        self.length = _length_of(stored)
        self._is_random = bool(transform.random_part)
        self._latest: _Rendering | None = None

    def rendering(self, request: Request) -> _Rendering | None:
        """Without random ops, one recipe serves all chunks of its length."""
        latest = self._latest
        if latest is None or self._is_random or len(latest.recipe) != len(request.positions):
            latest = self._latest = self._noted(request._replace(memory=HEAP))
        return latest

    def _noted(self, request: Request) -> _Rendering | None:
        rows = len(request.positions)
        stand_ins = Blobs(np.zeros(self.length, np.uint8), np.zeros(rows, np.int64), np.full(rows, self.length))
        if len(self._transform.steps) == 1:
            plain_copy = Pixels.raw(stand_ins, np.array([[1, self.length]]), (), np.uint8, HEAP)
            return _Rendering(plain_copy, self._stored_shape, self._stored_dtype)
        (name,) = self._transform.names
        try:
            recipe = self._transform.run({name: stand_ins}, None, request)[name]
            # An op that needed values has rendered the stand-ins, and started a recipe of its own.
            if not isinstance(recipe, Pixels) or recipe.source.images is not stand_ins:
                return None
            recipe.require_within_limit()
        except RowError:
            return None
        shape = recipe.common_shape
        return None if shape is None else _Rendering(recipe, shape, recipe.dtype)


class ReadInOneCall(Node):
    def __init__(self, below: Node, read: Read, reader: OneCallReader, raw_columns: dict[str, _RawColumn]) -> None:
        self.below, self.read = below, read
        self.inputs, self.length, self.schema, self.classes = (below,), below.length, below.schema, below.classes
        self._reader, self._raw_columns = reader, raw_columns
        self._has_recipes = True

    def fetch(self, request: Request) -> Columns:
        columns = self._in_one_call(request) if self._has_recipes and self._reader.is_ready else None
        return columns or self.below.fetch(request)

    def _in_one_call(self, request: Request) -> Columns | None:
        rows = len(request.positions)
        recipes = {}
        columns: dict[str, Any] = {}
        for name in self.below.features:
            feature: Any = self.read.features[name]
            if name in self._raw_columns:
                feature = self._raw_columns[name].rendering(request)
                if feature is None:
                    self._has_recipes = False
                    return None
                recipes[name] = feature.recipe
            columns[name] = request.memory.column((rows, *feature.shape), feature.dtype)
        return columns if self._reader.read(self.below.records(request), columns, recipes) else None

    def origins(self, request: Request, column: str | None) -> list[Origin]:
        return self.below.origins(request, column)

    def over(self, inputs: Sequence[Node]) -> Node:
        return inputs[0]

    def __str__(self) -> str:
        transforms = [node.stage for node in self.below.walk() if isinstance(node, Apply)]
        ops = [repr(step.op) for stage in transforms if isinstance(stage, Transform) for step in stage.steps]
        return " + ".join([str(self.read), *ops])


def in_one_call(top: Node) -> ReadInOneCall | None:
    """If `top` is only a source that offers it, orders, and a transform for each of its columns of bytes."""
    node = top
    transforms: dict[str, Transform] = {}
    while isinstance(node, Apply):
        stage = node.stage
        if isinstance(stage, Transform) and _is_only_a_recipe(stage) and stage.names[0] not in transforms:
            transforms[stage.names[0]] = stage
        elif not isinstance(stage, Select | Keep):
            return None
        node = node.below
    while isinstance(node, Reorder):
        node = node.below
    if not isinstance(node, Read) or not node.columns or top.features.keys() != set(node.columns):
        return None
    reader = node.source.one_call_reader(node.columns)
    if reader is None or not transforms.keys() <= reader.stored_as_bytes.keys():
        return None

    raw_columns = {}
    for name, own_decoder in reader.stored_as_bytes.items():
        transform = transforms.get(name)
        if own_decoder:
            if transform and node.features[name].axes:  # The decoder would not tell the ops.
                return None
            transform = _beginning_with(own_decoder, name, transform)
        if transform is None:
            return None
        stored = op_traits.layout_as_stored(transform.steps[0].op)
        if stored is None:
            return None
        raw_columns[name] = _RawColumn(transform, stored)
    lengths = [
        raw_columns[name].length if name in raw_columns else _length_of(top.features[name]) for name in node.columns
    ]
    if not all(0 < length <= _LARGEST_VALUE for length in lengths):
        return None
    return ReadInOneCall(top, node, reader, raw_columns)


def _length_of(feature: Any) -> int:
    return math.prod(feature.shape) * feature.dtype.itemsize


def _is_only_a_recipe(stage: Transform) -> bool:
    if len(stage.names) > 1 or stage.unrendered:
        return False
    ops = stage.ops
    later_ops = ops[1:] if op_traits.layout_as_stored(ops[0]) else ops
    return not any(op_traits.fuses_as(op) in _NEED_REAL_VALUES for op in later_ops)


def _beginning_with(decoder: Op, name: str, later: Transform | None) -> Transform:
    step = Step(decoder, (Feature(bytes),), Roles.plain(1))
    decoding = Transform((name,), (step,), (decoder.output(Feature(bytes)),))
    return decoding if later is None else decoding.followed_by(later)
