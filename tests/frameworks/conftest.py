import numpy as np
import pytest

import headrace as hr


@pytest.fixture
def records(tmp_path, monkeypatch):
    """A few made-up digits for the examples, which write their own files into the current folder."""
    stripes = np.uint8([(np.arange(784) // 78 == label) * 255 for label in range(10)])
    folder = tmp_path / "records"
    folder.mkdir()
    for split, count in (("train", 1500), ("test", 101)):
        labels = np.arange(count) % 10
        images = [image.tobytes() for image in stripes[labels]]
        hr.from_arrays({"image": images, "label": labels}).write_tfrecord(tmp_path / split)
        (shard,) = (tmp_path / split).glob("*.tfrecord")
        shard.rename(folder / f"{split}-0")
    monkeypatch.chdir(tmp_path)
    return folder
