"""`headrace demo`: makes a small data set and streams it through the native path."""

import io
import os
import tempfile
import textwrap
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from PIL import Image

import headrace as hr
import headrace.transforms as T
from headrace._core.memory import Array

_PHOTOS, _DIGITS = 128, 20_000
_STEP_SECONDS, _FEWEST_STEPS = 0.01, 12


def run_demo(seconds: float, say: Callable[[str], None]) -> None:
    with tempfile.TemporaryDirectory(prefix="headrace-demo-") as folder:
        os.environ["HEADRACE_CACHE"] = folder  # So that nothing is left behind, not even an index.
        rng = np.random.default_rng(0)
        photos = _written(Path(folder, "photos"), (_made_up_photo(rng) for _ in range(_PHOTOS)))
        digits = _written(Path(folder, "digits"), (rng.bytes(28 * 28) for _ in range(_DIGITS)))

        crop = T.DecodeImage(), T.RandomResizedCrop(224), T.RandomHorizontalFlip(), T.Normalize(), T.ChannelsFirst()
        raw = T.DecodeRaw("uint8", (28, 28, 1)), T.Normalize()
        for title, path, ops in (("Photos, 500 x 375 JPEG", photos, crop), ("Small records, 28 x 28", digits, raw)):
            dataset = hr.read_tfrecord(path).shuffle().repeat().transform("image", *ops).batch(64)
            say(f"{title}\n")
            say("".join(f"  {line}\n" for line in dataset.explain().split("\n\n")[0].splitlines()))
            say(f"  {_measure(dataset, seconds / 3)}\n")

        say(f"The photos again, into a step of {_STEP_SECONDS * 1000:.0f} ms. loader.report() then says:\n")
        dataset = hr.read_tfrecord(photos).shuffle().repeat().transform("image", *crop).batch(64)
        say(textwrap.indent(_report(dataset, seconds / 3), "  "))


def _report(dataset: hr.Dataset, seconds: float) -> str:
    with dataset.to_numpy("image", rank=0, world_size=1) as loader:
        end = time.perf_counter() + seconds
        for steps, _ in enumerate(loader, 1):
            time.sleep(_STEP_SECONDS)
            if time.perf_counter() >= end and steps >= _FEWEST_STEPS:
                break
    return str(loader.report())


def _measure(dataset: hr.Dataset, seconds: float) -> str:
    with dataset.to_numpy("image", rank=0, world_size=1) as loader:
        samples, start = 0, time.perf_counter()
        for images in loader:
            samples += len(images)
            if (elapsed := time.perf_counter() - start) >= seconds:
                break
    batches = f"{images.dtype} batches of {' x '.join(map(str, images.shape))}"
    return f"{samples / elapsed:,.0f} samples a second on {loader.report().threads} threads, as {batches}"


def _made_up_photo(rng: np.random.Generator) -> bytes:
    """Soft shapes with some grain, which compress about as a photograph does."""
    shapes = Image.fromarray(rng.integers(0, 232, (9, 12, 3), np.uint8)).resize((500, 375), Image.Resampling.BILINEAR)
    pixels: Array = np.asarray(shapes) + rng.integers(0, 24, (375, 500, 1), np.uint8)
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=90)
    return file.getvalue()


def _written(folder: Path, images: Iterable[bytes]) -> Path:
    hr.from_arrays({"image": list(images)}).write_tfrecord(folder)
    return folder
