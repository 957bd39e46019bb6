"""The core's reading of Huffman codes and restart markers, in files that Pillow and OpenCV write."""

import re

import numpy as np
import pytest
from jpeg_files import ODD_FACTORS, PHOTO, USUAL_FACTORS, by_opencv, speckled, with_sampling
from PIL import Image
from support import applied, encoded, picture, pillow_pixels, variations

import headrace as hr
import headrace.transforms as T

RESTART = re.compile(rb"\xff[\xd0-\xd7]")


def left_to_libjpeg(file):
    """The core does not read a scan that has a fill byte."""
    return file[:-1] + b"\xff\xd9"


def assert_crops_are_those_of(whole, file, mode="RGB"):
    for size in ((1, 1), (9, 2), (17, 30), (whole.shape[0] - 1, whole.shape[1] - 1)):
        crop = T.RandomCrop(np.minimum(size, whole.shape[:2]).tolist())
        np.testing.assert_array_equal(variations(file, T.DecodeImage(mode), crop), variations(whole, crop))


@pytest.mark.usefixtures("kernels")
@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("quality", [1, 75, 100])
@pytest.mark.parametrize("share", [0, 0.01, 1])
def test_every_kind_of_code(share, quality, optimize):
    file = encoded(speckled(share), quality=quality, optimize=optimize, subsampling=0)
    np.testing.assert_array_equal(applied(file, T.DecodeImage()), pillow_pixels(file))
    assert_crops_are_those_of(pillow_pixels(file), file)


@pytest.mark.usefixtures("kernels")
@pytest.mark.parametrize("share", [0.01, 1])
def test_no_code_sends_a_sound_file_back_to_libjpeg(share):
    """That would hide a fault of the reader behind the right pixels. libjpeg would meet the emptied last row."""
    file = encoded(speckled(share), quality=100, subsampling=0, restart_marker_rows=1)
    emptied = file[: list(RESTART.finditer(file))[-1].end()] + b"\xff\xd9"
    centre = applied(emptied, T.DecodeImage(verify=False), T.CenterCrop((71, 93)))
    np.testing.assert_array_equal(centre, pillow_pixels(file)[6:77])


def test_a_block_with_only_its_last_coefficient():
    wave = np.cos((2 * np.arange(40) + 1) * 7 * np.pi / 16)
    file = encoded((128 + 100 * np.outer(wave, wave))[..., None].astype(np.uint8), quality=50)
    assert_crops_are_those_of(pillow_pixels(file), file)


@pytest.mark.parametrize("interval", [0, 3])
def test_flipped_bits_give_what_libjpeg_makes_of_them(interval):
    def outcome(file):
        try:
            return applied(file, T.DecodeImage()).tobytes()
        except hr.RecordError:
            return None

    file, rng, outcomes = by_opencv(speckled(0.05), 420, interval), np.random.default_rng(1), set()
    for place in rng.integers(file.index(b"\xff\xda") + 14, len(file) - 2, 150):
        damaged = file[:place] + bytes([file[place] ^ 1 << rng.integers(8)]) + file[place + 1 :]
        ours = outcome(damaged)
        assert ours == outcome(left_to_libjpeg(damaged))
        outcomes.add(ours)
    assert None in outcomes
    assert len(outcomes) > 20


@pytest.mark.parametrize("interval", [0, 1, 2, 5, 12, 1000])
@pytest.mark.parametrize("sampling", [444, 422, 420, 440, 411])
def test_crops_have_pillows_pixels(sampling, interval):
    file = by_opencv(PHOTO, sampling, interval)
    assert_crops_are_those_of(pillow_pixels(file), file)


@pytest.mark.parametrize("size", [(33, 33), (34, 34), (35, 36), (49, 37), (48, 48), (2, 70), (70, 2)])
def test_a_last_tile_of_a_few_pixels(size):
    for sampling in (422, 420, 411):
        file = by_opencv(picture(*size), sampling, 1)
        assert_crops_are_those_of(pillow_pixels(file), file)


@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA"])
@pytest.mark.parametrize(
    "options",
    [
        {"image": PHOTO[..., :1]},
        {"image": PHOTO[..., :1], "subsampling": 2},
        {"image": Image.frombytes("CMYK", (93, 83), picture(83, 93, 4).tobytes())},
        {"image": PHOTO, "keep_rgb": True},
        {"image": PHOTO, "progressive": True},
        {"image": PHOTO, "quality": 1},
    ],
    ids=["grey", "grey with sampling factors", "cmyk", "rgb", "progressive", "more markers than data"],
)
def test_other_kinds_of_file(options, mode):
    file = encoded(**options, restart_marker_blocks=1)
    assert_crops_are_those_of(pillow_pixels(file, mode), file, mode)


