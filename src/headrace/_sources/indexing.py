"""Finds each shard's index: in a sidecar, in the cache folder, in a file of DALI's, or by reading the shard."""

import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from headrace import _native
from headrace._core.machine import available_cpus
from headrace._core.progress import Progress
from headrace._sources import sidecar
from headrace._sources.sidecar import Listed, ShardIndex, Sidecar
from headrace._storage import cache, urls
from headrace._storage.bounded import CacheTooSmall
from headrace._storage.compression import MAX_DEFLATE_RATIO, has_no_ratio_limit
from headrace._storage.file import File
from headrace._storage.finding import Storage, located
from headrace._storage.listing import Listing, NothingFound
from headrace._storage.numbering import lost_shards
from headrace._storage.paths import Paths
from headrace._storage.pointers import refuse_pointer
from headrace._storage.sequential import content_of, head_of, inflated_version
from headrace._storage.splits import chosen_paths, shards_by_split
from headrace._storage.transfers import Transfer

_PARALLEL_DOWNLOADS = 8


class Shard(NamedTuple):
    file: File
    index: ShardIndex  # type: ignore[assignment]
    is_vouched_for: bool = True
    """Whether the index was made from this very version of the file."""

    @property
    def plain(self) -> File:
        """The file itself, or its inflated content."""
        if not self.index.facts["compressed"]:
            return self.file
        return inflated_version(self.file)._replace(size=self.index.facts["size"])


class Indexer(ABC):
    format: str

    @abstractmethod
    def scan(self, file: File, advance: Callable[[int], None], readers: int) -> ShardIndex:
        """Reads the shard, while `readers - 1` others are read too. Raises RecordError if it is damaged."""

    @abstractmethod
    def count(self, index: ShardIndex) -> int:
        """The records in the shard."""

    def from_dali(self, text: str, file: File) -> ShardIndex | None:
        """None, or a ValueError, if the text does not describe this file."""
        return None

    @abstractmethod
    def is_sound(self, index: ShardIndex) -> bool:
        """Whether a stored index has all its parts, and they point at nothing outside each other or the content."""

    def describes(self, index: ShardIndex, file: File) -> bool:
        size = index.facts["size"]
        if not index.facts["compressed"]:
            return size == file.size and self.is_sound(index)
        # Only bzip2, xz and Zstandard can shrink more, so the file is seldom asked.
        can_hold_it = size <= MAX_DEFLATE_RATIO * file.size or has_no_ratio_limit(head_of(file))
        return can_hold_it and self.is_sound(index)

    def encoded(self, index: ShardIndex, stamp: cache.Stamp) -> bytes:
        return Sidecar(self.format, {str(tuple(stamp)): Listed(stamp.size, None, index)}).encode()

    def decoded(self, stored: bytes | memoryview, stamp: cache.Stamp) -> ShardIndex | None:
        with suppress(ValueError, KeyError):
            return Sidecar.decode(stored).shards[str(tuple(stamp))].index
        return None


def companions(path: str) -> list[str]:
    return [urls.inside(urls.folder_of(path), sidecar.NAME), *_dali_paths(path)]


def _dali_paths(path: str) -> list[str]:
    folder, name = urls.folder_of(path), urls.name_of(path)
    stems = dict.fromkeys([name, os.path.splitext(name)[0]])
    return [urls.inside(folder, stem + suffix) for stem in stems for suffix in (".idx", ".index")]


def sidecar_in(folder: str, storage: Storage) -> tuple[File, Sidecar] | None:
    if not (file := storage.optional(urls.inside(folder, sidecar.NAME))):
        return None
    refuse_pointer(file)
    try:
        if file not in storage.parsed:
            storage.parsed[file] = Sidecar.decode(content_of(file))
        return file, storage.parsed[file]
    except ValueError as error:
        raise unusable(file, error) from None


def unusable(holder: File, reason: object) -> ValueError:
    return ValueError(f"{holder} {reason}. Restore it, or delete it and run `headrace index` again.")


def find_shards(paths: Paths, storage: Storage) -> tuple[list[File], str | None]:
    """Also returns the path, if just one was given. A folder that cannot be listed goes by its sidecar."""
    single = located(paths).rstrip("/") if isinstance(paths, str | os.PathLike) else None
    try:
        listings = storage.listings(paths, companions)
    except (FileNotFoundError, ValueError) as error:
        if not (single and (urls.is_http(single) or isinstance(error, NothingFound))):
            raise
        if not ((found := sidecar_in(single, storage)) and (found[1].shards or found[1].dataset)):
            raise
        chosen = chosen_paths(shards_by_split(list(found[1].shards)), storage.split, urls.shown(single))
        return storage.files([urls.inside(single, name) for name in found[1].shards if name in chosen]), single
    for listing in listings:
        if listing.glob and not storage.allows_gaps:
            _require_listed_shards(listing, storage)
    return storage.files_of(listings), single


def _require_listed_shards(listing: Listing, storage: Storage) -> None:
    taken = set(listing.paths)
    for folder in dict.fromkeys(map(urls.folder_of, listing.paths)):
        if not (found := sidecar_in(folder, storage)) or storage.format not in (None, found[1].format):
            continue
        others = sorted({urls.inside(folder, name) for name in found[1].shards} - taken)
        if lost := [urls.name_of(path) for path in others if listing.would_take(path) and not storage.optional(path)]:
            error = lost_shards(folder, lost)
            if found[1].dataset:
                raise error
            raise FileNotFoundError(f"{error} If they were removed on purpose, run `headrace index` again.")


