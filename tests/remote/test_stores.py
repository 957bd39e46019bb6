"""Every file source gives from a real S3 server, and over HTTP, what it gives from a local folder."""

import gzip
import os
import pickle
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from urllib.request import ProxyHandler, build_opener

import boto3
import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
import tensorflow_datasets as tfds
from moto.server import ThreadedMotoServer
from slow_server import SlowServer
from support import (
    encoded,
    example,
    free_port,
    headrace_command,
    picture,
    plain,
    write_beton,
    write_files,
    write_idx,
    write_records,
    write_tar,
    write_tfds,
)

import headrace as hr
import headrace.transforms as T
from headrace._storage.finding import Storage


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("served") / "bucket"
    photos = [encoded(picture(20, 30, seed=n)) for n in range(6)]
    write_files(root, {f"photos/{'ab'[n % 2]} é+[{n % 2}]/{n} #%.jpg": photo for n, photo in enumerate(photos)})
    write_files(root, {f"pairs/{kind}/{n}.jpg": photo for n, photo in enumerate(photos) for kind in "xy"})
    write_files(root, {"photos/.DS_Store": b"x", "records/README.md": b"x", "tars/README": b"x"})
    for shard, compression in enumerate(["", "GZIP", "", "ZLIB"]):
        rows = [example(id=10 * shard + n, image=photo) for n, photo in enumerate(photos)] * (shard != 2)
        write_records(root / f"records/part-{shard + 8:02}.tfrecord", rows, compression)
        members = {
            f"{shard}/{n}.{field}": value
            for n, photo in enumerate(photos)
            for field, value in (("jpg", photo), ("cls", b"3"))
        }
        write_tar(root / f"tars/{shard}.tar", members, "w:gz" if compression else "w")
    (root / "labels.gz").write_bytes(
        gzip.compress(write_idx(root / "labels", np.arange(9, dtype=np.uint8)).read_bytes())
    )
    pyarrow.parquet.write_table(pa.table({"id": range(6), "image": photos}), root / "table.parquet", row_group_size=2)
    write_beton(root / "set.beton", photos, range(6), np.ones((6, 2), np.float32), [{}] * 6)
    features = tfds.features.FeaturesDict({"label": tfds.features.ClassLabel(names=["no", "yes"])})
    write_tfds(root / "toy/1.0.0", features, {"train": [[{"label": 0}, {"label": 1}], [{"label": 1}]]})
    hr.read_images(root / "photos").write_tfrecord(root / "converted", shard_bytes=2000)
    return root


@pytest.fixture(scope="module")
def s3(data):
    server = ThreadedMotoServer("127.0.0.1", port := free_port(), verbose=False)
    server.start()
    options = {
        "endpoint_url": f"http://127.0.0.1:{port}",
        "aws_access_key_id": "dummy",
        "aws_secret_access_key": "dummy",
    }
    yield filled_bucket(data, options), options
    server.stop()


