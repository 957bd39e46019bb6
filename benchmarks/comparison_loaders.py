"""The loaders of the published comparison. Each function gives batches of (images, labels) without end.

It takes the folder of its data, and an empty one for any copy in a format of its own.
"""

import itertools
import math
import os
import random
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import photos
from fashion_mnist import decoded_records, tf_parse
from photos import BATCH, SIZE

Photo = tuple[str, int]
_LONG_EPOCH = 100_000


def headrace_records(folder: Path, scratch: Path) -> Any:
    return decoded_records(_shards(folder)).repeat().batch(BATCH).to_torch(("image", "label"))


def tf_data_records(folder: Path, scratch: Path, buffer: int, readers: int | None = None, parsed: int = BATCH) -> Any:
    import tensorflow as tf

    from headrace._cli.bench.loaders.tf_data import batched_then_mapped

    # Repeating first keeps the buffer full, where it would otherwise be drained and refilled in each epoch.
    records = tf.data.TFRecordDataset(_shards(folder), num_parallel_reads=readers).repeat().shuffle(buffer)
    batches = batched_then_mapped(records, tf_parse, parsed)
    return batches if parsed == BATCH else batches.rebatch(BATCH)


def headrace(folder: Path, scratch: Path, is_tiled: bool = False) -> Any:
    import headrace as hr
    from headrace._cli.bench.loaders.ours import random_crops

    if is_tiled:
        command = [sys.executable, "-m", "headrace", "convert", folder, scratch, "--tile-jpeg"]
        subprocess.run([*command, "--columns", "image,label"], check=True)
    source = hr.read_tfrecord(f"{scratch}/*.tfrecord*") if is_tiled else hr.read_images(folder)
    return random_crops(source.shuffle().repeat(), "image", SIZE).batch(BATCH).to_torch(("image", "label"))


def headrace_cached(folder: Path, scratch: Path) -> Any:
    import headrace as hr
    import headrace.transforms as T

    decoded = hr.read_images(folder).transform("image", T.DecodeImage()).cache(scratch)
    crops = decoded.shuffle().repeat().transform("image", T.RandomResizedCrop(SIZE), T.RandomHorizontalFlip())
    return crops.batch(BATCH).to_torch(("image", "label"))


def tf_data(folder: Path, scratch: Path, **options: Any) -> Any:
    return photos.tf_data(folder, is_endless=True, **options)


def dali(folder: Path, scratch: Path, threads: int, is_fused: bool = True, is_rough: bool = True) -> Iterator[Any]:
    from nvidia.dali import fn, pipeline_def

    paths, labels, _ = photos.listing(folder)
    crop = {"random_area": (0.08, 1.0), "random_aspect_ratio": (3 / 4, 4 / 3)}

    @pipeline_def(batch_size=BATCH, num_threads=threads, device_id=None)
    def recipe() -> Any:
        files, label = fn.readers.file(files=paths, labels=labels, shuffle_after_epoch=True)
        mirror = fn.random.coin_flip()
        if not is_fused:
            images = fn.decoders.image(files, use_fast_idct=is_rough)
            images = fn.random_resized_crop(images, size=SIZE, antialias=not is_rough, **crop)
            return fn.flip(images, horizontal=mirror), label
        images = fn.decoders.image_random_crop(files, use_fast_idct=is_rough, **crop)
        # A negative size flips, which saves a pass.
        return fn.resize(images, resize_x=SIZE * (1.0 - 2.0 * mirror), resize_y=SIZE, antialias=not is_rough), label

    pipeline = recipe()
    pipeline.build()
    while True:
        yield tuple(np.asarray(column.as_tensor()) for column in pipeline.run())


def spdl(folder: Path, scratch: Path, threads: int, scaler: str | None = None, is_batched: bool = True) -> Any:
    """With its own decoder, FFmpeg, if given the name of a scaler. Otherwise with OpenCV."""
    from spdl import io
    from spdl.pipeline import PipelineBuilder

    def with_ffmpeg(photo: Photo) -> Any:
        packets = io.demux_image(photo[0])
        top, left, height, width = _random_box(packets.codec.height, packets.codec.width)
        steps = [f"crop={width}:{height}:{left}:{top}", *["hflip"] * random.getrandbits(1)]
        steps += [f"scale={SIZE}:{SIZE}:flags={scaler}", "format=rgb24"]
        return io.decode_packets(packets, filter_desc=",".join(steps)), photo[1]

    def stack(samples: list[Any]) -> Any:
        images, labels = zip(*samples, strict=True)
        return io.to_numpy(io.convert_frames(images)) if scaler else np.stack(images), np.array(labels)

    load, listed = with_ffmpeg if scaler else _with_opencv, _listed(folder)
    source = itertools.chain.from_iterable(random.sample(listed, len(listed)) for _ in itertools.count())
    builder = PipelineBuilder().add_source(source)
    if is_batched:
        builder.aggregate(BATCH).pipe(lambda batch: stack([*map(load, batch)]), concurrency=threads)
    else:
        builder.pipe(load, concurrency=threads).aggregate(BATCH).pipe(stack)
    pipeline = builder.add_sink(3).build(num_threads=threads)
    with pipeline.auto_stop():
        yield from pipeline


