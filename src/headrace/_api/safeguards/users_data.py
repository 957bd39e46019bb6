"""What ranks can compare of a user's own data set, of which a fingerprint holds only the class and the length."""

import hashlib
from typing import Any

import numpy as np

from headrace._core.errors import RecordError
from headrace._engine.inline import batch_at
from headrace._plan.nodes import Node, Read
from headrace._plan.plan import Plan
from headrace._plan.streamed import stream_of
from headrace._plan.unindexed import UnindexedStream
from headrace._sources.sampling import digest, spread
from headrace._sources.sequence import SequenceSource
from headrace._users_code.known_safe import TORCH_SUBSET, full_name

_COMPARED_ITEMS = 8
_DIGEST_LENGTH = 12


def subset_digests(chain: Node) -> list[str]:
    """Of the indices of each of torch's `Subset`s, which `random_split` makes."""
    return [found for source in _users_sources(chain) for found in _subset_digests(source.items)]


def _subset_digests(items: Any) -> list[str]:
    if any(full_name(base) == TORCH_SUBSET for base in type(items).__mro__):
        indices = np.ascontiguousarray(np.asarray(items.indices, np.int64))
        return [hashlib.sha256(indices.data).hexdigest()[:_DIGEST_LENGTH], *_subset_digests(items.dataset)]
    if type(items).__module__.startswith("torch.utils.data."):
        return [found for part in getattr(items, "datasets", ()) for found in _subset_digests(part)]
    return []


def item_digests(chain: Node) -> dict[str, list[str]]:
    """For each column, those of a few items. Columns that are random, or the same in all items, are left out.

    Only the source with the most items is read, as a chain may join thousands.
    """
    source = max(_users_sources(chain), key=lambda source: source.length, default=None)
    if source is None:
        return {}
    try:
        first, second = _read_digests(source), _read_digests(source)
    except RecordError:  # The loader will report it.
        return {}
    return {name: values for name, values in first.items() if values == second[name] and len(set(values)) > 1}


def _read_digests(source: SequenceSource) -> dict[str, list[str]]:
    plan = Plan(Read(source), None)
    samples = [batch_at(plan, index) for index in spread(source.length, _COMPARED_ITEMS).tolist()]
    return {name: [digest([sample[name]])[:_DIGEST_LENGTH] for sample in samples] for name in source.schema}


def _users_sources(chain: Node) -> list[SequenceSource]:
    if isinstance(stream := stream_of(chain), UnindexedStream):
        return _users_sources(stream.upstream)
    sources = [node.source for node in chain.walk() if isinstance(node, Read)]
    return [source for source in sources if isinstance(source, SequenceSource) and source.is_users_code]
