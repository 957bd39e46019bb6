"""torchvision's transforms among the ops. Given NumPy arrays, many of them would silently do nothing."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from headrace._core.axes import CHANNEL, CLIPS, HEIGHT, PLANES, WIDTH
from headrace._core.schema import Feature
from headrace._ops.annotations import Annotations, moved_annotation
from headrace._ops.inputs import require_clear_axes, require_either_layout, require_numbers
from headrace._ops.keypoints import require_flip_pairs
from headrace._ops.layouts import is_clip, looks_channels_first
from headrace._ops.op import Chunk, Op, Pending, UnchangeableOp, rendered, run_per_sample
from headrace._ops.roles import Annotation, Boxes, Keypoints, Mask, Roles
from headrace._ops.scene import shared_sizes
from headrace._users_code.calling import UsersCode
from headrace._users_code.known_safe import is_all_torchvisions

_TENSOR_MAKERS = ("ToTensor", "PILToTensor", "ToImage")
_TIMMS_TENSOR_MAKERS = ("MaybeToTensor", "MaybePILToTensor", "ToNumpy")
# Nothing in torchvision says whether a transform draws, so any other is taken to.
_DETERMINISTIC = (
    *(*_TENSOR_MAKERS, "CenterCrop", "Compose", "ConvertImageDtype", "Grayscale", "Identity"),
    *("LinearTransformation", "Normalize", "Pad", "RGB", "Resize", "ToDtype", "ToPILImage", "ToPureTensor"),
    *("CenterCropOrPad", "MaybePILToTensor", "MaybeToTensor"),
)
_ON_EACH_VALUE = (
    *("ConvertImageDtype", "GaussianNoise", "Identity", "ToDtype", "ToPureTensor"),
    *("RandomInvert", "RandomPosterize", "RandomSolarize"),
)
_OTHER_MIRRORS = ("D4", "SquareSymmetry", "Transpose")
_DISTORTIONS = ("BaseDistortion", "ElasticTransform", "RandomGridShuffle", "GridElasticDeform")
_GREY_CLIP = CLIPS[0]
_CONTAINERS = ("Compose", "RandomApply", "RandomChoice", "RandomOrder")


def is_torchvision(op: Any) -> bool:
    """Also a torch module, such as `Sequential`, that holds one."""
    parts = op.modules() if any(base.__module__.startswith("torch.nn.") for base in type(op).__mro__) else [op]
    return any(base.__module__.startswith("torchvision.transforms") for part in parts for base in type(part).__mro__)


class Torchvision(UnchangeableOp):
    """Runs a torchvision transform on each image.

    `Dataset.transform` wraps torchvision's transforms in this op by itself. The transform gets a tensor, and the result
    keeps the column's layout. If the transform holds `ToTensor`, `PILToTensor` or `ToImage`, it gets a Pillow image
    instead, and the result is channels-first.

    torchvision's own transforms draw from a generator that is seeded for each sample. One that holds code of yours
    takes turns, and uses the global generators.

    Args:
        op: A transform of torchvision, or a `Compose` of them. It cannot hold Headrace's ops. In place of torchvision's
            `MixUp` and `CutMix`, use Headrace's.

    Example:
        >>> from torchvision.transforms import v2
        >>> black = hr.from_arrays({"image": np.zeros((1, 8, 8, 3), np.uint8)})
        >>> black.transform("image", T.Torchvision(v2.RandomInvert(p=1)))[0]["image"][0, 0].tolist()
        [255, 255, 255]
    """

    def __init__(self, op: Any) -> None:
        if type(op).__name__ in ("MixUp", "CutMix"):
            raise TypeError(f"torchvision's {type(op).__name__} cannot be used here. Use T.{type(op).__name__}.")
        if any(isinstance(step, Op) for step in getattr(op, "transforms", ())):
            raise TypeError(f"{type(op).__name__} cannot hold Headrace's ops. Give them to transform() one by one.")
        self._op = op
        self._makes_tensor = makes_tensor(op)
        self._minds_axes = not _ignores_axes(op)
        self._takes_pil = type(_first_step(op)).__name__ != "ToPILImage"

    def __repr__(self) -> str:
        return f"Torchvision({type(self._op).__name__})"

    def output(self, feature: Feature) -> Feature:
        require_numbers(self, feature)
        if self._minds_axes:
            require_either_layout(self, feature)
        if not self._makes_tensor:
            # An image without channels may gain some.
            axes = None if feature.axes == (HEIGHT, WIDTH) else feature.axes
            return Feature(None, None, axes=axes)
        if feature.channels_first:
            raise TypeError(f"{self} makes a tensor of a PIL image, so it cannot follow T.ChannelsFirst().")
        if is_clip(feature):
            raise TypeError(f"{self} makes a tensor of one image, not a clip. Use T.ToDtype and T.ChannelsFirst().")
        return Feature(None, None, axes=PLANES)

    @property
    def _may_draw(self) -> bool:
        return _may_draw(self._op)

    @property
    def _may_mirror(self) -> bool:
        return may_mirror(self._op)

    @property
    def _is_seeded(self) -> bool:
        """Whether its draws follow from the sample's key under every executor."""
        return is_all_torchvisions(self._op)

    def _users_code(self, concurrent: bool) -> list[UsersCode]:
        name = f"transform({type(self._op).__name__})"
        return [UsersCode(self._op, name, concurrent or is_all_torchvisions(self._op))]

    def _require_roles(self, roles: Roles) -> None:
        if len(roles.each) > 1 and type(self._op).__module__ == "torchvision.transforms.transforms":
            raise TypeError(f"{self} takes one image. For several columns, use torchvision.transforms.v2.")
        if {roles.cell, *roles.zooms.values()} != {1}:
            raise TypeError(f"{self} knows nothing of scales, so all images and masks must have a scale of 1.")
        if roles.has(Boxes) and _converts_boxes(self._op):
            raise TypeError(
                f"{self} converts the format of the boxes, but a column keeps the one that hr.Boxes declares. Leave "
                f"ConvertBoundingBoxFormat out, and use T.ConvertBoxes."
            )
        if self._makes_tensor and roles.has(Mask | Annotation):
            raise TypeError(f"Beside masks or boxes, leave the conversion out of {self}, and use T.ChannelsFirst().")
        require_known_sides(self, self._op, roles)

    def _output_as(self, feature: Feature, roles: Roles, index: int) -> Feature:
        if index in roles.zooms:
            if self._minds_axes:
                require_clear_axes(feature, roles)
            return self.output(feature)
        return moved_annotation(feature, roles, index)

    def _run(self, columns: list[Pending], chunk: Chunk) -> list[Pending]:
        from headrace._ops.torchvision_calls import call_on_tensors, call_to_make_tensors, seeded

        in_worker = chunk.request.worker_seeds is not None
        # Code of the user's may seed the global generator, and expect the transforms to follow.
        has_own_draws = self._may_draw and self._is_seeded
        is_seeded = (in_worker or has_own_draws) and len(chunk.keys) > 0

        grey_clips = [index for index in chunk.roles.zooms if chunk.features[index].axes == _GREY_CLIP]

        def transform(values: Any, rng: Any) -> list[Any]:
            for index in chunk.roles.zooms if self._minds_axes else ():  # A shape may be known only now.
                require_clear_axes(replace(chunk.features[index], shape=np.shape(values[index])), chunk.roles)
            op = seeded(self._op, int(rng.integers(2**63)), globally=in_worker) if rng else self._op
            if self._makes_tensor:
                return call_to_make_tensors(op, values, as_pil=self._takes_pil)
            values = list(values)
            for index in grey_clips:
                values[index] = values[index][..., None]
            layouts = zip(chunk.features, values, strict=True)
            have_planes = [_has_planes(value, feature) for feature, value in layouts]
            results = call_on_tensors(op, values, have_planes, chunk.roles.each)
            for index in grey_clips:
                results[index] = _without_channel_axis(results[index])
            return results

        return run_beside_annotations(self, transform, columns, chunk, is_seeded, chunk.features, self._may_mirror)


