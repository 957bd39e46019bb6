"""albumentations' transforms among the ops. They take their inputs by name, and the roles say which is which."""

from typing import Any

from headrace._core.axes import PLANES
from headrace._core.schema import UNKNOWN, Feature
from headrace._ops.annotations import moved_annotation
from headrace._ops.inputs import require_clear_axes, require_image
from headrace._ops.layouts import is_clip
from headrace._ops.op import Chunk, Op, Pending, UnchangeableOp
from headrace._ops.roles import Boxes, Image, Mask, Masks, Roles
from headrace._ops.torchvision import may_mirror, require_known_sides, run_beside_annotations, steps_in
from headrace._users_code.calling import UsersCode

# Each of their formats, as a format of `hr.Boxes` and whether it is normalized.
_BOX_FORMATS = {
    "pascal_voc": ("xyxy", False),
    "coco": ("xywh", False),
    "albumentations": ("xyxy", True),
    "yolo": ("cxcywh", True),
}
# Nothing in albumentations says whether a transform draws, so any other is taken to.
_DETERMINISTIC = (
    *("CenterCrop", "Compose", "Crop", "FromFloat", "LongestMaxSize", "Normalize", "PadIfNeeded", "Resize"),
    *("Sequential", "SmallestMaxSize", "ToFloat", "ToTensorV2"),
)
# They count as transforms of masks too, but leave them as they are.
_DUAL_BUT_STILL = ("Lambda", "NoOp")


def is_albumentations(op: Any) -> bool:
    return bool(_their_bases(op))


def _their_bases(step: Any) -> set[str]:
    return {base.__name__ for base in type(step).__mro__ if base.__module__.startswith("albumentations.")}


class Albumentations(UnchangeableOp):
    """Runs a `Compose` or another transform of albumentations. `transform` wraps them in this by itself."""

    _stored_name = "Albumentations"
    _minds_axes = True

    def __init__(self, op: Any) -> None:
        steps = steps_in(op)
        if any(isinstance(step, Op) for step in steps):
            raise TypeError(f"{type(op).__name__} cannot hold Headrace's ops. Give them to transform() one by one.")
        self._op = op
        self._makes_tensor = any("ToTensorV2" in _their_bases(step) for step in steps)
        self._holds_users_code = not all(map(_is_wholly_theirs, steps))
        self._draws = self._holds_users_code or any(map(_may_draw, steps))
        self._is_geometric = any(map(_may_move, steps))

    def __repr__(self) -> str:
        return f"Albumentations({type(self._op).__name__})"

    @property
    def _is_random(self) -> bool:
        return self._draws

    @property
    def _settings(self) -> tuple[str, ...]:
        """For the key of a cache, which takes no random op."""
        return () if self._draws else (repr(self._op),)

    @property
    def _box_settings(self) -> Any:
        """The user's `BboxParams`, or None."""
        processor = getattr(self._op, "processors", {}).get("bboxes")
        return processor and processor.params

    def _users_code(self, concurrent: bool) -> list[UsersCode]:
        """Code of the user's may draw from the global generators, which are seeded for one sample at a time."""
        name = f"transform({type(self._op).__name__})"
        return [UsersCode(self._op, name, concurrent or not self._holds_users_code)]

    def output(self, feature: Feature) -> Feature:
        require_image(self, feature)
        if is_clip(feature):
            raise TypeError(f"{self} takes one image, not a clip.")
        return Feature(None, None, axes=PLANES) if self._makes_tensor else UNKNOWN

    def _output_as(self, feature: Feature, roles: Roles, index: int) -> Feature:
        role = roles.each[index]
        if index not in roles.zooms:
            return moved_annotation(feature, roles, index)
        require_clear_axes(feature, roles)
        result = self.output(feature)
        return Feature(feature.dtype, None) if isinstance(role, Mask) else result

    def _require_roles(self, roles: Roles) -> None:
        for role in roles.each:
            if isinstance(role, Boxes) and self._box_settings:
                self._require_same_format(role)
        if not roles.has(Image):
            raise TypeError(f"{self} needs an hr.Image() among the roles.")
        if {roles.cell, *roles.zooms.values()} != {1}:
            raise TypeError(f"{self} knows nothing of scales, so all images and masks must have a scale of 1.")
        fills = {role.fill if isinstance(role, Mask) else 0 for role in roles.each if isinstance(role, Mask | Masks)}
        if len(fills) > 1:
            raise TypeError(
                f"{self} has one fill for all masks, so each hr.Mask must have the same, which is 0 beside hr.Masks."
            )
        require_known_sides(self, self._op, roles)

    def _require_same_format(self, role: Boxes) -> None:
        """One of the two would be wrong about the data."""
        name = self._box_settings.format
        box_format, is_normalized = _BOX_FORMATS[name]
        if (role.format, role.normalized) != (box_format, is_normalized):
            raise ValueError(
                f"The bbox_params of {self} say {name!r}, which is hr.Boxes({box_format!r}, normalized="
                f"{is_normalized}), but the role is hr.Boxes({role.format!r}, normalized={role.normalized}). Make them "
                f"agree, or leave bbox_params out."
            )

    def _run(self, columns: list[Pending], chunk: Chunk) -> list[Pending]:
        from headrace._ops.albumentations_calls import Pipeline

        seeds_globals = self._holds_users_code and not chunk.concurrent
        pipeline = Pipeline(self._op, chunk.roles, self._box_settings, seeds_globals)
        outputs = tuple(self._output_as(feature, chunk.roles, index) for index, feature in enumerate(chunk.features))
        mirrors = may_mirror(self._op)
        return run_beside_annotations(self, pipeline.transformed, columns, chunk, self._draws, outputs, mirrors)


def _is_wholly_theirs(step: Any) -> bool:
    """Some transforms, such as `ColorJitter`, have functions as their steps."""
    return str(getattr(step, "__module__", "")).startswith("albumentations.") and type(step).__name__ != "Lambda"


def _may_draw(step: Any) -> bool:
    has_several_sizes = isinstance(getattr(step, "max_size", None), list | tuple)
    has_random_place = getattr(step, "position", None) == "random"
    return type(step).__name__ not in _DETERMINISTIC or step.p < 1 or has_several_sizes or has_random_place


def _may_move(step: Any) -> bool:
    """Their transforms of colours alone are no `DualTransform`. Dropping out areas moves nothing, but may mask them."""
    bases = _their_bases(step)
    return "DualTransform" in bases and bases.isdisjoint(_DUAL_BUT_STILL)
