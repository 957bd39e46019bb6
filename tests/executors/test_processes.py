import gc
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
import types
from contextlib import suppress
from itertools import islice

import numpy as np
import psutil
import pytest
from executor_cases import *  # noqa: F403
from executor_cases import TABLE, comparable, ids_in
from support import opened_by, run_python, worker_threads

import headrace as hr
from headrace._core.memory import HEAP
from headrace._engine.backends import backend as outside
from headrace._engine.backends import parcel, processes
from headrace._engine.backends.messages import Result
from headrace._engine.backends.task import Work, run_task

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


@pytest.fixture
def executor():
    return "processes"


def with_pids(dataset):
    return dataset.map(lambda sample: {"id": sample["id"], "pid": os.getpid()}).batch(4)


def pids_in(batches):
    return {int(pid) for batch in batches for pid in batch["pid"]}


def test_workers_last_through_epochs_peeks_and_breaks_and_go_with_their_loader():
    for chain in (with_pids(TABLE), with_pids(TABLE)._unbatched().filter(bool).batch(4)):
        loader = chain.to_numpy(executor="processes", threads=1)
        (pid,) = pids_in([next(iter(loader)), *islice(loader, 3), *loader, *loader])
        worker = psutil.Process(pid)
        del loader
        gc.collect()
        assert not worker_threads()
        worker.wait(60)


def test_kept_batches_hold_no_descriptor_and_closing_frees_all():
    gc.collect()
    loader = TABLE.repeat(5).batch(1).to_numpy(executor="processes", threads=1, prefetch=2)
    kept = list(loader)
    loader.close()
    assert ids_in(kept) == list(range(40)) * 5
    assert not [name for name in opened_by() if "memfd:headrace" in name]


def test_a_stuck_function_keeps_neither_a_break_nor_the_next_iteration_waiting(monkeypatch, tmp_path):
    monkeypatch.setattr(processes, "_GRACE_SECONDS", 0)
    os.mkfifo(fifo := tmp_path / "entered")

    def stuck_once(id):
        if id == 4 and fifo.exists():
            fifo.write_text("now")
            threading.Event().wait()
        return id

    with TABLE.transform("id", stuck_once).batch(4).to_numpy(executor="processes", threads=1) as loader:
        batches = iter(loader)
        next(batches)
        fifo.read_text()
        fifo.unlink()
        del batches
        assert not worker_threads()
        assert ids_in(loader) == list(range(40))


def test_torchvision_is_seeded_for_each_sample():
    from torchvision.transforms import v2

    views = TABLE.select_columns("x").take(1).repeat(6).transform("x", v2.RandomCrop(8))
    dataset = hr.zip([views, views.rename_columns(x="other")]).batch(3)
    with dataset.to_numpy(executor="processes", threads=1) as loader:
        first, second = list(loader), list(loader)
        loader.set_epoch(0)
        assert comparable(loader) == comparable(first)
    crops = {crop.tobytes() for batch in first + second for column in batch.values() for crop in column}
    assert len(crops) > 20


def test_a_mapped_array_is_sent_by_name(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(60_000).reshape(-1, 6))
    view = np.asarray(np.load(tmp_path / "x.npy", mmap_mode="r"))[5000:10:-2, 1:]
    parts = parcel.packed(view, names_mapped_files=True)
    assert sum(map(len, parts)) < 1000
    assert np.array_equal(parcel.unpacked(parts), view)
    masked = np.ma.masked_greater(view, 9000, copy=False)
    assert parcel.unpacked(parcel.packed(masked, names_mapped_files=True)).count() == masked.count() < view.size
    np.save(tmp_path / "new.npy", np.zeros(60_000, int))
    (tmp_path / "new.npy").replace(tmp_path / "x.npy")
    assert np.array_equal(parcel.unpacked(parcel.packed(view, names_mapped_files=True)), view)
    with pytest.raises(RuntimeError, match="Was it replaced"):
        parcel.unpacked(parts)


