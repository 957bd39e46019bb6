"""Peeks in a loop, empty epochs, replayed epochs and sorted data."""

from collections import Counter
from itertools import islice

import numpy as np
import PIL.Image
import pytest
from support import ids, numbers

import headrace as hr
import headrace.transforms as T
from headrace._api.safeguards import replays

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

BATCHES = numbers(40).shuffle().batch(4)
EPOCHS = [ids(BATCHES.to_numpy(epoch=epoch)) for epoch in range(4)]


@pytest.fixture(autouse=True)
def _no_epoch_was_seen(monkeypatch):
    monkeypatch.setattr(replays, "_starts", Counter())
    monkeypatch.setattr(replays, "_finished", {})


def peeks(loader, count):
    return [ids([next(iter(loader))]) for _ in range(count)]


def test_three_peeks_change_nothing_and_each_further_one_ends_its_epoch():
    loader = BATCHES.to_numpy()
    assert peeks(loader, 3) == [EPOCHS[0][:4]] * 3
    assert ids(loader) == EPOCHS[0]
    assert peeks(loader, 6) == [EPOCHS[epoch][:4] for epoch in (1, 1, 1, 1, 2, 3)]


def test_peeks_go_on_through_a_generator():
    loader = hr.from_iterable({"id": id} for id in range(40)).batch(2).to_numpy()
    assert peeks(loader, 6) == [[0, 1]] * 4 + [[2, 3], [4, 5]]


@pytest.mark.parametrize("is_restored", [False, True])
def test_many_peeks_are_an_error_on_several_ranks_or_after_a_state(is_restored):
    loader = BATCHES.to_numpy() if is_restored else BATCHES.to_numpy(rank=0, world_size=2)
    if is_restored:
        loader.load_state_dict(loader.state_dict() | {"delivered": 8})
    first = 8 if is_restored else 0
    assert peeks(loader, 10) == [EPOCHS[0][first : first + 4]] * 10
    with pytest.raises(RuntimeError, match=r"same batch 10 times.*iter\(loader\) once"):
        peeks(loader, 1)


def test_one_batch_for_ever_may_be_meant():
    pinned, chosen = (BATCHES.to_numpy(rank=0, world_size=2, epoch=epoch) for epoch in (1, None))
    assert peeks(pinned, 12) == [EPOCHS[1][:4]] * 12
    assert peeks(numbers(40).batch(2).to_numpy(rank=1, world_size=2), 12) == [[2, 3]] * 12
    for _ in range(12):
        chosen.set_epoch(2)
        assert peeks(chosen, 1) == [EPOCHS[2][:4]]


@pytest.mark.parametrize(
    ("loader", "message"),
    [
        (numbers(5).batch(8, drop_last=True).to_numpy(), "too few samples.*drop_last"),
        (numbers(5).batch(8, drop_last=True), "too few samples.*drop_last"),
        (numbers(12).batch(8).to_numpy(rank=0, world_size=2, remainder="drop"), "on each of 2 ranks"),
        (hr.from_iterable([{"id": 1}]).batch(2, drop_last=True).to_numpy(), "too few samples"),
        (numbers(5).take(0).batch(2).to_numpy(), "has no samples"),
        (numbers(5).filter(lambda _: False).batch(2).to_numpy(), "has no samples"),
    ],
)
def test_an_epoch_of_no_steps_is_an_error(loader, message):
    with pytest.raises(ValueError, match=f"no steps.*{message}"):
        list(loader)


def test_an_empty_dataset_is_an_empty_collection():
    assert list(numbers(5).take(0)) == []


NOISY = hr.from_arrays({"id": np.zeros((4, 2, 2), np.uint8)}).transform("id", T.RandomHorizontalFlip())


@pytest.mark.parametrize("dataset", [BATCHES, NOISY, numbers(9).shuffle().filter(bool)], ids=str)
@pytest.mark.parametrize("feed", [hr.Dataset.to_numpy, iter])
def test_a_replayed_random_epoch_is_warned_of_at_the_users_line(dataset, feed):
    list(feed(dataset))
    with pytest.warns(UserWarning, match="replays an epoch.*one loader before the loop") as caught:
        list(feed(dataset))
    assert [warning.filename for warning in caught] == [__file__]


def test_a_loop_over_first_batches_of_a_dataset_is_warned_of():
    peeks(BATCHES, 20)
    with pytest.warns(UserWarning, match="replays an epoch"):
        peeks(BATCHES, 1)


def test_replays_that_are_chosen_or_not_random_pass_in_silence():
    assert ids(BATCHES) == ids(BATCHES.to_numpy(seed=0)) == ids(BATCHES.to_numpy(epoch=0))
    (chosen := BATCHES.to_numpy()).set_epoch(0)
    assert ids(chosen) == EPOCHS[0]
    for dataset in (numbers(9), numbers(9).shuffle(reshuffle=False)):
        assert ids(dataset) == ids(dataset)
    assert max(ids(hr.from_arrays({"id": -np.arange(40)}).shuffle().batch(4))) == 0


def test_only_keyed_draws_of_torchvision_count_as_a_replay(tmp_path):
    v2 = pytest.importorskip("torchvision.transforms.v2")
    datasets = pytest.importorskip("torchvision.datasets")
    (tmp_path / "cat").mkdir()
    PIL.Image.new("RGB", (8, 8)).save(tmp_path / "cat" / "0.png")

    def folder(*ops):
        transform = v2.Compose([v2.PILToTensor(), *ops])
        return hr.from_sequence(datasets.ImageFolder(tmp_path, transform), names=("image", "label"))

    for plain in (folder(), folder().transform("image", v2.Lambda(abs))):
        assert len([*plain, *plain]) == 2
    list(folder(v2.RandomCrop(4)))
    with pytest.warns(UserWarning, match="replays an epoch"):
        list(folder(v2.RandomCrop(4)))


def test_iterating_a_shard_in_a_job_of_several_ranks_passes_in_silence(monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert ids(numbers(4).shard(1, 2)) == [2, 3]


def labelled(labels):
    return hr.from_arrays({"id": np.arange(len(labels)), "label": labels})


@pytest.mark.parametrize("per_class", [100, 50_000])
@pytest.mark.parametrize(("window", "size"), [(1600, 128), (6400, 512)])
def test_a_window_over_sorted_data_is_warned_of_once(per_class, window, size):
    loader = labelled(np.arange(100_000) // per_class).shuffle(window=window).batch(size).to_numpy()
    with pytest.warns(UserWarning, match=r"sorted by 'label'.*convert --shuffle") as caught:
        peeks(loader, 2)
    assert len(caught) == 1


def test_data_that_mixes_well_is_not_warned_of():
    by_class = np.arange(100_000) // 100
    at_random = np.random.default_rng(0).permutation(by_class // 500)
    for dataset in (labelled(at_random).shuffle(1600), *map(labelled(by_class).shuffle, (None, 64, 6400))):
        assert len(list(islice(dataset.batch(256).to_numpy(), 2))) == 2


def test_loaders_that_headrace_makes_for_itself_say_nothing(tmp_path, monkeypatch):
    dataset = labelled(np.arange(2000) // 100).shuffle(window=400)
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert [dataset.write_tfrecord(tmp_path / name) for name in "ab"] == [2000, 2000]
    loader = BATCHES.to_numpy(rank="auto")
    peeks(loader, 10)
    assert hr.diagnose(loader, len, seconds=0.01, steps=5).steps_run
