"""tf.data, as its performance guide and TensorFlow's ImageNet recipe advise."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import tensorflow as tf

from headrace._cli.bench.work import Work
from headrace._core.schema import is_fixed, is_numeric
from headrace._sources.tfrecord.index import HEADER_BYTES, is_header

_Step = Callable[..., Any]
_STORED_TYPES = {"bytes_list": tf.string, "int64_list": tf.int64, "float_list": tf.float32}


def batches(work: Work, source: str, batches_at_once: int = 1, **options: Any) -> Iterable[Any]:
    items, step = _SOURCES[source](work, **options)
    if not work.images:
        mapped = batched_then_mapped(items, step, batches_at_once * work.batch_size)
        return mapped.rebatch(work.batch_size) if batches_at_once > 1 else mapped

    def load(item: Any) -> Any:
        sample = step(item)
        return sample | {name: _image(sample[name], work) for name in work.images}

    return mapped_then_batched(items, load, work.batch_size, is_ordered=work.is_check)


def batched_then_mapped(source: Any, step: _Step, batch_size: int) -> Any:
    return source.batch(batch_size).map(step, num_parallel_calls=tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)


def mapped_then_batched(
    source: Any, step: _Step, batch_size: int, is_ordered: bool = False, calls: int | None = None
) -> Any:
    samples = source.map(step, num_parallel_calls=calls or tf.data.AUTOTUNE, deterministic=is_ordered)
    return samples.batch(batch_size).prefetch(tf.data.AUTOTUNE)


def random_box(shape: Any) -> Any:
    """TensorFlow's own sampler, in one op."""
    corner, size, _ = tf.image.sample_distorted_bounding_box(
        shape,
        tf.zeros((1, 0, 4)),
        min_object_covered=0,
        aspect_ratio_range=(3 / 4, 4 / 3),
        area_range=(0.08, 1.0),
        max_attempts=10,
        use_image_if_no_bounding_boxes=True,
    )
    return tf.concat([corner[:2], size[:2]], 0)


def cropped_jpeg(file: Any, box: Any = None, is_exact: bool = False) -> Any:
    box = random_box(tf.io.extract_jpeg_shape(file)) if box is None else box
    return tf.io.decode_and_crop_jpeg(file, box, channels=3, dct_method="INTEGER_ACCURATE" if is_exact else "")


def resized(image: Any, size: int, antialias: bool = False) -> Any:
    return tf.cast(tf.image.resize(image, (size, size), antialias=antialias), tf.uint8)


def _image(file: Any, work: Work) -> Any:
    def whole() -> Any:
        return tf.ensure_shape(tf.io.decode_image(file, channels=3, expand_animations=False), (None, None, 3))

    def cropped_after_decoding() -> Any:
        image = whole()
        top, left, height, width = tf.unstack(random_box(tf.shape(image)), 4)
        return image[top : top + height, left : left + width]

    if work.is_check:
        return resized(whole(), work.image_size)
    crop = tf.cond(tf.io.is_jpeg(file), lambda: cropped_jpeg(file), cropped_after_decoding)
    return tf.image.random_flip_left_right(resized(crop, work.image_size))


def _read_images(sample: Any) -> Any:
    return {name: tf.io.read_file(value) if name == "image" else value for name, value in sample.items()}


def _shuffled(source: Any, work: Work, buffer: int | None) -> Any:
    return source if work.is_check else source.shuffle(buffer).repeat()


def _from_records(work: Work, reads_in_parallel: bool = False) -> tuple[Any, _Step]:
    return _records(work, reads_in_parallel), _parser(work)


def _from_files(work: Work) -> tuple[Any, _Step]:
    return _shuffled(tf.data.Dataset.from_tensor_slices(work.listing), work, work.samples), _read_images


def _from_tensors(work: Work) -> tuple[Any, _Step]:
    from headrace._cli.bench.loaders.ours import arrays

    tensors = {name: tf.constant(array) for name, array in arrays(work).items()}

    def gather(indices: Any) -> Any:
        return {name: tf.gather(tensor, indices) for name, tensor in tensors.items()}

    return _shuffled(tf.data.Dataset.range(work.samples), work, work.samples), gather


# Each gives a dataset of items, and the step that makes columns of them.
_SOURCES: dict[str, Callable[..., tuple[Any, _Step]]] = {
    "records": _from_records,
    "files": _from_files,
    "tensors": _from_tensors,
}


def _compression(work: Work) -> str:
    """As TensorFlow names it."""
    with open(work.paths[0], "rb") as file:
        head = file.read(HEADER_BYTES)
    if is_header(head):
        return ""
    return "GZIP" if head.startswith(b"\x1f\x8b") else "ZLIB"


def _records(work: Work, reads_in_parallel: bool) -> Any:
    paths = tf.data.Dataset.from_tensor_slices(work.paths)
    if work.is_check:
        return tf.data.TFRecordDataset(paths, _compression(work))
    readers = tf.data.AUTOTUNE if reads_in_parallel else None
    records = tf.data.TFRecordDataset(paths.shuffle(len(work.paths)), _compression(work), num_parallel_reads=readers)
    # Or it would spend its time opening files.
    return _shuffled(records.cache() if work.is_tiny else records, work, work.buffer)


def _parser(work: Work) -> _Step:
    """For one record or a batch. The first record shows how each column is stored."""
    first = next(iter(tf.data.TFRecordDataset(work.paths, _compression(work)))).numpy()
    stored = tf.train.Example.FromString(first).features.feature
    features, packed = {}, {}
    for name, feature in work.columns.items():
        if name not in stored and is_fixed(feature):
            raise ValueError(f"the first record has no plain feature {name!r} for parse_example")
        usual = "bytes" if not is_numeric(feature) else "float" if feature.dtype.kind == "f" else "int64"
        dtype = _STORED_TYPES[stored[name].WhichOneof("kind") or f"{usual}_list"]
        if is_numeric(feature) and dtype == tf.string:
            size = math.prod(n or 0 for n in feature.shape or ()) * feature.dtype.itemsize
            if len(stored[name].bytes_list.value[0]) != size:
                raise ValueError(f"{name!r} holds serialized tensors, which it cannot parse a batch at a time")
            features[name], packed[name] = tf.io.FixedLenFeature((), dtype), feature
        else:
            features[name] = (
                tf.io.FixedLenFeature(feature.shape, dtype) if is_fixed(feature) else tf.io.RaggedFeature(dtype)
            )

    def parse(records: Any) -> Any:
        parsed = (tf.io.parse_example if records.shape.rank else tf.io.parse_single_example)(records, features)
        for name, feature in packed.items():
            batch_axes = (-1,) if records.shape.rank else ()
            shape = (*batch_axes, *(feature.shape or ()))
            parsed[name] = tf.reshape(tf.io.decode_raw(parsed[name], feature.dtype), shape)
        return parsed

    return parse
