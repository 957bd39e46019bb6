"""The stage of `Dataset.views`, which gives each sample stacks of augmented views from one decode.

Each row is repeated for its views, so the ops run once for all views of a kind. The ops that only note a recipe run
first, for all kinds. Those recipes are rendered together, and any other ops follow. Recipes that
end on a GPU are staged from the shared decode instead.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from headrace._core.blobs import Blobs
from headrace._core.columns import Columns, DeviceColumn, LentArrays, detached, join, take
from headrace._core.errors import RowError, blaming_column, blaming_rows, require_columns
from headrace._core.memory import Array, Memory
from headrace._core.schema import UNKNOWN, Feature, Schema, common_feature, is_fixed
from headrace._ops import op_traits
from headrace._ops.device_stacks import DeviceStacks, LaterStaging, StagedCopies, Unstaged
from headrace._ops.passes import Pass
from headrace._ops.pixels import Pixels
from headrace._ops.roles import Declared, Image
from headrace._ops.shared_decoding import Copies, RenderedCopies, render_from_one_decode
from headrace._order.keys import fold
from headrace._order.request import Request
from headrace._plan.members import feature_of_group, nested
from headrace._plan.rehearsal import noted
from headrace._plan.stages import Stage, Wanted
from headrace._plan.transform import Transform
from headrace._users_code.calling import UsersCode


@dataclass(frozen=True, eq=False)
class ViewKind:
    """Views that have the same ops, and draws of their own."""

    count: int
    transforms: tuple[Transform, ...]
    results: Schema
    is_fused: bool = True

    @cached_property
    def phases(self) -> tuple[list[Transform], list[Transform]]:
        """The transforms that leave their images as recipes, and the rest."""
        early: list[Transform] = []
        if not self.is_fused:
            return early, [single for transform in self.transforms for single in transform.one_op_each()]
        for index, transform in enumerate(self.transforms):
            steps = transform.steps
            cut = _steps_that_only_note(transform)
            features = steps[cut].inputs if cut < len(steps) else transform.results
            if cut:
                early.append(Transform(transform.names, steps[:cut], features, unrendered=frozenset(transform.names)))
            if cut < len(steps):
                return early, [replace(transform, steps=steps[cut:]), *self.transforms[index + 1 :]]
        return early, []

    @cached_property
    def only_looked_at(self) -> frozenset[str]:
        """The columns that its first op neither changes nor passes on, so that the views need no copies of them."""
        if not self.transforms or not op_traits.only_views_input(self.transforms[0].steps[0].op):
            return frozenset()
        first = self.transforms[0]
        return frozenset(first.names[index] for index in first.steps[0].roles.zooms)


def _steps_that_only_note(transform: Transform) -> int:
    for count, (op, inputs, roles, _) in enumerate(transform.steps):
        if op_traits.users_code(op, False):
            return count
        if op_traits.fuses_as(op) == "gpu":
            continue
        if op_traits.fuses_as(op) == "choice" and roles.has_annotations:  # Each branch then renders its own rows.
            return count
        images = [feature for feature, role in zip(inputs, roles.each, strict=True) if isinstance(role, Image)]
        if any(noted(op, feature, None) is None for feature in images):
            return count
    return len(transform.steps)


@dataclass(frozen=True, eq=False)
class Stack:
    """One entry of the mapping that `views` takes."""

    name: str
    kinds: tuple[ViewKind, ...]
    new_names: Mapping[str, str]
    """The column that it makes of each input."""

    @property
    def count(self) -> int:
        return sum(kind.count for kind in self.kinds)

    def feature_of_view(self, column: str) -> Feature:
        common = self.kinds[0].results.get(column, UNKNOWN)
        for kind in self.kinds[1:]:
            own = kind.results.get(column, UNKNOWN)
            merged = common_feature(common, own)
            if merged is None or _differ_in_size(common, own):
                raise TypeError(
                    f"The views of {self.name!r} cannot share an axis, as some are {common} and others {own}. Give "
                    f"them names of their own."
                )
            common = merged
        return common


def _differ_in_size(first: Feature, second: Feature) -> bool:
    sizes = zip(first.shape or (), second.shape or (), strict=False)
    return any(None not in pair and pair[0] != pair[1] for pair in sizes)


class _Underway(NamedTuple):
    """The views of one kind for a chunk. Those of one sample are neighbours."""

    kind: ViewKind
    request: Request
    owners: Array
    """The chunk's row for each view."""
    columns: dict[str, Any]


