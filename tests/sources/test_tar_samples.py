"""Tars whose members would make wrong samples are read rightly, or refused."""

import gzip
import io
import os
import subprocess
import tarfile

import pytest
from support import write_files, write_tar

import headrace as hr
from headrace._sources import indexing
from headrace._sources.sidecar import NAME, Sidecar
from headrace._sources.tar.index import TarIndexer
from headrace._storage.finding import Storage

both_ways = pytest.mark.parametrize("stream", [False, True], ids=["indexed", "stream"])


def named(path, names):
    """Each member holds its own name."""
    return write_tar(path, [(name, name.encode()) for name in names])


def labels(count):
    return {f"{number}.cls": b"%d" % number for number in range(count)}


def with_sidecar_of_version_1(path, monkeypatch):
    """As it was first released: with nothing about the closing zeros. No scan can stand in for it."""
    (shard,) = indexing.scanned([Storage(None).file(str(path))], TarIndexer())
    del shard.index.facts["closed"]
    path.with_name(NAME).write_bytes(Sidecar("tar", {path.name: indexing.listed(shard)}).encode())
    monkeypatch.setattr(TarIndexer, "scan", None)
    return path


@both_ways
def test_members_that_lie_apart_are_refused_but_a_key_may_come_twice(tmp_path, stream):
    apart = named(tmp_path / "a.tar", ["0.jpg", "1.jpg", "0.txt", "1.txt"])
    with pytest.raises(hr.RecordError, match=r"a\.tar, record 2.*'0' lie apart.*--sort=name"):
        list(hr.read_tar(apart, stream=stream))
    twice = named(tmp_path / "b.tar", ["0.jpg", "0.txt", "1.jpg", "0.jpg"])
    assert [sample["__key__"] for sample in hr.read_tar(twice, stream=stream)] == ["0", "1", "0"]


@both_ways
@pytest.mark.parametrize(
    "keys",
    [
        ["2021.03.14", "2021.03.15", "2022.07.01"],
        ["2021.03.14", "2021.03.15"],
        [f"{year}.01.0{day}" for year in (2021, 2022) for day in (1, 2, 3)],
        [f"{animal}.{number}" for animal in ("cat", "dog") for number in range(3)],
        ["a/John.Smith", "a/John.Doe", "a/Mary.Doe2"],
        ["1_jpg.rf.a9f3", "2_jpg.rf.77c0"],
    ],
    ids=lambda keys: keys[-1],
)
def test_dots_that_belong_to_keys(tmp_path, stream, keys):
    path = named(tmp_path / "a.tar", [f"{key}.{extension}" for key in keys for extension in ("JPG", "txt")])
    with pytest.raises(ValueError, match=r"dots in its members' names.*dots='key'.*dots='column'"):
        next(iter(hr.read_tar(path, stream=stream)))
    expected = [{"__key__": key, "jpg": f"{key}.JPG".encode(), "txt": f"{key}.txt"} for key in keys]
    assert list(hr.read_tar(path, dots="key", stream=stream)) == expected
    merged = hr.read_tar(path, dots="column", stream=stream)
    assert [sample["__key__"] for sample in merged] == list(dict.fromkeys(key.partition(".")[0] for key in keys))


@both_ways
@pytest.mark.parametrize(
    "fields",
    [
        [["left.jpg", "right.jpg"]],
        [["jpg"], ["jpg", "left.jpg", "right.jpg"]],
        [["0.jpg", "1.jpg", "2.jpg"], ["0.jpg", "1.jpg"]],
        [["cam1.jpg", "cam2.jpg", "cam3.jpg"]] * 2,
    ],
    ids=str,
)
def test_dots_that_belong_to_columns(tmp_path, stream, fields):
    paths = [named(tmp_path / f"{key}.tar", [f"{key}.{field}" for field in own]) for key, own in enumerate(fields)]
    assert [list(sample)[1:] for sample in hr.read_tar(paths, stream=stream)] == fields


@both_ways
def test_a_packed_member_keeps_its_extension_under_dotted_keys(tmp_path, stream):
    path = write_tar(tmp_path / "a.tar", {"v1.2.txt.gz": gzip.compress(b"first ") + gzip.compress(b"second") + b"\0"})
    assert list(hr.read_tar(path, dots="key", stream=stream)) == [{"__key__": "v1.2", "txt.gz": "first second"}]


@both_ways
def test_rubbish_after_a_packed_member_is_damage(tmp_path, stream):
    path = write_tar(tmp_path / "a.tar", {"0.txt.gz": gzip.compress(b"first") + b"second"})
    with pytest.raises(hr.RecordError, match="damaged"):
        list(hr.read_tar(path, stream=stream))


@both_ways
def test_images_of_several_formats_need_one_column(tmp_path, stream):
    paths = [named(tmp_path / "a.tar", ["0.jpg", "0.txt"]), named(tmp_path / "b.tar", ["1.PNG", "1.txt"])]
    with pytest.raises(ValueError, match=r"columns=\{'image': 'jpg;png'\}"):
        list(hr.read_tar(paths, stream=stream))
    paths.append(named(tmp_path / "c.tar", ["2.png", "2.jpg", "2.txt"]))
    batches = hr.read_tar(paths, columns={"image": "jpg; .PNG;webp"}, stream=stream).batch(3)
    expected = {"__key__": list("012"), "image": [b"0.jpg", b"1.PNG", b"2.jpg"], "txt": ["0.txt", "1.txt", "2.txt"]}
    assert list(batches) == [expected]
    paths.append(named(tmp_path / "d.tar", ["3.webp", "3.txt"]))
    with pytest.raises(ValueError, match=r"columns=\{'photo': 'jpg;png;webp'\}"):
        list(hr.read_tar(paths, columns={"photo": "jpg;png"}, stream=stream))
    assert len(list(hr.read_tar(paths, columns={name: name for name in ("jpg", "png", "webp")}, stream=stream))) == 4


