"""The CPU time of a zip of views, against reading and decoding for each view, in one thread."""

import io
import time
from pathlib import Path
from typing import Any

from PIL import Image

_LARGE_SIZE = (3000, 2250)


def _enlarged(file: bytes) -> bytes:
    large = io.BytesIO()
    Image.open(io.BytesIO(file)).convert("RGB").resize(_LARGE_SIZE).save(large, "JPEG", quality=90)
    return large.getvalue()


def _zipped(files: list[bytes], ops: list[Any], count: int, shared: bool) -> Any:
    """Views of different sources share nothing."""
    import headrace as hr

    one_source = hr.from_arrays({"image": files})
    views = []
    for number in range(count):
        source = one_source if shared else hr.from_arrays({"image": files})
        views.append(source.transform("image", *ops).rename_columns(image=f"view{number}"))
    return hr.zip(views).batch(len(files))


def run(folder: Path, rounds: int) -> None:
    import headrace as hr
    import headrace.transforms as T
    from headrace._cli.commands.tiling import Tile

    photos = [sample["image"] for sample in hr.read_images(folder).shuffle().take(128)]
    large = [_enlarged(file) for file in photos[:32]]
    tiled = [Tile(64).apply(file, None) for file in large]
    decode, draft = T.DecodeImage(), T.DecodeImage(draft=True)
    cases = {
        "Photos, 2 resized crops of 224": (photos, [decode, T.RandomResizedCrop(224)], 2),
        "The same with `draft=True`": (photos, [draft, T.RandomResizedCrop(224)], 2),
        "Photos, 8 resized crops of 96": (photos, [decode, T.RandomResizedCrop(96, (0.05, 0.4))], 8),
        "Large photos, 2 crops of 128": (large, [decode, T.RandomCrop(128)], 2),
        "The same, tiled": (tiled, [decode, T.RandomCrop(128)], 2),
        "Large photos, 2 resized crops of 224 with `draft=True`": (large, [draft, T.RandomResizedCrop(224)], 2),
    }
    print("\nViews\n\n| Case | Microseconds a sample, apart | Shared | Times as fast |\n|---|--:|--:|--:|")
    for name, (files, ops, count) in cases.items():
        batches = {shared: _zipped(files, ops, count, shared) for shared in (False, True)}
        best = dict.fromkeys(batches, float("inf"))
        for _ in range(rounds + 1):  # The first round verifies the files.
            for shared, dataset in batches.items():
                start = time.thread_time()
                dataset[0]
                best[shared] = min(best[shared], (time.thread_time() - start) / len(files) * 1e6)
        print(f"| {name} | {best[False]:,.0f} | {best[True]:,.0f} | {best[False] / best[True]:.2f}x |")
