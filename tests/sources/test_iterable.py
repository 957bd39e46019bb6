"""`from_iterable`."""

import gc
import threading
import time
from itertools import count, islice

import numpy as np
import pytest
import torch
from support import ids, plain, tensorflow, worker_threads

import headrace as hr
import headrace.transforms as T

IMAGES = np.random.default_rng(0).integers(0, 256, (10, 6, 6, 1), np.uint8)


def counting(limit=10):
    return ({"id": id} for id in range(limit))


def test_a_tf_data_pipeline_gains_torch_tensors_in_one_line():
    tf = tensorflow()
    features = {"image": IMAGES, "name": list("abcdefghij"), "tokens": tf.ragged.range(np.arange(10))}
    pipeline = tf.data.Dataset.from_tensor_slices((features, np.arange(10))).batch(4).cache()
    loader = hr.from_iterable(pipeline, batched=True).to_torch()
    for _ in range(3):
        batches = list(loader)
        assert (len(loader), [y.tolist() for _, y in batches]) == (3, [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]])
        x, _ = batches[0]
        assert plain(x["image"]) == plain(IMAGES[:4])
        assert (x["name"], x["tokens"].tolist()) == ([b"a", b"b", b"c", b"d"], [[], [0], [0, 1], [0, 1, 2]])
        x["image"].zero_()  # Must not reach TensorFlow's cache.


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_dataloader_gains_transforms_and_jax_arrays(workers):
    samples = list(zip(torch.from_numpy(IMAGES), range(10), "abcdefghij", strict=True))
    theirs = torch.utils.data.DataLoader(samples, 4, num_workers=workers)
    dataset = hr.from_iterable(theirs, batched=True, names=("image", "label", "name"))
    loader = dataset.transform("image", T.Normalize()).to_jax()
    batches = list(loader)
    assert (loader.batch_size, batches[2]["name"], batches[2]["label"].tolist()) == (4, ["i", "j"], [8, 9])
    assert plain(batches[0]["image"]) == plain(IMAGES[:4] / np.float32(255))
    assert dataset.schema["image"] == hr.Feature("uint8", (6, 6, 1))


def test_a_distributed_sampler_gets_its_epoch():
    sampler = torch.utils.data.DistributedSampler(range(20), num_replicas=1, rank=0)
    loader = hr.from_iterable(torch.utils.data.DataLoader(range(20), 5, sampler=sampler), True, names="id").to_numpy()
    assert ids(loader) != ids(loader)


def test_samples_are_batched_and_keep_their_form():
    pairs = hr.from_iterable(lambda: zip(IMAGES, range(10), strict=True))
    images, labels = list(pairs.batch(4).to_numpy())[-1]
    assert (plain(images), labels.tolist()) == (plain(IMAGES[8:]), [8, 9])
    assert len(list(pairs.batch(4, drop_last=True))) == 2
    assert next(iter(pairs.batch(2).to_numpy("item_1"))).tolist() == [0, 1]
    assert [int(label) for _, label in pairs] == list(range(10))


def test_it_reads_ahead_but_not_without_bound():
    pulled, ahead = [], threading.Event()

    def generate():
        for id in count():
            pulled.append(id)
            if id == 3:
                ahead.set()
            yield {"id": np.array([id])}

    batches = iter(hr.from_iterable(generate, batched=True, concurrent=True).to_numpy(prefetch=3))
    next(batches)
    assert ahead.wait(60)
    del batches
    assert (len(pulled), worker_threads()) == (4, [])


def test_only_iterables_that_are_known_to_be_safe_take_no_turns():
    def takes_turns(iterable):
        return "take turns" in hr.from_iterable(iterable).explain()

    ours, theirs = hr.from_arrays({"id": np.arange(4)}), torch.utils.data.DataLoader
    safe = [[1], ours, ours.to_numpy(), ours.map(dict).to_numpy(executor="processes"), theirs([1], num_workers=1)]
    assert not any(map(takes_turns, [*safe, tensorflow().data.Dataset.range(4).batch(2)]))
    assert all(map(takes_turns, [counting, counting(), ours.map(dict), ours.map(dict).to_numpy(), theirs([1])]))


def test_a_generator_may_reuse_its_buffer():
    def generate():
        buffer = np.zeros(2, np.int64)
        for id in range(20):
            buffer[:] = id
            yield {"id": buffer}

    for dataset in (hr.from_iterable(generate, batched=True), hr.from_iterable(generate).batch(3)):
        assert ids(list(dataset)) == np.repeat(range(20), 2).tolist()


def test_a_generator_object_loses_nothing_to_looks_peeks_or_breaks():
    dataset = hr.from_iterable(counting(20)).batch(2)
    loader = dataset.to_numpy()
    assert dataset.schema == {"id": hr.Feature("int64")}
    next(iter(loader))["id"][:] = -1
    assert ids(islice(loader, 3)) + ids(loader) == list(range(20))
    with pytest.raises(RuntimeError, match="generator function itself"):
        list(loader)


@pytest.mark.parametrize(("threads", "prefetch", "size"), [(0, None, 3), (1, 0, 4), (3, None, 1), (2, 1, 7)])
def test_random_ops_are_keyed_by_position(threads, prefetch, size):
    noisy = hr.from_iterable(counting).transform("id", lambda id, rng: rng.integers(2**40))
    indexed = hr.from_arrays({"id": np.arange(10)}).transform("id", lambda id, rng: rng.integers(2**40))
    loader = noisy.batch(size).to_numpy(threads=threads, prefetch=prefetch)
    assert [ids(loader), ids(loader)] == [ids(indexed.to_numpy(epoch=epoch)) for epoch in range(2)]


