"""The stage that runs ops. Within one stage, neighbouring image ops fuse into one native pass."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from headrace._core.columns import Columns
from headrace._core.errors import blaming_column, require_columns
from headrace._core.schema import UNKNOWN, Feature, Schema
from headrace._ops import op_traits
from headrace._ops.op import Chunk, Op, Pending, rendered
from headrace._ops.pixels import Pixels
from headrace._ops.read_file import ReadFile
from headrace._ops.roles import Image, Roles
from headrace._ops.step import ConcurrentStep, Step
from headrace._ops.torchvision import Torchvision
from headrace._ops.wrapping import Concurrently, as_op, outputs_of
from headrace._order.keys import Purpose
from headrace._order.request import Request
from headrace._plan.stages import Stage, Wanted
from headrace._users_code.calling import UsersCode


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
        return {**known, **dict(zip(self.names, self.results, strict=True))}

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
            return None, wanted
        return replace(self, wanted=wanted), wanted.union(self.names)

    def followed_by(self, later: "Transform") -> "Transform":
        return replace(later, steps=self.steps + later.steps)

    def one_op_each(self) -> list["Transform"]:
        results = [*(step.inputs for step in self.steps[1:]), self.results]
        return [Transform(self.names, (step,), result) for step, result in zip(self.steps, results, strict=True)]

    def run(self, columns: Columns, schema: Schema | None, request: Request) -> Columns:
        require_columns(self.names, columns)
        pending: list[Pending] = [columns[name] for name in self.names]
        for step in self.steps:
            op, inputs, roles, ordinal = step
            keys = request.final_positions[:0] if ordinal is None else request.keys(Purpose.AUGMENT, ordinal)
            chunk = Chunk(request, self.names, inputs, roles, keys, concurrent=type(step) is ConcurrentStep)
            pending = op_traits.run(op, pending, chunk)
        transformed: dict[str, Any] = dict(columns)  # Some columns stay `Pixels` until a later stage.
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
        return next((op for op in self.ops if op_traits.may_draw(op)), None)

    @property
    def is_for_gpu(self) -> bool:
        """In a lowered plan: whether it stages images for the GPU, or hands recipes to a transform that does."""
        return bool(self.unrendered) or op_traits.fuses_as(self.steps[-1].op) == "gpu"

    @property
    def reads_files(self) -> bool:
        return any(isinstance(step.op, ReadFile) for step in self.steps)

    def files(self, columns: Columns, request: Request) -> list[tuple[str, list[str]]]:
        """The path that `ReadFile` reads for each row, by column."""
        files = []
        for cut, (op, inputs, roles, _) in enumerate(self.steps):
            if isinstance(op, ReadFile):
                values = Transform(self.names, self.steps[:cut], inputs).run(columns, None, request)
                files += [(self.names[index], op_traits.paths(op, values[self.names[index]])) for index in roles.zooms]
        return files

    def __str__(self) -> str:
        return f"transform({', '.join(self.names)})"
