"""A chain, lowered and ready to run."""

import hashlib
from collections.abc import Sequence
from functools import cached_property

from headrace._core.errors import require_columns
from headrace._plan import passes
from headrace._plan.batching import Batching
from headrace._plan.cache_node import Cache
from headrace._plan.devices import DeviceWork, Moved, moved_to_device
from headrace._plan.flattening import Flattened
from headrace._plan.grouped import Grouped
from headrace._plan.members import MadeOfMembers
from headrace._plan.nodes import Apply, Node, Read, Reorder
from headrace._plan.originals import Originals, repeats_each
from headrace._plan.partners import WithPartners
from headrace._plan.stages import Select
from headrace._plan.streamed import ReadStream, stream_of
from headrace._plan.zipped_views import with_shared_views
from headrace._storage.demand import CacheDemand


class Plan:
    def __init__(
        self,
        chain: Node,
        batching: Batching | None,
        columns: Sequence[str] | None = None,
        device: DeviceWork = DeviceWork.NOTHING,
    ) -> None:
        self.chain = chain
        self.batching = batching
        self.numbered = passes.number(chain)
        root = self.numbered
        # A function on batches may use any column, and make new ones.
        if columns and not (batching and batching.calls_functions):
            columns = batching.needed_for(columns) if batching else columns
            if root.schema is not None:
                require_columns(columns, root.schema)
            root = Apply(root, Select(tuple(dict.fromkeys(columns))))
        self.root = passes.lend(passes.fuse(root.pruned(None)))
        self.stream = stream_of(chain)
        self.moved = Moved()
        if device is not DeviceWork.NOTHING and batching:
            names = batching.left_to_device(self.root.features)
            self.root, self.moved = moved_to_device(self.root, {name: name for name in names}, device)
        self.root = passes.with_recipes_for_views(with_shared_views(self.root))
        self.is_per_sample = all(node.stage.is_per_sample for node in self.root.walk() if isinstance(node, Apply))
        """Whether the executor may split and group batches as it likes."""

    @cached_property
    def fingerprint(self) -> str:
        """Of the sources and the order. Transforms are left out, so a run may change them when it resumes."""
        return hashlib.sha256(_identity(self.numbered).encode()).hexdigest()[:32]

    @cached_property
    def originals(self) -> Originals | None:
        """None unless ops on batches may meet the copies of `repeat_each`."""
        mixes = self.batching and not all(map(callable, self.batching.functions))
        return Originals(self.numbered) if mixes and repeats_each(self.chain) else None

    @cached_property
    def cache_demand(self) -> CacheDemand:
        return self.root.cache_demand()

    @cached_property
    def description(self) -> str:
        return _describe(self.numbered)


def _identity(node: Node) -> str:
    """Saved states depend on this text, so its form must never change."""
    if isinstance(node, Read):
        return f"{node.source.fingerprint}[{node.length}]"
    if isinstance(node, ReadStream):
        return node.stream.identity
    inputs = ",".join(map(_identity, node.inputs))
    if isinstance(node, Apply | Cache | WithPartners):
        return inputs
    if isinstance(node, Reorder):
        return f"{inputs}.{node.order.identity()}"
    if isinstance(node, Grouped):
        return f"{inputs}.{node.identity()}"
    return f"{node.stored_name if node.draws is None else node.draws.identity()}({inputs})"


def _describe(node: Node) -> str:
    if isinstance(node, Read):
        return f"{node}[{node.length} records]"
    if isinstance(node, ReadStream):
        return str(node)
    if isinstance(node, MadeOfMembers | Flattened):
        return f"{_describe(node.inputs[0])}.{node}"
    inputs = ", ".join(map(_describe, node.inputs[:3]))
    if len(node.inputs) > 3:
        inputs += ", ..."
    if isinstance(node, Apply | Cache | WithPartners):
        return inputs
    return f"{inputs}.{node}" if isinstance(node, Reorder) else f"{node}({inputs})"
