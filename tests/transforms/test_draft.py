import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps
from support import applied, encoded, needs_shared, picture, plain, samples_of, shared_files

import headrace as hr
import headrace.transforms as T
from headrace._plan.reference import reference_samples

DRAFT, FULL = T.DecodeImage(draft=True), T.DecodeImage()
PHOTO = picture(131, 187)
JPEGS = {
    **{f"subsampling {n}": encoded(PHOTO, subsampling=n) for n in range(3)},
    "progressive": encoded(PHOTO, progressive=True),
    "grey": encoded(PHOTO[..., :1]),
    "cmyk": encoded(Image.frombytes("CMYK", (187, 131), picture(131, 187, 4).tobytes())),
}
JPEG = JPEGS["subsampling 2"]
RAMPS = np.dstack([*np.mgrid[:201, :233], np.zeros((201, 233))]).astype(np.uint8)
"""A shift of one pixel changes them by one level."""


def difference(ours, theirs):
    assert ours.shape == np.shape(theirs)
    return ours.astype(float) - np.asarray(theirs)


def assert_aligned(drafted, full):
    errors = difference(drafted, full)[..., :2]
    assert errors.any()
    assert abs(errors[1:-1, 1:-1].mean(axis=(0, 1))).max() < 0.5
    assert abs(errors).max() <= 4


@pytest.mark.parametrize("size", [(16, 23), (17, 23), (32, 46), (8, 47), (65, 93), (66, 10), (200, 20)])
@pytest.mark.parametrize("name", JPEGS)
def test_is_within_rounding_of_pillows_draft(name, size):
    image = Image.open(io.BytesIO(JPEGS[name]))
    _, box = image.draft(None, size[::-1])
    theirs = image.convert("RGB").resize(size[::-1], Image.Resampling.BILINEAR, box)
    errors = abs(difference(applied(JPEGS[name], DRAFT, T.Resize(size)), theirs))
    assert errors[:-1, :-1].max() <= 2  # Pillow gives full weight to a last pixel that is mostly padding.


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("op", [T.Resize((20, 21)), T.RandomResizedCrop(12, (0.4, 0.9))], ids=repr)
def test_stays_aligned_in_any_orientation(orientation, op):
    exif = Image.Exif()
    exif[0x0112] = orientation
    file = encoded(RAMPS, quality=100, subsampling=0, exif=exif)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(file))))
    decode = T.DecodeImage(apply_exif_orientation=True, draft=True)
    assert_aligned(applied(file, decode, op, seed=orientation), applied(upright, op, seed=orientation))


@pytest.mark.parametrize("options", [{}, {"interpolation": "bicubic"}, {"align_corners": True}], ids=str)
def test_stays_aligned_without_antialiasing(options):
    file, ops = encoded(RAMPS, quality=100), (T.CenterCrop((171, 179)), T.Resize(35, antialias=False, **options))
    assert_aligned(applied(file, DRAFT, *ops), applied(file, FULL, *ops))


@pytest.mark.parametrize(
    ("file", "options", "ops"),
    [
        (JPEG, {}, []),
        (JPEG, {}, [T.RandomCrop(20)]),
        (JPEG, {}, [T.CenterCrop(39), T.Resize(20)]),
        (JPEG, {}, [T.CenterCrop(140), T.Resize(9)]),
        (JPEG, {}, [T.ToDtype("float32"), T.Resize(9)]),
        (JPEG, {}, [T.RandomHorizontalFlip(0), T.Resize(9)]),
        (JPEG, {}, [T.RandomApply([T.Resize(9)], 1)]),
        (JPEG, {}, [np.copy, T.Resize(9)]),
        (JPEGS["grey"], {"mode": "INDEX"}, [T.Resize(9, "nearest")]),
        (encoded(PHOTO, "PNG"), {}, [T.Resize(9)]),
        (encoded(PHOTO, "BMP"), {}, [T.Resize(9)]),
    ],
    ids=lambda value: "file" if isinstance(value, bytes) else None,
)
def test_otherwise_changes_nothing(file, options, ops):
    drafted, full = (applied(file, T.DecodeImage(**options, draft=draft), *ops) for draft in (True, False))
    np.testing.assert_array_equal(drafted, full)


