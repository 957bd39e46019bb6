"""The kernels give exactly the CPU's bits for the geometry of detectors' recipes."""

import numpy as np
import pytest
import torch
from gpu_support import assert_same
from support import encoded, picture

import headrace as hr
import headrace.transforms as T


@pytest.mark.parametrize(
    "ops",
    [
        [T.ScaleJitter(48), T.RandomCrop(40, pad_if_needed=True), T.RandomHorizontalFlip()],
        [T.RandomZoomOut((1, 2, 3)), T.Resize(None, max_size=50), T.LetterBox((40, 56))],
    ],
    ids=["large-scale jitter", "zoom and letterbox"],
)
def test_detection_geometry(renderer, ops):
    assert_same(renderer, [encoded(picture(50, 71)), encoded(picture(64, 33))], T.DecodeImage(), *ops, copies=6)


@pytest.mark.parametrize("ops", [[T.RandomIoUCrop(), T.LetterBox(32)], [T.Mosaic(32), T.ColorJitter(0.3)]], ids=str)
def test_instances_stay_with_images_that_the_kernels_render(simulated, ops):
    columns = {
        "image": [encoded(picture(40, 50, seed=n)) for n in range(4)],
        "boxes": [[[5, 5, 40, 30]]] * 4,
        "masks": [hr.Masks.encode([[[5, 5, 40, 5, 20, 30]]])] * 4,
    }
    roles = {"image": hr.Image(), "boxes": hr.Boxes(), "masks": hr.Masks()}
    ending = T.ConvertBoxes("cxcywh", normalized=True), T.Normalize(), T.ChannelsFirst()
    dataset = hr.from_arrays(columns).transform(roles, T.DecodeImage(), *ops, *ending).batch(4)
    (batch,), expected = dataset.to_torch(device="cuda", decode="gpu"), dataset[0]
    assert simulated.launches
    assert torch.equal(batch["image"].cpu(), torch.from_numpy(expected["image"]))
    for name in ("boxes", "masks"):
        assert np.array_equal(batch[name].values.cpu(), expected[name].values)
