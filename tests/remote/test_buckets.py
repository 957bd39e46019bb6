"""Credentials, regions, options and keys, as real buckets have them."""

import base64
import gzip
import json
import os
import tempfile
import time
import zlib
from pathlib import Path

import pytest
from scripted_store import tar_of, texts
from support import write_files

import headrace as hr
from headrace._storage.stores import through_obstore

KEYS = "aws_access_key_id = from-profile\naws_secret_access_key = dummy"
EXPIRED = 400, {}, b"<Error><Code>ExpiredToken</Code></Error>"


def write_config(text):
    Path(os.environ["AWS_CONFIG_FILE"]).write_text(text)


def read(url="s3://bucket/a.tar", **options):
    return texts(hr.read_tar(url, storage_options=options))


def signed_as(store):
    """The access key and the region of the last request."""
    key, _, region, *_ = store.seen[-1].headers["Authorization"].partition("Credential=")[2].split("/")
    return key, region


@pytest.fixture(params=["s3", "gs", "obstore"])
def bucket(request, store):
    """Its URL and options. An option that only obstore knows leaves all requests to obstore, as for Azure."""
    if request.param == "gs":
        return "gs://bucket", {"endpoint_url": store.url, "token": "anon", "project": "any"}
    return "s3://bucket", {**store.s3, "disable_tagging": True if request.param == "obstore" else None}


def test_marked_folders_are_folders_and_empty_files_are_files(store, bucket, tmp_path):
    url, options = bucket
    files = {"photos/a/0.jpg": b"x", "photos/c/0.jpg": b"y", "x/full": b"x", "x/empty": b""}
    store.objects.update({**files, "photos/": b"", "photos/a/": b"", "photos/b/": b"", "x/old/": b""})
    write_files(tmp_path / "disk", files)
    (tmp_path / "disk/photos/b").mkdir()
    for root in (tmp_path / "disk", url):
        with pytest.raises(ValueError, match="the subfolder b holds no images"):
            hr.read_images(f"{root}/photos", storage_options=options)
    dataset = hr.read_images(f"{url}/photos", classes=["a", "b", "c"], storage_options=options)
    assert [sample["label"] for sample in dataset] == [0, 2]
    assert [sample["x"] for sample in hr.read_files({"x": f"{url}/x"}, storage_options=options)] == [b"", b"x"]


def test_a_listing_goes_on_from_the_page_that_failed(store, bucket, monkeypatch):
    monkeypatch.setattr(through_obstore, "_PAGE_ENTRIES", 5)
    store.objects.update({f"photos/{n}.jpg": b"x" for n in range(60)})
    store.page_size = 5

    def throttle(request):
        request.query.setdefault("continuation-token", request.query.get("start-after", ""))
        return len(store.seen) % 5 == 0 and (503, {}, b"<Error><Code>SlowDown</Code></Error>")

    store.hook = throttle
    assert len(hr.read_images(f"{bucket[0]}/photos", storage_options=bucket[1])) == 60
    assert len(store.seen) < 25


def test_odd_keys_are_read_as_they_would_be_from_a_disk(store):
    large = os.urandom(300_000)
    store.objects.update({"p/cat/a.jpg": b"a", "p/cat//b.jpg": large, "p/./dog/c\r.jpg": b"c", "p/cat/Icon\r": b""})
    dataset = hr.read_images("s3://bucket/p", storage_options=store.s3)
    assert [(sample["image"], sample["label"]) for sample in dataset] == [(b"a", 0), (large, 0), (b"c", 1)]
    store.objects.update({"t//0.tar": tar_of("zero"), "t/1.tar": tar_of("one")})
    assert read("s3://bucket/t", **store.s3) == ["zero", "one"]
    store.objects["t/0.tar"] = tar_of("other")
    with pytest.raises(ValueError, match=r"t//0.tar and s3://bucket/t/0.tar differ"):
        read("s3://bucket/t", **store.s3)


