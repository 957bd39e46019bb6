"""`headrace convert --check-jpeg`: notes in the sidecar which JPEGs are sound, so that no run has to find out."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import headrace as hr
from headrace import _native
from headrace._core.blobs import Blobs
from headrace._core.machine import available_cpus
from headrace._core.memory import Array
from headrace._core.progress import Progress
from headrace._sources import sidecar
from headrace._sources.sidecar import SOUND_JPEGS, Sidecar
from headrace._writing.publishing import sole_writer, write_sidecar

_DAMAGED = -1


def note_sound_jpegs(folder: Path, columns: Sequence[str]) -> str:
    """Takes a folder that `write_tfrecord` has finished, and returns a summary."""
    with sole_writer(folder):
        written = Sidecar.decode((folder / sidecar.NAME).read_bytes())
        sound = damaged = 0
        with (
            ThreadPoolExecutor(available_cpus()) as threads,
            Progress("Checking JPEGs", len(written.shards)) as progress,
        ):
            verdicts = threads.map(lambda name: _verdicts(folder / name, columns), written.shards)
            for shard, found in zip(written.shards.values(), verdicts, strict=True):
                shard.index.arrays[SOUND_JPEGS] = found[found > 0]
                sound += int((found > 0).sum())
                damaged += int((found == _DAMAGED).sum())
                progress.advance(1)
        write_sidecar(folder, written)
    summary = f"Noted {sound:,} JPEGs as sound."
    if damaged:
        summary += f" {damaged:,} are damaged, and `headrace verify` lists them."
    return summary


def _verdicts(shard: Path, columns: Sequence[str]) -> Array:
    """For each image: its identity if it is a sound JPEG, `_DAMAGED`, or 0 for another format."""
    samples = iter(hr.read_tfrecord([shard]).select_columns(columns).to_numpy(threads=0, rank=0, world_size=1))
    verdicts = [_native.check_jpegs(Blobs.of(list(_images_in(sample))).arrays) for sample in samples]
    return np.concatenate([np.empty(0, np.int64), *verdicts])


def _images_in(sample: dict[str, bytes | list[bytes]]) -> Iterator[bytes]:
    for value in sample.values():
        yield from value if isinstance(value, list) else [value]
