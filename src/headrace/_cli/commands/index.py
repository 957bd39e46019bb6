"""`headrace index`: writes a sidecar beside shards, so that every machine starts without a scan."""

from collections.abc import Iterator
from contextlib import nullcontext, suppress
from pathlib import Path

from headrace._api.formats.found import Found
from headrace._sources import sidecar
from headrace._sources.indexing import Indexer, Shard, listed, scanned, sidecar_in
from headrace._sources.sidecar import Sidecar
from headrace._storage import urls
from headrace._storage.file import File
from headrace._writing.publishing import sole_writer, write_sidecar


def write_indexes(found: Found) -> Iterator[str]:
    found.raise_if_refused()
    if len({part.format for part in found.parts()}) > 1:
        raise ValueError(f"The splits in {urls.shown(found.paths[0])} are of different formats. Index each alone.")
    if not (indexer := found.format.of_files.indexer):
        yield f"Data in the format {found.format.name} needs no index."
        return
    if not (files := found.files):
        raise FileNotFoundError(f"{urls.shown(found.paths[0])} holds no shards.")
    _require_writable(files)
    shards = scanned(files, indexer)
    by_folder: dict[str, list[Shard]] = {}
    for shard in shards:
        by_folder.setdefault(urls.folder_of(shard.file.path), []).append(shard)
    for folder, ours in by_folder.items():
        with nullcontext() if urls.is_url(folder) else sole_writer(Path(folder)):
            line = _write_index(found, folder, ours, indexer)
        yield line


def _require_writable(files: list[File]) -> None:
    """Before the scan, which downloads everything."""
    for file in files:
        if urls.is_http(file.path) or urls.is_hub(file.path):
            host = "the Hub" if urls.is_hub(file.path) else "a web server"
            raise ValueError(f"{file} is on {host}. Index a copy, and put its {sidecar.NAME} beside the shards.")


def _write_index(found: Found, folder: str, ours: list[Shard], indexer: Indexer) -> str:
    earlier = None
    with suppress(ValueError):  # A damaged one is replaced.
        earlier = sidecar_in(folder, found.storage)
    if earlier and (other := earlier[1].format) != indexer.format and _has_shards(found, earlier[1], folder):
        raise ValueError(f"{earlier[0]} describes {other} shards, and a folder has one index. Move these files.")
    written = earlier[1] if earlier and earlier[1].format == indexer.format else Sidecar(indexer.format)
    if written.dataset and written.dataset.get("unfinished"):
        raise ValueError(f"The writing of {folder} was interrupted, or is under way. Run it again.")
    # Writing the sidecar makes it newer than all shards, so entries that are not renewed must be current.
    # Those of lost shards of converted data stay, so that the loss is still seen.
    kept = {
        name: entry
        for name, entry in written.shards.items()
        if _is_current(found, earlier, folder, name)
        or (written.dataset and not found.storage.optional(urls.inside(folder, name)))
    }
    renewed = {shard.file.name: listed(shard) for shard in ours}
    written.shards = dict(sorted({**kept, **renewed}.items()))
    path = urls.inside(folder, sidecar.NAME)
    if urls.is_url(path):
        found.storage.upload(path, written.encode())
    else:
        write_sidecar(Path(folder), written)
    samples = sum(indexer.count(shard.index) for shard in ours)
    return f"Wrote {path}: {samples:,} samples in {len(ours):,} shards."


def _has_shards(found: Found, earlier: Sidecar, folder: str) -> bool:
    """Whether any that it lists are still there, other than those being indexed."""
    names = earlier.shards.keys() - {file.name for file in found.files}
    return any(found.storage.optional(urls.inside(folder, name)) for name in names)


def _is_current(found: Found, earlier: tuple[File, Sidecar] | None, folder: str, name: str) -> bool:
    file = found.storage.optional(urls.inside(folder, name))
    return bool(earlier and file and (file.remote or int(file.version) <= int(earlier[0].version)))
