"""Keeps one label for one class, where datasets are joined."""

from collections.abc import Sequence

from headrace._ops.op import BuiltInOp
from headrace._ops.renumbering import Renumber
from headrace._plan.episodes import holds_episodes
from headrace._plan.nodes import Apply, Node
from headrace._plan.stages import Rename, Select
from headrace._plan.transform import Transform


def label_column(node: Node) -> str | None:
    """The column whose values the classes name. None if it was dropped, or a function of it alone changed it."""
    stage = node.stage if isinstance(node, Apply) else None
    if isinstance(stage, Transform) and isinstance(stage.steps[-1].op, Renumber):
        return stage.names[0]
    if not node.inputs:
        return _usual_label_column(node)
    names = (label_column(below) for below in node.inputs if below.classes is not None)
    name = next(filter(None, names), None)
    if isinstance(stage, Transform) and stage.names == (name,):
        return name if all(isinstance(op, BuiltInOp) for op in stage.ops) else None
    if isinstance(stage, Rename) and name is not None:
        return stage.new_names.get(name, name)
    if isinstance(stage, Select) and name not in stage.names:
        return None
    return name


def _usual_label_column(node: Node) -> str:
    """Images with objects have `labels`, with a class for each object."""
    has_objects = node.features.keys() >= {"boxes", "labels"} and "label" not in node.features
    return "labels" if has_objects else "label"


def require_one_label_for_each_class(function: str, nodes: Sequence[Node], tells_source: bool = False) -> None:
    """If a column tells the source, one label may stand for a class of each source. Episodes have their own labels."""
    named = [node for node in nodes if node.classes is not None and label_column(node) and not holds_episodes(node)]
    classes_by_label: dict[int, str] = {}
    labels_by_class: dict[str, int] = {}
    for classes in dict.fromkeys(tuple(node.classes or ()) for node in named):
        for label, name in enumerate(classes):
            if classes_by_label.get(label) == name:
                continue
            if name in labels_by_class:
                raise _disagreement(function, f"{name!r} is both label {labels_by_class[name]} and label {label}")
            if label in classes_by_label and not tells_source:
                raise _disagreement(function, f"label {label} is both {classes_by_label[label]!r} and {name!r}")
        for label, name in enumerate(classes):
            classes_by_label.setdefault(label, name)
            labels_by_class.setdefault(name, label)


def _disagreement(function: str, example: str) -> ValueError:
    return ValueError(
        f"{function} got datasets with different classes: {example}. Give each of them, and the validation data, "
        f"the same list with dataset.with_classes(sorted({{*a.classes, *b.classes}})). To keep the labels as they "
        f"are, call with_classes(None)."
    )


def renumbered(chain: Node, classes: Sequence[str] | None) -> Node:
    """For `Dataset.with_classes`."""
    if classes is None and chain.classes is None:
        return chain
    column = _usual_label_column(chain) if chain.classes is None else label_column(chain)
    if column is None and classes is not None:
        raise ValueError("The labels were dropped, or a function changed them. Call with_classes() before that.")
    if column is None:
        return chain
    return Apply(chain, Transform.of((column,), None, [Renumber.between(chain.classes, classes)], chain.features))
