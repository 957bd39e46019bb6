import contextlib
import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps, PngImagePlugin
from support import SHARED, applied, encoded, needs_shared, picture, pillow_pixels, plain, shared_files

import headrace as hr
import headrace.transforms as T

PHOTO = picture(67, 93)
JPEGS = {
    **{f"subsampling {n}": encoded(PHOTO, subsampling=n) for n in range(3)},
    "progressive": encoded(PHOTO, progressive=True),
    "restart markers": encoded(PHOTO, restart_marker_blocks=3),
    "grey": encoded(PHOTO[..., :1]),
    "cmyk": encoded(Image.frombytes("CMYK", (93, 67), picture(67, 93, 4).tobytes())),
    "narrow": encoded(picture(40, 3)),
    "trailing bytes": encoded(PHOTO) + b"trailing",
}
OTHERS = {
    **{
        f"png {mode}": encoded(Image.fromarray(picture(67, 93, 4)).convert(mode), "PNG")
        for mode in ("1", "L", "LA", "P", "RGB", "RGBA")
    },
    **{format: encoded(PHOTO, format) for format in ("WEBP", "BMP", "GIF", "TIFF", "PPM")},
}
CORPUS = shared_files("jpegn/*", "pillow/*", "pngsuite/*.png")


def assert_crops_equal_the_whole(file, count):
    whole = applied(file, T.DecodeImage())
    rng = np.random.default_rng(0)
    for size in [(1, 1), *rng.integers(1, np.add(whole.shape[:2], 1), (3, 2)).tolist()]:
        decoded = hr.from_arrays({"x": [file]}).repeat(count).transform("x", T.DecodeImage(), T.RandomCrop(size))
        cut = hr.from_arrays({"x": whole[None]}).repeat(count).transform("x", T.RandomCrop(size))
        np.testing.assert_array_equal(decoded.batch(count)[0]["x"], cut.batch(count)[0]["x"])


@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA"])
@pytest.mark.parametrize("name", {**JPEGS, **OTHERS})
def test_gives_pillows_pixels(name, mode):
    file = {**JPEGS, **OTHERS}[name]
    np.testing.assert_array_equal(applied(file, T.DecodeImage(mode)), pillow_pixels(file, mode))


@pytest.mark.parametrize("name", JPEGS)
def test_decoding_only_the_crop_changes_no_pixel(name):
    assert_crops_equal_the_whole(JPEGS[name], 150)


def test_a_progressive_jpeg_without_its_last_scans_crops_exactly():
    file = JPEGS["progressive"]
    scans = [index for index in range(len(file)) if file[index : index + 2] == b"\xff\xda"]
    assert_crops_equal_the_whole(file[: scans[2]] + b"\xff\xd9", 50)


@needs_shared
@pytest.mark.parametrize("path", CORPUS)
def test_corpus(path):
    file = path.read_bytes()
    ours = applied(file, T.DecodeImage())
    if path.stem.endswith("16") and path.suffix == ".png":
        deep = applied(file, T.DecodeImage(dtype="uint16"))
        np.testing.assert_array_equal(ours, np.rint(deep / 257))
        theirs = Image.open(path)
        expected = np.dstack([theirs] * 3) if theirs.mode == "I;16" else pillow_pixels(file)
        np.testing.assert_array_equal(deep if theirs.mode == "I;16" else deep >> 8, expected)
    else:
        np.testing.assert_array_equal(ours, pillow_pixels(file))
        np.testing.assert_array_equal(applied(file, T.DecodeImage("GRAY")), pillow_pixels(file, "L"))
    assert_crops_equal_the_whole(file, 25 if path.suffix == ".jpg" else 2)


@needs_shared
def test_photos_stream_through_the_fused_pass():
    photos = hr.read_images(SHARED / "photos")
    fused = photos.transform("image", T.DecodeImage(), T.RandomResizedCrop(224), T.RandomHorizontalFlip())
    by_pillow = photos.transform("image", pillow_pixels, T.RandomResizedCrop(224), T.RandomHorizontalFlip())
    for ours, theirs in zip(fused.batch(40), by_pillow.batch(40), strict=True):
        np.testing.assert_array_equal(ours["image"], theirs["image"])


