"""Token files and JSON Lines from a server."""

import gzip
import json
import struct

import numpy as np
import pytest
from support import headrace_command, plain, write_files

import headrace as hr

READERS = {
    "tokens": lambda root, **options: hr.read_tokens(f"{root}/tokens/{{0..2}}.bin", 50, **options),
    "jsonl": lambda root, **options: hr.read_jsonl(f"{root}/lines/{{0..2}}.jsonl", **options),
    "streamed jsonl": lambda root, **options: hr.read_jsonl(f"{root}/lines/{{0..2}}.jsonl", stream=True, **options),
}


@pytest.fixture
def served(server):
    tokens = np.arange(3000)
    lines = "".join(json.dumps({"id": n, "tokens": [*range(n)]}) + "\n" for n in range(30)).encode()
    index = b"MMIDIDX\0\0" + struct.pack("<QBQQiqqq", 1, 4, 1, 2, len(tokens), 0, 0, 1)
    contents = {"0.bin": np.uint16(tokens).tobytes(), "1.bin": b"", "2.bin": np.int32(tokens).tobytes(), "2.idx": index}
    write_files(server.bucket / "tokens", contents | {"meta.pkl": b"?"})
    write_files(server.bucket / "lines", {"0.jsonl": lines, "1.jsonl": b"", "2.jsonl": gzip.compress(lines)})
    return server


@pytest.mark.parametrize("name", READERS)
def test_urls_give_what_local_files_give(served, name):
    read, local = READERS[name], READERS[name](served.bucket)
    for remote in (read(f"{served.url}/bucket"), read("s3://bucket", storage_options=served.s3_options)):
        assert plain(list(remote)) == plain(list(local))
        remote.to_numpy().load_state_dict(local.to_numpy().state_dict())
    served.served.clear()
    assert list(read(f"{served.url}/bucket"))
    assert served.bytes_sent == 0


def test_a_folder_of_tokens(served):
    assert len(hr.read_tokens("s3://bucket/tokens/", 50, storage_options=served.s3_options)) == 118


def test_opening_downloads_little_of_large_files(server):
    np.arange(2**23).astype(np.uint16).tofile(server.bucket / "a.bin")
    (server.bucket / "a.jsonl").write_bytes(b'{"text": "%b"}\n' % (b"a" * 100) * 200_000)
    assert headrace_command("index", server.bucket / "a.jsonl")[0] == 0
    hr.read_tokens(f"{server.url}/bucket/a.bin", 1024).to_numpy().state_dict()
    hr.read_jsonl(f"{server.url}/bucket/a.jsonl").to_numpy().state_dict()
    assert server.bytes_sent < (server.bucket / "headrace.index").stat().st_size + 2**20
