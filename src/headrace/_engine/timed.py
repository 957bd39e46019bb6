"""A plan with a lap after each of its stages, so that operators need no timing of their own."""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import groupby, takewhile
from typing import Any

from headrace._core.columns import Columns, approximate_bytes
from headrace._core.errors import Origin
from headrace._core.schema import Schema
from headrace._engine.meter import TimedStage
from headrace._ops import op_traits
from headrace._ops.read_file import ReadFile
from headrace._ops.step import Step
from headrace._order.request import Request
from headrace._plan.cache_keys import may_be_cached
from headrace._plan.cache_node import Cache
from headrace._plan.flattening import Flattened
from headrace._plan.nodes import Apply, Node, Read, Reorder
from headrace._plan.one_call import in_one_call
from headrace._plan.stages import Keep, Rename, Select
from headrace._plan.streamed import ReadStream
from headrace._plan.transform import Transform
from headrace._plan.users_code import code_of
from headrace._plan.zipped_views import TakeView
from headrace._sources.arrays import ArraySource


class Timed(Node):
    def __init__(self, below: Node, station: TimedStage) -> None:
        self.below, self.station = below, station
        self.inputs, self.length, self.schema, self.classes = (below,), below.length, below.schema, below.classes

    @property
    def features(self) -> Schema:
        return self.below.features

    def fetch(self, request: Request) -> Columns:
        columns = self.below.fetch(request)
        if request.stopwatch is not None:
            made_bytes = sum(map(approximate_bytes, columns.values())) if self.station.cacheable else 0
            request.stopwatch.lap(self.station, len(request.positions), made_bytes)
        return columns

    def origins(self, request: Request, column: str | None) -> list[Origin]:
        return self.below.origins(request._replace(stopwatch=None), column)

    def over(self, inputs: Sequence[Node]) -> Node:
        return inputs[0]  # What is derived from it, as to find a record's files, is not the stage's own work.

    def __str__(self) -> str:
        return str(self.below)


def timed(root: Node) -> Node:
    return _timed(root)[0]


def _timed(node: Node) -> tuple[Node, tuple[TimedStage, ...]]:
    """Also returns the last stations before its output. Work that is too slight to have one counts towards the next."""
    if fused := in_one_call(node):
        station = _station(node, str(fused), "read", (), ())
        return Timed(fused, station), (station,)
    pairs = [_timed(below) for below in node.inputs]
    inputs, stations = [below for below, _ in pairs], tuple(station for _, last in pairs for station in last)
    if isinstance(node, Apply) and isinstance(node.stage, Transform):
        plain, result = node.below, inputs[0]
        # Ops of these kinds render what comes before them anyway, so cutting there undoes no fusion.
        for _, singles in groupby(node.stage.one_op_each(), lambda single: _kind_of_step(single.steps[0])):
            part = replace(
                reduce(Transform.followed_by, singles), wanted=node.stage.wanted, unrendered=node.stage.unrendered
            )
            ops = _cacheable_ops(part) if may_be_cached(plain) else ()
            name = f"{', '.join(part.names)}: {' + '.join(repr(step.op) for step in part.steps)}"
            station = _station(plain := Apply(plain, part), name, _kind_of_step(part.steps[0]), stations, ops)
            result, stations = Timed(Apply(result, part), station), (station,)
        return result, stations
    if isinstance(node, Reorder | ReadStream | TakeView | Flattened) or (
        isinstance(node, Apply) and isinstance(node.stage, Select | Keep | Rename)
    ):
        return node.over(inputs), stations
    station = _station(node, str(node), _kind_of(node), stations, ())
    return Timed(node.over(inputs), station), (station,)


def _station(node: Node, name: str, kind: Any, inputs: tuple[TimedStage, ...], ops: tuple[str, ...]) -> TimedStage:
    key = f"{name} {zlib.crc32(str([below.key for below in inputs]).encode())}"
    records = min(node.record_count, node.length or node.record_count) if may_be_cached(node) else 0
    takes_turns = not all(code.concurrent for code in code_of(node))
    return TimedStage(name, kind, key, inputs, records, ops, takes_turns)


def _kind_of(node: Node) -> str:
    if isinstance(node, Read) and not (isinstance(node.source, ArraySource) and node.source.is_in_memory):
        return "own source" if node.source.is_users_code or node.source.users_code else "read"
    if isinstance(node, Apply) and node.stage.users_code:
        return "python"
    return "cache" if isinstance(node, Cache) else "native"


def _kind_of_step(step: Step) -> str:
    ops = [step.op]
    for op in ops:
        ops += op_traits.inner_ops(op)
    if any(op_traits.fuses_as(op) == "python" for op in ops):
        return "python"
    return "read" if isinstance(step.op, ReadFile) else "native"


def _cacheable_ops(transform: Transform) -> tuple[str, ...]:
    fixed = list(takewhile(lambda op: not op_traits.is_random(op), (step.op for step in transform.steps)))
    decoders, resizes = ([repr(op) for op in fixed if op_traits.fuses_as(op) == part] for part in ("decode", "resize"))
    return (decoders[0], *resizes[-1:]) if decoders else ()