@dataclass(frozen=True, eq=False)
class MakeViews(Stage):
    names: tuple[str, ...]
    """The columns that it replaces."""
    stacks: tuple[Stack, ...]
    declared: Mapping[str, Declared] = field(default_factory=dict)
    """The roles that the call gave. They hold also for views without ops."""

    @property
    def transforms(self) -> list[Transform]:
        return [transform for stack in self.stacks for kind in stack.kinds for transform in kind.transforms]

    @property
    def new_names(self) -> list[str]:
        return [new for stack in self.stacks for new in stack.new_names.values()]

    @property
    def is_for_gpu(self) -> bool:
        return any(transform.is_for_gpu for transform in self.transforms)

    @property
    def only_looked_at(self) -> frozenset[str]:
        kinds = [kind for stack in self.stacks for kind in stack.kinds]
        return frozenset(self.names).intersection(*(kind.only_looked_at for kind in kinds))

    def output(self, schema: Schema | None) -> Schema | None:
        if schema is None:
            return None
        require_columns(self.names if self.stacks else (), schema)
        return self.known_features(schema)

    def known_features(self, known: Schema) -> Schema:
        features = self._others(known)
        for stack in self.stacks:
            for name, new_name in stack.new_names.items():
                features[new_name] = feature_of_group(stack.feature_of_view(name), stack.count)
        return features

    def _others(self, columns: Mapping[str, Any]) -> dict[str, Any]:
        others = {name: value for name, value in columns.items() if name not in self.names}
        for name in self.new_names:
            if name in others:
                raise ValueError(f"{self} would make a second column {name!r}. Give those views another name.")
        return others

    def numbered(self, ordinals: Iterator[int]) -> Self:
        return self._with_each_transform(lambda transform: transform.numbered(ordinals))

    def one_op_at_a_time(self) -> Self:
        """For the reference run."""
        return self.with_each_kind(lambda kind: replace(kind, is_fused=False))

    def with_seeds_for_torch(self, ordinals: Iterator[int]) -> Self:
        return self._with_each_transform(lambda transform: transform.with_seeds_for_torch(ordinals))

    def _with_each_transform(self, change: Callable[[Transform], Transform]) -> Self:
        return self.with_each_kind(lambda kind: replace(kind, transforms=tuple(map(change, kind.transforms))))

    def with_each_kind(self, change: Callable[[ViewKind], ViewKind]) -> Self:
        stacks = [replace(stack, kinds=tuple(map(change, stack.kinds))) for stack in self.stacks]
        return replace(self, stacks=tuple(stacks))

    @property
    def random_part(self) -> object:
        return next((part for transform in self.transforms if (part := transform.random_part)), None)

    @property
    def wants_epoch(self) -> bool:
        return any(transform.wants_epoch for transform in self.transforms)

    @property
    def users_code(self) -> list[UsersCode]:
        return [code for transform in self.transforms for code in transform.users_code]

    def pruned(self, wanted: Wanted) -> tuple[Stage, Wanted]:
        if wanted is None:
            return self, None
        stacks = tuple(stack for stack in self.stacks if not wanted.isdisjoint(stack.new_names.values()))
        others = wanted.difference(self.new_names, self.names)
        return replace(self, stacks=stacks), others.union(self.names) if stacks else others

    def run(self, columns: Columns, schema: Schema | None, request: Request) -> Columns:
        results = self._others(columns)
        if not self.stacks:
            return results
        require_columns(self.names, columns)
        inputs = {name: _with_shared_work_done(name, columns[name]) for name in self.names}
        begun = [[_begun(kind, inputs, request) for kind in stack.kinds] for stack in self.stacks]

        finished: list[Columns] = [{} for _ in self.stacks]
        for name in self.names:
            with blaming_column(name):
                for own, column in zip(finished, _rendered(name, inputs[name], begun, request.memory), strict=True):
                    if column is not None:
                        own[name] = column

        for stack, kinds, own in zip(self.stacks, begun, finished, strict=True):
            rest = [name for name in self.names if name not in own]
            if rest:
                own |= _stacked(stack, rest, [_after_late_ops(views) for views in kinds], request)
            results |= {new_name: own[name] for name, new_name in stack.new_names.items()}
        return results

    def __str__(self) -> str:
        return f"views({', '.join(self.names)})"


def _with_shared_work_done(name: str, column: Any) -> Any:
    """A recipe stays one only if all that it does is to decode, or each view would do the rest again."""
    if not isinstance(column, Pixels):
        return column
    has_one_plain_pass = len(column.passes) == 1 and all(
        part is blank for part, blank in zip(column.passes[0], Pass(), strict=True)
    )
    if has_one_plain_pass and column.source.mode is not None and column.frame_counts is None and not column.is_planar:
        return column
    with blaming_column(name):
        return column.render()


def _begun(kind: ViewKind, inputs: dict[str, Any], request: Request) -> _Underway:
    rows = len(request.positions)
    owners = np.arange(rows).repeat(kind.count)
    slots = np.tile(np.arange(kind.count), rows)
    repeated = request.rows(owners)
    if repeated.slots is not None:  # The samples are members of episodes or packs.
        slots = fold(repeated.slots, slots)
    repeated = repeated._replace(slots=slots)

    columns = {}
    for name, column in inputs.items():
        columns[name] = _repeated(column, owners, repeated.memory, name in kind.only_looked_at)
    early, _ = kind.phases
    without_gpu = repeated._replace(gpu=LaterStaging())
    with blaming_rows(owners):
        for transform in early:
            columns = transform.run(columns, None, without_gpu)
    return _Underway(kind, repeated, owners, columns)


