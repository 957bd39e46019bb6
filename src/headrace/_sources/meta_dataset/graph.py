"""One split's part of WordNet, in which a node may have several parents."""

from graphlib import CycleError, TopologicalSorter
from typing import Any

from headrace._sources.meta_dataset.fields import BadSpec, a_name, an_object, checked, field, some_names


class Graph:
    def __init__(self, nodes: list[Any], where: str) -> None:
        self.children: dict[str, list[str]] = {}
        parents: dict[str, list[str]] = {}
        for number, node in enumerate(nodes):
            place = f"{where}[{number}]"
            if (name := field(checked(node, place, an_object), "wn_id", a_name, place)) in self.children:
                raise BadSpec(f"{where} has the node {name} twice")
            self.children[name] = field(node, "children_ids", some_names, place)
            parents[name] = field(node, "parents_ids", some_names, place)
        try:
            self._leaves_first = list(TopologicalSorter(self.children).static_order())
        except CycleError as error:
            raise BadSpec(f"{where} has a cycle: {' > '.join(reversed(error.args[1]))}") from None
        _require_mirrored(where, self.children, "child", parents, "parent")
        _require_mirrored(where, parents, "parent", self.children, "child")
        self.leaves = sorted(name for name, children in self.children.items() if not children)

    def spans(self) -> dict[str, list[str]]:
        """The distinct leaves below each inner node. Both are sorted, so the order in the file does not matter."""
        below: dict[str, set[str]] = {}
        for name in self._leaves_first:
            below[name] = set().union(*(below[child] for child in self.children[name])) or {name}
        return {name: sorted(below[name]) for name in sorted(below) if self.children[name]}


def _require_mirrored(
    where: str, links: dict[str, list[str]], role: str, links_back: dict[str, list[str]], role_back: str
) -> None:
    pairs_back = {(name, other) for other, names in links_back.items() for name in names}
    for name, others in links.items():
        for other in others:
            if (name, other) not in pairs_back:
                fault = f"does not have it as a {role_back}" if other in links else "is not a node of this split"
                raise BadSpec(f"in {where}, {name} has the {role} {other}, which {fault}")
