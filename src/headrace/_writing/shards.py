"""`write_tfrecord`. Shards are written in a hidden folder, and published with their sidecar at the end."""

import os
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from headrace import _native
from headrace._core.progress import Progress
from headrace._core.ragged import Ragged
from headrace._engine.inline import batch_at, observed_schema
from headrace._engine.one_pass import one_pass
from headrace._engine.options import Options
from headrace._ops.stored_roles import StoredRoles
from headrace._plan.batching import Batching
from headrace._plan.nodes import Apply
from headrace._plan.plan import Plan
from headrace._sources.sidecar import Listed, Sidecar
from headrace._sources.tfrecord.index import shard_index
from headrace._storage.bounded import CacheTooSmall
from headrace._storage.cache import DISK_IS_FULL, cache_folder, stamp_of
from headrace._storage.names import NEW_SHARDS, is_companion, is_passed_over
from headrace._storage.paths import PathLike, absolute
from headrace._writing import publishing
from headrace._writing.examples import RECORD, Serialize

_BATCH, _WRITERS = 64, 4


def write_shards(plan: Plan, folder: PathLike, shard_bytes: float, overwrite: bool, roles: StoredRoles | None) -> int:
    if not shard_bytes > 0:
        raise ValueError(f"shard_bytes must be positive, not {shard_bytes}.")
    if plan.chain.length is None and not plan.stream:
        raise ValueError("An endless dataset cannot be written. Use take(n).")
    stage = _serializer(plan)
    place = Path(absolute(folder))
    with _naming_a_full_disk(place), _drafts_in(place, overwrite) as drafts:
        shards = _write(plan, stage, drafts, shard_bytes)
        width = max(5, len(str(len(shards))))
        names = [f"data-{number:0{width}}-of-{len(shards):0{width}}.tfrecord" for number in range(len(shards))]
        classes = None if plan.chain.classes is None else list(plan.chain.classes)
        noted: dict[str, Any] = {"columns": stage.described(), "classes": classes}
        if roles:
            noted["roles"] = roles.described()
        for number, name in enumerate(names):
            (drafts / str(number)).rename(drafts / name)
        publishing.write_sidecar(drafts, Sidecar("tfrecord", dict(zip(names, shards, strict=True)), noted))
        publishing.publish(place)
    return sum(len(shard.index.arrays["ends"]) for shard in shards)


def _serializer(plan: Plan) -> Serialize:
    if not (schema := observed_schema(plan)):
        raise ValueError("This dataset has no columns to write.")
    has_samples = not plan.stream and plan.chain.length
    varying = [name for name, feature in schema.items() if feature.shape and feature.shape[:2] == (None, None)]
    nested = {name for name in varying if has_samples and isinstance(batch_at(plan, 0)[name], Ragged | list)}
    return Serialize(schema, plan.chain.features, nested)


@contextmanager
def _naming_a_full_disk(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in DISK_IS_FULL or str(cache_folder()) in str(error) or isinstance(error, CacheTooSmall):
            raise
        outcome = "The unfinished shards were removed"
        if (folder / NEW_SHARDS).is_dir():
            outcome = f"The finished shards are in its subfolder {NEW_SHARDS}, where read_tfrecord finds them"
        raise OSError(error.errno, f"write_tfrecord has no room in {folder} ({error.strerror}). {outcome}.") from error


@contextmanager
def _drafts_in(folder: Path, overwrite: bool) -> Iterator[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    with publishing.sole_writer(folder):
        if not _holds_finished_data(folder):
            publishing.write_sidecar(folder, publishing.UNFINISHED)
        elif not overwrite:
            publishing.finish_linking(folder)
            publishing.remove_leftovers(folder)
            raise FileExistsError(
                f"{folder} holds a finished dataset. To replace it, pass overwrite=True (--overwrite)."
            )
        publishing.remove_leftovers(folder)
        drafts = folder / publishing.DRAFTS
        drafts.mkdir()
        try:
            yield drafts
        finally:
            publishing.remove_leftovers(folder)


def _holds_finished_data(folder: Path) -> bool:
    """Raises if it holds files that `read_tfrecord` would take for shards, and that are not ours to replace."""
    ours = publishing.own_shards(folder)
    for name in (entry.name for entry in folder.iterdir() if not entry.is_dir()):
        if not (is_passed_over(name) or is_companion(name) or name in ours):
            raise publishing.holds_other_data(folder, name)
    found = publishing.sidecar_of(folder)
    is_finished = found is not None and bool(found.dataset and not found.dataset.get("unfinished"))
    return is_finished or (folder / NEW_SHARDS).is_dir()


def _write(plan: Plan, stage: Serialize, drafts: Path, shard_bytes: float) -> list[Listed]:
    """The runner's threads encode, and other threads write finished shards out to the disk."""
    records = one_pass(Plan(Apply(plan.chain, stage), Batching(_BATCH), [RECORD]), Options(RECORD))
    samples = plan.stream.length if plan.stream else plan.chain.length
    finishing: list[Future[Listed]] = []
    with closing(records), ThreadPoolExecutor(_WRITERS) as pool, Progress("Writing", samples) as progress:
        file: Any = (drafts / "0").open("wb")
        try:
            for batch in records:
                for record in batch:
                    if file.tell() >= shard_bytes:
                        file.close()
                        finishing.append(pool.submit(_finished, file.name))
                        file = (drafts / str(len(finishing))).open("wb")
                    file.write(record)
                progress.advance(len(batch))
        finally:
            file.close()
        return [shard.result() for shard in (*finishing, pool.submit(_finished, file.name))]


def _finished(path: str) -> Listed:
    """The index is read back from the file."""
    with open(path, "rb") as file:
        os.fsync(file.fileno())
    stamp = stamp_of(path)
    ends, digest, _ = _native.scan_records(os.fsencode(path), 0, stamp.size, stamp.size, 0)
    return Listed(stamp.size, stamp.edges_crc, shard_index(np.asarray(ends), digest, False))