def test_one_batch_may_mix_formats_whatever_the_names_say(tmp_path):
    files = [JPEGS["grey"], OTHERS["png P"], OTHERS["WEBP"], JPEGS["cmyk"]]
    for index, file in enumerate(files):
        (tmp_path / f"{index}.JPEG").write_bytes(file)
    batch = hr.read_images(tmp_path).transform("image", T.DecodeImage()).batch(4)[0]
    np.testing.assert_array_equal(batch["image"], [pillow_pixels(file) for file in files])


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_a_switch(format, orientation):
    exif = Image.Exif()
    exif[0x0112], exif.endian = orientation, "<>"[orientation % 2]
    file = encoded(PHOTO, format, exif=exif)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(file))))
    decode = T.DecodeImage(apply_exif_orientation=True)
    np.testing.assert_array_equal(applied(file, T.DecodeImage()), pillow_pixels(file))
    np.testing.assert_array_equal(applied(file, decode), upright)
    np.testing.assert_array_equal(applied(file, decode, T.RandomCrop((9, 20))), applied(upright, T.RandomCrop((9, 20))))


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_sixteen_bits_are_scaled_or_kept(format):
    deep = np.arange(39_900, 40_100, dtype=np.uint16).reshape(10, 20, 1)
    file = encoded(deep, format)
    np.testing.assert_array_equal(applied(file, T.DecodeImage()), np.rint(deep / 257).repeat(3, 2))
    np.testing.assert_array_equal(applied(file, T.DecodeImage("GRAY", dtype="uint16")), deep)
    np.testing.assert_array_equal(applied(file, T.DecodeImage("INDEX", dtype="uint16")), deep)
    with pytest.raises(hr.RecordError, match="uint"):
        applied(file, T.DecodeImage("INDEX"))


@pytest.mark.parametrize("file", [JPEGS["cmyk"], OTHERS["png P"], OTHERS["BMP"]], ids=["jpeg", "png", "bmp"])
def test_eight_bits_widen_to_the_full_range(file):
    np.testing.assert_array_equal(applied(file, T.DecodeImage(dtype="uint16")), pillow_pixels(file) * np.uint16(257))


@pytest.mark.parametrize(("format", "options"), [("PNG", {}), ("PNG", {"bits": 2}), ("BMP", {})])
@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_a_palette_mask_gives_its_classes(format, options, dtype):
    classes = picture(9, 11, 1) % 4
    mask = Image.fromarray(classes[..., 0])
    mask.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0, 128, 128, 0])
    np.testing.assert_array_equal(
        applied(encoded(mask, format, **options), T.DecodeImage("INDEX", dtype=dtype)), classes
    )


@pytest.mark.parametrize("file", [JPEGS["progressive"], OTHERS["png RGB"], OTHERS["BMP"]], ids=["jpeg", "png", "bmp"])
def test_a_colour_image_has_no_indices(file):
    with pytest.raises(hr.RecordError, match="indices"):
        applied(file, T.DecodeImage("INDEX"))


@pytest.mark.parametrize("name", ["subsampling 2", "progressive", "restart markers", "png RGB", "WEBP", "BMP"])
@pytest.mark.parametrize("share", [0, 0.02, 0.5, 0.95])
def test_a_truncated_file_is_an_error_even_if_the_crop_is_intact(tmp_path, name, share):
    file = {**JPEGS, **OTHERS}[name]
    (tmp_path / "cut.jpg").write_bytes(file[: int(len(file) * share)])
    dataset = hr.read_images(tmp_path).transform("image", T.DecodeImage(), T.RandomCrop(4))
    for seed in range(8):
        with pytest.raises(hr.RecordError, match=r"cut\.jpg, record 0, column 'image': .*cannot be decoded"):
            list(dataset.to_numpy(seed=seed))


