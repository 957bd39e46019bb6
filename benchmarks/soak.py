"""Uses loaders carelessly for a long time, checks every batch, and fails unless what the processes hold stays flat."""

import argparse
import io
import json
import logging
import random
import statistics
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
from PIL import Image

import headrace as hr
import headrace.transforms as T
from headrace._cli.bench.processes import workspace

EXECUTORS = ("threads", "processes")
EPOCHS, RECORDS, CLASSES = 3, 240, 8
_DAMAGED = 100
_PERIODS = 5
# Starting workers for every new loader would take most of the time.
_SHARE_WITH_NEW_WORKERS = 0.1


class Held(NamedTuple):
    """By this process and all below it."""

    memory: float
    """Anonymous pages, in MB."""
    mappings: float
    threads: float
    descriptors: float
    children: float


_HEADINGS = ("Memory, MB", "Mappings", "Threads", "Descriptors", "Child processes")


class NotFlat(AssertionError):
    pass


def held_now() -> Held:
    children, each = psutil.Process().children(recursive=True), []
    for process in (psutil.Process(), *children):
        with suppress(psutil.Error, OSError):  # It has just ended.
            memory, mappings = process.memory_info(), Path(f"/proc/{process.pid}/maps").read_text().count("\n")
            each.append(((memory.rss - memory.shared) / 1e6, mappings, process.num_threads(), process.num_fds()))
    return Held(*map(sum, zip(*each, strict=True)), len(children))


def require_flat(early: Held, late: Held) -> None:
    """The allocator's own drift is allowed for. Anything lost once a round soon exceeds it."""
    allowed = Held(8 + 0.05 * early.memory, 16 + 0.02 * early.mappings, 1, 1, 0)
    for name, before, after, slack in zip(Held._fields, early, late, allowed, strict=True):
        if after > before + slack:
            raise NotFlat(f"{name} grew from {before:,.0f} to {after:,.0f}")


def write_data(folder: Path) -> None:
    rng = np.random.default_rng(0)
    for number in range(RECORDS):
        coarse, content = Image.fromarray(rng.integers(0, 256, (6, 8, 3), np.uint8)), io.BytesIO()
        coarse.resize((96 + number % 32, 96)).save(content, "PNG" if number % 5 == 0 else "JPEG")
        (path := folder / "photos" / str(number % CLASSES) / f"{number}.jpg").parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.getvalue())
    photos = hr.read_images(folder / "photos").select_columns(["image", "label"])
    hr.zip([photos, hr.from_arrays({"id": np.arange(RECORDS)})]).write_tfrecord(folder / "shards", shard_bytes=200_000)
    lines = (json.dumps({"tokens": rng.integers(1, 999, rng.integers(1, 60)).tolist()}) for _ in range(RECORDS))
    (folder / "text.jsonl").write_text("\n".join(lines))


def _jittered(sample: dict[str, Any], rng: np.random.Generator) -> dict[str, Any]:
    return {**sample, "jitter": rng.random()}


def _is_long(sample: dict[str, Any]) -> bool:
    return len(sample["tokens"]) > 5


def _unless_damaged(id: Any) -> Any:
    if id == _DAMAGED:
        raise ValueError("damaged")
    return id


def chains_over(folder: Path) -> dict[str, Callable[[], hr.Dataset]]:
    """Each call opens the files anew."""
    crop = T.RandomResizedCrop(48), T.RandomHorizontalFlip(), T.Normalize()

    def shards() -> hr.Dataset:
        return hr.read_tfrecord(folder / "shards").transform("image", T.DecodeImage())

    def photos() -> hr.Dataset:
        return hr.read_images(folder / "photos").select_columns(["image", "label"]).transform("image", T.DecodeImage())

    return {
        "files": lambda: shards().shuffle().transform("image", *crop).map(_jittered).batch(16),
        "cache": lambda: photos().cache().shuffle(window=64).transform("image", *crop).batch(16),
        "cache on disk": lambda: shards().cache(folder / "samples").shuffle().transform("image", *crop).batch(16),
        "episodes": lambda: photos().transform("image", *crop).episodes(12, ways=3, shots=2, queries=2),
        "unindexed pack": lambda: hr.read_jsonl(folder / "text.jsonl").shuffle().filter(_is_long).pack(128).batch(4),
        "damaged": lambda: shards().select_columns("id").transform("id", _unless_damaged).shuffle().batch(16),
    }


def digest(batch: dict[str, Any]) -> int:
    parts = [
        (column.values, column.offsets) if isinstance(column, hr.Ragged) else [column] for column in batch.values()
    ]
    return zlib.crc32(b"".join(np.asarray(array).tobytes() for part in parts for array in part))


