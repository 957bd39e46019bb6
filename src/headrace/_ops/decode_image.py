"""`DecodeImage`."""

import copy
import re
from dataclasses import replace
from typing import Any

import numpy as np

from headrace import _native
from headrace._core.axes import CLIPS
from headrace._core.blobs import Blobs, bytes_of
from headrace._core.errors import RowError, blaming_rows, require_choice
from headrace._core.memory import Array
from headrace._core.ragged import Ragged
from headrace._core.schema import Feature, as_dtype
from headrace._ops.inputs import as_blobs, require_bytes
from headrace._ops.op import BuiltInOp, Chunk, Pending, rendered
from headrace._ops.passes import Checking, Stored
from headrace._ops.pixels import Pixels
from headrace._ops.roles import Image, Mask

_CHANNELS = {"RGB": 3, "GRAY": 1, "RGBA": 4, "INDEX": 1}  # In the order of the C++ core's modes.
_MODE_ALIASES = {"L": "GRAY", "GREY": "GRAY", "RGB_ALPHA": "RGBA", "P": "INDEX"}
_CHECKINGS = {False: Checking.NONE, None: Checking.ALL_OF_JPEGS, True: Checking.ALL_OF_EVERY_FILE}
_PPM_HEADER = re.compile(rb"P6\s+(\d{1,5})\s+(\d{1,5})\s+255\s")
_HOW_TO_DECLARE_FRAMES = "If these are a clip's frames, declare the column as hr.Feature('bytes', (None,)) in features="
_HOW_TO_DECLARE_IMAGES = "For one image a sample, declare the column as hr.Feature('bytes') in features="


