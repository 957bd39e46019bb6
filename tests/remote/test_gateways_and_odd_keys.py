"""Proxies and gateways between a reader and its store, and keys that a disk would not have."""

import json
import os
import pickle
import select
import socket
import ssl
from contextlib import suppress
from functools import partial

import pytest
from scripted_store import ScriptedStore, tar_of, texts
from werkzeug.serving import make_ssl_devcert

import headrace as hr
from headrace._api.formats.detection import detect
from headrace._storage.stores import shared_listing

SECRET = "hunter" + "22"
LARGE = os.urandom(300_000)


def contents(pattern, **options):
    return [sample["x"] for sample in hr.read_files({"x": pattern}, storage_options=options)]


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return make_ssl_devcert(str(tmp_path_factory.mktemp("tls") / "own"), host="localhost")


def encrypted_store(certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*certificate)
    server = ScriptedStore()
    server.socket = context.wrap_socket(server.socket, server_side=True)
    server.url = f"https://localhost:{server.server_port}"
    return server


def tunnel(request):
    request.server.seen.append((request.path, request.headers["Proxy-Authorization"]))
    request.close_connection = True
    with socket.create_connection(("127.0.0.1", int(request.path.rpartition(":")[2]))) as far, suppress(OSError):
        request.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        other_end = {far: request.connection, request.connection: far}
        while True:
            for end in select.select(list(other_end), [], [])[0]:
                if not (data := end.recv(2**16)):
                    return
                other_end[end].sendall(data)


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_tunnel_through_a_proxy(cache, certificate, monkeypatch, scheme):
    proxy = encrypted_store(certificate) if scheme == "https" else ScriptedStore()
    monkeypatch.setattr(proxy.RequestHandlerClass, "do_CONNECT", tunnel, raising=False)
    monkeypatch.setenv("https_proxy", proxy.url.replace("//", "//me:pass@"))
    with proxy, encrypted_store(certificate) as server:
        server.objects["a"] = b"content"
        with pytest.raises(OSError, match="was not accepted"):
            contents(f"{server.url}/bucket/a")
        assert contents(f"{server.url}/bucket/a", verify=certificate[0]) == [b"content"]
    assert set(proxy.seen) == {(server.url.removeprefix("https://"), "Basic bWU6cGFzcw==")}
    assert not any("Proxy-Authorization" in seen.headers for seen in server.seen)


def test_a_network_is_excluded_from_the_proxy(store, elsewhere, monkeypatch):
    monkeypatch.setenv("http_proxy", elsewhere.url)
    monkeypatch.setenv("no_proxy", ".svc, 127.0.0.0/8")
    assert contents(f"{store.url}/bucket/a.tar") == [store.objects["a.tar"]]
    assert not elsewhere.seen


@pytest.mark.parametrize("proxy", ["socks5://127.0.0.1:9", f"http://localhost:{SECRET}/@127.0.0.1:9"])
def test_a_proxy_that_cannot_work_is_named_without_its_password(store, monkeypatch, proxy):
    monkeypatch.setenv("all_proxy", proxy)
    with pytest.raises(OSError, match=r"the proxy for .* is no valid") as caught:
        contents(f"{store.url}/bucket/a.tar")
    assert SECRET not in str(caught.value)


def test_a_redirect_gives_up_encryption_only_if_allowed(store, certificate):
    with encrypted_store(certificate) as server:
        server.hook = lambda request: (302, {"Location": f"{store.url}/bucket/a.tar"}, b"")
        with pytest.raises(OSError, match=r"without encryption.*allow_http"):
            contents(f"{server.url}/a", verify=False)
        assert not store.seen
        assert contents(f"{server.url}/a", verify=False, allow_http=True) == [store.objects["a.tar"]]


def test_a_gateway_redirects_and_the_next_host_gets_no_credentials(store, elsewhere):
    store.objects = elsewhere.objects = {"x/large": LARGE, "x/larger": LARGE * 2, "x/small": b"small"}
    store.hook = lambda request: not request.query and (307, {"Location": elsewhere.url + request.path}, b"")
    assert contents("s3://bucket/x/*", **store.s3, token=SECRET) == list(store.objects.values())
    assert not any(SECRET in str(seen.headers) or "Authorization" in seen.headers for seen in elsewhere.seen)


def test_with_a_session_token_large_bodies_come_through_obstore_after_the_first(store):
    store.objects = {"x/0": LARGE, "x/1": LARGE}
    dataset = hr.read_files({"x": "s3://bucket/x/*"}, storage_options={**store.s3, "token": SECRET})
    assert dataset[0]["x"] == dataset[1]["x"] == LARGE
    assert store.seen[-1].headers["User-Agent"].startswith("object_store")


