"""Files of which Pillow alone would give a part, or other values."""

import io
import struct

import cv2
import numpy as np
import pytest
from PIL import Image, TiffImagePlugin
from support import applied, encoded, picture

import headrace as hr
import headrace.transforms as T

PHOTO = picture(6, 8)


def tiff(pixels, width, bits, **more):
    """One uncompressed row, in layouts that Pillow reads but does not write."""
    numbers = {"colours": 262, "bands": 277, "planar": 284, "extra": 338, "sample_format": 339}
    tags = {256: width, 257: 1, 258: bits, 259: 1, 262: 1, 273: 8, 277: 1, 278: 1, 279: len(pixels)}
    tags.update({numbers[name]: value for name, value in more.items()})
    entries = b"".join(struct.pack("<HHIHxx", tag, 3, 1, value) for tag, value in sorted(tags.items()))
    return b"II*\0" + struct.pack("<I24sH", 32, pixels, len(tags)) + entries + bytes(4)


def jpeg_2000(values, bits):
    """A writer takes half its range from each sample, so the shift keeps the values when the header says `bits`."""
    room = 8 if bits <= 8 else 16
    shifted = np.array([values]) + 2 ** (room - 1) - 2 ** (bits - 1)
    file = bytearray(encoded(shifted.astype(f"uint{room}"), "JPEG2000"))
    file[file.index(b"ihdr") + 14] = file[file.index(b"\xff\x4f\xff\x51") + 42] = bits - 1
    return bytes(file)


def pages(*kinds, **options):
    with TiffImagePlugin.AppendingTiffWriter(file := io.BytesIO()) as writer:
        for kind in kinds:
            Image.fromarray(PHOTO[:: 1 + kind]).save(writer, "TIFF", tiffinfo={254: kind}, **options)
            writer.newFrame()
    return file.getvalue()


def by_opencv(suffix, pixels):
    return cv2.imencode(suffix, pixels, [cv2.IMWRITE_JPEG2000_COMPRESSION_X1000, 1000] * (suffix == ".jp2"))[
        1
    ].tobytes()


@pytest.mark.parametrize(
    ("file", "bits", "values"),
    [
        (tiff(bytes.fromhex("fff000800001"), 4, 12), 12, [4095, 0, 2048, 1]),
        (tiff(bytes.fromhex("f071"), 4, 4), 4, [15, 0, 7, 1]),
        *((jpeg_2000([2**bits - 1, 0, 3, 1], bits), bits, [2**bits - 1, 0, 3, 1]) for bits in (4, 8, 12, 16)),
    ],
    ids=lambda value: value[:2].hex() if isinstance(value, bytes) else str(value),
)
def test_grey_of_any_depth_is_scaled_by_its_own_range(file, bits, values):
    for dtype in ("uint8", "uint16"):
        expected = np.rint(np.array(values) / (2**bits - 1) * np.iinfo(dtype).max)
        assert applied(file, T.DecodeImage(dtype=dtype))[0, :, 1].tolist() == expected.tolist()
    assert applied(file, T.DecodeImage("INDEX", dtype="uint16")).ravel().tolist() == values


def test_a_deep_tiff_in_which_zero_is_white():
    file = tiff(struct.pack("<2H", 0, 65535), 2, 16, colours=0)
    assert applied(file, T.DecodeImage("GRAY")).ravel().tolist() == [255, 0]


def test_deep_colour_in_a_tiff_is_scaled_to_eight_bits():
    file = by_opencv(".tiff", np.uint16([[[0, 100 * 257, 65535]]]))
    assert applied(file, T.DecodeImage()).ravel().tolist() == [255, 100, 0]


@pytest.mark.parametrize(
    "file",
    [pages(0, 1, 1), encoded(Image.fromarray(PHOTO).convert("RGBA"), "TIFF"), encoded(PHOTO, "JPEG2000", no_jp2=True)],
    ids=["previews", "alpha", "a bare codestream"],
)
def test_what_hides_no_colours_is_read(file):
    np.testing.assert_array_equal(applied(file, T.DecodeImage()), PHOTO)


DEEP_COLOUR = np.full((64, 64, 3), 65535, np.uint16)
REFUSED = {
    "pages": (pages(0, 0), {}, "several pages"),
    "a page after a preview": (pages(0, 1, 2), {}, "several pages"),
    "pages of a BigTIFF": (pages(0, 0, big_tiff=True), {}, "several pages"),
    "a fourth band": (tiff(bytes(4), 1, 8, colours=2, bands=4, extra=0), {"mode": "RGBA"}, "4 bands"),
    "a fourth band under RGB": (encoded(Image.new("RGBX", (4, 4)), "TIFF"), {}, "4 bands"),
    "bands beside grey": (tiff(bytes(2), 1, 8, bands=2, planar=2, extra=0), {}, "bands"),
    "thirteen bands": (tiff(bytes(13), 1, 8, bands=13), {}, "bands"),
    "deep planes": (tiff(bytes(6), 1, 16, colours=2, bands=3, planar=2), {}, "band by band"),
    "signed": (tiff(b"\xff", 1, 8, sample_format=2), {}, "signed 8-bit"),
    "deep colour in TIFF": (by_opencv(".tiff", DEEP_COLOUR), {"dtype": "uint16"}, "8 of its 16 bits"),
    "deep colour in JPEG 2000": (by_opencv(".jp2", DEEP_COLOUR), {}, "16-bit"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_would_be_lost_is_refused(name):
    file, options, message = REFUSED[name]
    with pytest.raises(hr.RecordError, match=message):
        applied(file, T.DecodeImage(**options))


def with_xmp(format, xmp):
    if format == "JPEG2000":
        box = b"uuid" + bytes.fromhex("be7acfcb97a942e89c71999491e3afac") + xmp
        return encoded(PHOTO, format) + struct.pack(">I", 4 + len(box)) + box
    if format == "GIF":
        trailer = b"\1" + bytes(range(255, -1, -1)) + b"\0"
        return encoded(PHOTO, format)[:-1] + b"\x21\xff\x0bXMP DataXMP" + xmp + trailer + b";"
    return encoded(PHOTO, format, **({"tiffinfo": {700: xmp}} if format == "TIFF" else {"xmp": xmp}))


@pytest.mark.parametrize("format", ["WEBP", "TIFF", "JPEG2000", "GIF"])
@pytest.mark.parametrize(
    "xmp", [b'<a tiff:Orientation="6"/>', b"<a tiff:Orientation='6'/>", b"<tiff:Orientation>\n6</tiff:Orientation>"]
)
def test_orientation_in_xmp(format, xmp):
    stored = applied(encoded(PHOTO, format), T.DecodeImage())
    upright = applied(with_xmp(format, xmp), T.DecodeImage(apply_exif_orientation=True))
    np.testing.assert_array_equal(upright, np.rot90(stored, -1))


def test_exif_counts_before_xmp():
    exif = Image.Exif()
    exif[0x0112] = 1
    file = encoded(PHOTO, "WEBP", lossless=True, exif=exif, xmp=b"<a tiff:Orientation='6'/>")
    np.testing.assert_array_equal(applied(file, T.DecodeImage(apply_exif_orientation=True)), PHOTO)
