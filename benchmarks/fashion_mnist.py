"""Fashion-MNIST as arrays and as TFRecords: shuffled, scaled to float32, in batches of 64."""

import gzip
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from harness import Contender

FOLDER = Path("/usr/share/datasets/fashion-mnist")
BATCH, SHARDS = 64, 4


def load_arrays(folder: Path) -> tuple[Any, Any]:
    def read(name: str, header: int) -> Any:
        return np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=header).copy()

    images = read("train-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28, 1)
    return images, read("train-labels-idx1-ubyte.gz", 8).astype(np.int64)


def write_examples(path: Path | str, samples: Iterable[tuple[bytes, int]]) -> None:
    """Images and labels, with TensorFlow's own writer."""
    import tensorflow as tf

    with tf.io.TFRecordWriter(str(path)) as writer:
        for image, label in samples:
            example = tf.train.Example()
            example.features.feature["image"].bytes_list.value.append(image)
            example.features.feature["label"].int64_list.value.append(label)
            writer.write(example.SerializeToString())


def write_tfrecords(folder: Path, destination: Path, count: int | None = None) -> list[str]:
    images, labels = (array[:count] for array in load_arrays(folder))
    paths = [str(destination / f"train-{count}-{shard}.tfrecord") for shard in range(SHARDS)]
    for shard, path in enumerate(paths):
        write_examples(path, zip(map(bytes, images[shard::SHARDS]), labels[shard::SHARDS], strict=True))
    return paths


def headrace_arrays(folder: Path) -> Any:
    import headrace as hr
    import headrace.transforms as T

    images, labels = load_arrays(folder)
    dataset = hr.from_arrays({"image": images, "label": labels}).shuffle().transform("image", T.Normalize())
    return dataset.batch(BATCH).to_torch(("image", "label"))


def decoded_records(paths: list[str]) -> Any:
    import headrace as hr
    import headrace.transforms as T

    return hr.read_tfrecord(paths).shuffle().transform("image", T.DecodeRaw("uint8", (28, 28, 1)), T.Normalize())


def headrace_tfrecords(paths: list[str]) -> Any:
    return decoded_records(paths).batch(BATCH).to_torch(("image", "label"))


def tf_data_arrays(folder: Path, gathers: bool, rows: int = BATCH) -> Any:
    import tensorflow as tf

    from headrace._cli.bench.loaders.tf_data import batched_then_mapped

    images, labels = map(tf.constant, load_arrays(folder))

    def scale(batch: Any, batch_labels: Any) -> Any:
        return tf.cast(batch, tf.float32) / 255, batch_labels

    def gather(indices: Any) -> Any:
        return scale(tf.gather(images, indices), tf.gather(labels, indices))

    source = tf.data.Dataset.range(len(labels)) if gathers else tf.data.Dataset.from_tensor_slices((images, labels))
    batches = batched_then_mapped(source.shuffle(len(labels)), gather if gathers else scale, rows)
    return batches if rows == BATCH else batches.rebatch(BATCH)


def tf_parse(records: Any) -> Any:
    import tensorflow as tf

    features = {"image": tf.io.FixedLenFeature((), tf.string), "label": tf.io.FixedLenFeature((), tf.int64)}
    parsed = tf.io.parse_example(records, features)
    images = tf.reshape(tf.io.decode_raw(parsed["image"], tf.uint8), (-1, 28, 28, 1))
    return tf.cast(images, tf.float32) / 255, parsed["label"]


def tf_data_tfrecords(paths: list[str], buffer: int) -> Any:
    import tensorflow as tf

    from headrace._cli.bench.loaders.tf_data import batched_then_mapped

    records = tf.data.TFRecordDataset(paths, num_parallel_reads=tf.data.AUTOTUNE if buffer < 60_000 else None)
    return batched_then_mapped(records.shuffle(buffer), tf_parse, BATCH)


class Scaled:
    """Converts a DataLoader's batches whole, which is cheaper than converting each sample."""

    def __init__(self, loader: Any) -> None:
        self.loader = loader

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return ((images.float().div_(255), labels) for images, labels in self.loader)


def data_loader(folder: Path, workers: int = 0, indexes_batches: bool = False) -> Any:
    import torch
    from torch.utils import data

    dataset = data.TensorDataset(*map(torch.from_numpy, load_arrays(folder)))
    if indexes_batches:
        sampler = data.BatchSampler(data.RandomSampler(dataset), BATCH, drop_last=False)
        return Scaled(data.DataLoader(dataset, sampler=sampler, batch_size=None))
    return Scaled(data.DataLoader(dataset, BATCH, shuffle=True, num_workers=workers, persistent_workers=workers > 0))


def array_contenders(folder: Path, cores: int) -> dict[str, Contender]:
    return {
        "Headrace": partial(headrace_arrays, folder),
        "DataLoader, no workers": partial(data_loader, folder),
        f"DataLoader, {cores} workers": partial(data_loader, folder, workers=cores),
        "DataLoader, indexed a batch at a time": partial(data_loader, folder, indexes_batches=True),
        "tf.data, `from_tensor_slices`": partial(tf_data_arrays, folder, gathers=False),
        "tf.data, shuffled indices and `gather`": partial(tf_data_arrays, folder, gathers=True),
        "tf.data, `gather` of 1,024, then `rebatch`": partial(tf_data_arrays, folder, gathers=True, rows=1024),
    }


def tfrecord_contenders(paths: list[str]) -> dict[str, Contender]:
    return {
        "Headrace": partial(headrace_tfrecords, paths),
        "tf.data, full shuffle buffer": partial(tf_data_tfrecords, paths, 60_000),
        "tf.data, buffer of 10,000, parallel reads": partial(tf_data_tfrecords, paths, 10_000),
    }
