"""Photos from a cache of decoded pixels, and photos with the augmentations of a modern ImageNet recipe."""

from functools import partial
from pathlib import Path
from typing import Any

import photos
from harness import Contender
from photos import BATCH, SIZE, listing

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def headrace_cached(folder: Path, path: Path | None) -> Any:
    """Each pass over a small folder is stored apart, so that the pixels do not fit the CPU's own cache."""
    import headrace as hr
    import headrace.transforms as T

    copies = hr.concat([hr.read_images(folder)] * listing(folder)[2])
    decoded = copies.transform("image", T.DecodeImage()).cache(path).shuffle()
    crops = decoded.transform("image", T.RandomResizedCrop(SIZE), T.RandomHorizontalFlip())
    return crops.batch(BATCH).to_torch(("image", "label"))


def cached_contenders(folder: Path, cache_folder: Path) -> dict[str, Contender]:
    return {
        "Headrace, `cache()`": partial(headrace_cached, folder, None),
        "Headrace, `cache(path)`": partial(headrace_cached, folder, cache_folder),
        "tf.data from JPEG, `decode_and_crop_jpeg`": partial(photos.tf_data, folder),
    }


def headrace_augmented(folder: Path) -> Any:
    import headrace as hr
    import headrace.transforms as T

    crop = T.DecodeImage(), T.RandomResizedCrop(SIZE), T.RandomHorizontalFlip()
    augment = T.RandAugment(), T.Normalize(MEAN, STD), T.ChannelsFirst(), T.RandomErasing()
    images = hr.read_images(folder).repeat(listing(folder)[2]).shuffle().transform("image", *crop, *augment)
    return images.batch(BATCH).to_torch(("image", "label"))


def data_loader_augmented(folder: Path, workers: int, on_tensors: bool) -> Any:
    """torchvision's guide advises uint8 tensors; its reference scripts default to Pillow."""
    import torch
    from torchvision import datasets, io
    from torchvision.transforms import v2

    steps = [v2.RandomResizedCrop(SIZE), v2.RandomHorizontalFlip(), v2.RandAugment()]
    steps += [] if on_tensors else [v2.PILToTensor()]
    steps += [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD, inplace=True)]
    recipe = v2.Compose([*steps, v2.RandomErasing(inplace=True)])
    loader = partial(io.decode_image, mode="RGB") if on_tensors else datasets.folder.pil_loader
    images = torch.utils.data.ConcatDataset([datasets.ImageFolder(folder, recipe, loader=loader)] * listing(folder)[2])
    return torch.utils.data.DataLoader(images, BATCH, shuffle=True, num_workers=workers, persistent_workers=True)


def augmented_contenders(folder: Path, cores: int) -> dict[str, Contender]:
    return {
        "Headrace": partial(headrace_augmented, folder),
        f"DataLoader, torchvision on tensors, {cores} workers": partial(data_loader_augmented, folder, cores, True),
        f"DataLoader, torchvision on Pillow, {cores} workers": partial(data_loader_augmented, folder, cores, False),
    }
