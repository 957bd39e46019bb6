"""What holds for a cache in memory and on disk alike, and the limits of memory."""

import os
import pickle
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from support import ids, numbers, picture, plain, run_python
from torchvision.transforms import v2

import headrace as hr
import headrace.transforms as T
from headrace import _native
from headrace._core.machine import memory_state
from headrace._sample_cache import in_memory


@pytest.fixture(params=["memory", "disk"])
def where(request, tmp_path):
    return {} if request.param == "memory" else {"path": tmp_path / "samples", "version": "1"}


class Counting:
    """Gives each sample a kilobyte, and counts how often it does."""

    def __init__(self):
        self.calls = []

    def __call__(self, sample):
        self.calls.append(int(sample["id"]))
        return {**sample, "x": np.full(1000, sample["id"] % 256, np.uint8)}


def test_fills_as_it_is_read_and_then_computes_nothing(where):
    count = Counting()
    dataset = numbers(200).map(count).cache(check=False, **where).shuffle().batch(4)
    assert count.calls == []
    next(iter(dataset.to_numpy(threads=0)))
    assert len(count.calls) == 4
    for seed in range(3):
        assert all((batch["x"] == batch["id"][:, None]).all() for batch in dataset.to_numpy(seed=seed))
    assert sorted(count.calls) == list(range(200))


@pytest.mark.parametrize(
    "order",
    [
        lambda d: d.shuffle(),
        lambda d: d.shuffle().take(10).repeat(3),
        lambda d: hr.concat([d.split(0.5, 0.5)[1].shuffle(), d.take(4)]).shuffle(),
        lambda d: hr.zip([d.skip(5), numbers(25).rename_columns(id="other")]).shuffle(),
    ],
)
def test_never_freezes_the_order_and_leaves_states_as_they_are(where, order):
    chain = order(numbers(30)).map(Counting())
    cached, uncached = chain.cache(**where).batch(7).to_numpy(seed=3), chain.batch(7).to_numpy(seed=3)
    epochs = [ids(cached) for _ in range(3)]
    assert epochs == [ids(uncached) for _ in range(3)]
    assert epochs[0] != epochs[1]
    assert cached.state_dict() == uncached.state_dict()


def test_an_endless_repeat_stores_each_record_once(where):
    count = Counting()
    list(numbers(5).repeat().map(count).cache(check=False, **where).take(100).batch(5).to_numpy(threads=0))
    assert sorted(count.calls) == list(range(5))


def test_max_bytes_keeps_one_fixed_part(where):
    count = Counting()
    loader = numbers(100).map(count).cache(max_bytes=4e4, check=False, **where).shuffle().batch(8).to_numpy()
    recomputed = []
    for _ in range(4):
        count.calls.clear()
        assert all((batch["x"] == batch["id"][:, None]).all() for batch in loader)
        recomputed.append(sorted(count.calls))
    assert recomputed[1] == recomputed[2] == recomputed[3]
    assert 60 < len(recomputed[1]) < 64
    assert sum(path.stat().st_size for path in Path(where.get("path", "none")).glob("*")) <= 4e4


VALUES = [
    *(np.float16(1.5), np.zeros((2, 0, 3)), np.arange(6, dtype=">i4").reshape(2, 3).T, np.array([True]), 2j),
    *(b"", b"\0\n\xff", "\udc80 é\n", None, [], [b"a", b""], ("a", 1, float("inf"), 2**70), {"k": {1: [np.ones(2)]}}),
    *(np.array(["a", "bc"]), Path("a/b"), hr.Ragged(np.arange(3), [0, 1, 3])),
]


