"""The device finishes the images of `batch(by=)`."""

import numpy as np
import pytest
from support import encoded, picture

import headrace as hr
import headrace.transforms as T


@pytest.mark.parametrize("decode", ["gpu", "cpu"])
def test_buckets_are_the_same_on_the_device(simulated, decode):
    files = [encoded(picture(*[(30, 33), (20, 50)][index % 2], seed=index)) for index in range(7)]
    files[2] = files[2][:-150]
    to_bucket = T.ResizeToBucket([(16, 16), (12, 24)], "random", columns=["bucket", "crop_offset"])
    ops = T.DecodeImage(), to_bucket, T.Normalize(0.5, 0.5), T.ChannelsFirst()
    batches = hr.from_arrays({"image": files}).shuffle().transform("image", *ops).batch(3, by="bucket")
    assert "on the device" in batches.explain(device="cuda", decode=decode)

    on_device = batches.to_torch(device="cuda", decode=decode, on_error="replace")
    for ours, expected in zip(on_device, batches.to_numpy(on_error="replace"), strict=True):
        assert ours.keys() == expected.keys()
        assert all(np.array_equal(ours[name].cpu(), expected[name]) for name in expected)
    assert simulated.launches or decode == "cpu"
