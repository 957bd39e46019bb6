"""On a CUDA device: the loader alone, and under ResNets and a small convnet, beside DALI and ready batches."""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from importlib.util import find_spec
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import gpu_feeds
import training
from harness import in_new_process, print_rates

# The share of DALI's photos that its hardware decoder gets. The first is its default, and the fastest is then used.
HARDWARE_SHARES = (0.65, 0.8, 0.95)
# By the cores that they may use: each model, with its batch size.
TRAININGS = {
    2: [("resnet50", 256)],
    4: [("resnet18", 256)],
    16: [("resnet50", 256), ("resnet18", 256), ("resnet50", 32)],
}
ALONE_CORES, ALONE_BATCH = 4, 256
# What was prefetched during another's turn would flatter a loader, and its share of work needs some steps to settle.
SKIPPED_STEPS = 20

Step = Callable[[Any, Any], None]


def keep_to_cores(cores: int) -> int:
    """Before torch starts its threads. Returns how many there are."""
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    os.sched_setaffinity(0, allowed)
    return len(allowed)


def rate(feed: Iterator[Any], step: Step, seconds: float) -> float:
    import torch

    for images, labels in islice(feed, SKIPPED_STEPS):
        step(images, labels)
    # Waiting for the whole device would also wait for what the loader computes ahead.
    torch.cuda.current_stream().synchronize()
    samples, start = 0, time.perf_counter()
    while time.perf_counter() - start < seconds:
        images, labels = next(feed)
        step(images, labels)
        samples += len(images)
    torch.cuda.current_stream().synchronize()
    return samples / (time.perf_counter() - start)


def in_turns(feeds: Mapping[str, Iterator[Any]], step: Step, rounds: int, seconds: float) -> dict[str, list[float]]:
    rates: dict[str, list[float]] = {name: [] for name in feeds}
    for _ in range(rounds):
        for name, feed in feeds.items():
            rates[name].append(rate(feed, step, seconds))
    return rates


def has_dali() -> bool:
    return bool(find_spec("nvidia") and find_spec("nvidia.dali"))


def alone(photos: Path, rounds: int, seconds: float) -> float:
    """Returns the share for DALI's hardware decoder at which it was fastest."""
    cores = keep_to_cores(ALONE_CORES)
    loaders = {
        "Headrace": gpu_feeds.headrace(photos, ALONE_BATCH),
        'Headrace, `decode="cpu"`': gpu_feeds.headrace(photos, ALONE_BATCH, decode="cpu"),
        "Headrace, with RandAugment, erasing and MixUp": gpu_feeds.headrace(photos, ALONE_BATCH, is_augmented=True),
    }
    names = {share: f"DALI, {share:.0%} on its hardware decoder" for share in HARDWARE_SHARES if has_dali()}
    feeds = {name: iter(loader) for name, loader in loaders.items()}
    feeds |= {name: gpu_feeds.dali(photos, ALONE_BATCH, cores, share) for share, name in names.items()}
    rates = in_turns(feeds, lambda images, labels: None, rounds, seconds)
    print_rates(f"The loader alone, on {cores} cores", rates)
    print(f"\n{loaders['Headrace'].explain().splitlines()[-1]}", flush=True)
    return max(names, key=lambda share: sum(rates[names[share]]), default=HARDWARE_SHARES[0])


def training_step(name: str) -> Step:
    import torch
    import torchvision

    torch.backends.cudnn.benchmark = True
    model = torchvision.models.get_model(name).to("cuda", memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)

    def step(images: Any, labels: Any) -> None:
        with torch.autocast("cuda", torch.bfloat16):
            loss = torch.nn.functional.cross_entropy(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return step


def under_resnets(photos: Path, most_cores: int, hardware_share: float, rounds: int, seconds: float) -> None:
    cores = keep_to_cores(most_cores)
    for name, batch in TRAININGS[most_cores]:
        with gpu_feeds.headrace(photos, batch) as loader:
            batches = iter(loader)
            feeds = {"Headrace": batches, training.FLOOR: cycle(list(islice(batches, 8)))}
            if has_dali():
                feeds["DALI"] = gpu_feeds.dali(photos, batch, min(cores, 8), hardware_share)
            rates = in_turns(feeds, training_step(name), rounds, seconds)
            print_rates(f"{name} in bfloat16 at batch {batch}, on {cores} cores", rates)
            print(f"\n{loader.explain().splitlines()[-1]}", flush=True)


def under_a_convnet(trainer: str, folder: Path, rounds: int) -> None:
    os.environ["KERAS_BACKEND"] = "torch"
    import numpy as np

    import headrace as hr
    import headrace.transforms as T

    rng, count = np.random.default_rng(0), training.STEPS * training.BATCH
    samples = {"image": [rng.bytes(28 * 28) for _ in range(count)], "label": rng.integers(0, 10, count)}
    hr.from_arrays(samples).write_tfrecord(folder / trainer)
    records = hr.read_tfrecord(folder / trainer).shuffle()
    ours = records.transform("image", T.DecodeRaw("uint8", (28, 28, 1)), T.Normalize()).batch(training.BATCH)
    epoch, feeds = training.torch_loop(ours) if trainer == "torch" else training.keras_fit(ours)
    training.print_times(trainer, training.in_turns(epoch, feeds, 2 * rounds + 1))


def has_cuda() -> bool:
    import torch

    return torch.cuda.is_available()


def run(photos: Path, folder: Path, rounds: int, seconds: float) -> None:
    if not in_new_process(has_cuda):
        print("\nThe benchmark `gpu` needs a CUDA device, and was not run.")
        return
    if not has_dali():
        print("\nDALI is not installed, so it is left out.")
    hardware_share = in_new_process(alone, photos, rounds, seconds)
    for cores in TRAININGS:
        in_new_process(under_resnets, photos, cores, hardware_share, rounds, seconds)
    for trainer in ("torch", "keras-torch"):
        if trainer == "torch" or find_spec("keras"):
            in_new_process(under_a_convnet, trainer, folder, rounds)
        else:
            print("\nKeras is not installed, so it is left out.")
