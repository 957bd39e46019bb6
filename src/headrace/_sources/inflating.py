"""Inflates a source's file into the cache, without letting a small file that never ends fill the disk."""

from collections.abc import Callable, Iterator

from headrace._storage.bounded import BoundedCache, CacheTooSmall
from headrace._storage.compression import inflate
from headrace._storage.file import File
from headrace._storage.sequential import inflate_into_cache, inflated_version, opened

_JUDGED_BYTES = 32 * 2**20
_SUSPICIOUS_RATIO = 50


def inflated_copy(
    file: File,
    advance: Callable[[int], None],
    watch: Callable[[bytes], object],
    check: Callable[[Iterator[bytes]], None],
    size: int | None = None,
) -> File:
    """`watch` sees each piece before it is written, and may raise.

    Masks and padding also shrink a thousandfold, so no ratio can be refused. Once a stretch inflates that well, `check`
    goes through the whole content with nothing written, and raises if it is not of the format.
    """
    taken = given = 0
    is_checked = False

    def took(count: int) -> None:
        nonlocal taken
        taken += count
        advance(count)

    def gave(piece: bytes) -> None:
        nonlocal taken, given, is_checked
        watch(piece)
        if (given := given + len(piece)) >= _JUDGED_BYTES:
            if not is_checked and given > _SUSPICIOUS_RATIO * taken:
                check(_fitting_pieces(file, size or 0, advance))
                is_checked = True
            taken = given = 0

    return inflate_into_cache(file, inflated_version(file), size, took, gave)


def size_up_to(most: int, pieces: Iterator[bytes]) -> int:
    """Stops counting once it is past `most`."""
    size = 0
    for piece in pieces:
        if (size := size + len(piece)) > most:
            break
    return size


def _fitting_pieces(file: File, claimed: int, advance: Callable[[int], None]) -> Iterator[bytes]:
    size, limit = 0, BoundedCache().limit(for_local_files=not file.remote)
    with opened(file) as content:
        for piece in inflate(content):
            advance(0)  # It raises if the scan was stopped.
            if max(claimed, size := size + len(piece)) > limit:
                raise CacheTooSmall(f"The inflated content of {file}", limit)
            yield piece
