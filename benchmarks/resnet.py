"""ResNet-50 in bfloat16 at batch 256 from photos, beside the same steps on batches already on the GPU."""

import time
from collections.abc import Iterable
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from harness import print_rates

BATCH, STEPS = 256, 200


def run(folder: Path, rounds: int) -> None:
    import torch
    from torchvision.models import resnet50

    import headrace as hr
    import headrace.transforms as T

    if not torch.cuda.is_available():
        print("\nResNet-50 needs a CUDA device, and was not run.")
        return
    torch.backends.cudnn.benchmark = True
    model = resnet50().to("cuda", memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)

    geometry = T.DecodeImage(), T.RandomResizedCrop(224), T.RandomHorizontalFlip()
    values = T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)), T.ChannelsFirst(), T.ToDtype("bfloat16")
    photos = hr.read_images(folder).shuffle().repeat().transform("image", *geometry, *values).batch(BATCH)
    batches = iter(photos.to_torch(("image", "label"), device="cuda", memory_format=torch.channels_last))
    feeds = {"Headrace": batches, "Batches already on the device": cycle(list(islice(batches, 8)))}

    def train(feed: Iterable[Any], steps: int) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for images, labels in islice(feed, steps):
            with torch.autocast("cuda", torch.bfloat16):
                loss = torch.nn.functional.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        torch.cuda.synchronize()
        return steps * BATCH / (time.perf_counter() - start)

    rates: dict[str, list[float]] = {name: [] for name in feeds}
    for _ in range(rounds):
        for name, feed in feeds.items():
            list(islice(feed, 8))  # What was prefetched during the other's turn would flatter the loader.
            train(feed, 10)
            rates[name].append(train(feed, STEPS))
    print_rates("ResNet-50, bfloat16, batch 256", rates)
