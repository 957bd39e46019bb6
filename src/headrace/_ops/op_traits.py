"""What the layers above may know of an op.

Users subclass the ops, so an op keeps all this under underscore names, which cannot clash with theirs.
"""

from typing import Any

from headrace._core.columns import Column
from headrace._core.memory import Array
from headrace._core.schema import Feature, is_fixed
from headrace._ops.albumentations import Albumentations
from headrace._ops.decode_image import DecodeImage
from headrace._ops.decode_raw import DecodeRaw
from headrace._ops.endings import ToPlanes, ValueMap
from headrace._ops.op import BuiltInOp, Chunk, Function, Op, Pending, rendered
from headrace._ops.read_file import ReadFile
from headrace._ops.roles import Roles
from headrace._ops.torchvision import Torchvision
from headrace._ops.values import Normalize, ToDtype
from headrace._order.request import Request
from headrace._users_code.calling import UsersCode


def run(op: Op, columns: list[Pending], chunk: Chunk) -> list[Pending]:
    return op._run(columns, chunk)


def applied_to(op: BuiltInOp, encoded: Column, request: Request) -> Column:
    """Runs a decoding op on a column of bytes, outside any transform."""
    chunk = Chunk(request, (), (), Roles.plain(1), keys=request.final_positions[:0])
    return rendered(op._run_column(encoded, Feature(bytes), chunk))


def layout_as_stored(op: Op) -> Feature | None:
    """What a `DecodeRaw` gives, if that has a fixed size and is a plain copy of the bytes."""
    if type(op) is not DecodeRaw or not op._little_endian:
        return None
    feature = Feature(op._dtype, op._shape)
    return feature if is_fixed(feature) else None


def settings_of_opening(op: Op) -> str | None:
    """If the op only reads or decodes files: a text of its settings, apart from `drafted`."""
    if type(op) not in (ReadFile, DecodeImage):
        return None
    settings = {name: value for name, value in vars(op).items() if name not in ("_call", "_drafted", "_files")}
    return f"{type(op).__name__} {settings}"


def upright_by_default(op: DecodeImage) -> DecodeImage:
    """The op as it should be for annotations that refer to upright photos."""
    return op._upright_by_default()


def arguments_as_typed(op: BuiltInOp) -> list[str]:
    return op._call


def fuses_as(op: Op) -> str:
    """What the op notes on `Pixels`, or "python" or "array" if it needs its images rendered."""
    return op._fuses_as


def is_random(op: Op) -> bool:
    """Whether it draws from the keys of its chunk."""
    return op._is_random


def may_draw(op: Op) -> bool:
    """Whether it draws from those keys, or may draw from a generator of torch's."""
    return op._may_draw if isinstance(op, Torchvision) else op._is_random


def is_seeded(op: Torchvision) -> bool:
    """Whether its draws follow from the sample's key under every executor."""
    return op._is_seeded


def acts_on(op: Op) -> tuple[type, ...]:
    """Columns of other roles pass through."""
    return op._acts_on


def inner_ops(op: Op) -> list[Op]:
    return op._inner_ops()


def users_code(op: Op, concurrent: bool) -> list[UsersCode]:
    """In the order in which it runs. `concurrent` is what the user declared."""
    return op._users_code(concurrent)


def wrapped(op: Function | Torchvision) -> Any:
    """The user's function, or torchvision's transform."""
    return op._function if isinstance(op, Function) else op._op


def albumentations_settings(op: Albumentations) -> tuple[str, ...]:
    return op._settings


def only_views_input(op: Op) -> bool:
    """Whether it never changes or passes on the arrays that it is given, so that a cache may lend it its own."""
    return op._only_views_input


def can_skip_rows(op: Op, features: list[Feature]) -> bool:
    """Whether it leaves alone the rows that are not `Chunk.chosen`, given images with these features."""
    return op._can_skip_rows(features)


def drafted(op: Op) -> tuple[str, ...] | None:
    """The columns whose draft meets a resize. None unless the op decodes drafts."""
    return op._drafted


def drafting(op: Op, names: tuple[str, ...]) -> Op:
    """The op as it runs if these columns go on to a resize, by way of crops at most."""
    return op._drafting(names)


def on_device(op: Op, feature: Feature) -> ValueMap | ToPlanes | None:
    """What a device would do in its place, if the op can move there."""
    return op._on_device(feature)


def paths(op: ReadFile, column: Pending) -> list[str]:
    return op._paths(column)


def stamps(op: ReadFile, paths: list[str]) -> Array:
    """A number for each file, which changes with its content."""
    return op._files.stamps(paths)


def mean_and_std(op: Normalize) -> tuple[Any, Any]:
    return op._mean, 1 / op._gain


def scales(op: ToDtype) -> bool:
    return op._scale
