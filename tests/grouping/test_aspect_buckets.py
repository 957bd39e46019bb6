"""`batch(by=)` and `T.ResizeToBucket`."""

import os
import re
import runpy

import numpy as np
import pytest
from support import ROOT, applied, encoded, picture, pillow_pixels, write_files

import headrace as hr
import headrace.transforms as T
from headrace import _native
from headrace._engine import lengths, stored_lengths

BUCKETS = [(16, 16), (12, 24), (24, 12)]
SIZES = [(30, 33), (20, 50), (47, 25)]
ALL = ["bucket", "original_size", "crop_offset"]


def grouped(**options):
    data = hr.from_arrays({"id": np.arange(50), "kind": [f"kind {id * id % 5}" for id in range(50)]})
    return data.shuffle().batch(4, by="kind", **options)


def ids_of(batches):
    return [batch["id"].tolist() for batch in batches]


def test_batches_keep_to_one_group():
    loader = grouped().to_numpy()
    first, second = list(loader), list(loader)
    assert len(loader) == len(first) == len(second) == 3 + 5 + 5
    assert sorted(map(sorted, ids_of(first))) != sorted(map(sorted, ids_of(second)))
    assert all(len(set(batch["kind"])) == 1 for batch in first + second)
    assert sorted(np.concatenate(ids_of(first))) == list(range(50))
    assert [len(ids) for ids in ids_of(grouped(drop_last=True))] == [4] * 12


def test_the_order_of_batches_is_pinned():
    data = hr.from_arrays({"id": np.arange(9), "kind": [7, 3, 3, 7, 3, 3, 3, 7, 1]})
    assert ids_of(data.batch(2, by="kind")) == [[1, 2], [0, 3], [4, 5], [6], [7], [8]]


def test_it_resumes_on_other_ranks():
    whole = ids_of(grouped().to_numpy())
    before = grouped().to_numpy(rank=1, world_size=2)
    batches = iter(before)
    assert ids_of([next(batches), next(batches)]) == [whole[1], whole[3]]
    for rank in range(3):
        after = grouped().to_numpy(rank=rank, world_size=3)
        after.load_state_dict(before.state_dict())
        assert ids_of(after) == whole[4 + rank :: 3]


