"""The stage that runs ops. Within one stage, neighbouring image ops fuse into one native pass."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any, NamedTuple, Self, TypeAlias

from headrace._columns import Columns
from headrace._errors import blaming_column, require_columns
from headrace._order.keys import Purpose
from headrace._order.request import Request
from headrace._plan.stages import Stage, Wanted
from headrace._schema import UNKNOWN, Feature, Schema, is_numeric, is_ragged
from headrace.transforms._op import Chunk, Function, Op, Pending, Rescale, ToPlanes, settle
from headrace.transforms._torchvision import Torchvision, is_torchvision

DeviceOps: TypeAlias = dict[str, list[Rescale | ToPlanes]]


class Step(NamedTuple):
    op: Op
    inputs: tuple[Feature, ...]
    ordinal: int | None = None


@dataclass(frozen=True, eq=False)
class Transform(Stage):
    names: tuple[str, ...]
    steps: tuple[Step, ...]
    results: tuple[Feature, ...] = field(repr=False)

    @classmethod
    def of(cls, names: tuple[str, ...], ops: Sequence[Any], known: Schema) -> "Transform":
        features = tuple(known.get(name, UNKNOWN) for name in names)
        steps = []
        for op in map(_as_op, ops):
            steps.append(Step(op, features))
            features = tuple(_output(op, name, feature) for name, feature in zip(names, features, strict=True))
        return cls(names, tuple(steps), features)

    def output(self, schema: Schema | None) -> Schema | None:
        if schema is None:
            return None
        require_columns(self.names, schema)
        return self.known_features(schema)

    def known_features(self, known: Schema) -> Schema:
        return {**known, **dict(zip(self.names, self.results, strict=True))}

    def numbered(self, ordinals: Iterator[int]) -> Self:
        steps = (step._replace(ordinal=next(ordinals)) if step.op._is_random else step for step in self.steps)
        return replace(self, steps=tuple(steps))

    def pruned(self, wanted: Wanted) -> tuple[Stage | None, Wanted]:
        if wanted is None:
            return self, None
        return (self, wanted.union(self.names)) if wanted.intersection(self.names) else (None, wanted)

    def followed_by(self, later: "Transform") -> "Transform":
        return replace(later, steps=self.steps + later.steps)

    def without_trailing_ops(self) -> tuple["Transform", DeviceOps]:
        """Cuts where the columns are last uint8 images or arrays, if a device can do all that follows."""
        for cut, step in enumerate(self.steps):
            if all(str(f.dtype) == "uint8" and f.shape is not None and not is_ragged(f) for f in step.inputs):
                trailing: dict[str, list[Any]] = {
                    name: [later.op._on_device(later.inputs[index]) for later in takewhile(_is_known, self.steps[cut:])]
                    for index, name in enumerate(self.names)
                }
                if all(len(ops) == len(self.steps) - cut and None not in ops for ops in trailing.values()):
                    return Transform(self.names, self.steps[:cut], step.inputs), trailing
        return self, {}

    def one_op_each(self) -> list["Transform"]:
        results = [*(step.inputs for step in self.steps[1:]), self.results]
        return [Transform(self.names, (step,), result) for step, result in zip(self.steps, results, strict=True)]

    def run(self, columns: Columns, schema: Schema | None, request: Request) -> Columns:
        require_columns(self.names, columns)
        pending: list[Pending] = [columns[name] for name in self.names]
        for op, inputs, ordinal in self.steps:
            keys = request.places[:0] if ordinal is None else request.keys(Purpose.AUGMENT, ordinal)
            pending = op._run(pending, Chunk(request, self.names, inputs, keys))
        transformed = dict(columns)
        for name, column in zip(self.names, pending, strict=True):
            with blaming_column(name):
                transformed[name] = settle(column)
        return transformed

    def __str__(self) -> str:
        return f"transform({', '.join(self.names)})"


def _is_known(step: Step) -> bool:
    return all(map(is_numeric, step.inputs))


def _as_op(op: Any) -> Op:
    if isinstance(op, Op):
        return op
    if isinstance(op, type) and (issubclass(op, Op) or op.__module__.startswith("torchvision")):
        raise TypeError(f"{op.__name__} is a class. Pass an instance, as in {op.__name__}().")
    if not callable(op):
        raise TypeError(f"transform takes ops and functions, each as its own argument; got {op!r}.")
    return Torchvision(op) if is_torchvision(op) else Function(op)


def _output(op: Op, name: str, feature: Feature) -> Feature:
    try:
        return op.output(feature)
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"Column {name!r}: {error}").with_traceback(error.__traceback__) from None
