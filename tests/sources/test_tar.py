import gzip
import io
import pickle
import subprocess
import tarfile

import numpy as np
import pytest
import webdataset
from support import encoded, picture, plain, shared_files, write_files, write_tar

import headrace as hr
import headrace.transforms as T

both_ways = pytest.mark.parametrize("stream", [False, True], ids=["indexed", "stream"])


def by_webdataset(path):
    samples = webdataset.WebDataset([str(path)], shardshuffle=False)
    return [{name: value for name, value in s.items() if name == "__key__" or name[:2] != "__"} for s in samples]


@both_ways
@pytest.mark.parametrize("path", shared_files("webdataset/*"))
def test_the_corpus_reads_as_webdataset_reads_it(path, stream):
    expected = by_webdataset(path)
    assert list(hr.read_tar(path, decode=False, stream=stream)) == expected
    for sample, raw in zip(hr.read_tar(path, stream=stream), expected, strict=True):
        if "ten" in raw:
            assert plain(list(sample["ten"])) == plain(webdataset.tenbin.decode_buffer(raw["ten"]))
        else:
            assert sample == (raw if "mp" in raw else webdataset.autodecode.Decoder([])(raw))


@both_ways
def test_what_webdataset_writes_is_decoded_but_never_unpickled(tmp_path, stream):
    values = {"cls": 7, "txt": "é", "json": {"a": [1, None]}, "npy": np.eye(2, 3).T, "npz": {"x": np.arange(3)}}
    with webdataset.TarWriter(str(tmp_path / "a.tar")) as writer:
        writer.write({"__key__": "k", **values, "png": picture(8, 9), "pyd": {"a": 1}, "note.txt.gz": "packed"})
    (sample,) = hr.read_tar(tmp_path / "a.tar", stream=stream).transform("png", T.DecodeImage())
    assert pickle.loads(sample.pop("pyd")) == {"a": 1}
    assert plain(sample) == plain(
        {"__key__": "k", **values, "cls": np.int64(7), "png": picture(8, 9), "note.txt.gz": "packed"}
    )


@both_ways
@pytest.mark.parametrize("mode", ["w", "w:gz", "w:bz2", "w:xz"])
@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_names_split_at_the_first_dot_and_samples_end_with_their_shard(tmp_path, mode, format, stream):
    long = "é" * 120
    first = {
        "a/22.0/1.1.PNG": b"1",
        "a/22.0/._1.1.png": b"x",
        "README": b"x",
        "__meta__/a.b": b"x",
        f"{long}.1.png": b"",
    }
    paths = [write_tar(tmp_path / "0", first, mode, format), write_tar(tmp_path / "1", {}, mode, format)]
    paths.append(write_tar(tmp_path / "2", {f"{long}.1.png": b"3"}, mode, format))
    expected = [("a/22.0/1", b"1"), (long, b""), (long, b"3")]
    assert list(hr.read_tar(paths, stream=stream).to_numpy(("__key__", "1.png"))) == expected


@both_ways
def test_what_gnu_tar_writes_and_cat_joins(tmp_path, stream):
    write_files(
        tmp_path, {"d/1.cls": b"\xef\xbb\xbf5\r\n", "d/1.txt": b"\xef\xbb\xbfa", "e/2.cls": b"6", "e/2.txt": b""}
    )
    parts = [
        subprocess.run(
            ["tar", "--sort=name", "-cf", "-", f"./{name}"], cwd=tmp_path, capture_output=True, check=True
        ).stdout
        for name in "de"
    ]
    (tmp_path / "joined").write_bytes(b"".join(parts))
    assert list(hr.read_tar(tmp_path / "joined", stream=stream).to_numpy(("cls", "txt"))) == [(5, "a"), (6, "")]


def test_samples_may_lack_a_field(tmp_path):
    dataset = hr.read_tar(write_tar(tmp_path / "a", {"0.cls": b"0", "0.txt": b"a", "1.cls": b"1"}))
    assert [sorted(sample) for sample in dataset] == [["__key__", "cls", "txt"], ["__key__", "cls"]]
    assert dataset.select_columns("cls").batch(2)[0]["cls"].tolist() == [0, 1]
    with pytest.raises(hr.RecordError, match="record 1 at offset 2048, column 'txt': it lacks this column"):
        dataset.batch(2)[0]


def npy_of(array, **options):
    np.save(file := io.BytesIO(), array, **options)
    return file.getvalue()


