"""Puts finished shards in a folder, so that a kill at any instant leaves the old data or the new.

Many files cannot be replaced in one step, so the one step is to rename the drafts' folder to `NEW_SHARDS`. Headrace
reads that folder in place of the destination for as long as it exists, and its files are linked into the destination
meanwhile. Exchanging the destination for a new folder would lose what other programs write there.
"""

import fcntl
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from headrace._sources import sidecar
from headrace._sources.sidecar import Sidecar
from headrace._storage.names import NEW_SHARDS

DRAFTS = ".headrace-unfinished"
SHARD_NAME = re.compile(r"data-\d{5,}-of-\d{5,}\.tfrecord")
UNFINISHED = Sidecar("tfrecord", dataset={"unfinished": True})
_DISCARDED = ".headrace-discarded"
_SIDECAR_DRAFT = f"{sidecar.NAME}.draft"


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """The system frees the lock if the process is killed."""
    lock = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FileExistsError(f"Another process is writing to {folder}.") from None
        yield
    finally:
        os.close(lock)


def write_sidecar(folder: Path, content: Sidecar) -> None:
    """It replaces any earlier one in one step. The caller is the folder's sole writer."""
    draft = folder / _SIDECAR_DRAFT
    try:
        draft.unlink(missing_ok=True)  # It may be a link to a sidecar that is in use.
        draft.write_bytes(content.encode())
        _flush(draft)
        draft.replace(folder / sidecar.NAME)
    finally:
        draft.unlink(missing_ok=True)


def sidecar_of(folder: Path) -> Sidecar | None:
    path = folder / sidecar.NAME
    try:
        return Sidecar.decode(path.read_bytes()) if path.exists() else None
    except ValueError as error:
        raise ValueError(f"{path} {error}. Empty the folder, or write to another.") from None


def own_shards(folder: Path) -> set[str]:
    """The names of the shards that Headrace wrote there. No other file may be removed."""
    names = os.listdir(folder / NEW_SHARDS) if (folder / NEW_SHARDS).is_dir() else []
    found = sidecar_of(folder)
    if found and found.dataset:  # Otherwise it only indexes other people's shards.
        names += [*found.shards, *found.dataset.get("replaced", ())]
    return set(filter(SHARD_NAME.fullmatch, names))


def holds_other_data(folder: Path, name: str) -> FileExistsError:
    return FileExistsError(f"{folder} holds other data, such as {name}. Write to a folder of its own.")


def remove_leftovers(folder: Path) -> None:
    """Removes the drafts and the replaced shards, which no reader looks at."""
    for leftover in (folder / DRAFTS, folder / _DISCARDED):
        shutil.rmtree(leftover, ignore_errors=True)


def publish(folder: Path) -> None:
    """Makes the drafts the folder's data. They have their final names, and their sidecar."""
    finish_linking(folder)  # An earlier write may have been killed.
    _flush(folder / DRAFTS)
    # Another program may have written here meanwhile.
    if others := set(filter(SHARD_NAME.fullmatch, os.listdir(folder))) - own_shards(folder):
        raise holds_other_data(folder, min(others))
    try:
        (folder / DRAFTS).rename(folder / NEW_SHARDS)
        finish_linking(folder)
    except KeyboardInterrupt:
        finish_linking(folder)  # It takes a moment, and other programs do not know the hidden folder.
        raise


def finish_linking(folder: Path) -> None:
    """Brings the folder up to date with its `NEW_SHARDS`, if it has them. This can be repeated from any point."""
    new = folder / NEW_SHARDS
    if not new.is_dir():
        return
    _flush(folder)
    replaced = sorted(own_shards(folder))
    # Whoever names single shards now gets an error, and not a part of the data.
    write_sidecar(folder, Sidecar("tfrecord", dataset={"unfinished": True, "replaced": replaced}))
    for name in replaced:
        (folder / name).unlink(missing_ok=True)
    for name in filter(SHARD_NAME.fullmatch, os.listdir(new)):
        _link_or_copy(new / name, folder / name)
    _link_or_copy(new / sidecar.NAME, folder / _SIDECAR_DRAFT)
    (folder / _SIDECAR_DRAFT).replace(folder / sidecar.NAME)
    _flush(folder)
    shutil.rmtree(folder / _DISCARDED, ignore_errors=True)
    new.rename(folder / _DISCARDED)


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:  # FAT and mounted buckets have no links.
        shutil.copyfile(source, target)
        _flush(target)


def _flush(path: Path) -> None:
    """So that the steps reach the disk in their order, even if the power fails."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError:
        if not path.is_dir():  # Some file systems cannot flush a folder.
            raise
    finally:
        os.close(descriptor)
