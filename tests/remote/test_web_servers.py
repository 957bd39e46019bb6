"""What web servers answer in practice, and where credentials go."""

import base64
import os
import ssl
from urllib.parse import unquote

import pytest
from scripted_store import ScriptedStore, tar_of, texts
from werkzeug.serving import make_ssl_devcert

import headrace as hr

SECRET = "hunter" + "22"
LARGE = os.urandom(300_000)


def content_at(url, **options):
    return hr.read_files({"x": [url]}, storage_options=options)[0]["x"]


@pytest.mark.parametrize("length", [0, None])
def test_a_head_reply_without_the_real_length_loses_no_shard(store, length):
    store.objects.update({"b.tar": tar_of("three"), "empty": b""})
    store.hook = lambda request: request.command == "HEAD" and (*request.usual()[:1], {"Content-Length": length}, b"")
    assert texts(hr.read_tar(f"{store.url}/bucket/{{a,b}}.tar")) == ["one", "two", "three"]
    assert content_at(f"{store.url}/bucket/empty") == b""


def test_a_server_that_never_states_a_length(store):
    chunked = {"Content-Length": None, "Transfer-Encoding": "chunked"}
    store.hook = lambda request: (200, chunked, b"3\r\nabc\r\n2\r\nde\r\n0\r\n\r\n")
    assert content_at(f"{store.url}/bucket/a") == b"abcde"


def test_another_range_than_was_asked_for_is_an_error(store, monkeypatch):
    dataset = hr.read_tar(f"{store.url}/bucket/a.tar")
    monkeypatch.setenv("HEADRACE_CACHE", os.environ["HEADRACE_CACHE"] + "-small")
    monkeypatch.setenv("HEADRACE_CACHE_LIMIT", "10kB")
    store.hook = lambda request: (206, {**request.usual()[1], "Content-Range": "bytes 1-3/10240"}, b"abc")
    with pytest.raises(hr.ReadError, match="another range"):
        dataset[0]


@pytest.mark.parametrize("content", [b"small", LARGE], ids=["small", "large"])
@pytest.mark.parametrize("path", ["refs%2Fconvert%2Fparquet/0.bin", "c%2B%2B", "a+b/%7E", "x?sig=a%2Fb+c&d"])
def test_a_url_is_sent_as_given(store, path, content):
    store.objects[unquote(path.partition("?")[0])] = content
    assert content_at(f"{store.url}/bucket/{path}") == content
    assert {seen.target for seen in store.seen} == {f"/bucket/{path}"}


def test_what_a_url_may_not_hold_is_escaped(store):
    store.objects["é 100%"] = b"x"
    assert content_at(f"{store.url}/bucket/é 100%") == b"x"


@pytest.mark.parametrize("content", [b"small", LARGE], ids=["small", "large"])
@pytest.mark.parametrize("kind", ["password", "bearer", "other header", "query"])
def test_credentials_reach_their_host_and_follow_no_redirect_to_another(store, elsewhere, kind, content):
    basic = "Basic " + base64.b64encode(f"me:{SECRET}/".encode()).decode()
    url, options, proof = {
        "password": (store.url.replace("//", f"//me:{SECRET}%2F@") + "/a", {}, basic),
        "bearer": (f"{store.url}/a", {"headers": {"Authorization": f"Bearer {SECRET}"}}, SECRET),
        "other header": (f"{store.url}/a", {"client_options": {"default_headers": {"X-Key": SECRET}}}, SECRET),
        "query": (f"{store.url}/a?token={SECRET}", {}, SECRET),
    }[kind]
    moved = 302, {"Location": f"{elsewhere.url}/first"}, b""
    store.hook = lambda request: moved if proof in f"{request.path}{request.headers}" else (401, {}, b"")
    elsewhere.hook = lambda request: request.path == "/first" and (307, {"Location": "/bucket/a"}, b"")
    elsewhere.objects["a"] = content
    assert content_at(url, **options) == content
    assert not any(proof in f"{seen.target}{seen.headers}" for seen in elsewhere.seen)
    with pytest.raises(PermissionError, match="user:password@"):
        content_at(f"{store.url}/a")


def test_a_large_body_comes_through_obstore_from_any_store(store):
    store.objects["é +.bin"] = LARGE
    google = {"base_url": store.url, "bearer_token": "dummy"}
    for url, options in (("s3://bucket", store.s3), ("gs://bucket", google), (f"{store.url}/bucket", {})):
        store.seen.clear()
        assert content_at(f"{url}/é +.bin", **options) == LARGE
        (download,) = [seen for seen in store.seen if seen.method == "GET"]
        assert download.headers["User-Agent"].startswith("object_store")
        assert ("dummy" in download.headers.get("Authorization", "")) == bool(options)


def test_a_certificate_is_checked(cache, tmp_path):
    certificate, key = make_ssl_devcert(str(tmp_path / "own"), host="localhost")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    server = ScriptedStore()
    server.socket = context.wrap_socket(server.socket, server_side=True)
    server.objects = {"a": LARGE, "b": b"small"}
    url = f"https://localhost:{server.server_port}/bucket"
    with server:
        with pytest.raises(OSError, match=r"certificate for .* was not accepted"):
            content_at(f"{url}/a")
        assert content_at(f"{url}/a", verify=certificate) == LARGE
        assert server.seen[-1].headers["User-Agent"].startswith("object_store")
        assert content_at(f"{url}/b", verify=False) == b"small"


def test_a_proxy_is_used(store, elsewhere, monkeypatch):
    monkeypatch.setenv("http_proxy", store.url)
    store.objects["a"] = b"through the proxy"
    assert content_at(f"{elsewhere.url}/bucket/a") == b"through the proxy"
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with pytest.raises(FileNotFoundError):
        content_at(f"{elsewhere.url}/bucket/a")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"headers": {"X-Key": f"{SECRET}\r\nHost: other"}}, "X-Key holds a line break"),
        ({"client_options": {"read_timeot": "1s"}}, "no option 'read_timeot'"),
        ({"patience": "soon"}, "patience must be a number of seconds"),
        ({"patience": -1}, "patience must be a number of seconds"),
    ],
)
def test_bad_options_are_named_before_any_request(store, options, message):
    with pytest.raises(ValueError, match=message) as caught:
        content_at(f"{store.url}/bucket/a.tar", **options)
    assert SECRET not in str(caught.value)
    assert not store.seen


def test_endless_redirects(store):
    store.hook = lambda request: (302, {"Location": "/again"}, b"")
    with pytest.raises(OSError, match="redirected more than 10 times"):
        content_at(f"{store.url}/a")