class DecodeImage(BuiltInOp):
    """Decodes image files to arrays of height x width x channel.

    JPEG and PNG are decoded natively, and WebP, BMP, GIF, TIFF, PPM, AVIF and JPEG 2000 through Pillow. The bytes
    choose the decoder, and not the file's name. An animation gives its first frame. If a crop follows, only the part of
    a JPEG that it needs is decoded.

    A column with the role `hr.Mask` gives its stored indices, as height x width. A column with a list of files for each
    sample, as TFDS stores video, gives clips, which have time as their first axis.

    Args:
        mode: The channels of the result: `"RGB"`, `"GRAY"` or `"RGBA"`. `"INDEX"` gives the stored values of a palette
            or grey image, such as the classes of a mask. Alpha is dropped, and not blended.
        apply_exif_orientation: Whether photos are turned upright. Later crops then refer to the upright image. By
            default photos stay as they are stored, except after `hr.read_yolo`, whose labels refer to upright photos.
        dtype: The type of the result: `"uint8"` or `"uint16"`. Colours are scaled to its full range.
        verify: How much is checked for damage. By default all of a JPEG's compressed data is read the first time that a
            process meets the file, to find damage that shows only outside the crop. False leaves that out, so a damaged
            JPEG may give wrong pixels and no error. True also decodes all rows of each PNG, whose checksums are
            verified in any case.
        draft: Whether a JPEG may be decoded at 1/2, 1/4 or 1/8 of its size. That is done if a resize follows, with at
            most crops in between, and the draft is still as large as the resize's result. It is faster, and changes
            pixels by a few levels. The frames of clips are always decoded at their full size.

    Example:
        >>> import PIL.Image
        >>> PIL.Image.new("RGB", (40, 20)).save("cat.jpg")
        >>> hr.read_images(".").transform("image", T.DecodeImage())[0]["image"].shape
        (20, 40, 3)
    """

    _fuses_as = "decode"
    _acts_on = (Image, Mask)

    def __init__(
        self,
        mode: Any = "RGB",
        apply_exif_orientation: bool | None = None,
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
        self._is_orientation_chosen = apply_exif_orientation is not None
        self._dtype = as_dtype(dtype)
        require_choice("mode", self._mode, _CHANNELS)
        require_choice("dtype", str(self._dtype), ("uint8", "uint16"))
        self._pixel: tuple[int, ...] = (_CHANNELS[self._mode],)

    def _for_masks(self) -> "DecodeImage":
        op = copy.copy(self)
        op._mode = "INDEX"
        op._pixel = ()
        return op

    def _upright_by_default(self) -> "DecodeImage":
        if self._is_orientation_chosen:
            return self
        op = copy.copy(self)
        op._upright = True
        op._call = [*self._call, "apply_exif_orientation=True"]
        return op

    def _drafting(self, names: tuple[str, ...]) -> "DecodeImage":
        op = copy.copy(self)
        op._drafted = () if self._mode == "INDEX" else names  # The mean of two indices is not an index.
        return op

    def _run(self, columns: list[Pending], chunk: Chunk) -> list[Pending]:
        decoded = super()._run(columns, chunk)
        for index, pixels in enumerate(decoded):
            is_drafted = chunk.names[index] in (self._drafted or ())
            if is_drafted and isinstance(pixels, Pixels) and pixels.frame_counts is None:
                decoded[index] = replace(pixels, source=pixels.source._replace(is_draft=True))
        return decoded

    def output(self, feature: Feature) -> Feature:
        if _holds_lists_of_files(feature):
            axes = CLIPS[1] if self._pixel else CLIPS[0]
            return Feature(self._dtype, (*(feature.shape or ()), None, None, *self._pixel), axes=axes)
        require_bytes(self, feature)
        return Feature(self._dtype, (None, None, *self._pixel))

    def _run_column(self, column: Pending, feature: Feature, chunk: Chunk) -> Pending:
        if _holds_lists_of_files(feature):
            return self._clips(column, chunk)
        if isinstance(column, Ragged) or (isinstance(column, list) and isinstance(column[0], list)):
            raise RowError(0, f"decoding needs bytes, not list. {_HOW_TO_DECLARE_FRAMES}")
        return self._images(as_blobs(column), chunk)

    def _clips(self, column: Pending, chunk: Chunk) -> Pixels:
        files, frame_counts = _frames_end_to_end(column)
        if not frame_counts.all():
            raise RowError(frame_counts.argmin(), f"the list of frames is empty. {_HOW_TO_DECLARE_IMAGES}")
        clip_of_frame = np.arange(len(frame_counts)).repeat(frame_counts)
        with blaming_rows(clip_of_frame):
            frames = self._images(files, chunk)

        first_frames = frame_counts.cumsum() - frame_counts
        sizes = frames.sizes[first_frames]
        differs = (frames.sizes != sizes[clip_of_frame]).any(axis=1)
        if differs.any():
            frame = differs.argmax()
            row = clip_of_frame[frame]
            own_size, first_size = [" x ".join(map(str, size)) for size in (frames.sizes[frame], sizes[row])]
            raise RowError(row, f"frame {frame - first_frames[row]} is {own_size}, but the first is {first_size}")
        return replace(frames, sizes=sizes, frame_counts=frame_counts)

    def _images(self, files: Blobs, chunk: Chunk) -> Pixels:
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


def _holds_lists_of_files(feature: Feature) -> bool:
    return str(feature.dtype) == "bytes" and len(feature.shape or ()) == 1


def _frames_end_to_end(column: Pending) -> tuple[Blobs, Array]:
    """The files of all clips, and how many of them each clip has."""
    if isinstance(column, Ragged) and isinstance(column.values, Blobs):
        return column.values[int(column.offsets[0]) : int(column.offsets[-1])], column.lengths.astype(np.int64)
    files: list[bytes] = []
    frame_counts = []
    clips: list[Any] = list(rendered(column))
    for row, frames in enumerate(clips):
        is_list = isinstance(frames, list | tuple | np.ndarray | Blobs)
        if not is_list or not all(isinstance(frame, bytes | bytearray) for frame in frames):
            raise RowError(row, "decoding a clip needs a list with the bytes of each frame")
        files.extend(frames)
        frame_counts.append(len(frames))
    return Blobs.of(files), np.array(frame_counts)
