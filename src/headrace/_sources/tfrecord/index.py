"""Where each record of a TFRecord file ends."""

import os
import struct
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from headrace import _native
from headrace._core.blobs import Blobs
from headrace._core.errors import Origin, RowError
from headrace._core.memory import Array
from headrace._sources.indexing import Indexer
from headrace._sources.inflating import inflated_copy
from headrace._sources.other_formats import other_format
from headrace._sources.shapes import MAX_SAMPLE_BYTES
from headrace._sources.sidecar import ShardIndex, is_count
from headrace._storage import cache
from headrace._storage.compression import DamagedStream, inflate, looks_compressed
from headrace._storage.file import File
from headrace._storage.sequential import head_of, opened, pieces_of

HEADER_BYTES, FRAMING_BYTES = 12, 16
# The layout is given in docs/formats.md.
_MAGIC = b"HRINDEX\x01"
_FIELDS = struct.Struct("<qqqqQq")
_SCAN_STEP_BYTES, _BUFFER_BYTES = 64 * 2**20, 2**21
_EMPTY_HEADER = bytes(8) + _native.masked_crc32c(bytes(8)).to_bytes(4, "little")


class Index(NamedTuple):
    """As the cache folder keeps it."""

    stamp: cache.Stamp
    digest: int
    """Of all the records' checksums, so it identifies the content, compressed or not."""
    compressed: bool
    ends: Array

    def encode(self) -> bytes:
        body = _FIELDS.pack(*self.stamp, self.digest, self.compressed) + self.ends.tobytes()
        return _MAGIC + zlib.crc32(body).to_bytes(8, "little") + body

    @classmethod
    def decode(cls, stored: bytes | memoryview) -> "Index | None":
        """None if the bytes are damaged, or of another version."""
        body = memoryview(stored)[16:]
        if len(body) % 8:
            return None
        if len(body) < _FIELDS.size or stored[:16] != _MAGIC + zlib.crc32(body).to_bytes(8, "little"):
            return None
        *stamp, digest, compressed = _FIELDS.unpack_from(body)
        return cls(cache.Stamp(*stamp), digest, bool(compressed), np.frombuffer(body[_FIELDS.size :], np.int64))


def shard_index(ends: Array, digest: int | None, compressed: bool) -> ShardIndex:
    size = int(ends[-1]) if len(ends) else 0
    return ShardIndex({"size": size, "compressed": compressed, "digest": digest}, {"ends": ends})


class TFRecordIndexer(Indexer):
    format = "tfrecord"

    def scan(self, file: File, advance: Callable[[int], None], readers: int) -> ShardIndex:
        scanner = Scanner(file)
        with opened(file, readers) as content:
            if not (compressed := is_compressed(content.read(HEADER_BYTES))) and file.remote:
                # Past the buffer, which would make two reads of each step.
                scanner.follow(content.raw, file.size, advance)  # type: ignore[attr-defined]
        if compressed:
            try:
                # As it grows, so that rubbish stops it.
                plain = inflated_copy(file, advance, scanner.skip, Scanner(file).check)
            except DamagedStream as error:
                raise scanner.error(str(error)) from None
            if not scanner.size:  # It was in the cache already.
                with opened(plain) as content:
                    scanner.follow(content, plain.size, lambda _: advance(0))
        elif not file.remote:
            scanner.skim(advance)
        return shard_index(scanner.finish(), scanner.digest, compressed)

    def count(self, index: ShardIndex) -> int:
        return len(index.arrays["ends"])

    def from_dali(self, text: str, file: File) -> ShardIndex | None:
        starts, sizes = np.array(text.split(), np.int64).reshape(-1, 2).T
        ends = sizes.cumsum()
        fits = (starts + sizes == ends).all() and (sizes >= FRAMING_BYTES).all() and sizes.sum() == file.size
        return shard_index(ends, None, False) if fits else None

    def is_sound(self, index: ShardIndex) -> bool:
        digest = index.facts.get("digest", "")
        if not (index.has_arrays({"ends": "<i8"}) and (digest is None or is_count(digest, 2**64))):
            return False
        ends = index.arrays["ends"]
        if not len(ends):
            return index.facts["size"] == 0
        lengths = np.diff(ends, prepend=0)
        are_records = lengths.min() >= FRAMING_BYTES and lengths.max() <= FRAMING_BYTES + MAX_SAMPLE_BYTES
        return bool(are_records and ends[-1] == index.facts["size"])

    def encoded(self, index: ShardIndex, stamp: cache.Stamp) -> bytes:
        return Index(stamp, index.facts["digest"], index.facts["compressed"], index.arrays["ends"]).encode()

    def decoded(self, stored: bytes | memoryview, stamp: cache.Stamp) -> ShardIndex | None:
        index = Index.decode(stored)
        return shard_index(index.ends, index.digest, index.compressed) if index and index.stamp == stamp else None


