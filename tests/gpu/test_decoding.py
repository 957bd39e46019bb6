"""The kernels decode JPEGs to exactly the CPU's pixels, which other tests hold to Pillow's."""

import numpy as np
import pytest
from gpu_support import assert_same, outcomes
from jpeg_files import ODD_FACTORS, PHOTO, by_opencv, speckled, with_sampling
from PIL import Image
from support import SHARED, encoded, needs_shared, picture

import headrace.transforms as T
from headrace import _native
from headrace._gpu.comparison import DAMAGED, SAME
from headrace._gpu.renderer import Renderer
from headrace._gpu.staging import REFUSALS

SAMPLINGS = ("444", "422", "440", "420", "411")


def assert_whole_and_crops(renderer, files, decode=None, copies=4):
    decode = decode or T.DecodeImage()
    assert_same(renderer, files, decode)
    for size in ((1, 1), (9, 2), (17, 30)):
        assert_same(renderer, files, decode, T.RandomCrop(size, pad_if_needed=True), copies=copies)


@pytest.mark.parametrize("interval", [0, 1, 3, 7])
def test_the_usual_samplings_with_and_without_restart_markers(each_renderer, interval):
    files = [by_opencv(PHOTO, sampling, interval) for sampling in SAMPLINGS]
    files.append(encoded(PHOTO[..., :1], restart_marker_blocks=interval, subsampling=2))
    assert_whole_and_crops(each_renderer, files)
    # Only then are the segments outside the crop left out.
    assert_whole_and_crops(each_renderer, files, T.DecodeImage(verify=False))


@pytest.mark.parametrize("interval", [0, 2])
def test_odd_samplings(renderer, interval):
    files = [with_sampling(factors, interval, 43, 53) for factors in ODD_FACTORS if len(factors) == 3]
    assert_whole_and_crops(renderer, files)


@pytest.mark.parametrize("sampling", SAMPLINGS)
def test_sizes_around_the_edges_of_blocks(renderer, sampling):
    sides = (1, 2, 3, 4, 5, 6, 8, 9, 15, 16, 17, 33)
    files = [by_opencv(picture(height, width), sampling, 0) for height in sides for width in sides]
    assert_same(renderer, files, T.DecodeImage())
    assert_same(renderer, files, T.DecodeImage(), T.RandomCrop(1), copies=3)


def test_every_kind_of_code(each_renderer):
    options = [{"quality": quality, "optimize": optimize} for quality in (1, 50, 100) for optimize in (False, True)]
    files = [encoded(speckled(share), subsampling=0, **each) for share in (0, 0.01, 1) for each in options]
    assert_whole_and_crops(each_renderer, files, copies=1)


def test_more_stretches_than_threads_and_long_segments(each_renderer):
    large = picture(400, 520)
    files = [encoded(large, quality=98), encoded(large, quality=98, restart_marker_rows=2)]
    files.append(encoded(large, subsampling=0, restart_marker_blocks=1))
    assert min(map(len, files[:2])) > 512 * 128
    assert_whole_and_crops(each_renderer, files, copies=1)


def test_flat_areas_in_which_threads_do_not_fall_into_step(each_renderer):
    flat = np.full((640, 800, 3), 255, np.uint8)
    flat[:20, :30], flat[-83:, -93:] = PHOTO[:20, :30], PHOTO
    assert_same(each_renderer, [encoded(flat)], T.DecodeImage())


@pytest.mark.parametrize("mode", ["GRAY", "RGBA"])
def test_modes(renderer, mode):
    assert_whole_and_crops(renderer, [encoded(PHOTO), encoded(PHOTO[..., :1])], T.DecodeImage(mode))


def test_orientations(renderer):
    files = []
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        files.append(encoded(PHOTO, exif=exif, restart_marker_blocks=orientation % 3))
    assert_whole_and_crops(renderer, files, T.DecodeImage(apply_exif_orientation=True))


@needs_shared
def test_photos_as_they_are_and_tiled(renderer):
    files = [path.read_bytes() for path in sorted(SHARED.glob("photos/*/*"))[::15]]
    files += [_native.tiled_jpeg(file, tile_width=32, fewest_columns=2, most_bytes=2 * len(file)) for file in files]
    assert_same(renderer, files, T.DecodeImage(), T.RandomResizedCrop(224))


@needs_shared
def test_files_of_other_writers_agree_or_are_left_to_the_cpu(renderer):
    files = [path.read_bytes() for path in sorted(SHARED.glob("corpus/**/*.jp*g"))]
    found = outcomes(renderer, files, T.DecodeImage())
    assert SAME in found
    assert set(found) <= {SAME, DAMAGED, *REFUSALS}


def test_what_is_left_to_the_cpu(renderer):
    cases = {
        "not a JPEG": encoded(PHOTO, "PNG"),
        "progressive": encoded(PHOTO, progressive=True),
        "neither YCbCr nor grey": encoded(Image.fromarray(PHOTO).convert("CMYK")),
        "unusual sampling or tables": with_sampling([(1, 1)] * 3, 0, 300, 300),
        "markers that are missing": encoded(PHOTO)[:-2],
    }
    found = outcomes(renderer, list(cases.values()), T.DecodeImage())
    assert [reason[: len(start)] for reason, start in zip(found, cases, strict=True)] == list(cases)
    drafted = outcomes(renderer, [encoded(picture(200, 200)), encoded(PHOTO)], T.DecodeImage(draft=True), T.Resize(50))
    assert drafted == ["decoded at a smaller size by draft=True", SAME]


def test_scratch_memory_is_used_in_waves_and_an_image_that_needs_more_is_refused(renderer):
    small = Renderer(renderer.device, scratch_bytes=400_000)
    found = outcomes(small, [encoded(PHOTO), encoded(picture(300, 300))], T.DecodeImage(), copies=12)
    assert found == [SAME, "too large"] * 12
    assert len(small._arena) <= 400_000
