from itertools import islice

import pytest
from support import example, ids, numbers, write_records

import headrace as hr


def steps_of(dataset, world_size, state=None, **options):
    loaders = [dataset.to_numpy(rank=rank, world_size=world_size, **options) for rank in range(world_size)]
    for loader in loaders if state else ():
        loader.load_state_dict(state)
    return list(zip(*loaders, strict=True))


def test_one_file_on_two_ranks(tmp_path):
    dataset = hr.read_tfrecord(write_records(tmp_path / "only", [example(id=id) for id in range(8)])).batch(2)
    assert [[ids([batch]) for batch in step] for step in steps_of(dataset, 2)] == [[[0, 1], [2, 3]], [[4, 5], [6, 7]]]


def test_the_last_step_wraps_masks_or_is_dropped():
    dataset = numbers(21).batch(4)
    assert ids(steps_of(dataset, 2, remainder="wrap")[-1]) == [16, 17, 18, 19, 20, 0, 1, 2]
    masked = [batch for step in steps_of(dataset, 2, remainder="mask") for batch in step]
    assert [id for batch in masked for id in batch["id"][batch["valid"]]] == list(range(21))
    assert len(steps_of(dataset, 2, remainder="drop")) == len(steps_of(numbers(21).batch(4, True), 2)) == 2


def test_fewer_samples_than_ranks():
    assert [ids(step) for step in steps_of(numbers(2).batch(1), 5)] == [[0, 1, 0, 1, 0]]


def test_masking_needs_its_column_delivered():
    with pytest.raises(ValueError, match="'valid' among the columns"):
        numbers(3).batch(2).to_numpy("id", remainder="mask")
    assert list(numbers(3).batch(2).to_numpy(("id", "valid"), remainder="mask"))[-1][1].tolist() == [True, False]


def test_two_ranks_resume_on_three():
    dataset = numbers(40).shuffle()
    loader = dataset.batch(3).to_numpy(rank=1, world_size=2)
    list(islice(loader, 2))
    unbroken = steps_of(dataset.batch(3), 2)[2:]
    assert list(map(ids, steps_of(dataset.batch(2), 3, loader.state_dict()))) == list(map(ids, unbroken))


def test_what_training_scripts_reach_for():
    alone, shared = numbers(21).batch(4).to_numpy(), numbers(21).batch(4).to_numpy(rank=1, world_size=2)
    assert (len(alone), len(alone.dataset), len(alone.sampler), alone.batch_size) == (6, 21, 21, 4)
    assert (len(shared), len(shared.dataset), len(shared.sampler)) == (3, 21, 10)


def test_a_multi_process_job_must_say_how_to_share(monkeypatch):
    dataset = numbers(4).batch(1)
    unsaid, auto = dataset.to_numpy(), dataset.to_numpy(rank="auto")
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    with pytest.raises(RuntimeError, match='rank="auto"'):
        iter(unsaid)
    assert ids(auto) == [1, 3]
    with pytest.warns(UserWarning, match='gives each all of it.*rank="auto"'):
        assert ids(dataset) == ids(dataset.to_numpy(rank=0, world_size=1)) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "options",
    [
        {"rank": 1},
        {"world_size": 2},
        {"rank": 2, "world_size": 2},
        {"remainder": "pad"},
        {"on_error": "skip"},
        {"threads": -1},
        {"seed": 0.5},
    ],
    ids=str,
)
def test_unusable_options_are_refused(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        numbers(3).to_numpy(**options)


def test_a_function_that_drops_rows_must_keep_the_mask_itself():
    dataset = numbers(5).batch(4).map_batches(lambda batch: {"id": batch["id"][:2]})
    with pytest.raises(ValueError, match="must return 'valid' too"):
        list(dataset.to_numpy(remainder="mask"))


def test_dataloaders_options_point_to_their_place():
    with pytest.raises(TypeError, match=r"dataset\.batch\(size\)"):
        numbers(3).to_numpy(batch_size=2)
