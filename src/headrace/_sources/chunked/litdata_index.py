"""What LitData's `index.json` says, and which kind each of its chunks is of."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from headrace._core.blobs import Blobs
from headrace._core.errors import Origin, RowError
from headrace._core.memory import HEAP
from headrace._sources.chunked import unpacking
from headrace._sources.chunked.folder import IndexedFolder, Unsupported, count_in
from headrace._sources.chunked.source import fingerprint_of
from headrace._sources.chunked.unpacking import FRAMED_HEADER, FRAMED_SIGNATURE, table_bytes
from headrace._storage import urls
from headrace._storage.compression import is_zstandard, zstandard_package
from headrace._storage.file import File
from headrace._storage.files import Files

ARROW_SIGNATURE = b"LDARW01\0"
"""It ends a chunk whose records are an Arrow table."""
_FRAMED_VERSION = 1
_DICTS = ("builtins.dict", "collections.OrderedDict", "collections.defaultdict")
# Only dicts whose values all have one of these serializers are ever written as Arrow tables.
_TABULAR_SERIALIZERS = {"str", "int", "float", "bool", "bytes", "json", "pickle"}
_ONLY_COLUMN = "value"


def is_litdata(index: dict[str, Any]) -> bool:
    return isinstance(index.get("chunks"), list) and isinstance(index.get("config"), dict)


def litdata_paths(folder: IndexedFolder) -> list[list[str]]:
    """The one path at which each chunk may be."""
    with folder.parsing("LitData"):
        return [[folder.path_of(entry["filename"])] for entry in folder.index["chunks"]]


class Chunk(NamedTuple):
    file: File
    plain: File
    """The file itself, or what it inflates to."""
    is_arrow: bool = False


class LitDataIndex:
    def __init__(self, folder: IndexedFolder) -> None:
        if not is_litdata(folder.index):
            advice = " It is that of MDS, so use read_mds." if "shards" in folder.index else ""
            raise ValueError(f"{folder.file} is not the index of LitData's chunks.{advice}")
        self.folder = folder
        self.name = f"read_litdata({urls.name_of(folder.path)})"
        config, entries = folder.index["config"], folder.index["chunks"]
        with folder.parsing("LitData"):
            _require_supported(config, entries)
            self.counts = [count_in(entry["chunk_size"]) for entry in entries]
            self.serializers: list[str] = [name.lower() for name in config["data_format"]]
            self.paths_in_sample = _paths_in_sample(config.get("data_spec"))
            """The keys that lead to each field."""
            self.types = config.get("types")
            # The index did not always name its item loader, but only that of tokens counts them.
            self.holds_tokens = any(entry.get("dim") is not None for entry in entries)
            self.token_counts = [count_in(entry.get("dim") or 0) for entry in entries]
            self.compresses_each_record = config.get("compression_level") == "sample"
            self.fingerprint = fingerprint_of(
                self.serializers, self.paths_in_sample, self.counts, [entry["chunk_bytes"] for entry in entries]
            )
        files = folder.shards(litdata_paths(folder))
        is_tabular = isinstance(self.types, dict) and _TABULAR_SERIALIZERS.issuperset(self.serializers)
        if config.get("compression") or is_tabular:
            self.chunks = self._told_apart(files, bool(config.get("compression")), is_tabular)
        else:
            self.chunks = [Chunk(file, file) for file in files]

    @property
    def columns(self) -> list[str]:
        return ["/".join(path) or _ONLY_COLUMN for path in self.paths_in_sample]

    def type_at(self, path: tuple[str, ...]) -> Any:
        """What `types` says of a field, if anything."""
        fields, described = self.types, None
        for key in path:
            described = fields.get(key) if isinstance(fields, dict) else None
            fields = described.get("fields") if isinstance(described, dict) else None
        return described

    def _told_apart(self, files: list[File], may_be_packed: bool, may_be_arrow: bool) -> list[Chunk]:
        """The writer chooses for each chunk, and only the chunk itself says how."""
        nothing = [b""] * len(files)
        heads, last_offsets, tails = nothing, nothing, nothing
        if may_be_packed:
            zstandard_package()
            heads = self._bytes_at(files, [0] * len(files), FRAMED_HEADER.size)
        if any(head.startswith(FRAMED_SIGNATURE) for head in heads):
            last_offsets = self._bytes_at(files, [FRAMED_HEADER.size + 4 * count for count in self.counts], 4)
        if may_be_arrow:
            tails = self._bytes_at(files, [file.size - len(ARROW_SIGNATURE) for file in files], len(ARROW_SIGNATURE))
        return list(map(_chunk, files, self.counts, heads, last_offsets, tails))

    def _bytes_at(self, files: list[File], offsets: list[int], length: int) -> list[bytes]:
        """From each file, all at once. A file that is too short gives fewer."""
        starts = np.array([min(max(offset, 0), file.size) for file, offset in zip(files, offsets, strict=True)])
        lengths = np.minimum(length, np.array([file.size for file in files]) - starts)
        try:
            return Files(files, 0, exact=True).read(np.arange(len(files)), starts, Blobs.empty(lengths, HEAP)).tolist()
        except RowError as error:
            raise error.naming([Origin(self.name, 0, str(files[error.row]))]) from None


def _chunk(file: File, count: int, head: bytes, last_offset: bytes, tail: bytes) -> Chunk:
    if head.startswith(FRAMED_SIGNATURE):
        if len(last_offset) < 4:
            raise ValueError(f"{file} is too short for the {count:,} records that index.json says it has.")
        _, version, _, stored_count, _, _ = FRAMED_HEADER.unpack(head)
        if version != _FRAMED_VERSION:
            raise ValueError(f"{file} has frames of version {version}, and only {_FRAMED_VERSION} is supported.")
        if stored_count != count:
            raise ValueError(f"{file} holds {stored_count:,} records, but index.json says {count:,}.")
        size = table_bytes(count) + int.from_bytes(last_offset, "little")
        return Chunk(file, unpacking.unpacked_version(file, size, unpacking.by_frames))
    if is_zstandard(head):
        try:
            size = unpacking.zstandard_size(head)
        except ValueError as error:
            raise ValueError(f"{file}: {error}.") from None
        return Chunk(file, unpacking.unpacked_version(file, size, unpacking.by_signature))
    return Chunk(file, file, is_arrow=tail == ARROW_SIGNATURE)


def _require_supported(config: dict[str, Any], entries: list[Any]) -> None:
    loader = config.get("item_loader") or "PyTreeLoader"
    if loader == "ParquetLoader":
        raise Unsupported("it only lists Parquet files. Use read_parquet.")
    if loader not in ("PyTreeLoader", "TokensLoader"):
        raise Unsupported(f"its item loader {loader!r} is not supported.")
    if config.get("encryption"):
        raise Unsupported("its chunks use encryption, which is not supported.")
    if config.get("compression") and config["compression"].partition(":")[0] != "zstd":
        raise Unsupported(f"the compression {config['compression']!r} is not supported.")
    if config.get("compression_level") not in (None, "chunk", "batch", "sample"):
        raise Unsupported(f"the compression_level {config['compression_level']!r} is not supported.")
    if not entries:
        raise Unsupported("it lists no chunks.")


def _paths_in_sample(spec: str | None) -> list[tuple[str, ...]]:
    if spec is None:
        return [()]
    protocol, tree = json.loads(spec)
    if protocol != 1:
        raise Unsupported(f"its data_spec is of version {protocol!r}, and only 1 is supported.")
    return list(_leaves_of(tree, ()))


def _leaves_of(node: dict[str, Any], path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    """The items of a tuple or a list are named by their positions."""
    if node["type"] is None:
        yield path
        return
    children = node["children_spec"]
    keys: Any = range(len(children))
    if node["type"] in _DICTS:
        context = node["context"]
        keys = json.loads(context) if isinstance(context, str) else context["dict_context"]
    for key, child in zip(keys, children, strict=True):
        yield from _leaves_of(child, (*path, str(key)))
