"""What the width of a JPEG's tiles costs in size and gains in speed, in one thread."""

import time
from pathlib import Path

from photos import SIZE

WIDTHS = (8, 16, 32, 64, 128)


def run(folder: Path, rounds: int) -> None:
    import headrace as hr
    from headrace._cli.bench.loaders.ours import random_crops
    from headrace._cli.commands.tiling import Tile

    originals = [sample["image"] for sample in hr.read_images(folder).shuffle().take(500)]
    copies = {"None": originals} | {str(w): [Tile(w).apply(file, None) for file in originals] for w in WIDTHS}
    crops = {name: random_crops(hr.from_arrays({"x": files}), "x", SIZE).batch(20) for name, files in copies.items()}
    # The least of each batch, as the differences are smaller than a shared machine's noise.
    best = {name: [float("inf")] * len(batches) for name, batches in crops.items()}
    for _ in range(rounds):
        for step in range(len(crops["None"])):
            for name, batches in crops.items():
                start = time.thread_time()
                batches[step]
                best[name][step] = min(best[name][step], time.thread_time() - start)
    print("\nTiles\n\n| Tile width | Microseconds a photo | Speed | Size |\n|--:|--:|--:|--:|")
    for name, files in copies.items():
        seconds, growth = sum(best[name]), sum(map(len, files)) / sum(map(len, originals)) - 1
        print(f"| {name} | {seconds / len(files) * 1e6:,.0f} | {sum(best['None']) / seconds:.2f}x | {growth:+.1%} |")
