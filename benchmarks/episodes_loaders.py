"""Loaders of 5-way, 5-shot, 10-query episodes, decoded as in Meta-Dataset: float32 in [-1, 1], 84 pixels square.

Each yields an episode's support images and labels, then its query images and labels.
"""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

WAYS, SHOTS, QUERIES, SIZE = 5, 5, 10, 84
# The original's settings, each for one class.
SHUFFLE_BUFFER, READ_BUFFER_BYTES, PREFETCH = 1000, 2**20, 64
COLUMNS = ("support_image", "support_label", "query_image", "query_label")


class Halves:
    def __init__(self, episodes: Iterable[Any]) -> None:
        self._episodes = episodes

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        for episode in self._episodes:
            yield episode[0], episode[1]
            yield episode[2], episode[3]


def headrace(folder: Path, count: int, draft: bool = True, cached: bool = False) -> Halves:
    import headrace as hr
    import headrace.transforms as T

    resize = T.Resize((SIZE, SIZE), antialias=False, align_corners=True)
    images = hr.read_meta_dataset(folder, "train").transform("image", T.DecodeImage(draft=draft), resize)
    images = (images.cache() if cached else images).transform("image", T.Normalize(0.5, 0.5))
    return Halves(images.episodes(count, WAYS, SHOTS, QUERIES).to_numpy(COLUMNS))


def tf_data(
    folder: Path, count: int, ratio: bool = False, prefetch: bool = False, reopen: bool = False, lean: bool = False
) -> Halves:
    """Unlike the original it decodes in parallel, parses an episode at once and pads nothing.

    Args:
        ratio: Whether to decode at the smallest scale that is still large enough, as `draft=True` does.
        prefetch: Whether each class has the original's queue, and so a thread.
        reopen: Whether to read a class's whole file for each episode, instead of keeping a reader for it.
        lean: Whether to do without graph rewrites and autotuning, which are costly with thousands of readers.
    """
    import tensorflow as tf

    sizes = list(json.loads((folder / "dataset_spec.json").read_text())["images_per_class"].values())
    paths = [str(folder / f"{label}.tfrecords") for label in range(len(sizes))]

    def draws(path: Any, size: int) -> Any:
        """As in the original, the rest of a pass is dropped, so that no episode has an image twice."""
        records = tf.data.TFRecordDataset(path, buffer_size=READ_BUFFER_BYTES)
        records = records.prefetch(PREFETCH) if prefetch else records
        return records.shuffle(min(size, SHUFFLE_BUFFER)).batch(SHOTS + QUERIES, drop_remainder=True)

    def parse(records: Any) -> Any:
        in_order = tf.concat([tf.reshape(records[:, :SHOTS], [-1]), tf.reshape(records[:, SHOTS:], [-1])], 0)
        return tf.io.parse_example(in_order, {"image": tf.io.FixedLenFeature([], tf.string)})["image"]

    def load(file: Any) -> Any:
        image = reduced(tf, file) if ratio else tf.io.decode_jpeg(file, channels=3)
        image = tf.raw_ops.ResizeBilinear(images=image[None], size=(SIZE, SIZE), align_corners=True)[0]
        return image * (2 / 255) - 1

    def divide(images: Any) -> Any:
        ways, support = tf.range(WAYS, dtype=tf.int64), WAYS * SHOTS
        return images[:support], tf.repeat(ways, SHOTS), images[support:], tf.repeat(ways, QUERIES)

    everyone = tf.range(len(paths), dtype=tf.int64)
    chosen = tf.data.Dataset.range(count).map(lambda _: tf.random.shuffle(everyone)[:WAYS]).unbatch()
    if reopen:
        names = tf.constant(paths)
        drawn = chosen.flat_map(lambda label: draws(names[label], max(sizes)).take(1))
    else:
        readers = [draws(path, size).repeat() for path, size in zip(paths, sizes, strict=True)]
        drawn = tf.data.Dataset.choose_from_datasets(readers, chosen)
    files = drawn.batch(WAYS, drop_remainder=True).map(parse).prefetch(2).unbatch()
    images = files.map(load, num_parallel_calls=tf.data.AUTOTUNE)
    episodes = images.batch(WAYS * (SHOTS + QUERIES), drop_remainder=True).map(divide)
    if not lean:
        return Halves(episodes.prefetch(tf.data.AUTOTUNE))
    options = tf.data.Options()
    options.experimental_optimization.apply_default_optimizations = options.autotune.enabled = False
    return Halves(episodes.prefetch(2).with_options(options))


def reduced(tf: Any, file: Any) -> Any:
    """`ratio` must be a constant, so there is a branch for each."""
    shorter = tf.reduce_min(tf.io.extract_jpeg_shape(file)[:2])
    halvings = tf.reduce_sum(tf.cast(shorter >= tf.constant([2 * SIZE, 4 * SIZE, 8 * SIZE]), tf.int32))
    return tf.switch_case(halvings, [lambda r=r: tf.io.decode_jpeg(file, channels=3, ratio=r) for r in (1, 2, 4, 8)])
