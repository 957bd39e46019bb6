"""The text of ops and roles in a cache's key. Caches on disk are found by it, so its form must never change."""

import inspect
from typing import Any

from headrace._ops import op_traits
from headrace._ops.op import BuiltInOp, Function, Op
from headrace._ops.roles import Boxes, Image, Keypoints, Mask, Masks, Role, Roles
from headrace._ops.torchvision import Torchvision
from headrace._sample_cache.code import visible_parts
from headrace._sample_cache.stored_names import BUILT_IN_OPS, stored_class_name, stored_name

# An argument that is left out stands for the default below. Any other default is written into the key.
_UNWRITTEN_DEFAULTS: dict[str, dict[str, Any]] = {
    "DecodeImage": {"mode": "RGB", "apply_exif_orientation": None, "dtype": "uint8", "verify": None, "draft": False},
    "DecodeRaw": {"dtype": "uint8", "shape": None, "little_endian": True},
    "DecodeTensor": {"dtype": None, "shape": None},
    "DecodeVideo": {"stride": 1, "fps": None, "start": "random", "pad": None},
    "GaussianBlur": {"sigma": (0.1, 2.0)},
    "Grayscale": {"num_output_channels": 1},
    "Normalize": {"mean": 0, "std": 1, "inplace": False},
    "Pad": {"fill": 0, "padding_mode": "constant"},
    "ReadFile": {"pattern": "."},
    "Resize": {"interpolation": "bilinear", "max_size": None, "antialias": True, "align_corners": False},
    "ToDtype": {"scale": False},
}


def is_built_in(op: Op) -> bool:
    """A user's subclass of a built-in op is not."""
    return type(op) in BUILT_IN_OPS


def op_key(op: Op) -> str:
    call = _call(op) + _version(op) + _defaults(op)
    if is_built_in(op):
        return f"{call}{op_traits.drafted(op) or ''}"
    return call + visible_parts(op)


def _call(op: Op) -> str:
    if _has_users_repr(op):  # It may show settings that nothing else does.
        return repr(op)
    if isinstance(op, Function):
        return stored_name(op_traits.wrapped(op))
    if isinstance(op, Torchvision):
        return f"Torchvision({stored_class_name(type(op_traits.wrapped(op)))})"
    arguments = op_traits.arguments_as_typed(op) if isinstance(op, BuiltInOp) else []
    return f"{stored_class_name(type(op))}({', '.join(arguments)})"


def _has_users_repr(op: Op) -> bool:
    owner = next(kind for kind in type(op).__mro__ if "__repr__" in vars(kind))
    return owner is not object and not owner.__module__.startswith("headrace.")


def _version(op: Op) -> str:
    """A user's subclass inherits the arithmetic of a built-in op, and so its version."""
    versions = [BUILT_IN_OPS[kind].version for kind in type(op).__mro__ if kind in BUILT_IN_OPS]
    version = versions[0] if versions else 1
    return "" if version == 1 else f"@{version}"


def _defaults(op: Op) -> str:
    """Of the built-in op that it is or extends. The defaults of a user's own class are in the digest of its code."""
    kind = next((kind for kind in type(op).__mro__ if kind in BUILT_IN_OPS), None)
    if kind is None:
        return ""
    unwritten = _UNWRITTEN_DEFAULTS.get(BUILT_IN_OPS[kind].name, {})
    parameters = inspect.signature(kind.__init__).parameters.values()  # type: ignore[misc]
    others = {each.name: each.default for each in parameters if each.default != unwritten.get(each.name, each.empty)}
    return f" with the defaults {others}" if others else ""


def roles_key(roles: Roles) -> str:
    if not roles.are_declared:
        return ""
    key = str([(stored_class_name(type(role)), *_settings(role)) for role in roles.each])
    return f"{key}{roles.owners}" if roles.owners else key


def _settings(role: Role) -> tuple[object, ...]:
    if isinstance(role, Image):
        return (role.scale,)
    if isinstance(role, Mask):
        return (role.fill, role.scale)
    if isinstance(role, Boxes):
        return (role.format, role.follow, role.normalized, role.min_size)
    if isinstance(role, Keypoints):
        return (role.flip_pairs, role.normalized)
    if isinstance(role, Masks):
        return ()
    return (role.boxes,)
