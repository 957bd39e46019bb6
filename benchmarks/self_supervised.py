"""The CPU time of DINO's and SimCLR's input pipelines, against torchvision's, in one thread."""

import statistics
import time
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import headrace as hr
import headrace.transforms as T

_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_PHOTOS, _BATCH = 64, 32
# ColorJitter moves a view's mean by about 1, so the means of fewer views would differ by chance.
_CHECKED_VIEWS = 1024

Batches = Iterator[dict[str, Any]]
Recipe = dict[str, list[tuple[int, list[Any]]]]


def _dino(ops: Any, blur: Callable[[], Any], ending: list[Any]) -> Recipe:
    """`ops` is either library's module, as both have the same names."""

    def view(size: int, scale: tuple[float, float], blur_chance: float, *more: Any) -> list[Any]:
        return [
            ops.RandomResizedCrop(size, scale, interpolation=_bicubic(ops)),
            ops.RandomHorizontalFlip(),
            ops.RandomApply([ops.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8),
            ops.RandomGrayscale(0.2),
            ops.RandomApply([blur()], blur_chance),
            *more,
            *ending,
        ]

    first, second = view(224, (0.4, 1), 1.0), view(224, (0.4, 1), 0.1, ops.RandomSolarize(128, 0.2))
    return {"global": [(1, first), (1, second)], "local": [(8, view(96, (0.05, 0.4), 0.5))]}


def _simclr(ops: Any, blur: Callable[[], Any], ending: list[Any]) -> Recipe:
    view = [
        ops.RandomResizedCrop(224),
        ops.RandomHorizontalFlip(),
        ops.RandomApply([ops.ColorJitter(0.8, 0.8, 0.8, 0.2)], 0.8),
        ops.RandomGrayscale(0.2),
        ops.RandomApply([blur()], 0.5),
        *ending,
    ]
    return {"views": [(2, view)]}


def _bicubic(ops: Any) -> Any:
    return "bicubic" if ops is T else ops.InterpolationMode.BICUBIC


def _ours(dataset: hr.Dataset) -> Batches:
    loader = dataset.batch(_BATCH).to_numpy(threads=0, seed=0)
    while True:
        yield from loader


def _theirs(files: list[Path], recipe: Recipe, decode: Callable[[Path], Any]) -> Batches:
    """What a worker of a `DataLoader` does, without the cost of sending the batch."""
    import torch
    from torchvision.transforms import v2

    transforms = {
        name: [v2.Compose(ops) for copies, ops in kinds for _ in range(copies)] for name, kinds in recipe.items()
    }
    for start in count(0, _BATCH):
        images = [decode(files[index % len(files)]) for index in range(start, start + _BATCH)]
        batch = {}
        for name, views in transforms.items():
            stacked = torch.stack([view(image) for image in images for view in views])
            batch[name] = stacked.unflatten(0, (_BATCH, -1)).numpy()
        yield batch


def _peers(files: list[Path], recipe: Callable[..., Recipe], kernel: int) -> dict[str, Batches]:
    import torch
    from PIL import ImageFilter
    from torchvision.io import decode_image
    from torchvision.transforms import v2

    torch.set_num_threads(1)

    def pillows_blur(image: Image.Image) -> Image.Image:  # As in DINO's own code.
        return image.filter(ImageFilter.GaussianBlur(torch.empty(1).uniform_(0.1, 2).item()))

    ending = [v2.ToDtype(torch.float32, scale=True), v2.Normalize(_MEAN, _STD, inplace=True)]
    on_pillow = recipe(v2, lambda: pillows_blur, [v2.PILToTensor(), *ending])
    on_tensors = recipe(v2, lambda: v2.GaussianBlur(kernel), ending)
    return {
        "torchvision on Pillow images": _theirs(files, on_pillow, lambda file: Image.open(file).convert("RGB")),
        "torchvision on tensors": _theirs(files, on_tensors, lambda file: decode_image(str(file), "RGB")),
    }


def _require_same_work(contenders: dict[str, Batches]) -> None:
    """Their draws differ, so it compares the shapes, and the mean and spread of the values. It also warms them up."""
    summaries = {}
    for name, batches in contenders.items():
        picked, views = [], 0
        while views < _CHECKED_VIEWS:
            for batch in islice(batches, _PHOTOS // _BATCH):  # A whole epoch, so that all see the same photos.
                picked += [column.ravel()[::101] for column in batch.values()]
                views += sum(_BATCH * column.shape[1] for column in batch.values())
        forms = {title: (column.shape, column.dtype) for title, column in batch.items()}
        values = np.concatenate(picked)
        summaries[name] = forms, (values.mean(), values.std())
    our_forms, our_moments = summaries["Headrace"]
    for name, (forms, moments) in summaries.items():
        if forms != our_forms or not np.allclose(moments, our_moments, atol=0.2):
            raise RuntimeError(f"{name} does other work than Headrace: {summaries}")


def _microseconds(contenders: dict[str, Batches], rounds: int, seconds: float) -> dict[str, float]:
    """The median CPU time of a sample. The contenders take turns, each of whole epochs."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, batches in contenders.items():
            start, samples = time.process_time(), 0
            while samples % _PHOTOS or time.process_time() - start < seconds:
                next(batches)
                samples += _BATCH
            times[name].append((time.process_time() - start) / samples * 1e6)
    return {name: statistics.median(each) for name, each in times.items()}


def run(photos: Path, folder: Path, rounds: int, seconds: float) -> None:
    seconds = min(seconds, 0.5)
    found = sorted(file for file in photos.rglob("*") if file.suffix.lower() in (".jpg", ".jpeg"))
    files = [found[index] for index in np.linspace(0, len(found) - 1, _PHOTOS, dtype=int)]
    dataset = hr.from_arrays({"image": list(map(str, files))}).transform("image", T.ReadFile(), T.DecodeImage())
    has_peer = find_spec("torchvision") is not None
    if not has_peer:
        print("\ntorchvision is not installed, so Headrace runs alone.")

    print("\nSelf-supervised recipes\n")
    print("| Recipe | Loader | CPU microseconds a sample | Headrace, times as fast |\n|---|---|--:|--:|")
    for title, recipe, kernel in (("DINO", _dino, 9), ("SimCLR", _simclr, 23)):
        views = recipe(T, lambda kernel=kernel: T.GaussianBlur(kernel), [T.Normalize(_MEAN, _STD), T.ChannelsFirst()])
        contenders = {"Headrace": _ours(dataset.views("image", views))}
        contenders |= _peers(files, recipe, kernel) if has_peer else {}
        _require_same_work(contenders)
        times = _microseconds(contenders, rounds, seconds)
        for name, own in times.items():
            ratio = "" if name == "Headrace" else f"{own / times['Headrace']:.2f}x"
            print(f"| {title} | {name} | {own:,.0f} | {ratio} |", flush=True)

    print("\n| Interpolation | DINO's ten crops alone | One whole photo, resized to 224 | Ratio |\n|---|--:|--:|--:|")
    for interpolation in ("bilinear", "bicubic"):
        crops = {
            "global": (2, [T.RandomResizedCrop(224, (0.4, 1), interpolation=interpolation)]),
            "local": (8, [T.RandomResizedCrop(96, (0.05, 0.4), interpolation=interpolation)]),
        }
        whole = dataset.transform("image", T.Resize((224, 224), interpolation))
        times = _microseconds({"crops": _ours(dataset.views("image", crops)), "whole": _ours(whole)}, rounds, seconds)
        ten, one = times.values()
        print(f"| {interpolation} | {ten:,.0f} | {one:,.0f} | {ten / one:.2f} |")