@pytest.mark.parametrize("steps_per_epoch", [None, 3])
def test_resumes_at_every_step(steps_per_epoch):
    dataset = hr.from_iterable(counting).transform("id", lambda id, rng: id * 1000 + rng.integers(1000)).batch(4)
    unbroken, states = dataset.to_numpy(steps_per_epoch=steps_per_epoch), []
    batches = [batch for _ in range(4) for batch in unbroken if not states.append(unbroken.state_dict())]
    for step, state in enumerate(states[:6], 1):
        resumed = dataset.to_numpy(steps_per_epoch=steps_per_epoch)
        resumed.load_state_dict(state)
        rest = [*resumed, *resumed]
        assert len(rest) > 3
        assert ids(rest) == ids(batches[step:][: len(rest)])


def test_ranks_share_one_stream():
    dataset = hr.from_iterable(counting).batch(2)
    with pytest.raises(ValueError, match="steps_per_epoch"):
        list(dataset.to_numpy(rank=0, world_size=2))
    ranks = [dataset.to_numpy(rank=rank, world_size=2, steps_per_epoch=2) for rank in range(2)]
    assert ids(batch for _ in range(2) for step in zip(*ranks, strict=True) for batch in step) == [
        *range(10),
        *range(6),
    ]


def test_take_skip_and_repeat():
    dataset = hr.from_iterable([{"id": id} for id in range(5)]).skip(1).take(3).repeat(2)
    assert (len(dataset), ids(dataset), len(dataset.batch(4).to_numpy())) == (6, [1, 2, 3] * 2, 2)
    assert ids(hr.from_iterable([]).repeat()) == []
    assert "Not indexed" in dataset.batch(2).explain()


def test_errors_come_at_their_step():
    def generate():
        yield from counting(5)
        raise KeyError("planted")

    delivered = []
    with pytest.raises(KeyError, match="read item 5"):
        delivered.extend(hr.from_iterable(generate).batch(2))
    assert ids(delivered) == [0, 1, 2, 3]
    with pytest.raises(hr.RecordError, match=r"from_iterable\(counting\), record 7, column 'id'"):
        list(hr.from_iterable(counting).transform("id", lambda id: 1 // int(id - 7)).batch(3))
    gc.collect()
    assert not worker_threads()


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda d: d.shuffle(), "needs an index"),
        (lambda d: d[0], "needs an index"),
        (lambda d: hr.concat([d, d]), "needs an index"),
        (lambda d: d.to_numpy(on_error="replace"), "cannot wrap, mask or replace"),
        (lambda d: len(d.to_numpy()), "steps_per_epoch"),
        (lambda d: list(hr.from_iterable(counting, batched=True)), "same number of rows"),
        (lambda d: list(hr.from_iterable(counting()).to_numpy(steps_per_epoch=11)), "ended after 10"),
    ],
)
def test_what_a_stream_cannot_do_is_explained(use, message):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        use(hr.from_iterable(counting))


@pytest.mark.parametrize("size", [2, 4])
def test_nested_tuples_from_a_dataloader_are_not_taken_for_rows(size):
    samples = [((torch.full((3,), id), torch.full((3,), -id).bfloat16()), id) for id in range(4)]
    (first, second), _ = next(iter(hr.from_iterable(torch.utils.data.DataLoader(samples, size), True).to_torch()))
    assert (first[:, 0].tolist(), second.dtype) == (list(range(size)), torch.bfloat16)


@pytest.mark.parametrize("peeks_first", [False, True])
@pytest.mark.parametrize("steps_per_epoch", [None, 20])
def test_looking_uses_up_nothing_of_an_iterable_that_continues(peeks_first, steps_per_epoch):
    class Queue:
        items = counting(20)

        def __iter__(self):
            return (item for item in self.items)

    dataset = hr.from_iterable(Queue())
    loader = dataset.to_numpy(steps_per_epoch=steps_per_epoch)
    if peeks_first:
        next(iter(loader))
    assert list(dataset.schema) == ["id"]
    assert ids(loader) == list(range(20))


def test_each_round_of_repeat_tells_the_sampler():
    sampler = torch.utils.data.DistributedSampler(range(20), num_replicas=1, rank=0)
    rounds = hr.from_iterable(torch.utils.data.DataLoader(range(20), 20, sampler=sampler), True).repeat(2).to_numpy()
    assert len({tuple(batch) for _ in range(2) for batch in rounds}) == 4


def test_a_generator_may_reuse_the_values_of_a_ragged():
    def generate():
        values = np.zeros(2, np.int64)
        for id in range(5):
            values[:] = id
            yield hr.Ragged(values, [0, 2])

    assert [batch.tolist() for batch in list(hr.from_iterable(generate, True))] == [[[id, id]] for id in range(5)]


@pytest.mark.parametrize(("prefetch", "warnings"), [(None, 1), (0, 0)])
def test_an_iterable_that_waits_for_the_loop_is_explained(monkeypatch, caplog, prefetch, warnings):
    monkeypatch.setattr("headrace._engine.stalls._PATIENCE_SECONDS", 0.05)
    steps = []

    def fed_by_the_loop():
        for step in range(3):
            while len(steps) < step and not caplog.records:
                time.sleep(0.01)
            yield {"x": np.array([step])}

    dataset = hr.from_iterable(fed_by_the_loop(), batched=True).transform("x", T.ToDtype("float32"))
    for batch in dataset.to_numpy(prefetch=prefetch):
        steps.append(batch["x"].item())
    assert steps == [0, 1, 2]
    assert sum("wait for ever: pass prefetch=0" in message for message in caplog.messages) == warnings
