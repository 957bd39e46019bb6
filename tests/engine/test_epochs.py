"""Epochs, peeks, resuming and seeking."""

import json
import pickle
import shutil
from itertools import islice

import numpy as np
import pytest
from support import encoded, example, ids, numbers, picture, write_records

import headrace as hr
import headrace.transforms as T

DATASET = numbers(10).shuffle()
EPOCHS = [ids(DATASET.to_numpy(epoch=epoch)) for epoch in range(12)]
STREAM = [id for epoch in EPOCHS for id in epoch]


def loader_of(size=4, state=None, **options):
    loader = DATASET.batch(size).to_numpy(**options)
    if state:
        loader.load_state_dict(json.loads(json.dumps(state)))
    return loader


def state_after(steps, size=4, **options):
    loader = loader_of(size, **options)
    while steps:
        steps -= len(list(islice(loader, steps)))
    return loader.state_dict()


def test_a_trainer_that_stops_at_len_and_opens_spare_iterators():
    loader = loader_of()
    for epoch in EPOCHS[:3]:
        iter(loader)
        assert ids(islice(loader, len(loader))) == epoch


def test_an_epoch_of_one_batch_advances():
    loader = loader_of(10)
    assert [ids([next(iter(loader))]) for _ in range(3)] == EPOCHS[:3]


def test_state_says_where_delivery_stopped_not_how_far_the_threads_got():
    loader = loader_of(2, prefetch=4)
    assert loader.state_dict()["delivered"] == 0
    assert [loader.state_dict()["delivered"] for _ in loader] == [2, 4, 6, 8, 10]


def test_a_peek_inside_the_loop_disturbs_nothing():
    loader, delivered = loader_of(2), []
    for batch in loader:
        delivered.append((batch, loader.state_dict()["delivered"]))
        next(iter(loader))
    assert (ids(batch for batch, _ in delivered), delivered[-1][1]) == (EPOCHS[0], 10)
    assert ids(loader) == EPOCHS[1]


def test_set_epoch_and_a_pinned_epoch():
    loader, pinned = loader_of(), loader_of(epoch=2)
    for epoch in (5, 5, 1):
        loader.sampler.set_epoch(epoch)
        pinned.set_epoch(epoch)
        assert (ids(loader), ids(pinned)) == (EPOCHS[epoch], EPOCHS[2])
    assert ids(loader) == EPOCHS[2]


@pytest.mark.parametrize("steps", range(1, 7))
@pytest.mark.parametrize("peeks", [False, True])
def test_a_script_that_sets_each_epoch_resumes_exactly(steps, peeks):
    state = state_after(steps)
    loader, rest = loader_of(state=state), []
    if peeks and steps % 3 != 2:  # Peeking at an epoch's final batch ends that epoch.
        next(iter(loader))
    for epoch in range(state["epoch"], 3):
        loader.set_epoch(epoch)
        rest += ids(loader)
    assert rest == STREAM[state["epoch"] * 10 + state["delivered"] : 30]


def test_saving_twice_in_one_epoch():
    loader = loader_of(2, state_after(2, 2))
    list(islice(loader, 2))
    assert ids(loader_of(2, loader.state_dict())) == EPOCHS[0][8:]


def test_resuming_reads_no_skipped_sample():
    read = set()
    dataset = numbers(1000).shuffle().transform("id", lambda id: read.add(int(id)) or id).batch(10)
    first, second = dataset.to_numpy(), dataset.to_numpy()
    first.seek(90)
    second.load_state_dict(first.state_dict())
    assert set(ids(second)) == read
    assert len(read) == 100


def test_seek():
    loader = loader_of()
    for step, expected in [(1, EPOCHS[0][4:]), (0, EPOCHS[0]), (8, EPOCHS[2][8:])]:
        loader.seek(step)
        assert ids(loader) == expected
    assert ids(loader) == EPOCHS[3]


