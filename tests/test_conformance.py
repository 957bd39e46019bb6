"""The nine promises, checked on every source and op against the plain reference run."""

import gc
import json
import pickle
from collections import Counter
from itertools import islice

import numpy as np
import pytest
from conformance_cases import CASES, Data
from support import ROOT, plain, run_python, samples_of, worker_threads

import headrace as hr
import headrace.transforms as T
from headrace._engine import pool
from headrace._engine.sizing import CostModel, JobSize
from headrace._frameworks.label_integers import with_wide_labels
from headrace._plan.reference import reference_samples

SEED = 5


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return Data(tmp_path_factory.mktemp("conformance"), tmp_path_factory.mktemp("samples"))


@pytest.fixture(scope="module", params=CASES)
def unshuffled(request, data):
    return CASES[request.param](data)


@pytest.fixture(scope="module")
def dataset(unshuffled):
    return unshuffled.shuffle()


@pytest.fixture(scope="module")
def expected(dataset):
    """The samples of epochs 0 and 1."""
    return [plain(reference_samples(dataset._node, len(dataset), SEED, epoch)) for epoch in range(2)]


@pytest.fixture(autouse=True)
def _pool_every_buffer(monkeypatch):
    monkeypatch.setattr(pool, "_SMALLEST_POOLED", 8)


def loader_of(dataset, size, **options):
    return dataset.batch(size).to_numpy(**{"seed": SEED, **options})


def test_every_source_and_op_has_a_case():
    cases = (ROOT / "tests" / "conformance_cases.py").read_text()
    exempt = {
        "transforms": "is a module",
        "diagnose": "makes no dataset",
        "hf_trainer": "makes no dataset",
        "add_cu_seqlens": "is a function of a whole batch, for map_batches",
        "from_iterable": "has no index",
        "read": "calls one of the other readers",
    }
    sources = [f"hr.{name}(" for name in hr.__all__ if name.islower() and name not in exempt]
    ops = [f"T.{name}" for name in T.__all__ if name not in ("Torchvision", "MixUp", "CutMix")]  # Outside promise 1.
    assert [name for name in sources + ops if name not in cases] == []


@pytest.mark.parametrize(
    ("size", "threads", "prefetch", "job"),
    [
        (1, 0, None, None),
        (4, 1, 0, None),
        (5, 3, 1, None),
        (64, 2, None, None),
        (3, 2, None, (4, 1)),
        (9, 4, 2, (1, 4, 1, 4)),
    ],
)
def test_1_same_data_whatever_the_machinery(dataset, expected, monkeypatch, size, threads, prefetch, job):
    if job:
        monkeypatch.setattr(CostModel, "job_size", lambda *_: JobSize(*job))
    loader = loader_of(dataset, size, threads=threads, prefetch=prefetch)
    assert [samples_of(loader), samples_of(loader)] == expected


def test_1_same_data_as_tensors_and_as_single_samples(dataset, expected):
    widened = [with_wide_labels(batch, 1, ()) for batch in loader_of(dataset, 4)]  # Torch gets labels as int64.
    assert samples_of(dataset.batch(4).to_torch(seed=SEED)) == samples_of(widened)
    assert plain(list(dataset.to_numpy(seed=SEED))) == expected[0]
    assert plain([dataset[index] for index in range(len(dataset))]) == plain(list(dataset))


def test_1_same_data_for_any_choice_of_columns(dataset, expected):
    for name in dataset.schema:
        delivered = [plain(row) for column in loader_of(dataset, 5, columns=name) for row in column]
        assert delivered == [sample[name] for sample in expected[0]]


def test_1_the_schema_describes_the_samples(dataset):
    for name, feature in dataset.schema.items():
        value = dataset[1][name]
        if isinstance(value, np.ndarray | np.generic):
            assert value.dtype == feature.dtype
            assert all(size in (None, actual) for size, actual in zip(feature.shape, value.shape, strict=True))


def test_2_each_epoch_is_a_new_permutation(unshuffled):
    numbered = hr.zip([unshuffled, hr.from_arrays({"position": np.arange(len(unshuffled))})]).shuffle()
    loader = numbered.batch(64).to_numpy()
    first, second = (next(iter(loader))["position"].tolist() for _ in range(2))
    assert sorted(first) == sorted(second) == list(range(len(unshuffled)))
    assert len({tuple(first), tuple(second), tuple(sorted(first))}) == 3


