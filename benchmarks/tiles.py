"""What tiles and `draft=True` gain in decoding a JPEG's random resized crop, in one thread."""

import time
from pathlib import Path
from typing import Any

from photos import SIZE

WIDTHS = (8, 16, 32, 64, 128)
DRAFT_SIZES = (224, 84, 32)
BATCH = 20


def least_seconds(datasets: dict[Any, Any], rounds: int) -> dict[Any, float]:
    """Adds up the least time of each batch, as the differences are smaller than a shared machine's noise."""
    batched = {name: dataset.batch(BATCH) for name, dataset in datasets.items()}
    steps = len(next(iter(batched.values())))
    best = {name: [float("inf")] * steps for name in batched}
    for _ in range(rounds):
        for step in range(steps):
            for name, batches in batched.items():
                start = time.thread_time()
                batches[step]
                best[name][step] = min(best[name][step], time.thread_time() - start)
    return {name: sum(times) for name, times in best.items()}


def compare_widths(originals: list[bytes], rounds: int) -> None:
    import headrace as hr
    from headrace._cli.bench.loaders.ours import random_crops
    from headrace._cli.commands.tiling import Tile

    copies = {"None": originals} | {str(w): [Tile(w).apply(file, None) for file in originals] for w in WIDTHS}
    crops = {name: random_crops(hr.from_arrays({"x": files}), "x", SIZE) for name, files in copies.items()}
    seconds = least_seconds(crops, rounds)
    print("\nTiles\n\n| Tile width | Microseconds a photo | Times as fast | Size |\n|--:|--:|--:|--:|")
    for name, files in copies.items():
        microseconds = seconds[name] / len(files) * 1e6
        growth = sum(map(len, files)) / sum(map(len, originals)) - 1
        print(f"| {name} | {microseconds:,.0f} | {seconds['None'] / seconds[name]:.2f}x | {growth:+.1%} |")


def compare_drafts(originals: list[bytes], rounds: int) -> None:
    import headrace as hr
    import headrace.transforms as T

    photos = hr.from_arrays({"x": originals})
    print("\nDrafts\n\n| Size of the crop | Microseconds a photo | With `draft=True` | Times as fast |")
    print("|--:|--:|--:|--:|")
    for size in DRAFT_SIZES:
        crop = T.RandomResizedCrop(size)
        ways = {draft: photos.transform("x", T.DecodeImage(draft=draft), crop) for draft in (False, True)}
        full, drafted = (seconds / len(originals) * 1e6 for seconds in least_seconds(ways, rounds).values())
        print(f"| {size} | {full:,.0f} | {drafted:,.0f} | {full / drafted:.2f}x |")


def run(folder: Path, rounds: int) -> None:
    import headrace as hr

    originals = [sample["image"] for sample in hr.read_images(folder).shuffle().take(500)]
    compare_widths(originals, rounds)
    compare_drafts(originals, rounds)
