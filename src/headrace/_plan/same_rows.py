"""Finds out whether two lowered chains give the same rows, so that one fetch can serve both."""

from dataclasses import fields, is_dataclass, replace
from typing import Any

from headrace._plan.cache_node import Cache
from headrace._plan.combining import Union
from headrace._plan.nodes import Apply, Node, Read, Reorder
from headrace._plan.stacked_views import MakeViews
from headrace._plan.stages import Keep, Rename, Select, Stage
from headrace._plan.transform import Transform


def one_for_both(first: Node, second: Node) -> Node | None:
    """A node with the columns of both, each as its owner gives it. None unless that is certain."""
    if isinstance(first, Apply) or isinstance(second, Apply):
        return _with_stages(first, second)
    if isinstance(first, Read) and isinstance(second, Read):
        return _one_read(first, second)
    if isinstance(first, Cache) and isinstance(second, Cache):
        return _one_cache(first, second)
    if not _route_alike(first, second):
        return None
    inputs = []
    for ours, theirs in zip(first.inputs, second.inputs, strict=True):
        both = one_for_both(ours, theirs)
        if both is None:
            return None
        inputs.append(both)
    return first.over(inputs)


def _route_alike(first: Node, second: Node) -> bool:
    """Whether they ask their inputs for the same positions."""
    if isinstance(first, Reorder) and isinstance(second, Reorder):
        return _are_equal(first.order, second.order)
    if isinstance(first, Union) and isinstance(second, Union):
        is_same_kind = first.stored_name == second.stored_name and len(first.inputs) == len(second.inputs)
        return is_same_kind and _are_equal(first.draws, second.draws)
    return False


def _with_stages(first: Node, second: Node) -> Node | None:
    stages = [node.stage for node in (first, second) if isinstance(node, Apply)]
    if any(isinstance(stage, Transform | MakeViews) and stage.is_for_gpu for stage in stages):
        return None  # Each view stages its own images.
    if isinstance(first, Apply) and isinstance(second, Apply) and (stage := _one_stage(first.stage, second.stage)):
        below = one_for_both(first.below, second.below)
        return below and Apply(below, stage)
    for node, other in ((first, second), (second, first)):
        if isinstance(node, Apply) and isinstance(node.stage, Keep):  # The other chain wants all columns.
            return one_for_both(node.below, other)
    for node, other in ((first, second), (second, first)):
        if isinstance(node, Apply) and _was_pruned_from(other, node.stage):
            below = one_for_both(node.below, other)
            return below and Apply(below, node.stage)
    return None


def _was_pruned_from(chain: Node, stage: Stage) -> bool:
    """Whether it is a built-in transform of columns that the chain does not have."""
    if not isinstance(stage, Transform) or stage.users_code or chain.schema is None:
        return False
    return chain.schema.keys().isdisjoint(stage.names)


def _one_stage(first: Stage, second: Stage) -> Stage | None:
    if isinstance(first, Keep) and isinstance(second, Keep):
        return Keep(first.names | second.names)
    if isinstance(first, Select) and isinstance(second, Select):
        return Select(tuple(dict.fromkeys(first.names + second.names)))
    if isinstance(first, Rename) and isinstance(second, Rename):
        return first if first.new_names == second.new_names else None
    if isinstance(first, Transform) and isinstance(second, Transform):
        # Equal steps have the same op, and the same ordinal if it is random.
        are_equal = first.names == second.names and first.steps == second.steps
        return first if are_equal and not first.users_code else None
    return None


def _one_read(first: Read, second: Read) -> Read | None:
    source = first.source
    # Code of the user's may give other values each time, as a dataset that augments does.
    if second.source is not source or source.is_users_code or source.users_code:
        return None
    return Read(source, [name for name in source.schema if name in first.columns or name in second.columns])


def _one_cache(first: Cache, second: Cache) -> Cache | None:
    # A lent column is neither read nor decoded.
    if first.identity is not second.identity or first.lent or second.lent:
        return None
    if first.wanted is None or second.wanted is None:
        return replace(first, wanted=None)
    return replace(first, wanted=first.wanted | second.wanted)


def _are_equal(first: Any, second: Any) -> bool:
    """For orders and draws. The passes have made a copy for each use, and the copies share their arrays."""
    if first is second:
        return True
    if type(first) is not type(second):
        return False
    if isinstance(first, int | float | str):
        return bool(first == second)
    if not is_dataclass(first):
        return False
    return all(_are_equal(getattr(first, each.name), getattr(second, each.name)) for each in fields(first))
