"""Makes a chain's packs those of plain best-fit for good, where it matters which sequences each position holds.

The parts of a `split` must keep their sequences in every version, or a validation part would overlap what a saved run
has trained on. A state from before packs were blended has the verdicts of a `filter` on plain packs in its fingerprint.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from headrace._api.scanned_operators import filtered
from headrace._engine.lengths import find_lengths
from headrace._order.survivors import Survivors
from headrace._plan.by_group import ByGroup
from headrace._plan.combining import Union, Zip
from headrace._plan.grouped import Grouped
from headrace._plan.keyed_orders import with_upstream_changed
from headrace._plan.nodes import Apply, Node, Reorder
from headrace._plan.packed import Packed
from headrace._plan.stable import for_scanning, unshuffled
from headrace._plan.streamed import stream_of
from headrace._plan.unindexed import UnindexedStream


def for_splitting(chain: Node, shares: Sequence[float]) -> Node:
    """Packs that were already chosen by position stay as they are, since another loader may have the others."""
    plain = _with_plain_packs(chain, passes_selections=False)
    # A filter may keep another number of plain packs, and the caller may have worked out counts from `len`.
    if plain.length != chain.length and np.sum(shares) == chain.length:
        return chain
    return plain


def for_older_state(chain: Node) -> Node:
    return _with_plain_packs(chain, passes_selections=True)


def _with_plain_packs(node: Node, passes_selections: bool) -> Node:
    if isinstance(node, Grouped):
        node = _regrouped(node, _with_plain_packs(node.below, passes_selections))
        return node.with_packing(replace(node.grouping, blends=False)) if isinstance(node, Packed) else node
    if isinstance(stream_of(node), UnindexedStream):
        return with_upstream_changed(node, lambda upstream: _with_plain_packs(upstream, passes_selections))
    is_selection = isinstance(node, Reorder) and node.order.selects
    if not isinstance(node, Apply | Reorder | Union | Zip) or (is_selection and not passes_selections):
        return node

    inputs = tuple(_with_plain_packs(below, passes_selections) for below in node.inputs)
    if inputs == node.inputs:
        return node
    if isinstance(node, Reorder) and isinstance(node.order, Survivors):
        return filtered(inputs[0], *node.order.arguments)
    return node.over(inputs)


def _regrouped(node: Grouped, below: Node) -> Node:
    """A pack or a bucket of packs goes by lengths that were scanned on the blended ones."""
    if below is node.below or isinstance(node.grouping, ByGroup):
        return node
    stable = unshuffled(below)
    cheap = stable and for_scanning(stable, node.grouping.measured)
    assert cheap, "it was scanned before"
    lengths = find_lengths(cheap, node.grouping)
    return type(node)(below, node.grouping, lengths.by_record, lengths.groups)
