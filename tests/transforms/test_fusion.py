"""Fused output equals unfused output exactly, for any run of ops."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from support import encoded, picture, plain, samples_of

import headrace as hr
import headrace.transforms as T
from headrace import _native
from headrace._plan.reference import reference_samples

FILES = [
    encoded(picture(50, 71), subsampling=2),
    encoded(picture(64, 33, seed=1), subsampling=1, progressive=True),
    encoded(picture(21, 20, seed=2), "PNG"),
    encoded(picture(35, 48, seed=3), "BMP"),
]
SIDE = st.integers(5, 60)
SIZE = st.tuples(SIDE, SIDE)
FILTER = st.sampled_from(["nearest", "bilinear", "bicubic"])
BORDER = st.sampled_from(["constant", "edge", "reflect", "symmetric"])
GEOMETRY = st.one_of(
    st.builds(T.Resize, SIZE | SIDE, FILTER, antialias=st.booleans()),
    st.builds(T.CenterCrop, SIZE),
    st.builds(T.RandomCrop, SIZE, st.integers(0, 3), st.just(True), st.integers(0, 9), BORDER),
    st.builds(T.RandomResizedCrop, SIZE, interpolation=FILTER),
    st.builds(T.Pad, st.integers(0, 9), st.integers(0, 9), BORDER),
    st.sampled_from([T.RandomHorizontalFlip(), T.RandomVerticalFlip(), T.RandomRot90()]),
    st.just(T.RandomRot90()),
)
VALUE = st.sampled_from([T.Normalize(), T.Normalize(0.4, 0.3), T.ToDtype("float32"), T.ToDtype("float32", scale=True)])


@settings(max_examples=600)
@given(
    st.sampled_from([T.DecodeImage(), T.DecodeImage("GRAY"), T.DecodeImage("RGBA"), T.DecodeImage(dtype="uint16")]),
    st.lists(GEOMETRY | GEOMETRY | VALUE, max_size=5),
    st.sampled_from([[], [T.ChannelsFirst()], [T.ChannelsFirst(), T.Normalize(0.5, 0.25)]]),
)
def test_any_run_of_ops(decode, ops, last):
    dataset = hr.from_arrays({"x": FILES * 2}).transform("x", decode, *ops, *last)
    as_list = dataset.batch(8, collate=lambda samples: {"x": [sample["x"] for sample in samples]})
    assert samples_of([as_list[0]]) == plain(reference_samples(dataset._node, 8))


def test_a_whole_recipe_is_one_native_call_even_across_a_shuffle(monkeypatch):
    calls, render = [], _native.render_images
    monkeypatch.setattr(_native, "render_images", lambda *a, **k: calls.append(k) or render(*a, **k))
    dataset = hr.from_arrays({"x": FILES[:3], "y": np.arange(3)}).transform("x", T.DecodeImage()).shuffle()
    dataset = dataset.transform("y", T.ToDtype("int8")).transform("x", T.RandomResizedCrop(8), T.RandomHorizontalFlip())
    batch = dataset.batch(3).transform("x", T.Normalize((0.1, 0.2, 0.3)), T.ChannelsFirst())[0]
    assert (batch["x"].shape, len(calls)) == ((3, 3, 8, 8), 1)
