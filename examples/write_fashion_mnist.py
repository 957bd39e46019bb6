"""Writes Fashion-MNIST as TFRecords, as a stand-in for the shards that you already have.

python examples/write_fashion_mnist.py records

TensorFlow writes the files if it is installed, and Headrace does otherwise.
"""

import argparse
import importlib.util
import tempfile
from pathlib import Path

import headrace as hr


def write_with_tensorflow(samples: hr.Dataset, path: Path) -> None:
    import tensorflow as tf

    with tf.io.TFRecordWriter(str(path)) as writer:
        for sample in samples:
            example = tf.train.Example()
            example.features.feature["image"].bytes_list.value.append(sample["image"].tobytes())
            example.features.feature["label"].int64_list.value.append(sample["label"])
            writer.write(example.SerializeToString())


def write_with_headrace(samples: hr.Dataset, path: Path) -> None:
    """Keeps only the shard. With the `headrace.index` beside it, the images would need no `DecodeRaw`."""
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        samples.write_tfrecord(folder)
        (shard,) = Path(folder).glob("*.tfrecord")
        shard.replace(path)


def write(source: Path, folder: Path) -> None:
    write_shard = write_with_tensorflow if importlib.util.find_spec("tensorflow") else write_with_headrace
    folder.mkdir(parents=True, exist_ok=True)
    for split, prefix, shards in (("train", "train", 4), ("test", "t10k", 1)):
        files = {"image": f"{prefix}-images-idx3-ubyte.gz", "label": f"{prefix}-labels-idx1-ubyte.gz"}
        samples = hr.read_idx({column: source / name for column, name in files.items()})
        for shard in range(shards):
            write_shard(samples.subset(range(shard, len(samples), shards)), folder / f"{split}-{shard}.tfrecord")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--source", type=Path, default="/usr/share/datasets/fashion-mnist", help="the IDX files")
    write(**vars(parser.parse_args()))
