"""`hf://` against a stand-in for the Hub, which answers as the Hub's own client expects."""

import hashlib
import io
import json
import os
import pickle
import re
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

import huggingface_hub.constants
import huggingface_hub.hf_api
import pyarrow as pa
import pyarrow.parquet
import pytest
from scripted_store import tar_of, texts
from support import headrace_command

import headrace as hr
from headrace._api.formats.detection import detect
from headrace._cli.bench.processes import workspace
from headrace._cli.commands.index import write_indexes

TOKEN = "hf_" + "dummy"
ROOT = "hf://datasets/me/toy"
_API = re.compile(r"/api/datasets/me/toy/(revision|tree)/([^/]+)(?:/([^/]+))?")
_FILE = re.compile(r"/datasets/me/toy/resolve/([^/]+)/(.+)")


class Hub:
    """Text files are served by the Hub itself, and others through a redirect to another host."""

    def __init__(self, server, files_host):
        self.server, self.files_host = server, files_host
        self.commits, self.branches = {}, {}
        self.is_private = False
        self.signature = "first"
        server.hook = self.answer
        files_host.hook = lambda request: request.query["signature"] != self.signature and (403, {}, b"")

    def commit(self, files, branch="main"):
        commit = self.branches[branch] = hashlib.sha1(repr(files).encode()).hexdigest()
        self.commits[commit] = files
        self.files_host.objects |= {hashlib.sha256(content).hexdigest(): content for content in files.values()}
        return commit

    def answer(self, request):
        path = urlsplit(request.path).path
        if self.is_private and request.headers["Authorization"] != f"Bearer {TOKEN}":
            return 401, {"X-Error-Code": "RepoNotFound"}, b""
        kind, revision, name = api.groups("") if (api := _API.fullmatch(path)) else ("", *_FILE.match(path).groups())
        commit, name = self.branches.get(unquote(revision), revision), unquote(name)
        if commit not in self.commits:
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        if kind == "revision":
            return 200, {}, json.dumps({"id": "me/toy", "sha": commit}).encode()
        if kind == "tree":
            return self.tree(request, self.commits[commit], name)
        if name not in self.commits[commit]:
            return 404, {"X-Error-Code": "EntryNotFound"}, b""
        item = self.item(name, self.commits[commit][name])
        if "lfs" not in item:
            status, headers, body = request.answer_with(self.commits[commit][name])
            return status, {**headers, "ETag": f'"{item["oid"]}"', "X-Repo-Commit": commit}, body
        location = f"{self.files_host.url}/bucket/{item['lfs']['oid']}?signature={self.signature}"
        linked = {"X-Linked-Size": item["size"], "X-Linked-Etag": f'"{item["lfs"]["oid"]}"', "X-Repo-Commit": commit}
        return 302, {"Location": location, **linked}, b"Found"

    def item(self, name, content):
        item = {"type": "file", "path": name, "size": len(content), "oid": hashlib.sha1(content).hexdigest()}
        if not name.endswith((".jsonl", ".md")):
            item["lfs"] = {"oid": hashlib.sha256(content).hexdigest(), "size": len(content), "pointerSize": 130}
        return item

    def tree(self, request, files, folder):
        prefix, is_deep = f"{folder}/".lstrip("/"), request.query["recursive"].lower() == "true"
        names = [name for name in files if name.startswith(prefix)]
        if not names:
            return 404, {"X-Error-Code": "EntryNotFound"}, b""
        subfolders = {prefix + name[len(prefix) :].split("/")[0] for name in names} - set(names)
        items = [{"type": "directory", "path": name, "size": 0, "oid": "0"} for name in sorted(subfolders)]
        items += [self.item(name, files[name]) for name in names if is_deep or "/" not in name[len(prefix) :]]
        end = int(request.query.get("cursor", 0)) + 2
        following = f"{self.server.url}{urlsplit(request.path).path}?recursive={is_deep}&cursor={end}"
        headers = {"Link": f'<{following}>; rel="next"'} if end < len(items) else {}
        return 200, headers, json.dumps(items[end - 2 : end]).encode()


@pytest.fixture
def hub(store, elsewhere, monkeypatch, tmp_path):
    monkeypatch.setenv("HF_ENDPOINT", store.url)
    monkeypatch.delenv("HF_HUB_OFFLINE")
    monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", store.url)
    monkeypatch.setattr(huggingface_hub.constants, "HF_TOKEN_PATH", str(tmp_path / "token"))
    table = io.BytesIO()
    pyarrow.parquet.write_table(pa.table({"id": [1, 2]}), table)
    hub = Hub(store, elsewhere)
    hub.files = {
        "README.md": b"# Toy",
        "tars/0.tar": tar_of("one"),
        "tars/1.tar": tar_of("two"),
        "data/train-00000-of-00001.parquet": table.getvalue(),
        "data/test-00000-of-00001.parquet": table.getvalue(),
        "lines/é #1.jsonl": b'{"id": 3}\n',
        "photos/cat/0.jpg": b"cat",
        "photos/dog/0.jpg": os.urandom(300_000),
    }
    hub.commit(hub.files)
    return hub