class Subject:
    """One chain on one executor, with a loader that lives as long as the soak."""

    def __init__(self, name: str, chain: Callable[[], hr.Dataset], executor: str, counts: Counter[str]) -> None:
        self._name, self._chain, self._executor, self._counts = name, chain, executor, counts
        self._rng, self._dataset = random.Random(name), chain()
        reference = chain().to_numpy(threads=0, on_error="replace", max_errors=None)
        self._expected = [list(map(digest, reference)) for _ in range(EPOCHS)]
        self._loader = self._dataset.to_numpy(threads=2, executor=executor, on_error="replace")

    def _new_loader(self, dataset: hr.Dataset, on_error: str = "replace") -> hr.Loader:
        executor = self._executor if self._rng.random() < _SHARE_WITH_NEW_WORKERS else "threads"
        self._counts[f"new loaders on {executor}"] += 1
        return dataset.to_numpy(threads=2, executor=executor, on_error=on_error)

    def _check(self, batches: Iterable[Any], epoch: int, start: int, stop: int | None) -> None:
        """All are kept until the last has come, so that memory which is reused too early shows."""
        kept = list(batches)
        if list(map(digest, kept)) != self._expected[epoch][start:stop]:
            raise AssertionError(f"{self._name} on {self._executor} gave wrong data in epoch {epoch} from step {start}")
        self._counts["batches"] += len(kept)

    def use(self, way: Callable[["Subject", int, int], None]) -> None:
        epoch = self._rng.randrange(EPOCHS)
        self._loader.set_epoch(epoch)
        self._loader.seek(0)
        way(self, epoch, self._rng.randrange(2, len(self._expected[epoch])))
        self._counts[way.__name__] += 1

    def epochs(self, epoch: int, step: int) -> None:
        self._check(self._loader, epoch, 0, None)

    def breaks(self, epoch: int, step: int) -> None:
        self._check(islice(self._loader, step), epoch, 0, step)

    def peeks(self, epoch: int, step: int) -> None:
        self._check([next(iter(self._loader))], epoch, 0, 1)

    def resumes(self, epoch: int, step: int) -> None:
        """In a new loader, which is never closed, and half of the time of a new dataset. Then in the old one."""
        live = iter(self._loader)
        self._check(islice(live, step), epoch, 0, step)
        state = json.dumps(self._loader.state_dict())
        for loader in (self._new_loader(self._chain() if step % 2 else self._dataset), self._loader):
            loader.load_state_dict(json.loads(state))
            self._check(loader, epoch, step, None)

    def errors(self, epoch: int, step: int) -> None:
        """In a record, or in the training loop."""
        if self._name == "damaged":
            with suppress(hr.RecordError), self._new_loader(self._dataset, "raise") as loader:
                list(loader)
                raise AssertionError(f"a damaged record went unnoticed on {self._executor}")
            return
        with suppress(ZeroDivisionError):
            for number, batch in enumerate(self._loader):
                self._check([batch], epoch, number, number + 1)
                _ = 1 / (step - number)


WAYS = (Subject.epochs, Subject.breaks, Subject.peeks, Subject.resumes, Subject.errors)


def soak(
    folder: Path, seconds: float, executors: Sequence[str], counts: Counter[str], rounds: int = _PERIODS
) -> list[Held]:
    """A round uses each subject in each way. Returns what was held after each of at least `rounds`."""
    write_data(folder)
    chains, rng, samples = chains_over(folder), random.Random(0), []
    subjects = [Subject(name, chain, executor, counts) for name, chain in chains.items() for executor in executors]
    uses, end = [partial(subject.use, way) for subject in subjects for way in WAYS], time.monotonic() + seconds
    while time.monotonic() < end or len(samples) < rounds:
        for use in rng.sample(uses, len(uses)):
            use()
        samples.append(held_now())
    return samples


def run(folder: Path, minutes: float = 10, executors: Sequence[str] = EXECUTORS) -> None:
    """The first period warms up, and the second is compared with the last. Linux only."""
    logging.getLogger("headrace").setLevel(logging.ERROR)  # Each new loader reports the damaged record.
    samples = soak(folder, 60 * minutes, executors, counts := Counter[str]())
    periods = np.array_split(np.array(samples), _PERIODS)
    medians = [Held(*map(statistics.median, period.T.tolist())) for period in periods]
    done = ", ".join(f"{count:,} {name}" for name, count in counts.most_common())
    print(f"\nA soak of {minutes:g} minutes on {' and '.join(executors)}, in {len(samples):,} rounds: {done}\n")
    print(f"| Fifth of the rounds | {' | '.join(_HEADINGS)} |\n|--:|{'--:|' * len(_HEADINGS)}")
    for number, held in enumerate(medians, 1):
        print(f"| {number} | {' | '.join(f'{value:,.0f}' for value in held)} |", flush=True)
    require_flat(medians[1], medians[-1])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--executors", nargs="+", default=EXECUTORS)
    options = parser.parse_args()
    with workspace() as temporary:
        run(temporary, options.minutes, options.executors)
