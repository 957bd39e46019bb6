"""Which libraries can read which data, with what settings, and where their work differs from Headrace's."""

import importlib.util
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from headrace._cli.bench.work import Work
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
    formats: tuple[str, ...]
    imports: tuple[str, ...]
    packages: tuple[str, ...]
    entries: Callable[[Work, int], Iterator[Entry]]


def _module(name: str) -> str:
    return f"headrace._cli.bench.loaders.{name}"


def _buffer(work: Work, size: int | None = None, each: str = "") -> tuple[str, ...]:
    size = size or work.buffer
    return () if size == work.samples and not each else (f"shuffles in a buffer of {size:,}{each}",)


def _workers(count: int) -> str:
    return f"{count or 'no'} worker{'s' * (count != 1)}"


def _worker_counts(work: Work, cores: int) -> tuple[int, ...]:
    """Passing light batches between processes can cost more than making them, so both ways are tried."""
    return (cores,) if work.images else (0, cores)


def _pillow(work: Work) -> str:
    return "; Pillow and torchvision's v2 transforms, in uint8" * bool(work.images)


def _tf_data(work: Work, cores: int) -> Iterator[Entry]:
    differences = _buffer(work) if work.format == "tfrecord" else ()
    if work.images:
        steps = "decode_and_crop_jpeg in an unordered parallel map"
        differences += ("draws somewhat smaller crops", "uses the fast, less exact DCT", "does not antialias")
    else:
        steps = "batch, then parse_example" if work.format == "tfrecord" else "shuffled indices, batch, then gather"
    settings = f"{steps}; AUTOTUNE and prefetch"
    if work.format == "tfrecord" and work.is_tiny:
        settings += "; so few records are cached, unparsed"
    is_light = not work.images and work.batch_size * work.sample_bytes <= _LIGHT_BATCH_BYTES
    if is_light and all(map(is_fixed, work.columns.values())):
        rebatched = f"{settings}; on {_BATCHES_AT_ONCE} batches at once, then rebatch"
        options = {"batches_at_once": _BATCHES_AT_ONCE}
        yield Entry("tf.data, rebatched", _module("tf_data"), options, rebatched, differences)
    if work.format == "tfrecord" and len(work.paths) > 1 and not work.is_tiny:
        yield Entry("tf.data, parallel reads", _module("tf_data"), {"reads_in_parallel": True}, settings, differences)
        if work.images:
            return
    yield Entry("tf.data", _module("tf_data"), {}, settings, differences)


def _data_loader(work: Work, cores: int) -> Iterator[Entry]:
    settings = "a map-style dataset" + _pillow(work) if work.images else "tensors, indexed a batch at a time"
    for workers in _worker_counts(work, cores):
        yield Entry(f"DataLoader, {_workers(workers)}", _module("data_loader"), {"workers": workers}, settings)


def _web_dataset(work: Work, cores: int) -> Iterator[Entry]:
    settings = f"resampled shards, batched inside a DataLoader{_pillow(work)}"
    for workers in _worker_counts(work, cores):
        buffer = max(1, work.buffer // max(1, workers))
        differences = ("draws shards with replacement", *_buffer(work, buffer, " for each worker" * (workers > 1)))
        options = {"workers": workers, "buffer": buffer}
        yield Entry(f"WebDataset, {_workers(workers)}", _module("web_dataset"), options, settings, differences)


def _datasets(work: Work, cores: int) -> Iterator[Entry]:
    module = _module("hugging_face")
    if sum(map(os.path.getsize, work.paths)) <= _LARGEST_COPY:
        settings = f"load_dataset, indexed a batch at a time inside a DataLoader{_pillow(work)}"
        for workers in _worker_counts(work, cores):
            differences = ("reads a copy in Arrow; the earliest such row makes it, before its first batch",)
            yield Entry(f"datasets, {_workers(workers)}", module, {"workers": workers}, settings, differences)
    settings = f"load_dataset(streaming=True) inside a DataLoader, a worker a shard up to {cores}{_pillow(work)}"
    buffered = (f"shuffles in buffers of {work.buffer:,} in all",)
    yield Entry("datasets, streaming", module, {"workers": cores, "buffer": work.buffer}, settings, buffered)


_TORCH = ("torch", "torchvision", "pillow")
PEERS = (
    Peer("tf.data", ("images", "tfrecord", "idx"), ("tensorflow",), ("tensorflow", "tensorflow-cpu"), _tf_data),
    Peer("DataLoader", ("images", "idx"), ("torch",), _TORCH, _data_loader),
    Peer("WebDataset", ("tar",), ("webdataset", "torch"), ("webdataset", *_TORCH), _web_dataset),
    Peer("datasets", ("parquet", "jsonl"), ("datasets", "torch"), ("datasets", *_TORCH), _datasets),
)


def peers_named(names: Sequence[str] | None) -> list[Peer]:
    known = {peer.name.lower(): peer for peer in PEERS}
    wanted = dict.fromkeys(known if names is None else (name.strip().lower() for name in names))
    if unknown := [name for name in wanted if name not in (*known, "none")]:
        raise ValueError(f"There is no peer {unknown[0]!r}. Choose from {', '.join(p.name for p in PEERS)}, or none.")
    return [known[name] for name in wanted if name in known]


def headrace_entry(work: Work) -> Entry:
    differences = _buffer(work) if work.samples is None else ()
    settings = "default settings; NumPy batches" + "; stream=True" * (work.samples is None)
    return Entry("Headrace", _module("ours"), {}, settings, differences)


def why_not(peer: Peer, work: Work) -> str | None:
    if work.format not in peer.formats:
        return "no reader for this format"
    if work.is_remote:
        return "peers are given only local files"
    needed = (*peer.imports, *["torchvision"] * (bool(work.images) and "torch" in peer.imports))
    missing = [name for name in needed if importlib.util.find_spec(name) is None]
    return f"{' and '.join(missing)} {'is' if len(missing) == 1 else 'are'} not installed" if missing else None
