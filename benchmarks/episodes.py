"""Few-shot episodes from Meta-Dataset folders: their rate, and what thousands of classes cost. Linux only."""

import importlib
import io
import json
import os
import re
import resource
import statistics
import tempfile
import time
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

from episodes_loaders import QUERIES, SHOTS, SIZE, WAYS, headrace, tf_data
from fashion_mnist import write_examples
from harness import Contender, Output, in_new_process, print_rates, race
from memory import anonymous_bytes, drain, peak_during

CLASSES, CLASS_SIZE = 20, 45
# Long enough that starting an epoch, which fills tf.data's shuffle buffers, is a small part of it.
EPISODES, CACHED_EPISODES = 40, 400

# Classes as small as Omniglot's, of thumbnails. Larger ones would only fill tf.data's buffers further.
MANY_CLASSES, SMALL_CLASS_SIZE = 3000, 20
OPEN_FILES = 256
# A class's buffers fill when it is first drawn. By then four in five have been.
SETTLING_EPISODES = 1000
# With a reader for each class, tf.data takes a minute or two for each.
ROUNDS_FOR_EACH_START = 5
UNITS = (1e3, 1e-6, 1e-6, 1e-6)


def write_folder(folder: Path, images: Sequence[bytes], classes: int, class_size: int) -> Path:
    """Every class has a file of its own, and no links. The images are used in turn, again and again."""
    folder.mkdir(parents=True)
    in_turn = cycle(images)
    for label in range(classes):
        write_examples(folder / f"{label}.tfrecords", ((image, label) for image in islice(in_turn, class_size)))
    spec = {
        "__class__": "DatasetSpecification",
        "name": folder.name,
        "file_pattern": "{}.tfrecords",
        "classes_per_split": {"TRAIN": classes, "VALID": 0, "TEST": 0},
        "images_per_class": dict.fromkeys(range(classes), class_size),
        "class_names": {label: f"class {label}" for label in range(classes)},
    }
    (folder / "dataset_spec.json").write_text(json.dumps(spec))
    return folder


def write_folders(photos: Path, folder: Path) -> tuple[Path, Path]:
    from PIL import Image

    import headrace as hr

    files = [sample["image"] for sample in hr.read_images(photos).shuffle().take(CLASSES * CLASS_SIZE)]
    thumbnails = [io.BytesIO() for _ in files]
    for file, thumbnail in zip(files, thumbnails, strict=True):
        Image.open(io.BytesIO(file)).convert("RGB").resize((SIZE, SIZE)).save(thumbnail, "JPEG")
    many = write_folder(folder / "many", [each.getvalue() for each in thumbnails], MANY_CLASSES, SMALL_CLASS_SIZE)
    return write_folder(folder / "photos", files, CLASSES, CLASS_SIZE), many