class Simulated(outside.WorkerBackend):
    """Its worker dies where `dies` says, which takes no new process."""

    def __init__(self, work, dies):
        super().__init__(work)
        self.dies, self.deaths = dies, 0

    open = close = lambda self: None
    cores = capacity = lambda self: 1

    def _call(self, task, stopped, allocate) -> Result:
        rows = list(np.broadcast(task.rows.epochs, task.rows.final_positions))[task.probe or slice(None)]
        if self.dies({epoch * len(TABLE) + place for epoch, place in set(rows) - task.fatal.keys()}):
            self.deaths += 1
            raise outside.WorkerDied("simulated")
        return parcel.unpacked(run_task(self._work, task, stopped, HEAP.scratch))


def simulated(dies, size=40, **options):
    loader = TABLE.batch(size).to_numpy(executor="processes", **options)
    executor = loader._backends[loader._plan.chain] = Simulated(
        Work(loader._plan, loader._options.on_error, False), dies
    )
    return loader, executor


def test_fatal_records_are_found_by_halving_and_can_be_replaced():
    loader, executor = simulated(lambda places: places & {7, 31}, on_error="replace")
    assert set(range(40)) - set(ids_in(loader)) == {7, 31}
    assert (len(loader.report().errors), executor.deaths <= 2 * (6 + 4)) == (2, True)


def test_a_fatal_position_is_that_of_one_epoch():
    loader, _ = simulated(lambda places: 3 in places, 80, on_error="replace", steps_per_epoch=1)
    assert ids_in(loader)[40:] == list(range(40))


@pytest.mark.parametrize(
    ("dies", "message"),
    [
        (lambda places: True, "die before they compute anything"),
        (lambda places: len(places) > 30, "not because of one record"),
    ],
)
def test_no_record_is_blamed_for_other_deaths(dies, message):
    with pytest.raises(RuntimeError, match=message):
        list(simulated(dies)[0])


PROGRAM = """
    import os, resource, signal, sys, time
    import numpy as np
    vars(os).pop("memfd_create", None)  # As in conda-forge's Python.
    import headrace as hr

    def work(sample):
        time.sleep(0 if sample["id"] < 2 else 1000)
        return {"pid": os.getpid(), "x": np.zeros(10**5)}

    dataset = hr.from_arrays({"id": np.arange(9)}).map(work)
    batches = iter(dataset.to_numpy("pid", executor="processes", threads=1, prefetch=2))
"""


@pytest.mark.parametrize("end", ["exit", "Ctrl-C", "kill the parent", "kill all"])
def test_nothing_is_left_however_the_program_ends(end):
    code = textwrap.dedent(PROGRAM) + "print(next(batches), flush=True); sys.stdin.readline()"
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", code], **pipes, text=True, start_new_session=True) as program:
        worker = psutil.Process(int(program.stdout.readline()))
        opened = opened_by(worker.pid)
        assert {name for name in opened if "memfd" in name or "/dev/shm" in name} == {"/memfd:headrace (deleted)"}
        if end != "exit":
            (os.kill if end == "kill the parent" else os.killpg)(
                program.pid, signal.SIGINT if end == "Ctrl-C" else signal.SIGKILL
            )
        errors = program.communicate(timeout=120)[1]  # The worker holds these pipes too, so it has ended.
    assert not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE or worker.wait(60) is None
    assert errors.count("Traceback") == (end == "Ctrl-C")


def test_too_little_shared_memory_is_a_clear_error():
    limited = "resource.setrlimit(resource.RLIMIT_FSIZE, (10**5, 10**5))\n"
    limited += "try: next(batches)\nexcept MemoryError as e: print(e)"
    code = textwrap.dedent(PROGRAM).replace('"pid", executor', "executor") + limited
    assert "no room for 801 kB of shared memory for a batch" in run_python(code).stdout


