"""Hands the columns of a sample to albumentations by their roles, and takes them back."""

import copy
import random
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import albumentations
import numpy as np

from headrace._core.memory import Array
from headrace._ops.roles import Boxes, Image, Keypoints, Mask, Masks, Roles
from headrace._ops.torchvision import steps_in
from headrace._users_code.sample_seeds import seeded_globals


class Pipeline:
    """A copy of the user's transform for one chunk. Transforms keep their draws in themselves, so none is shared."""

    def __init__(self, op: Any, roles: Roles, box_settings: Any, seeds_globals: bool) -> None:
        self._seeds_globals = seeds_globals
        images, masks, self._box_columns = (_indices(roles, kind) for kind in (Image, Mask, Boxes))
        self._mask_columns = masks
        # Each of these targets takes the instances of all its columns, end to end.
        self._joined_columns = {"masks": _indices(roles, Masks), "keypoints": _indices(roles, Keypoints)}
        self._names = _names("image", images) | _names("mask", masks)

        own_op = _copy_of(op)
        for role in roles.each:
            if isinstance(role, Mask):
                _fill_masks_with(role.fill, own_op)
        further_targets = {name: name.partition(" ")[0] for name in self._names.values() if " " in name}
        own_box_settings = _for_corners(box_settings) if self._box_columns else None
        point_settings = None
        if roles.has(Keypoints):
            point_settings = albumentations.KeypointParams("xy", remove_invisible=False)
            _keep_all_points(own_op)
        self._compose = albumentations.Compose([own_op], own_box_settings, point_settings, further_targets)

    def transformed(self, values: Sequence[Any], rng: Any) -> list[Any]:
        """Boxes are corners in pixels. Those that albumentations drops come back empty."""
        inputs = {name: np.ascontiguousarray(values[index]) for index, name in self._names.items()}
        if self._box_columns:
            corners = np.concatenate([values[index] for index in self._box_columns])
            inputs["bboxes"] = np.column_stack([corners, np.arange(len(corners))]).astype(np.float32)
        for target, indices in self._joined_columns.items():
            if any(len(values[index]) for index in indices):
                inputs[target] = np.concatenate([np.asarray(values[index]) for index in indices])

        outputs = self._called(inputs, rng)

        results = list(values)
        for index, name in self._names.items():
            results[index] = np.asarray(outputs[name])
        for index in self._mask_columns:  # OpenCV narrows int64.
            results[index] = results[index].astype(values[index].dtype, copy=False)
        if self._box_columns:
            corners = _in_given_order(outputs["bboxes"], len(inputs["bboxes"]))
            for index in self._box_columns:
                results[index], corners = np.split(corners, [len(values[index])])
        for target in self._joined_columns.keys() & inputs.keys():
            instances = np.asarray(outputs[target])
            if len(instances) != len(inputs[target]):
                raise ValueError(f"the transform drops or repeats {target}, so they would not fit their instances")
            for index in self._joined_columns[target]:
                results[index], instances = np.split(instances, [len(values[index])])
        return results

    def _called(self, inputs: dict[str, Array], rng: Any) -> Any:
        if rng is None:
            return self._compose(**inputs)
        python_seed, global_seed = rng.integers(2**63, size=2).tolist()
        # Not `set_random_seed`, which gives all steps equal generators, so that they would all draw the same numbers.
        self._compose.set_random_state(rng, random.Random(python_seed))
        with seeded_globals(global_seed) if self._seeds_globals else nullcontext():
            return self._compose(**inputs)


def _indices(roles: Roles, kind: type) -> list[int]:
    return [index for index, role in enumerate(roles.each) if isinstance(role, kind)]


def _names(target: str, indices: list[int]) -> dict[int, str]:
    """The first column has the target's own name, and the others have a number after it."""
    return {index: f"{target} {number}" if number else target for number, index in enumerate(indices)}


def _copy_of(op: Any) -> Any:
    """Its generators are slow to copy, and are replaced before any use."""
    generators = [getattr(step, name, None) for step in steps_in(op) for name in ("random_generator", "py_random")]
    return copy.deepcopy(op, {id(generator): generator for generator in generators})


def _fill_masks_with(fill: float, op: Any) -> None:
    """A step keeps any `fill_mask` other than the default."""
    for step in steps_in(op):
        if getattr(step, "fill_mask", None) == 0:
            step.fill_mask = fill


def _keep_all_points(op: Any) -> None:
    """A point keeps its place among those of its instance, also where it has left the image."""
    for step in steps_in(op):
        if processor := getattr(step, "processors", {}).get("keypoints"):
            processor.params.remove_invisible = False


def _for_corners(box_settings: Any) -> Any:
    """The user's limits stay. Each box carries its number in place of labels, and may reach past the image."""
    settings = copy.copy(box_settings) if box_settings else albumentations.BboxParams("pascal_voc")
    settings.format = "pascal_voc"
    settings.label_fields = None
    settings.clip = True
    settings.filter_invalid_bboxes = True
    return settings


def _in_given_order(boxes: Array, count: int) -> Array:
    corners = np.zeros((count, 4))
    if len(boxes):
        numbers = boxes[:, 4].astype(np.int64)
        if len(np.unique(numbers)) < len(numbers):
            raise ValueError("the transform splits or adds boxes, so the values that follow them would not fit")
        corners[numbers] = boxes[:, :4]
    return corners