def test_keeps_every_kind_of_value(where):
    def vary(sample):
        value = VALUES[sample["id"] // 2]
        return {
            "x": value,
            "bf16": np.ones(2, hr.Feature("bfloat16").dtype),
            **({"odd": 1} if sample["id"] % 2 else {}),
        }

    chain = numbers(2 * len(VALUES)).map(vary).shuffle()
    for size in (1, 5):
        for batch in chain.cache(**where).batch(size, collate=lambda samples: {"all": samples}):
            assert all(sample["bf16"].dtype.name == "bfloat16" for sample in batch["all"])
    cached = chain.cache(**where)
    assert [plain([cached[i] for i in range(len(chain))]), plain(list(cached))] == [plain(list(chain))] * 2


def test_refuses_objects_that_it_would_have_to_pickle(where):
    with pytest.raises(TypeError, match="cannot keep the column 'x': it holds Counter"):
        numbers(3).map(lambda sample: {"x": Counter()}).cache(**where)[0]


FRAMES = np.stack([picture(120, 130, seed=seed) for seed in range(4)])


def scribble(value):
    value[...] = 0
    return value


@pytest.mark.parametrize(
    "use",
    [
        lambda d: d,
        lambda d: d.batch(2),
        lambda d: d.transform("x", scribble, T.RandomCrop(9)),
        lambda d: d.map(lambda sample: {"x": scribble(sample["x"])}).transform("x", T.RandomCrop(9)),
        lambda d: d.transform("x", T.RandomHorizontalFlip(0)),
        lambda d: d.transform("x", T.RandomErasing(1)),
        lambda d: d.transform("x", T.RandAugment(3)),
        lambda d: d.transform("x", T.RandomApply([T.CenterCrop(9)], p=0)),
        lambda d: hr.zip([d.rename_columns(x="y"), d.transform("x", T.RandomCrop(9))]),
    ],
)
def test_nothing_downstream_can_change_it(where, use):
    cached = hr.from_arrays({"x": FRAMES}).cache(**where)
    for _ in range(3):
        for item in use(cached):
            for value in item.values():
                scribble(value)
    assert np.array_equal(cached.batch(4)[0]["x"], FRAMES)


def test_a_crop_is_taken_straight_from_the_store(where, monkeypatch):
    frames = hr.from_arrays({"x": FRAMES}).cache(**where)
    crops = hr.concat([frames, frames]).shuffle().rename_columns(x="y").transform("y", T.RandomCrop(16)).batch(8)
    loader = crops.to_numpy(epoch=0)
    first, _ = list(loader), list(loader)
    copied, gather, checksums = [], _native.gather, _native.checksums
    monkeypatch.setattr(_native, "gather", lambda blobs, into: copied.append(into.nbytes) or gather(blobs, into))
    monkeypatch.setattr(_native, "checksums", lambda blobs: copied.append(blobs[2].sum()) or checksums(blobs))
    assert plain(list(loader)) == plain(first)
    assert 0 < sum(copied) < 1000
    assert "a crop reads only its own rows of x" in crops.explain()


def test_damaged_records_are_reported_each_epoch_and_not_stored(where):
    def fail_at_three(sample):
        return {"id": sample["id"], "x": 1 // int(sample["id"] - 3)}

    dataset = numbers(9).map(fail_at_three).cache(**where).batch(9)
    loader = dataset.to_numpy(on_error="mask")
    assert [next(iter(loader))["valid"].sum() for _ in range(3)] == [8] * 3
    with pytest.raises(hr.RecordError, match="record 3"):
        dataset[0]


@pytest.mark.parametrize(
    ("chain", "message"),
    [
        (lambda d: d.transform("x", T.RandomCrop(4), T.Normalize()), r"after RandomCrop\(4\)"),
        (lambda d: d.transform("x", lambda x, rng: x).shuffle(), "after <lambda>"),
        (lambda d: d.map(lambda sample, rng: sample), r"after map\(<lambda>\)"),
        (lambda d: d.transform("x", v2.Compose([v2.Resize(4), v2.ColorJitter(0.1)])), "after Torchvision"),
        (lambda d: hr.concat([d, d.transform("x", T.GaussianBlur(3))]), "after GaussianBlur"),
        (lambda d: hr.zip([d.shuffle(), numbers(4)]), "Cache each of them first"),
        (lambda d: d.batch(2), r"before batch\(\)"),
        (lambda d: hr.from_iterable([1, 2]), "needs an index"),
    ],
)
def test_refused(where, chain, message):
    with pytest.raises((TypeError, ValueError), match=message):
        chain(hr.from_arrays({"x": FRAMES})).cache(**where)


def test_fixed_ops_are_allowed(where):
    chain = hr.from_arrays({"x": FRAMES}).transform("x", T.GaussianBlur(3, 1.0), v2.Resize(8))
    cached = chain.cache(**where)
    assert plain(list(cached)) == plain(list(cached)) == plain(list(chain))


def test_a_pickled_copy_carries_no_samples(where):
    cached = numbers(2000).transform("id", T.ToDtype("complex128")).cache(**where)
    size = len(pickle.dumps(cached))
    expected = plain(list(cached))
    assert len(pickle.dumps(cached)) < size + 1000
    assert plain(list(pickle.loads(pickle.dumps(cached)))) == expected


def test_works_in_both_processes_after_a_fork(where):
    code = """
        import os, sys, numpy as np, headrace as hr
        cached = hr.from_arrays({"x": np.arange(4000)}).cache(*sys.argv[1:]).shuffle().batch(10)
        started = iter(cached.to_numpy("x"))
        next(started)
        child = os.fork()
        sums = [sum(int((x * x).sum()) for x in cached.to_numpy("x", seed=child)) for _ in range(2)]
        assert sums == [sum(n * n for n in range(4000))] * 2
        assert not child or os.waitpid(child, 0)[1] == 0
    """
    run_python(code, *([where["path"]] if where else []))


def test_the_default_takes_half_of_free_memory_at_most_and_says_so(monkeypatch, caplog):
    monkeypatch.setattr(in_memory, "memory_state", lambda: (200_000, 200_000))
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    count = Counting()
    loader = numbers(100).map(count).cache(check=False).batch(8).to_numpy()
    assert ids(loader) == ids(loader) == list(range(100))
    assert 150 < len(count.calls) < 154
    assert [record.getMessage()[:22] for record in caplog.records] == ["cache() stops at about"]


def test_the_default_stops_when_others_take_the_memory(monkeypatch):
    count = Counting()
    monkeypatch.setattr(in_memory, "_BYTES_BETWEEN_CHECKS", 0)
    monkeypatch.setattr(in_memory, "memory_state", lambda: (10**8 if len(count.calls) <= 30 else 10**7, 10**8))
    loader = numbers(100).map(count).cache(check=False).batch(10).to_numpy(threads=0, prefetch=0)
    assert ids(loader) == ids(loader)
    assert 170 <= len(count.calls) < 200


@pytest.mark.skipif(not os.path.exists("/proc/self/status"), reason="needs Linux")
def test_more_data_than_the_address_space_allows():
    code = """
        import resource, numpy as np, psutil, headrace as hr
        large = hr.from_arrays({"id": np.arange(150)}).map(lambda s: {"x": np.full(4 << 20, s["id"], np.uint8)})
        limit = psutil.Process().memory_info().vms + (300 << 20)
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        loader = large.cache().to_numpy("x", threads=0)
        assert [[x[-1] for x in loader] for _ in range(2)] == [list(range(150))] * 2
    """
    assert "to leave memory free" in run_python(code).stderr


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 5_120_000),
        (
            {"job/memory.max": "3000000", "job/memory.current": "2500000", "job/memory.stat": "inactive_file 900000"},
            1_400_000,
        ),
        ({"memory.max": "max", "memory.current": "2500000"}, 5_120_000),
        ({"memory/old/memory.limit_in_bytes": "3000000", "memory/old/memory.usage_in_bytes": "1000000"}, 2_000_000),
    ],
)
def test_free_memory_is_that_of_the_tightest_cgroup(tmp_path, files, expected):
    known = {
        "proc/self/cgroup": "4:memory:/old\n0::/job/task\n",
        "proc/meminfo": "MemFree: 1 kB\nMemAvailable: 5000 kB",
    }
    for name, content in {**known, **{f"sys/fs/cgroup/{name}": text for name, text in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert memory_state(tmp_path)[0] == expected