def _repeated(column: Any, owners: Array, memory: Memory, is_only_looked_at: bool) -> Any:
    if isinstance(column, Pixels):
        return replace(column.of_rows(owners), memory=memory)
    if is_only_looked_at and isinstance(column, LentArrays):
        return column[owners]
    if is_only_looked_at and isinstance(column, np.ndarray | list):
        return [column[row] for row in owners.tolist()]
    if isinstance(column, list):  # A function may change its values in place.
        return [detached(column[row]) for row in owners.tolist()]
    return take(column, owners, memory)


def _rendered(name: str, original: Any, begun: list[list[_Underway]], memory: Memory) -> list[Array | None]:
    """Renders all recipes of one column.

    Returns each stack's finished column, if its views could be written straight into one. Otherwise the rendered
    views take the place of their recipes.
    """
    finished = []
    jobs: list[Copies] = []
    staged: list[tuple[_Underway, StagedCopies]] = []
    for kinds in begun:
        column = _column_for_stack(name, kinds, memory)
        finished.append(column)
        first_view = 0
        for views in kinds:
            recipe = views.columns[name]
            if isinstance(recipe, Unstaged):
                staging = StagedCopies(recipe, views.kind.count, views.request.gpu)
                staged.append((views, staging))
                jobs.append(staging)
            if not isinstance(recipe, Pixels):
                continue
            with blaming_rows(views.owners):
                if recipe.frame_counts is not None:
                    views.columns[name] = recipe.render()
                    continue
                if column is None:
                    views.columns[name], places = recipe.allocated()
                else:
                    places = _places_in(column, first_view, views.kind.count)
            jobs.append(RenderedCopies(recipe, views.kind.count, places))
            first_view += views.kind.count
    render_from_one_decode(original if isinstance(original, Pixels) else None, jobs)
    for views, staging in staged:
        views.columns[name] = staging.column()
    return finished


def _column_for_stack(name: str, kinds: list[_Underway], memory: Memory) -> Array | None:
    """An empty column, if the views are recipes of one shape to which no op is left to apply."""
    layouts = set()
    for views in kinds:
        recipe = views.columns[name]
        _, late = views.kind.phases
        if late or not isinstance(recipe, Pixels) or recipe.frame_counts is not None:
            return None
        with blaming_rows(views.owners):
            recipe.require_within_limit()
        layouts.add((recipe.common_shape, recipe.dtype))
    shape, dtype = layouts.pop()
    if layouts or shape is None:
        return None
    rows = len(kinds[0].owners) // kinds[0].kind.count
    count = sum(views.kind.count for views in kinds)
    is_shape_certain = all(is_fixed(views.kind.results.get(name, UNKNOWN)) for views in kinds)
    own_memory = memory if is_shape_certain else memory.for_chance_shape(rows)
    return own_memory.column((rows, count, *shape), dtype)


def _places_in(column: Array, first_view: int, count: int) -> Blobs:
    """The bytes of these views of each sample."""
    rows, all_views, *shape = column.shape
    numbers = np.arange(rows * all_views).reshape(rows, all_views)
    return Blobs.rows_of(column.reshape(-1, *shape))[numbers[:, first_view : first_view + count].ravel()]


def _after_late_ops(views: _Underway) -> Columns:
    columns = views.columns
    _, late = views.kind.phases
    with blaming_rows(views.owners):
        for transform in late:
            columns = transform.run(columns, None, views.request)
    return columns


def _stacked(stack: Stack, names: Sequence[str], of_each_kind: list[Columns], request: Request) -> Columns:
    """Makes one value of each sample's views, as a batch of them would be."""
    rows = len(request.positions)
    memory = request.memory.private()
    sizes = [rows * kind.count for kind in stack.kinds]
    columns = join([{name: own[name] for name in names} for own in of_each_kind], sizes, memory)
    if len(stack.kinds) > 1:
        owners = np.concatenate([np.arange(rows).repeat(kind.count) for kind in stack.kinds])
        by_sample = owners.argsort(kind="stable")
        columns = {name: take(column, by_sample, memory) for name, column in columns.items()}
    stacked: Columns = {}
    with _blaming_samples(stack):
        for name, column in columns.items():
            if isinstance(column, DeviceColumn):
                stacked[name] = _stacked_on_device(name, column, stack.count)
            else:
                features = {name: stack.feature_of_view(name)}
                stacked |= nested({name: column}, np.full(rows, stack.count), features, are_equal=True)
    return stacked


def _stacked_on_device(name: str, views: DeviceColumn, count: int) -> DeviceStacks:
    shapes = views.shapes
    differs = (shapes != shapes[::count].repeat(count, axis=0)).any(axis=1)
    if differs.any():
        raise RowError(int(differs.argmax()), "its shape is not that of the first view", name)
    return DeviceStacks(views, count)


@contextmanager
def _blaming_samples(stack: Stack) -> Iterator[None]:
    try:
        yield
    except RowError as error:
        cause = f"the views of {stack.name!r} differ in shape or dtype. Resize or crop them to one size"
        raise RowError(error.row // stack.count, cause, error.column) from None
