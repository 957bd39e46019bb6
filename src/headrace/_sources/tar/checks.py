"""Refuses indexed shards whose samples would be wrong. It goes by the index, so stored ones are checked too."""

from collections.abc import Iterator
from functools import cache
from itertools import chain

import numpy as np

from headrace import _native
from headrace._core.errors import Origin, RowError
from headrace._core.memory import Array
from headrace._sources.indexing import Shard
from headrace._sources.tar.columns import ColumnMap
from headrace._sources.tar.index import BLOCK, is_closed, unclosed
from headrace._sources.tar.names import JUDGED_MEMBERS, EarlierSamples, complaint_about_dots, first_samples, middle_of


def require_closed(shard: Shard) -> None:
    if not is_closed(shard):
        samples = len(shard.index.arrays["firsts"])
        raise unclosed(shard.file, max(samples - 1, 0), shard.index.facts["size"])


def require_adjacent_members(shard: Shard) -> None:
    arrays, names = shard.index.arrays, shard.index.facts["fields"]
    if len(arrays["fields"]) == len(arrays["firsts"]) * len(names):  # Every sample has every field.
        return
    key_lengths = np.diff(arrays["key_ends"], prepend=0)
    hashes = _native.checksums((arrays["keys"], arrays["key_ends"] - key_lengths, key_lengths))
    _, groups, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    bounds = np.append(arrays["firsts"], len(arrays["fields"]))
    earlier = EarlierSamples()
    for sample in np.flatnonzero(counts[groups] > 1).tolist():
        fields = frozenset(names[number] for number in arrays["fields"][bounds[sample] : bounds[sample + 1]])
        if complaint := earlier.complaint_about(_key_of(shard, sample), fields):
            offset = int(arrays["offsets"][bounds[sample]]) - BLOCK
            raise RowError(0, complaint).naming([Origin("read_tar", sample, str(shard.file), offset)])


def require_plain_dots(source: object, shards: list[Shard]) -> None:
    dotted = chain.from_iterable(map(_dotted_members, shards))
    if complaint := complaint_about_dots(source, first_samples(dotted, JUDGED_MEMBERS)):
        raise ValueError(complaint)


def _dotted_members(shard: Shard) -> Iterator[tuple[str, str]]:
    """Their keys and fields."""
    arrays, names = shard.index.arrays, shard.index.facts["fields"]
    if numbers := [number for number, name in enumerate(names) if middle_of(name)]:
        members = np.flatnonzero(np.isin(arrays["fields"], numbers))
        samples = arrays["firsts"].searchsorted(members, side="right") - 1
        for sample, number in zip(samples, arrays["fields"][members], strict=True):
            yield _key_of(shard, sample), names[number]


def require_one_format(
    source: object, columns: ColumnMap, numbers: dict[str, int], fields: Array, firsts: Array
) -> None:
    """A photo and its mask come together in most samples, while two formats of a photo hardly ever do.

    `numbers` numbers the fields, `fields` has each member's number, and `firsts` each sample's first member.
    """
    choices = columns.of(numbers)

    @cache
    def samples_with(name: str) -> Array:
        return np.logical_or.reduceat(np.isin(fields, [numbers[field] for field in choices[name]]), firsts)

    def alternate(first: Array, second: Array) -> bool:
        return bool(2 * np.count_nonzero(first & second) < min(np.count_nonzero(first), np.count_nonzero(second)))

    if pairs := [pair for pair in columns.rivals(choices) if alternate(*map(samples_with, pair))]:
        raise columns.mixed(source, pairs)


def _key_of(shard: Shard, sample: int) -> str:
    ends = shard.index.arrays["key_ends"]
    start = ends[sample - 1] if sample else 0
    return shard.index.arrays["keys"][start : ends[sample]].tobytes().decode(errors="surrogateescape")
