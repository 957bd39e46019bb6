"""The pass that moves the end of a chain onto a CUDA device."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Literal, TypeAlias, get_args

from headrace._core.axes import STILLS
from headrace._core.columns import Columns
from headrace._core.errors import require_choice
from headrace._core.schema import Feature, Schema, is_numeric, is_ragged
from headrace._ops import op_traits
from headrace._ops.audio.on_device import SoundEnding
from headrace._ops.endings import Lookup, ToPlanes, ValueMap
from headrace._ops.layouts import is_image_shape
from headrace._ops.on_gpu import OnGpu, kernel_ops
from headrace._ops.op import Op
from headrace._ops.roles import Image
from headrace._ops.step import Step
from headrace._order.request import Request
from headrace._plan.combining import Union, Zip
from headrace._plan.grouped import only_stacks_groups
from headrace._plan.nodes import Apply, Node, Reorder
from headrace._plan.rehearsal import rehearsed
from headrace._plan.sounds import with_spectrograms_on_device
from headrace._plan.stacked_views import MakeViews, Stack, ViewKind
from headrace._plan.stages import Keep, Rename, Select, Stage
from headrace._plan.transform import Transform

# Past a renaming, damage would be blamed on another column than on the CPU.
_PASSES_RECIPES = (Transform, Select, Keep)


class DeviceWork(Enum):
    """What a target can do in the CPU's place."""

    NOTHING = auto()
    LOOKUPS = auto()
    """The last value and layout ops of uint8 columns, and the mixing of their batches."""
    KERNELS = auto()
    """That, and whole recipes with the erasing after them."""


Decode: TypeAlias = Literal["auto", "cpu", "gpu"]


def device_work(is_cuda: bool, decode: Decode, executor: str = "threads") -> DeviceWork:
    require_choice("decode", decode, get_args(Decode))
    if decode == "gpu" and not is_cuda:
        raise ValueError('decode="gpu" needs a CUDA device. Pass device="cuda", or leave decode out.')
    if decode == "gpu" and executor != "threads":
        raise ValueError(f'decode="gpu" cannot go with executor={executor!r}, whose workers render on their own cores.')
    if not is_cuda:
        return DeviceWork.NOTHING
    return DeviceWork.KERNELS if decode != "cpu" and executor == "threads" else DeviceWork.LOOKUPS


@dataclass
class Moved:
    """What the device does, by each column's final name."""

    lookups: dict[str, Lookup | SoundEnding] = field(default_factory=dict)
    staged: dict[str, list[Op]] = field(default_factory=dict)
    """The ops that make each column's recipe."""
    last_ops: dict[str, list[Op]] = field(default_factory=dict)
    """Those that the device does for every row."""
    stacks: frozenset[str] = frozenset()
    """The staged columns that hold stacks of views."""

    def __or__(self, other: "Moved") -> "Moved":
        return Moved(
            self.lookups | other.lookups,
            self.staged | other.staged,
            self.last_ops | other.last_ops,
            self.stacks | other.stacks,
        )


def moved_to_device(node: Node, final_names: Mapping[str, str], work: DeviceWork) -> tuple[Node, Moved]:
    """`final_names` has the columns that nothing later touches."""
    # Another input of a zip may have a column with a name that is only used further up here.
    final_names = {name: final for name, final in final_names.items() if name in node.features}
    if isinstance(node, Union):
        return _union_moved(node, final_names, work)
    stage = node.stage if isinstance(node, Apply) else None
    if isinstance(node, Apply) and isinstance(stage, Transform):
        untouched = {name: final for name, final in final_names.items() if name not in stage.names}
        below, moved = moved_to_device(node.below, untouched, work)
        if not all(name in final_names for name in stage.names):  # Something later needs a result on the CPU.
            return Apply(below, stage), moved
        if spectrograms := with_spectrograms_on_device(stage):
            on_host, endings, last_ops = spectrograms
            for name, ending in endings.items():
                moved.lookups[final_names[name]] = ending
                moved.last_ops[final_names[name]] = last_ops
            return Apply(below, on_host), moved
        with_kernels = _with_kernels(below, stage, final_names) if work is DeviceWork.KERNELS else None
        node, own = with_kernels or _with_lookups(below, stage, final_names)
        return node, moved | own
    if isinstance(node, Apply) and isinstance(stage, MakeViews):
        return _views_moved(node.below, stage, final_names, work)
    if isinstance(stage, Rename):
        final_names = {stage.old_name(name): final for name, final in final_names.items()}
    elif isinstance(stage, Keep):
        final_names = {name: final for name, final in final_names.items() if name in stage.names}
    elif not (isinstance(node, Reorder | Zip) or isinstance(stage, Select) or only_stacks_groups(node)):
        return node, Moved()
    inputs, moved = [], Moved()
    for below in node.inputs:
        below, own = moved_to_device(below, final_names, work)
        inputs.append(below)
        moved |= own
    return node.over(inputs), moved


