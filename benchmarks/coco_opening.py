"""Opens an annotation file of COCO's size, with its polygons, against pycocotools. Each opening has a new process."""

import contextlib
import io
import json
import os
import shutil
import statistics
import time
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
from harness import in_new_process

IMAGES, OBJECTS, CATEGORIES = 118_000, 860_000, 80
HEIGHT, WIDTH = 480, 640
# Objects take their shapes from this many, so that writing the file takes seconds.
SHAPES = 2000
# A round takes about half a minute.
MOST_ROUNDS = 2


class Opening(NamedTuple):
    seconds: float
    cpu_seconds: float
    held_bytes: int
    content: tuple[int, int, int]
    """The images, the objects, and the sum of the objects' category ids."""


def _shapes(rng: np.random.Generator) -> list[str]:
    """The JSON of an annotation without its ids. As in COCO, a polygon has about 28 corners, and 1% are crowds."""
    shapes = []
    for number in range(SHAPES):
        is_crowd = number % 100 == 0
        corners = (rng.random((rng.integers(4, 53), 2)) * [WIDTH, HEIGHT]).round(2)
        runs = np.diff(np.sort(rng.integers(0, HEIGHT * WIDTH, 400)), prepend=0, append=HEIGHT * WIDTH)
        crowd = {"counts": runs.tolist(), "size": [HEIGHT, WIDTH]}
        shape = {
            "segmentation": crowd if is_crowd else [corners.ravel().tolist()],
            "area": rng.random() * 10_000,
            "iscrowd": int(is_crowd),
            "bbox": [*corners.min(axis=0), *np.ptp(corners, axis=0).round(2)],
        }
        shapes.append(json.dumps(shape, separators=(",", ": "))[:-1])
    return shapes


def write_annotations(folder: Path, share: float) -> Path:
    rng = np.random.default_rng(0)
    image_count, shapes = int(IMAGES * share), _shapes(rng)
    images = [{"file_name": f"{id:012}.jpg", "height": HEIGHT, "width": WIDTH, "id": id} for id in range(image_count)]
    categories = [{"id": id, "name": f"class {id}"} for id in range(CATEGORIES)]
    (folder / "images").mkdir(parents=True)
    (folder / "images" / images[0]["file_name"]).touch()  # Opening reads no image.
    with open(folder / "instances.json", "w") as file:
        file.write(f'{{"images": {json.dumps(images)}, "categories": {json.dumps(categories)}, "annotations": [')
        for id, image in enumerate(rng.integers(0, image_count, int(OBJECTS * share)).tolist()):
            separator = "," if id else ""
            file.write(
                f'{separator}{shapes[id % SHAPES]},"image_id": {image},"category_id": {id % CATEGORIES},"id": {id}}}'
            )
        file.write("]}")
    return folder / "instances.json"


def _measured(open_file, content_of) -> Opening:
    process = psutil.Process()
    resident, start, cpu_start = process.memory_info().rss, time.perf_counter(), time.process_time()
    opened = open_file()
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    return Opening(seconds, cpu_seconds, process.memory_info().rss - resident, content_of(opened))


def with_headrace(path: Path, cache: Path) -> Opening:
    os.environ["HEADRACE_CACHE"] = str(cache)
    from headrace import read_coco

    def content_of(dataset):
        ids = dataset.select_columns("category_ids").batch(len(dataset))[0]["category_ids"].values
        return len(dataset), len(ids), int(ids.sum())

    return _measured(lambda: read_coco(path, path.parent / "images", masks=True), content_of)


def with_pycocotools(path: Path) -> Opening:
    from pycocotools.coco import COCO

    def content_of(coco):
        return len(coco.imgs), len(coco.anns), sum(each["category_id"] for each in coco.anns.values())

    with contextlib.redirect_stdout(io.StringIO()):
        return _measured(lambda: COCO(path), content_of)


def run(photos: Path | None, folder: Path, rounds: int, seconds: float, share: float = 1) -> None:
    """`share` is that of COCO's size."""
    path, cache = write_annotations(folder, share), folder / "cache"
    openings: dict[str, list[Opening]] = {}
    has_peer = find_spec("pycocotools") is not None
    if not has_peer:
        print("pycocotools is not installed, so Headrace runs alone.")
    for _ in range(min(rounds, MOST_ROUNDS)):
        shutil.rmtree(cache, ignore_errors=True)
        if has_peer:
            openings.setdefault("pycocotools", []).append(in_new_process(with_pycocotools, path))
        for name in ("Headrace, the first time", "Headrace, afterwards"):
            openings.setdefault(name, []).append(in_new_process(with_headrace, path, cache))
    if len(contents := {opening.content for each in openings.values() for opening in each}) > 1:
        raise RuntimeError(f"The readers found different annotations: {contents}")

    images, objects, _ = contents.pop()
    print(f"\nOpening {images:,} images with {objects:,} objects, from {path.stat().st_size / 1e6:,.0f} MB of JSON\n")
    print("| Reader | Seconds | Seconds of CPU | MB held |\n|---|--:|--:|--:|")
    for name, each in openings.items():
        wall, cpu, held = (statistics.median(opening[field] for opening in each) for field in range(3))
        print(f"| {name} | {wall:.2f} | {cpu:.2f} | {held / 1e6:,.0f} |", flush=True)
