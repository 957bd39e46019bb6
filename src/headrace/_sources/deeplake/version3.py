"""Deep Lake 3: a folder for each tensor, and under `versions`, a copy of the metadata for each commit."""

import posixpath
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace._core.memory import Array
from headrace._sources.deeplake.folder import FEW_FILES, BadMetadata, Folder
from headrace._sources.deeplake.headers import Cursor
from headrace._sources.deeplake.layout import (
    MAX_RANK,
    Chunk,
    Kind,
    Layout,
    SampleType,
    SizeRuns,
    StoredColumn,
    Tiling,
    Unsupported,
    number_type,
)
from headrace._sources.deeplake.tiles import tile_count
from headrace._sources.shapes import is_within_limits

DATASET_META = "dataset_meta.json"
_HISTORY, _PICKLED_HISTORY = "version_control_info.json", "version_control_info"
_FIRST_COMMIT = "firstdbf9474d461a19e9333c2fd19b46115348f"
_TENSOR_META, _TENSOR_INFO, _CHUNK_SET = "tensor_meta.json", "tensor_info.json", "chunk_set"
_CHUNKS, _TILES, _SEQUENCES = "chunks_index/unsharded", "tiles_index/unsharded", "sequence_index/unsharded"
_TENSOR_FILES = (_TENSOR_META, _TENSOR_INFO, _CHUNKS, _TILES, _SEQUENCES)
_WHOLE_INDEX = [{"start": None, "stop": None, "step": None}]
_KINDS = {"text": Kind.TEXT, "json": Kind.JSON, "list": Kind.JSON, "tag": Kind.JSON}


def layout_of(
    folder: Folder, branch: str | None, version: str | None, choose: Callable[[Sequence[str]], Sequence[str]]
) -> Layout:
    """`choose` picks the names of the columns to read."""
    if folder.is_remote:
        _load_small_metadata(folder)
    commits = _lineage(folder, branch, version)
    meta_name = _at(commits[0], DATASET_META)
    with folder.parsing(meta_name):
        keys = _tensor_keys(folder, folder.json(meta_name))
    names = choose(list(keys))
    folder.load(_at(commits[0], keys[name], file) for name in names for file in _TENSOR_FILES)
    folder.load(_at(commit, keys[name], _CHUNK_SET) for name in names for commit in commits)

    layout = Layout({}, {})
    for name in names:
        try:
            with folder.parsing(f"the metadata of the tensor {name!r}"):
                layout.columns[name] = _Tensor(folder, commits, keys[name]).column()
        except Unsupported as error:
            layout.refused[name] = str(error)
    return layout


def _at(commit: str, *parts: str) -> str:
    return "/".join(parts if commit == _FIRST_COMMIT else ("versions", commit, *parts))


def _load_small_metadata(folder: Folder) -> None:
    wanted = (DATASET_META, _HISTORY, _CHUNK_SET, *_TENSOR_FILES)
    names = [name for name in folder.names_below("", without="chunks") if name.endswith(wanted)]
    names = [name for name in names if not any(part.startswith("_") for part in name.split("/"))]  # Hidden tensors.
    if len(names) <= FEW_FILES:
        folder.load(names)


def _lineage(folder: Folder, branch: str | None, version: str | None) -> list[str]:
    """The commit to read, followed by its ancestors."""
    history: Any = {"branches": {"main": _FIRST_COMMIT}, "commits": {_FIRST_COMMIT: {"parent": None}}}
    if folder.has(_HISTORY):
        history = folder.json(_HISTORY)
    elif set(folder.entries("versions")) - {_FIRST_COMMIT}:
        problem = f"is pickled in {_PICKLED_HISTORY}" if folder.has(_PICKLED_HISTORY) else "is missing"
        raise BadMetadata(
            f"{folder} has commits, but their history {problem}, and Headrace reads only {_HISTORY}. "
            "Load it with Deep Lake 3.9 and commit once, which writes that file."
        )
    with folder.parsing(_HISTORY):
        branches, commits = history["branches"], history["commits"]
        if (branch or "main") not in branches:
            raise BadMetadata(f"{folder} has no branch {branch or 'main'!r}, but only {list(branches)}.")
        if version is not None and version not in commits:
            raise BadMetadata(f"{folder} has no commit {version!r}. Its branches, for branch=, are {list(branches)}.")

        def ancestry(commit: str) -> list[str]:
            lineage = [commit]
            while (parent := commits[lineage[-1]]["parent"]) is not None:
                if len(lineage) > len(commits):
                    raise ValueError("its commits form a circle")
                lineage.append(parent)
            if not all(isinstance(commit, str) for commit in lineage):
                raise ValueError("a commit's id is no text")
            return lineage

        if branch and version and version not in ancestry(branches[branch]):
            raise BadMetadata(f"In {folder}, the commit {version} is not on the branch {branch!r}.")
        return ancestry(version or branches[branch or "main"])


