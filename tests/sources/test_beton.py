import gzip
import json

import numpy as np
import pytest
from support import SHARED, encoded, needs_shared, picture, pillow_pixels, write_beton

import headrace as hr
import headrace.transforms as T

IMAGES = [encoded(picture(20, 30)), picture(11, 13), encoded(picture(9, 9, seed=1))]
ARRAYS = np.arange(18, dtype=np.float32).reshape(3, 2, 3)


@pytest.fixture
def path(tmp_path):
    return write_beton(tmp_path / "a.beton", IMAGES, [5, -6, 7], ARRAYS, [{"a": 1}, [], "é"])


@needs_shared
def test_what_ffcv_wrote_reads_as_ffcv_reads_it():
    dataset, expected = (
        hr.read_beton(SHARED / "corpus/ffcv/mixed.beton.gz"),
        np.load(SHARED / "corpus/ffcv/expected.npz"),
    )
    batch = dataset.batch(12)[0]
    for name in ("label", "score", "array"):
        assert np.array_equal(batch[name], expected[name].reshape(batch[name].shape))
    metas = expected["meta"].tolist()
    assert batch["meta"] == (json.loads(metas) if isinstance(metas, str) else [json.loads(text) for text in metas])
    for index, sample in enumerate(dataset.transform("image", T.DecodeImage())):
        assert sample["blob"] == expected[f"blob_{index}"].tobytes()
        assert abs(sample["image"].astype(int) - expected[f"image_{index}"]).max() <= (
            0 if expected["mode"][index] else 8
        )
        assert expected["mode"][index] or batch["image"][index] == expected[f"jpeg_{index}"].tobytes()


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_raw_and_jpeg_images_share_a_column(path, pack):
    path.write_bytes(pack(path.read_bytes()))
    dataset = hr.read_beton(path)
    batch = dataset.batch(3)[0]
    assert (batch["label"].tolist(), batch["note"]) == ([5, -6, 7], [{"a": 1}, [], "é"])
    assert np.array_equal(batch["array"], ARRAYS)
    assert np.array_equal(pillow_pixels(batch["image"][1]), IMAGES[1])
    crops = dataset.transform("image", T.DecodeImage(), T.CenterCrop(9)).batch(3)[0]["image"]
    assert np.array_equal(crops[1], IMAGES[1][1:10, 2:11])
    assert np.array_equal(crops[2], pillow_pixels(IMAGES[2]))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[: 2**21 + 50], "truncated"),
        (lambda content: b"\x01" + content[1:], "is not a .beton file of version 2"),
        (lambda content: content[:24] + b"\xff" + content[25:], "custom field 'image'"),
        (lambda content: content[:8] + (2**50).to_bytes(8, "little") + content[16:], "truncated"),
        (lambda content: content[:-24], "record 0, column 'image': its data is not inside the file"),
    ],
)
def test_bad_files_are_named(path, damage, message):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match=f"a.beton.*{message}"):
        list(hr.read_beton(path))
