"""Zip archives."""

import io
import zipfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import headrace as hr
from fuzz.checks import clear_errors, read_some, written


def _archive(method: int) -> bytes:
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        archive.comment = b"A comment"
        for name in ("a/1.x", "a/\u00e9.x", "b/c/2.x"):
            archive.writestr(zipfile.ZipInfo(name), name.encode() * 9, method)
    return file.getvalue()


def seeds() -> Iterator[bytes]:
    for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        yield _archive(method)
        yield b"#!/bin/sh\n" + _archive(method)
        with mock.patch("zipfile.ZIP64_LIMIT", 20):
            in_zip64 = _archive(method)
        yield in_zip64


def run(data: bytes, folder: Path) -> None:
    path = written(folder / "zip/a.zip", data)
    with clear_errors(folder):
        read_some(hr.read_files({"x": path}), folder)
    with clear_errors(folder):
        read_some(hr.read_folder(path, ".x"), folder)