def output_of(halves: Iterable[tuple[Any, Any]]) -> Output:
    import numpy as np

    forms, means = set(), []
    for images, labels in halves:
        images, labels = np.asarray(images), np.asarray(labels)
        forms.add((images.dtype.name, images.shape, labels.dtype.name, tuple(labels.tolist())))
        if len(means) < 2 * EPISODES:  # Of blocks, as decoding at a smaller scale smooths the pixels.
            means.append(float(abs(images.reshape(-1, 4, SIZE // 4, 4, SIZE // 4, 3).mean((2, 4))).mean()))
    return Output(sorted(forms), [statistics.fmean(means)], tolerance=0.05)


class Start(NamedTuple):
    seconds: float
    first_bytes: int
    settled_bytes: int
    process_bytes: int
    output: Output


def start_of(library: str, contender: Contender, is_indexed: bool = True) -> Start:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES if library == "headrace" else most, most))
    if not is_indexed:
        os.environ["HEADRACE_CACHE"] = tempfile.mkdtemp(dir=os.environ["HEADRACE_CACHE"])
    module = importlib.import_module(library)
    if library == "headrace":
        dir(module)  # Loads all of it.
    else:
        module.zeros(1)

    before, start = anonymous_bytes(), time.perf_counter()
    halves = iter(contender())
    first = [next(halves), next(halves)]
    seconds, first_bytes = time.perf_counter() - start, anonymous_bytes() - before
    output = output_of([*first, *islice(halves, 2 * EPISODES)])
    settled_bytes = peak_during(partial(drain, halves)) - before
    process_bytes = 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    return Start(seconds, first_bytes, settled_bytes, process_bytes, output)


def compare_starts(folder: Path, rounds: int) -> None:
    ours, theirs = partial(headrace, folder, SETTLING_EPISODES), partial(tf_data, folder, SETTLING_EPISODES)
    contenders = {
        "Headrace": ("headrace", ours),
        "Headrace, the first time, with indexing": ("headrace", ours, False),
        "tf.data, the original's buffers": ("tensorflow", partial(theirs, prefetch=True)),
        "tf.data, also without rewrites and autotuning": ("tensorflow", partial(theirs, prefetch=True, lean=True)),
        "tf.data, reading each drawn class's whole file": ("tensorflow", partial(theirs, reopen=True)),
    }
    reference = in_new_process(start_of, "headrace", ours).output  # Builds the index, and fills the page cache.
    starts: dict[str, list[Start]] = {name: [] for name in contenders}
    for _ in range(max(1, rounds // ROUNDS_FOR_EACH_START)):
        for name, arguments in contenders.items():
            starts[name].append(start := in_new_process(start_of, *arguments))
            if not start.output.is_like(reference):
                raise RuntimeError(f"{name} does other work than Headrace: {start.output} against {reference}")

    print(
        f"\n{MANY_CLASSES:,} class files of {SMALL_CLASS_SIZE} thumbnails, in the page cache. Headrace may open "
        f"{OPEN_FILES} files, and tf.data as many as it likes. Time runs from building the pipeline to holding an "
        "episode. Added memory is anonymous pages, batches in flight included. Neither counts importing and starting "
        "the library. The whole process is the peak of resident memory, with the library and mapped files. "
        "In brackets: as a multiple of Headrace's.\n\n"
        f"| Loader | First episode, ms | MB added by then | MB added at the peak of {SETTLING_EPISODES:,} episodes "
        "| MB of the whole process |\n|---|--:|--:|--:|--:|"
    )
    medians = {
        name: [statistics.median(start[column] for start in each) * unit for column, unit in enumerate(UNITS)]
        for name, each in starts.items()
    }
    for name, row in medians.items():
        pairs = zip(row, medians["Headrace"], strict=True)
        cells = [f"{value:,.0f}" + f" ({value / our:.1f}x)" * (name != "Headrace") for value, our in pairs]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def run(photos: Path, folder: Path, rounds: int, seconds: float) -> None:
    few, many = in_new_process(write_folders, photos, folder)
    contenders: dict[str, Contender] = {
        "Headrace, `draft=True`": partial(headrace, few, EPISODES),
        "Headrace, full decoding": partial(headrace, few, EPISODES, draft=False),
        "Headrace, from `cache()`": partial(headrace, few, CACHED_EPISODES, cached=True),
        "tf.data, a reader for each class": partial(tf_data, few, EPISODES),
        "tf.data, also with `ratio`": partial(tf_data, few, EPISODES, ratio=True),
    }
    rates = race(contenders, rounds, seconds, output_of)
    draft, full, cached, plain, ratio = contenders
    title = f"{WAYS}-way, {SHOTS}-shot, {QUERIES}-query episodes of photos at {SIZE} pixels, in images"
    print_rates(title, {name: rates[name] for name in (draft, full, plain, ratio)})
    print_rates("The same without `draft`", {name: rates[name] for name in (full, plain)})
    print_rates("The same from a full cache, against tf.data without one", {n: rates[n] for n in (cached, plain)})
    compare_starts(many, rounds)