def _union_moved(node: Union, final_names: Mapping[str, str], work: DeviceWork) -> tuple[Node, Moved]:
    """Each staged row carries its own program, so the branches may differ. A lookup is one for a whole batch."""
    inputs, each = zip(*(moved_to_device(below, final_names, work) for below in node.inputs), strict=True)
    if any(moved.lookups or moved.staged.keys() != each[0].staged.keys() for moved in each):
        return node, Moved()
    staged_names = [name for name, final in final_names.items() if final in each[0].staged]
    if any(len({_form_of(below.features[name]) for below in node.inputs}) > 1 for name in staged_names):
        return node, Moved()
    stacked_names = [name for name in staged_names if any(final_names[name] in moved.stacks for moved in each)]
    if stacked_names and any(moved.stacks != each[0].stacks for moved in each):
        return node, Moved()
    if any(below.features[name] != node.features[name] for below in node.inputs for name in stacked_names):
        return node, Moved()
    return node.over(inputs), each[0]


class _StartOfViews(Stage):
    """Keeps the pass within the ops of the views, as the CPU does all that they share."""

    def output(self, schema: Schema | None) -> Schema | None:
        return schema

    def run(self, columns: Columns, schema: Schema | None, request: Request) -> Columns:
        return columns

    def __str__(self) -> str:
        return "the start of the views"


def _views_moved(below: Node, stage: MakeViews, final_names: Mapping[str, str], work: DeviceWork) -> tuple[Node, Moved]:
    untouched = {name: final for name, final in final_names.items() if name not in (*stage.names, *stage.new_names)}
    below, moved = moved_to_device(below, untouched, work)
    stacks = []
    for stack in stage.stacks:
        own_names = {name: final_names[new] for name, new in stack.new_names.items() if new in final_names}
        stack, own = _stack_moved(Apply(below, _StartOfViews()), stack, own_names, work)
        stacks.append(stack)
        moved |= own
    return Apply(below, replace(stage, stacks=tuple(stacks))), moved


def _stack_moved(start: Node, stack: Stack, final_names: Mapping[str, str], work: DeviceWork) -> tuple[Stack, Moved]:
    """Each staged view carries its own program, so a stack's kinds may differ. A lookup is one for all of them."""
    kinds, each = zip(*(_kind_moved(start, kind, final_names, work) for kind in stack.kinds), strict=True)
    first = each[0]
    is_staged_alike = all(moved.staged.keys() == first.staged.keys() for moved in each)
    staged_names = [name for name, final in final_names.items() if final in first.staged]
    has_one_form = all(len({_form_of(kind.results[name]) for kind in kinds}) == 1 for name in staged_names)
    if not (is_staged_alike and has_one_form):
        return _stack_moved(start, stack, final_names, DeviceWork.LOOKUPS)
    if not all(_are_equal(moved.lookups, first.lookups) for moved in each):
        return stack, Moved()
    lookups = {name: lookup._replace(is_of_views=True) for name, lookup in first.lookups.items()}
    return replace(stack, kinds=kinds), replace(first, lookups=lookups, stacks=frozenset(first.staged))


def _kind_moved(
    start: Node, kind: ViewKind, final_names: Mapping[str, str], work: DeviceWork
) -> tuple[ViewKind, Moved]:
    chain = start
    for transform in kind.transforms:
        chain = Apply(chain, transform)
    chain, moved = moved_to_device(chain, final_names, work)
    results = chain.features
    transforms = []
    while isinstance(chain, Apply) and isinstance(chain.stage, Transform):
        transforms.append(chain.stage)
        chain = chain.below
    return replace(kind, transforms=tuple(reversed(transforms)), results=results), moved


def _are_equal(first: Mapping[str, Lookup], second: Mapping[str, Lookup]) -> bool:
    def outlines(lookups: Mapping[str, Lookup]) -> dict[str, object]:
        return {name: (table.dtype, table.tobytes(), *layout) for name, (table, *layout) in lookups.items()}

    return outlines(first) == outlines(second)


def _form_of(feature: Feature) -> tuple[object, ...]:
    """All but the size. The rows of one staged column must agree in it."""
    shape = feature.shape or ()
    pixel = shape[:1] if feature.channels_first else shape[2:]
    return feature.dtype, feature.channels_first, pixel


