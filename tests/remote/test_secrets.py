"""Passwords and signatures reach their server, the dataset's workers, and nothing else."""

import multiprocessing
import pickle
import traceback
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from support import example, numbers, plain, write_files, write_records, write_tar

import headrace as hr
import headrace.transforms as T
from headrace._core.failures import one_line
from headrace._storage import secrets
from headrace._storage.urls import shown

SECRET = "hunter" + "22"

READERS = {
    "a.tfrecord": hr.read_tfrecord,
    "a.tar": hr.read_tar,
    "b.tar": lambda url, **options: hr.read_tar(url, stream=True, **options),
    "a.jsonl": hr.read_jsonl,
    "a.txt": lambda url, **options: hr.read_files({"x": [url]}, **options),
    "a.parquet": hr.read_parquet,
    "a.bin": lambda url, **options: hr.read_tokens(url, 4, **options),
}


@pytest.fixture
def served(server):
    write_records(server.bucket / "a.tfrecord", [example(id=1)])
    for name in ("a.tar", "b.tar"):
        write_tar(server.bucket / name, {"0.cls": b"1"})
    pyarrow.parquet.write_table(pa.table({"id": [1]}), server.bucket / "a.parquet")
    write_files(server.bucket, {"a.txt": b"text"})
    write_files(server.bucket, {"a.jsonl": b'{"id": 1}\n', "a.bin": np.arange(300, 309, dtype="<u2").tobytes()})
    return server


def signed(server, name):
    return server.url.replace("//", f"//me:{SECRET}@") + f"/bucket/{name}?signature={SECRET}"


def with_keys(server, name):
    return READERS[name](f"s3://bucket/{name}", storage_options={**server.s3_options, "secret_access_key": SECRET})


@pytest.mark.parametrize("name", READERS)
def test_nothing_that_is_shown_saved_or_cached_holds_them(served, cache, name):
    for dataset in (READERS[name](signed(served, name)), with_keys(served, name)):
        loader = dataset.to_numpy()
        expected = plain(list(loader))
        assert SECRET not in f"{dataset!r} {loader!r} {dataset.explain()} {loader.state_dict()} {loader.report()}"
        assert SECRET.encode() not in pickle.dumps([dataset, loader])
        assert plain(list(pickle.loads(pickle.dumps(dataset)))) == expected
    for path in cache.rglob("*"):
        assert SECRET not in path.name
        assert path.is_dir() or SECRET.encode() not in path.read_bytes()


def loaded_elsewhere(pickled, monkeypatch, tmp_path):
    monkeypatch.setattr(secrets, "_secrets", {})
    monkeypatch.setenv("HEADRACE_CACHE", str(tmp_path / "elsewhere"))
    return pickle.loads(pickled)


@pytest.mark.parametrize("kind", ["url", "options"])
def test_another_process_is_told_how_to_get_them(served, monkeypatch, tmp_path, kind):
    dataset = hr.read_tar(signed(served, "a.tar")) if kind == "url" else with_keys(served, "a.tar")
    without = pickle.dumps(dataset)
    monkeypatch.setenv("HEADRACE_PICKLE_SECRETS", "1")
    with pytest.raises(hr.ReadError, match=r"a\.tar needs credentials.*HEADRACE_PICKLE_SECRETS=1"):
        loaded_elsewhere(without, monkeypatch, tmp_path)[0]
    assert loaded_elsewhere(pickle.dumps(dataset), monkeypatch, tmp_path)[0]["cls"] == 1


def test_a_harmless_query_is_pickled(served, monkeypatch, tmp_path):
    dataset = hr.read_tar(f"{served.url}/bucket/a.tar?download=true")
    assert loaded_elsewhere(pickle.dumps(dataset), monkeypatch, tmp_path)[0]["cls"] == 1


def test_a_process_that_is_spawned_gets_them(served, monkeypatch, tmp_path):
    dataset = with_keys(served, "a.tar")
    monkeypatch.setenv("HEADRACE_CACHE", str(tmp_path / "elsewhere"))
    child = multiprocessing.get_context("spawn").Process(target=list, args=(dataset,))
    child.start()
    child.join()
    assert child.exitcode == 0


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://me:secret@127.0.0.1:9/a?sig=secret#secret", "https://127.0.0.1:9/a"),
        ("https://secret@127.0.0.1/a", "https://127.0.0.1/a"),
        ("http://me:se/c?r#e@t@127.0.0.1/a@b", "http://127.0.0.1/a@b"),
        ("http://127.0.0.1:9/a@b", "http://127.0.0.1:9/a@b"),
        ("http://[::1]:9/a@b", "http://[::1]:9/a@b"),
        ("/work/http:/me:secret@127.0.0.1/a?sig=secret", "/work/http:/127.0.0.1/a"),
        ("s3://key:se/cret@bucket/a?X-Amz-Signature=secret", "s3://bucket/a"),
        ("s3://bucket/part-?.tar", "s3://bucket/part-?.tar"),
        ("abfs://container@account/a", "abfs://container@account/a"),
        ("/data/12:30@home/a?b=c", "/data/12:30@home/a?b=c"),
    ],
)
def test_how_a_url_is_shown(url, expected):
    assert shown(url) == expected


def test_worker_processes_get_them(served, monkeypatch, tmp_path):
    dataset = hr.zip([with_keys(served, "a.tar"), hr.read_files({"x": signed(served, "a.txt")})])
    monkeypatch.setenv("HEADRACE_CACHE", str(tmp_path / "elsewhere"))
    assert list(dataset.to_numpy(("cls", "x"), executor="processes", threads=1)) == [(1, b"text")]


def test_a_url_where_a_local_path_belongs_is_not_quoted_whole(server):
    with pytest.raises(ValueError, match="give a URL as a str") as as_path:
        hr.read_tar(Path(signed(server, "a.tar")))
    with pytest.raises(hr.RecordError, match=r"127\.0\.0\.1/a' names no file") as as_name:
        hr.from_arrays({"x": [f"http://me:{SECRET * 20}@127.0.0.1/a"]}).transform("x", T.ReadFile())[0]
    assert SECRET not in f"{as_path.value} {as_name.value}"


def test_a_password_that_is_not_escaped_is_not_quoted(server):
    with pytest.raises(ValueError, match="no valid URL") as caught:
        hr.read_tar(server.url.replace("//", f"//me:{SECRET}/{SECRET}@") + "/bucket/a.tar")
    assert SECRET not in "".join(traceback.format_exception(caught.value))


def test_a_url_in_a_functions_error_is_not_repeated_whole():
    def fail(sample):
        raise ValueError(f"403 for 'https://me:{SECRET}@127.0.0.1/a?sig={SECRET}', twice")

    with pytest.raises(hr.RecordError, match=r"403 for 'https://127.0.0.1/a', twice") as caught:
        numbers(1).map(fail)[0]
    assert one_line(caught.value.__cause__) == "403 for 'https://127.0.0.1/a', twice"
