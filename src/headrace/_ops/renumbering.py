"""The op behind `Dataset.with_classes`."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from headrace._core.columns import is_numbers
from headrace._core.errors import RowError, blaming_rows
from headrace._core.memory import Array
from headrace._core.ragged import Ragged
from headrace._core.schema import Feature, is_numeric
from headrace._ops.op import BuiltInOp, Chunk, Pending, rendered


class Renumber(BuiltInOp):
    """Replaces each label by its entry in `table`. Negative labels mean that there is none, and stay."""

    def __init__(self, table: Sequence[int] | None, classes: Sequence[str] | None) -> None:
        self._table = None if table is None else np.array(table, np.int64)
        self._classes = classes

    @property
    def classes(self) -> Sequence[str] | None:
        return self._classes

    @classmethod
    def between(cls, old: Sequence[str] | None, new: Iterable[str] | None) -> "Renumber":
        if new is None:
            return cls(None, None)
        classes = [] if isinstance(new, str | set | frozenset) else list(new)
        if not classes or not all(isinstance(name, str) for name in classes):
            raise TypeError(f"with_classes takes a list of names, in the order of their labels; got {new!r:.80}.")
        if old is None or list(old) == classes[: len(old)]:
            return cls(None, classes)
        labels = {name: label for label, name in enumerate(classes)}
        if len(labels) < len(classes):
            twice = next(name for label, name in enumerate(classes) if labels[name] != label)
            raise ValueError(f"with_classes got the class {twice!r} twice.")
        if lacking := [name for name in old if name not in labels]:
            raise ValueError(f"with_classes needs every class of the dataset, but the list lacks {lacking[0]!r}.")
        return cls([labels[name] for name in old], classes)

    def __repr__(self) -> str:
        return "with_classes(None)" if self.classes is None else f"with_classes({len(self.classes):,} names)"

    def output(self, feature: Feature) -> Feature:
        if self._table is None or feature.dtype is None:
            return feature
        if not (is_numeric(feature) and feature.dtype.kind in "iu"):
            raise TypeError(f"with_classes needs labels that are whole numbers, but the column is {feature}.")
        return Feature("int64", feature.shape)

    def _run_column(self, column: Pending, feature: Feature, chunk: Chunk) -> Pending:
        labels = rendered(column)
        if self._table is None:
            return labels
        if isinstance(labels, np.ndarray):
            results = chunk.request.memory.column(labels.shape, np.int64)
            results[...] = self._looked_up(labels)
            return results
        if isinstance(labels, Ragged):
            values = labels.values[labels.offsets[0] : labels.offsets[-1]]
            with blaming_rows(np.arange(len(labels)).repeat(labels.lengths)):
                return Ragged(self._looked_up(values), labels.offsets - labels.offsets[0])
        rows = []
        for row, value in enumerate(labels):
            with blaming_rows([row]):
                rows.append(self._looked_up(np.asarray(value)[None])[0])
        return rows

    def _looked_up(self, labels: Any) -> Array:
        assert self._table is not None
        if not (is_numbers(labels) and (labels.dtype.kind in "iu" or labels.size == 0)):
            raise RowError(0, "with_classes needs labels that are whole numbers")
        labels = labels.astype(np.int64)
        if len(outside := np.argwhere(labels >= len(self._table))):
            label = labels[tuple(outside[0])]
            raise RowError(outside[0, 0], f"the label {label} is none of the dataset's {len(self._table)} classes")
        return np.where(labels < 0, labels, self._table[labels.clip(0)])
