"""Zips and folders of any files in a store."""

import pickle
import zipfile

import pytest
from support import write_files

import headrace as hr


@pytest.mark.parametrize("is_web", [False, True])
def test_a_shuffled_epoch_of_a_zip_takes_few_requests(server, is_web):
    with zipfile.ZipFile(server.bucket / "a.zip", "w") as archive:
        for number in range(300):
            archive.writestr(f"{number % 3}/{number}.jpg", b"%04d" % number * 200)
    if is_web:
        photos = hr.read(f"{server.url}/bucket/a.zip?token=hidden")
        assert b"hidden" not in pickle.dumps(photos)
    else:
        photos = hr.read("s3://bucket/a.zip", storage_options=server.s3_options)
    assert server.bytes_sent < 70_000
    batches = list(photos.shuffle().batch(50).to_numpy())
    samples = [sample for batch in batches for sample in zip(batch["image"], batch["label"], strict=True)]
    assert sorted(samples) == [(b"%04d" % number * 200, number % 3) for number in range(300)]
    assert "hidden" not in batches[0]["path"][0]
    assert len(server.served) < 12


def test_a_folder_of_sound_in_a_bucket(server):
    write_files(server.bucket, {"words/no/1.wav": b"no", "words/yes/1.flac": b"yes"})
    words = hr.read("s3://bucket/words", storage_options=server.s3_options)
    assert [(sample["file"], sample["label"]) for sample in words] == [(b"no", 0), (b"yes", 1)]
