"""Images that Pillow decodes come out as they are stored, whatever their format."""

import numpy as np
import pytest
from PIL import Image
from support import applied, encoded, picture

import headrace as hr
import headrace.transforms as T

PHOTO = picture(6, 10)


@pytest.mark.parametrize("compression", [None, "tiff_lzw"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_tiff_is_turned_only_on_request_like_a_png(orientation, compression):
    exif = Image.Exif()
    exif[0x0112] = orientation
    tiff, png = encoded(PHOTO, "TIFF", exif=exif, compression=compression), encoded(PHOTO, "PNG", exif=exif)
    np.testing.assert_array_equal(applied(tiff, T.DecodeImage()), PHOTO)
    upright = T.DecodeImage(apply_exif_orientation=True)
    np.testing.assert_array_equal(applied(tiff, upright), applied(png, upright))


@pytest.mark.parametrize("format", ["GIF", "WEBP", "PNG"])
def test_an_animation_gives_its_first_frame(format):
    first, second = (Image.new("RGB", (4, 4), (level,) * 3) for level in (10, 200))
    file = encoded(first, format, save_all=True, append_images=[second], lossless=True)
    assert np.unique(applied(file, T.DecodeImage())).tolist() == [10]


def test_a_pointer_of_git_lfs_is_called_one():
    pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 12345\n"
    with pytest.raises(hr.RecordError, match="pointer of Git LFS"):
        applied(pointer, T.DecodeImage())
