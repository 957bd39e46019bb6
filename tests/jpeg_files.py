"""JPEGs of many kinds, from Pillow and OpenCV."""

import struct

import cv2
import numpy as np
from support import encoded, picture

PHOTO = picture(83, 93)
USUAL_FACTORS = [[luma, (1, 1), (1, 1)] for luma in ((1, 1), (2, 1), (1, 2), (2, 2), (4, 1))]
ODD_FACTORS = [
    *([luma, (1, 1), (1, 1)] for luma in ((3, 1), (1, 3), (3, 2), (4, 2), (2, 4))),
    [(1, 1), (2, 2), (2, 2)],
    [(2, 2), (2, 1), (1, 2)],
    [(4, 1), (2, 1), (1, 1)],
    [(1, 4), (1, 2), (1, 1)],
    [(2, 1), (2, 1), (2, 1)],
    [(2, 2), (1, 1), (1, 1), (2, 2)],
]


def by_opencv(image, sampling, interval):
    factors = getattr(cv2, f"IMWRITE_JPEG_SAMPLING_FACTOR_{sampling}")
    options = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, factors, cv2.IMWRITE_JPEG_RST_INTERVAL, interval]
    return cv2.imencode(".jpg", image, options)[1].tobytes()


def with_sampling(factors, interval, height=83, width=93):
    """No library writes these, so a grey file's blocks are dealt out to components with the (across, down) given."""
    across, down = 8 * np.max(factors, axis=0)
    blocks, mcus = int(np.prod(factors, axis=1).sum()), -(-height // down) * -(-width // across)
    noise = np.random.default_rng(0).integers(112, 144, (8 * mcus, 8 * blocks, 1), np.uint8)
    grey = encoded(noise, restart_marker_blocks=interval * blocks)
    count, tables = len(factors), grey[grey.index(b"\xff\xc4") : grey.index(b"\xff\xdd" if interval else b"\xff\xda")]
    frame = struct.pack(">HHBHHB", 0xFFC0, 8 + 3 * count, 8, height, width, count)
    frame += b"".join(bytes([n + 1, h << 4 | v, 0]) for n, (h, v) in enumerate(factors))
    scan = struct.pack(">HHHHHB", 0xFFDD, 4, interval, 0xFFDA, 6 + 2 * count, count)
    scan += b"".join(bytes([n + 1, 0]) for n in range(count))
    return grey[: grey.index(b"\xff\xc0")] + frame + tables + scan + grey[grey.index(b"\xff\xda") + 7 :]


def speckled(share):
    """Lone extreme pixels give long runs, large values and the longest codes; all noise gives blocks with no end."""
    rng = np.random.default_rng(0)
    return np.where(rng.random((83, 93, 1)) < share, rng.choice([0, 255], PHOTO.shape), PHOTO // 4).astype(np.uint8)