def _with_lookups(below: Node, stage: Transform, final_names: Mapping[str, str]) -> tuple[Node, Moved]:
    """Cuts where the columns are last uint8 images or arrays, if a lookup can do all that follows."""
    for cut, step in enumerate(stage.steps):
        last = stage.steps[cut:]
        ops_by_column = {final_names[name]: _lookup_ops(last, index) for index, name in enumerate(stage.names)}
        if None in ops_by_column.values():
            continue
        lookups = {name: Lookup.of(ops) for name, ops in ops_by_column.items() if ops}
        last_ops = [each.op for each in last]
        moved = Moved(lookups={**lookups}, last_ops=dict.fromkeys(lookups, last_ops))
        if cut == 0:
            return below, moved
        return Apply(below, Transform(stage.names, stage.steps[:cut], step.inputs)), moved
    return Apply(below, stage), Moved()


def _lookup_ops(steps: Sequence[Step], index: int) -> list[ValueMap | ToPlanes] | None:
    """What a device would do to one column in place of the steps. None if it cannot."""
    ops: list[ValueMap | ToPlanes] = []
    for step in steps:
        feature, role = step.inputs[index], step.roles.each[index]
        if op_traits.fuses_as(step.op) not in ("value", "layout"):
            return None
        if not isinstance(role, op_traits.acts_on(step.op)):
            continue
        # `ChannelsFirst` leaves a mask without channels as it is.
        if not isinstance(role, Image) and len(feature.shape or ()) == 2:
            continue
        # A table starts from uint8, and its later ops get what the earlier ones have made.
        is_suitable = is_numeric(feature) if ops else _is_plain_uint8(feature)
        op = op_traits.on_device(step.op, feature) if is_suitable else None
        if op is None:
            return None
        ops.append(op)
    # A table has one axis of channels. After `ChannelsFirst` the first axis is the one that was last.
    axes = {op.channels_first for op in ops if isinstance(op, ValueMap) and op.channels > 1}
    return ops if len(axes) <= 1 or any(isinstance(op, ToPlanes) for op in ops) else None


def _is_plain_uint8(feature: Feature) -> bool:
    return str(feature.dtype) == "uint8" and feature.shape is not None and not is_ragged(feature)


def _suits_kernels(feature: Feature) -> bool:
    """The kernels take no clips."""
    shape = feature.shape or ()
    is_image = is_image_shape(shape) and (feature.axes is None or feature.axes in STILLS)
    has_few_channels = shape[2:] in ((), (1,), (2,), (3,), (4,))
    return _is_plain_uint8(feature) and is_image and has_few_channels


def _with_kernels(below: Node, stage: Transform, final_names: Mapping[str, str]) -> tuple[Node, Moved] | None:
    """None if the kernels cannot do the transform's end, or would save the CPU nothing."""
    roles = stage.steps[-1].roles
    images = [index for index, role in enumerate(roles.each) if isinstance(role, Image)]
    inputs = [*(step.inputs for step in stage.steps), stage.results]
    for cut, features in enumerate(inputs):
        last = stage.steps[cut:]
        if not all(_suits_kernels(features[index]) for index in images):
            continue
        each = {index: ops for index in images if (ops := kernel_ops(last, index, features[index])) is not None}
        if len(each) == len(images):
            break
    else:
        return None

    first = Apply(below, replace(stage, steps=stage.steps[:cut], results=features))
    rehearsals = {stage.names[index]: rehearsed(_steps_of(first, stage.names[index])) for index in images}
    erases = any(op_traits.fuses_as(step.op) == "erase" for step in last)
    has_work = any(each.pixels and each.pixels.is_more_than_a_copy for each in rehearsals.values())
    if not images or not (erases or has_work):
        return None
    ending = Step(OnGpu(last, each), features, roles)
    node = Apply(_unrendered(below, frozenset(rehearsals)), replace(stage, steps=(*stage.steps[:cut], ending)))
    staged = {final_names[name]: rehearsal.last_recipe for name, rehearsal in rehearsals.items()}
    last_ops = [step.op for step in last]
    return node, Moved(staged=staged, last_ops=dict.fromkeys(staged, last_ops))


def _steps_of(node: Node, name: str) -> list[tuple[Op, Feature]]:
    """The ops that a column has been through since anything but a transform last touched it."""
    stage = node.stage if isinstance(node, Apply) else None
    if not isinstance(stage, _PASSES_RECIPES):
        return []
    steps = _steps_of(node.inputs[0], name)
    if isinstance(stage, Transform) and name in stage.names:
        steps += [(step.op, step.inputs[stage.names.index(name)]) for step in stage.steps]
    return steps


def _unrendered(node: Node, names: frozenset[str]) -> Node:
    """Lets these columns go from transform to transform as recipes, even where those could not be merged."""
    stage = node.stage if isinstance(node, Apply) else None
    if not isinstance(stage, _PASSES_RECIPES):
        return node
    if isinstance(stage, Transform):
        stage = replace(stage, unrendered=stage.unrendered | names)
    return Apply(_unrendered(node.inputs[0], names), stage)
