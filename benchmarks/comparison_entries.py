"""Who takes part in the published comparison, with what settings, and which other settings were tried."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import comparison_loaders as loaders

# scripts/compare installs these.
PACKAGES = {"DALI": "nvidia-dali-cuda120", "SPDL": "spdl", "Grain": "grain", "FFCV": "ffcv"}
_AUTOTUNE = -1
_OPENCV = "No antialiasing"


class Entry(NamedTuple):
    name: str
    """Up to any comma, that of the library."""
    settings: str
    build: Callable[[Path, Path], Any]
    differences: str = ""
    is_trial: bool = False
    """It was no faster than another entry of its library, and runs only with --trials."""

    @property
    def library(self) -> str:
        return self.name.partition(",")[0]


def _trial(library: str, settings: str, build: Callable[..., Any], **options: Any) -> Entry:
    return Entry(library, settings, partial(build, **options), is_trial=True)


def records(cores: int) -> list[Entry]:
    tf_data = loaders.tf_data_records
    return [
        Entry("Headrace", "Defaults", loaders.headrace_records),
        Entry(
            "tf.data",
            "`parse_example` on 1,024 records in a parallel map, `prefetch`, then `rebatch`",
            partial(tf_data, buffer=10_000, parsed=1024),
            "Shuffles in a buffer of 10,000",
        ),
        Entry(
            "tf.data, as in its guide",
            "A buffer of all records; `parse_example` on each batch in a parallel map, then `prefetch`",
            partial(tf_data, buffer=60_000),
        ),
        _trial("tf.data", "parsing 256", tf_data, buffer=10_000, parsed=256),
        _trial("tf.data", "parsing 4,096", tf_data, buffer=10_000, parsed=4096),
        _trial("tf.data", "a buffer of all records", tf_data, buffer=60_000, parsed=1024),
        _trial("tf.data", "parallel reads", tf_data, buffer=10_000, parsed=1024, readers=_AUTOTUNE),
    ]


def photos(cores: int) -> list[Entry]:
    tf_data, dali, spdl, grain = loaders.tf_data, loaders.dali, loaders.spdl, loaders.grain
    data_loader, more = loaders.data_loader, 2 * cores
    return [
        Entry("Headrace", "Defaults", loaders.headrace),
        Entry(
            "Headrace, tiled",
            "Defaults",
            partial(loaders.headrace, is_tiled=True),
            "Reads a lossless copy from `headrace convert --tile-jpeg`",
        ),
        Entry(
            "tf.data",
            "`decode_and_crop_jpeg` in an unordered parallel map; `AUTOTUNE` and `prefetch`",
            tf_data,
            "Smaller crops, fast DCT, no antialiasing",
        ),
        Entry(
            "tf.data, same work",
            "The same, given torchvision's crops, with exact DCT and antialiasing",
            partial(tf_data, same_crops=True, same_pixels=True),
        ),
        _trial("tf.data", "given torchvision's crops", tf_data, same_crops=True),
        _trial("tf.data", f"{cores} parallel calls", tf_data, calls=cores),
        _trial("tf.data", f"{4 * cores} parallel calls", tf_data, calls=4 * cores),
        Entry(
            "DALI",
            f"On the CPU; `image_random_crop`, then a `resize` that also flips; {cores} threads",
            partial(dali, threads=cores),
            "Fast DCT, no antialiasing",
        ),
        _trial("DALI", "exact DCT and antialiasing", dali, threads=cores, is_rough=False),
        _trial("DALI", f"{more} threads", dali, threads=more),
        _trial("DALI", "cropping after decoding", dali, threads=cores, is_fused=False),
        Entry("SPDL", f"OpenCV; a batch a task; {cores} threads", partial(spdl, threads=cores), _OPENCV),
        _trial("SPDL", f"a photo a task, {more} threads", spdl, threads=more, is_batched=False),
        _trial("SPDL", "FFmpeg", spdl, threads=cores, scaler="fast_bilinear"),
        _trial(
            "SPDL", "FFmpeg, a photo a task, antialiasing", spdl, threads=cores, scaler="bilinear", is_batched=False
        ),
        Entry("Grain", f"OpenCV; a batch a task; {cores} threads", partial(grain, threads=cores), _OPENCV),
        _trial("Grain", "a photo a task, 16 threads", grain, threads=16, is_batched=False),
        _trial("Grain", f"{cores} processes", grain, workers=cores),
        _trial("Grain", f"Pillow, {cores} processes", grain, decoder="Pillow", workers=cores),
        Entry(
            "FFCV",
            f"`RandomResizedCropRGBImageDecoder`; `os_cache`; {cores} threads",
            partial(loaders.ffcv, threads=cores),
            "Reads a `.beton` of JPEGs at full size, encoded again at quality 90; fast DCT",
        ),
        _trial("FFCV", f"{more} threads", loaders.ffcv, threads=more),
        Entry("DataLoader", f"OpenCV; {more} workers", partial(data_loader, workers=more), _OPENCV),
        Entry(
            "DataLoader, same work",
            f"torchvision's `decode_image` and its uint8 kernels; {cores} workers",
            partial(data_loader, decoder="torchvision", workers=cores),
        ),
        _trial("DataLoader", f"{cores} workers", data_loader, workers=cores),
        _trial("DataLoader", f"Pillow, {cores} workers", data_loader, decoder="Pillow", workers=cores),
    ]


def decoded(cores: int) -> list[Entry]:
    return [
        Entry("Headrace", "`cache(path)` after decoding", loaders.headrace_cached),
        Entry("FFCV", f'`write_mode="raw"`; {cores} threads', partial(loaders.ffcv, threads=cores, mode="raw")),
    ]