def _tensor_keys(folder: Folder, meta: Any) -> dict[str, str]:
    """The folder of each tensor that users see. A renamed tensor keeps its folder."""
    if "VDS_INDEX" in meta["tensors"] or meta.get("default_index", _WHOLE_INDEX) != _WHOLE_INDEX:
        raise BadMetadata(f"{folder} is a saved view of other data. Make a data set of it with deeplake.copy.")
    keys = meta.get("tensor_names") or {key: key for key in meta["tensors"]}
    hidden = meta.get("hidden_tensors", ())
    return {name: key for name, key in keys.items() if key not in hidden and not key.startswith("__temp")}


class _Tensor:
    def __init__(self, folder: Folder, commits: list[str], key: str) -> None:
        self._folder = folder
        self._commits = commits
        self._key = key
        self._meta = folder.json(self._name(_TENSOR_META))

    def _name(self, file: str) -> str:
        return _at(self._commits[0], self._key, file)

    def _optional(self, file: str) -> bytes:
        name = self._name(file)
        return self._folder.content(name) if self._folder.has(name) else b""

    def column(self) -> StoredColumn:
        meta = self._meta
        sample_type = self._sample_type()
        chunks, tilings = self._chunks(sample_type)
        sequences = self._sequences() if meta.get("is_sequence") else None
        return StoredColumn(
            sample_type,
            chunks,
            meta["length"] if sequences is None else sequences.members,
            has_lz4_samples=meta["sample_compression"] == "lz4" and not meta.get("is_link"),
            sequences=sequences,
            tilings=tilings,
            class_names=self._class_names() if sample_type.is_class_label else None,
        )

    def _sample_type(self) -> SampleType:
        meta = self._meta
        htype = meta["htype"]
        if meta.get("is_link"):
            return SampleType(Kind.TEXT)
        if htype in _KINDS:
            return SampleType(_KINDS[htype])
        dtype = number_type(meta["dtype"] or "float64")  # A tensor without samples may have none yet.
        if meta["sample_compression"] not in (None, "lz4"):
            return SampleType(Kind.ENCODED, dtype)
        if np.dtype(meta.get("typestr") or dtype.str).byteorder == ">":
            raise Unsupported("holds big-endian numbers")
        if htype == "polygon":
            return SampleType(Kind.POLYGONS, dtype)
        bounds = zip(meta["min_shape"], meta["max_shape"], strict=True)
        shape = tuple(most if least == most and most else None for least, most in bounds)
        if htype == "bbox" and len(shape) == 2 and meta["max_shape"][1] == 4:
            shape = (None, 4)  # An image without boxes may have been given the shape (0, 0).
        return SampleType(Kind.NUMBERS, dtype, () if shape == (1,) else shape or (None,), htype == "class_label")

    def _chunks(self, sample_type: SampleType) -> tuple[list[Chunk], dict[int, Tiling]]:
        """Tiles after a sample's first go to the end, so that the samples keep the numbers of their rows."""
        ids, lasts = self._chunk_index()
        counts = np.diff(lasts, prepend=-1)
        length = int(counts.sum())
        if (counts < 0).any() or length != self._meta["length"] or type(self._meta["length"]) is not int:
            raise ValueError(f"it counts {self._meta['length']} samples, and its index {length}")
        tile_shapes = self._tile_shapes()
        if tile_shapes and sample_type.kind not in (Kind.NUMBERS, Kind.ENCODED):
            raise Unsupported("has tiles that are links, or hold no arrays")
        compression = None if self._meta.get("is_link") else self._meta.get("chunk_compression")
        if compression not in (None, "lz4") and sample_type.kind is not Kind.NUMBERS:
            raise Unsupported(f"has chunks that are compressed as {compression}")

        homes = self._chunk_homes()
        chunks: list[Chunk] = []
        further_tiles: list[Chunk] = []
        tilings: dict[int, Tiling] = {}
        for chunk_id, last, count in zip(ids, lasts.tolist(), counts.tolist(), strict=True):
            name = f"{chunk_id:x}"
            is_tile = last in tile_shapes and count <= 1
            if not count and not is_tile:
                raise ValueError(f"its chunk {name} has no samples")
            file = self._folder.file(posixpath.join(homes.get(name, self._key), "chunks", name))
            chunk = Chunk(file, max(count, 1), compression=compression, is_tile=is_tile)
            if count:
                chunks.append(chunk)
                if is_tile:
                    tilings[last] = Tiling(*tile_shapes[last], samples=[last])
            else:
                tilings[last].samples.append(length + len(further_tiles))
                further_tiles.append(chunk)
        _check_tilings(tilings, [sample for sample in tile_shapes if sample < length], sample_type)
        return chunks + further_tiles, tilings

    def _chunk_index(self) -> tuple[list[int], Array]:
        """Each chunk's id, and the number of its last sample."""
        content = self._optional(_CHUNKS)
        if not content:
            return [], np.empty(0, np.int64)
        cursor = Cursor(content)
        release = [int(part) for part in cursor.release().split(".")[:3] if part.isdigit()]
        width = cursor.number("u1") if release >= [2, 7, 6] else 4
        if width not in (4, 8):
            raise ValueError(f"its index has numbers of {width} bytes")
        table = np.frombuffer(content[cursor.position :], f"<u{width}").reshape(-1, 2)
        return table[:, 0].tolist(), table[:, 1].astype(np.int64)

    def _chunk_homes(self) -> dict[str, str]:
        """The tensor's folder in the commit that last wrote each chunk. The first commit lists none."""
        homes = {}
        for commit in reversed(self._commits):
            name = _at(commit, self._key, _CHUNK_SET)
            if commit == _FIRST_COMMIT or not self._folder.has(name):
                continue
            for entry in filter(None, self._folder.content(name).decode().split(",")):
                # A merge refers to the chunk of another commit, and perhaps of another tensor.
                chunk, *elsewhere = entry.split(":")
                home_commit = elsewhere[0] if elsewhere else commit
                home_key = elsewhere[1] if len(elsewhere) > 1 else self._key
                homes[chunk] = _at(home_commit, home_key)
        return homes

    def _tile_shapes(self) -> dict[int, tuple[tuple[int, ...], tuple[int, ...]]]:
        """By sample, its shape and that of its tiles."""
        content = self._optional(_TILES)
        if not any(content):
            return {}
        if not content[0]:
            raise Unsupported("has tiles in the layout of Hub 2.2")
        cursor = Cursor(content)
        cursor.release()
        count = cursor.number("<u8")
        if not count:
            return {}
        rank = cursor.number("<u8")
        if not 1 <= rank <= MAX_RANK:
            raise ValueError(f"its tiles have {rank} axes")
        table = cursor.numbers("<u8", count * (1 + 2 * rank)).reshape(count, -1).tolist()
        return {sample: (tuple(sizes[:rank]), tuple(sizes[rank:])) for sample, *sizes in table}

    def _sequences(self) -> SizeRuns:
        content = self._optional(_SEQUENCES)
        cursor = Cursor(content)
        if content:
            cursor.release()
        return SizeRuns.of(cursor.rest("<u4"))

    def _class_names(self) -> list[str] | None:
        if not self._folder.has(self._name(_TENSOR_INFO)):
            return None
        names = self._folder.json(self._name(_TENSOR_INFO)).get("class_names")
        return [str(name) for name in names] if names else None


def _check_tilings(tilings: dict[int, Tiling], tiled_samples: list[int], sample_type: SampleType) -> None:
    for sample in tiled_samples:
        if sample not in tilings:
            raise ValueError(f"its sample {sample} should be in tiles")
        shape, tile_shape, samples = tilings[sample]
        if not is_within_limits(shape, sample_type.dtype.itemsize):
            raise Unsupported(f"has a sample of the shape {shape}, above the limit of 2 GiB")
        has_other_rank = sample_type.kind is Kind.NUMBERS and len(shape) != len(sample_type.shape or ())
        if has_other_rank or 0 in tile_shape or tile_count(shape, tile_shape) != len(samples):
            raise ValueError(f"the tiles of its sample {sample} do not make the shape {shape}")