@pytest.mark.parametrize(("size", "steps"), [(4, 2), (3, 7), (25, 1)])
def test_steps_per_epoch_cuts_one_stream(size, steps):
    loader = loader_of(size, steps_per_epoch=steps)
    batches = [batch for _ in range(4) for batch in loader]
    assert (len(loader), {len(batch["id"]) for batch in batches}) == (steps, {size})
    assert ids(batches) == STREAM[: 4 * size * steps]
    loader.set_epoch(1)
    assert ids(loader) == STREAM[size * steps : 2 * size * steps]


@pytest.mark.parametrize("steps", [2, 3, 5, 6])
@pytest.mark.parametrize("size", [2, 4, 7])
def test_a_stream_resumes_with_any_batch_size(steps, size):
    state = state_after(steps, steps_per_epoch=3)
    loader, rest = loader_of(size, state, steps_per_epoch=3), []
    assert loader.state_dict() == state
    for epoch in range(state["epoch"], 4):
        loader.set_epoch(epoch)
        rest += ids(loader)
    assert len(rest) >= 6 * size
    assert rest == STREAM[4 * steps :][: len(rest)]


def test_an_endless_dataset_resumes_and_can_be_cut_into_epochs():
    endless = DATASET.repeat().batch(4)
    loader, resumed, cut = endless.to_numpy(), endless.to_numpy(), endless.to_numpy(steps_per_epoch=3)
    first = ids(islice(loader, 3))
    resumed.load_state_dict(loader.state_dict())
    assert first + ids(islice(resumed, 3)) == ids(endless.take(6)) == ids(cut) + ids(cut)
    with pytest.raises(TypeError, match="steps_per_epoch"):
        len(loader)


def test_state_from_another_dataset_is_refused_by_name():
    state = state_after(1)
    for other in (numbers(11).shuffle(), numbers(10), hr.from_arrays({"id": -np.arange(10)}).shuffle()):
        with pytest.raises(ValueError, match=r"different dataset: from_arrays\(id\)\[10 records\]\.shuffle\(\)"):
            other.batch(4).to_numpy().load_state_dict(state)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 3}, "Upgrade"),
        ({"delivered": 11}, "of only 10"),
        ({"epoch": "1"}, "whole"),
        ({"stream_start": 0}, "steps_per"),
    ],
)
def test_unusable_states_are_refused_and_change_nothing(change, message):
    loader = loader_of()
    with pytest.raises((TypeError, ValueError), match=message):
        loader.load_state_dict({**state_after(1), "seed": 9, **change})
    assert ids(loader) == EPOCHS[0]


def test_state_ignores_mount_paths_and_transforms_but_not_content(tmp_path):
    (tmp_path / "here" / "cats").mkdir(parents=True)
    (tmp_path / "here" / "cats" / "1.jpg").write_bytes(encoded(picture(8, 8)))
    write_records(tmp_path / "here" / "shard", [example(id=1)])
    shutil.copytree(tmp_path / "here", tmp_path / "there")

    def states(root):
        images = hr.read_images(root).transform("image", T.DecodeImage(), T.Resize(len(root.name)))
        return [dataset.to_numpy().state_dict() for dataset in (images, hr.read_tfrecord(root / "shard"))]

    assert states(tmp_path / "here") == states(tmp_path / "there")
    (tmp_path / "there" / "cats" / "1.jpg").write_bytes(encoded(picture(9, 30)))
    write_records(tmp_path / "there" / "shard", [example(id=2)])
    assert all(a != b for a, b in zip(states(tmp_path / "here"), states(tmp_path / "there"), strict=True))


def test_a_peek_does_not_move_what_seek_counts_from():
    loader = loader_of()
    list(loader)
    next(iter(loader))
    loader.seek(1)
    assert ids(loader) == EPOCHS[0][4:]


def test_a_copy_for_another_process_has_the_position():
    loader = loader_of(state=state_after(1))
    next(iter(loader))
    assert ids(pickle.loads(pickle.dumps(loader))) == EPOCHS[0][4:]