def test_masks_and_boxes_are_as_without_it():
    scenes = hr.from_arrays({"image": [JPEG], "mask": [JPEGS["grey"]], "boxes": np.float32([[[30, 20, 150, 99]]])})
    roles = {"image": hr.Image(), "mask": hr.Mask(), "boxes": hr.Boxes()}
    drafted, full = (plain(scenes.transform(roles, op, T.RandomResizedCrop(12))[0]) for op in (DRAFT, FULL))
    assert drafted.pop("image") != full.pop("image")
    assert drafted == full


SIDE = st.integers(3, 150)
CROP = st.builds(T.CenterCrop, SIDE) | st.builds(T.RandomCrop, SIDE, st.integers(0, 9), st.just(True), st.just(7))
FILTER = st.sampled_from(["nearest", "bilinear", "bicubic"])
RESIZE = st.one_of(
    st.builds(T.Resize, st.integers(1, 30), FILTER, antialias=st.booleans()),
    st.builds(T.Resize, st.integers(1, 30), FILTER, antialias=st.just(False), align_corners=st.just(True)),
    st.builds(T.RandomResizedCrop, st.integers(1, 30), interpolation=FILTER),
)
MIXED = [*JPEGS.values(), encoded(picture(60, 45)), encoded(picture(70, 90), "PNG"), encoded(picture(33, 48), "BMP")]


@settings(max_examples=60)
@given(
    st.sampled_from([{}, {"mode": "GRAY"}, {"mode": "RGBA", "dtype": "uint16"}, {"verify": True}]),
    st.lists(CROP, max_size=2),
    RESIZE,
    st.lists(st.builds(T.RandomCrop, st.integers(1, 9), pad_if_needed=st.just(True)) | RESIZE, max_size=1),
)
def test_pixels_depend_on_neither_fusion_nor_the_rest_of_the_chunk(options, crops, resize, after):
    dataset = hr.from_arrays({"x": MIXED}).transform("x", T.DecodeImage(**options, draft=True), *crops, resize, *after)
    as_list = dataset.batch(len(MIXED), collate=lambda samples: {"x": [sample["x"] for sample in samples]})
    assert samples_of([as_list[0]]) == plain(reference_samples(dataset._node, len(MIXED)))


@needs_shared
@pytest.mark.parametrize("path", shared_files("jpegn/*"))
def test_decoding_only_a_part_changes_no_pixel(path):
    files, shortest = hr.from_arrays({"x": [path.read_bytes()]}).repeat(8), min(Image.open(path).size)
    for reduction in (2, 4, 8):
        ops = T.RandomResizedCrop(max(shortest // reduction * 2 // 3, 1), (0.6, 1)), T.RandomCrop(1)
        part = files.transform("x", DRAFT, *ops)
        whole = files.transform("x", T.DecodeImage(draft=True, verify=True), *ops)
        assert plain(part.batch(8)[0]) == plain(whole.batch(8)[0])


@pytest.mark.parametrize("crop", [40, 140])
@pytest.mark.parametrize("name", ["subsampling 2", "progressive"])
def test_a_truncated_file_is_named(name, crop):
    files = hr.from_arrays({"x": [encoded(picture(150, 150)), JPEGS[name][: len(JPEGS[name]) * 9 // 10]]})
    with pytest.raises(Exception, match=r"(?s)record 1.*cannot be decoded"):
        files.transform("x", DRAFT, T.CenterCrop(crop), T.Resize(5)).batch(2)[0]


def test_new_options_show_only_when_given():
    assert [repr(op) for op in (FULL, DRAFT, T.Resize(8))] == ["DecodeImage()", "DecodeImage(draft=True)", "Resize(8)"]