@pytest.fixture(scope="module")
def minio(data, tmp_path_factory):
    """Unlike moto, it checks each signature. It listens on loopback, and makes no request of its own."""
    program = shutil.which("minio", path=f"{sys.prefix}/minio/bin{os.pathsep}{os.environ['PATH']}")
    if not program:
        pytest.skip("MinIO is not installed; scripts/test installs it where there is micromamba")
    folder, address, secret = tmp_path_factory.mktemp("minio"), f"127.0.0.1:{free_port()}", "dummy-secret"
    environment = {"HOME": str(folder), "MINIO_ROOT_USER": "dummy", "MINIO_ROOT_PASSWORD": secret, "CI": "true"}
    environment |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off"}
    environment["MINIO_SITE_REGION"] = "eu-west-1"
    options = {"endpoint_url": f"http://{address}", "aws_access_key_id": "dummy", "aws_secret_access_key": secret}
    command = [program, "server", "--quiet", "--address", address, folder / "data"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as server:
        try:
            while not is_ready(f"http://{address}/minio/health/cluster"):
                assert server.poll() is None
                time.sleep(0.02)
            yield filled_bucket(data, options, "eu-west-1"), options
        finally:
            server.kill()


def is_ready(url):
    with suppress(OSError), build_opener(ProxyHandler({})).open(url):
        return True
    return False


def filled_bucket(data, options, region="us-east-1"):
    client = boto3.client("s3", region_name=region, **options)
    client.create_bucket(Bucket="bucket")
    for path in data.rglob("*"):  # Folders get a marker, as from a console.
        key = path.relative_to(data).as_posix() + "/" * path.is_dir()
        client.put_object(Bucket="bucket", Key=key, Body=b"" if path.is_dir() else path.read_bytes())
    return client


ANYWHERE = {
    "range of TFRecords": lambda root, **o: hr.read_tfrecord(f"{root}/records/part-{{08..11}}.tfrecord", **o),
    "stream of TFRecords": lambda root, **o: hr.read_tfrecord(
        f"{root}/records/part-{{08,09}}.tfrecord", stream=True, **o
    ),
    "converted folder": lambda root, **o: hr.read_tfrecord(f"{root}/converted", **o),
    "list of tars": lambda root, **o: hr.read_tar([f"{root}/tars/1.tar", f"{root}/tars/0.tar"], **o),
    "stream of tars": lambda root, **o: hr.read_tar(f"{root}/tars/{{0..3}}.tar", stream=True, **o),
    "idx": lambda root, **o: hr.read_idx({"a": f"{root}/labels", "b": f"{root}/labels.gz"}, **o),
    "parquet": lambda root, **o: hr.read_parquet(f"{root}/table.parquet", **o),
    "beton": lambda root, **o: hr.read_beton(f"{root}/set.beton", **o),
    "tfds": lambda root, **o: hr.read_tfds(f"{root}/toy/1.0.0/", "train[1:]", **o),
    "range of pairs": lambda root, **o: hr.read_files({k: f"{root}/pairs/{k}/{{0..5}}.jpg" for k in "xy"}, **o),
}
WHERE_LISTED = {
    "folder of TFRecords": lambda root, **o: hr.read_tfrecord(f"{root}/records", **o),
    "glob of tars": lambda root, **o: hr.read_tar(f"{root}/t?rs/**/[0-2]*", **o),
    "images": lambda root, **o: hr.read_images(f"{root}/photos/", **o).select_columns("image", "label"),
    "pairs": lambda root, **o: hr.read_files({"x": f"{root}/pairs/x/*.jpg", "y": f"{root}/pairs/y"}, **o),
    "latest tfds": lambda root, **o: hr.read_tfds(f"{root}/toy", "train", **o),
}


def assert_same(remote, local):
    expected = plain(list(local))
    assert expected
    assert plain(list(remote)) == expected
    assert plain(list(pickle.loads(pickle.dumps(remote)))) == expected
    assert remote.classes == local.classes
    remote.to_numpy().load_state_dict(local.to_numpy().state_dict())


@pytest.mark.parametrize("name", {**ANYWHERE, **WHERE_LISTED})
def test_s3(data, s3, cache, name):
    read = {**ANYWHERE, **WHERE_LISTED}[name]
    assert_same(read("s3://bucket", storage_options=s3[1]), read(data))


@pytest.mark.parametrize("name", ["list of tars", *WHERE_LISTED])
def test_minio_in_a_region_that_is_not_given(data, minio, cache, name):
    read = {**ANYWHERE, **WHERE_LISTED}[name]
    assert_same(read("s3://bucket", storage_options=minio[1]), read(data))


def test_minio_takes_uploads_and_large_downloads_and_refuses_a_wrong_key(minio, cache):
    client, options = minio
    content, url = os.urandom(300_000), "s3://bucket/large/é +&=~.bin"
    Storage(options).upload(url, content)
    assert client.get_object(Bucket="bucket", Key=url.removeprefix("s3://bucket/"))["Body"].read() == content
    assert hr.read_files({"x": "s3://bucket/large"}, storage_options=options)[0]["x"] == content
    with pytest.raises(PermissionError, match="SignatureDoesNotMatch"):
        hr.read_tar("s3://bucket/tars/0.tar", storage_options={**options, "aws_secret_access_key": "wrong"})


def test_minio_accepts_the_signature_of_odd_keys(minio, cache):
    client, options = minio
    names = sorted(
        ["a b", "a+b", "a%2Fb", "a%", "a?b=c&d", "a#b", "a*'(!)", "a:@$,;", "a\\b", "a\tb", "é😀", "a~^`|<>"]
    )
    for name in names:
        client.put_object(Bucket="bucket", Key=f"odd +%/{name}", Body=name.encode())
    dataset = hr.read_files({"x": "s3://bucket/odd +%/*"}, storage_options=options)
    assert [sample["x"].decode() for sample in dataset] == names


@pytest.mark.parametrize("name", ANYWHERE)
def test_http_and_the_next_run_fetches_no_data(data, cache, name):
    with SlowServer(data.parent) as server:
        assert_same(ANYWHERE[name](f"{server.url}/bucket"), ANYWHERE[name](data))
        server.served.clear()
        list(ANYWHERE[name](f"{server.url}/bucket"))
        assert server.served
        assert server.bytes_sent == 0


def test_a_presigned_url(s3, cache):
    url = s3[0].generate_presigned_url("get_object", {"Bucket": "bucket", "Key": "records/part-08.tfrecord"})
    dataset = hr.read_tfrecord(url).transform("image", T.DecodeRaw("uint8", (1,)))
    with pytest.raises(hr.RecordError, match=r"records/part-08.tfrecord, record 0") as caught:
        dataset[0]
    assert "?" not in f"{caught.value}{dataset!r}{dataset.explain()}{dataset.to_numpy().state_dict()}"


def test_index_convert_and_verify_work_on_a_bucket(s3, cache, tmp_path):
    options = [argument for name, value in s3[1].items() for argument in ("-o", f"{name}={value}")]
    assert headrace_command("index", "s3://bucket/tars", *options) == (
        0,
        "Wrote s3://bucket/tars/headrace.index: 24 samples in 4 shards.\n",
    )
    assert s3[0].head_object(Bucket="bucket", Key="tars/headrace.index")["ContentLength"]
    assert headrace_command("verify", "s3://bucket/photos", *options) == (0, "Read 6 records: none damaged.\n")
    assert headrace_command("convert", "s3://bucket/tars", tmp_path / "out", *options)[0] == 0
    assert plain(list(hr.read_tfrecord(tmp_path / "out"))) == plain(
        list(hr.read_tar("s3://bucket/tars", storage_options=s3[1]))
    )


@pytest.mark.parametrize("url", ["s3://bucket/nothing", "s3://bucket/records/*.tar", "s3://elsewhere/a.tfrecord"])
def test_what_is_missing_is_named(s3, url):
    with pytest.raises(FileNotFoundError, match=url.replace("*", r"\*")):
        hr.read_tfrecord(url, storage_options=s3[1])
