"""Tells the format of one file."""

import os
import re
from collections.abc import Callable
from contextlib import suppress

from headrace._sources import idx
from headrace._sources.beton import is_beton
from headrace._sources.tar import index as tar
from headrace._sources.tfrecord import index as tfrecord
from headrace._storage.compression import DamagedStream, looks_compressed
from headrace._storage.file import File
from headrace._storage.sequential import head_of, inflated_head_of

_FORMATS: dict[str, Callable[[bytes], bool]] = {
    "tfrecord": tfrecord.is_header,
    "tar": tar.is_header,
    "parquet": lambda head: head.startswith(b"PAR1"),
    "beton": is_beton,
}
_SUFFIXES = {".tfrecord": "tfrecord", ".tfrecords": "tfrecord", ".tar": "tar", ".tgz": "tar", ".parquet": "parquet"}
_JSONL_NAME = re.compile(r"\.(jsonl?|ndjson)(\.\w+)?$", re.IGNORECASE)
_JSONL_START = re.compile(rb'(\xef\xbb\xbf)?\s*{\s*"')


def shard_format(file: File) -> str | None:
    """By its content, or if that is damaged, by its name."""
    by_content = (format for head in _heads(file) for format, matches in _FORMATS.items() if matches(head))
    return next(by_content, _SUFFIXES.get(os.path.splitext(file.name.removesuffix(".gz"))[1].lower()))


def is_jsonl(file: File) -> bool:
    return bool(_JSONL_NAME.search(file.name) or _JSONL_START.match(_heads(file)[-1]))


def is_idx(file: File) -> bool:
    """Its signature is so short that tokens could start with it, so the size or the name must agree."""
    heads = _heads(file)
    try:
        header = idx.header_of(file, heads[-1])
    except ValueError:
        return False
    return len(heads) > 1 or header.file_bytes == file.size or "idx" in file.name.lower()


def _heads(file: File) -> list[bytes]:
    heads = [head_of(file)]
    with suppress(DamagedStream):
        heads += [inflated_head_of(file)] if looks_compressed(heads[0]) else []
    return heads