def test_files_folders_and_globs(hub):
    for path in ("tars", "tars/", "tars/*.tar", "tars/{0..1}.tar", "**/*.tar"):
        assert texts(hr.read_tar(f"{ROOT}/{path}")) == ["one", "two"]
    assert [row["id"] for row in hr.read_parquet(ROOT, split="train")] == [1, 2]
    assert len(hr.read_parquet(f"{ROOT}/data/test-*")) == 2
    assert hr.read_jsonl(f"{ROOT}/lines/é #1.jsonl")[0]["id"] == 3
    photos = [(sample["image"], sample["label"]) for sample in hr.read_images(f"{ROOT}/photos")]
    assert photos == [(b"cat", 0), (hub.files["photos/dog/0.jpg"], 1)]
    assert headrace_command("verify", f"{ROOT}/tars") == (0, "Read 2 records: none damaged.\n")


def test_the_stand_in_agrees_with_the_hubs_own_client(hub):
    """Through the parts of that client which make no request."""
    request = SimpleNamespace(path="", query={"recursive": "true"})
    files = [huggingface_hub.hf_api.RepoFile(**item) for item in json.loads(hub.tree(request, hub.files, "tars")[2])]
    assert [(file.path, file.lfs.size) for file in files] == [("tars/0.tar", 10240), ("tars/1.tar", 10240)]
    name = "lines/é #1.jsonl"
    hr.read_jsonl(f"{ROOT}/{name}")
    url = huggingface_hub.hf_hub_url("me/toy", name, repo_type="dataset", revision=hub.branches["main"])
    assert urlsplit(url).path in [seen.target for seen in hub.server.seen]


def test_revisions(hub):
    commit = hub.commit({"a.tar": tar_of("converted")}, "refs/convert/parquet")
    hub.commit({"a.tar": tar_of("converted")}, "me/branch")
    for revision in ("refs/convert/parquet", "refs%2Fconvert%2Fparquet", "me%2Fbranch", commit):
        assert texts(hr.read_tar(f"{ROOT}@{revision}/a.tar")) == ["converted"]
        assert texts(hr.read_tar(f"{ROOT}@{revision}")) == ["converted"]
    with pytest.raises(FileNotFoundError, match="no revision 'v9'"):
        hr.read_tar(f"{ROOT}@v9/a.tar")


def test_a_dataset_stays_with_its_commit_and_the_next_downloads_only_what_is_new(hub):
    dataset = hr.read_files({"x": f"{ROOT}/tars/*"})
    hub.commit({**hub.files, "tars/1.tar": tar_of("new")})
    assert [row["x"] for row in pickle.loads(pickle.dumps(dataset))] == [tar_of("one"), tar_of("two")]
    hub.files_host.seen.clear()
    assert texts(hr.read_tar(f"{ROOT}/tars")) == ["one", "new"]
    assert len(hub.files_host.seen) == 1


def test_a_redirect_is_followed_once_and_again_when_it_has_expired(hub, monkeypatch):
    monkeypatch.setattr("headrace._storage.files._BLOCK_BYTES", 20_000)
    hub.commit({"a.bin": bytes(range(256)) * 800})
    dataset = hr.read_tokens(f"{ROOT}/a.bin", 64, dtype="uint16")
    expected = dataset[0]["input"].tolist()
    hub.server.seen.clear()
    assert dataset[400]["input"].tolist() == expected
    assert not hub.server.seen
    hub.signature = "second"
    assert dataset[800]["input"].tolist() == expected


@pytest.mark.parametrize("where", ["variable", "file", "option"])
def test_the_token_reaches_the_hub_and_nothing_else(hub, monkeypatch, tmp_path, where):
    hub.is_private = True
    with pytest.raises(PermissionError, match=r"private and no credentials were found.*HF_TOKEN"):
        hr.read_tar(f"{ROOT}/tars")
    if where == "variable":
        monkeypatch.setenv("HF_TOKEN", TOKEN)
    elif where == "file":
        (tmp_path / "token").write_text(f"{TOKEN}\n")
    dataset = hr.read_images(f"{ROOT}/photos", storage_options={"token": TOKEN if where == "option" else None})
    assert len(list(dataset)) == 2
    assert not any(TOKEN in f"{seen.target}{seen.headers}" for seen in hub.files_host.seen)
    assert TOKEN.encode() not in pickle.dumps(dataset)


def test_what_cannot_be_read_is_named(hub, monkeypatch):
    with pytest.raises(FileNotFoundError, match=f"{ROOT}/nothing"):
        hr.read_tar(f"{ROOT}/nothing")
    with pytest.raises(ValueError, match="form hf://datasets/owner/name/path"):
        hr.read_tar("hf://me/toy/a.tar")
    hub.server.hook = lambda request: (403, {"X-Error-Code": "GatedRepo"}, b"")
    with pytest.raises(PermissionError, match="is gated"):
        hr.read_tar(f"{ROOT}/tars")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(OSError, match="HF_HUB_OFFLINE"):
        hr.read_tar(f"{ROOT}/tars")


def test_indexing_is_refused_before_the_scan(hub):
    with pytest.raises(ValueError, match=r"is on the Hub\. Index a copy"):
        list(write_indexes(detect([f"{ROOT}/tars"], None)))


def test_the_workspace_of_bench_leaves_the_hub_and_credentials_in_reach(hub, monkeypatch):
    monkeypatch.setenv("HF_HOME", "of-the-user")
    monkeypatch.delenv("NO_GCE_CHECK")
    with workspace(is_remote=True):
        assert texts(hr.read_tar(f"{ROOT}/tars")) == ["one", "two"]
        assert os.environ["HF_HOME"] == "of-the-user"
        assert "NO_GCE_CHECK" not in os.environ
