"""The stage that runs ops. Within one stage, neighbouring image ops fuse into one native pass."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

from headrace._core.columns import Columns
from headrace._core.errors import blaming_column, require_columns
from headrace._core.memory import Array
from headrace._core.schema import UNKNOWN, Feature, Schema
from headrace._ops import op_traits
from headrace._ops.aspect_buckets import added_columns, added_features, adding_only
from headrace._ops.op import Chunk, Function, Op, Pending, rendered
from headrace._ops.pixels import Pixels
from headrace._ops.read_file import ReadFile
from headrace._ops.roles import Image, Roles
from headrace._ops.same_size import only_varies_pixels
from headrace._ops.step import ConcurrentStep, Step
from headrace._ops.torchvision import Torchvision
from headrace._ops.wrapping import Concurrently, as_op, outputs_of
from headrace._order.keys import Purpose
from headrace._order.request import Request
from headrace._plan.stages import Stage, Wanted
from headrace._users_code.asking import asks_for
from headrace._users_code.calling import UsersCode


class FilesOfColumn(NamedTuple):
    name: str
    paths: list[str]
    """What the op reads for each row."""
    op: ReadFile

    def stamps(self) -> Array:
        return op_traits.stamps(self.op, self.paths)


@dataclass(frozen=True, eq=False)
class Transform(Stage):
    names: tuple[str, ...]
    steps: tuple[Step, ...]
    results: tuple[Feature, ...] = field(repr=False)
    wanted: Wanted = None
    """A draft of any other column is rendered here, as its resize may have been pruned."""
    drafts_are_final: bool = False
    unrendered: frozenset[str] = frozenset()
    """The columns that go on as recipes, since a later transform stages them for the GPU."""
    only_measures: bool = False
    """Whether nothing is wanted but the columns that it adds. It then renders nothing, and drops its own columns."""

    @classmethod
    def of(cls, names: tuple[str, ...], roles: Roles | None, ops: Sequence[Any], known: Schema) -> "Transform":
        roles = roles or Roles.plain(len(names))
        features = tuple(known.get(name, UNKNOWN) for name in names)
        steps: list[Step] = []
        for op in map(as_op, ops):
            step = (
                ConcurrentStep(op.inner, features, roles) if isinstance(op, Concurrently) else Step(op, features, roles)
            )
            steps.append(step)
            features = outputs_of(step.op, names, features, roles)
        transform, _ = cls(names, tuple(steps), features).drafting(frozenset(), final=False)
        return transform

    def output(self, schema: Schema | None) -> Schema | None:
        if schema is None:
            return None
        require_columns(self.names, schema)
        return self.known_features(schema)

    def known_features(self, known: Schema) -> Schema:
        if self.only_measures:
            return {name: feature for name, feature in known.items() if name not in self.names} | self.added
        return {**known, **dict(zip(self.names, self.results, strict=True)), **self.added}

    @cached_property
    def added(self) -> dict[str, Feature]:
        """The columns that its ops add."""
        return {name: feature for step in self.steps for name, feature in added_features(step.op).items()}

    def numbered(self, ordinals: Iterator[int]) -> Self:
        steps = (step._replace(ordinal=next(ordinals)) if op_traits.is_random(step.op) else step for step in self.steps)
        return replace(self, steps=tuple(steps))

    def with_seeds_for_torch(self, ordinals: Iterator[int]) -> Self:
        """They are counted apart, so that they move no other op's draws."""
        steps = []
        for step in self.steps:
            steps.append(step._replace(ordinal=next(ordinals)) if isinstance(step.op, Torchvision) else step)
        return replace(self, steps=tuple(steps))

    def drafting(self, resized: frozenset[str], final: bool = True) -> tuple["Transform", frozenset[str]]:
        """Tells each draft decode which of its columns go on to a resize, by way of crops at most.

        Takes the columns that do so after this stage, and returns those that do so before it. Such a column passes
        from stage to stage unrendered, so its pixels do not depend on which stages are merged.
        """
        steps = []
        for step in reversed(self.steps):
            op = step.op
            images = [name for name, role in zip(self.names, step.roles.each, strict=True) if isinstance(role, Image)]
            resized_later = tuple(name for name in images if name in resized)
            if op_traits.drafted(op) is not None:
                step = step._replace(op=op_traits.drafting(op, resized_later))
            steps.append(step)

            kind = op_traits.fuses_as(op)
            resized = resized.difference(self.names)
            if kind in ("resize", "crop and resize"):
                resized = resized.union(images)
            elif kind == "crop":
                resized = resized.union(resized_later)
        if self.drafts_are_final or all(op_traits.drafted(step.op) is None for step in steps):
            return self, resized
        return replace(self, steps=tuple(reversed(steps)), drafts_are_final=final), resized

    def pruned(self, wanted: Wanted) -> tuple[Stage | None, Wanted]:
        if wanted is None:
            return self, None
        if wanted.isdisjoint(self.names):
            if wanted.isdisjoint(self.added):
                return None, wanted
            return self._measuring(wanted), wanted.union(self.names)
        return replace(self, wanted=wanted), wanted.union(self.names)

    def _measuring(self, wanted: frozenset[str]) -> "Transform":
        last = max(index for index, step in enumerate(self.steps) if not wanted.isdisjoint(added_features(step.op)))
        step = self.steps[last]._replace(op=adding_only(self.steps[last].op, wanted))
        return replace(self, steps=(*self.steps[:last], step), results=step.inputs, only_measures=True)

    def for_sizes(self) -> "Transform | None":
        """Without the random ops that change no size, for where only sizes matter. None if no op is left."""
        steps = tuple(step for step in self.steps if not only_varies_pixels(step.op))
        return replace(self, steps=steps) if steps else None

    def followed_by(self, later: "Transform") -> "Transform":
        return replace(later, steps=self.steps + later.steps)

    def one_op_each(self) -> list["Transform"]:
        results = [*(step.inputs for step in self.steps[1:]), self.results]
        singles = [Transform(self.names, (step,), result) for step, result in zip(self.steps, results, strict=True)]
        return [*singles[:-1], replace(singles[-1], only_measures=True)] if self.only_measures else singles

    def run(self, columns: Columns, schema: Schema | None, request: Request) -> Columns:
        require_columns(self.names, columns)
        pending: list[Pending] = [columns[name] for name in self.names]
        transformed: dict[str, Any] = dict(columns)  # Some columns stay `Pixels` until a later stage.
        for step in self.steps:
            op, inputs, roles, ordinal = step
            keys = request.final_positions[:0] if ordinal is None else request.keys(Purpose.AUGMENT, ordinal)
            chunk = Chunk(request, self.names, inputs, roles, keys, concurrent=type(step) is ConcurrentStep)
            if self.added and added_features(op):
                transformed |= added_columns(op, pending, chunk)
                if self.only_measures and step is self.steps[-1]:
                    return {name: column for name, column in transformed.items() if name not in self.names}
            pending = op_traits.run(op, pending, chunk)
        for name, column in zip(self.names, pending, strict=True):
            with blaming_column(name):
                transformed[name] = column if self._hands_on(name, column) else rendered(column)
        return transformed

    def _hands_on(self, name: str, column: Pending) -> bool:
        if not isinstance(column, Pixels):
            return False
        if name in self.unrendered:
            return True
        is_wanted = self.wanted is None or name in self.wanted
        return is_wanted and column.awaits_resize

    @property
    def ops(self) -> list[Op]:
        """With the ops inside them."""
        ops = [step.op for step in self.steps]
        for op in ops:
            ops += op_traits.inner_ops(op)
        return ops

    @property
    def users_code(self) -> list[UsersCode]:
        return [code for step in self.steps for code in op_traits.users_code(step.op, type(step) is ConcurrentStep)]

    @property
    def random_part(self) -> object:
        return next((op for op in self.ops if op_traits.may_draw(op) or self._asks_for_epoch(op)), None)

    @property
    def wants_epoch(self) -> bool:
        return any(map(self._asks_for_epoch, self.ops))

    def _asks_for_epoch(self, op: Op) -> bool:
        return isinstance(op, Function) and asks_for(op_traits.wrapped(op), "epoch", len(self.names))

    @property
    def is_for_gpu(self) -> bool:
        """In a lowered plan: whether it stages images for the GPU, or hands recipes to a transform that does."""
        return bool(self.unrendered) or op_traits.fuses_as(self.steps[-1].op) == "gpu"

    @property
    def reads_files(self) -> bool:
        return any(isinstance(step.op, ReadFile) for step in self.steps)

    def files(self, columns: Columns, request: Request) -> list[FilesOfColumn]:
        files = []
        for cut, (op, inputs, roles, _) in enumerate(self.steps):
            if isinstance(op, ReadFile):
                values = Transform(self.names, self.steps[:cut], inputs).run(columns, None, request)
                names = [self.names[index] for index in roles.zooms]
                files += [FilesOfColumn(name, op_traits.paths(op, values[name]), op) for name in names]
        return files

    def __str__(self) -> str:
        return f"transform({', '.join(self.names)})"
