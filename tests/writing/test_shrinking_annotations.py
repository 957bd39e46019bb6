"""`headrace convert --max-side` spoils no masks and no boxes."""

import json

import numpy as np
import pytest
from support import encoded, picture, pillow_pixels

import headrace as hr
from headrace._cli.app import convert
from headrace._cli.commands.coordinates import require_no_pixel_positions

PHOTO = encoded(picture(128, 128), "PNG")


def test_boxes_in_pixels_need_leave_and_a_mask_keeps_its_colours(tmp_path):
    mask = np.zeros((128, 128, 3), np.uint8)
    mask[51:87, 49:91] = 128, 0, 192
    columns = {"image": [PHOTO], "labels": [encoded(mask, "PNG")], "bbox": [[[49.0, 51, 91, 87]]]}
    hr.from_arrays(columns).write_tfrecord(tmp_path / "large")
    paths = [str(tmp_path / "large")], str(tmp_path / "small")
    with pytest.raises(ValueError, match=r"'bbox' holds positions.*--keep-positions"):
        convert(*paths, max_side=32)
    convert(*paths, max_side=32, keep_positions=True)
    small = hr.read_tfrecord(tmp_path / "small")[0]
    assert np.unique(pillow_pixels(small["labels"]).reshape(-1, 3), axis=0).tolist() == [[0, 0, 0], [128, 0, 192]]
    blended = pillow_pixels(small["image"]).astype(int)
    assert abs(np.diff(blended, axis=0)).mean() < abs(np.diff(picture(128, 128)[::4, ::4].astype(int), axis=0)).mean()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("image/object/bbox/xmin", [10.0]),
        ("objects", [[1, 2, 30, 40]]),
        ("keypoints", [5, 9, 1]),
        ("json", json.dumps({"annotations": [{"bbox": [1, 2, 30, 40]}]})),
    ],
)
def test_positions_are_found_by_their_name_or_shape(name, value):
    with pytest.raises(ValueError, match=f"{name!r} holds positions"):
        require_no_pixel_positions(hr.from_arrays({"image": [PHOTO], name: [value]}), ["image"])


def test_shares_and_labels_are_no_positions_in_pixels():
    columns = {"bbox/xmin": [[0.5]], "bbox/label": [[17]], "boxes": [[[0, 0, 0.5, 1.01]]], "json": ['{"width": 128}']}
    assert require_no_pixel_positions(hr.from_arrays({"image": [PHOTO], **columns}), ["image"]) is None