def test_a_store_that_repeats_a_page_is_not_listed_for_ever(store):
    page = b"<ListBucketResult><NextContinuationToken>1</NextContinuationToken></ListBucketResult>"
    store.hook = lambda request: (200, {}, page)
    with pytest.raises(OSError, match="same page"):
        contents("s3://bucket/*", **store.s3)


def test_a_listing_that_nfs_has_renamed_counts_as_finished(tmp_path):
    with open(tmp_path / "listing", "wb") as file:
        assert shared_listing._is_named(file, tmp_path / "listing")
        (tmp_path / "listing").rename(tmp_path / ".nfs0001")
        assert not shared_listing._is_named(file, tmp_path / "listing")


def test_a_glob_takes_the_odd_keys_that_its_folder_takes(store):
    keys = ["t//0.tar", "t/./1.tar", "t/2.tar", "t///3.tar"]
    store.objects = {key: tar_of(str(number)) for number, key in enumerate(keys)} | {"t//": b""}
    for url in ("s3://bucket/t", "s3://bucket/t/*.tar"):
        assert texts(hr.read_tar(url, storage_options=store.s3)) == ["0", "1", "2", "3"]


def test_files_that_are_named_keep_their_double_slashes(store):
    store.objects = {"a//b": b"odd", "a/b": b"plain", "c//b": b"partner"}
    for root in ("s3://bucket", f"{store.url}/bucket"):
        assert contents([f"{root}/a//b"], **store.s3) == [b"odd"]
        assert contents([f"{root}/a/b", f"{root}/a//b"], **store.s3) == [b"plain", b"odd"]
    columns = {"x": "s3://bucket/c/*", "y": ["s3://bucket/c//b"], "z": ["s3://bucket/a//b"]}
    assert list(hr.read_files(columns, storage_options=store.s3)) == [{"x": b"partner", "y": b"partner", "z": b"odd"}]


def test_one_object_is_a_file_unless_it_marks_a_folder(store):
    store.objects = {"one.bin": b"one", "empty": b"", "t": b"", "t/0.tar": tar_of("zero")}
    assert contents("s3://bucket/one.bin", **store.s3) == [b"one"]
    assert contents("s3://bucket/empty", **store.s3) == [b""]
    assert contents("s3://bucket/t", **store.s3) == [tar_of("zero")]
    assert texts(hr.read_tar("s3://bucket/t", storage_options=store.s3)) == ["zero"]
    assert [file.path for file in detect(["s3://bucket/t"], store.s3).files] == ["s3://bucket/t/0.tar"]


def test_settings_as_obstore_takes_them(store, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT", "http://127.0.0.1:9")
    assert contents("s3://bucket/a.tar", config=store.s3) == [store.objects["a.tar"]]
    others = {"bucket": "bucket", "client_options": {"READ_TIMEOUT": "1day"}}
    assert contents("s3://bucket/a.tar", **store.s3, **others) == [store.objects["a.tar"]]


def test_a_provider_of_credentials_stays_out_of_pickles(store):
    provider = partial(dict, access_key_id="dummy", secret_access_key=SECRET, token=None, expires_at=None)
    options = {"endpoint": store.url, "credential_provider": provider}
    pickled = pickle.dumps(hr.read_tar("s3://bucket/a.tar", storage_options=options))
    assert SECRET.encode() not in pickled
    assert texts(pickle.loads(pickled)) == ["one", "two"]


def test_mirrors_with_different_tags_are_named_as_a_cause(store):
    dataset = hr.read_files({"x": f"{store.url}/bucket/a.tar"})
    store.hook = lambda request: (200, {"ETag": '"of another mirror"'}, store.objects["a.tar"])
    with pytest.raises(hr.ReadError, match="several mirrors"):
        dataset[0]


def test_a_tag_that_only_downloads_have_is_no_change(store):
    store.hook = lambda request: request.command == "HEAD" and (200, {}, store.objects["a.tar"])
    assert contents(f"{store.url}/bucket/a.tar") == [store.objects["a.tar"]]


def test_a_throttled_look_up_of_the_machines_role_is_repeated(store, elsewhere, monkeypatch):
    monkeypatch.setenv("AWS_METADATA_ENDPOINT", elsewhere.url)
    monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", elsewhere.url)
    monkeypatch.delenv("AWS_EC2_METADATA_DISABLED")
    keys = {"AccessKeyId": "dummy", "SecretAccessKey": "dummy", "Token": "dummy", "Expiration": "2999-01-01T00:00:00Z"}
    answers = [(200, b"token"), (429, b""), (200, b"role"), (200, json.dumps(keys).encode())]

    def answer(request):
        status, body = answers.pop(0)
        return status, {}, body

    elsewhere.hook = answer
    assert contents("s3://bucket/a.tar", endpoint=store.url) == [store.objects["a.tar"]]
