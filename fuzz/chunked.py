"""MDS and LitData. An input is an `index.json`, a zero byte, and the one shard that it lists."""

import json
from collections.abc import Iterator
from pathlib import Path

import headrace as hr
from fuzz.checks import clear_errors, read_some, written
from headrace._api.dataset import plan_of
from headrace._sources.refused import RefusedColumns

_FIXTURES = Path(__file__).parent.parent / "tests/chunked_fixtures"
_SHARD = "shard"


def _mds_seed(folder: Path) -> bytes:
    shard = json.loads((folder / "index.json").read_text())["shards"][0]
    stored = shard["zip_data"] or shard["raw_data"]
    content = (folder / stored["basename"]).read_bytes()
    stored["basename"] = _SHARD
    return json.dumps({"shards": [shard]}).encode() + b"\0" + content


def _litdata_seed(folder: Path) -> bytes:
    index = json.loads((folder / "index.json").read_text())
    chunk = index["chunks"][0]
    content = (folder / chunk["filename"]).read_bytes()
    index["chunks"] = [chunk | {"filename": _SHARD}]
    return json.dumps(index).encode() + b"\0" + content


def seeds() -> Iterator[bytes]:
    for name in ("rows", "types", "br", "snappy", "zstd"):
        yield _mds_seed(_FIXTURES / "mds" / name)
    for name in ("rows", "types", "chunk", "batch", "sample", "tokens", "table"):
        yield _litdata_seed(_FIXTURES / "litdata" / name)


def run(data: bytes, folder: Path) -> None:
    index, _, shard = data.partition(b"\0")
    path = written(folder / "chunked/index.json", index)
    written(path.with_name(_SHARD), shard)
    with clear_errors(folder):
        dataset = hr.read_mds(path) if b'"shards"' in index else hr.read_litdata(path)
        for name in plan_of(dataset).root.schema:  # One at a time, so that a bad column does not hide the others.
            column = dataset.select_columns(name)
            if len(column) and not _is_refused(column):
                read_some(column.map(_alone), folder)


def _is_refused(column: hr.Dataset) -> bool:
    try:
        column[0]
    except RefusedColumns:
        return True
    except hr.RecordError:
        pass
    return False


def _alone(sample: dict[str, object]) -> dict[str, int]:
    """Samples may rightly differ in shape, or be null, which no batch allows."""
    return {"columns": len(sample)}