@pytest.mark.parametrize("interval", [0, 2])
@pytest.mark.parametrize("factors", ODD_FACTORS, ids=str)
def test_odd_sampling_factors(factors, interval):
    file = with_sampling(factors, interval)
    assert_crops_are_those_of(pillow_pixels(file), file)


@pytest.mark.parametrize("factors", [*USUAL_FACTORS, *ODD_FACTORS], ids=str)
def test_drafts_of_crops_are_those_of_libjpegs_whole_image(factors):
    crop = T.RandomResizedCrop(12, scale=(0.01, 1))
    for interval in (0, 1):
        file = with_sampling(factors, interval, 203, 317)
        theirs = variations(left_to_libjpeg(file), T.DecodeImage(draft=True, verify=True), crop, count=100)
        np.testing.assert_array_equal(variations(file, T.DecodeImage(draft=True), crop, count=100), theirs)


def test_a_colour_space_that_only_adobes_marker_tells():
    cmyk = encoded(Image.frombytes("CMYK", (93, 83), picture(83, 93, 4).tobytes()))
    transform = cmyk.index(b"Adobe") + 11
    ycck = cmyk[:transform] + b"\2" + cmyk[transform + 1 :]
    assert_crops_are_those_of(pillow_pixels(ycck), ycck)


def test_a_frame_of_a_video_that_leaves_out_the_standard_tables():
    file = encoded(PHOTO)
    bare = file[: file.index(b"\xff\xc4")] + file[file.index(b"\xff\xda") :]
    applied(encoded(PHOTO, optimize=True), T.DecodeImage())  # Its tables must not linger.
    assert_crops_are_those_of(pillow_pixels(file), bare)


@pytest.mark.usefixtures("kernels")
@pytest.mark.parametrize(("interval", "segment"), [(1, 0), (1, 5 * 12), (2, 5 * 6), (12, 0), (8, 0)])
def test_segments_above_and_beside_the_crop_are_not_decoded(interval, segment):
    file = by_opencv(PHOTO, 444, interval) + b"trailing"
    end = list(RESTART.finditer(file))[segment].start()
    damaged = file[: end - 20] + file[end:]
    centre = applied(damaged, T.DecodeImage(verify=False), T.CenterCrop(11))
    np.testing.assert_array_equal(centre, applied(pillow_pixels(file), T.CenterCrop(11)))
    for ops in ([T.DecodeImage()], [T.DecodeImage(), T.CenterCrop(11)]):
        with pytest.raises(hr.RecordError, match="cannot be decoded"):
            applied(damaged, *ops)


@pytest.mark.parametrize("lost", [1, 8, 24])
def test_lost_segments_are_an_error_and_not_a_shifted_picture(lost):
    file = by_opencv(PHOTO, 444, 1)
    markers = [match.start() for match in RESTART.finditer(file)]
    with pytest.raises(hr.RecordError, match="cannot be decoded"):
        applied(file[: markers[2]] + file[markers[2 + lost] :], T.DecodeImage(), T.CenterCrop(11))


def test_segments_that_changed_places_are_an_error():
    file = by_opencv(PHOTO, 444, 12)
    first, second, third = [match.start() for match in RESTART.finditer(file)][4:7]
    swapped = file[:first] + file[second:third] + file[first:second] + file[third:]
    with pytest.raises(hr.RecordError, match="cannot be decoded"):
        applied(swapped, T.DecodeImage(), T.CenterCrop(11))


def test_a_cut_below_the_crop_is_an_error():
    file = by_opencv(PHOTO, 444, 1)
    for cut in (file[:-300], file[:-300] + bytes(300), file[:-300] + b"\xff\xd9"):
        with pytest.raises(hr.RecordError, match="cannot be decoded"):
            applied(cut, T.DecodeImage(), T.CenterCrop(11))


def test_files_that_are_odd_but_whole():
    file = by_opencv(PHOTO, 420, 1)
    with_fill_bytes = RESTART.sub(lambda marker: b"\xff" + marker[0], file)
    for odd in (file[:-2], with_fill_bytes, file + file):
        assert_crops_are_those_of(pillow_pixels(file), odd)
