"""The tree behind a dataset. A request travels up to the sources, and columns come back down."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property, reduce
from typing import Any

from headrace._core.columns import Columns
from headrace._core.errors import Origin, RowError
from headrace._core.memory import Array
from headrace._core.schema import Schema
from headrace._ops.renumbering import Renumber
from headrace._order.keys import fold
from headrace._order.layouts import Input
from headrace._order.order import Order
from headrace._order.request import Request
from headrace._order.selection import Shard
from headrace._order.shuffle import Shuffle
from headrace._plan.stages import Keep, Rename, Stage, Wanted
from headrace._plan.transform import FilesOfColumn, Transform
from headrace._sources.source import IndexedSource
from headrace._storage.demand import CacheDemand


class Node(ABC):
    """Immutable. It holds no threads and no position."""

    inputs: tuple["Node", ...]
    length: int | None
    """None if endless."""
    schema: Schema | None
    """None after a function whose columns are not declared."""
    classes: Sequence[str] | None
    draws: Any = None
    """What decides its rows, if it draws them with replacement. It has a `seed`, an `ordinal` and an `identity`."""
    stored_name: str
    """What fingerprints and cache keys call a node that combines datasets. It must never change."""

    @abstractmethod
    def fetch(self, request: Request) -> Columns:
        """Computes the requested rows, of which there is at least one. Raises `RowError`."""

    @abstractmethod
    def origins(self, request: Request, column: str | None) -> list[Origin]:
        """The records behind the request's one row."""

    @abstractmethod
    def over(self, inputs: Sequence["Node"]) -> "Node":
        """The same operator on other inputs."""

    @abstractmethod
    def __str__(self) -> str: ...

    def origins_of(self, row: Request, error: RowError) -> list[Origin]:
        return error.origins or self.origins(row, None if error.involves_partners else error.column)

    def with_draws(self, draws: Any) -> "Node":
        return self

    @cached_property
    def varies(self) -> bool:
        """Whether the records at its positions may depend on the seed or the epoch."""
        is_shuffle = isinstance(self, Reorder) and isinstance(self.order, Shuffle)
        return is_shuffle or self.draws is not None or any(below.varies for below in self.inputs)

    @property
    def records_per_row(self) -> float:
        """Roughly."""
        return max((below.records_per_row for below in self.inputs), default=1)

    def as_input(self) -> Input:
        return Input(self.length or 0, self.records, self.varies)

    @property
    def features(self) -> Schema:
        """What is known of some columns, even where the schema as a whole is not."""
        return self.schema or {}

    def pruned(self, wanted: Wanted) -> "Node":
        """Without the reads and transforms of columns that nothing uses."""
        return self.over([below.pruned(wanted) for below in self.inputs])

    @property
    def record_count(self) -> int:
        """How many different records the rows are drawn from."""
        return self.inputs[0].record_count

    def records(self, request: Request) -> Array:
        """The number of each row's record. A cache stores by it."""
        return self.inputs[0].records(request)

    def stamps(self, request: Request) -> Array:
        """A hash for each row that changes when its files or its data in memory do."""
        return self.inputs[0].stamps(request)

    def cache_demand(self) -> CacheDemand:
        """What reading each of its records once asks of the cache folder."""
        return reduce(CacheDemand.plus, (below.cache_demand() for below in self.inputs), CacheDemand())

    def start_downloads(self, request: Request, fits: bool) -> None:
        """Starts the downloads that the request will need. `fits` is whether all that is read stays cached."""
        for below in self.inputs:
            below.start_downloads(request, fits)

    def walk(self) -> list["Node"]:
        """All nodes of the tree, each after its inputs."""
        return [*(node for below in self.inputs for node in below.walk()), self]


class Read(Node):
    def __init__(self, source: IndexedSource, columns: Sequence[str] | None = None) -> None:
        self.source = source
        self.columns = list(source.schema if columns is None else columns)
        self.inputs, self.length, self.classes = (), source.length, source.classes
        self.schema = {name: source.schema[name] for name in self.columns}

    def fetch(self, request: Request) -> Columns:
        return self.source.fetch(request, self.columns) if self.columns else {}

    def origins(self, request: Request, column: str | None) -> list[Origin]:
        return self.source.origins(int(request.positions[0]), column)

    def pruned(self, wanted: Wanted) -> Node:
        return Read(self.source, [name for name in self.columns if wanted is None or name in wanted])

    @property
    def record_count(self) -> int:
        return self.source.length

    def records(self, request: Request) -> Array:
        return request.positions

    def stamps(self, request: Request) -> Array:
        return self.source.stamps(request, self.columns)

    def cache_demand(self) -> CacheDemand:
        return self.source.cache_demand(self.columns) if self.columns else CacheDemand()

    def start_downloads(self, request: Request, fits: bool) -> None:
        if self.columns:
            self.source.start_downloads(request, self.columns, fits)

    def over(self, inputs: Sequence[Node]) -> Node:
        return self

    def __str__(self) -> str:
        return str(self.source)


