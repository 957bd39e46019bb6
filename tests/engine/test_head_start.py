"""A loader computes into its next epoch, and nothing but the waiting shows it."""

import gc
import os
import sys
import time
import types
from itertools import islice

import numpy as np
import pytest
from support import encoded, ids, numbers, picture, plain, run_python, worker_threads

import headrace as hr
import headrace.transforms as T
from headrace._engine.job import Job
from headrace._engine.meter import Meter
from headrace._users_code.watching import visible_state

SHUFFLED = numbers(40).shuffle().batch(4)
SEQUENCES = hr.from_arrays({"id": [[n] * (1 + n % 5) for n in range(60)], "label": np.arange(60) % 4})
HAS_TIME_TO_SPARE = Meter.has_time_to_spare


@pytest.fixture(autouse=True)
def jobs(monkeypatch):
    """The jobs that have been made. The step counts as slow, without taking any time."""
    made, make = [], Job.__init__

    def noting(job, *arguments):
        make(job, *arguments)
        made.append(job)

    monkeypatch.setattr(Job, "__init__", noting)
    monkeypatch.setattr(Meter, "has_time_to_spare", lambda meter: True)
    return made


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def finish_epoch(loader):
    """Returns the head start, once its first batch is ready."""
    list(loader)
    head_start = loader._runner._head_start
    executor = head_start.executor
    if hasattr(executor, "_jobs"):
        wait_until(lambda: not any(job._result.empty() for job in executor._jobs))
    else:
        wait_until(lambda: not executor._ready.empty())
    return head_start


def was_used(head_start):
    return not head_start._early.is_early


def in_epoch(dataset, epoch, /, **options):
    loader = dataset.to_numpy(threads=0, **options)
    loader.set_epoch(epoch)
    return plain(list(loader))


@pytest.mark.parametrize("sets_epoch", [False, True])
@pytest.mark.parametrize(
    ("dataset", "options"),
    [
        (SHUFFLED, {}),
        (SHUFFLED, {"epoch": 5}),
        (SHUFFLED, {"steps_per_epoch": 7}),
        (SHUFFLED, {"rank": 1, "world_size": 3}),
        (numbers(3).batch(4), {}),
        (numbers(40).shuffle().map(lambda sample: sample, concurrent=True).batch(4), {}),
        (numbers(40).shuffle().filter(lambda sample: sample["id"] % 3, concurrent=True).batch(4), {}),
        (SEQUENCES.shuffle(window=20).pack(8, "id").batch(2), {"steps_per_epoch": 5}),
        (SEQUENCES.shuffle().pack(8, "id").batch(2), {}),
        (SEQUENCES.episodes(6, 2, 1, 1), {}),
    ],
)
def test_the_next_epoch_is_begun_early_and_has_the_same_batches(dataset, options, sets_epoch):
    loader = dataset.to_numpy(threads=2, **options)
    head_start = finish_epoch(loader)
    if sets_epoch:
        loader.set_epoch(1)
    assert plain(list(loader)) == in_epoch(dataset, 1, **options)
    assert was_used(head_start)


def test_the_threads_go_on_and_a_trainer_need_not_ask_past_the_last_batch():
    loader = SHUFFLED.to_numpy(threads=1)
    first = iter(loader)
    list(islice(first, 10))
    threads = set(loader._runner._head_start.executor.workers._threads)
    second = iter(loader)
    batch = next(second)
    del first
    assert plain([batch, *second]) == in_epoch(SHUFFLED, 1)
    assert loader._runner._head_start.executor.workers._threads == threads


@pytest.mark.parametrize(
    "move",
    [
        lambda loader: loader.set_epoch(3),
        lambda loader: loader.set_epoch(0),
        lambda loader: loader.seek(11),
        lambda loader: loader.load_state_dict({**loader.state_dict(), "seed": 9}),
        lambda loader: setattr(loader._options, "world_size", 2),
    ],
)
def test_it_is_discarded_where_the_script_goes_elsewhere(move):
    loader, reference = (SHUFFLED.to_numpy(threads=threads, rank=0, world_size=1) for threads in (2, 0))
    head_start = finish_epoch(loader)
    list(reference)
    move(loader)
    move(reference)
    assert ids(loader) == ids(reference)
    assert not was_used(head_start)


def test_a_script_that_never_takes_the_next_epoch_stops_paying_for_it():
    loader = SHUFFLED.to_numpy(threads=2)
    for _ in range(4):
        loader.set_epoch(0)
        list(loader)
    assert loader._runner._head_start is None


@pytest.mark.parametrize(
    "chain",
    [
        lambda data: data.shuffle().batch(4),
        lambda data: data.shuffle().filter(lambda sample: True, concurrent=True).batch(4),
        lambda data: data.shuffle().bucket(4, by="label"),
        lambda data: data.episodes(4, 2, 2, 2),
    ],
)
def test_arrays_that_change_between_epochs_are_read_anew(chain):
    values = np.arange(40)
    dataset = chain(hr.from_arrays({"id": values, "label": values % 4 + 1}))
    loader = dataset.to_numpy(threads=2)
    finish_epoch(loader)
    values += 100
    assert plain(list(loader)) == in_epoch(dataset, 1)


