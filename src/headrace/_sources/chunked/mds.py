"""MosaicML Streaming's MDS."""

import struct
from collections.abc import Iterator
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from headrace._core.schema import Feature
from headrace._sources.chunked import fields, unpacking
from headrace._sources.chunked.fields import ArrayHeader, Field
from headrace._sources.chunked.folder import IndexedFolder, Unsupported, count_in
from headrace._sources.chunked.hashes import chosen_hash
from headrace._sources.chunked.offsets import OffsetTables
from headrace._sources.chunked.source import ChunkedSource, fingerprint_of
from headrace._storage import urls
from headrace._storage.compression import DamagedStream, zstandard_package
from headrace._storage.file import File, Unpack

_WRITER = "MosaicML Streaming"
_VERSION = 2
_MAX_FIELD_BYTES = 2**32
_DTYPES = {
    8: "uint8",
    9: "int8",
    16: "uint16",
    17: "int16",
    18: "float16",
    32: "uint32",
    33: "int32",
    34: "float32",
    64: "uint64",
    65: "int64",
    66: "float64",
}
_COMPRESSIONS: dict[str, Unpack] = {
    "br": unpacking.by_brotli,
    "bz2": unpacking.by_signature,
    "gz": unpacking.by_signature,
    "snappy": unpacking.by_snappy,
    "zstd": unpacking.by_signature,
}


def _decimal(value: bytes) -> Decimal:
    return Decimal(value.decode())


_FIELDS = {
    **{name: fields.fixed(name) for name in _DTYPES.values()},
    "int": fields.fixed("int64"),
    "bytes": fields.BYTES,
    "str": fields.TEXT,
    "str_int": fields.numbers_parsed_by(int, Feature(None)),  # One that no dtype can hold stays a Python int.
    "str_float": fields.numbers_parsed_by(float, Feature("float64")),
    "str_decimal": fields.parsed_by(_decimal, fields.OBJECT),
    "json": fields.JSON,
    "pkl": fields.PICKLED,
    "jpeg": fields.BYTES,
    "png": fields.BYTES,
    "pil": fields.RAW_IMAGE,
    "jpeg_array": fields.image_lists(),
    "jpegarray": fields.image_lists(),
    "list[jpeg]": fields.image_lists(count_at=4),
    "list[png]": fields.image_lists(count_at=4),
    "list[pil]": fields.image_lists(count_at=4, are_raw=True),
}


class _Shard(NamedTuple):
    count: int  # type: ignore[assignment]
    size: int
    """When it is not compressed."""
    hashes: list[tuple[str, str]]
    path: str
    packed_path: str | None
    compression: str | None

    def choices(self) -> list[str]:
        """The writer leaves only the compressed shard, and MosaicML's reader may replace it by the plain one."""
        return [self.packed_path, self.path] if self.packed_path else [self.path]

    def is_packed_in(self, file: File) -> bool:
        return self.compression is not None and file.name != urls.name_of(self.path)


def is_mds(index: dict[str, Any]) -> bool:
    """Also for the same library's shards of CSV and JSON, which the reader refuses by name."""
    shards = index.get("shards")
    return isinstance(shards, list) and all(isinstance(shard, dict) and "raw_data" in shard for shard in shards[:1])


def mds_paths(folder: IndexedFolder) -> list[list[str]]:
    """The paths at which each shard may be."""
    with folder.parsing(_WRITER):
        return [_shard(entry, folder).choices() for entry in folder.index["shards"]]


def shards_with_wrong_hashes(folder: IndexedFolder) -> Iterator[str]:
    """A message for each. Compressed shards are left out, as they are checked whenever they are inflated."""
    shards = [_shard(entry, folder) for entry in folder.index["shards"]]
    files = folder.shards([shard.choices() for shard in shards])
    for file, shard in zip(files, shards, strict=True):
        expected = chosen_hash(dict(shard.hashes))
        if expected and not shard.is_packed_in(file):
            try:
                expected.check_file(file)
            except DamagedStream as error:
                yield f"{file}: {error}"


class MdsSource(ChunkedSource):
    def __init__(self, folder: IndexedFolder) -> None:
        if not is_mds(folder.index):
            advice = " It is LitData's, so use read_litdata." if "chunks" in folder.index else ""
            raise ValueError(f"{folder.file} is not the index of MDS shards.{advice}")
        with folder.parsing(_WRITER):
            shards = [_shard(entry, folder) for entry in folder.index["shards"]]
            names, encodings, sizes = _common_columns(folder.index["shards"])
            described = {name: _field(encoding) for name, encoding in zip(names, encodings, strict=True)}
        files = folder.shards([shard.choices() for shard in shards])
        plain = [_plain_version(file, shard) for file, shard in zip(files, shards, strict=True)]
        tables = OffsetTables(files, plain, [shard.count for shard in shards])
        super().__init__(f"read_mds({urls.name_of(folder.path)})", tables, described, sizes)
        contents = [(shard.count, shard.size, shard.hashes) for shard in shards]
        self.fingerprint = fingerprint_of(names, encodings, contents)