def run_beside_annotations(
    op: Op,
    transform: Callable[[Any, Any], Any],
    columns: list[Pending],
    chunk: Chunk,
    is_random: bool,
    outputs: tuple[Feature, ...],
    may_be_mirrored: bool,
) -> list[Pending]:
    """As `run_per_sample`, but `transform` gets and returns annotations as `Annotations.for_each_row` has them.

    The instances of emptied boxes are dropped. `outputs` says which layout the results have.
    """
    if not chunk.roles.has_annotations:
        return run_per_sample(op, transform, columns, chunk, is_random)
    columns = [rendered(column) for column in columns]
    annotations = Annotations(columns, chunk, _sizes(columns, chunk))
    by_row = annotations.for_each_row()
    given = [by_row.get(index, column) for index, column in enumerate(columns)]
    results = run_per_sample(op, transform, given, chunk, is_random)
    moved = annotations.replaced(results, _sizes(results, chunk._replace(features=outputs)), may_be_mirrored)
    return [moved.get(index, column) for index, column in enumerate(results)]


def may_mirror(transform: Any) -> bool:
    """For a transform of torchvision or albumentations."""
    return any("Flip" in name or name in _OTHER_MIRRORS for name in _class_names_in(transform))


def require_known_sides(op: Op, transform: Any, roles: Roles) -> None:
    """Whether a sample was mirrored shows in three points that move with it, unless the transform also distorts."""
    if not may_mirror(transform):
        return
    require_flip_pairs(op, roles)
    has_pairs = any(isinstance(role, Keypoints) and role.flip_pairs for role in roles.each)
    if has_pairs and not _class_names_in(transform).isdisjoint(_DISTORTIONS):
        raise TypeError(
            f"{op} both flips and distorts, so it is unclear when keypoints trade places. Take the flip out of it, "
            f"and give that to transform() as an op of its own."
        )


