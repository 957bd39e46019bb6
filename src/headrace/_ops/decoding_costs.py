"""Estimates the time of decoding a box of an image file. Only the ratios matter, and no pixel depends on them."""

import numpy as np

from headrace._core.blobs import Blobs
from headrace._core.memory import Array
from headrace._ops.passes import Checking, Stored

RAW, JPEG, PNG = 0, 1, 2
"""The formats in `Stored.headers`."""

# In nanoseconds.
_PASSING_A_BYTE = 2.5
_DECODING_A_BYTE = 1.0
_DECODING_A_PIXEL = 1.2
_KEEPING_A_PIXEL = 0.4

_START_OF_SCAN, _RESTART_INTERVAL, _PROGRESSIVE_FRAME = 0xDA, 0xDD, 0xC2
_MOST_SEGMENTS = 48


class DecodingCosts:
    """For the files of one source. Boxes have a row for each file."""

    def __init__(self, source: Stored) -> None:
        assert isinstance(source.images, Blobs)
        formats, orientations = source.headers[:, 0], source.headers[:, 1]
        self._sizes = source.headers[:, 2:]
        self._file_bytes = source.images.lengths
        self._is_png = formats == PNG
        self._has_restarts, self._is_progressive = _kinds_of_jpeg(source.images, formats == JPEG)
        is_verified_png = self._is_png & (source.checking == Checking.ALL_OF_EVERY_FILE)
        self._is_decoded_whole = (orientations != 1) | is_verified_png

    def of_decoding(self, boxes: Array) -> Array:
        heights, areas = self._sizes[:, 0], self._sizes.prod(axis=1)
        bottoms = boxes[:, 0] + boxes[:, 2]
        # A PNG is unfiltered from its corner on.
        decoded_areas = np.where(self._is_png, bottoms * (boxes[:, 1] + boxes[:, 3]), boxes[:, 2] * boxes[:, 3])
        decoded_share = np.where(self._is_decoded_whole, 1, decoded_areas / areas)

        # The codes above and beside a box must be passed over, unless restart markers allow a jump.
        passed_share = np.where(self._has_restarts, decoded_share, bottoms / heights)
        passed_share = np.where(self._is_decoded_whole | self._is_progressive, 1, passed_share)

        decoding_all = self._file_bytes * _DECODING_A_BYTE + areas * _DECODING_A_PIXEL
        return np.asarray(passed_share * self._file_bytes * _PASSING_A_BYTE + decoded_share * decoding_all)

    def of_keeping(self, boxes: Array) -> Array:
        """Of writing the decoded pixels to memory, and reading them again."""
        return np.asarray(boxes[:, 2] * boxes[:, 3] * _KEEPING_A_PIXEL)


def _kinds_of_jpeg(files: Blobs, is_jpeg: Array) -> tuple[Array, Array]:
    """Whether each file has restart markers, and whether it is progressive."""
    has_restarts, is_progressive = np.zeros((2, len(files)), bool)
    rows = np.flatnonzero(is_jpeg)
    offsets = np.full(len(rows), 2)
    for _ in range(_MOST_SEGMENTS):  # All files step through the segments of their headers together.
        is_inside = offsets + 4 <= files.lengths[rows]
        rows, offsets = rows[is_inside], offsets[is_inside]
        if not len(rows):
            break
        segments = files.starts[rows] + offsets
        markers = files.buffer[segments + 1]
        has_restarts[rows[markers == _RESTART_INTERVAL]] = True
        is_progressive[rows[markers == _PROGRESSIVE_FRAME]] = True

        lengths = files.buffer[segments + 2].astype(np.int64) * 256 + files.buffer[segments + 3]
        goes_on = markers != _START_OF_SCAN
        rows, offsets = rows[goes_on], (offsets + 2 + lengths)[goes_on]
    return has_restarts, is_progressive
