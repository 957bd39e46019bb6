"""Makes ops of what users pass as ops, and finds what they do to columns."""

from typing import Any

from headrace._core.schema import Feature
from headrace._ops.albumentations import Albumentations, is_albumentations
from headrace._ops.annotations import with_mask_sizes
from headrace._ops.layouts import how_to_name_a_clip, is_clip, may_be_a_grey_clip
from headrace._ops.motion import moves_pixels, require_instances_in_step
from headrace._ops.op import Function, Op
from headrace._ops.pillow_transforms import Pillow, wants_pillow
from headrace._ops.roles import Masks, Roles
from headrace._ops.torchvision import Torchvision, is_torchvision

_LIBRARIES = ("torchvision", "timm.data", "albumentations")


class Concurrently(Op):
    """Carries `concurrent=True` to the transform, which takes the op out again. Users' own ops are never changed."""

    def __init__(self, inner: Op) -> None:
        self.inner = inner
        self._works_on_batches = inner._works_on_batches

    def __repr__(self) -> str:
        return repr(self.inner)


def as_op(op: Any, concurrent: bool = False) -> Op:
    if concurrent:
        plain = as_op(op)
        return Concurrently(plain) if plain._users_code(False) else plain
    if isinstance(op, Op):
        return op
    if isinstance(op, type) and (issubclass(op, Op) or op.__module__.startswith(_LIBRARIES)):
        raise TypeError(f"{op.__name__} is a class. Pass an instance, as in {op.__name__}().")
    if not callable(op):
        raise TypeError(f"transform takes ops and functions, each as its own argument; got {op!r}.")
    if is_albumentations(op):
        return Albumentations(op)
    if wants_pillow(op):
        return Pillow(op)
    return Torchvision(op) if is_torchvision(op) else Function(op)


def outputs_of(op: Op, names: tuple[str, ...], features: tuple[Feature, ...], roles: Roles) -> tuple[Feature, ...]:
    require_instances_in_step(op, roles)
    op._require_roles(roles)
    if op._minds_axes and len(names) > 1:
        _require_names_beside_clips(names, features, roles)
    results = []
    for index, (name, feature) in enumerate(zip(names, features, strict=True)):
        try:
            results.append(op._output_as(feature, roles, index))
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"Column {name!r}: {error}").with_traceback(error.__traceback__) from None
    return with_mask_sizes(results, roles) if roles.has(Masks) and moves_pixels(op) else tuple(results)


def _require_names_beside_clips(names: tuple[str, ...], features: tuple[Feature, ...], roles: Roles) -> None:
    """Three unnamed axes count as height x width x channel, so the masks of a clip would be cut in time."""
    clips = [names[index] for index in roles.zooms if is_clip(features[index])]
    for index in roles.zooms if clips else ():
        if may_be_a_grey_clip(features[index]):
            raise TypeError(
                f"Column {names[index]!r} is beside the clip {clips[0]!r}, so its axes need names too. "
                f"{how_to_name_a_clip()}. For one image or mask, name them 'height width' or 'height width channel'."
            )
