"""CSV and TSV. The first byte chooses a compression."""

from collections.abc import Iterator
from pathlib import Path

import headrace as hr
from fuzz.checks import clear_errors, read_some, written
from fuzz.encoding import packed


def seeds() -> Iterator[bytes]:
    yield b'\0id,size,text\n007,1.5e3,"a ""b""\nc"\n1,,d\n'
    yield b"\0\xef\xbb\xbfsep=;\r\nTitle;;\r\n;;\r\nx;y;z\r\n1.234,5;TRUE;1'000\r\n-2;false;3\r\n"
    yield b"\1\tx\n0\t-inf\n1\tNA\n"


def run(data: bytes, folder: Path) -> None:
    path = written(folder / "csv/a.csv", packed(sum(data[:1]), data[1:]))
    with clear_errors(folder):
        read_some(hr.read_csv(path), folder)