class Indexes:
    """What is known of some shards without reading them."""

    def __init__(self, files: Sequence[File], storage: Storage, indexer: Indexer) -> None:
        self.files, self.indexer = files, indexer
        folders = list(dict.fromkeys(urls.folder_of(file.path) for file in files))
        storage.expect(urls.inside(folder, sidecar.NAME) for folder in folders)
        self.sidecars = {folder: found for folder in folders if (found := sidecar_in(folder, storage))}
        self.shards: list[Shard | None] = [self._from_sidecar(file) or _from_cache(file, indexer) for file in files]
        self._add_dali(storage)

    def _from_sidecar(self, file: File) -> Shard | None:
        holder, found = self.sidecars.get(urls.folder_of(file.path), (None, None))
        if not (holder and found and found.format == self.indexer.format and (listed := found.shards.get(file.name))):
            return None
        if file.remote:  # Uploads come in any order, so the times of objects say nothing.
            is_changed = listed.index.facts.get("etag", file.version) != file.version
        else:
            is_newer = int(file.version) > int(holder.version)
            is_changed = is_newer or listed.edges_crc not in (None, file.stamp().edges_crc)
        if is_changed or listed.size != file.size:
            return None
        if not self.indexer.describes(listed.index, file):
            raise unusable(holder, "is damaged")
        if listed.index.has_arrays({sidecar.SOUND_JPEGS: "<i8"}):
            _native.remember_sound_jpegs(listed.index.arrays[sidecar.SOUND_JPEGS])
        return Shard(file, listed.index, False)

    def _add_dali(self, storage: Storage) -> None:
        """The first shard without an index shows how they are named, so that a store is not asked for each."""
        if not (unknown := [number for number, shard in enumerate(self.shards) if shard is None]):
            return
        storage.expect(candidates := _dali_paths(self.files[unknown[0]].path))
        if (naming := next((n for n, path in enumerate(candidates) if storage.optional(path)), None)) is None:
            return
        paths = [(_dali_paths(self.files[number].path) * 2)[naming] for number in unknown]
        storage.expect(paths)
        found = {number: file for number, path in zip(unknown, paths, strict=True) if (file := storage.optional(path))}
        texts = {number: Transfer(lambda _, file=file: content_of(file)).start() for number, file in found.items()}  # type: ignore[misc]
        for number, text in texts.items():
            file, index = self.files[number], None
            if file.remote or int(file.version) <= int(found[number].version):
                with suppress(ValueError, OverflowError):
                    index = self.indexer.from_dali(text.result().decode("utf-8-sig", "surrogateescape"), file)
            self.shards[number] = Shard(file, index, False) if index and self.indexer.describes(index, file) else None

    def completed(self) -> list[Shard]:
        unindexed = [file for file, shard in zip(self.files, self.shards, strict=True) if not shard]
        built = iter(scanned(unindexed, self.indexer))
        return [shard or next(built) for shard in self.shards]


def scanned(files: Sequence[File], indexer: Indexer) -> list[Shard]:
    """From the files themselves, now or earlier."""
    if not files:
        return []
    threads = min(len(files), _PARALLEL_DOWNLOADS if any(file.remote for file in files) else available_cpus())
    if threads > 1:
        with suppress(CacheTooSmall):  # It may still hold them one at a time.
            return _scanned_by(threads, files, indexer)
    return _scanned_by(1, files, indexer)


def _scanned_by(threads: int, files: Sequence[File], indexer: Indexer) -> list[Shard]:
    """Leaving the bar stops the threads. Nothing waits for one that a stalled server holds up, so Ctrl-C is prompt."""
    waiting = iter(list(enumerate(files)))
    shards: dict[int, Shard] = {}
    failures: dict[int, Exception] = {}

    def work(transfer: Transfer) -> None:
        while not failures and (numbered := next(waiting, None)):
            number, file = numbered
            try:
                shards[number] = scan_once(file, indexer, progress.advance, threads)
            except Exception as error:
                failures[number] = error

    with Progress("Indexing", sum(file.size for file in files)) as progress:
        for transfer in [Transfer(work).start() for _ in range(threads)]:
            transfer.result()
    if failures:
        raise failures[min(failures)]
    return [shards[number] for number in range(len(files))]


def _entry(file: File, indexer: Indexer) -> Path:
    return cache.entry_for(file.path, cache.index_kind(indexer.format))


def _from_cache(file: File, indexer: Indexer) -> Shard | None:
    stamp = file.stamp()
    try:
        with _entry(file, indexer).with_suffix(".index").open("rb") as entry:
            stored = sidecar.returnable_bytes(os.fstat(entry.fileno()).st_size).data
            size = entry.readinto(stored)
    except OSError:
        return None
    index = indexer.decoded(stored[:size], stamp)
    return Shard(file, index) if index and indexer.describes(index, file) else None


def scan_once(file: File, indexer: Indexer, advance: Callable[[int], None], readers: int) -> Shard:
    """One process scans, and the others on the machine wait for its index."""
    advance(0)
    entry, stamp = _entry(file, indexer), file.stamp()
    with ExitStack() as stack:
        with suppress(OSError):
            stack.enter_context(cache.building(entry))
        if shard := _from_cache(file, indexer):
            return shard
        index = indexer.scan(file, advance, readers)
        try:
            with cache.written_whole(entry.with_suffix(".index")) as stored:
                stored.write(indexer.encoded(index, stamp))
        except OSError as error:
            warnings.warn(cache.cache_failure("an index", OSError(error.strerror)), stacklevel=1)
    return Shard(file, index)


def listed(shard: Shard) -> Listed:
    file, index, _ = shard
    if file.remote:
        return Listed(file.size, None, index._replace(facts={**index.facts, "etag": file.version}))
    return Listed(file.size, file.stamp().edges_crc, index)