@both_ways
def test_a_photo_and_its_mask_stay_two_columns(tmp_path, stream):
    path = named(tmp_path / "a.tar", ["0.jpg", "0.png", "1.jpg", "2.png", "3.jpg", "3.png"])
    assert [len(sample) - 1 for sample in hr.read_tar(path, stream=stream)] == [2, 1, 1, 2]


@both_ways
def test_each_extension_of_a_column_is_decoded_in_its_own_way(tmp_path, stream):
    path = write_tar(tmp_path / "a.tar", {"0.json": b"[1]", "1.json.gz": gzip.compress(b"[2]")})
    dataset = hr.read_tar(path, columns={"note": "json;json.gz"}, stream=stream)
    assert list(dataset.batch(2).to_numpy("note")) == [[[1], [2]]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["jpg"]}, "must map names to extensions"),
        ({"columns": {"image": "jpg;"}}, "cannot map"),
        ({"columns": {"image": "jpeg"}}, r"ends in one of \['jpeg'\].*'jpg'"),
        ({"columns": {"txt": "jpg"}}, r"members end in \.txt too"),
        ({"columns": {"x": "jpg;txt"}}, "different types"),
        ({"dots": "last"}, "dots must be one of"),
    ],
)
def test_wrong_arguments(tmp_path, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        hr.read_tar(named(tmp_path / "a.tar", ["0.jpg", "0.txt"]), **options)


def test_a_cache_tells_the_choices_of_a_column_apart(tmp_path):
    path = named(tmp_path / "a.tar", ["0.jpg", "0.png"])
    for choices in ("jpg;png", "png;jpg"):
        cached = hr.read_tar(path, columns={"image": choices}).cache(tmp_path / "samples")
        assert list(cached.to_numpy("image")) == [f"0.{choices[:3]}".encode()]


@both_ways
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("kept", [0, 10])
def test_a_tar_that_is_cut_between_members(tmp_path, stream, pack, kept):
    path = write_tar(tmp_path / "a.tar", labels(20))
    path.write_bytes(pack(path.read_bytes()[: 1024 * kept]))
    assert [sample["cls"] for sample in hr.read_tar(path, allow_unclosed=True, stream=stream)] == list(range(kept))
    with pytest.raises(hr.RecordError, match=r"a\.tar, record \d.*truncated.*allow_unclosed=True"):
        list(hr.read_tar(path, stream=stream))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("size", [2048, 3584, 10240], ids=["after a sample", "after another member", "whole"])
def test_a_stored_index_does_not_hide_a_cut(tmp_path, monkeypatch, pack, size):
    path = write_tar(tmp_path / "a.tar", {**labels(2), "README": b"text" * 200})
    path.write_bytes(pack(path.read_bytes()[:size]))
    with_sidecar_of_version_1(path, monkeypatch)
    assert [sample["cls"] for sample in hr.read_tar(path, allow_unclosed=size < 10240)] == [0, 1]
    if size < 10240:
        with pytest.raises(hr.RecordError, match="allow_unclosed"):
            hr.read_tar(path)


@pytest.mark.parametrize(
    ("names", "message"),
    [(["0.a", "1.a", "0.b"], "lie apart"), (["x.1.a", "x.2.a"], "dots"), (["0.jpg", "1.webp"], "jpg;webp")],
)
def test_a_stored_index_does_not_hide_wrong_samples(tmp_path, monkeypatch, names, message):
    path = with_sidecar_of_version_1(named(tmp_path / "a.tar", names), monkeypatch)
    with pytest.raises(ValueError, match=message):
        hr.read_tar(path)


def test_an_index_of_dalis_does_not_hide_a_cut(tmp_path):
    os.truncate(path := write_tar(tmp_path / "a.tar", labels(3)), 2048)
    (tmp_path / "a.tar.idx").write_text("v1.2 2\ncls 512 1 0.cls\ncls 1536 1 1.cls\n")
    with pytest.raises(hr.RecordError, match="allow_unclosed"):
        hr.read_tar(path)


@both_ways
def test_long_global_headers(tmp_path, stream):
    keywords = {f"note.{number}": "x" * 30 for number in range(100)}
    with tarfile.open(fileobj=(first := io.BytesIO()), mode="w", pax_headers=keywords) as tar:
        tar.addfile(tarfile.TarInfo("é" * 120 + ".txt"))
    write_files(tmp_path, {"1.txt": b"one"})
    command = ["tar", "--format=pax", f"--pax-option=comment={'x' * 3000}", "-cf", "-", "1.txt"]
    second = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout
    (tmp_path / "a.tar").write_bytes(first.getvalue() + second)
    assert list(hr.read_tar(tmp_path / "a.tar", stream=stream).to_numpy(("__key__", "txt"))) == [
        ("é" * 120, ""),
        ("1", "one"),
    ]
