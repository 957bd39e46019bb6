"""The package's readers. Opening one parses its file's index, so the last ones that were used stay open."""

import errno
import math
import os
import resource
import tempfile
import threading
from collections import OrderedDict
from typing import Any
from weakref import WeakSet

from headrace._core.extras import needing_extra
from headrace._sources.other_formats import other_format
from headrace._storage import extents
from headrace._storage.bounded import BoundedCache, touch
from headrace._storage.extents import Extent
from headrace._storage.file import File
from headrace._storage.files import Files
from headrace._storage.sequential import head_of
from headrace._storage.transfers import finished_in_order

SIGNATURE = bytes.fromhex(
    "83af70d10d884a3f0000000000000000400000000000000091bac23c9287e1a9"
    "0000000000000000e19f13c0e9b1c37273000000000000000000000000000000"
)
"""That of every Riegeli file."""
# With no parallelism nothing is read ahead. The size then lets one call read a range in one go, in its own thread.
_RANDOM_ACCESS = "readahead_buffer_size:1M,max_parallelism:0"
_BUFFER_BYTES = 4096
_LAST_BLOCK_BYTES = 2**16
# In the last block: after its own header, that of a chunk, and the sizes of three records, and the tag of a field.
_FOOTER_OFFSET_AT = 70
_SHARE_OF_DESCRIPTORS = 1 / 4
_MAX_OPEN_READERS = 4096
_ATTEMPTS = 8

_process_with_threads: int | None = None
"""The one that started the package's pool of threads, as opening any reader does."""


def array_record_package() -> Any:
    with needing_extra("array-record", "Reading ArrayRecord"):
        from array_record.python import array_record_module
    return array_record_module


def claim_for_this_process() -> None:
    """To be called before a reader is opened. A fork inherits the pool without its threads, and crashes on it."""
    global _process_with_threads
    _process_with_threads = _process_with_threads or os.getpid()
    if _process_with_threads != os.getpid():
        raise RuntimeError(
            "ArrayRecord files cannot be read in a fork of a process that has opened any, as the package array_record "
            "would crash. Start processes with 'spawn', as in DataLoader(multiprocessing_context='spawn'), or make "
            "the dataset only after the fork."
        )


def _opened(path: str, file: File) -> Any:
    """`path` holds the file, or a copy of it."""
    try:
        reader = array_record_package().ArrayRecordReader(path, _RANDOM_ACCESS, file_reader_buffer_size=_BUFFER_BYTES)
        if not reader.ok():
            reader.close()  # It raises the cause.
    except (RuntimeError, UnicodeDecodeError) as error:
        os.close(os.open(path, os.O_RDONLY))  # A file that cannot be opened is not damaged.
        raise _not_array_record(file, error) from None
    return reader


def _not_array_record(file: File, cause: object) -> ValueError:
    head = head_of(file)
    if not head.startswith(SIGNATURE):
        return ValueError(f"{file} is not an ArrayRecord file. {other_format(file, head) or 'It lacks the signature'}.")
    return ValueError(f"{file} is truncated, damaged or was never closed, as its index cannot be read: {cause}")


def count_of(file: File) -> int:
    """The package opens only local files. For a remote one it gets a stand-in, with a hole where the records are."""
    claim_for_this_process()
    if file.is_in_place:
        return _opened(file.path, file).num_records()
    if file.size < _LAST_BLOCK_BYTES:
        raise _not_array_record(file, "it is too short")
    ranges = Files([file], 0, exact=True)
    last_block_at = file.size - _LAST_BLOCK_BYTES
    last_block = ranges.read_bytes(0, last_block_at, _LAST_BLOCK_BYTES)
    footer_at = _varint(last_block[_FOOTER_OFFSET_AT:][:10].tobytes())
    if not len(SIGNATURE) <= footer_at <= last_block_at:
        raise _not_array_record(file, "its last block does not say where the index is")
    with tempfile.NamedTemporaryFile() as stand_in:
        stand_in.write(SIGNATURE)
        stand_in.seek(footer_at)
        stand_in.write(ranges.read_bytes(0, footer_at, last_block_at - footer_at).data)
        stand_in.write(last_block.data)
        stand_in.flush()
        return _opened(stand_in.name, file).num_records()


def _varint(data: bytes) -> int:
    value = 0
    for position, byte in enumerate(data):
        value |= (byte & 0x7F) << (7 * position)
        if byte < 0x80:
            break
    return value


def start_download(file: File, stopped: threading.Event | None, urgent: bool = False) -> list[Extent]:
    """Brings a remote file into the cache with one request. Returns the transfers to wait for."""
    cache = BoundedCache()
    entry = extents.whole_entry(cache, file)
    extents.under_way.tidy()
    coming = [extent for extent in extents.under_way.of(entry) if extent.end - extent.start == file.size]
    if coming or (not urgent and touch(entry)):
        return coming
    extent = extents.bring(cache, file, Extent(0, file.size, None), stopped, may_take_all=True)
    extent.holder.start(urgent)
    return [extent]


def _opened_copy(file: File, stopped: threading.Event | None) -> Any:
    cache = BoundedCache()
    entry = extents.whole_entry(cache, file)
    for _ in range(_ATTEMPTS):
        if cache.verified(entry, file.size):
            try:
                return _opened(entry, file)
            except FileNotFoundError:  # It has just been evicted.
                pass
        transfers = [extent.holder for extent in start_download(file, stopped, urgent=True)]
        for transfer in finished_in_order(transfers, stopped):
            if isinstance(transfer.failure, Exception):
                raise transfer.failure
    raise OSError(errno.ENOSPC, f"{file} was evicted from the cache before it could be read; raise the cache's limit")


def _require_unchanged(file: File) -> None:
    status = os.stat(file.path)
    if status.st_size != file.size or status.st_mtime_ns != int(file.version):
        raise OSError(errno.ESTALE, f"{file} changed after the dataset was made; make the dataset again")


class OpenReaders:
    """A reader that is dropped from here closes its file once no thread uses it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._readers: OrderedDict[File, Any] = OrderedDict()
        self._copied_bytes = 0
        _holders.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return OpenReaders, ()

    def is_open(self, file: File) -> bool:
        return file in self._readers

    def of(self, file: File, stopped: threading.Event | None) -> Any:
        if file.is_in_place:
            _require_unchanged(file)
        with self._lock:
            if file in self._readers:
                self._readers.move_to_end(file)
                return self._readers[file]
        reader = _opened(file.path, file) if file.is_in_place else _opened_copy(file, stopped)
        self._keep(file, reader)
        return reader

    def _keep(self, file: File, reader: Any) -> None:
        # An open copy keeps its room on the disk, even after an eviction.
        room = math.inf if file.is_in_place else BoundedCache().limit() // 2
        descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        most = min(descriptors * _SHARE_OF_DESCRIPTORS, _MAX_OPEN_READERS) / len(_holders)
        with self._lock:
            if file not in self._readers:
                self._copied_bytes += _copied_bytes(file)
            self._readers[file] = reader
            while len(self._readers) > 1 and (len(self._readers) > most or self._copied_bytes > room):
                oldest, _ = self._readers.popitem(last=False)
                self._copied_bytes -= _copied_bytes(oldest)


_holders: WeakSet[OpenReaders] = WeakSet()
"""The datasets of a process divide the descriptors among them."""


def _copied_bytes(file: File) -> int:
    return 0 if file.is_in_place else file.size