def _class_names_in(transform: Any) -> set[str]:
    parts = [part for step in steps_in(transform) for part in (step.modules() if hasattr(step, "modules") else [step])]
    return {base.__name__ for part in parts for step in steps_in(part) for base in type(step).__mro__}


def steps_in(transform: Any) -> list[Any]:
    """The transform and all that it holds. torchvision's and albumentations' containers have the same attribute."""
    held = getattr(transform, "transforms", ())
    is_container = isinstance(held, list | tuple) or type(held).__name__ == "ModuleList"
    return [transform, *(step for inner in held for step in steps_in(inner))] if is_container else [transform]


def _sizes(columns: list[Any], chunk: Chunk) -> Any:
    sizes = {
        index: np.array([_height_and_width(image, chunk.features[index]) for image in columns[index]])
        for index in chunk.roles.zooms
    }
    return shared_sizes(sizes, chunk)


def _has_planes(image: Any, feature: Feature) -> bool:
    """Whether the channels come before the height. A clip has its frames before both."""
    if feature.axes is not None:
        return feature.channels_first
    return looks_channels_first(np.shape(image)[-3:])


def _height_and_width(image: Any, feature: Feature) -> tuple[int, ...]:
    lacks_channels = image.ndim == 2 or (feature.axes is not None and CHANNEL not in feature.axes)
    if lacks_channels or _has_planes(image, feature):
        return tuple(image.shape[-2:])
    return tuple(image.shape[-3:-1])


def _without_channel_axis(clip: Any) -> Any:
    if clip.shape[-1] != 1:
        raise ValueError("the transform gives channels to a clip that has no such axis. Apply T.Grayscale() first")
    return clip[..., 0]


def _may_draw(op: Any) -> bool:
    return type(op).__name__ not in _DETERMINISTIC or any(map(_may_draw, getattr(op, "transforms", ())))


def _ignores_axes(op: Any) -> bool:
    name = type(op).__name__
    if not type(op).__module__.startswith("torchvision."):
        return False
    return all(map(_ignores_axes, op.transforms)) if name in _CONTAINERS else name in _ON_EACH_VALUE


def makes_tensor(op: Any) -> bool:
    if type(op).__module__.startswith("timm.data.") and type(op).__name__ in _TIMMS_TENSOR_MAKERS:
        return True
    return type(op).__name__ in _TENSOR_MAKERS or any(map(makes_tensor, getattr(op, "transforms", ())))


def _converts_boxes(op: Any) -> bool:
    if any(base.__name__ == "ConvertBoundingBoxFormat" for base in type(op).__mro__):
        return True
    children = op.children() if hasattr(op, "children") else ()
    return any(map(_converts_boxes, [*getattr(op, "transforms", ()), *children]))


def _first_step(op: Any) -> Any:
    return _first_step(op.transforms[0]) if getattr(op, "transforms", None) else op
