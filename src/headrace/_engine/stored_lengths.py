"""Keeps the lengths that a scan of files has found in the cache folder, so that a restarted run reads none again.

An entry holds a digest of all that the lengths depend on: the key by which `cache(path)` knows the files' content, each
step of the chain, and the grouping. For the sizes of images, it has each file's stamp too. An entry with another
digest, or a damaged one, is scanned for again and replaced.
"""

import hashlib
import struct
import zlib
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from headrace._core.errors import RowError
from headrace._core.memory import Array
from headrace._engine.scan import measures_images
from headrace._order.request import request_for
from headrace._plan.combining import Concat, Zip
from headrace._plan.grouping import Grouping
from headrace._plan.nodes import Apply, Node, Read, Reorder
from headrace._plan.plan import Plan
from headrace._plan.stages import Keep, Rename, Select
from headrace._plan.transform import Transform
from headrace._sample_cache.op_keys import is_built_in, op_key, roles_key
from headrace._sources.users_source import UsersSource
from headrace._storage.cache import building, cache_folder, written_whole

_FOLDER = "lengths-v1"
_MAGIC = b"HRLENS\0\x01"
# The magic, the digest and the number of groups. The lengths follow, and then the CRC-32 of all that.
_HEADER = struct.Struct("<8s32sQ")
_CHECKSUM_BYTES = 4
# Fewer samples are scanned in milliseconds.
_FEWEST_STORED = 50_000
_FEWEST_STORED_IMAGES = 500
_STAMPED_AT_ONCE = 4096


class Lengths(NamedTuple):
    by_record: Array
    """With zeros for the records that the chain leaves out."""
    groups: int
    """How many packs or buckets the chain's samples make."""


def stored_or_scanned(chain: Node, grouping: Grouping, scan: Callable[[], Lengths]) -> Lengths:
    nodes = chain.walk()
    # Stamps cost about as much as a scan of lengths, but far less than reading images.
    takes_stamps = measures_images(chain)
    fewest = _FEWEST_STORED_IMAGES if takes_stamps else _FEWEST_STORED
    if (chain.length or 0) < fewest or not all(_is_settled(node, takes_stamps) for node in nodes):
        return scan()
    try:
        stamps = [_digest_of_stamps(chain)] if takes_stamps else []
    except RowError:  # The scan names the record.
        return scan()
    call = [str(grouping), grouping.identity(), grouping.measured]
    # The name ignores the files' content, so that the entry of changed files replaces the old one.
    name = _digest([*call, *map(str, nodes)]).hex()[:32]
    path = cache_folder() / _FOLDER / f"{name}.index"
    digest = _digest([*call, *map(_key_of, nodes), *stamps])

    if found := _read(path, digest, chain.record_count, grouping):
        return found
    with ExitStack() as turn:
        try:
            turn.enter_context(building(path))
        except OSError:  # Only time is lost without a cache folder.
            return scan()
        if found := _read(path, digest, chain.record_count, grouping):  # Another rank has scanned meanwhile.
            return found
        lengths = scan()
        with suppress(OSError):
            _write(path, digest, lengths)
        return lengths


def _digest_of_stamps(chain: Node) -> str:
    hashed = hashlib.sha256()
    length = chain.length or 0
    numbered = Plan(chain, None).numbered
    for start in range(0, length, _STAMPED_AT_ONCE):
        positions = np.arange(start, min(start + _STAMPED_AT_ONCE, length))
        hashed.update(numbered.stamps(request_for(positions)).tobytes())
    return hashed.hexdigest()


def _is_settled(node: Node, takes_stamps: bool) -> bool:
    """Users' code may change unseen, and so may data in memory."""
    if isinstance(node, Read):
        is_users = node.source.is_users_code or isinstance(node.source, UsersSource)
        return not is_users and (takes_stamps or _key_covers_content(node))
    if isinstance(node, Apply) and isinstance(node.stage, Transform):
        return takes_stamps and all(map(is_built_in, node.stage.ops))
    if isinstance(node, Apply):
        return isinstance(node.stage, Select | Keep | Rename)
    return isinstance(node, Reorder | Concat | Zip)


def _key_covers_content(read: Read) -> bool:
    """Such a source stamps its records with their own numbers. Any other has to look at them."""
    first_records = np.arange(min(read.source.length, 2))
    if not len(first_records):
        return True
    try:
        return np.array_equal(read.stamps(request_for(first_records)), first_records)
    except RowError:  # The scan names the record.
        return False


def _key_of(node: Node) -> object:
    if isinstance(node, Read):
        return node.source.cache_key(), sorted(node.columns)
    if isinstance(node, Reorder):
        return node.order.identity(), str(node)  # Only the call tells one shard from another.
    if isinstance(node, Apply) and isinstance(node.stage, Rename):
        return sorted(node.stage.new_names.items())
    if isinstance(node, Apply) and isinstance(node.stage, Transform):
        return node.stage.names, [(op_key(step.op), roles_key(step.roles)) for step in node.stage.steps]
    if isinstance(node, Apply):
        return sorted(node.features)
    return node.stored_name, len(node.inputs)


def _digest(parts: list[object]) -> bytes:
    return hashlib.sha256(ascii(parts).encode()).digest()


def _read(path: Path, digest: bytes, records: int, grouping: Grouping) -> Lengths | None:
    size = _HEADER.size + records * grouping.length_dtype.itemsize + _CHECKSUM_BYTES
    try:
        if path.stat().st_size != size:
            return None
        content = np.fromfile(path, np.uint8, size)
    except OSError:
        return None
    checked = content[:-_CHECKSUM_BYTES]
    if len(content) != size or zlib.crc32(checked.data) != int.from_bytes(content[-_CHECKSUM_BYTES:], "little"):
        return None
    magic, stored_digest, groups = _HEADER.unpack_from(checked.data)
    if (magic, stored_digest) != (_MAGIC, digest):
        return None
    return Lengths(checked[_HEADER.size :].view(grouping.length_dtype), groups)


def _write(path: Path, digest: bytes, lengths: Lengths) -> None:
    header = _HEADER.pack(_MAGIC, digest, lengths.groups)
    checksum = zlib.crc32(lengths.by_record.data, zlib.crc32(header))
    with written_whole(path) as file:
        file.write(header)
        file.write(lengths.by_record.data)
        file.write(checksum.to_bytes(_CHECKSUM_BYTES, "little"))