def grain(
    folder: Path, scratch: Path, decoder: str = "OpenCV", threads: int = 0, workers: int = 0, is_batched: bool = True
) -> Any:
    import grain
    from absl import flags

    flags.FLAGS.mark_as_parsed()  # Its workers read flags, which only absl's own main would parse.
    samples = grain.MapDataset.source(_listed(folder)).shuffle(seed=0).repeat().map(_DECODERS[decoder])
    if is_batched:
        batches = samples.batch(BATCH).to_iter_dataset(grain.ReadOptions(threads, 2 * threads))
    else:
        batches = samples.to_iter_dataset(grain.ReadOptions(threads, 2 * BATCH)).batch(BATCH)
    return batches.mp_prefetch(grain.MultiprocessingOptions(workers, per_worker_buffer_size=2)) if workers else batches


def ffcv(folder: Path, scratch: Path, threads: int, mode: str = "jpg") -> Iterator[Any]:
    os.environ["NUMBA_NUM_THREADS"] = str(threads)
    from ffcv import fields, transforms
    from ffcv.fields import decoders
    from ffcv.loader import Loader, OrderOption
    from ffcv.writer import DatasetWriter
    from torchvision.datasets import ImageFolder

    path, images = str(scratch / "photos.beton"), ImageFolder(folder)
    columns = {"image": fields.RGBImageField(mode, jpeg_quality=90), "label": fields.IntField()}
    DatasetWriter(path, columns, page_size=2**26, num_workers=1).from_indexed_dataset(images)
    crops = [decoders.RandomResizedCropRGBImageDecoder((SIZE, SIZE)), transforms.RandomHorizontalFlip()]
    pipelines = {"image": crops, "label": [decoders.IntDecoder()]}
    # It allocates its buffers anew for each epoch.
    indices = np.arange(_LONG_EPOCH, dtype=np.uint64) % len(images)
    loader = Loader(path, BATCH, threads, os_cache=True, order=OrderOption.RANDOM, indices=indices, pipelines=pipelines)
    while True:
        yield from loader


def data_loader(folder: Path, scratch: Path, workers: int, decoder: str = "OpenCV") -> Any:
    from torch.utils import data

    dataset = _Decoded(_listed(folder), decoder)
    sampler = data.RandomSampler(dataset, num_samples=sys.maxsize)
    return data.DataLoader(dataset, BATCH, sampler=sampler, num_workers=workers)


class _Decoded:
    def __init__(self, listed: list[Photo], decoder: str) -> None:
        self._listed, self._load = listed, _DECODERS[decoder]

    def __len__(self) -> int:
        return len(self._listed)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self._load(self._listed[index])


def _shards(folder: Path) -> list[str]:
    return sorted(map(str, folder.glob("*.tfrecord")))


def _listed(folder: Path) -> list[Photo]:
    paths, labels, _ = photos.listing(folder)
    return list(zip(paths, labels, strict=True))


def _random_box(height: int, width: int) -> tuple[int, int, int, int]:
    """Top, left, height and width, distributed as in torchvision, whose own function spends its time on tensors."""
    for _ in range(10):
        area, ratio = height * width * random.uniform(0.08, 1), (4 / 3) ** random.uniform(-1, 1)
        rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if 0 < rows <= height and 0 < columns <= width:
            return random.randint(0, height - rows), random.randint(0, width - columns), rows, columns
    rows, columns = min(height, width * 4 // 3), min(width, height * 4 // 3)
    return (height - rows) // 2, (width - columns) // 2, rows, columns


def _with_opencv(photo: Photo) -> tuple[Any, int]:
    import cv2

    cv2.setNumThreads(0)
    image = cv2.imdecode(np.fromfile(photo[0], np.uint8), cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)
    top, left, height, width = _random_box(*image.shape[:2])
    image = cv2.resize(image[top : top + height, left : left + width], (SIZE, SIZE))
    return cv2.flip(image, 1) if random.getrandbits(1) else image, photo[1]


def _with_pillow(photo: Photo) -> tuple[Any, int]:
    from PIL import Image, ImageOps

    image = Image.open(photo[0])
    top, left, height, width = _random_box(image.height, image.width)
    image = image if image.mode == "RGB" else image.convert("RGB")
    image = image.resize((SIZE, SIZE), Image.Resampling.BILINEAR, (left, top, left + width, top + height))
    return np.array(ImageOps.mirror(image) if random.getrandbits(1) else image), photo[1]


def _with_torchvision(photo: Photo) -> tuple[Any, int]:
    from torchvision import io
    from torchvision.transforms.v2 import functional

    image = io.decode_image(photo[0], "RGB")
    image = functional.resized_crop(image, *_random_box(*image.shape[1:]), (SIZE, SIZE))
    return functional.horizontal_flip(image) if random.getrandbits(1) else image, photo[1]


_DECODERS = {"OpenCV": _with_opencv, "Pillow": _with_pillow, "torchvision": _with_torchvision}
