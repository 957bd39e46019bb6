"""Finds the samples that no batch could take while they can still be replaced or masked."""

from headrace._core.columns import MISSING, Columns
from headrace._core.errors import RowError
from headrace._core.schema import Schema
from headrace._order.request import Request
from headrace._plan.batching import Batching
from headrace._plan.collation import require_numbers
from headrace._plan.nodes import Apply, Node
from headrace._plan.stages import Stage


def with_whole_samples(root: Node, batching: Batching | None) -> Node:
    """Single samples, and those that the user's own function collates, may have gaps."""
    if batching is None or batching.collate or batching.is_nested:
        return root
    return Apply(root, _RequireValues())


class _RequireValues(Stage):
    def output(self, schema: Schema | None) -> Schema | None:
        return schema

    def run(self, columns: Columns, schema: Schema | None, request: Request) -> Columns:
        for name, feature in (schema or {}).items():
            if isinstance(column := columns.get(name), list):
                require_numbers(name, column, feature)
                if any(lacking := [value is MISSING for value in column]):
                    raise RowError(lacking.index(True), "it lacks this column", name)
        return columns

    def __str__(self) -> str:
        return "the check for missing values"
