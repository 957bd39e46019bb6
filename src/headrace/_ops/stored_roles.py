"""Roles as `write_tfrecord` notes them, so that a written image still moves with its boxes. See docs/formats.md."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any, NamedTuple

from headrace._ops.roles import Boxes, Declared, Image, Keypoints, Mask, Masks, checks_units

_KINDS: dict[str, type[Declared]] = {
    "image": Image,
    "mask": Mask,
    "boxes": Boxes,
    "masks": Masks,
    "keypoints": Keypoints,
}


class StoredRoles(NamedTuple):
    scenes: tuple[dict[str, Declared], ...]
    doubts: Mapping[str, str]
    """Why a column's role may no longer hold."""
    describes_upright_images: bool

    def described(self) -> dict[str, Any]:
        """As values that JSON can hold."""
        scenes = [{name: _described(role) for name, role in scene.items()} for scene in self.scenes]
        return {"scenes": scenes, "doubts": dict(self.doubts), "upright": self.describes_upright_images}

    @classmethod
    def parsed(cls, described: Mapping[str, Any]) -> "StoredRoles":
        """Raises AttributeError, LookupError, TypeError or ValueError if the description is unsound."""
        scenes = tuple({name: _parsed(role) for name, role in scene.items()} for scene in described["scenes"])
        return cls(scenes, dict(described["doubts"]), bool(described["upright"]))


def _described(role: Declared) -> dict[str, Any]:
    kind = next(name for name, kind in _KINDS.items() if isinstance(role, kind))
    arguments = {field.name: _plain(getattr(role, field.name)) for field in fields(_KINDS[kind]) if field.init}
    if isinstance(role, Boxes) and checks_units(role):
        arguments["normalized"] = None
    return {"kind": kind, **arguments}


def _plain(value: Any) -> Any:
    """A number may have been given as one of NumPy's, or as a fraction."""
    if isinstance(value, tuple | list):
        return list(map(_plain, value))
    if isinstance(value, int | str | None):
        return value
    return float(value)


def _parsed(described: Mapping[str, Any]) -> Declared:
    arguments = dict(described)
    return _KINDS[arguments.pop("kind")](**arguments)
