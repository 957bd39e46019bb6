"""Photos with a random resized crop to 224 and a flip, as uint8, in batches of 64."""

from functools import partial
from pathlib import Path
from typing import Any

from harness import Contender

BATCH, SIZE = 64, 224
# A small folder is gone through several times an epoch, so that starting an epoch is not what is measured.
SMALLEST_EPOCH = 1920


def listing(folder: Path) -> tuple[list[str], list[int], int]:
    import headrace as hr

    dataset = hr.read_images(folder)
    paths, labels = next(iter(dataset.batch(len(dataset)).to_numpy(("path", "label"))))
    return paths, labels.tolist(), -(-SMALLEST_EPOCH // len(paths))


def headrace(folder: Path) -> Any:
    import headrace as hr
    from headrace._cli.bench.loaders.ours import random_crops

    photos = random_crops(hr.read_images(folder).repeat(listing(folder)[2]).shuffle(), "image", SIZE)
    return photos.batch(BATCH).to_torch(("image", "label"))


def tf_data(
    folder: Path,
    same_crops: bool = False,
    same_pixels: bool = False,
    is_endless: bool = False,
    calls: int | None = None,
) -> Any:
    """By default TensorFlow draws smaller crops, uses the fast, less exact DCT, and does not antialias."""
    import tensorflow as tf

    from headrace._cli.bench.loaders.tf_data import cropped_jpeg, mapped_then_batched, resized

    def load(path: Any, label: Any, crop: Any = None) -> Any:
        image = cropped_jpeg(tf.io.read_file(path), crop, is_exact=same_pixels)
        return tf.image.random_flip_left_right(resized(image, SIZE, antialias=same_pixels)), label

    paths, labels, repeats = listing(folder)
    crops = [torchvision_crops(paths * repeats)] if same_crops else []
    files = tf.data.Dataset.from_tensor_slices((paths * repeats, labels * repeats, *crops))
    files = files.shuffle(len(paths) * repeats)
    return mapped_then_batched(files.repeat() if is_endless else files, load, BATCH, calls=calls)


def torchvision_crops(paths: list[str]) -> list[tuple[int, int, int, int]]:
    """Drawn beforehand, so they cost tf.data nothing."""
    import torch
    from PIL import Image
    from torchvision.transforms import RandomResizedCrop

    torch.manual_seed(0)
    shapes = (torch.empty(Image.open(path).size[::-1], device="meta") for path in paths)
    return [RandomResizedCrop.get_params(shape, (0.08, 1.0), (3 / 4, 4 / 3)) for shape in shapes]


def contenders(folder: Path) -> dict[str, Contender]:
    return {"Headrace": partial(headrace, folder), "tf.data, `decode_and_crop_jpeg`": partial(tf_data, folder)}