def test_a_forked_child_starts_workers_of_its_own():
    code = """
        import os, numpy as np, headrace as hr
        loader = hr.from_arrays({"id": np.arange(4)}).map(lambda _: {"parent": os.getppid()}).batch(4)
        loader = loader.to_numpy("parent", executor="processes", threads=1)
        next(iter(loader))
        if child := os.fork():
            os.wait()
        print(next(iter(loader))[0] == os.getpid())
    """
    assert run_python(code).stdout.split() == ["True", "True"]


def test_a_script_with_no_guard_keeps_its_modules_arguments_managers_and_shared_memory(tmp_path):
    (tmp_path / "local_module.py").write_text("def doubled(value): return 2 * value")
    code = """
        import multiprocessing, os, sys, threading, numpy as np, headrace as hr, local_module
        from multiprocessing import shared_memory

        def work(sample):
            seen[int(sample["id"])] = sys.argv[1]
            print("printed by the worker")
            return {"x": local_module.doubled(block.buf[0])}

        def run():
            threading.main_thread().join()
            with hr.from_arrays({"id": np.arange(1)}).map(work).to_numpy("x", executor="processes", threads=1) as rows:
                print([int(x) for x in rows], dict(seen), flush=True)
            block.unlink()

        manager = multiprocessing.get_context("fork").Manager()
        seen, block = manager.dict(), shared_memory.SharedMemory(create=True, size=1)
        block.buf[0] = 21
        os.chdir("/")
        os.close(0)
        threading.Thread(target=run).start()
    """
    result = run_python(code, "an argument", cwd=tmp_path)
    assert result.stdout.splitlines() == ["printed by the worker", "[42] {0: 'an argument'}"], result.stderr
    assert "Traceback" not in result.stderr
    assert "leaked" not in result.stderr


def test_a_worker_whose_task_was_given_up_ends_without_another_iteration(monkeypatch, tmp_path):
    """As after Ctrl-C in a notebook."""
    monkeypatch.setattr(processes, "_GRACE_SECONDS", 0)
    os.mkfifo(fifo := tmp_path / "pid")

    def stuck(id):
        if id == 4:
            fifo.write_text(str(os.getpid()))
            threading.Event().wait()
        return id

    with TABLE.transform("id", stuck).batch(4).to_numpy(executor="processes", threads=1) as loader:
        batches = iter(loader)
        next(batches)
        worker = psutil.Process(int(fifo.read_text()))
        with pytest.raises(KeyboardInterrupt):
            batches.throw(KeyboardInterrupt)
        assert os.waitid(os.P_PID, worker.pid, os.WEXITED | os.WNOWAIT).si_status == 1


def test_closing_ends_the_programs_that_a_function_started():
    def start(sample):
        return {"pid": subprocess.Popen(["sleep", "1000"]).pid}

    with TABLE.take(1).map(start).to_numpy("pid", executor="processes", threads=1) as loader:
        (started,) = [psutil.Process(int(pid)) for pid in loader]
    with suppress(psutil.NoSuchProcess):
        while started.status() != psutil.STATUS_ZOMBIE:
            assert time.time() < started.create_time() + 120


def test_a_module_that_workers_lack_is_named(monkeypatch):
    module = types.ModuleType("only_in_this_process")
    exec("def same(sample): return sample", vars(module))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    with pytest.raises(ModuleNotFoundError, match="only_in_this_process"):
        next(iter(TABLE.map(module.same).to_numpy(executor="processes", threads=1)))


def test_threads_need_no_extra_and_processes_name_theirs():
    code = """
        import sys
        sys.modules.update(cloudpickle=None, psutil=None)
        import numpy as np, headrace as hr
        dataset = hr.from_arrays({"id": np.arange(4)})
        print(len(list(dataset.to_numpy())))
        try:
            list(dataset.to_numpy(executor="processes"))
        except ImportError as error:
            print(error)
    """
    length, advice = run_python(code).stdout.splitlines()
    assert length == "4"
    assert advice.startswith("executor='processes' needs the extra 'processes' (import of cloudpickle")
    assert advice.endswith("Install it with `pip install 'headrace[processes]'`.")
