"""`diagnose` with real loaders and frameworks. Their speed is left to the benchmarks."""

import sys
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
from support import ids, numbers, tensorflow, worker_threads

import headrace as hr
from headrace._frameworks.devices import wait_for_devices

QUICKLY = {"seconds": 0.03}


@pytest.mark.parametrize(
    "chain",
    [lambda d: d, lambda d: d.filter(bool), lambda d: hr.from_iterable(list(d))],
    ids=["indexed", "cursor", "stream"],
)
def test_a_headrace_loader_keeps_its_position_and_its_report(chain):
    dataset = chain(numbers(40).shuffle()).batch(4)
    loader, unbroken = dataset.to_numpy(), dataset.to_numpy()
    batches, steps = iter(loader), []
    delivered, state = ids(islice(batches, 3)), loader.state_dict()
    diagnosis = hr.diagnose(loader, steps.append, **QUICKLY)
    assert (loader.state_dict(), loader.report().batches, diagnosis.steps_run) == (state, 3, len(steps))
    assert delivered + ids(batches) + ids(loader) == ids(unbroken) + ids(unbroken)
    assert "An epoch has only about 10 batches" in " ".join(str(diagnosis).split())
    loader.close()
    unbroken.close()
    assert not worker_threads()


def test_an_unfinished_epoch_does_not_count_towards_the_length_of_the_others(monkeypatch):
    monkeypatch.setattr("headrace._diagnosis.trial._has_settled", lambda windows: True)  # So it takes 25 batches.
    assert "only about 9 batches" in hr.diagnose(range(9), str, seconds=1e-9, steps=1).notes[0]


def test_a_step_that_raises_leaves_the_loader_as_it_was():
    loader, steps = numbers(40).batch(4).to_numpy(), iter(range(7))
    state = loader.state_dict()
    with pytest.raises(ZeroDivisionError):
        hr.diagnose(loader, lambda batch: 1 / (next(steps) - 6), **QUICKLY)
    assert (loader.state_dict(), worker_threads()) == (state, [])


def data_loader():
    from torch.utils.data import DataLoader

    return DataLoader(np.arange(200), 4)


@pytest.mark.parametrize(
    "make",
    [
        data_loader,
        lambda: tensorflow().data.Dataset.range(200).batch(4).prefetch(2),
        lambda: numbers(200).batch(4).to_jax("id"),
        lambda: numbers(200).batch(4).to_tensorflow("id"),
        lambda: (np.arange(4) for _ in range(10**9)),
    ],
    ids=["DataLoader", "tf.data", "JAX", "to_tensorflow", "generator"],
)
def test_any_loader_gives_its_batches_to_the_step(make):
    shapes, waits, loader = [], [], make()
    diagnosis = hr.diagnose(
        loader, lambda x: shapes.append(tuple(x.shape)), steps=5, synchronize=lambda: waits.append(1), **QUICKLY
    )
    assert shapes == [(4,)] * 15
    assert waits
    assert diagnosis.loader_spread[0] <= diagnosis.loader_rate * (1 + 1e-9) <= diagnosis.loader_spread[1] * (1 + 2e-9)
    assert np.asarray(next(iter(loader))).tolist() == [0, 1, 2, 3]


def test_jax_work_is_waited_for_even_if_the_step_returns_nothing():
    import jax

    slow = jax.jit(lambda x: jax.lax.fori_loop(0, 20, lambda _, x: jax.numpy.tanh(x @ x), x))
    kept = slow(jax.numpy.ones((300, 300)))
    wait_for_devices(None)
    assert kept.is_ready()


def test_a_jax_step_may_donate_its_batch():
    import jax

    loader, step = numbers(40).batch(4).to_jax("id"), jax.jit(lambda x: x + 1, donate_argnums=0)
    assert hr.diagnose(loader, step, steps=25, **QUICKLY).steps_run == 63


def test_only_cuda_devices_in_use_are_waited_for(monkeypatch):
    waited = []
    cuda = SimpleNamespace(is_initialized=lambda: True, device_count=lambda: 4, current_device=lambda: 1)
    cuda.memory_reserved, cuda.synchronize = [0, 0, 0, 512].__getitem__, waited.append
    others = {
        "xpu": SimpleNamespace(is_initialized=bool),
        "backends": SimpleNamespace(mps=SimpleNamespace(is_available=bool)),
    }
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=cuda, **others))
    wait_for_devices(None)
    assert waited == [1, 3]


@pytest.mark.parametrize(
    ("loader", "step", "options", "message"),
    [
        (iter(range(9)), int, {}, "ended after 9 batches"),
        ([], int, {}, "ended after 0 batches"),
        (hr.from_iterable(iter([{"x": 1}])).to_numpy(), int, {}, "batches that training needs"),
        (int, [1], {}, "cannot be iterated"),
        ([1], None, {}, "takes a batch"),
        ([1], int, {"seconds": 0}, "positive"),
    ],
)
def test_what_cannot_be_measured_is_refused(loader, step, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        hr.diagnose(loader, step, **options)
