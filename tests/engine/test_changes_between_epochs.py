"""What a script changes between epochs reaches the very first batch of the next one."""

import multiprocessing
import os
import sys
import time
import types
from multiprocessing.shared_memory import SharedMemory

import numpy as np
import pytest
from support import ids, numbers

import headrace as hr
from headrace._engine.backends.parcel import packed
from headrace._engine.meter import Meter
from headrace._users_code.watching import visible_state


@pytest.fixture(autouse=True)
def _slow_steps(monkeypatch):
    monkeypatch.setattr(Meter, "has_time_to_spare", lambda meter: True)


def run_epoch(loader):
    """Also waits for any early batches of the next one."""
    list(loader)
    if head_start := loader._runner._head_start:
        while any(job._result.empty() for job in head_start.executor._jobs):
            time.sleep(0.001)


def new_module(monkeypatch, name):
    module = types.ModuleType(name)
    monkeypatch.setitem(sys.modules, name, module)
    return module


@pytest.mark.parametrize(
    "code",
    [
        "import project.config\ndef shift(id): return id + project.config.offset",
        "from project import config\ndef shift(id): return id + getattr(config, 'offset')",
        "from project import config\ndef shift(id, config=config): return id + config.offset",
        "def shift(id):\n from project.config import offset\n return id + offset",
        "def shift(id):\n from .config import offset\n return id + offset",
        "def shift(id):\n from . import config\n return id + config.offset",
    ],
)
def test_a_setting_in_a_module_however_it_is_reached(monkeypatch, code):
    project = new_module(monkeypatch, "project")
    project.config = new_module(monkeypatch, "project.config")
    project.config.offset = 0
    script = {"__name__": "project.train", "__package__": "project"}
    exec(code, script)
    loader = numbers(4).transform("id", script["shift"], concurrent=True).batch(2).to_numpy(threads=2)
    run_epoch(loader)
    assert loader._runner._head_start
    project.config.offset = 100
    assert ids(loader) == [100, 101, 102, 103]


def test_an_environment_variable(monkeypatch):
    monkeypatch.setenv("OFFSET", "0")
    dataset = numbers(4).transform("id", lambda id: id + int(os.environ["OFFSET"]), concurrent=True)
    loader = dataset.batch(2).to_numpy(threads=2)
    run_epoch(loader)
    monkeypatch.setenv("OFFSET", "100")
    assert ids(loader) == [100, 101, 102, 103]


def test_python_objects_in_memory():
    items = [{"target": types.SimpleNamespace(label=0)} for _ in range(4)]
    loader = hr.from_sequence(items).batch(2).to_numpy("target", threads=2)
    run_epoch(loader)
    items[0] = {"target": types.SimpleNamespace(label=1)}
    assert next(iter(loader))[0].label == 1


def test_a_value_of_a_manager():
    with multiprocessing.get_context("fork").Manager() as manager:
        offset = manager.Value("i", 0)
        loader = numbers(4).transform("id", lambda id: id + offset.value, concurrent=True).batch(2).to_numpy(threads=2)
        assert visible_state([offset]) is None
        run_epoch(loader)
        offset.value = 100
        assert ids(loader) == [100, 101, 102, 103]


def test_a_mapped_file_that_worker_processes_read(tmp_path):
    labels = np.memmap(tmp_path / "labels", np.int64, "w+", shape=4)
    dataset = numbers(4).transform("id", lambda id: labels[id]).batch(2)
    with dataset.to_numpy(executor="processes", threads=1) as loader:
        run_epoch(loader)
        labels[:] = 7
        assert ids(loader) == [7, 7, 7, 7]


def test_shared_memory_is_noticed_on_its_way_to_workers_and_a_copy_is_not():
    block = SharedMemory(create=True, size=1)
    try:
        for value, is_shared in [(np.zeros(4), False), (block, True)]:
            notes = []
            packed({"held": value}, names_mapped_files=True, note_sharing=lambda notes=notes: notes.append(True))
            assert bool(notes) == is_shared
    finally:
        block.close()
        block.unlink()


@pytest.mark.parametrize("executor", ["threads", "processes"])
def test_a_file_that_a_source_reads(tmp_path, executor):
    path = tmp_path / "offset"

    class Shifted(hr.Source):
        schema, length, fingerprint = {"id": hr.Feature("int64")}, 4, "shifted"

        def read(self, ids, columns):
            return {"id": ids + np.fromfile(path, np.int64)[0]}

    np.int64(0).tofile(path)
    with hr.from_source(Shifted()).batch(2).to_numpy(threads=1, executor=executor) as loader:
        run_epoch(loader)
        assert loader._runner._head_start
        np.int64(100).tofile(path)
        assert ids(loader) == [100, 101, 102, 103]


def test_code_that_reads_no_file_keeps_its_head_start():
    loader = numbers(4).transform("id", abs, concurrent=True).batch(2).to_numpy(threads=2)
    run_epoch(loader)
    early = loader._runner._head_start._early
    assert ids(loader) == [0, 1, 2, 3]
    assert not early.is_void
