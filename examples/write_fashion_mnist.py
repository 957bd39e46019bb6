"""Writes Fashion-MNIST as TFRecords with TensorFlow, as a stand-in for the shards that you already have."""

import argparse
from pathlib import Path

import tensorflow as tf

import headrace as hr


def write(source: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for split, prefix, shards in (("train", "train", 4), ("test", "t10k", 1)):
        files = {"image": f"{prefix}-images-idx3-ubyte.gz", "label": f"{prefix}-labels-idx1-ubyte.gz"}
        samples = hr.read_idx({column: source / name for column, name in files.items()})
        for shard in range(shards):
            with tf.io.TFRecordWriter(str(folder / f"{split}-{shard}.tfrecord")) as writer:
                for sample in samples.subset(range(shard, len(samples), shards)):
                    example = tf.train.Example()
                    example.features.feature["image"].bytes_list.value.append(sample["image"].tobytes())
                    example.features.feature["label"].int64_list.value.append(sample["label"])
                    writer.write(example.SerializeToString())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--source", type=Path, default="/usr/share/datasets/fashion-mnist", help="the IDX files")
    write(**vars(parser.parse_args()))