@both_ways
@pytest.mark.parametrize(
    ("members", "message"),
    [
        ([("0.cls", b"1"), ("1.cls", b"2"), ("1.CLS", b"3")], "record 1.*two members that end in .cls"),
        ({"0.cls": b"1", "1.cls": b"cat"}, "record 1.*'cls'.*decode=False"),
        ({"0.npy": npy_of(np.array([{}]), allow_pickle=True)}, "pickled objects"),
        ({"0.npy": npy_of(np.zeros(1)).replace(b"(1,), }         ", b"(9999999999,), }")}, "cannot be decoded"),
        ({"0.txt.gz": gzip.compress(b"text")[:-9]}, "ends early"),
    ],
)
def test_bad_members(tmp_path, members, message, stream):
    with pytest.raises(hr.RecordError, match=message):
        list(hr.read_tar(write_tar(tmp_path / "a.tar", members), stream=stream))


@both_ways
@pytest.mark.parametrize(
    "damage",
    [
        lambda tar: tar[:3000],
        lambda tar: tar[:2600],
        lambda tar: tar[:2570] + b"?" + tar[2571:],
        lambda tar: gzip.compress(tar)[:-30],
        lambda tar: b"some text\n" * 99,
        lambda tar: gzip.compress(b"some text\n" * 99),
    ],
    ids=["cut in a header", "cut early in a header", "a flipped header", "cut gzip", "text", "gzipped text"],
)
def test_damage_is_not_taken_for_the_end(tmp_path, damage, stream):
    path = write_tar(
        tmp_path / "a.tar", {f"{n}.jpg": encoded(picture(24, 24, seed=n))[:900].ljust(2000) for n in range(4)}
    )
    for damaged in (damage(path.read_bytes()), path.read_bytes()[:3500]):
        (tmp_path / "b.tar").write_bytes(damaged)
        with pytest.raises(hr.RecordError, match=r"b\.tar, record \d.*truncated, damaged or not a tar"):
            list(hr.read_tar(tmp_path / "b.tar", stream=stream))


def test_a_shuffled_stream_is_new_each_epoch_repeats_for_a_seed_and_resumes(tmp_path):
    paths = [write_tar(tmp_path / f"{s}", {f"{n}.cls": b"%d" % (20 * s + n) for n in range(20)}) for s in range(6)]
    batches = hr.read_tar(paths, stream=True).shuffle(window=30).batch(10)

    def order(loader):
        return np.concatenate(list(loader)).tolist()

    loader = batches.to_numpy("cls", seed=1)
    first, second = order(loader), order(loader)
    assert sorted(first) == sorted(second) == list(range(120))
    assert second != first == order(batches.to_numpy("cls", seed=1)) != order(batches.to_numpy("cls"))
    assert len({id // 20 for id in first[:20]}) >= 3
    loader.set_epoch(1)
    loader.seek(5)
    resumed = batches.to_numpy("cls")
    resumed.load_state_dict(loader.state_dict())
    assert order(resumed) == second[50:]
    with pytest.raises(ValueError, match="different dataset"):
        hr.read_tar(paths[1:], stream=True).shuffle(window=30).to_numpy().load_state_dict(loader.state_dict())
    with pytest.raises(ValueError, match="with a window"):
        hr.read_tar(paths, stream=True).shuffle()
    with pytest.raises(TypeError, match="Leave out stream=True"):
        hr.read_tar(paths, stream=True).split(0.5, 0.5)


@both_ways
def test_links_and_zeroed_members_are_not_passed_over(tmp_path, stream):
    content = write_tar(tmp_path / "a.tar", {f"{n}.cls": b"1" for n in range(10)}).read_bytes()
    (tmp_path / "a.tar").write_bytes(content[:3072] + bytes(3072) + content[6144:])
    with pytest.raises(hr.RecordError, match="3,072 bytes of zeros"):
        list(hr.read_tar(tmp_path / "a.tar", stream=stream))
    (tmp_path / "1.cls").hardlink_to(write_files(tmp_path, {"0.cls": b"1"}) / "0.cls")
    subprocess.run(["tar", "cf", "b.tar", "0.cls", "1.cls"], cwd=tmp_path, check=True)
    with pytest.raises(hr.RecordError, match=r"'1\.cls' is a link.*--hard-dereference"):
        list(hr.read_tar(tmp_path / "b.tar", stream=stream))


@both_ways
def test_json_stays_as_it_is_even_if_it_looks_like_numbers(tmp_path, stream):
    path = write_tar(tmp_path / "a.tar", {"0.json": b"[1, 2]", "1.json": b"[3, 4]", "2.json": b"5"})
    assert list(hr.read_tar(path, stream=stream).batch(2).to_numpy("json")) == [[[1, 2], [3, 4]], [5]]
