"""Puts finished shards in a folder, so that a kill at any instant leaves the old data or the new.

Many files cannot be replaced in one step, but a folder can. Where the system allows it, the drafts' folder and the
destination change places, and every reader sees one whole set of shards. Elsewhere, as on NFS, the one step is to
rename the drafts' folder to `NEW_SHARDS`. Headrace reads that folder in place of the destination for as long as it
exists, and its files are linked into the destination meanwhile.
"""

import ctypes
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
# From Linux's headers.
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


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


def remove_leftovers(folder: Path) -> None:
    """Removes the drafts and the replaced shards, which no reader looks at."""
    for leftover in (folder / DRAFTS, folder / _DISCARDED, _beside(folder)):
        shutil.rmtree(leftover, ignore_errors=True)


def publish(folder: Path) -> None:
    """Makes the drafts the folder's data. They have their final names, and their sidecar."""
    finish_linking(folder)  # An earlier write may have been killed.
    _flush(folder / DRAFTS)
    if _exchange_with_drafts(folder):
        return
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
    write_sidecar(folder, UNFINISHED)  # Whoever names single shards now gets an error, and not a part of the data.
    for name in filter(SHARD_NAME.fullmatch, os.listdir(folder)):
        (folder / name).unlink()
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


def _beside(folder: Path) -> Path:
    """A folder cannot change places with one inside it, so the drafts wait here."""
    real = folder.resolve()
    return real.parent / f".{real.name}{DRAFTS}"


def _exchange_with_drafts(folder: Path) -> bool:
    """Returns False, with the drafts where they were, if that cannot be done or would change more than the data."""
    folder, drafts = folder.resolve(), folder / DRAFTS
    ours, theirs = drafts.stat(), folder.stat()
    if (ours.st_uid, ours.st_gid) != (theirs.st_uid, theirs.st_gid) or folder.samefile(os.curdir):
        return False
    ours_to_replace = (DRAFTS, _DISCARDED, sidecar.NAME, _SIDECAR_DRAFT)
    kept = [name for name in os.listdir(folder) if name not in ours_to_replace and not SHARD_NAME.fullmatch(name)]
    waiting = _beside(folder)
    try:
        for name in kept:  # Such as a README. A subfolder cannot be linked, and so rules the exchange out.
            os.link(folder / name, drafts / name, follow_symlinks=False)
        shutil.copystat(folder, drafts)
        drafts.rename(waiting)
    except OSError:  # The folder may also be a mount, or its parent read-only.
        return False
    if not _exchange(waiting, folder):
        waiting.rename(drafts)
        return False
    _flush(folder.parent)
    return True


def _exchange(first: Path, second: Path) -> bool:
    """Python has no call for this."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    return rename is not None and rename(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE) == 0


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