def test_a_cut_jpeg_with_an_end_marker_is_never_filled_with_grey():
    file = JPEGS["subsampling 0"]
    with pytest.raises(hr.RecordError, match="premature end"):
        applied(file[: len(file) // 2] + b"\xff\xd9", T.DecodeImage())


def test_a_jpeg_that_lacks_only_its_end_marker_is_whole():
    file = JPEGS["subsampling 2"]
    np.testing.assert_array_equal(applied(file[:-2], T.DecodeImage()), pillow_pixels(file))


def test_damaged_files_decode_or_raise_but_never_crash():
    rng, files = np.random.default_rng(1), []
    for original in [*JPEGS.values(), OTHERS["png P"]] * 60:
        file = np.frombuffer(original, np.uint8).copy()
        file[rng.integers(200, len(file), 3)] = rng.integers(256, size=3)
        files.append(file.tobytes())
    dataset = hr.from_arrays({"x": files}).transform("x", T.DecodeImage(), T.RandomResizedCrop(8)).batch(32)
    valid = np.concatenate([batch["valid"] for batch in dataset.to_numpy(on_error="mask", max_errors=None)])
    assert len(valid) == len(files)
    assert 0 < valid.sum() < len(files)


def test_a_claim_of_billions_of_pixels_is_refused():
    jpeg, png = bytearray(JPEGS["grey"]), bytearray(OTHERS["png L"])
    frame = jpeg.index(b"\xff\xc0") + 5
    jpeg[frame : frame + 4] = struct.pack(">HH", 60_000, 60_000)
    png[16:24] = struct.pack(">II", 60_000, 60_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    for file in (jpeg, png):
        with pytest.raises(hr.RecordError, match="60000 x 60000 is above the limit"):
            applied(bytes(file), T.DecodeImage())


def test_postscript_is_not_run():
    with pytest.raises(hr.RecordError, match="no known format"):
        applied(encoded(PHOTO, "EPS"), T.DecodeImage())


def test_a_download_that_ends_in_zeros_is_not_grey():
    file = encoded(picture(240, 320), quality=95)
    with pytest.raises(hr.RecordError, match="cannot be decoded"):
        applied(file[: len(file) // 2].ljust(len(file), b"\0"), T.DecodeImage(), T.CenterCrop(8))


@pytest.mark.usefixtures("kernels")
@pytest.mark.parametrize("options", [{}, {"restart_marker_rows": 4}, {"progressive": True}], ids=str)
def test_a_jpegs_verdict_is_that_of_its_whole_image_under_any_crop_and_at_any_time(options):
    def crop_or_none(file, *ops):
        with contextlib.suppress(hr.RecordError):
            return plain(applied(file, *ops))

    file, rng, missed = encoded(picture(120, 160), **options), np.random.default_rng(0), 0
    for at in rng.integers(700, len(file) - 300, 40).tolist():
        damaged = file[:at] + bytes(200) * (at % 2) + file[at + 200 :]
        whole = None
        with contextlib.suppress(hr.RecordError):
            whole = applied(damaged, T.DecodeImage())
        for crop in (T.RandomCrop(9), T.CenterCrop(30), T.RandomCrop(9)):  # A sound file is known after the first.
            expected = None if whole is None else plain(applied(whole, crop))
            assert crop_or_none(damaged, T.DecodeImage(), crop) == expected
        missed += whole is None and crop_or_none(damaged, T.DecodeImage(verify=False), T.RandomCrop(9)) is not None
    assert missed or options.get("progressive")


def test_more_sound_jpegs_than_the_first_tables_hold_leave_a_damaged_one_unknown():
    file = encoded(picture(64, 16))
    copies = [file[:2] + b"\xff\xfe\0\4" + number.to_bytes(2) + file[2:] for number in range(10_000)]
    copies.append(copies[-1][:-80].rstrip(b"\xff") + b"\xff\xd9")
    dataset = hr.from_arrays({"x": copies}).transform("x", T.DecodeImage(), T.CenterCrop(1)).batch(1000)
    loader = dataset.to_numpy(on_error="mask")
    for _ in range(2):
        assert np.flatnonzero(~np.concatenate([batch["valid"] for batch in loader])).tolist() == [10_000]


def with_orientation_in(place):
    xmp, exif, texts = '<rdf:Description tiff:Orientation="6"/>', Image.Exif(), PngImagePlugin.PngInfo()
    exif[0x0112] = 8
    if place.startswith("JPEG"):
        return encoded(PHOTO, xmp=xmp.encode(), **({"exif": exif} if "EXIF" in place else {}))
    if place == "PNG, EXIF after the pixels":
        file = encoded(PHOTO, "PNG", exif=exif)
        start, pixels = file.index(b"eXIf") - 4, file.index(b"IDAT") - 4
        return file[:start] + file[pixels:-12] + file[start:pixels] + file[-12:]
    if place == "PNG, EXIF as text":
        texts.add_text("Raw profile type exif", f"\nexif\n{len(exif.tobytes())}\n{exif.tobytes().hex()}\n", zip=True)
    else:
        texts.add_itxt("XML:com.adobe.xmp", "<tiff:Orientation>5</tiff:Orientation>", zip="compressed" in place)
    return encoded(PHOTO, "PNG", pnginfo=texts)


@pytest.mark.parametrize(
    "place",
    [
        "JPEG, XMP",
        "JPEG, XMP and EXIF",
        "PNG, XMP",
        "PNG, compressed XMP",
        "PNG, EXIF as text",
        "PNG, EXIF after the pixels",
    ],
)
def test_an_orientation_is_found_wherever_pillow_finds_it(place):
    file = with_orientation_in(place)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(file))))
    assert upright.shape[:2] == PHOTO.shape[1::-1]
    np.testing.assert_array_equal(applied(file, T.DecodeImage(apply_exif_orientation=True)), upright)


@pytest.mark.parametrize(
    ("file", "op", "message"),
    [
        (b"P5 2 1 20\n\x01\x02", T.DecodeImage("INDEX"), "rescaled"),
        (b"P6 1 1 65535\n" + bytes(6), T.DecodeImage(dtype="uint16"), "8 of its 16 bits"),
        (encoded(np.int32([[0, 100]]), "TIFF"), T.DecodeImage(), "no known range"),
    ],
    ids=["pgm", "ppm", "tiff"],
)
def test_values_that_pillow_would_alter_are_refused(file, op, message):
    with pytest.raises(hr.RecordError, match=message):
        applied(file, op)