def test_files_that_change_between_epochs_are_read_anew_and_their_damage_is_not_counted(tmp_path):
    def write(seed):
        for number in range(4):
            (tmp_path / f"{number}.png").write_bytes(encoded(picture(8 + seed, 8, seed=seed + number), "PNG"))

    write(0)
    dataset = hr.read_images(tmp_path).transform("image", T.DecodeImage(), T.CenterCrop(8)).batch(2)
    loader = dataset.to_numpy(threads=2, on_error="replace")
    finish_epoch(loader)
    write(1)
    assert plain(list(loader)) == in_epoch(dataset, 1)
    assert loader.report().errors == ()


def test_a_failure_of_the_next_epoch_is_met_anew_in_that_epoch(tmp_path):
    flag = str(tmp_path / "broken")

    def fragile(sample):
        if sample["id"] == 4 and os.path.exists(flag):
            raise ValueError("broken")
        return sample

    open(flag, "w").close()
    dataset = numbers(12).map(fragile, concurrent=True).batch(2)
    loader = dataset.to_numpy(threads=2, steps_per_epoch=2, on_error="replace")
    finish_epoch(loader)
    os.remove(flag)
    assert (ids(loader), loader.report().replaced) == ([4, 5, 6, 7], 0)


def test_concurrent_code_that_changes_between_epochs_is_called_anew():
    settings = {"offset": 0}
    dataset = numbers(8).transform("id", lambda id: id + settings["offset"], concurrent=True).batch(2)
    loader = dataset.to_numpy(threads=2)
    finish_epoch(loader)
    settings["offset"] = 100
    assert ids(loader) == list(range(100, 108))


SCALE = 1


def test_what_is_seen_of_code(monkeypatch):
    config = types.ModuleType("config_of_a_script")
    config.size = 1
    monkeypatch.setitem(globals(), "CONFIG", config)

    class Scale:
        power = 1

        def __init__(self):
            self.table = np.zeros(4)
            self.steps = [1]

        def __call__(self, value):
            return value * SCALE * CONFIG.size  # noqa: F821

    code = Scale()
    changes = [
        lambda: monkeypatch.setattr(sys.modules[__name__], "SCALE", 2),
        lambda: setattr(config, "size", 2),
        lambda: setattr(Scale, "power", 2),
        lambda: code.table.fill(1),
        lambda: code.steps.append(2),
    ]
    for change in changes:
        before = visible_state([code])
        assert visible_state([code]) == before
        change()
        assert visible_state([code]) != before
    for too_much in (np.zeros(10**6), list(range(10**4)), np.array([None])):
        code.table = too_much
        assert visible_state([code]) is None


@pytest.mark.parametrize(
    ("dataset", "options"),
    [
        (numbers(8).map(lambda sample: sample).batch(2), {}),
        (numbers(8).filter(lambda sample: True).batch(2), {}),
        (hr.from_iterable([{"id": 1}, {"id": 2}]), {}),
        (SHUFFLED, {"prefetch": 0}),
        (hr.from_arrays({"box": [object()]}).map(lambda sample: {"id": 1}, concurrent=True), {}),
    ],
)
def test_there_is_none_where_a_change_could_go_unnoticed_or_prefetch_forbids_it(dataset, options):
    loader = dataset.to_numpy(threads=2, **options)
    list(loader)
    assert loader._runner._head_start is None


def test_one_pass_over_a_dataset_and_a_loop_that_only_waits_compute_nothing_more(jobs, monkeypatch):
    list(numbers(40).batch(4))
    assert sum(job.steps for job in jobs) == 10

    monkeypatch.setattr(Meter, "has_time_to_spare", HAS_TIME_TO_SPARE)
    meter = Meter()
    meter.note(given=0, asked=1, answered=3, batches=1)
    assert not meter.has_time_to_spare()
    meter.note(given=3, asked=9, answered=9, batches=1)
    assert meter.has_time_to_spare()


def test_prefetch_bounds_both_epochs_together_and_the_report_leaves_the_next_one_out(jobs):
    loader = SHUFFLED.to_numpy(threads=2, prefetch=2)
    for delivered, _ in enumerate(loader, 1):
        assert sum(job.steps for job in jobs) <= delivered + 2
    wait_until(lambda: not any(job._result.empty() for job in jobs[10:]))
    assert (len(jobs), loader._meter.snapshot().total.steps) == (12, 10)
    list(loader)
    assert loader._meter.snapshot().total.steps == 20


@pytest.mark.parametrize("dataset", [SHUFFLED, SEQUENCES.shuffle(window=20).pack(8, "id").batch(2)])
@pytest.mark.parametrize("ending", ["close", "drop", "break"])
def test_its_threads_end_with_the_loader_or_with_a_break(dataset, ending):
    gc.collect()
    earlier = set(worker_threads())
    loader = dataset.to_numpy(threads=2, steps_per_epoch=6)
    list(islice(loader, 5 if ending == "break" else 6))
    if ending == "close":
        loader.close()
    elif ending == "drop":
        del loader
    assert set(worker_threads()) <= earlier


def test_a_forked_child_starts_anew_and_exit_is_quiet():
    code = """
        import os, sys, time, warnings, numpy as np, headrace as hr
        warnings.simplefilter("ignore", DeprecationWarning)
        loader = hr.from_arrays({"id": np.arange(8)}).batch(4).to_numpy("id", threads=2)
        while loader._runner._head_start is None:
            for batch in loader:
                time.sleep(0.02)
        if os.fork() == 0:
            print(np.concatenate(list(loader)))
            sys.exit()
        assert os.wait()[1] == 0
    """
    result = run_python(code)
    assert (result.stdout, result.stderr) == ("[0 1 2 3 4 5 6 7]\n", "")
