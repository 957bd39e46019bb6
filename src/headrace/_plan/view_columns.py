"""Follows the columns that `views` has made down a chain."""

from headrace._core.schema import Feature
from headrace._plan.flattening import FlattenedStream, Unbatch
from headrace._plan.members import MadeOfMembers
from headrace._plan.nodes import Apply, Node
from headrace._plan.stacked_views import MakeViews
from headrace._plan.stages import Map, MapRows, Rename, Select
from headrace._plan.streamed import ReadStream
from headrace._plan.transform import Transform
from headrace._plan.unindexed import Filtered


def stacks_of_views(node: Node) -> dict[str, Feature | None]:
    """The columns whose first axis is known to count views. Each has one view's feature, until an op changes it."""
    if isinstance(node, ReadStream) and isinstance(node.stream, Filtered | FlattenedStream):
        return stacks_of_views(node.stream.upstream)
    if isinstance(node, MadeOfMembers):
        return {}
    stacks: dict[str, Feature | None] = {}
    for below in node.inputs:
        stacks |= stacks_of_views(below)

    stage = node.stage if isinstance(node, Apply) else None
    if isinstance(stage, MakeViews):
        for stack in stage.stacks:
            stacks |= {new_name: stack.feature_of_view(name) for name, new_name in stack.new_names.items()}
    elif isinstance(stage, Unbatch):
        stacks = {name: view for name, view in stacks.items() if name not in stage.parts}
    elif isinstance(stage, Select):
        stacks = {name: view for name, view in stacks.items() if name in stage.names}
    elif isinstance(stage, Rename):
        stacks = {stage.new_names.get(name, name): view for name, view in stacks.items()}
    elif isinstance(stage, Transform) and stage.users_code:
        stacks = {name: view for name, view in stacks.items() if name not in stage.names}
    elif isinstance(stage, Transform):
        stacks |= {name: None for name in stage.names if name in stacks}
    elif isinstance(stage, Map | MapRows):
        stacks = {}
    return stacks
