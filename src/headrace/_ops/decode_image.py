"""`DecodeImage`."""

import copy
import re
from dataclasses import replace
from typing import Any

import numpy as np

from headrace import _native
from headrace._core.blobs import Blobs, bytes_of
from headrace._core.errors import RowError, require_choice
from headrace._core.memory import Array
from headrace._core.schema import Feature, as_dtype
from headrace._ops.inputs import as_blobs, require_bytes
from headrace._ops.op import BuiltInOp, Chunk, Pending
from headrace._ops.passes import Checking, Stored
from headrace._ops.pixels import Pixels
from headrace._ops.roles import Image, Mask

_CHANNELS = {"RGB": 3, "GRAY": 1, "RGBA": 4, "INDEX": 1}  # In the order of the C++ core's modes.
_MODE_ALIASES = {"L": "GRAY", "GREY": "GRAY", "RGB_ALPHA": "RGBA", "P": "INDEX"}
_CHECKINGS = {False: Checking.NONE, None: Checking.ALL_OF_JPEGS, True: Checking.ALL_OF_EVERY_FILE}
_PPM_HEADER = re.compile(rb"P6\s+(\d{1,5})\s+(\d{1,5})\s+255\s")


class DecodeImage(BuiltInOp):
    """Decodes image files to height x width x channel. The bytes choose the decoder, not the file's name.

    Args:
        mode: `"RGB"`, `"GRAY"`, `"RGBA"`, or `"INDEX"` for the stored values of a palette or grey image,
            such as the classes of a mask. Alpha is dropped, not blended.
        apply_exif_orientation: Turns photos upright. Later crops then refer to the upright image.
        dtype: `"uint8"` or `"uint16"`. Colours are scaled to its full range.
        verify: By default, all codes of a JPEG are read the first time that a process meets it, to find damage that
            shows only outside the crop. False leaves that out. True also decodes all of each PNG, whose checksums
            are always verified.
        draft: Decodes a JPEG at 1/2, 1/4 or 1/8 of its size if a resize follows, with at most crops in between, and
            the result is still as large as the resize's. That is faster, and changes pixels by a few levels.
    """

    _fuses_as = "decode"
    _acts_on = (Image, Mask)

    def __init__(
        self,
        mode: Any = "RGB",
        apply_exif_orientation: bool = False,
        *,
        dtype: Any = "uint8",
        verify: bool | None = None,
        draft: bool = False,
    ) -> None:
        self._checking = _CHECKINGS[None if verify is None else bool(verify)]
        self._drafted = () if draft else None
        name = str(getattr(mode, "name", mode)).upper()
        self._mode = _MODE_ALIASES.get(name, name)
        self._upright = bool(apply_exif_orientation)
        self._dtype = as_dtype(dtype)
        require_choice("mode", self._mode, _CHANNELS)
        require_choice("dtype", str(self._dtype), ("uint8", "uint16"))
        self._pixel: tuple[int, ...] = (_CHANNELS[self._mode],)

    def _for_masks(self) -> "DecodeImage":
        op = copy.copy(self)
        op._mode = "INDEX"
        op._pixel = ()
        return op

    def _drafting(self, names: tuple[str, ...]) -> "DecodeImage":
        op = copy.copy(self)
        op._drafted = () if self._mode == "INDEX" else names  # The mean of two indices is not an index.
        return op

    def _run(self, columns: list[Pending], chunk: Chunk) -> list[Pending]:
        decoded = super()._run(columns, chunk)
        for index, pixels in enumerate(decoded):
            if isinstance(pixels, Pixels) and chunk.names[index] in (self._drafted or ()):
                decoded[index] = replace(pixels, source=pixels.source._replace(is_draft=True))
        return decoded

    def output(self, feature: Feature) -> Feature:
        require_bytes(self, feature)
        return Feature(self._dtype, (None, None, *self._pixel))

    def _run_column(self, column: Pending, feature: Feature, chunk: Chunk) -> Pending:
        files = as_blobs(column)
        headers = _native.image_headers(files.arrays, self._upright).reshape(-1, 4)
        if not headers[:, 0].all():
            files = self._decode_other_formats(files, headers, chunk)
        mode = list(_CHANNELS).index(self._mode)
        source = Stored(files, headers, _CHANNELS[self._mode], self._dtype.itemsize, mode, self._checking)
        return Pixels(source, headers[:, 2:], self._pixel, self._dtype, chunk.request.memory)

    def _decode_other_formats(self, files: Blobs, headers: Array, chunk: Chunk) -> Blobs:
        """Puts raw pixels in place of each file that the C++ core does not know, and notes their sizes."""
        if (pixels := self._plain_pixels(files, headers)) is not None:
            return pixels
        from headrace._ops.pillow import decode

        contents = [files.view(row) for row in range(len(files))]
        for row in np.flatnonzero(headers[:, 0] == 0).tolist():
            chunk.request.raise_if_stopped()
            try:
                image = decode(contents[row].tobytes(), self._mode, self._dtype, self._upright)
            except Exception as error:  # Pillow's decoders raise many types; none of them is I/O here.
                raise RowError(row, f"the image cannot be decoded: {error}") from None
            headers[row, 2:] = image.shape[:2]
            contents[row] = bytes_of(image)
        return Blobs.of(contents)

    def _plain_pixels(self, files: Blobs, headers: Array) -> Blobs | None:
        """If the other files are all 8-bit PPMs, as FFCV's raw images are, their pixels are used where they lie."""
        if self._mode != "RGB" or self._dtype != np.uint8:
            return None
        skipped = np.zeros(len(files), np.int64)
        for row in np.flatnonzero(headers[:, 0] == 0).tolist():
            match = _PPM_HEADER.match(files.view(row).data)
            if not match:
                return None
            width, height = int(match[1]), int(match[2])
            if files.lengths[row] - match.end() != 3 * width * height:
                return None
            skipped[row] = match.end()
            headers[row, 2:] = (height, width)
        return Blobs(files.buffer, files.starts + skipped, files.lengths - skipped)
