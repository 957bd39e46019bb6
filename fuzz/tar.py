"""Tar headers, with their checksums repaired. The first two bytes choose how the file is read."""

import io
import tarfile
from collections.abc import Iterator
from pathlib import Path

import headrace as hr
from fuzz.checks import clear_errors, read_some, written
from fuzz.encoding import packed

_BLOCK, _CHECKSUM, _MAGIC = 512, slice(148, 156), slice(257, 262)


def archive(
    format: int = tarfile.USTAR_FORMAT, names: tuple[str, ...] = ("0.cls", "0.json", "1.cls", "1.json")
) -> bytes:
    blocks = io.BytesIO()
    for name in names:
        info = tarfile.TarInfo(name)
        info.size = 1
        blocks.write(info.tobuf(format) + b"7".ljust(_BLOCK, b"\0"))
    return blocks.getvalue() + bytes(2 * _BLOCK)


def seeds() -> Iterator[bytes]:
    for streams in (0, 1):
        yield bytes([streams, 0]) + archive()
        yield bytes([streams, 1]) + archive(tarfile.GNU_FORMAT, ("x" * 120 + ".txt",))
        yield bytes([streams, 0]) + archive(tarfile.PAX_FORMAT, ("é.txt", "1.txt"))


def _repaired(content: bytes) -> Iterator[bytes]:
    for at in range(0, len(content), _BLOCK):
        block = bytearray(content[at : at + _BLOCK])
        if block[_MAGIC] == b"ustar":
            block[_CHECKSUM] = b" " * 8
            block[_CHECKSUM] = b"%06o\0 " % sum(block)
        yield block


def run(data: bytes, folder: Path) -> None:
    flags, choice = data[:2].ljust(2, b"\0")
    path = written(folder / "tar/a.tar", packed(choice, b"".join(_repaired(data[2:]))))
    with clear_errors(folder):
        read_some(hr.read_tar(path, stream=bool(flags & 1)), folder, indexed=not flags & 1)
