"""`headrace cache`: what the cache folder holds, and emptying it."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from headrace._sources import shared_indexes
from headrace._storage import seals
from headrace._storage.bounded import LIMIT_VARIABLE, BoundedCache, entries_in, size_text
from headrace._storage.cache import cache_folder, holds_entries

_KINDS = {
    ".inflated": "Inflated shards",
    ".arrow": "Decoded row groups",
    ".index": "Indexes",
    shared_indexes.SUFFIX: "Indexes",
    ".code": "GPU kernels",
}


def _entries() -> Iterator[tuple[Path, int]]:
    for folder in cache_folder().glob("*-v*"):
        if holds_entries(folder):
            found = ((Path(path), status.st_size) for path, status in entries_in(folder))
            yield from ((path, size) for path, size in found if not _is_bookkeeping(path))


def _is_bookkeeping(path: Path) -> bool:
    return path.suffix in (".lock", seals.SUFFIX) or path.name == "usage"


def describe() -> Iterator[str]:
    sizes = Counter(dict.fromkeys(["Downloads", *_KINDS.values()], 0))
    for path, size in _entries():
        sizes[_KINDS.get(path.suffix, "Downloads")] += size
    yield f"{'Folder':<20}{cache_folder()}"
    yield from (f"{kind:<20}{size_text(size)}" for kind, size in sizes.items())
    yield f"{'Limit':<20}{size_text(BoundedCache().limit())}, without the indexes ({LIMIT_VARIABLE} sets it)"


def clear() -> str:
    """Running jobs make again what they need."""
    freed, bounded = 0, BoundedCache()
    for path, size in _entries():
        if path.suffix == shared_indexes.SUFFIX:
            if shared_indexes.remove_unless_mapped(path):
                freed += size
        elif path.suffix != ".draft" and not path.is_relative_to(bounded.folder):
            with suppress(FileNotFoundError):
                path.unlink()
                freed += size
    if bounded.folder.exists():
        with bounded.counting() as ledger:
            ledger.recount()
            before = ledger.used
            while not ledger.make_room(0, 0) and ledger.used < before:
                freed, before = freed + before - ledger.used, ledger.used
            freed += before - ledger.used
    return f"Freed {size_text(freed)} in {cache_folder()}."
