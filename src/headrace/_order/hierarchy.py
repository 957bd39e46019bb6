"""Which classes belong together, so that an episode can keep to related ones."""

from collections.abc import Mapping
from typing import NamedTuple

from headrace._core.memory import Array


class Hierarchy(NamedTuple):
    groups: Mapping[str, Array]
    """The labels of each superclass, or of the leaves below each inner node of a graph in the order of their names."""
    is_graph: bool
