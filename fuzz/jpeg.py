"""The reading of a JPEG's scan, and its tiling. Crops must equal those of the whole image, and that libjpeg's.
Whatever the GPU's kernels accept, they must give the same pixels for.

An input is a crop and a file.
"""

import io
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

import headrace as hr
import headrace.transforms as T
from fuzz import checks
from headrace import _native
from headrace._core.blobs import Blobs
from headrace._gpu.comparison import DIFFERENT, Comparer
from headrace._gpu.device import EmulatedDevice
from headrace._gpu.renderer import Renderer

_HEAD = struct.Struct("<5B")
_MODES = ("RGB", "GRAY", "RGBA")
_CROPS, _MOST_PIXELS = 6, 2**16


def seeds() -> Iterator[bytes]:
    ramp = np.add.outer(np.arange(45) * 3, np.arange(61) * 2)[..., None] * (1, 3, 5)
    image = Image.fromarray(ramp.astype(np.uint8))
    for mode, subsampling in (("RGB", 0), ("RGB", 1), ("RGB", 2), ("L", 0), ("L", 2), ("CMYK", 0)):
        for interval in (0, 1, 2, 3, 8):
            options = {"subsampling": subsampling, "restart_marker_blocks": interval, "optimize": True}
            image.convert(mode).save(file := io.BytesIO(), "JPEG", quality=30, **options)
            yield _HEAD.pack(9, 13, interval, subsampling, 0) + file.getvalue()


def run(data: bytes, folder: Path) -> None:
    rows, columns, seed, mode, flags = _HEAD.unpack_from(data.ljust(_HEAD.size, b"\0"))
    file = data[_HEAD.size :]
    _native.allow_simd(not flags & 1)
    try:
        with checks.clear_errors(folder):
            kind, _, height, width = _native.image_headers(Blobs.of([file]).arrays, False).tolist()
            if kind == 1 and height * width <= _MOST_PIXELS:
                crop = T.RandomCrop((1 + rows % height, 1 + columns % width))
                _compare_with_kernels(file, [T.DecodeImage(_MODES[mode % 3], verify=bool(flags & 2)), crop], seed)
                _compare(file, _MODES[mode % 3], crop, seed)
                _native.tiled_jpeg(file, tile_width=16, fewest_columns=2, most_bytes=len(file) + flags)
    finally:
        _native.allow_simd(True)


def _compare_with_kernels(file: bytes, ops: list[T.Op], seed: int) -> None:
    comparer = Comparer(Renderer(EmulatedDevice(seed % 3)), hr.from_arrays({"image": [file]})._node, ops, seed)
    assert comparer.compare(np.arange(1)).outcomes != [DIFFERENT]


def _compare(file: bytes, mode: str, crop: T.Op, seed: int) -> None:
    def crops(dataset: hr.Dataset) -> np.ndarray:
        return next(iter(dataset.repeat(_CROPS).transform("x", crop).batch(_CROPS).to_numpy("x", seed=seed, threads=0)))

    decoded, cropped = hr.from_arrays({"x": [file]}).transform("x", T.DecodeImage(mode)), None
    with suppress(hr.RecordError):  # Then the whole image must fail too.
        cropped = crops(decoded)
    try:
        whole = decoded[0]["x"]
    except hr.RecordError:
        assert cropped is None, "a crop hid damage"
        raise
    assert np.array_equal(crops(hr.from_arrays({"x": [whole]})), cropped)
    if file.find(b"\xff\xd9") == len(file) - 2:  # A fill byte before the end marker leaves the file to libjpeg.
        by_libjpeg = None
        with suppress(hr.RecordError):
            by_libjpeg = hr.from_arrays({"x": [file[:-1] + b"\xff\xd9"]}).transform("x", T.DecodeImage(mode))[0]["x"]
        assert np.array_equal(by_libjpeg, whole)
