"""A failing server gives the right data, or an error that names the URL and no secret."""

import traceback

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from support import plain, write_files, write_tar

import headrace as hr
from headrace._storage import files

IMPATIENT = {"client_options": {"read_timeout": "300ms"}}
BLOBS = [np.random.default_rng(n).bytes(5000 + n) for n in range(120)]
ROWS = hr.from_arrays({"id": np.arange(120), "data": BLOBS})


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(files, "_BLOCK_BYTES", 20_000)


@pytest.mark.parametrize("limit", ["1GB", "300kB"])
@pytest.mark.parametrize("format", ["tfrecord", "tar", "images", "parquet"])
def test_with_a_fifth_of_the_requests_failing_the_epoch_equals_the_local_one(server, monkeypatch, format, limit):
    monkeypatch.setenv("HEADRACE_CACHE_LIMIT", limit)
    {
        "tfrecord": lambda: ROWS.write_tfrecord(server.bucket, shard_bytes=2e5),
        "tar": lambda: write_tar(server.bucket / "a.tar", {f"{n}.data": blob for n, blob in enumerate(BLOBS)}),
        "images": lambda: write_files(server.bucket, {f"{n % 2}/{n}.jpg": blob for n, blob in enumerate(BLOBS)}),
        "parquet": lambda: pyarrow.parquet.write_table(
            pa.table({"data": BLOBS}), server.bucket / "a", row_group_size=4
        ),
    }[format]()
    server.fail_at_random(0.2, [500, 503, 429, "stall", "cut", "cut", "drop"])

    def epoch(place, **options):
        dataset = getattr(hr, f"read_{format}")(place, **options)
        return plain(list(dataset.shuffle(window=16).batch(5).to_numpy("image" if format == "images" else "data")))

    assert epoch("s3://bucket", storage_options={**server.s3_options, **IMPATIENT}) == epoch(server.bucket)


def test_a_response_that_ends_early_is_continued_from_its_offset(server, monkeypatch):
    monkeypatch.setattr(files, "_BLOCK_BYTES", 2**22)
    content = np.random.default_rng(0).bytes(4_000_000)
    write_files(server.bucket, {"a.bin": content})
    dataset, faults = hr.read_files({"x": f"{server.url}/bucket/a.bin"}), iter(["cut", "cut"])
    server.fault = lambda method, path: next(faults, None)
    assert dataset[0]["x"] == content
    starts = [request.start for request in server.served if request.size]
    assert starts[0] == 0 < 1_400_000 < starts[1] < starts[2]


def test_a_server_that_ignores_ranges_is_read_whole_if_that_fits(server, tmp_path, monkeypatch):
    ROWS.write_tfrecord(server.bucket, shard_bytes=2e5)
    server.ignores_ranges = True
    assert plain(list(hr.read_tfrecord(f"{server.url}/bucket").shuffle())) == plain(list(ROWS.shuffle()))
    monkeypatch.setenv("HEADRACE_CACHE", str(tmp_path / "small"))
    monkeypatch.setenv("HEADRACE_CACHE_LIMIT", "400kB")
    with pytest.raises(hr.ReadError, match=r"\.tfrecord ignores ranges.*stream=True"):
        list(hr.read_tfrecord(f"{server.url}/bucket"))
    assert plain(list(hr.read_tfrecord(f"{server.url}/bucket", stream=True))) == plain(list(ROWS))


def test_a_url_that_allows_no_head(server):
    write_files(server.bucket, {"a.bin": b"content"})
    server.fault = lambda method, path: 403 if method == "HEAD" else None
    assert hr.read_files({"x": f"{server.url}/bucket/a.bin?signature=1"})[0]["x"] == b"content"


@pytest.mark.parametrize("when", ["opening", "reading"])
@pytest.mark.parametrize(
    ("fault", "message"), [(404, "does not exist"), (403, "was refused"), (400, "400"), (503, "503"), ("drop", "error")]
)
@pytest.mark.parametrize("protocol", ["http", "s3"])
def test_errors_name_the_url_and_no_secret(server, monkeypatch, protocol, fault, message, when):
    monkeypatch.setenv("HEADRACE_STORE_PATIENCE", "0.03")
    ROWS.write_tfrecord(server.bucket)
    secret, name = "hunter" + "22", "bucket/data-00000-of-00001.tfrecord"
    url = (
        server.url.replace("//", f"//user:{secret}@") + f"/{name}?token={secret}"
        if protocol == "http"
        else f"s3://{name}"
    )
    options = {**server.s3_options, "access_key_id": secret, "secret_access_key": secret, "token": secret}
    dataset = hr.read_tfrecord(url, storage_options=options)
    server.fault = lambda method, path: fault
    with pytest.raises(OSError, match=f"(?i){name}") as caught:
        hr.read_tfrecord(url, storage_options=options) if when == "opening" else list(dataset.to_numpy(on_error="mask"))
    assert message in str(caught.value).lower()
    assert secret not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("url", "options", "message"),
    [
        ("{server}/bucket/*.tfrecord", None, r"cannot be listed.*\{000..146\}"),
        ("ftp://127.0.0.1/a", None, "ftp:// cannot be read"),
        ("s3://bucket/a", {"endpont": "x"}, "storage_options for s3://bucket/a.*endpont"),
        ("{server}/{{0..99999}}/{{0..99999}}", None, "more than 10,000,000 files"),
    ],
)
def test_urls_that_cannot_work(server, url, options, message):
    with pytest.raises(ValueError, match=message):
        hr.read_tfrecord(url.format(server=server.url), storage_options=options and {**server.s3_options, **options})
