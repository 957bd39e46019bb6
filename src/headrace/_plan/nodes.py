"""The tree behind a dataset. A request travels up to the sources, and columns come back down."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from headrace._columns import Columns
from headrace._errors import Origin
from headrace._order.order import Order
from headrace._order.request import Request
from headrace._plan.stages import Stage
from headrace._schema import Schema
from headrace._sources.source import Source


class Node(ABC):
    """Immutable. It holds no threads and no position."""

    inputs: tuple["Node", ...]
    length: int | None
    """None if endless."""
    schema: Schema | None
    """None after a function whose columns are not declared."""
    classes: Sequence[str] | None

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

    @property
    def features(self) -> Schema:
        """What is known of some columns, even where the schema as a whole is not."""
        return self.schema or {}

    def walk(self) -> list["Node"]:
        """All nodes of the tree, each after its inputs."""
        return [*(node for below in self.inputs for node in below.walk()), self]


class Read(Node):
    def __init__(self, source: Source, columns: Sequence[str] | None = None) -> None:
        self.source, self.columns = source, list(source.schema if columns is None else columns)
        self.inputs, self.length, self.classes = (), source.length, source.classes
        self.schema = {name: source.schema[name] for name in self.columns}

    def fetch(self, request: Request) -> Columns:
        return self.source._fetch(request, self.columns) if self.columns else {}

    def origins(self, request: Request, column: str | None) -> list[Origin]:
        return [self.source._origin(int(request.positions[0]))]

    def over(self, inputs: Sequence[Node]) -> Node:
        return self

    def __str__(self) -> str:
        return str(self.source)


class Reorder(Node):
    def __init__(self, below: Node, order: Order) -> None:
        self.below, self.order = below, order
        self.inputs, self.schema, self.classes = (below,), below.schema, below.classes
        self.length = order.length(below.length)

    @property
    def features(self) -> Schema:
        return self.below.features

    def fetch(self, request: Request) -> Columns:
        return self.below.fetch(self.order.map(request, self.below.length))

    def origins(self, request: Request, column: str | None) -> list[Origin]:
        return self.below.origins(self.order.map(request, self.below.length), column)

    def over(self, inputs: Sequence[Node]) -> Node:
        return Reorder(inputs[0], self.order)

    def __str__(self) -> str:
        return str(self.order)


class Apply(Node):
    def __init__(self, below: Node, stage: Stage) -> None:
        self.below, self.stage = below, stage
        self.inputs, self.length, self.classes = (below,), below.length, below.classes
        self.schema = stage.output(below.schema)

    def fetch(self, request: Request) -> Columns:
        return self.stage.run(self.below.fetch(request), self.below.features, request)

    @property
    def features(self) -> Schema:
        return self.stage.known_features(self.below.features) if self.schema is None else self.schema

    def origins(self, request: Request, column: str | None) -> list[Origin]:
        return self.below.origins(request, column)

    def over(self, inputs: Sequence[Node]) -> Node:
        return Apply(inputs[0], self.stage)

    def __str__(self) -> str:
        return str(self.stage)
