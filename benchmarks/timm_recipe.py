"""timm's usual recipe, as in examples/timm_recipe.py, beside timm's own loader.

Each contender gives normalized float32 batches on the CPU, after RandAugment, erasing, and MixUp or CutMix with
smoothed labels. timm's prefetcher, which mixes bytes in the workers and normalizes whole batches, runs on the CPU too.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from harness import Output, print_rates, race
from photos import BATCH, SIZE, listing

CONFIG = "rand-m9-mstd0.5-inc1"
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CLASSES = 1000


def headrace(folder: Path, repeats: int) -> Any:
    import headrace as hr
    import headrace.transforms as T

    crop = T.RandomResizedCrop(SIZE, interpolation="bicubic"), T.RandomHorizontalFlip()
    augment = T.TimmRandAugment(CONFIG, "bicubic", fill=(124, 116, 104))
    finish = T.Normalize(MEAN, STD), T.ChannelsFirst(), T.RandomErasing(0.25, (0.02, 1 / 3), value="random")
    labels = {"num_classes": CLASSES, "label_smoothing": 0.1}
    mix = T.RandomChoice([T.MixUp(alpha=0.8, **labels), T.CutMix(alpha=1.0, **labels)])
    photos = hr.read_images(folder).repeat(repeats).shuffle()
    images = photos.transform("image", T.DecodeImage(), *crop, augment, *finish)
    return images.batch(BATCH, drop_last=True).transform(["image", "label"], mix).to_torch(("image", "label"))


class MixedInTheLoop:
    """What timm's train.py does without its prefetcher."""

    def __init__(self, loader: Any, mix: Any) -> None:
        self._loader = loader
        self._mix = mix

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return (self._mix(images, labels) for images, labels in self._loader)


def timms_loader(folder: Path, repeats: int, workers: int, prefetches: bool) -> Any:
    import torch
    from timm.data import FastCollateMixup, ImageDataset, Mixup, create_loader

    torch.set_num_threads(1)  # The workers have the cores.
    photos = ImageDataset(str(folder))
    photos.reader.samples *= repeats
    mixing = {"mixup_alpha": 0.8, "cutmix_alpha": 1.0, "label_smoothing": 0.1, "num_classes": CLASSES}
    loader = create_loader(
        photos,
        (3, SIZE, SIZE),
        BATCH,
        is_training=True,
        auto_augment=CONFIG,
        interpolation="bicubic",
        re_prob=0.25,
        re_mode="pixel",
        num_workers=workers,
        use_prefetcher=prefetches,
        collate_fn=FastCollateMixup(**mixing) if prefetches else None,
        device=torch.device("cpu"),
    )
    return loader if prefetches else MixedInTheLoop(loader, Mixup(**mixing))


def summary(batches: Iterable[tuple[Any, Any]]) -> Output:
    """The spread of values depends on how many of the few batches get MixUp, so the mean brightness is compared."""
    forms, samples, brightness = set(), 0, 0.0
    for images, labels in batches:
        smoothing = round(float(labels.min()) * CLASSES, 3)
        forms.add((str(images.dtype), tuple(images.shape), tuple(labels.shape), smoothing))
        samples += len(labels)
        brightness += (float(images[:, 0].mean()) * STD[0] + MEAN[0]) * len(labels)
    return Output((sorted(forms), samples), [brightness / samples], tolerance=0.05)


def run(photos: Path, folder: Path, rounds: int, seconds: float) -> None:
    from headrace._core.machine import available_cpus

    cores = available_cpus()
    repeats = -(-listing(photos)[2] // 2)  # timm is slow, so an epoch is half as long as in the other races.
    contenders = {"Headrace": partial(headrace, photos, repeats)}
    if find_spec("timm"):
        timms = partial(timms_loader, photos, repeats, cores)
        contenders[f"timm's `create_loader`, {cores} workers"] = partial(timms, prefetches=True)
        contenders["The same without its prefetcher"] = partial(timms, prefetches=False)
    else:
        print("timm is not installed, so its loader is left out.")
    print_rates("Photos with timm's recipe", race(contenders, rounds, seconds, summary))
