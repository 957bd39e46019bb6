"""Nodes with several inputs."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, reduce
from typing import Any

import numpy as np

from headrace._core.axes import PLANES
from headrace._core.columns import Columns, in_groups, rows_by_group
from headrace._core.errors import Origin
from headrace._core.memory import HEAP, Array
from headrace._core.ragged import offsets_from
from headrace._core.schema import UNKNOWN, Feature, Schema, common_feature
from headrace._order.keys import fold
from headrace._order.request import Request
from headrace._plan.nodes import Apply, Node
from headrace._plan.stages import Keep, Wanted


class Union(Node):
    """Each row comes from one of the inputs."""

    @abstractmethod
    def _routed(self, request: Request) -> tuple[Array, Request]:
        """Returns each row's input, and the request with the positions in those."""

    @property
    def features(self) -> Schema:
        return self._named_features if self.schema is None else self.schema

    @cached_property
    def _named_features(self) -> Schema:
        """Where a function has left the columns unknown, the axes that all inputs have named since still hold."""
        each = [node.features for node in self.inputs if node.length != 0]
        named = {}
        for name, feature in each[0].items() if each else ():
            if feature.axes in (None, PLANES):
                continue
            if all(features.get(name, UNKNOWN).axes == feature.axes for features in each):
                named[name] = Feature(None, None, axes=feature.axes)
        return named

    def _with_owners(self, columns: Columns, owners: Array) -> Columns:
        return columns

    def fetch(self, request: Request) -> Columns:
        owners, request = self._routed(request)

        def fetch_from(owner: int, rows: Array) -> Columns:
            return self.inputs[owner].fetch(request.rows(rows))

        if (owners == owners[0]).all():
            columns = self.inputs[owners[0]].fetch(request)
        else:
            columns = in_groups(owners, fetch_from, request.memory)
        return self._with_owners(columns, owners)

    def _of_each_row(self, request: Request, ask: Callable[[int, Request], Array]) -> Array:
        """Calls `ask(owner, request)` for each input that has rows, and returns the answers in the rows' order."""
        owners, request = self._routed(request)

        def ask_owner(owner: int, rows: Array) -> Columns:
            return {"answers": ask(owner, request.rows(rows))}

        return np.asarray(in_groups(owners, ask_owner, HEAP)["answers"])

    @cached_property
    def _first_records(self) -> Array:
        return offsets_from([node.record_count for node in self.inputs])

    @property
    def record_count(self) -> int:
        return int(self._first_records[-1])

    def records(self, request: Request) -> Array:
        return self._of_each_row(request, lambda i, part: self.inputs[i].records(part) + self._first_records[i])

    def stamps(self, request: Request) -> Array:
        return self._of_each_row(request, lambda i, part: self.inputs[i].stamps(part))

    def start_downloads(self, request: Request, fits: bool) -> None:
        owners, request = self._routed(request)
        _, groups = rows_by_group(owners)
        for rows in groups:
            owner = self.inputs[owners[rows[0]]]
            owner.start_downloads(request.rows(rows), fits)

    def pruned(self, wanted: Wanted) -> Node:
        inputs = [below.pruned(wanted) for below in self.inputs]
        # A joint transform or a function may leave spare columns in one input that the others now lack.
        return self.over(inputs if wanted is None else [Apply(below, Keep(wanted)) for below in inputs])

    def origins(self, request: Request, column: str | None) -> list[Origin]:
        owners, request = self._routed(request)
        return self.inputs[owners[0]].origins(request, column)


class Concat(Union):
    stored_name = "concat"

    def __init__(self, inputs: Sequence[Node]) -> None:
        # Flat, so that concatenating in a loop does not make a deep tree.
        parts: list[Node] = []
        for node in inputs:
            parts += node.inputs if isinstance(node, Concat) else [node]
        self.inputs = tuple(parts)
        if any(node.length is None for node in self.inputs[:-1]):
            raise ValueError("Only the last dataset of a concat can be endless.")
        self._starts = offsets_from([node.length for node in self.inputs[:-1]])
        last = self.inputs[-1].length
        self.length = None if last is None else int(self._starts[-1]) + last
        # An inner concat has compared its own parts, which is slow for thousands of them.
        compared = inputs if all(node.schema is not None for node in inputs) else self.inputs
        with_rows = [node for node in compared if node.length != 0]
        self.schema = common_schema("concat", with_rows or self.inputs[:1])
        self.classes = common_classes(self.inputs)

    def _routed(self, request: Request) -> tuple[Array, Request]:
        owners = self._starts.searchsorted(request.positions, side="right") - 1
        return owners, request.at(request.positions - self._starts[owners])

    def over(self, inputs: Sequence[Node]) -> Node:
        return Concat(inputs)

    def __str__(self) -> str:
        return "concat"


def common_classes(nodes: Sequence[Node]) -> list[str] | None:
    """The longest list of classes, if every other list is the start of it."""
    named = {tuple(node.classes) for node in nodes if node.classes is not None}
    longest = max(named, key=len, default=None)
    if longest is None or any(classes != longest[: len(classes)] for classes in named):
        return None
    return list(longest)


def common_schema(function: str, nodes: Sequence[Node]) -> Schema | None:
    schemas = [node.schema for node in nodes if node.schema is not None]
    common = dict(schemas[0]) if schemas else {}
    for schema in schemas[1:]:
        if schema.keys() != common.keys():
            raise ValueError(
                f"{function} needs the same columns in each dataset, but got {list(common)} and {list(schema)}. "
                f"Use select_columns or rename_columns."
            )
        for name, feature in schema.items():
            if (merged := common_feature(common[name], feature)) is None:
                raise ValueError(f"{function}: the column {name!r} is both {common[name]} and {feature}.")
            common[name] = merged
    return common if len(schemas) == len(nodes) else None


class Zip(Node):
    stored_name = "zip"

    def __init__(self, inputs: Sequence[Node]) -> None:
        self.inputs = tuple(inputs)
        lengths = [node.length for node in inputs if node.length is not None]
        if len(set(lengths)) > 1:
            raise ValueError(
                f"zip needs datasets of one length, but got {lengths}. "
                f"Shorten the longer with take({min(lengths)}), or repeat() the shorter."
            )
        self.length = lengths[0] if lengths else None
        known = side_by_side([node.schema or {} for node in inputs])
        self.schema = known if all(node.schema is not None for node in inputs) else None
        self.classes = next((node.classes for node in inputs if node.classes is not None), None)

    @property
    def features(self) -> Schema:
        return {name: feature for node in self.inputs for name, feature in node.features.items()}

    def fetch(self, request: Request) -> Columns:
        return side_by_side([node.fetch(request) for node in self.inputs])

    def origins(self, request: Request, column: str | None) -> list[Origin]:
        holders = [node for node in self.inputs if column in (node.schema or ())]
        return [origin for node in holders or self.inputs for origin in node.origins(request, column)]

    @property
    def record_count(self) -> int:
        return self.length or 0

    def records(self, request: Request) -> Array:
        return request.positions

    def stamps(self, request: Request) -> Array:
        return reduce(fold, (node.stamps(request) for node in self.inputs))

    def over(self, inputs: Sequence[Node]) -> Node:
        return Zip(inputs)

    def __str__(self) -> str:
        return "zip"


def side_by_side(parts: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for part in parts:
        if shared := [name for name in part if name in merged]:
            raise ValueError(f"zip got the columns {shared} from more than one dataset. Use rename_columns.")
        merged.update(part)
    return merged
