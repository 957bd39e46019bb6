"""A new format needs its source, its reader and one line in the registry. This toy one has nothing else."""

import ast
import struct
from pathlib import Path

import numpy as np
import pytest
from support import ids
from typer.testing import CliRunner

import headrace as hr
from headrace._api.formats.detection import detect
from headrace._api.formats.format import Format
from headrace._api.formats.registry import FORMATS
from headrace._cli.app import app
from headrace._cli.bench.loaders import ours
from headrace._cli.bench.peers import PEERS, why_not
from headrace._cli.bench.survey import Wishes, survey
from headrace._core.errors import RowError
from headrace._plan.nodes import Read
from headrace._sources.indexing import Indexer, Indexes, find_shards
from headrace._sources.sampling import digest
from headrace._sources.sharded import ShardedSource, ShardTable
from headrace._sources.sidecar import ShardIndex
from headrace._storage.file import in_short
from headrace._storage.files import Files
from headrace._storage.finding import Storage

MAGIC = b"TOY RECORDS\n"


class ToyIndexer(Indexer):
    """After the magic, each record is an id and its negative."""

    format = "toy"

    def scan(self, file, advance, readers):
        return ShardIndex({"size": file.size, "compressed": False}, {"starts": np.arange(len(MAGIC), file.size, 16)})

    def count(self, index):
        return len(index.arrays["starts"])

    def is_sound(self, index):
        return index.has_arrays({"starts": "<i8"})


class ToySource(ShardedSource):
    def __init__(self, paths, storage):
        files, _ = find_shards(paths, storage)
        starts = [shard.index.arrays["starts"] for shard in Indexes(files, storage, ToyIndexer()).completed()]
        table = ShardTable(files, list(map(len, starts)))
        super().__init__(f"read_toy({in_short(files)})", table, Files(files, table.length))
        self._starts = np.concatenate(starts)
        self.schema = {"id": hr.Feature("int64")}
        self.fingerprint = digest([str(file.size) for file in files])

    def _ranges(self, ids, columns):
        return self._table.shard_of(ids), self._starts[ids], np.full(len(ids), 16)

    def fetch(self, request, columns):
        records = self._read(self._ranges(request.positions, columns), request)
        numbers, negatives = records.copy_to(np.empty((len(records), 2), np.int64)).T
        if (numbers != -negatives).any():
            raise RowError((numbers != -negatives).argmax(), "its halves disagree")
        return {"id": numbers.copy()}


def read_toy(paths, *, split=None, storage_options=None):
    return hr.Dataset(Read(ToySource(paths, Storage(storage_options, split, "toy"))))


TOY = Format(
    "toy", "Toy", read_toy, signature=lambda head: head[:12] == MAGIC, suffixes=(".toy",), indexer=ToyIndexer()
)


@pytest.fixture
def toys(tmp_path, cache, monkeypatch):
    monkeypatch.setattr(hr, "read_toy", read_toy, raising=False)
    (folder := tmp_path / "toys").mkdir()
    for name, numbers in {"train-0": range(5), "train-1": range(5, 9), "test-0": range(9, 12)}.items():
        (folder / f"{name}.toy").write_bytes(MAGIC + b"".join(struct.pack("<qq", n, -n) for n in numbers))
    FORMATS.append(TOY)
    yield folder
    FORMATS.remove(TOY)


def command(*arguments, exit_code=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == exit_code
    return result.output


def test_it_is_inspected_and_the_printed_code_reads_it(toys):
    output = command("inspect", toys)
    assert "Toy, with the splits train, test" in output
    exec(output[output.index("import headrace") :], names := {})
    assert (sorted(ids(names["train"])), ids(names["test"])) == (list(range(9)), [9, 10, 11])


def test_it_is_indexed_and_converted_and_its_cache_entries_are_cleared(toys, tmp_path, cache):
    assert "12 samples in 3 shards" in command("index", toys)
    command("convert", toys, tmp_path / "converted", "--split", "test")
    assert ids(hr.read_tfrecord(tmp_path / "converted")) == [9, 10, 11]
    assert len(list(cache.glob("toy*/*.index"))) == 3
    command("cache", "--clear")
    assert list(cache.glob("toy*/*.index")) == []


def test_it_is_verified(toys):
    (toys / "train-1.toy").write_bytes((toys / "train-1.toy").read_bytes()[:-1] + b"\0")
    output = command("verify", toys, exit_code=1)
    assert "train-1.toy, record 3: its halves disagree" in output
    assert "Read 12 records: 1 damaged." in output


def test_it_is_raced_alone(toys):
    work, part = survey(detect([str(toys)], {}), Wishes(batch_size=9))
    assert (part, sorted(next(iter(ours.batches(work)))["id"])) == ("split train", list(range(9)))
    assert {why_not(peer, work) for peer in PEERS} == {"no reader for this format"}


def test_it_is_found_in_subfolders(toys):
    (toys / "part").mkdir()
    for path in toys.glob("*.toy"):
        path.rename(toys / "part" / path.name)
    assert ids(detect([str(toys)], {}).dataset("test")) == [9, 10, 11]


def test_no_command_compares_the_names_of_formats():
    names = {format.name for format in FORMATS}
    for path in (Path(hr.__file__).parent / "_cli").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Compare):
                sides = [part for side in (node.left, *node.comparators) for part in getattr(side, "elts", [side])]
                assert not names & {side.value for side in sides if isinstance(side, ast.Constant)}, path
