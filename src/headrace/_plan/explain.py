"""A plan in words."""

from collections.abc import Iterator, Sequence

from headrace._order.shuffle import Shuffle
from headrace._plan.nodes import Apply, Node, Read, Reorder
from headrace._plan.plan import Plan
from headrace._plan.stages import Keep, Map, MapRows, Select
from headrace._plan.streamed import ReadStream
from headrace._plan.transform import Transform
from headrace.transforms._op import Op, name_of
from headrace.transforms._torchvision import Torchvision

_PYTHON = "Python, for each sample; holds the GIL"
_FUSING_ROLES = {"decode", "view", "crop", "resize", "crop and resize", "flip", "value", "layout"}
_RESIZING_ROLES = {"resize", "crop and resize"}


def explain(plan: Plan) -> str:
    lines = list(_lines(plan.root))
    if plan.batching:
        steps = plan.batching.steps(plan.root.length)
        count = "as many as there are" if plan.stream else "endless" if steps is None else f"{steps:,} batches"
        lines += [] if plan.batching.is_given else [f"{plan.batching}: {count} on one rank"]
        lines += [f"map_batches({name_of(function)}): Python, for each batch" for function in plan.batching.functions]
    lines += [f"on the device: the last {len(ops)} ops of {name}" for name, ops in plan.device_ops.items()]
    return "\n".join([*lines, "", *_guarantees(plan)])


def _lines(node: Node) -> Iterator[str]:
    if len(node.inputs) == 1:
        yield from _lines(node.inputs[0])
    if isinstance(node, Read):
        unread = [name for name in node.source.schema if name not in node.columns]
        skips = f"; skips {', '.join(unread)}" if unread else ""
        yield f"{node}: {node.length:,} records; reads {', '.join(node.columns) or 'nothing'}{skips}"
    elif isinstance(node, ReadStream):
        yield f"{node}: read ahead, in order, by one thread"
    elif isinstance(node, Reorder):
        yield f"{node}: {_describe_order(node)}"
    elif isinstance(node, Apply):
        yield from _stage_lines(node)
    else:
        yield f"{node} of"
        for below in node.inputs:
            yield from (f"{'    ' if index else '  - '}{line}" for index, line in enumerate(_lines(below)))


def _describe_order(node: Reorder) -> str:
    if not isinstance(node.order, Shuffle):
        return "endless" if node.length is None else f"{node.length:,} samples"
    reach = "a full permutation" if node.order.window is None else "blocks, then samples within a window"
    return f"{reach}, {'new' if node.order.reshuffle else 'the same'} each epoch"


def _stage_lines(node: Apply) -> Iterator[str]:
    stage = node.stage
    if isinstance(stage, Transform):
        yield f"{stage}:"
        for ops in _passes([step.op for step in stage.steps]):
            yield f"  {' + '.join(map(repr, ops))}: {_describe_pass([op._role for op in ops])}"
    elif isinstance(stage, Map | MapRows):
        yield f"{stage}: {_PYTHON if isinstance(stage, Map) else 'Python, for each batch'}"
    elif not isinstance(stage, Keep | Select):  # The source's line says which columns are read.
        yield str(stage)


def _passes(ops: Sequence[Op]) -> list[list[Op]]:
    """Groups ops as `Pixels` will. Padding, which depends on each image's size, can add a pass."""
    passes: list[list[Op]] = []
    for op in ops:
        roles = {earlier._role for earlier in passes[-1]} if passes else {"none"}
        fuses = roles <= _FUSING_ROLES and op._role in _FUSING_ROLES - {"decode", "view"}
        if not fuses or (op._role in _RESIZING_ROLES and roles & {*_RESIZING_ROLES, "flip", "value"}):
            passes.append([])
        passes[-1].append(op)
    return passes


def _describe_pass(roles: list[str]) -> str:
    if roles == ["python"]:
        return _PYTHON
    if len(roles) == 1:
        return "a chunk at a time"
    crops_in_decoder = roles[0] == "decode" and any(role.startswith("crop") for role in roles)
    return "fused into one native pass" + "; only the crop of a JPEG is decoded" * crops_in_decoder


def _guarantees(plan: Plan) -> Iterator[str]:
    if plan.stream:
        yield "Not indexed: resuming reads again what it skips, and several ranks need steps_per_epoch."
        yield "Samples repeat only if the iterable does."
        return
    yield "Indexed: resumes at once, and on any number of ranks."
    stages = [node.stage for node in plan.root.walk() if isinstance(node, Apply)]
    ops = [step.op for stage in stages if isinstance(stage, Transform) for step in stage.steps]
    outside = [repr(op) for op in ops if isinstance(op, Torchvision)]
    outside += ["map_batches"] * (not plan.is_per_sample or bool(plan.batching and plan.batching.calls_functions))
    exceptions = f" That does not cover {' or '.join(outside)}." if outside else ""
    yield f"Samples depend only on the seed, the epoch and their position.{exceptions}"
