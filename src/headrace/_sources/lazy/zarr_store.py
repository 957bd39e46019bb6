"""The arrays of a Zarr folder that is read by its path or URL."""

import json
import posixpath
from collections.abc import Iterator
from typing import Any

import zarr

from headrace._sources.lazy.choice import memory_for_chunks, refusal_of, stored_zarr
from headrace._sources.lazy.chunked import ChunkedColumn
from headrace._sources.lazy.store import Member, Store
from headrace._sources.lazy.zarr_objects import ListedObjects
from headrace._sources.refused import IS_PICKLED
from headrace._storage import urls
from headrace._storage.file import File
from headrace._storage.finding import Storage
from headrace._storage.sequential import content_of
from headrace._storage.wildcards import Tree

_MAX_METADATA_BYTES = 2**26
_MAX_DEPTH = 32


def zarr_store(root: str, storage: Storage) -> Store:
    tree = storage.tree(root)
    if not urls.is_url(root) and not tree.is_folder(""):
        raise FileNotFoundError(f"{root} is no folder, which Zarr has to be.")
    described = dict(_described_arrays(root, "", tree, storage))
    budget = memory_for_chunks() / max(1, len(described))
    members = {}
    for path, (file, metadata) in sorted(described.items()):
        shape = metadata.get("shape")
        if not isinstance(shape, list) or not all(isinstance(size, int) and size >= 0 for size in shape):
            raise ValueError(f"{file} is damaged: it gives no shape.")
        if not shape:
            continue
        if _names_pickle(metadata):
            members[path] = Member(tuple(shape), None, IS_PICKLED)
            continue
        folder = urls.inside(root, path) if path else root
        objects = ListedObjects(_files_below(folder, path, tree, storage)) if urls.is_url(root) else None
        members[path] = _member(folder, objects, tuple(shape), metadata.get("zarr_format"), budget)
    return Store(urls.shown(root), members)


def _described_arrays(root: str, path: str, tree: Tree, storage: Storage) -> Iterator[tuple[str, tuple[File, Any]]]:
    """Each array is found by its own metadata, so that one that the library refuses does not hide the others."""
    for name in ("zarr.json", ".zarray"):
        if file := storage.optional(urls.inside(root, posixpath.join(path, name))):
            metadata = _metadata_in(file)
            if metadata.get("node_type") != "group":
                yield path, (file, metadata)
                return
    if path.count("/") >= _MAX_DEPTH:
        raise ValueError(f"The groups of {urls.shown(root)} are nested deeper than the limit of {_MAX_DEPTH}.")
    for name, is_folder in tree.entries(path):
        if is_folder:
            yield from _described_arrays(root, posixpath.join(path, name), tree, storage)


def _metadata_in(file: File) -> dict[str, Any]:
    if file.size > _MAX_METADATA_BYTES:
        raise ValueError(f"{file} has {file.size:,} bytes, and the limit for metadata is 64 MiB.")
    try:
        metadata = json.loads(content_of(file))
    except (ValueError, RecursionError):
        metadata = None
    if not isinstance(metadata, dict):
        raise ValueError(f"{file} is damaged: it is no JSON object.")
    return metadata


def _names_pickle(metadata: dict[str, Any]) -> bool:
    codecs = [metadata.get(key) for key in ("filters", "compressor", "codecs")]
    return "pickle" in json.dumps(codecs).lower()


def _files_below(folder: str, path: str, tree: Tree, storage: Storage, below: str = "") -> dict[str, File]:
    files = {}
    for name, is_folder in tree.all_entries(posixpath.join(path, below)):
        key = posixpath.join(below, name)
        if is_folder:
            files.update(_files_below(folder, path, tree, storage, key))
        else:
            files[key] = storage.file(urls.inside(folder, key))
    return files


def _member(folder: str, objects: ListedObjects | None, shape: tuple[int, ...], version: Any, budget: float) -> Member:
    try:
        array = zarr.open_array(objects or zarr.storage.LocalStore(folder), mode="r", zarr_format=version)
    except (ValueError, TypeError, LookupError) as error:
        return Member(shape, None, f"has metadata that zarr does not take ({error!s:.200})")
    if refusal := refusal_of(array):
        return Member(shape, None, refusal)
    stored = stored_zarr(array)
    if stored is None:
        return Member(shape, None, f"has the type {array.dtype} with the shape {shape}, not numbers or text")
    if objects:
        stored = stored._replace(files=objects.files, ranges=objects.ranges_by_rows((array.shards or array.chunks)[0]))
    return Member(shape, ChunkedColumn(stored, budget))
