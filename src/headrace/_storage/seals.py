"""Tells, without reading a cached file, that nothing has written to it since Headrace did.

A seal is a digest of the file's times and of the machine's boot, kept in a small file beside it. While the seal holds,
the file's checksums need no verifying. A write breaks it, and so does a restart, as a crash may lose written bytes.
"""

import hashlib
import os
import struct
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from headrace._storage.privacy import file_mode

SUFFIX = ".seal"
_FORMAT = struct.Struct("<8s16sq")
_MAGIC = b"HRSEAL\0\x01"
# Clocks of file systems tick every few milliseconds. With an earlier time, a write within the same tick shows too.
_BACKDATING_NS = 10 * 10**9
_MOST_JUST_SEALED = 2**13

_just_sealed: dict[str, bytes] = {}
"""The digests of the files that this process has published and not yet read."""


class Seal(NamedTuple):
    digest: bytes
    note: int
    """A number that the file's kind needs, such as its checksum."""

    def holds_for(self, status: os.stat_result) -> bool:
        return bool(_boot()) and self.digest == _digest(status)


def seal_of(path: str | Path) -> Seal | None:
    """None if it is missing or damaged."""
    try:
        descriptor = os.open(f"{path}{SUFFIX}", os.O_RDONLY)
    except FileNotFoundError:
        return None
    try:
        content = os.read(descriptor, _FORMAT.size)
    finally:
        os.close(descriptor)
    if len(content) != _FORMAT.size:
        return None
    magic, digest, note = _FORMAT.unpack(content)
    return Seal(digest, note) if magic == _MAGIC else None


def seal(path: str | Path, status: os.stat_result, note: int) -> None:
    """It overwrites in place, so a reader never finds an empty seal where there was one."""
    descriptor = _opened_seal(path)
    try:
        os.pwrite(descriptor, _FORMAT.pack(_MAGIC, _digest(status), note), 0)
    finally:
        os.close(descriptor)


def rename_and_seal(draft: str, path: str, file_descriptor: int, note: int) -> None:
    """The note is written first, so that no reader finds the file without one. The digest must follow the renaming."""
    descriptor = _opened_seal(path)
    try:
        os.pwrite(descriptor, _FORMAT.pack(_MAGIC, b"", note), 0)
        os.rename(draft, path)
        digest = _digest(os.fstat(file_descriptor))
        os.pwrite(descriptor, _FORMAT.pack(_MAGIC, digest, note), 0)
    finally:
        os.close(descriptor)
    if len(_just_sealed) >= _MOST_JUST_SEALED:
        _just_sealed.clear()
    _just_sealed[path] = digest


def was_just_sealed(path: str, status: os.stat_result) -> bool:
    """Saves the first reader of a new file from reading its seal. False says nothing against the file."""
    digest = _just_sealed.pop(path, None)
    return digest is not None and Seal(digest, 0).holds_for(status)


def _opened_seal(path: str | Path) -> int:
    return os.open(f"{path}{SUFFIX}", os.O_WRONLY | os.O_CREAT, file_mode())


def backdate(descriptor: int) -> None:
    """For a file that has just been written, before it is sealed."""
    status = os.fstat(descriptor)
    with suppress(OSError):  # Only the owner may. The time of change still tells of writes in a later tick.
        os.utime(descriptor, ns=(status.st_atime_ns, status.st_ctime_ns - _BACKDATING_NS))


def _digest(status: os.stat_result) -> bytes:
    facts = _boot(), status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return hashlib.blake2b(repr(facts).encode(), digest_size=16).digest()


@cache
def _boot() -> str:
    """Differs after each start of the machine. Empty where the system does not say."""
    path = Path("/proc/sys/kernel/random/boot_id")
    return path.read_text().strip() if path.exists() else ""
