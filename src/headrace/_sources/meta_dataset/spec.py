"""`dataset_spec.json`. All of it is checked for any split, as one wrong count moves classes between splits."""

from collections.abc import Iterable, Mapping
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from headrace._order.hierarchy import Hierarchy
from headrace._sources.meta_dataset.fields import (
    SPLITS,
    BadSpec,
    a_count,
    a_list,
    a_name,
    an_object,
    by_id,
    by_split,
    field,
    most_repeated,
    parsed,
)
from headrace._sources.meta_dataset.graph import Graph

_SPLIT_NAMES = {**{split: split for split in SPLITS}, "validation": "valid", "val": "valid"}
_NO_POOLS = (
    "Meta-Dataset's own reader refuses that too. Convert the data with one file for each class, "
    "or read the files with hr.read_tfrecord"
)


class Classes(NamedTuple):
    names: list[str]
    counts: list[int]
    """Both are by absolute class id."""
    splits: dict[str, range]
    hierarchies: Mapping[str, Hierarchy]


class Spec(NamedTuple):
    name: str
    file_pattern: str
    classes: Classes

    def file_name(self, label: int) -> str:
        return self.file_pattern.replace("{}", str(label))

    def describe(self, label: int) -> str:
        return f"class {label} ({self.classes.names[label]!r})"


def split_named(split: Any) -> str:
    """Also takes a member of the original's `Split`."""
    if not isinstance(name := getattr(split, "name", split), str):
        raise TypeError(f"split must be 'train', 'valid' or 'test'; got {split!r}.")
    if name.lower() not in _SPLIT_NAMES:
        raise ValueError(f"split must be 'train', 'valid' or 'test'; got {split!r}.")
    return _SPLIT_NAMES[name.lower()]


def parse_spec(content: bytes) -> Spec:
    """Raises BadSpec."""
    fields = parsed(content)
    if (kind := field(fields, "__class__", a_name)) not in _KINDS:
        raise BadSpec(f"__class__ must be one of {', '.join(_KINDS)}, not {kind!r}")
    pattern = field(fields, "file_pattern", a_name)
    if pattern.count("{}") > 1:
        raise BadSpec(f"the file_pattern {pattern!r} divides each class into pools or shards. {_NO_POOLS}")
    if "{}" not in pattern or "/" in pattern:
        raise BadSpec(f"file_pattern must be a name such as '{{}}.tfrecords', not {pattern!r}")
    return Spec(field(fields, "name", a_name), pattern, _KINDS[kind](fields))


def _plain(fields: dict[str, Any]) -> Classes:
    splits = _split_ranges(by_split(fields, "classes_per_split", a_count, 0).values())
    return Classes(*_names_and_counts(fields, splits["test"].stop, "classes_per_split adds up to"), splits, {})


def _bilevel(fields: dict[str, Any]) -> Classes:
    owners = _split_ranges(by_split(fields, "superclasses_per_split", a_count, 0).values())
    counted = owners["test"].stop, "superclasses_per_split adds up to"
    sizes = by_id(fields, "classes_per_superclass", a_count, *counted)
    titles = by_id(fields, "superclass_names", a_name, *counted)
    names, counts = _names_and_counts(fields, sum(sizes), "classes_per_superclass adds up to")
    members, hierarchies = _ranges(sizes), {}
    for split, ids in owners.items():
        ours = titles[ids.start : ids.stop]
        if len(set(ours)) < len(ours):  # Namesakes are still different superclasses.
            ours = [f"{title} ({id})" for id, title in zip(ids, ours, strict=True)]
        groups = {title: np.array(members[id], np.int64) for id, title in zip(ids, ours, strict=True)}
        hierarchies[split] = Hierarchy(groups, is_graph=False)
    splits = _split_ranges(sum(sizes[ids.start : ids.stop]) for ids in owners.values())
    return Classes(names, counts, splits, hierarchies)


def _hierarchical(fields: dict[str, Any]) -> Classes:
    listed = by_split(fields, "split_subgraphs", a_list, list[Any]())
    graphs = {split: Graph(nodes, f"split_subgraphs[{split.upper()!r}]") for split, nodes in listed.items()}
    nodes = [name for graph in graphs.values() for name in graph.children]
    if len(set(nodes)) < len(nodes):
        raise BadSpec(f"the node {most_repeated(nodes)} is in more than one of the split_subgraphs")
    splits = _split_ranges(len(graph.leaves) for graph in graphs.values())
    names = by_id(fields, "class_names", a_name, splits["test"].stop, "the leaves of split_subgraphs number")
    if len(labels := {name: label for label, name in enumerate(names)}) < len(names):
        raise BadSpec(f"class_names gives {most_repeated(names)} to more than one class")

    images, counts, hierarchies = by_split(fields, "images_per_class", an_object, dict[str, Any]()), [], {}
    for split, graph in graphs.items():
        for leaf in graph.leaves:
            if (label := labels.get(leaf)) not in (ids := splits[split]):
                found = "not in class_names" if label is None else f"class {label}"
                raise BadSpec(f"{split} has the classes {ids[0]} to {ids[-1]}, but its leaf {leaf} is {found}")
        where = f"images_per_class[{split.upper()!r}]"
        counts += [field(images[split], names[label], a_count, where) for label in splits[split]]
        groups = {node: np.array([labels[leaf] for leaf in span], np.int64) for node, span in graph.spans().items()}
        hierarchies[split] = Hierarchy(groups, is_graph=True)
    return Classes(names, counts, splits, hierarchies)


_KINDS = {
    "DatasetSpecification": _plain,
    "BiLevelDatasetSpecification": _bilevel,
    "HierarchicalDatasetSpecification": _hierarchical,
}


def _names_and_counts(fields: dict[str, Any], count: int, counted: str) -> tuple[list[str], list[int]]:
    names = by_id(fields, "class_names", a_name, count, counted)
    for label, images in field(fields, "images_per_class", an_object).items():
        if isinstance(images, dict):
            raise BadSpec(f"images_per_class divides class {label} into the pools {list(images)}. {_NO_POOLS}")
    return names, by_id(fields, "images_per_class", a_count, count, counted)


def _ranges(sizes: Iterable[int]) -> list[range]:
    return [range(*bounds) for bounds in pairwise(accumulate(sizes, initial=0))]


def _split_ranges(sizes: Iterable[int]) -> dict[str, range]:
    return dict(zip(SPLITS, _ranges(sizes), strict=True))