def test_3_resumes_at_every_step_with_another_batch_size(dataset, expected):
    stream, loader, delivered = expected[0] + expected[1], loader_of(dataset, 6), 0
    for _ in range(2):
        for batch in loader:
            delivered += len(samples_of([batch]))
            state = json.loads(json.dumps(loader.state_dict()))
            resumed = loader_of(dataset, 4, seed=0)
            resumed.load_state_dict(state)
            assert resumed.state_dict() == state
            rest = samples_of(resumed) + samples_of(islice(resumed, 1))  # To the epoch's end, and a batch beyond.
            assert len(rest) > -delivered % len(dataset)
            assert rest[: len(stream) - delivered] == stream[delivered : delivered + len(rest)]


def test_4_epochs_advance_by_themselves_but_not_on_a_peek(dataset, expected):
    loader = loader_of(dataset, 4)
    for _ in range(2):
        assert samples_of([next(iter(loader))]) == expected[0][:4]
    assert samples_of(islice(loader, 2)) == expected[0][:8]
    assert samples_of(loader) == expected[1]


def test_5_ranks_take_equal_steps_and_count_each_sample_once(dataset, expected):
    ranks = [list(loader_of(dataset, 3, rank=rank, world_size=3, remainder="mask")) for rank in range(3)]
    samples = samples_of(batch for step in zip(*ranks, strict=True) for batch in step)
    assert [sample for sample in samples if sample.pop("valid") == plain(np.True_)] == expected[0]
    assert len(samples) % 9 == 0


def test_5_by_default_only_a_rank_with_no_sample_repeats_one(dataset, expected):
    ranks = [list(loader_of(dataset, 3, rank=rank, world_size=2, threads=0)) for rank in range(2)]
    samples = samples_of(batch for step in zip(*ranks, strict=True) for batch in step)
    assert samples == expected[0] + (expected[0][:1] if len(dataset) % 6 == 1 else [])


def test_6_kept_batches_and_slices_never_change(dataset, expected):
    loader = loader_of(dataset, 4)
    kept = [{name: column[1:] for name, column in batch.items()} for batch in loader]
    for _ in range(3):
        for batch in loader:
            for column in batch.values():
                if isinstance(column, np.ndarray):
                    column[...] = 0
    assert samples_of(kept) == [sample for index, sample in enumerate(expected[0]) if index % 4]
    assert samples_of(loader_of(dataset, 4)) == expected[0]


def with_failure_at(dataset, position):
    def fail(value):
        if value == position:
            raise KeyError("planted")
        return value

    return hr.zip([dataset, hr.from_arrays({"position": np.arange(len(dataset))}).transform("position", fail)])


def test_7_an_error_names_its_record_at_its_step(dataset):
    delivered = []
    with pytest.raises(hr.RecordError, match="record 9, column 'position': KeyError: 'planted'"):
        delivered.extend(loader_of(with_failure_at(dataset, 9), 4))
    assert len(delivered) == 2


def test_7_a_replacement_is_keyed_and_spares_the_other_samples(dataset, expected):
    faulty = with_failure_at(dataset, 9)
    runs = [samples_of(loader_of(faulty, size, on_error="replace", threads=size // 3)) for size in (1, 7)]
    assert runs[0] == runs[1]
    assert Counter(sample.pop("position") for sample in runs[0]).most_common(1)[0][1] == 2
    assert runs[0][:9] + runs[0][10:] == expected[0][:9] + expected[0][10:]


def test_8_leaves_no_thread_and_changes_no_file(dataset, data):
    def files():
        return {path: path.stat().st_mtime_ns for path in data.folder.rglob("*")}

    if worker_threads():
        gc.collect()  # Another test's loader is still there.
    before, batches = files(), iter(loader_of(dataset.repeat(), 2, threads=3))
    next(batches)
    assert worker_threads()
    del batches
    assert not worker_threads()
    assert files() == before


def test_9_reads_without_any_framework(data, tmp_path):
    datasets = [CASES[name](data) for name in CASES if name.startswith(("read_", "Decode", "Normalize"))]
    (tmp_path / "datasets").write_bytes(pickle.dumps(datasets))
    code = """
        import pickle, sys
        samples = sum(len(list(dataset)) for dataset in pickle.load(open(sys.argv[1], "rb")))
        print(samples, *{"torch", "tensorflow", "jax", "keras", "google"} & set(sys.modules))
    """
    assert run_python(code, tmp_path / "datasets").stdout.split() == [str(sum(map(len, datasets)))]
