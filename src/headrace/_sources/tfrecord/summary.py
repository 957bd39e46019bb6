"""The indexes of many small local files in one cache entry. Finding each file's own takes two opens and 0.1 ms."""

import os
import time
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from headrace import _native
from headrace._core.blobs import Blobs
from headrace._core.memory import Array
from headrace._core.ragged import offsets_from
from headrace._sources import sidecar
from headrace._sources.indexing import Indexes, Shard
from headrace._sources.shapes import MAX_SAMPLE_BYTES
from headrace._sources.tfrecord.index import FRAMING_BYTES, TFRecordIndexer, shard_index
from headrace._storage import cache
from headrace._storage.file import File
from headrace._storage.finding import Storage

# The layout is given in docs/formats.md.
_MAGIC = b"HRINDEXS"
_FEWEST_FILES = 64
# For larger files, a second copy of the indexes would cost more than it saves.
_MOST_RECORDS_A_FILE = 4096
# A file that changes twice in one tick of its file system's clock keeps its times.
_SETTLED_NS = 2 * 10**9


def indexed(files: Sequence[File], storage: Storage) -> list[Shard]:
    """The files are of one folder."""
    if len(files) < _FEWEST_FILES or files[0].remote:
        return Indexes(files, storage, TFRecordIndexer()).completed()
    entry, now = cache.entry_for(files[0].path, "tfrecord-v1").with_suffix(".all.index"), time.time_ns()
    stamps = _stamps([*(file.path for file in files), os.path.join(os.path.dirname(files[0].path), sidecar.NAME)])
    with suppress(OSError):
        if shards := _decoded(entry.read_bytes(), files, stamps):
            return shards
    shards = Indexes(files, storage, TFRecordIndexer()).completed()
    if stamps[:, 2].max() <= now - _SETTLED_NS:
        _store(entry, shards, stamps)
    return shards


def _stamps(paths: list[str]) -> Array:
    """Each file's size, its two times and a hash of its name."""
    found = _native.file_stamps(Blobs.of_paths(paths).arrays).reshape(-1, 3)
    return np.column_stack([found, [zlib.crc32(os.fsencode(path.rpartition("/")[2])) for path in paths]])


def _store(entry: Path, shards: list[Shard], stamps: Array) -> None:
    ends, facts = [shard.index.arrays["ends"] for shard in shards], [shard.index.facts for shard in shards]
    # An index without a digest is another tool's, which may be replaced while its file stays as it is.
    if sum(map(len, ends)) > _MOST_RECORDS_A_FILE * len(shards) or any(fact["digest"] is None for fact in facts):
        return
    rows = zip(ends, facts, shards, strict=True)
    table = np.array([(len(e), f["digest"], f["compressed"], s.is_vouched_for) for e, f, s in rows], np.uint64)
    body = b"".join(array.tobytes() for array in (stamps, table, *ends))
    with suppress(OSError), cache.building(entry), cache.written_whole(entry) as stored:  # It only saves time.
        stored.write(_header(body) + body)


def _header(body: bytes | memoryview) -> bytes:
    return _MAGIC + zlib.crc32(body).to_bytes(8, "little")


def _are_records(ends: Array, starts: list[int], files: Sequence[File], are_compressed: Array) -> bool:
    """For all files at once, as asking the indexer about each would cost what this entry saves."""
    bounds = np.array(starts)
    has_records = np.diff(bounds) > 0
    firsts, lengths = bounds[:-1][has_records], np.diff(ends, prepend=0)
    lengths[firsts] = ends[firsts]
    sizes = np.append(0, ends)[bounds[1:]] * has_records
    are_whole = (sizes == [file.size for file in files]) | (are_compressed != 0)
    return bool(are_whole.all() and ((lengths >= FRAMING_BYTES) & (lengths <= FRAMING_BYTES + MAX_SAMPLE_BYTES)).all())


def _decoded(stored: bytes, files: Sequence[File], stamps: Array) -> list[Shard] | None:
    """None if the bytes are damaged, or if any file has changed."""
    body = memoryview(stored)[16:]
    if not stored.startswith(stamps.tobytes(), 16) or stored[:16] != _header(body):
        return None
    if len(body) % 8 or len(body) < stamps.nbytes + 32 * len(files):
        return None
    table = np.frombuffer(body, np.uint64, 4 * len(files), stamps.nbytes).reshape(-1, 4)
    ends = np.frombuffer(body, np.int64, offset=stamps.nbytes + table.nbytes)
    starts = offsets_from(table[:, 0].astype(np.int64)).tolist()
    if table[:, 0].max() > len(ends) or starts[-1] != len(ends) or not _are_records(ends, starts, files, table[:, 2]):
        return None
    return [
        Shard(file, shard_index(ends[start : start + count], digest, bool(compressed)), bool(is_vouched_for))
        for file, start, (count, digest, compressed, is_vouched_for) in zip(files, starts, table.tolist(), strict=False)
    ]