def test_a_listing_that_is_cut_short_is_an_error(store):
    store.hook = lambda request: (200, {}, b"<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>")
    with pytest.raises(OSError, match="cuts its listing short"):
        read("s3://bucket/*.tar", **store.s3)


def test_the_region_of_a_bucket_is_found_once(store):
    moved = 301, {"x-amz-bucket-region": "eu-west-1"}, b"<Error><Code>PermanentRedirect</Code></Error>"
    store.hook = lambda request: "/eu-west-1/" not in request.headers["Authorization"] and moved
    assert read("s3://bucket/*.tar", **store.s3) == ["one", "two"]
    assert sum("/eu-west-1/" not in seen.headers["Authorization"] for seen in store.seen) == 1


def test_what_is_given_comes_before_the_environment_and_that_before_the_profile(store, monkeypatch):
    profile = f"{KEYS}\nendpoint_url = {store.url}"
    write_config(f"[default]\n{profile}\nregion = first\n[profile work]\n{profile}\nregion = second\n")
    read(anon=False)
    assert signed_as(store) == ("from-profile", "first")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "from-environment")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
    monkeypatch.setenv("AWS_SESSION_TOKEN", "of-the-environment")
    read()
    assert signed_as(store) == ("from-environment", "first")
    read(profile="work")
    assert signed_as(store) == ("from-profile", "second")
    read(key="given", secret="dummy", client_kwargs={"region_name": "third"})
    assert signed_as(store) == ("given", "third")
    assert "x-amz-security-token" not in store.seen[-1].headers


def test_the_environment_names_an_endpoint_and_a_profile_that_has_only_keys(store, monkeypatch):
    Path(os.environ["AWS_SHARED_CREDENTIALS_FILE"]).write_text(f"[work]\n{KEYS}")
    monkeypatch.setenv("AWS_PROFILE", "work")
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", store.url)
    store.objects["a.tar"] = tar_of("x" * 300_000)
    assert read() == ["x" * 300_000]
    assert signed_as(store) == ("from-profile", "us-east-1")
    assert {seen.target for seen in store.seen if seen.method == "GET"} == {"/bucket/a.tar"}


def test_the_usual_options_of_s3fs(store):
    options = {"key": "dummy", "secret": "dummy", "endpoint_url": store.url.removeprefix("http://"), "use_ssl": False}
    config = {"s3": {"addressing_style": "path"}, "max_pool_connections": 50, "read_timeout": 60}
    assert read(**options, requester_pays=True, verify=False, config_kwargs=config) == ["one", "two"]
    assert store.seen[-1].headers["x-amz-request-payer"] == "requester"


def test_credentials_that_end_soon_are_renewed_before_they_are_sent(store, tmp_path):
    """As with SSO, an assumed role or `credential_process`."""

    def issue(token):
        end = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + 120))
        keys = {"AccessKeyId": "dummy", "SecretAccessKey": "dummy", "SessionToken": token}
        (tmp_path / "keys").write_text(json.dumps({**keys, "Version": 1, "Expiration": end}))

    write_config(f"[default]\ncredential_process = cat {tmp_path}/keys")
    issue("old")
    dataset = hr.read_files({"x": ["s3://bucket/a.tar"]}, storage_options={"endpoint": store.url})
    issue("new")
    store.seen.clear()
    assert dataset[0]["x"] == store.objects["a.tar"]
    assert [seen.headers["x-amz-security-token"] for seen in store.seen] == ["new"]


def test_expired_keys_are_read_again_from_the_profile_or_else_named(store):
    config = Path(os.environ["AWS_CONFIG_FILE"])  # Now, since a request may arrive after the test has ended.

    def refuse_old(request):
        if request.headers["x-amz-security-token"] == "old":
            with tempfile.NamedTemporaryFile("w", dir=config.parent, delete=False) as draft:
                draft.write(f"[default]\n{KEYS}\naws_session_token = new")
            os.replace(draft.name, config)
            return EXPIRED

    write_config(f"[default]\n{KEYS}\naws_session_token = old")
    store.hook = refuse_old
    assert read(endpoint=store.url) == ["one", "two"]
    with pytest.raises(PermissionError, match=r"credentials for s3://bucket/a.tar have expired \(ExpiredToken\)"):
        read(**store.s3, token="old")


