"""`headrace convert`, `index` and `verify`, run as a user would."""

import os

import numpy as np
import pyarrow.parquet
import pytest
from PIL import Image
from support import (
    SHARED,
    encoded,
    example,
    headrace_command,
    ids,
    needs_shared,
    picture,
    pillow_pixels,
    plain,
    write_files,
    write_records,
    write_tar,
)

import headrace as hr


def test_convert_keeps_bytes_and_classes_or_shrinks_only_what_is_larger(tmp_path):
    mask = Image.fromarray(picture(90, 60, 1)[..., 0] // 128 * 200)
    files = {
        "cat/big.jpg": encoded(picture(100, 200)),
        "cat/mask.png": encoded(mask, "PNG"),
        "dog/small.jpg": encoded(picture(9, 9)),
    }
    photos = write_files(tmp_path / "photos", files)
    assert headrace_command("convert", photos, tmp_path / "a") == (
        0,
        f"Wrote 3 samples to {tmp_path / 'a'}, with the columns image, label, path.\n",
    )
    assert plain(list(hr.read_tfrecord(tmp_path / "a"))) == plain(list(hr.read_images(photos)))
    code, output = headrace_command("convert", photos, tmp_path / "a", "--max-side", 30)
    assert (code, output.count("\n"), "--overwrite" in output) == (1, 1, True)
    assert headrace_command("convert", photos, tmp_path / "a", "--max-side", 30, "--overwrite")[0] == 0
    shrunk = hr.read_tfrecord(tmp_path / "a")
    big, mask, small = (sample["image"] for sample in shrunk)
    assert (pillow_pixels(big).shape, small, shrunk.classes) == ((15, 30, 3), files["dog/small.jpg"], ["cat", "dog"])
    assert (pillow_pixels(mask).shape, set(np.unique(pillow_pixels(mask)))) == ((30, 20, 3), {0, 200})


def test_convert_can_shuffle_and_cut_shards(tmp_path):
    shards = [
        write_records(tmp_path / f"{part}.gz", [example(id=50 * part + n) for n in range(50)], "GZIP")
        for part in range(2)
    ]
    assert headrace_command("convert", *shards, tmp_path / "out", "--shuffle", "--shard-size", "1kB")[0] == 0
    order = ids(hr.read_tfrecord(tmp_path / "out"))
    assert order != sorted(order) == list(range(100))
    assert len(list((tmp_path / "out").glob("*.tfrecord"))) == 4


@needs_shared
@pytest.mark.parametrize(
    ("path", "read", "options"),
    [
        ("webdataset/sample.tgz", hr.read_tar, []),
        ("webdataset/tendata.tar", hr.read_tar, []),
        ("croissant/robotics_0000.parquet", hr.read_parquet, []),
        ("ffcv/mixed.beton.gz", hr.read_beton, []),
        ("tfds-octo/bridge_dataset", lambda path: hr.read_tfds(path, "val"), ["--split", "val"]),
    ],
)
def test_the_corpus_is_recognised_converted_and_found_whole(tmp_path, path, read, options):
    path = SHARED / "corpus" / path
    assert headrace_command("convert", path, tmp_path, *options)[0] == 0
    assert plain(list(hr.read_tfrecord(tmp_path))) == plain(list(read(path)))
    assert headrace_command("verify", path)[1].endswith("none damaged.\n")


def test_index_spares_every_machine_the_scan_and_a_stale_tar_index_is_caught(tmp_path, monkeypatch):
    (folder := tmp_path / "tars").mkdir()
    members = {f"{n}.{field}": bytes(4000) for n in range(5) for field in ("a", "b")}
    path = write_tar(folder / "0.tar", members)
    assert headrace_command("index", folder) == (0, f"Wrote {folder}/headrace.index: 5 samples in 1 shards.\n")
    monkeypatch.setenv("HEADRACE_CACHE", str(tmp_path / "another machine"))
    assert len(list(hr.read_tar(folder))) == 5
    assert not (tmp_path / "another machine").exists()

    before = path.stat()
    write_tar(path, {name.replace("2.a", "2.c"): content for name, content in members.items()})
    os.utime(path, (0, before.st_mtime + 60))
    assert "c" in hr.read_tar(folder).schema
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(hr.RecordError, match=r"record 2.*index is out of date"):
        list(hr.read_tar(folder))


def test_a_local_file_with_dalis_index_keeps_its_fingerprint_and_a_wrong_index_is_ignored(tmp_path):
    rows = [example(id=id) for id in range(3)]
    path = write_records(tmp_path / "a.tfrecord", rows)
    state, size = hr.read_tfrecord(path).to_numpy().state_dict(), len(rows[0]) + 16
    for number, text in enumerate(["".join(f"{n * size} {size}\n" for n in range(3)), f"0 {size}\n", "a b c"]):
        (tmp_path / "a.idx").write_text(text)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("HEADRACE_CACHE", str(tmp_path / f"cache{number}"))
            loader = hr.read_tfrecord(path).to_numpy()
            assert (tmp_path / f"cache{number}").exists() == (number > 0)
            loader.load_state_dict(state)
            assert ids(loader) == [0, 1, 2]


def test_verify_lists_every_damaged_record(tmp_path):
    photo = encoded(picture(40, 40))
    rows = [example(id=id, image=photo[: len(photo) // 2] if id == 7 else photo) for id in range(10)]
    size = len(rows[0]) + 16
    (folder := tmp_path / "shards").mkdir()
    content = write_records(folder / "a", rows).read_bytes()
    for name, places in {"b": [2 * size + 99, 5 * size + 99], "c": [size + 1, 4 * size + 99]}.items():
        damaged = bytearray(content)
        for place in places:
            damaged[place] ^= 1
        (folder / name).write_bytes(damaged[: -5 if name == "c" else None])
    code, output = headrace_command("verify", folder)
    *lines, summary = output.splitlines()
    found = [line.removeprefix(f"{folder}/").split(" at ")[0] for line in lines]
    assert found == ["a, record 7", *(f"b, record {n}" for n in (2, 5, 7)), *(f"c, record {n}" for n in (1, 4, 9))]
    assert (code, summary) == (1, "Read 30 records: 7 damaged.")


def test_verify_takes_a_null_for_no_damage_and_lets_it_hide_none(tmp_path):
    photo = encoded(picture(40, 40))
    columns = {"label": [[None], [2], [None]], "flag": [[None], [True], [True]], "image": [photo, photo, photo[:700]]}
    pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / "cut")
    pyarrow.parquet.write_table(pyarrow.table({"label": columns["label"]}), tmp_path / "sound")
    code, output = headrace_command("verify", tmp_path / "sound")
    assert (code, "none damaged" in output, "'label' is null in 2 records" in output) == (0, True, True)
    code, output = headrace_command("verify", tmp_path / "cut")
    assert (code, "record 2: ValueError: in 'image'" in output, "3 records: 1 damaged" in output) == (1, True, True)
    assert "'flag' is null in 1 record," in output


def test_verify_decodes_a_folder_of_images(tmp_path):
    write_files(tmp_path, {"a/1.jpg": encoded(picture(9, 9)), "a/2.jpg": b"<html>", "b/3.png": b""})
    code, output = headrace_command("verify", tmp_path)
    assert (code, [line.split(",")[0][-5:] for line in output.splitlines()[:2]]) == (1, ["2.jpg", "3.png"])


@pytest.mark.parametrize("command", ["index", "verify"])
def test_mistakes_get_one_line(tmp_path, command):
    (tmp_path / "table.bin").write_text("id,label\n")
    (tmp_path / "table.dat").write_text("id,label\n1,2\n")
    messages = {"nothing": "No file matches", "table.bin": "none of the known formats", "table.dat": "like CSV"}
    for path, message in messages.items():
        code, output = headrace_command(command, tmp_path / path)
        assert (code, output.count("\n"), message in output) == (1, 1, True)


def test_what_lies_beside_shards_does_not_hide_them(tmp_path):
    photo = encoded(picture(9, 9), "PNG")
    write_files(tmp_path, {"preview.png": photo, "dataset_info.json": b'{"splits": {}}'})
    write_tar(tmp_path / "0.tar", {**{f"{n}.jpg": photo for n in range(20)}, "odd.png": photo[:60]})
    assert headrace_command("verify", tmp_path)[1].endswith("Read 21 records: 1 damaged.\n")
    (tmp_path / "0.parquet").write_bytes(b"PAR1")  # As img2dataset describes a tar.
    (tmp_path / "1.parquet").write_bytes(b"PAR1")
    assert "are of different formats" in headrace_command("index", tmp_path)[1]


def test_verify_checks_only_the_checksums_of_records_that_are_no_examples(tmp_path):
    path = write_records(tmp_path / "text.tfrecord", [b"\xff plain text"] * 3)
    assert headrace_command("verify", path) == (0, "Read 3 records: none damaged.\n")
    path.write_bytes(path.read_bytes().replace(b"plain", b"plane", 1))
    code, output = headrace_command("verify", path)
    assert (code, ", record 0 " in output, output.splitlines()[-1]) == (1, True, "Read 3 records: 1 damaged.")


def test_verify_names_a_lost_shard_beside_other_damage(tmp_path):
    hr.from_arrays({"id": np.arange(30)}).write_tfrecord(tmp_path / "out", shard_bytes=300)
    lost, cut, *_ = sorted((tmp_path / "out").glob("*.tfrecord*"))
    lost.unlink()
    cut.write_bytes(cut.read_bytes()[:-5])
    code, output = headrace_command("verify", tmp_path / "out")
    assert (code, lost.name in output, f"{cut.name}, record" in output) == (1, True, True)
