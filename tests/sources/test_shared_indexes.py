"""Large indexes are mapped from the cache, so that the processes of a machine share them."""

import gc
import pickle

import numpy as np
import pytest
from support import plain, write_tar

import headrace as hr
from headrace._cli.commands import cache as cache_command
from headrace._engine.backends import parcel
from headrace._sources import shared_indexes
from headrace._storage import cache as cache_folder
from headrace._storage.file import local_file


@pytest.fixture(params=["tfrecord", "tar", "jsonl"])
def read(request, tmp_path, cache):
    path = tmp_path / "data"
    if request.param == "tfrecord":
        hr.from_arrays({"id": np.arange(40)}).write_tfrecord(path, shard_bytes=500)
    elif request.param == "tar":
        write_tar(path, {f"{n}.txt": b"x" * n for n in range(40)})
    else:
        path.write_text("".join(f'{{"id": {n}}}\n\n' for n in range(40)))
    return lambda: getattr(hr, f"read_{request.param}")(path)


@pytest.fixture
def _share_all(monkeypatch):
    monkeypatch.setattr(shared_indexes, "SMALLEST_SHARED_BYTES", 0)


def epoch(dataset):
    loader = dataset.shuffle().batch(16).to_numpy(seed=1)
    return plain(list(loader)), loader.state_dict()


def test_a_mapped_index_gives_the_same_and_travels_to_workers_by_name(read, cache, monkeypatch):
    expected = epoch(read())
    assert list(cache.glob("*/*.joined")) == []
    monkeypatch.setattr(shared_indexes, "SMALLEST_SHARED_BYTES", 0)
    dataset = read()
    (entry,) = cache.glob("*/*.joined")
    parts = parcel.packed(dataset, names_mapped_files=True)
    assert entry.name.encode() in parts[0].tobytes()
    cache_command.clear()
    assert epoch(dataset) == epoch(parcel.unpacked(parts)) == expected
    pickled = pickle.dumps(dataset)
    entry.unlink()
    assert epoch(pickle.loads(pickled)) == expected


@pytest.mark.usefixtures("_share_all")
def test_entries_are_reused_or_mended_and_removed_once_nothing_maps_them(cache):
    shards, numbers = [local_file(__file__)], np.arange(10_000)
    shared_indexes.shared([numbers], shards)
    (entry,) = cache.glob("*/*.joined")
    for damaged in (b"", entry.read_bytes()[:-64], b"\1" + entry.read_bytes()[1:]):
        entry.write_bytes(damaged)
        assert np.array_equal(shared_indexes.shared([numbers], shards)[0], numbers)
    written = entry.stat().st_mtime_ns
    (mapped,) = shared_indexes.shared([numbers], shards)
    assert (entry.stat().st_mtime_ns, mapped.flags.writeable) == (written, False)
    shared_indexes.shared([numbers + 1], shards)
    assert entry.exists()
    del mapped
    gc.collect(0)
    shared_indexes.shared([numbers + 2], shards)
    assert len(list(cache.glob("*/*.joined"))) == 1


@pytest.mark.usefixtures("_share_all")
def test_a_read_only_cache_is_used_as_far_as_it_goes(cache, monkeypatch):
    def refuse(*arguments):
        raise PermissionError

    shards, stored, other = [local_file(__file__)], np.arange(100), np.arange(200)
    shared_indexes.shared([stored], shards)
    monkeypatch.setattr(cache_folder, "building", refuse)
    assert isinstance(shared_indexes.shared([stored], shards)[0].base, np.memmap)
    assert shared_indexes.shared([other], shards)[0] is other