def _shard(entry: dict[str, Any], folder: IndexedFolder) -> _Shard:
    if entry["format"] != "mds":
        advice = "Read those of JSON with read_jsonl, and tables with read_csv"
        raise Unsupported(f"its shards are in the format {entry['format']!r}, and not MDS. {advice}.")
    if entry["version"] != _VERSION:
        raise Unsupported(f"its shards are of version {entry['version']!r}, and only {_VERSION} is supported.")
    raw, packed_path, compression = entry["raw_data"], None, None
    if entry.get("compression"):
        compression = entry["compression"].partition(":")[0]
        if compression not in _COMPRESSIONS:
            raise Unsupported(f"the compression {entry['compression']!r} is not supported.")
        packed_path = folder.path_of(entry["zip_data"]["basename"])
    hashes = sorted(raw.get("hashes", {}).items())
    path = folder.path_of(raw["basename"])
    return _Shard(count_in(entry["samples"]), count_in(raw["bytes"]), hashes, path, packed_path, compression)


def _common_columns(entries: list[dict[str, Any]]) -> tuple[list[str], list[str], list[int | None]]:
    """Their names, their encodings and their sizes."""
    if not entries:
        raise Unsupported("it lists no shards.")
    first = entries[0]
    names, encodings, sizes = first["column_names"], first["column_encodings"], first["column_sizes"]
    for entry in entries:
        if (entry["column_names"], entry["column_encodings"], entry["column_sizes"]) != (names, encodings, sizes):
            ours = dict(zip(names, encodings, strict=True))
            theirs = dict(zip(entry["column_names"], entry["column_encodings"], strict=True))
            raise Unsupported(
                f"{first['raw_data']['basename']} has the columns {ours}, but {entry['raw_data']['basename']} has "
                f"{theirs}. Read the folders that it merges apart, and join them with hr.concat."
            )
    if not all(isinstance(name, str) for name in names) or not 0 < len(set(names)) == len(names) == len(sizes):
        raise ValueError("each column needs a name of its own and a size")
    if any(size is not None and not 0 < count_in(size) < _MAX_FIELD_BYTES for size in sizes):
        raise ValueError("the size of a column is out of range")
    return names, encodings, sizes


def _field(encoding: str) -> Field:
    kind, _, details = encoding.partition(":")
    dtype_name, _, shape_text = details.partition(":")
    if kind == "ndarray" and not details:
        return fields.arrays(partial(_array_header, None))
    if kind == "ndarray" and dtype_name in _DTYPES.values():
        dtype = np.dtype(dtype_name)
        if shape_text:
            return fields.fixed(dtype, tuple(count_in(int(size)) for size in shape_text.split(",")))
        return fields.arrays(partial(_array_header, dtype), dtype)
    return _FIELDS.get(encoding) or fields.refused(f"has the encoding {encoding!r}, which is not supported")


def _array_header(dtype: np.dtype[Any] | None, value: bytes) -> ArrayHeader:
    """A byte for the dtype, unless the column has one; a byte for the rank and the width of a size; the sizes."""
    position = 0
    if dtype is None:
        dtype = np.dtype(_DTYPES[value[0]])
        position = 1
    rank, width_code = divmod(value[position], 4)
    sizes = struct.Struct(f"<{rank}{'BHIQ'[width_code]}")
    return ArrayHeader(dtype, sizes.unpack_from(value, position + 1), position + 1 + sizes.size)


def _plain_version(file: File, shard: _Shard) -> File:
    if not shard.is_packed_in(file):
        if file.size > shard.size:  # In a shorter one, the records that were cut off are named as they are read.
            raise ValueError(f"{file} has {file.size:,} bytes, but index.json says {shard.size:,}.")
        return file
    # A missing package is reported now, and not as damage to a record.
    if shard.compression == "zstd":
        zstandard_package()
    elif shard.compression in ("br", "snappy"):
        unpacking.cramjam_package()
    unpack = _COMPRESSIONS[str(shard.compression)]
    if expected := chosen_hash(dict(shard.hashes)):
        expected.hasher()  # It may need a package too.
        unpack = partial(expected.unpack_checked, unpack)
    return unpacking.unpacked_version(file, shard.size, unpack)
