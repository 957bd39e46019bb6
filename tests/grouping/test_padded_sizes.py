"""`multiple_of`, `shapes` and `lengths` of padded batches."""

import numpy as np
import pytest
from support import picture

import headrace as hr
import headrace.transforms as T

ROLES = {"image": hr.Image(), "boxes": hr.Boxes(follow="labels"), "masks": hr.Masks(), "mask": hr.Mask()}
SIZES = [(20, 33), (40, 10)]


def scenes():
    columns = {
        "image": [picture(*size) | 1 for size in SIZES],
        "mask": [np.ones(size, np.uint8) for size in SIZES],
        "masks": [np.ones((3, *SIZES[0]), np.uint8), np.ones((0, *SIZES[1]), np.uint8)],
        "boxes": [np.tile(np.float32([1, 1, 9, 9]), (3, 1)), np.zeros((0, 4), np.float32)],
        "labels": [[1, 2, 3], []],
    }
    return hr.from_arrays(columns).transform(ROLES, T.RandomHorizontalFlip(0))


@pytest.mark.parametrize("is_planar", [False, True])
def test_only_heights_and_widths_are_rounded(is_planar):
    samples = scenes().transform("image", T.ChannelsFirst()) if is_planar else scenes()
    batch = samples.batch(2, pad=0, multiple_of=16, shapes=True)[0]
    assert batch["image"].shape == ((2, 3, 48, 48) if is_planar else (2, 48, 48, 3))
    assert (batch["mask"].shape, batch["masks"].shape) == ((2, 48, 48), (2, 3, 48, 48))
    assert (batch["boxes"].shape, batch["labels"].shape) == ((2, 3, 4), (2, 3))
    for row, sample in enumerate(samples):
        for name, value in sample.items():
            assert tuple(batch[f"{name}_shape"][row]) == value.shape
            assert np.array_equal(batch[name][row][tuple(map(slice, value.shape))], value)
            assert batch[name][row].sum() == value.sum()


def test_a_function_may_put_the_channels_first():
    planes = scenes().select_columns("image").transform("image", lambda image: image.transpose(2, 0, 1))
    assert planes.batch(2, pad=0, multiple_of=16)[0]["image"].shape == (2, 3, 48, 48)


def test_fixed_sizes_and_scales_are_rounded_too():
    columns = {
        "large": np.ones((2, 20, 20, 3), np.uint8),
        "small": np.ones((2, 5, 5, 3), np.uint8),
        "table": np.ones((2, 3, 3)),
    }
    pairs = hr.from_arrays(columns).transform({"large": hr.Image(), "small": hr.Image(1 / 4)}, T.CenterCrop(20))
    batches = pairs.batch(2, pad=0, multiple_of=32)
    shapes = {"large": (32, 32, 3), "small": (8, 8, 3), "table": (3, 3)}
    assert {name: value.shape[1:] for name, value in batches[0].items()} == shapes
    assert {name: feature.shape for name, feature in batches.schema.items()} == shapes


def speech():
    waves = [np.ones((2, length), np.float32) for length in (5, 9, 7)]
    return hr.from_arrays({"wave": waves, "text": [[1, 2], [], [3]], "seconds": [0.5, 0.9, 0.7], "id": ["a", "b", "c"]})


def test_lengths_of_each_padded_column():
    batches = speech().batch(3, pad={"wave": 0, "text": -1}, multiple_of={"wave": 4}, lengths=True)
    batch = batches[0]
    assert (batch["wave"].shape, batch["text"].tolist()) == ((3, 2, 12), [[1, 2], [-1, -1], [3, -1]])
    assert (batch["wave_length"].tolist(), batch["text_length"].tolist()) == ([5, 9, 7], [2, 0, 1])
    assert batches.schema.keys() == batch.keys()
    assert next(iter(batches.to_numpy("text_length"))).tolist() == [2, 0, 1]
    assert batches.select_columns("wave_length").rename_columns(wave_length="n")[0]["n"].tolist() == [5, 9, 7]


def test_lengths_of_buckets_and_streams():
    indexed = speech().bucket(3, by="seconds", lengths=True)
    assert next(iter(indexed.to_numpy("wave_length"))).tolist() == [9, 7, 5]
    assert indexed.schema.keys() == indexed[0].keys()
    streamed = speech().filter(lambda sample: True)
    assert next(iter(streamed.bucket(3, by="seconds", lengths="text")))["text_length"].tolist() == [0, 1, 2]
    assert next(iter(streamed.batch(3, pad=0, lengths=True)))["wave_length"].tolist() == [5, 9, 7]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"multiple_of": 8}, "Pass pad too"),
        ({"pad": 0, "multiple_of": 0}, "multiple_of"),
        ({"pad": {"text": 0}, "lengths": "wave"}, "'wave', which is not padded"),
        ({"pad": 0, "shapes": "id"}, "'id', which is not padded"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        speech().batch(2, **options)


def test_the_axis_of_a_length_is_never_guessed():
    spectra = hr.from_arrays({"mel": np.ones((2, 80, 30))})
    with pytest.raises(ValueError, match="cannot tell which axis"):
        spectra.batch(2, pad=0, lengths=True)
    assert spectra.with_axes(mel="channel time").batch(2, pad=0, lengths=True)[0]["mel_length"].tolist() == [30, 30]


def test_no_column_is_overwritten():
    with pytest.raises(ValueError, match="'text_length', which the data has"):
        speech().rename_columns(seconds="text_length").batch(2, pad=0, lengths=True)


def test_normalized_boxes_would_not_fit_a_rounded_image():
    data = hr.from_arrays({"image": np.ones((1, 20, 20, 3), np.uint8), "boxes": [[[0, 0, 0.5, 0.5]]]})
    data = data.transform({"image": hr.Image(), "boxes": hr.Boxes(normalized=True)}, T.Resize((20, 20)))
    assert data.batch(1, pad=0, multiple_of=10)[0]["image"].shape == (1, 20, 20, 3)
    with pytest.raises(ValueError, match="normalized"):
        data.batch(1, pad=0, multiple_of=32)
