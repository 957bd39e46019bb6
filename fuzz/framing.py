"""TFRecord framing, plain and compressed, indexed and streamed. The first two bytes choose how it is read."""

from collections.abc import Iterator
from pathlib import Path

import headrace as hr
from fuzz.checks import clear_errors, read_some, written
from fuzz.encoding import PACKERS, checksummed, example, frame, packed

_REPAIRS, _STREAMS, _VERIFIES, _INFERS = 1, 2, 4, 8


def seeds() -> Iterator[bytes]:
    records = b"".join(map(frame, [example(a=[1]), example(a=[2]), b"", example(a=[3], b=[b"x" * 200])]))
    for choice, pack in enumerate(PACKERS):
        for flags in (_REPAIRS | _VERIFIES, _REPAIRS | _STREAMS | _VERIFIES, _REPAIRS | _INFERS):
            yield bytes([flags, choice]) + records
        yield bytes([_VERIFIES, 0]) + pack(records) * 2


def _repaired(content: bytes) -> bytes:
    repaired, at = bytearray(content), 0
    while at + 12 <= len(content):
        repaired[at : at + 12] = checksummed(content[at : at + 8])
        end = at + 16 + int.from_bytes(content[at : at + 8], "little")
        if end <= len(content):
            repaired[at + 12 : end] = checksummed(content[at + 12 : end - 4])
        at = end
    return bytes(repaired)


def run(data: bytes, folder: Path) -> None:
    flags, choice = data[:2].ljust(2, b"\0")
    path = written(folder / "framing/a.tfrecord", packed(choice, _repaired(data[2:]) if flags & _REPAIRS else data[2:]))
    streams, features = bool(flags & _STREAMS), None if flags & _INFERS else "raw"
    with clear_errors(folder):
        dataset = hr.read_tfrecord(path, features, verify=bool(flags & _VERIFIES), stream=streams)
        read_some(dataset, folder, indexed=not streams)
