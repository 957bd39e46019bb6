"""A plan in words."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from headrace._ops import op_traits
from headrace._ops.op import Op, name_of
from headrace._ops.torchvision import Torchvision
from headrace._ops.video.decode_video import DecodeVideo
from headrace._order.shuffle import Shuffle
from headrace._plan.cache_node import Cache
from headrace._plan.episodes import Episodes
from headrace._plan.flattening import Flattened
from headrace._plan.grouped import Grouped
from headrace._plan.measuring import EvaluateFilter, Measuring
from headrace._plan.mix import Mix
from headrace._plan.nodes import Apply, Node, Read, Reorder
from headrace._plan.partners import WithPartners
from headrace._plan.plan import Plan
from headrace._plan.rehearsal import rehearsed
from headrace._plan.stacked_views import MakeViews
from headrace._plan.stages import Keep, Map, MapRows, Select, Stage
from headrace._plan.streamed import ReadStream
from headrace._plan.transform import Transform
from headrace._plan.unindexed import UnindexedStream
from headrace._plan.users_code import names_taking_turns
from headrace._plan.views import Views
from headrace._plan.zipped_views import TakeView

_PYTHON = "Python, for each sample; holds the GIL"


def explain(plan: Plan, decode: str = "auto") -> str:
    lines = list(_lines(plan.root))
    if plan.batching:
        steps = plan.batching.steps(plan.root.length)
        count = "an unknown number of batches" if plan.stream else "endless" if steps is None else f"{steps:,} batches"
        lines += [] if plan.batching.is_given else [f"{plan.batching}: {count} on one rank"]
        lines += map(_function_line, plan.batching.functions)
    lines += _device_lines(plan, decode)
    return "\n".join([*lines, "", *_turn_lines(plan), *_guarantees(plan)])


def _turn_lines(plan: Plan) -> list[str]:
    names = dict.fromkeys(names_taking_turns(plan))
    return [f"On threads, calls take turns in: {', '.join(names)}."] if names else []


def _device_lines(plan: Plan, decode: str) -> Iterator[str]:
    functions = plan.batching.functions if plan.batching else ()
    rows = "every image that the kernels can take" if decode == "gpu" else "the share that the cores cannot do in time"
    for name, last_ops in plan.moved.last_ops.items():
        if recipe := plan.moved.staged.get(name):
            yield f"on the device: {_sum_of(recipe)} of {name}, for {rows}"
        mixings = [f for f in functions if isinstance(f, Transform) and name in f.names]
        if ops := [*last_ops, *(step.op for mixing in mixings for step in mixing.steps)]:
            yield f"on the device: {_sum_of(ops)} of {name}, for every sample"


def _sum_of(ops: Iterable[Op]) -> str:
    return " + ".join(map(repr, ops))


def _function_line(function: Any) -> str:
    if isinstance(function, Transform):
        return f"{function}: {', '.join(repr(step.op) for step in function.steps)}, for each batch"
    return f"map_batches({name_of(function)}): Python, for each batch"


def _lines(node: Node) -> Iterator[str]:
    if isinstance(node, Episodes):
        yield from _episode_lines(node)
        return
    if len(node.inputs) == 1 and not isinstance(node, Mix):
        yield from _lines(node.inputs[0])
    if isinstance(node, Read):
        unread = [name for name in node.source.schema if name not in node.columns]
        skips = f"; skips {', '.join(unread)}" if unread else ""
        yield f"{node}: {node.length:,} records; reads {', '.join(node.columns) or 'nothing'}{skips}"
    elif isinstance(node, ReadStream) and isinstance(node.stream, UnindexedStream):
        yield from _lines(node.stream.upstream_plan.root)
        yield from (f"{name}({'' if amount is None else amount})" for name, amount in node.stream.edits)
    elif isinstance(node, ReadStream):
        yield f"{node}: read ahead, in order, by one thread"
    elif isinstance(node, Reorder):
        yield f"{node}: {_describe_order(node)}"
    elif isinstance(node, Cache):
        lent = f"; a crop reads only its own rows of {', '.join(sorted(node.lent))}" if node.lent else ""
        yield f"{node}: keeps each record {node.store}, as it is first read{lent}"
    elif isinstance(node, Apply):
        yield from _stage_lines(node.stage)
    elif isinstance(node, Views):
        yield f"{node} share this read, and the decodes that follow here, unless separate ones are faster"
        for view in node.views:
            if lines := [line for stage in view.stages for line in _stage_lines(stage)]:
                yield f"view {view.number}:"
                yield from (f"  {line}" for line in lines)
    elif isinstance(node, WithPartners):
        yield f"{node}: three other rows of the above for each sample"
    elif isinstance(node, TakeView):
        yield f"{node}, from above"
    elif isinstance(node, Flattened):
        yield f"  {node.count:,} samples of each"
    elif isinstance(node, Grouped):
        yield f"{node}: {node.length:,} of them, laid out for each epoch from the scanned lengths"
    else:
        shares = f", in shares of {', '.join(f'{s:.3g}' for s in node.draws.shares)}," if isinstance(node, Mix) else ""
        yield f"{node}{shares} of"
        for below in node.inputs:
            yield from _as_item(_lines(below))


def _as_item(lines: Iterable[str]) -> Iterator[str]:
    return (f"{'    ' if index else '  - '}{line}" for index, line in enumerate(lines))


def _episode_lines(node: Episodes) -> Iterator[str]:
    support, query = (list(_lines(below)) for below in node.inputs)
    yield from support if support == query else [*_as_item(["support:", *support]), *_as_item(["query:", *query])]
    sampler = node.draws
    related = f" in {sampler.pools.related:,} related groups" if sampler.pools.related else ""
    again = "new" if sampler.reshuffle else "the same"
    yield f"{node}: from {len(sampler.pools.reachable):,} classes{related}, {again} each epoch"


def _describe_order(node: Reorder) -> str:
    if not isinstance(node.order, Shuffle):
        return "endless" if node.length is None else f"{node.length:,} samples"
    reach = "a full permutation" if node.order.window is None else "blocks, then samples within a window"
    return f"{reach}, {'new' if node.order.reshuffle else 'the same'} each epoch"


def _stage_lines(stage: Stage) -> Iterator[str]:
    if isinstance(stage, Transform):
        yield f"{stage}:"
        # The lines on the device tell of the rest.
        steps = [
            (step.op, step.inputs[next(iter(step.roles.zooms))])
            for step in stage.steps
            if op_traits.fuses_as(step.op) != "gpu"
        ]
        for ops in rehearsed(steps).passes:
            yield f"  {_sum_of(ops)}: {_describe_pass(ops)}"
        yield from (_draft_line(names) for names in map(op_traits.drafted, stage.ops) if names is not None)
    elif isinstance(stage, MakeViews):
        yield f"{stage}: they share one read, and one decode unless separate ones are faster"
        for stack in stage.stacks:
            for kind in stack.kinds:
                yield f"  {kind.count} of {stack.name}:"
                yield from (f"    {line}" for transform in kind.transforms for line in _stage_lines(transform))
    elif isinstance(stage, Map | MapRows):
        yield f"{stage}: {_PYTHON if isinstance(stage, Map) else 'Python, for each batch'}"
    elif isinstance(stage, Measuring):
        yield f"{stage}: {_PYTHON if isinstance(stage, EvaluateFilter) else 'a window of samples at a time'}"
    elif not isinstance(stage, Keep | Select):  # The source's line says which columns are read.
        yield str(stage)


def _draft_line(names: Sequence[str]) -> str:
    if not names:
        return "  draft: no effect; it needs colour or grey images and a resize, with at most crops in between"
    return f"  draft: JPEGs of {', '.join(names)} are decoded at 1/2, 1/4 or 1/8 where that still covers the resize"


def _describe_pass(ops: list[Op]) -> str:
    parts = [op_traits.fuses_as(op) for op in ops]
    if parts == ["python"]:
        return _PYTHON
    if parts == ["choice"]:
        return "each branch on its own rows"
    if len(parts) == 1:
        return "a chunk at a time"
    crops_in_decoder = parts[0] == "decode" and any(role.startswith("crop") for role in parts)
    if crops_in_decoder and isinstance(ops[0], DecodeVideo):
        return "fused into one pass; only the crop of the clip's frames is converted to RGB"
    if crops_in_decoder:
        return "fused into one native pass; only the crop of a JPEG is decoded, and a PNG down to its last row"
    return "fused into one native pass"


def _guarantees(plan: Plan) -> Iterator[str]:
    if plan.stream and not plan.stream.rests_on_index:
        yield "Not indexed: resuming reads again what it skips, and several ranks need steps_per_epoch."
        yield "Samples repeat only if the iterable does."
        return
    if plan.stream:
        yield "Not indexed: it is deterministic, and resumes exactly from a cursor, reading at most a window again."
        yield (
            "Several ranks need steps_per_epoch. With that it is elastic, as each rank computes all samples up to "
            "the last filter, pack or bucket."
        )
        return
    yield "Indexed: resumes at once, and on any number of ranks, so it is elastic."
    stages = [node.stage for node in plan.root.walk() if isinstance(node, Apply)]
    stages += [transform for stage in stages if isinstance(stage, MakeViews) for transform in stage.transforms]
    ops = [op for stage in stages if isinstance(stage, Transform) for op in stage.ops]
    outside = [repr(op) for op in ops if isinstance(op, Torchvision) and not op_traits.is_seeded(op)]
    functions = [plan.batching.collate, *plan.batching.functions] if plan.batching else []
    outside += [repr(step.op) for function in functions if isinstance(function, Transform) for step in function.steps]
    outside += ["map_batches"] * (not plan.is_per_sample or any(map(callable, functions)))
    exceptions = f" That does not cover {' or '.join(outside)}." if outside else ""
    yield f"Samples depend only on the seed, the epoch and their position.{exceptions}"
