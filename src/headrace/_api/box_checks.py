"""Refuses, while a chain is built, the uses of boxes that would give wrong ones."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from headrace._core.errors import RecordError
from headrace._core.schema import Feature, Schema, is_fixed
from headrace._engine.inline import batch_at, first_results
from headrace._ops.roles import Boxes, Image, Keypoints
from headrace._plan.padding import Padding
from headrace._plan.plan import Plan
from headrace._plan.scenes import Scene, columns_of, scenes_of
from headrace._sources.sampling import spread

if TYPE_CHECKING:
    from headrace._api.dataset import Dataset

_LOOKED_AT = 8
_NAME_OF_BOXES = re.compile(r"(?<![a-z])(b|bounding)?box(es)?$", re.IGNORECASE)


def looks_like_boxes(name: str, feature: Feature) -> bool:
    if feature.shape == (None, 4):
        return True
    may_be_boxes = feature.shape is None or feature.shape[1:] in ((), (4,))
    return may_be_boxes and _NAME_OF_BOXES.search(name) is not None


def require_all_followers(dataset: "Dataset", scene: Scene) -> None:
    """For an op that may drop boxes. Looks at a few samples for other columns with a value for each box."""
    boxes = {name: role for name, role in scene.items() if isinstance(role, Boxes)}
    if not boxes or (dataset._batching and dataset._batching.is_given):
        return
    chain = dataset._node
    settled = columns_of(scene).union(*(role.unrelated for role in boxes.values()))
    wanted = None
    if chain.schema is not None:
        others = [name for name, feature in chain.schema.items() if name not in settled and _may_follow(feature)]
        if not others or not chain.schema.keys() >= boxes.keys():
            return
        wanted = [*boxes, *others]
    samples = few_samples(Plan(chain, None, wanted))
    for name in boxes:
        counts = [_box_count(sample.get(name)) for sample in samples]
        for other in samples[0] if any(counts) else ():
            if other not in settled and [_value_count(sample.get(other)) for sample in samples] == counts:
                raise ValueError(
                    f"{other!r} has a value for each box of {name!r}, and would keep those of boxes that are dropped. "
                    f"{_advice_for(samples, other)}, or add it to hr.Boxes(unrelated=[...]) if it is not theirs."
                )


def _may_follow(feature: Feature) -> bool:
    if feature.shape is None or len(feature.shape) in (1, 2):
        return True
    is_image = feature.axes is not None or (feature.shape[:2] == (None, None) and feature.shape[-1] is not None)
    return len(feature.shape) == 3 and feature.shape[0] is None and not is_image


def _advice_for(samples: list[dict[str, Any]], name: str) -> str:
    if any(getattr(sample.get(name), "ndim", 0) == 3 for sample in samples):
        return "Give it the role hr.Masks() or hr.Keypoints()"
    return "Add it to hr.Boxes(follow=[...])"


def few_samples(plan: Plan) -> list[dict[str, Any]]:
    """Damaged records are left for the loader to report."""
    samples: list[dict[str, Any]] = []
    if plan.stream:
        with suppress(RecordError):
            samples = first_results(plan, plan.stream)
        return samples
    length = _LOOKED_AT if plan.root.length is None else plan.root.length
    for position in spread(length, _LOOKED_AT).tolist():
        with suppress(RecordError):
            samples.append(batch_at(plan, position))
    return samples


def _box_count(value: Any) -> int:
    return value.size // 4 if isinstance(value, np.ndarray) else 0


def _value_count(value: Any) -> int | None:
    is_sequence = value.ndim in (1, 2, 3) if isinstance(value, np.ndarray) else isinstance(value, list)
    return len(value) if is_sequence else None


def require_boxes_that_survive_padding(dataset: "Dataset", pad: Any, padding: Padding | None) -> None:
    """Normalized boxes are shares of their own image, which padding makes larger."""
    if pad is None:
        return
    for scene in scenes_of(dataset._node).each:
        shares = [name for name, role in scene.items() if _is_share_of_image(role)]
        images = [name for name, role in scene.items() if isinstance(role, Image) and _is_padded(name, pad)]
        if not (shares and images):
            continue
        schema = dataset.schema
        shares = [name for name in shares if name in schema]
        images = [name for name in images if name in schema and _may_grow(name, schema, padding)]
        if shares and images and isinstance(scene[shares[0]], Keypoints):
            raise ValueError(
                f"{shares[0]!r} is normalized, so it would not fit {images[0]!r} once that is padded. Resize or crop "
                f"to one size, or use keypoints in pixels."
            )
        if shares and images:
            raise ValueError(
                f"{shares[0]!r} is normalized, so it would not fit {images[0]!r} once that is padded. Resize or crop "
                f"to one size, or use boxes in pixels. If the model expects shares of the image without its padding, "
                f"as DETR does, pass hr.Boxes(normalized=True, unpadded=True)."
            )


def _may_grow(name: str, schema: Schema, padding: Padding | None) -> bool:
    if not is_fixed(schema[name]):
        return True
    return padding is not None and padding.features(schema)[name] != schema[name]


def _is_share_of_image(role: object) -> bool:
    if isinstance(role, Keypoints):
        return role.normalized
    return isinstance(role, Boxes) and bool(role.normalized) and not role.unpadded


def _is_padded(name: str, pad: Any) -> bool:
    return pad.get(name) is not None if isinstance(pad, Mapping) else True
