"""What was released of `read_tokens` and `read_jsonl`. A change here breaks users' checkpoints and sidecars."""

import base64
import json

import numpy as np
import pytest
from support import ROOT

import headrace as hr
from headrace._sources.jsonl.index import JsonlIndexer

GOLDEN = ROOT / "tests" / "golden" / "text_v1.json"
LINES = b'\xef\xbb\xbf{"id": 0}\r\n\n' + b"".join(b' {"id": %d}\n' % id for id in range(1, 20))
DAMAGED = LINES + b'\n{"id": '


def datasets(folder):
    np.arange(3000, dtype=np.uint16).tofile(folder / "a.bin")
    np.save(folder / "b.npy", np.arange(2000, dtype=">i4").reshape(2, 1000))
    (folder / "a.jsonl").write_bytes(LINES)
    return {
        "tokens": hr.read_tokens(folder, 300, stride=100).map(lambda sample: {"id": sample["target"][0]}).shuffle(),
        "jsonl": hr.read_jsonl(folder / "a.jsonl").shuffle(),
        "streamed jsonl": hr.read_jsonl(folder / "a.jsonl", stream=True).shuffle(window=4),
    }


@pytest.mark.parametrize("name", ["tokens", "jsonl", "streamed jsonl"])
def test_states_of_version_1_resume(tmp_path, name):
    case = json.loads(GOLDEN.read_text())[name]
    loader = datasets(tmp_path)[name].batch(2).to_numpy("id")
    loader.load_state_dict(case["state"])
    assert np.concatenate(list(loader)).tolist() == case["rest"]


def test_a_sidecar_of_version_1_is_read(tmp_path, cache, monkeypatch):
    (tmp_path / "a.jsonl").write_bytes(DAMAGED)
    (tmp_path / "headrace.index").write_bytes(base64.b64decode(json.loads(GOLDEN.read_text())["sidecar"]))
    monkeypatch.setattr(JsonlIndexer, "scan", None)
    with pytest.warns(UserWarning, match="line 23"):
        dataset = hr.read_jsonl(tmp_path)
    assert [sample["id"] for sample in dataset.take(20)] == list(range(20))
