"""The kernels accept a damaged JPEG only if the CPU does, and then give its pixels. CI runs this under sanitizers."""

from collections import Counter

import numpy as np
import pytest
from gpu_support import outcomes
from support import encoded, picture

import headrace.transforms as T
from headrace._gpu import renderer as rendering
from headrace._gpu.comparison import DAMAGED, DIFFERENT, REJECTIONS, SAME
from headrace._gpu.renderer import Renderer, Verdict

PHOTO = picture(56, 72)
FILES = {
    "4:2:0": encoded(PHOTO, quality=95),
    "4:4:4": encoded(PHOTO, subsampling=0, optimize=True),
    "restarts": encoded(PHOTO, subsampling=1, restart_marker_blocks=3),
    "grey": encoded(PHOTO[..., :1], quality=30),
}


def damaged_copies(file, count):
    """Half are damaged in their codes, where the host does not look."""
    rng, scan = np.random.default_rng(len(file)), file.index(b"\xff\xda") + 14
    for number in range(count):
        at = int(rng.integers(*((scan, len(file) - 2) if number % 2 else (2, scan))))
        length = int(rng.choice([1, 1, 2, 30]))
        noise = rng.integers(0, 255, length, np.uint8).tobytes()
        flipped = bytes([file[at] ^ 1 << int(rng.integers(8))])
        middle, skipped = [(flipped, 1), (flipped, 1), (noise, length), (noise, 0), (b"", length)][number % 5]
        copy = file[:at] + middle + file[at + skipped :]
        frame = copy.find(b"\xff\xc0")
        if max(copy[frame + 5], copy[frame + 7]) < 2:  # A header that claims a vast image only takes long.
            yield copy


@pytest.mark.parametrize("verify", [None, False])
@pytest.mark.parametrize("name", FILES)
def test_damaged_files(renderer, monkeypatch, name, verify):
    # Each file gets an arena of just its size, so that a sanitizer sees any step past it.
    monkeypatch.setattr(rendering, "_HEADROOM", 1)
    found = Counter(
        outcomes(Renderer(renderer.device), [file], T.DecodeImage(verify=verify), T.RandomResizedCrop(16), seed=seed)[0]
        for seed, file in enumerate(damaged_copies(FILES[name], 200))
    )
    assert DIFFERENT not in found
    assert min(found[SAME], found[DAMAGED]) >= 10


def test_codes_that_run_out_or_are_bad(each_renderer):
    file = FILES["4:2:0"]
    middle = len(file) // 2
    cut, no_code = file[:middle].rstrip(b"\xff") + b"\xff\xd9", file[:middle] + b"\xff\0" * 8 + file[middle:]
    found = outcomes(each_renderer, [file, cut, no_code, file], T.DecodeImage())
    assert found[:2] == [SAME, DAMAGED]
    assert found[2] in (DAMAGED, REJECTIONS[Verdict.BAD_CODES])  # Some versions of libjpeg pass over a bad code.
    assert found[3] == SAME


def test_coefficients_on_which_decoders_disagree_go_to_the_cpu(each_renderer):
    file = encoded(PHOTO, quality=100)
    table = file.index(b"\xff\xdb") + 5
    amplified = file[:table] + b"\xfa" * 64 + file[table + 64 :]
    assert outcomes(each_renderer, [amplified], T.DecodeImage()) == [REJECTIONS[Verdict.OUT_OF_RANGE]]


def test_damage_is_found_below_the_crop(renderer):
    file = encoded(picture(200, 60))
    cut = file[:-200].rstrip(b"\xff") + b"\xff\xd9"
    assert outcomes(renderer, [cut], T.DecodeImage(), T.CenterCrop(20)) == [DAMAGED]
    assert outcomes(renderer, [cut], T.DecodeImage(verify=False), T.CenterCrop(20)) == [SAME]
