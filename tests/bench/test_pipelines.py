"""Each peer's pipeline gives what Headrace's does. They run in this process, without workers."""

import importlib
import json
import pickle
from dataclasses import replace
from itertools import chain, islice

import numpy as np
import pytest
from meta_dataset_files import write_meta_dataset
from support import encoded, example, picture, write_beton, write_files, write_idx, write_records, write_tar

import headrace as hr
from headrace._api.formats.detection import detect
from headrace._cli.bench.agreement import digest, disagreement, rows_in
from headrace._cli.bench.peers import PEERS, headrace_entry, peers_named, why_not
from headrace._cli.bench.survey import Wishes, survey

COUNT = 6
PHOTOS = [encoded(picture(40, 50 + n, seed=n) // (n + 1), "PNG" if n == 1 else "JPEG") for n in range(COUNT)]


def folder(path):
    write_files(path, {f"train/{n % 2}/{n}.jpg": photo for n, photo in enumerate(PHOTOS)})
    write_files(path, {"val/0/0.jpg": PHOTOS[0]})


def photo_records(path):
    for part in range(2):
        records = [example(image=PHOTOS[n], label=n, name=b"x") for n in range(part, COUNT, 2)]
        write_records(path / f"{part}.tfrecord.gz", records, "GZIP")


def plain_records(path):
    columns = {"label": np.arange(COUNT), "raw": picture(COUNT, 5), "text": ["é" * n for n in range(COUNT)]}
    hr.from_arrays(columns | {"tokens": [np.arange(n + 1) for n in range(COUNT)]}).write_tfrecord(path)


def photo_tar(path):
    members = ({f"{n}.jpg": photo, f"{n}.cls": b"%d" % n} for n, photo in enumerate(PHOTOS))
    write_tar(path / "0.tar", [*chain.from_iterable(sample.items() for sample in members)])


def plain_tar(path):
    members = ({f"{n}.label.cls": b"%d" % n, f"{n}.json": b'{"a": 1}', f"{n}.pyd": pickle.dumps(n)} for n in range(6))
    write_tar(path / "0.tar", [*chain.from_iterable(sample.items() for sample in members)])


def parquet(path):
    pyarrow, writer = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    table = pyarrow.table({"image": [{"bytes": photo, "path": "a"} for photo in PHOTOS], "label": range(COUNT)})
    writer.write_table(table, path / "0.parquet")


def jsonl(path):
    lines = (json.dumps({"label": n, "text": "é" * n, "ids": [1] * (n + 1), "x": n / 7}) for n in range(COUNT))
    (path / "0.jsonl").write_text("\n".join(lines))


def idx(path):
    write_idx(path / "train-images-idx3-ubyte", picture(COUNT, 4))
    write_idx(path / "train-labels-idx1-ubyte", np.arange(COUNT, dtype=np.uint8))


def meta_dataset(path):
    write_meta_dataset(path, [COUNT // 2] * 2)


def beton(path):
    write_beton(path / "0.beton", PHOTOS[2:] + PHOTOS[2:4], range(COUNT), np.zeros((COUNT, 2), "f4"), [""] * COUNT)


def tokens(path):
    np.arange(COUNT * 1024 + 1, dtype=np.uint16).tofile(path / "0.bin")


def surveyed(path, **wishes):
    return survey(detect([str(path)], {}), Wishes(batch_size=4, image_size=16, **wishes))


def digest_of(entry, work):
    build = importlib.import_module(entry.module).batches
    options = {**entry.options, **({"workers": 0} if "workers" in entry.options else {})}
    timed = list(islice(build(work, **options), 4))
    assert [rows_in(batch) for batch in timed] == [4] * 4  # More than an epoch, in full batches.
    return digest(work, timed[0], build(replace(work, is_check=True), **options))


@pytest.mark.parametrize(
    ("write", "columns", "peers"),
    [
        (folder, "image label", "tf.data DataLoader"),
        (photo_records, "image label", "tf.data"),
        (plain_records, "label raw text tokens", "tf.data"),
        (photo_tar, "cls jpg", "WebDataset"),
        (plain_tar, "json label.cls pyd", "WebDataset"),
        (parquet, "image label", "datasets"),
        (jsonl, "ids label text x", "datasets"),
        (idx, "image label", "tf.data DataLoader"),
        (meta_dataset, "image label", "tf.data"),
        (beton, "image label", ""),
        (tokens, "input target", ""),
    ],
)
def test_peers_agree_with_headrace(tmp_path, monkeypatch, write, columns, peers):
    if "datasets" in peers:
        monkeypatch.setattr(pytest.importorskip("datasets").config, "HF_DATASETS_CACHE", tmp_path / "arrow")
    (path := tmp_path / "data").mkdir()
    write(path)
    work, _ = surveyed(path)
    assert (sorted(work.columns), work.samples) == (columns.split(), COUNT)
    able = [peer for peer in PEERS if work.format in peer.formats]
    assert [peer.name for peer in able] == peers.split()
    ours = digest_of(headrace_entry(work), work)
    for peer in able:
        if reason := why_not(peer, work):
            pytest.skip(reason)
        for entry in {entry.settings: entry for entry in peer.entries(work, 2)}.values():
            assert disagreement(work, ours, digest_of(entry, work)) is None, entry.name


def test_other_pixels_labels_or_shapes_are_noticed(tmp_path):
    photo_tar(tmp_path)
    work, _ = surveyed(tmp_path)
    batch = {"jpg": np.full((4, 16, 16, 3), 100, np.uint8), "cls": np.arange(4)}

    def verdict(**changes):
        return disagreement(work, digest(work, batch, [batch]), digest(work, batch | changes, [batch | changes]))

    assert verdict(jpg=batch["jpg"].transpose(0, 3, 1, 2) + 1) is None
    assert "values of 'jpg'" in verdict(jpg=batch["jpg"] // 2)
    assert "values of 'cls'" in verdict(cls=batch["cls"][::-1])
    assert "float32" in verdict(jpg=batch["jpg"].astype(np.float32))


def test_large_data_is_cut_short_or_streamed(tmp_path):
    for name, write in (("photos", folder), ("records", photo_records)):
        (tmp_path / name).mkdir()
        write(tmp_path / name)
    work, part = surveyed(tmp_path / "photos", max_bytes=3 * surveyed(tmp_path / "photos")[0].sample_bytes)
    assert (work.samples, len(work.listing["image"]), part) == (3, 3, "split train; spread over all 6")
    work, part = surveyed(tmp_path / "records", max_bytes=10)
    assert (work.samples, part) == (None, "the first 1 of 2 files")
    assert digest_of(headrace_entry(work), work).values["label"] == [(1, 0), (1, 2), (1, 4)]


def test_says_why_a_peer_is_left_out(tmp_path):
    photo_records(tmp_path)
    work, _ = surveyed(tmp_path)
    tf_data, data_loader = peers_named(["TF.data", "dataloader"])
    assert why_not(data_loader, work) == "no reader for this format"
    assert why_not(tf_data._replace(imports=("absent",)), work) == "absent is not installed"
    assert "local files" in why_not(tf_data, replace(work, is_remote=True))
    with pytest.raises(ValueError, match="no peer 'x'"):
        peers_named(["x"])
