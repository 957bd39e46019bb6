"""Tries a user's function on a few samples, to see whether the roles of a scene's columns still hold after it."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from headrace._api.box_checks import few_samples
from headrace._core.columns import is_numbers
from headrace._core.errors import RecordError
from headrace._core.memory import Array
from headrace._engine.inline import batch_at
from headrace._ops.comparing import Change, change_between
from headrace._ops.op import Op
from headrace._ops.roles import Boxes, Declared, Image, Keypoints, Mask, Masks
from headrace._plan.nodes import Apply, Node, Read
from headrace._plan.plan import Plan
from headrace._plan.scenes import Scene, Scenes
from headrace._plan.stages import Stage
from headrace._plan.transform import Transform
from headrace._sources.sequence import SequenceSource

Sample = dict[str, Any]

# Each later op that moves pixels asks again.
_doubts_by_map: "WeakKeyDictionary[Apply, dict[str, str]]" = WeakKeyDictionary()


def require_nothing_left_behind(chain: Node, names: tuple[str, ...], op: Op, scene: Scene) -> None:
    """For a function that gets only some columns of a scene."""
    pictures = [name for name in names if isinstance(scene.get(name), Image | Mask)]
    others = {name: role for name, role in scene.items() if name not in names}
    if not (pictures and others):
        return
    for before, after in _trials(chain, Transform.of(names, None, [op], {})):
        for picture in pictures:
            change = change_between(before.get(picture), after.get(picture))
            for name, role in others.items():
                if name in before and _no_longer_fits(role, change):
                    raise ValueError(
                        f"{op} moves the pixels of {picture!r} without {name!r}, which shows the same area. Use an op "
                        f"of headrace.transforms, or give this transform() a mapping of roles, so that the function "
                        f"gets all the columns. If that is meant, pass alone=True."
                    )


def doubts_after_map(node: Apply, scenes: Scenes) -> dict[str, str]:
    """Why a column's role may no longer hold after this `map` or `map_batches`."""
    if node not in _doubts_by_map:
        doubts: dict[str, str] = {}
        for before, after in _trials(node.below, node.stage):
            for scene in scenes.each:
                kept = {name: role for name, role in scene.items() if name in before and name in after}
                doubts |= _doubts_in(kept, before, after, node.stage)
        _doubts_by_map[node] = doubts
    return _doubts_by_map[node]


def _doubts_in(scene: Scene, before: Sample, after: Sample, stage: Stage) -> dict[str, str]:
    pictures = [name for name, role in scene.items() if isinstance(role, Image | Mask)]
    changes = {name: change_between(before[name], after[name]) for name in pictures}
    doubts = {}
    for name, role in scene.items():
        if isinstance(role, Boxes) and not _are_among(after[name], before[name]):
            doubts[name] = f"{stage} has changed it since"
        elif isinstance(role, Boxes) or _are_equal(before[name], after[name]):
            for picture, change in changes.items():
                if _no_longer_fits(role, change):
                    doubts[name] = f"{stage} has moved {picture!r} without it"
    return doubts


def _no_longer_fits(role: Declared, change: Change) -> bool:
    """A new size may be a mere stretch, after which other images and normalized boxes still show the same area."""
    if change is Change.RESIZED:
        return isinstance(role, Mask | Masks) or (isinstance(role, Boxes | Keypoints) and not role.normalized)
    if change is Change.EXTENDED:
        return not isinstance(role, Boxes | Keypoints) or bool(role.normalized)
    return change is Change.TURNED


def _are_equal(first: Any, second: Any) -> bool:
    if isinstance(first, bytes) and isinstance(second, bytes):
        return first == second
    return is_numbers(first) and is_numbers(second) and np.array_equal(first, second)


def _are_among(boxes: Any, earlier: Any) -> bool:
    """A function that only casts, reshapes, sorts or drops boxes keeps their format."""
    try:
        rows, earlier_rows = _rows_of(boxes), _rows_of(earlier)
    except (TypeError, ValueError):
        return False
    return {*map(tuple, rows.tolist())} <= {*map(tuple, earlier_rows.tolist())}


def _rows_of(boxes: Any) -> Array:
    return np.asarray(boxes, np.float32).reshape(-1, 4)


def _trials(chain: Node, stage: Stage) -> Iterator[tuple[Sample, Sample]]:
    """Samples before and after the stage. The chain is computed only once, as code in it may be random."""
    upstream = Plan(chain, None)
    samples = [] if upstream.stream and upstream.stream.batched else few_samples(upstream)
    if not samples:
        return
    plan = Plan(Apply(Read(SequenceSource(samples, None, None)), stage), None)
    for index, sample in enumerate(samples):
        with suppress(RecordError):  # The loader will report it.
            yield sample, batch_at(plan, index)