class Reorder(Node):
    def __init__(self, below: Node, order: Order) -> None:
        self.below, self.order = below, order
        self.inputs, self.schema, self.classes = (below,), below.schema, below.classes
        self.length, self.draws = order.length(below.length), order if order.is_drawn else None
        self._bound = order.bound(below.as_input())

    def with_draws(self, draws: Any) -> Node:
        return Reorder(self.below, draws)

    @property
    def features(self) -> Schema:
        return self.below.features

    def fetch(self, request: Request) -> Columns:
        return self.below.fetch(self._bound.map(request, self.below.length))

    def origins(self, request: Request, column: str | None) -> list[Origin]:
        return self.below.origins(self._bound.map(request, self.below.length), column)

    def records(self, request: Request) -> Array:
        return self.below.records(self._bound.map(request, self.below.length))

    def stamps(self, request: Request) -> Array:
        return self.below.stamps(self._bound.map(request, self.below.length))

    def cache_demand(self) -> CacheDemand:
        demand, available = self.below.cache_demand(), self.below.length
        if self.length is None or available is None or self.length >= available:
            return demand
        return demand.part(
            self.length / available, any(isinstance(n, Reorder) and n.order.scatters for n in self.walk())
        )

    def start_downloads(self, request: Request, fits: bool) -> None:
        # Machines would meet in the blocks of storage, which are larger than those of a shuffle.
        is_divided = isinstance(self.order, Shard) and any(is_windowed(node) for node in self.walk())
        if len((request := self._bound.map_with_neighbours(request, self.below.length)).positions):
            self.below.start_downloads(request, fits and not is_divided)

    def over(self, inputs: Sequence[Node]) -> Node:
        return Reorder(inputs[0], self.order)

    def __str__(self) -> str:
        return str(self.order)


def is_windowed(node: Node) -> bool:
    return isinstance(node, Reorder) and isinstance(node.order, Shuffle) and node.order.window is not None


class Apply(Node):
    def __init__(self, below: Node, stage: Stage) -> None:
        self.below = below
        self.stage = stage
        self.inputs, self.length, self.classes = (below,), below.length, below.classes
        self.schema = stage.output(below.schema)
        if isinstance(stage, Transform):
            for step in stage.steps:
                if isinstance(step.op, Renumber):
                    self.classes = step.op.classes

    def fetch(self, request: Request) -> Columns:
        return self.stage.run(self.below.fetch(request), self.below.features, request)

    @property
    def features(self) -> Schema:
        return self.stage.known_features(self.below.features) if self.schema is None else self.schema

    def origins(self, request: Request, column: str | None) -> list[Origin]:
        if isinstance(self.stage, Rename) and column is not None:
            column = self.stage.old_name(column)
        origins = self.below.origins(request, column)
        try:
            files = self._files(request)
        except RowError:  # The error came before there were paths.
            return origins
        if not files:
            return origins

        # The column's own file comes first. The record that named the files counts only if it lies in a file too.
        own_files: list[Origin] = []
        other_files: list[Origin] = []
        for name, paths, _ in files:
            origin = Origin(origins[0].source, origins[0].record, paths[0])
            if name == column:
                own_files.append(origin)
            else:
                other_files.append(origin)
        records_in_files = [origin for origin in origins if origin.file]
        return [*own_files, *records_in_files, *other_files]

    def stamps(self, request: Request) -> Array:
        stamps = self.below.stamps(request)
        for files in self._files(request):
            stamps = fold(stamps, files.stamps())
        return stamps

    def _files(self, request: Request) -> list[FilesOfColumn]:
        if not (isinstance(self.stage, Transform) and self.stage.reads_files):
            return []
        request = request._replace(memory=request.memory.private())
        return self.stage.files(self._only_inputs.fetch(request), request)

    @cached_property
    def _only_inputs(self) -> Node:
        assert isinstance(self.stage, Transform)
        return self.below.pruned(frozenset(self.stage.names))

    def pruned(self, wanted: Wanted) -> Node:
        stage, needed = self.stage.pruned(wanted)
        below = self.below.pruned(needed)
        if needed is not None and isinstance(stage, Rename):
            below = Apply(below, Keep(needed))  # A spare column that lost its renaming could collide.
        return below if stage is None else Apply(below, stage)

    def over(self, inputs: Sequence[Node]) -> Node:
        return Apply(inputs[0], self.stage)

    def __str__(self) -> str:
        return str(self.stage)
