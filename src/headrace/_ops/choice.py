"""`RandomApply` and `RandomChoice`: ops that run other ops on some of the rows."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from headrace._core.columns import Columns, in_groups, take
from headrace._core.memory import Array
from headrace._core.schema import Feature, common_feature
from headrace._ops.arguments import probability
from headrace._ops.layouts import parts_of
from headrace._ops.op import BuiltInOp, Chunk, Op, Pending, all_rendered
from headrace._ops.roles import Image, Masks, Roles
from headrace._ops.scene import GeometricOp, Scene
from headrace._ops.wrapping import as_op, outputs_of
from headrace._order.keys import fold, uniform


class _InPlace(GeometricOp):
    def _move(self, scene: Scene, keys: Array) -> None:
        pass


_IN_PLACE = _InPlace()


class _Branching(BuiltInOp):
    _fuses_as = "choice"
    _is_random = True

    def __init__(self, branches: list[list[Op]], weights: Sequence[float]) -> None:
        self._branches = branches
        self._thresholds = np.cumsum(weights)[:-1] / np.sum(weights)
        self._minds_axes = any(op._minds_axes for branch in branches for op in branch)
        kinds = {op._works_on_batches for branch in branches for op in branch}
        if len(kinds) > 1:
            raise TypeError(f"{type(self).__name__} cannot hold both ops on samples and ops on batches.")
        self._works_on_batches = kinds.pop()

    def _inner_ops(self) -> list[Op]:
        return [op for branch in self._branches for op in branch]

    def _can_skip_rows(self, features: Sequence[Feature]) -> bool:
        return all(op._can_skip_rows(features) for op in self._inner_ops())

    def _when_skipped(self) -> list[Op]:
        return self._branches[0][0]._when_skipped()

    def _require_roles(self, roles: Roles) -> None:
        for op in self._inner_ops():
            op._require_roles(roles)

    def _output_as(self, feature: Feature, roles: Roles, index: int) -> Feature:
        if index not in roles.zooms:
            feature = _IN_PLACE._output_as(feature, roles, index)
        results = []
        for branch in self._branches:
            result = feature
            for op in branch:
                result = op._output_as(result, roles, index)
            results.append(result)
        if index not in roles.zooms and not isinstance(roles.each[index], Masks):
            return results[0]
        common = results[0]
        for result in results[1:]:
            merged = common_feature(common, result)
            if merged is None or (index in roles.zooms and _differ_in_channels(common, result)):
                raise TypeError(f"{self} would make some samples {common} and others {result}.")
            common = merged
        return common

    def _run(self, columns: list[Pending], chunk: Chunk) -> list[Pending]:
        choices = self._thresholds.searchsorted(uniform(chunk.keys, 1)[:, 0], side="right")
        features_and_roles = zip(chunk.features, chunk.roles.each, strict=True)
        images = [feature for feature, role in features_and_roles if isinstance(role, Image)]
        if chunk.roles.has_annotations:  # So that they have one form, whether a branch moves them or not.
            columns = _IN_PLACE._run(columns, chunk)
        elif self._can_skip_rows(images):
            return self._run_masked(choices, columns, chunk)
        if (choices == choices[0]).all():
            return self._run_branch(int(choices[0]), columns, chunk)
        whole = all_rendered(columns, chunk)

        def run_rows(choice: int, rows: Array) -> Columns:
            part = chunk._replace(request=chunk.request.rows(rows), keys=chunk.keys[rows])
            taken: list[Pending] = [take(column, rows, part.request.memory) for column in whole.values()]
            return all_rendered(self._run_branch(choice, taken, part), part)

        return list(in_groups(choices, run_rows, chunk.request.memory).values())

    def _run_masked(self, choices: Array, columns: list[Pending], chunk: Chunk) -> list[Pending]:
        """Every branch sees all rows and changes only its own, so the images stay one recipe."""
        for choice in range(len(self._branches)):
            chosen = choices == choice
            if chunk.chosen is not None:
                chosen &= chunk.chosen
            columns = self._run_branch(choice, columns, chunk._replace(chosen=chosen))
        return columns

    def _run_branch(self, choice: int, columns: list[Pending], chunk: Chunk) -> list[Pending]:
        features = chunk.features
        for step, op in enumerate(self._branches[choice]):
            keys = fold(chunk.keys, np.array([step]))  # Each op of the branch has draws of its own.
            columns = op._run(columns, chunk._replace(features=features, keys=keys))
            features = outputs_of(op, chunk.names, features, chunk.roles)
        return columns


class RandomApply(_Branching):
    """Applies all of some ops to a sample, or none of them.

    The ops must keep the dtype and the layout. Around `MixUp` or `CutMix`, the choice is made for a whole batch.

    Args:
        transforms: The list of ops, which run in this order.
        p: The probability that they are applied.

    Example:
        >>> tiny = hr.from_arrays({"image": np.uint8([[[1, 2], [3, 4]]])})
        >>> both_flips = T.RandomApply([T.RandomHorizontalFlip(1), T.RandomVerticalFlip(1)], p=1)
        >>> tiny.transform("image", both_flips)[0]["image"].tolist()
        [[4, 3], [2, 1]]
    """

    def __init__(self, transforms: Sequence[Any], p: float = 0.5) -> None:
        ops = _ops(transforms)
        super().__init__([ops, ops[0]._when_skipped()], [probability(p), 1 - p])


class RandomChoice(_Branching):
    """Applies one of several ops to a sample, chosen at random.

    All of the ops must give the same dtype and layout. Between `MixUp` and `CutMix`, the choice is made for a whole
    batch.

    Args:
        transforms: The list of ops to choose from.
        p: A weight of 0 or more for each op. The weights need not add up to 1. By default all ops are as likely.

    Example:
        >>> photos = hr.from_arrays({"image": np.zeros((4, 20, 40, 3), np.uint8)})
        >>> either = T.RandomChoice([T.GaussianBlur(3), T.ColorJitter(0.4)], p=[1, 3])
        >>> photos.transform("image", either)[0]["image"].shape
        (20, 40, 3)
    """

    def __init__(self, transforms: Sequence[Any], p: Sequence[float] | None = None) -> None:
        ops = _ops(transforms)
        weights = np.ones(len(ops)) if p is None else np.asarray(p, float)
        if weights.shape != (len(ops),) or not (weights.min() >= 0 and 0 < weights.sum() < np.inf):
            raise ValueError(f"p must have a weight of 0 or more for each of the {len(ops)} transforms; got {p!r}.")
        super().__init__([[op] for op in ops], weights.tolist())


def _differ_in_channels(first: Feature, second: Feature) -> bool:
    if not (first.shape and second.shape) or first.channels_first:
        return False
    pixels = (parts_of(first).pixel, parts_of(second).pixel)
    return pixels[0] != pixels[1] and (None,) not in pixels


def _ops(transforms: Sequence[Any]) -> list[Op]:
    if not isinstance(transforms, Iterable) or not (transforms := list(transforms)):
        raise TypeError(f"transforms must be a list of one or more ops; got {transforms!r}.")
    return [as_op(op) for op in transforms]
