"""Which libraries can read which data, with what settings, and where their work differs from Headrace's."""

import importlib.util
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from headrace._cli.bench.work import Work
from headrace._cli.wording import plural
from headrace._core.schema import is_fixed

_LARGEST_COPY = 2**31
# tf.data has a fixed cost for each call of a map, which small batches can share.
_LIGHT_BATCH_BYTES, _BATCHES_AT_ONCE = 2**20, 16


class Entry(NamedTuple):
    name: str
    module: str
    """It has the function `batches`, which takes the work and `options`."""
    options: Mapping[str, Any] = {}
    settings: str = ""
    differences: tuple[str, ...] = ()


class Peer(NamedTuple):
    name: str
    formats: Mapping[str, Callable[[Work, int], Iterator[Entry]]]
    """For each format that it reads, the ways to race it, given the work and the number of cores."""
    imports: tuple[str, ...]
    packages: tuple[str, ...]

    def entries(self, work: Work, cores: int) -> Iterator[Entry]:
        return self.formats[work.format](work, cores)


def _module(name: str) -> str:
    return f"headrace._cli.bench.loaders.{name}"


def _buffer(work: Work, size: int | None = None, each: str = "") -> tuple[str, ...]:
    size = size or work.buffer
    return () if size == work.samples and not each else (f"shuffles in a buffer of {size:,}{each}",)


def _workers(count: int) -> str:
    return f"{count or 'no'} {plural('worker', count)}"


def _worker_counts(work: Work, cores: int) -> tuple[int, ...]:
    """Passing light batches between processes can cost more than making them, so both ways are tried."""
    return (cores,) if work.images else (0, cores)


def _pillow(work: Work) -> str:
    return "; Pillow and torchvision's v2 transforms, in uint8" if work.images else ""


def _tf_data(work: Work, source: str, steps: str, differences: tuple[str, ...]) -> Entry:
    if work.images:
        steps = "decode_and_crop_jpeg in an unordered parallel map"
        differences += ("draws somewhat smaller crops", "uses the fast, less exact DCT", "does not antialias")
    return Entry("tf.data", _module("tf_data"), {"source": source}, f"{steps}; AUTOTUNE and prefetch", differences)


def _rebatched(work: Work, plain: Entry) -> Iterator[Entry]:
    is_light = not work.images and work.batch_size * work.sample_bytes <= _LIGHT_BATCH_BYTES
    if is_light and all(map(is_fixed, work.columns.values())):
        yield plain._replace(
            name="tf.data, rebatched",
            options={**plain.options, "batches_at_once": _BATCHES_AT_ONCE},
            settings=f"{plain.settings}; on {_BATCHES_AT_ONCE} batches at once, then rebatch",
        )


def _tf_data_on_records(work: Work, cores: int) -> Iterator[Entry]:
    plain = _tf_data(work, "records", "batch, then parse_example", _buffer(work))
    if work.is_tiny:
        plain = plain._replace(settings=f"{plain.settings}; so few records are cached, unparsed")
    yield from _rebatched(work, plain)
    if len(work.paths) > 1 and not work.is_tiny:
        yield plain._replace(name="tf.data, parallel reads", options={**plain.options, "reads_in_parallel": True})
        if work.images:
            return
    yield plain


def _tf_data_by_index(source: str, work: Work, cores: int) -> Iterator[Entry]:
    plain = _tf_data(work, source, "shuffled indices, batch, then gather", ())
    yield from _rebatched(work, plain)
    yield plain


def _data_loader(reads_files: bool, work: Work, cores: int) -> Iterator[Entry]:
    settings = f"a map-style dataset{_pillow(work)}" if work.images else "tensors, indexed a batch at a time"
    for workers in _worker_counts(work, cores):
        options = {"reads_files": reads_files, "workers": workers}
        yield Entry(f"DataLoader, {_workers(workers)}", _module("data_loader"), options, settings)


def _web_dataset(work: Work, cores: int) -> Iterator[Entry]:
    settings = f"resampled shards, batched inside a DataLoader{_pillow(work)}"
    for workers in _worker_counts(work, cores):
        buffer = max(1, work.buffer // max(1, workers))
        each = " for each worker" if workers > 1 else ""
        differences = ("draws shards with replacement", *_buffer(work, buffer, each))
        options = {"workers": workers, "buffer": buffer}
        yield Entry(f"WebDataset, {_workers(workers)}", _module("web_dataset"), options, settings, differences)


def _datasets(builder: str, work: Work, cores: int) -> Iterator[Entry]:
    module = _module("hugging_face")
    if sum(map(os.path.getsize, work.paths)) <= _LARGEST_COPY:
        settings = f"load_dataset, indexed a batch at a time inside a DataLoader{_pillow(work)}"
        for workers in _worker_counts(work, cores):
            differences = ("reads a copy in Arrow; the earliest such row makes it, before its first batch",)
            options = {"builder": builder, "workers": workers}
            yield Entry(f"datasets, {_workers(workers)}", module, options, settings, differences)
    settings = f"load_dataset(streaming=True) inside a DataLoader, a worker a shard up to {cores}{_pillow(work)}"
    buffered = (f"shuffles in buffers of {work.buffer:,} in all",)
    options = {"builder": builder, "workers": cores, "buffer": work.buffer}
    yield Entry("datasets, streaming", module, options, settings, buffered)


_TORCH = ("torch", "torchvision", "pillow")
PEERS = (
    Peer(
        "tf.data",
        {
            "tfrecord": _tf_data_on_records,
            "images": partial(_tf_data_by_index, "files"),
            "idx": partial(_tf_data_by_index, "tensors"),
        },
        ("tensorflow",),
        ("tensorflow", "tensorflow-cpu"),
    ),
    Peer(
        "DataLoader", {"images": partial(_data_loader, True), "idx": partial(_data_loader, False)}, ("torch",), _TORCH
    ),
    Peer("WebDataset", {"tar": _web_dataset}, ("webdataset", "torch"), ("webdataset", *_TORCH)),
    Peer(
        "datasets",
        {"parquet": partial(_datasets, "parquet"), "jsonl": partial(_datasets, "json")},
        ("datasets", "torch"),
        ("datasets", *_TORCH),
    ),
)


def peers_named(names: Sequence[str] | None) -> list[Peer]:
    known = {peer.name.lower(): peer for peer in PEERS}
    wanted = dict.fromkeys(known if names is None else (name.strip().lower() for name in names))
    if unknown := [name for name in wanted if name not in (*known, "none")]:
        raise ValueError(f"There is no peer {unknown[0]!r}. Choose from {', '.join(p.name for p in PEERS)}, or none.")
    return [known[name] for name in wanted if name in known]


def headrace_entry(work: Work) -> Entry:
    settings = "default settings; NumPy batches"
    if work.samples is None:
        return Entry("Headrace", _module("ours"), {}, f"{settings}; stream=True", _buffer(work))
    return Entry("Headrace", _module("ours"), {}, settings)


def why_not(peer: Peer, work: Work) -> str | None:
    if work.format not in peer.formats:
        return "no reader for this format"
    if work.is_remote:
        return "peers are given only local files"
    needed = list(peer.imports)
    if work.images and "torch" in needed:
        needed.append("torchvision")
    missing = [name for name in needed if importlib.util.find_spec(name) is None]
    if not missing:
        return None
    verb = "is" if len(missing) == 1 else "are"
    return f"{' and '.join(missing)} {verb} not installed"