@pytest.mark.parametrize("scheme", ["s3", "gs", "az"])
def test_missing_credentials_are_called_so(store, scheme):
    """A machine without an identity answers 404 when asked for one."""
    options = {"endpoint": store.url}
    if scheme == "gs":
        pytest.importorskip("google.auth")
    elif scheme == "az":
        options |= {"account_name": "dummy", "msi_endpoint": f"{store.url}/identity"}
    with pytest.raises(PermissionError, match=f"no credentials were found for {scheme}://bucket/a.tar"):
        read(f"{scheme}://bucket/a.tar", **options)


def test_federated_credentials_of_google_are_exchanged_and_do_not_stop_a_public_read(store, tmp_path, monkeypatch):
    (tmp_path / "subject").write_text("dummy")
    federation = {"type": "external_account", "audience": "dummy", "token_url": f"{store.url}/token"}
    federation |= {"subject_token_type": "jwt", "credential_source": {"file": str(tmp_path / "subject")}}
    (tmp_path / "default.json").write_text(json.dumps(federation))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "default.json"))
    assert read("gs://bucket/a.tar", base_url=store.url, skip_signature=True) == ["one", "two"]

    pytest.importorskip("google.auth")
    issued = 200, {}, json.dumps({"access_token": "exchanged", "expires_in": 3600}).encode()
    store.hook = lambda request: request.path == "/token" and issued
    assert read("gs://bucket/a.tar", base_url=store.url) == ["one", "two"]
    assert store.seen[-1].headers["Authorization"] == "Bearer exchanged"


def test_an_object_that_google_would_inflate_on_the_way(store):
    store.objects["b.tar"] = gzip.compress(tar_of("three"))

    def transcode(request):
        status, headers, body = request.usual()
        if status != 404 and "gzip" not in request.headers["Accept-Encoding"]:
            return 200, {"Content-Length": None, "Connection": "close"}, tar_of("three")
        return status, {**headers, "Content-Encoding": "gzip"}, body

    store.hook = transcode
    assert read("gs://bucket/b.tar", base_url=store.url, anon=True) == ["three"]


def test_a_connection_string_of_azure(store):
    key = base64.b64encode(b"dummy").decode()
    dated = {"Last-Modified": "Mon, 01 Jan 2024 00:00:00 GMT"}
    store.hook = lambda request: ((answer := request.usual())[0], {**answer[1], **dated}, answer[2])
    text = f"DefaultEndpointsProtocol=http;AccountName=me;AccountKey={key};BlobEndpoint={store.url};"
    assert read("az://bucket/a.tar", connection_string=text) == ["one", "two"]
    assert store.seen[-1].headers["Authorization"].startswith("SharedKey me:")


def test_a_listing_of_azure_tells_markers_from_empty_files(store):
    store.objects = {"x/empty": b"", "x/full": b"x", "x/old/": b""}
    date = "Mon, 01 Jan 2024 00:00:00 GMT"
    blobs = "".join(
        f"<Blob><Name>{key}</Name><Properties><Last-Modified>{date}</Last-Modified><Etag>{zlib.crc32(data)}</Etag>"
        f"<Content-Length>{len(data)}</Content-Length><Content-Type>text/plain</Content-Type></Properties></Blob>"
        for key, data in store.objects.items()
    )

    def answer(request):
        if request.query.get("comp") == "list":
            return 200, {}, f"<EnumerationResults><Blobs>{blobs}</Blobs></EnumerationResults>".encode()
        status, headers, body = request.usual()
        return status, {**headers, "Last-Modified": date}, body

    store.hook = answer
    options = {"account_name": "dummy", "endpoint": store.url, "anon": True}
    assert [sample["x"] for sample in hr.read_files({"x": "az://bucket/x"}, storage_options=options)] == [b"", b"x"]
