"""Prints a digest of the batches of each of many pipelines, so that two builds of the core can be compared bit by bit.

Usage: python scripts/digests.py FOLDER
The first run writes the photos into FOLDER. Later runs read those, since another Pillow may encode them differently.
It needs no framework, and so also covers the ops whose tests compare with torchvision.
"""

import hashlib
import sys
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import headrace as hr
import headrace.transforms as T

_PHOTOS = {
    "420.jpg": ("RGB", {"subsampling": "4:2:0"}),
    "422.jpg": ("RGB", {"subsampling": "4:2:2"}),
    "444.jpg": ("RGB", {"subsampling": "4:4:4", "quality": 97}),
    "progressive.jpg": ("RGB", {"progressive": True}),
    "grey.jpg": ("L", {}),
    "colour.png": ("RGB", {}),
    "grey.png": ("L", {}),
    "palette.png": ("P", {}),
}
# Each photo is drawn for this often, so that the random ops make each of their choices.
_REPEATS = 8


def write_photos(folder: Path) -> None:
    rng = np.random.default_rng(0)
    for number, (name, (mode, options)) in enumerate(_PHOTOS.items()):
        height, width = 67 + 9 * number, 131 - 7 * number
        shapes = Image.fromarray(rng.integers(0, 200, (5, 6, 3), np.uint8)).resize((width, height))
        pixels = np.asarray(shapes) // 5 * 4 + rng.integers(0, 52, (height, width, 3), np.uint8)
        path = folder / f"class-{number % 2}" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).convert(mode).save(path, **options)


def recipes() -> list[list[Any]]:
    """The ops that follow decoding."""
    crop = T.CenterCrop((45, 59))
    floats = T.ToDtype("float32", scale=True)
    normalize = T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    on_bytes_or_floats = [
        T.RandomHorizontalFlip(),
        T.RandomCrop(40, 6, padding_mode="reflect"),
        T.LetterBox(50),
        T.ColorJitter(0.4, 0.4, 0.4, 0.1),
        T.Grayscale(3),
        T.GaussianBlur(7),
        T.GaussianNoise(),
        T.RandomErasing(value="random"),
    ]
    for interpolation in ("nearest", "bilinear", "bicubic"):
        on_bytes_or_floats.append(T.RandomResizedCrop(37, interpolation=interpolation))
        on_bytes_or_floats.append(T.Resize((71, 33), interpolation, antialias=False))
        on_bytes_or_floats.append(T.RandomAffine(40, (0.2, 0.2), (0.7, 1.3), 15, interpolation))
    on_bytes = [
        T.RandomSolarize(128),
        T.RandAugment(3),
        T.TrivialAugmentWide(interpolation="bilinear"),
        T.TimmRandAugment("rand-m9-n3-mstd0.5-inc1"),
    ]
    found = [[crop, op] for op in on_bytes_or_floats + on_bytes]
    found += [[crop, floats, op] for op in on_bytes_or_floats]
    for dtype in ("float32", "float16", "bfloat16"):
        found.append([T.RandomResizedCrop(48), normalize, T.ChannelsFirst(), T.ToDtype(dtype)])
    return found


def digest(batches: hr.Dataset) -> str:
    hashed = hashlib.sha256()
    with batches.to_numpy(("image", "label"), seed=0, rank=0, world_size=1) as loader:
        for images, labels in loader:
            hashed.update(images.tobytes() + labels.tobytes())
    return hashed.hexdigest()[:16]


def main(folder: Path) -> None:
    if not folder.exists():
        write_photos(folder)
    photos = hr.read_images(folder).shuffle(seed=0).repeat(_REPEATS)
    for ops in recipes():
        print(digest(photos.transform("image", T.DecodeImage(), *ops).batch(16)), *ops)
    drafts = T.DecodeImage(draft=True), T.Resize((20, 20))
    print(digest(photos.transform("image", *drafts).batch(16)), *drafts)
    batches = photos.transform("image", T.DecodeImage(), T.CenterCrop(40), T.Normalize()).batch(16)
    for mix in (T.MixUp(num_classes=2), T.CutMix(num_classes=2)):
        print(digest(batches.transform(["image", "label"], mix)), mix)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