def test_collate_and_masks():
    batches = grouped(collate=lambda samples: {"id": np.array([sample["id"] for sample in samples])})
    assert ids_of(batches) == ids_of(grouped())
    masked = [list(batches.to_numpy(rank=rank, world_size=2, remainder="mask")) for rank in range(2)]
    seen = [batch["id"][batch["valid"]] for batch in masked[0] + masked[1]]
    assert sorted(np.concatenate(seen)) == list(range(50))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data.repeat(), "with an end"),
        (lambda data: data.shuffle().take(3), "same samples in every epoch"),
        (lambda data: data.filter(lambda sample: True), "needs an index"),
        (lambda data: data.map(lambda sample, rng: {"kind": rng.integers(2)}), "random function"),
    ],
)
def test_groups_must_be_known(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        change(hr.from_arrays({"kind": np.arange(6)})).batch(2, by="kind")


def test_groups_that_change_are_an_error():
    calls = iter(range(10**6))
    data = hr.from_arrays({"id": np.arange(8)}).map(lambda sample: {"kind": max(next(calls), 16)})
    with pytest.raises(ValueError, match="changed since it was scanned"):
        list(data.batch(4, by="kind"))


FILES = [encoded(picture(*SIZES[index % 3], seed=index)) for index in range(12)]


def photos():
    return hr.from_arrays({"image": FILES, "id": np.arange(12)})


@pytest.mark.parametrize("crop", ["center", "random"])
def test_pixels_and_columns_agree_with_a_resize_and_a_crop(crop):
    samples = photos().shuffle().transform("image", T.DecodeImage(), T.ResizeToBucket(BUCKETS, crop, columns=ALL))
    assert "fused into one native pass" in samples.explain()
    offsets = set()
    for batch in samples.batch(3, by="bucket").to_numpy():
        for row, id in enumerate(batch["id"]):
            assert batch["bucket"][row] == id % 3
            assert tuple(batch["original_size"][row]) == SIZES[id % 3]
            resized = applied(pillow_pixels(FILES[id]), T.Resize([(16, 18), (12, 30), (24, 13)][id % 3]))
            (top, left), (height, width) = batch["crop_offset"][row], BUCKETS[id % 3]
            assert np.array_equal(batch["image"][row], resized[top : top + height, left : left + width])
            offsets.add((top, left))
    assert offsets == {(0, 1), (0, 3), (0, 0)} if crop == "center" else len(offsets) > 3
    assert np.array_equal(list(samples.to_numpy("crop_offset")), [sample["crop_offset"] for sample in samples])


def test_equal_ratios_go_by_area_and_boxes_move():
    data = hr.from_arrays({"image": np.zeros((1, 20, 40, 3), np.uint8), "boxes": [[[10, 0, 30, 20]]]})
    op = T.ResizeToBucket([(4, 4), (30, 30), (300, 300)])
    sample = data.transform({"image": hr.Image(), "boxes": hr.Boxes()}, op)[0]
    assert (sample["bucket"], sample["boxes"].tolist()) == (1, [[0, 0, 30, 30]])


def test_learning_the_buckets_decodes_nothing(monkeypatch):
    decoded = photos().transform("image", T.DecodeImage()).shuffle()
    samples = decoded.transform({"image": hr.Image()}, T.ResizeToBucket(BUCKETS, "random"), T.RandomHorizontalFlip())
    monkeypatch.setattr(_native, "render_images", None)
    assert len(samples.batch(3, by="bucket")) == 6
    assert len(samples.filter(lambda sample: min(sample["bucket"], 1), "bucket")) == 8


def test_the_buckets_are_stored_until_a_file_changes(tmp_path, monkeypatch):
    write_files(tmp_path / "photos", {f"all/{index:02}.jpg": file for index, file in enumerate(FILES)})
    monkeypatch.setattr(stored_lengths, "_FEWEST_STORED_IMAGES", 1)
    scans, scan = [], lengths.scan
    monkeypatch.setattr(lengths, "scan", lambda *arguments: scans.append(1) or scan(*arguments))

    def count(buckets=BUCKETS, size=4):
        images = hr.read_images(tmp_path / "photos").shuffle()
        return len(images.transform("image", T.DecodeImage(), T.ResizeToBucket(buckets)).batch(size, by="bucket"))

    assert (count(), count(size=3), len(scans)) == (3, 6, 1)
    (tmp_path / "photos/all/00.jpg").write_bytes(FILES[1])
    os.utime(tmp_path / "photos/all/00.jpg", (1, 1))
    assert (count(), count(BUCKETS[:1]), len(scans)) == (4, 3, 3)


def test_a_damaged_photo_is_left_out_of_its_batch():
    files = [FILES[0][:-150], *FILES[1:]]
    data = hr.from_arrays({"image": files, "id": np.arange(12)})
    batches = data.transform("image", T.DecodeImage(), T.ResizeToBucket(BUCKETS)).batch(4, by="bucket")
    with pytest.raises(hr.RecordError, match="record 0"):
        list(batches)
    assert ids_of(batches.to_numpy(on_error="replace"))[0] == [3, 6, 9]


def test_columns_need_room():
    op = T.ResizeToBucket(BUCKETS)
    with pytest.raises(ValueError, match="which the data has too"):
        photos().rename_columns(id="bucket").transform("image", T.DecodeImage(), op)
    with pytest.raises(TypeError, match="Inside RandomApply"):
        photos().transform("image", T.DecodeImage(), T.RandomApply([op]))
    with pytest.raises(TypeError, match="Inside views"):
        photos().views("image", {"view": (2, [op])})
    with pytest.raises(ValueError, match="sizes must be a list"):
        T.ResizeToBucket((16, 16))


def test_the_example(tmp_path, monkeypatch, capsys):
    write_files(tmp_path / "photos", {f"all/{index}.jpg": file for index, file in enumerate(FILES)})
    options = [f"--preview={tmp_path / 'a.png'}", "--side=16", "--batch=3", "--epochs=3"]
    monkeypatch.setattr("sys.argv", ["aspect_buckets.py", str(tmp_path / "photos"), *options])
    runpy.run_path(str(ROOT / "examples" / "aspect_buckets.py"), run_name="__main__")
    losses = [float(loss) for loss in re.findall(r"^epoch .* ([\d.]+)$", capsys.readouterr().out, re.MULTILINE)]
    assert losses[2] < losses[0]
    assert (tmp_path / "a.png").exists()


def test_a_damaged_header_is_left_to_the_loader():
    data = hr.from_arrays({"image": [b"no photo", *FILES[1:]], "id": np.arange(12)})
    batches = data.transform("image", T.DecodeImage(), T.ResizeToBucket(BUCKETS)).batch(4, by="bucket")
    with pytest.raises(hr.RecordError, match="record 0"):
        list(batches)
    assert sorted(np.concatenate(ids_of(batches.to_numpy(on_error="replace")))) == list(range(1, 12))


def test_draws_that_keep_the_size_may_come_first():
    decoded = photos().transform("image", T.DecodeImage())
    op = T.ResizeToBucket(BUCKETS)
    draws = T.RandomHorizontalFlip(), T.RandomApply([T.ColorJitter(0.5)])
    for samples in decoded.transform("image", *draws, op), decoded.transform("image", *draws).transform("image", op):
        batches = list(samples.batch(4, by="bucket"))
        assert ids_of(batches) == [[0, 3, 6, 9], [1, 4, 7, 10], [2, 5, 8, 11]]
        assert not np.array_equal(batches[0]["image"], decoded.transform("image", op).batch(4, by="bucket")[0]["image"])
    with pytest.raises(ValueError, match="random function or op"):
        decoded.transform("image", T.RandomRot90(), op).batch(4, by="bucket")
