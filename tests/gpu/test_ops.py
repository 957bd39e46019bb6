"""The kernels give exactly the CPU's bits for any run of ops."""

import numpy as np
import pytest
from gpu_support import MEAN, STD, assert_same
from hypothesis import given, settings
from hypothesis import strategies as st
from support import encoded, picture

import headrace.transforms as T

FILES = [encoded(picture(50, 71), subsampling=2), encoded(picture(64, 33, seed=1), restart_marker_blocks=2)]
SIDE = st.integers(1, 60)
FILTER = st.sampled_from(["nearest", "bilinear", "bicubic"])
BORDER = st.sampled_from(["constant", "edge", "reflect", "symmetric"])
# Fewer than five rows of more than four columns would look like channels first.
TALL = st.tuples(st.integers(5, 60), SIDE)
GEOMETRY = st.one_of(
    st.builds(T.Resize, TALL | st.integers(5, 60), FILTER, antialias=st.booleans()),
    st.builds(T.Resize, TALL, FILTER, antialias=st.just(False), align_corners=st.just(True)),
    st.builds(T.CenterCrop, TALL),
    st.builds(T.RandomCrop, TALL, st.integers(0, 3), st.just(True), st.integers(0, 9), BORDER),
    st.builds(T.RandomResizedCrop, TALL, interpolation=FILTER),
    st.builds(T.Pad, st.integers(0, 9), st.integers(0, 9), BORDER),
    st.sampled_from([T.RandomHorizontalFlip(), T.RandomVerticalFlip(), T.RandomRot90()]),
)
CHANGES = [
    T.ColorJitter(0.9, 0.9, 0.9, 0.5),
    T.Grayscale(3),
    T.GaussianBlur((3, 23), (0.1, 5)),
    *(T.RandomAffine(180, (0.4, 0.4), (0.3, 3), 30, how, fill=99) for how in ("nearest", "bilinear", "bicubic")),
    *(T.RandomAffine(0, (0.2, 0.2), scale, None, "bilinear") for scale in (None, (0.5, 2))),
    T.RandAugment(3, 20, fill=7),
    T.TrivialAugmentWide(interpolation="bilinear"),
    T.RandomGrayscale(0.5),
    T.RandomSolarize(99.5),
    T.RandomRotation(180, "bilinear", expand=True, fill=5),
    T.TimmRandAugment("rand-m9-n4-p1-mstd3"),
    T.TimmRandAugment("rand-m12-mmax15-n3-t3aw", "nearest"),
    T.GaussianNoise(0.05, 0.3),
    T.RandomApply([T.ColorJitter(0.5), T.RandomChoice([T.GaussianBlur(3), T.RandomHorizontalFlip()])]),
]
ENDINGS = [
    [],
    [T.ChannelsFirst()],
    [T.ToDtype("float16", scale=True)],
    [T.Normalize(0.4, 0.3), T.ChannelsFirst(), T.ToDtype("bfloat16")],
    [T.RandomErasing(0.8, value="random"), T.ChannelsFirst(), T.ToDtype("float64"), T.RandomErasing(value=-3)],
    [T.Normalize(0.5, 0.2), T.RandomErasing(0.8, value="random"), T.Normalize(2, 3), T.ToDtype("bfloat16")],
]


def test_any_run_of_ops(renderer):
    @settings(max_examples=250)
    @given(
        st.sampled_from([T.DecodeImage(), T.DecodeImage("GRAY")]),
        st.lists(GEOMETRY, max_size=2),
        st.lists(GEOMETRY | st.sampled_from(CHANGES[:1] + CHANGES[2:]), max_size=3),
        st.sampled_from(ENDINGS),
    )
    def check(decode, geometry, more, ending):
        assert_same(renderer, FILES, decode, *geometry, *more, *ending, copies=2)

    check()


@pytest.mark.parametrize("op", [*CHANGES, T.Grayscale(1)], ids=repr)
def test_each_change_on_arrays(each_renderer, op):
    dull = picture(37, 45) // 3 + 60
    for images in (np.stack([picture(37, 45), dull]), dull[None, ..., :1], dull[None, ..., 0], dull[None, :1, :2]):
        assert_same(each_renderer, images, op, copies=14)


@pytest.mark.parametrize("channels", [2, 4])
def test_two_and_four_channels(renderer, channels):
    fill = tuple(range(1, channels + 1))
    ops = T.RandomResizedCrop(20), T.Pad(2, fill), T.GaussianBlur(5), T.RandomAffine(30, interpolation=3, fill=fill)
    ending = T.Normalize(np.divide(fill, 9), 0.5), T.RandomErasing(1, value=fill), T.ChannelsFirst()
    assert_same(renderer, picture(30, 40, channels)[None], *ops, *ending, copies=4)


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize("size", [(5, 1), (7, 900), (700, 6), (333, 444)])
def test_resizes_by_large_factors(each_renderer, size, interpolation):
    images = [picture(600, 9), picture(7, 1200), picture(5, 5)]
    assert_same(each_renderer, images, T.Resize(size, interpolation), T.Normalize(MEAN, STD))
