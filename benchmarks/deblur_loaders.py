"""Paired 256 x 256 crops of PNG frames, as float32 in [-1, 1], in batches of 4.

The peers are the usual ladder of hand-tuning. Each reads, shuffles and crops anew in every epoch.
"""

import random
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from harness import Contender

BATCH, SIZE = 4, 256
# A cached epoch goes through the frames several times, so that starting an epoch is not what is measured.
SMALLEST_CACHED_EPOCH = 2000
PAIR = ["blur", "sharp"]


class Frames(NamedTuple):
    folder: Path
    pairs: int

    def paths(self) -> tuple[list[str], list[str]]:
        sharp = sorted(self.folder.glob("*/sharp/*.png"))[: self.pairs]
        return [str(path.parents[1] / "blur" / path.name) for path in sharp], [str(path) for path in sharp]

    def decoded(self) -> Any:
        import headrace as hr
        import headrace.transforms as T

        files = hr.read_files({kind: self.folder / "*" / kind / "*.png" for kind in PAIR})
        return files.take(self.pairs).transform(PAIR, T.DecodeImage())


def _batches(frames: Frames, repeats: int, cached: bool, path: Path | None) -> Any:
    import headrace.transforms as T

    pairs = frames.decoded().cache(path) if cached else frames.decoded()
    crops = pairs.shuffle().repeat(repeats).transform(PAIR, T.RandomCrop(SIZE), T.Normalize(0.5, 0.5))
    return crops.batch(BATCH)


def headrace(frames: Frames, repeats: int = 1, cached: bool = False, path: Path | None = None) -> Any:
    return _batches(frames, repeats, cached, path).to_numpy(PAIR)


def as_tf_dataset(frames: Frames, repeats: int) -> Any:
    return _batches(frames, repeats, True, None).to_tensorflow(PAIR)


class ByDlpack:
    """TensorFlow copies each NumPy array that a step is given. A tensor from DLPack shares the batch's memory."""

    def __init__(self, frames: Frames, repeats: int) -> None:
        self._loader = headrace(frames, repeats, cached=True)

    def __iter__(self) -> Iterator[Any]:
        from_dlpack = _tf().experimental.dlpack.from_dlpack
        return ((from_dlpack(blur.__dlpack__()), from_dlpack(sharp.__dlpack__())) for blur, sharp in self._loader)


def _tf() -> Any:
    import tensorflow

    return tensorflow


def decode(file: Any) -> Any:
    return _tf().io.decode_png(file, channels=3)


def to_float(image: Any) -> Any:
    return _tf().image.convert_image_dtype(image, "float32")


def centre(image: Any) -> Any:
    return (image - 0.5) * 2


def load(path: Any) -> Any:
    return centre(to_float(decode(_tf().io.read_file(path))))


def crop_stacked(blur: Any, sharp: Any) -> tuple[Any, Any]:
    crops = _tf().image.random_crop(_tf().stack([blur, sharp]), (2, SIZE, SIZE, 3))
    return crops[0], crops[1]


def crop_then_scale(blur: Any, sharp: Any) -> tuple[Any, Any]:
    """Touches only the crop, and converts only that."""
    tf = _tf()
    corner = tf.random.uniform((3,), maxval=2**31 - 1, dtype=tf.int32) % (tf.shape(blur) - (SIZE - 1, SIZE - 1, 2))
    return tuple(tf.cast(tf.slice(x, corner, (SIZE, SIZE, 3)), tf.float32) * (2 / 255) - 1 for x in (blur, sharp))


def load_batch(pairs: list[tuple[str, str]]) -> tuple[Any, Any]:
    crops = [crop_stacked(load(blur), load(sharp)) for blur, sharp in pairs]
    return _tf().stack([blur for blur, _ in crops]), _tf().stack([sharp for _, sharp in crops])


class Generator:
    def __init__(self, frames: Frames) -> None:
        self._pairs = list(zip(*frames.paths(), strict=True))

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        random.shuffle(self._pairs)
        for start in range(0, len(self._pairs), BATCH):
            yield load_batch(self._pairs[start : start + BATCH])


class KerasSequence:
    """Iterated by the adapter that `fit` uses, on threads, since TensorFlow's ops do not survive a fork."""

    def __init__(self, frames: Frames, workers: int) -> None:
        import keras
        from keras.src.trainers.data_adapters import get_data_adapter

        pairs = list(zip(*frames.paths(), strict=True))

        class Batches(keras.utils.Sequence):
            def __len__(self) -> int:
                return -(-len(pairs) // BATCH)

            def __getitem__(self, index: int) -> tuple[Any, Any]:
                return load_batch(pairs[index * BATCH : (index + 1) * BATCH])

            def on_epoch_end(self) -> None:
                random.shuffle(pairs)

        self._adapter = get_data_adapter(Batches(workers=workers))

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        self._adapter.on_epoch_begin()
        yield from self._adapter.get_numpy_iterator()
        self._adapter.on_epoch_end()


def tf_data(frames: Frames, rung: str, repeats: int = 1) -> Any:
    tf = _tf()
    parallel = {} if rung == "basic" else {"num_parallel_calls": tf.data.AUTOTUNE, "deterministic": False}
    read, cached = tf.io.read_file, rung.endswith("cache")
    if rung in ("basic", "parallel", "prefetched"):
        steps = [read, decode, to_float, centre]
    else:
        steps = [load] if rung in ("grouped", "float32 cache") else [lambda path: decode(read(path))]
    crop = crop_then_scale if rung in ("crop first", "uint8 cache") else crop_stacked

    pairs = tf.data.Dataset.from_tensor_slices(frames.paths())
    pairs = pairs if cached else pairs.shuffle(len(pairs))
    for step in steps:
        pairs = pairs.map(lambda blur, sharp, step=step: (step(blur), step(sharp)), **parallel)
    pairs = pairs.cache().shuffle(len(pairs)).repeat(repeats) if cached else pairs
    batches = pairs.map(crop, **parallel).batch(BATCH)
    return batches if rung in ("basic", "parallel") else batches.prefetch(tf.data.AUTOTUNE)


UNCACHED, BEST_UNCACHED = "Headrace", "tf.data, cropping before the conversion"
CACHED, ON_DISK, BEST_CACHED = "Headrace, `cache()`", "Headrace, `cache(path)`", "tf.data, uint8 cache before the crop"


def ladder(frames: Frames, cores: int, cache_folder: Path, repeats: int) -> dict[str, Contender]:
    return {
        "Python generator": partial(Generator, frames),
        f"Keras `Sequence`, {cores} workers": partial(KerasSequence, frames, cores),
        "tf.data, basic": partial(tf_data, frames, "basic"),
        "tf.data, parallel maps": partial(tf_data, frames, "parallel"),
        "tf.data, prefetched": partial(tf_data, frames, "prefetched"),
        "tf.data, grouped maps": partial(tf_data, frames, "grouped"),
        BEST_UNCACHED: partial(tf_data, frames, "crop first"),
        UNCACHED: partial(headrace, frames),
        "tf.data, float32 cache": partial(tf_data, frames, "float32 cache"),
        BEST_CACHED: partial(tf_data, frames, "uint8 cache", repeats),
        CACHED: partial(headrace, frames, repeats, cached=True),
        ON_DISK: partial(headrace, frames, repeats, cached=True, path=cache_folder),
    }