def is_header(head: bytes) -> bool:
    return _native.masked_crc32c(head[:8]).to_bytes(4, "little") == head[8:HEADER_BYTES]


def is_compressed(head: bytes) -> bool:
    """A length can begin like a compressed stream, so the checksum is asked first."""
    return not is_header(head) and looks_compressed(head)


def plain_pieces(file: File) -> Iterator[bytes]:
    """The file's content, inflated on the way. Raises DamagedStream."""
    with opened(file) as content:
        yield from inflate(content) if is_compressed(content.read(HEADER_BYTES)) else pieces_of(content)


class Scanner:
    """Follows the framing of one file."""

    def __init__(self, file: File) -> None:
        self._file = file
        self._ends = [np.empty(0, np.int64)]
        self._unfinished = bytearray()
        self.offset = self.size = self.digest = self.records = 0
        self._skipped = self._to_skip = 0

    def skim(self, advance: Callable[[int], None]) -> None:
        """Reads only the framing of a local file's large records."""
        path, self.size = os.fsencode(self._file.path), self._file.size
        for start in range(0, self.size, _SCAN_STEP_BYTES):
            self._found(*_native.scan_records(path, self.offset, start + _SCAN_STEP_BYTES, self.size, self.digest))
            advance(min(_SCAN_STEP_BYTES, self.size - start))

    def follow(self, content: Any, size: int, advance: Callable[[int], None]) -> None:
        """Reads a seekable file into one buffer, again and again, each time from the start of a record."""
        buffer, self.size = np.empty(_BUFFER_BYTES, np.uint8), size
        while self.offset < size:
            start = content.seek(self.offset)
            count = content.readinto(buffer)
            ends, digest, fault = _native.scan_buffer(buffer[:count], self.digest)
            self._found(start + ends, digest, fault)
            advance(self.offset - start)
            if not len(ends):
                needed = FRAMING_BYTES + int.from_bytes(buffer[:8].tobytes(), "little")
                if count < HEADER_BYTES or start + needed > size:
                    return
                buffer = np.empty(needed, np.uint8)

    def check(self, pieces: Iterator[bytes]) -> None:
        try:
            for piece in pieces:
                self.skip(piece)
                del self._ends[1:]
        except DamagedStream as error:
            raise self.error(str(error)) from None
        self.finish()

    def skip(self, piece: bytes) -> None:
        """Takes the next bytes. An empty record stands in for one that is unfinished, so its claim costs no memory."""
        cut = min(self._to_skip, len(piece))
        self._to_skip, self.size = self._to_skip - cut, self.size + cut
        self._take(piece[cut:])
        length = int.from_bytes(self._unfinished[:8], "little")
        if HEADER_BYTES <= len(self._unfinished) < HEADER_BYTES + length:
            self._skipped, self._to_skip = length, HEADER_BYTES + length - len(self._unfinished)
            self._unfinished = bytearray(_EMPTY_HEADER)

    def feed(self, piece: bytes) -> Blobs:
        """Takes the next bytes, and returns the records that they complete. No index is kept."""
        whole, ends = self._take(piece)
        del self._ends[1:]
        return Blobs.end_to_end(np.frombuffer(whole, np.uint8), np.diff(ends, prepend=0))

    def _take(self, piece: bytes) -> tuple[bytearray, Array]:
        self._unfinished += piece
        self.size += len(piece)
        ends, digest, fault = _native.scan_buffer(np.frombuffer(self._unfinished, np.uint8), self.digest)
        whole, start = bytearray(), self.offset + self._skipped
        if len(ends):
            whole, self._unfinished, self._skipped = self._unfinished, self._unfinished[ends[-1] :], 0
        self._found(start + ends, digest, fault)
        return whole, ends

    def _found(self, ends: Array, digest: int, fault: str) -> None:
        self.digest, self.records = digest, self.records + len(ends)
        if len(ends):
            self._ends.append(ends)
            self.offset = int(ends[-1])
        if fault and self.offset:
            raise self.error(f"{fault}, so the file is damaged")
        if fault:
            self._refuse_other_format()
            raise self.error(f"{fault}, so the file is damaged or not a TFRecord")

    def _refuse_other_format(self) -> None:
        """For a file in which no record was found."""
        head = head_of(self._file)
        if not is_header(head) and (advice := other_format(self._file, head)):
            raise self.error(f"the file is not a TFRecord. {advice}")

    def finish(self) -> Array:
        if self.offset != self.size:
            if not self.offset:
                self._refuse_other_format()
            raise self.error("the file ends inside this record, so it is truncated or not a TFRecord")
        return np.concatenate(self._ends)

    def error(self, cause: str) -> Exception:
        return RowError(0, cause).naming([Origin("read_tfrecord", self.records, str(self._file), self.offset)])
