import gc
import io
import traceback
import weakref
from collections import Counter

import numpy as np
import pytest
from PIL import Image
from support import ids, numbers

import headrace as hr
from headrace._engine import recovery


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    monkeypatch.setattr(recovery, "_RETRY_PAUSES", (0, 0, 0))


def failing(dataset, bad, error=ValueError):
    def my_function(id):
        if id in bad:
            raise error("planted")
        return id

    return dataset.transform("id", my_function)


class Flaky(hr.Source):
    schema = {"id": hr.Feature("int64")}  # noqa: RUF012
    length, fingerprint = 40, "flaky"

    def __init__(self, error, times):
        self.error, self.times = error, times

    def read(self, ids, columns):
        if 17 in ids and self.times:
            self.times -= 1
            raise self.error
        return {"id": ids}


@pytest.mark.parametrize("bad", [0, 63, 64, 7001])
@pytest.mark.parametrize("error", [ZeroDivisionError, StopIteration])
def test_raised_at_its_step_with_the_users_traceback(bad, error):
    delivered = []
    with pytest.raises(hr.RecordError, match=rf"from_arrays\(id\), record {bad}, column 'id'") as caught:
        delivered.extend(failing(numbers(9000), {bad, bad + 70}, error).batch(64))
    assert ids(delivered) == list(range(bad // 64 * 64))
    assert (caught.value.record, caught.value.column, type(caught.value.__cause__)) == (bad, "id", error)
    assert "in my_function" in "".join(traceback.format_exception(caught.value))


def test_the_earliest_row_is_named_whichever_stage_fails():
    with pytest.raises(hr.RecordError, match="record 2,"):
        list(failing(failing(numbers(9), {5}).map(dict), {2}).batch(9).to_numpy(threads=0))


def test_the_record_is_named_through_shuffle_and_concat():
    dataset = hr.concat([numbers(20), failing(numbers(20), {3}).skip(2)]).shuffle().batch(16)
    with pytest.raises(hr.RecordError, match="record 3,"):
        list(dataset)


def test_an_error_in_map_batches_comes_at_its_step():
    delivered = []
    with pytest.raises(ZeroDivisionError):
        delivered.extend(numbers(999).batch(1).map_batches(lambda b: {"x": 1 // int(b["id"][0] - 700)}))
    assert len(delivered) == 700


def test_a_failure_that_does_not_recur_is_not_swallowed():
    with pytest.raises(hr.RecordError, match="record 4"):
        list(numbers(9).transform("id", lambda id, once=[4]: 1 / (id not in once or once.pop() * 0)).batch(9))
    with pytest.raises(KeyError):
        list(hr.from_source(Flaky(KeyError(), times=1)).batch(8).to_numpy(threads=0))


def test_replacements_come_from_the_same_split_and_are_reported(caplog):
    train, _ = numbers(200).split(0.1, 0.9)
    members = ids(train)
    loader = failing(train, members[:3]).shuffle().batch(8).to_numpy(on_error="replace")
    epochs = [ids(loader) for _ in range(10)]
    assert all(len(epoch) == 20 and set(epoch) == set(members[3:]) for epoch in epochs)
    assert len({tuple(sorted(epoch)) for epoch in epochs}) > 5
    report = loader.report()
    assert (report.batches, report.replaced, report.masked, len(report.errors)) == (30, 30, 0, 3)
    assert "3 damaged records, 30 samples replaced" in str(report)
    assert len(caplog.records) == 3


def test_masking_marks_exactly_the_damaged_samples():
    bad = set(range(0, 3000, 37))
    loader = failing(numbers(3000), bad).batch(64).to_numpy(on_error="mask")
    valid = np.concatenate([batch["valid"] for batch in loader])
    assert (set(np.flatnonzero(~valid)), loader.report().masked) == (bad, len(bad))


def test_max_errors_bounds_the_damage():
    delivered = []
    with pytest.raises(hr.RecordError, match=r"(?s)record 30,.*max_errors=2"):
        delivered.extend(failing(numbers(99), {1, 2, 30}).batch(10).to_numpy(on_error="replace", max_errors=2))
    assert len(delivered) == 3


def test_data_with_no_good_record_ends_in_an_error():
    with pytest.raises(hr.RecordError, match="record 0,"):
        list(failing(numbers(9), range(9)).batch(3).to_numpy(on_error="replace", max_errors=None))


def test_io_failures_are_retried_then_raised_and_never_replaced():
    assert ids(hr.from_source(Flaky(TimeoutError(), times=5)).batch(8).to_numpy(threads=1)) == list(range(40))
    with pytest.raises(hr.ReadError, match="Flaky, record 17: OSError: gone"):
        list(hr.from_source(Flaky(OSError("gone"), times=99)).batch(8).to_numpy(on_error="replace"))


def test_a_sources_other_errors_are_traced_to_their_record():
    counts = Counter(ids(hr.from_source(Flaky(KeyError(), times=99)).batch(16).to_numpy(on_error="replace")))
    assert (counts.total(), set(range(40)) - set(counts)) == (40, {17})


def test_pillows_oserror_is_damage_not_io():
    dataset = numbers(4).transform("id", lambda id: Image.open(io.BytesIO(b"junk")) if id == 1 else id)
    assert 1 not in ids(dataset.to_numpy(on_error="replace"))


def test_replacing_leaves_no_chunk_for_the_garbage_collector():
    seen = []

    def fail_often(sample):
        seen.append(weakref.ref(sample["x"].base))
        return {"x": 1 // int(sample["id"] % 9)}

    dataset = hr.from_arrays({"id": np.arange(90), "x": np.zeros((90, 4), int)}).map(fail_often)
    gc.disable()
    try:
        list(dataset.batch(10).to_numpy(on_error="replace"))
        assert not any(reference() is not None for reference in seen)
    finally:
        gc.enable()
