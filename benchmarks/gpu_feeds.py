"""Endless batches of photos on a CUDA device: a random resized crop to 224, a flip, normalised, channels last."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from photos import SIZE, listing

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CLASSES = 1000


def headrace(folder: Path, batch: int, is_augmented: bool = False, **options: Any) -> Any:
    import torch

    import headrace as hr
    import headrace.transforms as T

    ops = [T.DecodeImage(), T.RandomResizedCrop(SIZE), T.RandomHorizontalFlip()]
    values = [T.Normalize(MEAN, STD), T.ChannelsFirst()]
    ops += [T.RandAugment(), *values, T.RandomErasing(0.25)] if is_augmented else values
    batches = hr.read_images(folder).shuffle().repeat().transform("image", *ops, T.ToDtype("bfloat16")).batch(batch)
    if is_augmented:
        batches = batches.transform(["image", "label"], T.MixUp(alpha=0.2, num_classes=CLASSES))
    return batches.to_torch(("image", "label"), device="cuda", memory_format=torch.channels_last, **options)


def dali_pipeline(folder: Path, batch: int, threads: int, hardware_share: float) -> Any:
    """With the settings of NVIDIA's own ResNet-50 example. It gives float16, since it has no bfloat16."""
    from nvidia.dali import fn, pipeline_def, types

    paths, labels, _ = listing(folder)
    repeats = -(-64 * batch // len(paths))  # So that its reader seldom reaches the end of an epoch.

    @pipeline_def(batch_size=batch, num_threads=threads, device_id=0, prefetch_queue_depth=3, exec_dynamic=True)
    def recipe() -> Any:
        files, label = fn.readers.file(files=paths * repeats, labels=labels * repeats, shuffle_after_epoch=True)
        images = fn.decoders.image_random_crop(
            files,
            device="mixed",
            hw_decoder_load=hardware_share,
            preallocate_width_hint=5980,
            preallocate_height_hint=6430,
            random_area=(0.08, 1.0),
            random_aspect_ratio=(3 / 4, 4 / 3),
        )
        images = fn.crop_mirror_normalize(
            fn.resize(images, resize_x=SIZE, resize_y=SIZE, antialias=True),
            dtype=types.FLOAT16,
            output_layout="HWC",
            mean=[255 * mean for mean in MEAN],
            std=[255 * std for std in STD],
            mirror=fn.random.coin_flip(),
        )
        return images, fn.cast(label, dtype=types.INT64).gpu()

    return recipe()


def dali(folder: Path, batch: int, threads: int, hardware_share: float) -> Iterator[Any]:
    from nvidia.dali.plugin.pytorch import DALIGenericIterator

    for (columns,) in DALIGenericIterator(dali_pipeline(folder, batch, threads, hardware_share), ["image", "label"]):
        yield columns["image"].permute(0, 3, 1, 2), columns["label"].flatten()
