"""Tells which ops move pixels, so that masks and boxes must move too. Of a function, nothing can tell."""

from typing import Any

from headrace._ops.albumentations import Albumentations
from headrace._ops.crops import Pad, Resize
from headrace._ops.detection import DrawMasks, LetterBox, RandomZoomOut, ScaleJitter
from headrace._ops.op import BuiltInOp, Function, Op
from headrace._ops.roles import Keypoints, Masks, Roles
from headrace._ops.scene import GeometricOp
from headrace._ops.torchvision import Torchvision
from headrace._ops.turns import RandomHorizontalFlip, RandomRot90, RandomVerticalFlip

# The names of torchvision's classes, which are the same in both of its versions.
_STRETCHES = frozenset({"Resize", "RandomResize", "RandomShortestSize", "ScaleJitter"})
_KEEP_ALL_IN_VIEW = _STRETCHES | {"Pad", "RandomHorizontalFlip", "RandomVerticalFlip", "RandomZoomOut"}
_MOVES = _KEEP_ALL_IN_VIEW | {
    *("AugMix", "AutoAugment", "CenterCrop", "ElasticTransform", "FiveCrop", "RandAugment", "RandomAffine"),
    *("RandomCrop", "RandomIoUCrop", "RandomPerspective", "RandomResizedCrop", "RandomRotation", "TenCrop"),
    "TrivialAugmentWide",
}
_OURS_BY_NAME = {
    DrawMasks: "Resize",
    LetterBox: "Pad",
    Pad: "Pad",
    RandomHorizontalFlip: "RandomHorizontalFlip",
    RandomRot90: "RandomHorizontalFlip",
    RandomVerticalFlip: "RandomVerticalFlip",
    RandomZoomOut: "RandomZoomOut",
    Resize: "Resize",
    ScaleJitter: "ScaleJitter",
}
_ANY_MOVE = "RandomAffine"


def moves_pixels(op: Op) -> bool:
    return bool(_moves_in(op))


def only_stretches(op: Op) -> bool:
    """Whether each pixel stays at the same share of the image's height and width."""
    return _moves_in(op) <= _STRETCHES


def may_drop_boxes(op: Op) -> bool:
    return not _moves_in(op) <= _KEEP_ALL_IN_VIEW


def require_instances_in_step(op: Op, roles: Roles) -> None:
    """An op of the user's gets one column at a time, so it cannot move instance masks and keypoints."""
    if not roles.has(Masks | Keypoints):
        return
    for inner in op._inner_ops():
        require_instances_in_step(inner, roles)
    if isinstance(op, BuiltInOp | Function | Torchvision | Albumentations) or op.is_geometric is False:
        return
    if not moves_pixels(op):
        raise TypeError(f"Beside masks or keypoints, {op} must set is_geometric to True or False.")
    raise TypeError(
        f"{op} cannot move hr.Masks or hr.Keypoints. Use an op of headrace.transforms, or a function, which gets all "
        f"the columns."
    )


def _moves_in(op: Op) -> set[str]:
    """Each by the name of a torchvision transform of its kind."""
    if op._is_geometric:
        return {_ANY_MOVE}
    if isinstance(op, Torchvision):
        return _moves_in_torchvision(op._op)
    if isinstance(op, GeometricOp) or op.is_geometric:
        return {next((name for kind, name in _OURS_BY_NAME.items() if isinstance(op, kind)), _ANY_MOVE)}
    return {name for inner in op._inner_ops() for name in _moves_in(inner)}


def _moves_in_torchvision(transform: Any) -> set[str]:
    bases = [base for base in type(transform).__mro__ if base.__module__.startswith("torchvision.")]
    names = {base.__name__ for base in bases if base.__name__ in _MOVES}
    children = transform.children() if hasattr(transform, "children") else ()
    for inner in (*getattr(transform, "transforms", ()), *children):
        names |= _moves_in_torchvision(inner)
    return names
