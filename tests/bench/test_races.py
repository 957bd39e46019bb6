"""Turns, the processes that take them, and the command around them."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from itertools import count

import psutil
import pytest
from support import example, write_records

import headrace as hr
from headrace._cli import app as _cli
from headrace._cli.bench.peers import Entry
from headrace._cli.bench.processes import Runner, RunnerFailed
from headrace._cli.bench.turns import Timing, _serve, race, turn
from headrace._cli.bench.work import Work

WORK = Work("tfrecord", [], {"id": hr.Feature("int64")}, (), 4, 4, 4, 8)


def stand_in(fault=None, **options):
    return Entry(str(fault), "bench_stand_in", {"fault": fault, **options})


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.parametrize(("ready", "burst"), [(0, 1), (5000, 1), (0, 16)])
def test_neither_a_full_queue_nor_bursts_change_the_rate(ready, burst):
    now = 0

    def batches():
        nonlocal now
        for number in count(-ready):
            now += burst / 10 if number >= 0 and number % burst == 0 else 0
            yield {"id": [0] * 4}

    assert turn(batches(), 1, lambda: now) == pytest.approx(40)


def test_a_race_outlives_its_peers_and_ends_their_workers(tmp_path, capfd):
    entries = [stand_in(), stand_in("raises"), stand_in("crashes", pid_file=tmp_path / "pid"), stand_in("differs")]
    ours, raises, crashes, differs = race(entries, WORK, Timing(rounds=2, seconds=0))
    assert (ours.failure, len(ours.rates), raises.failure) == (None, 2, "KeyError: 'column'")
    assert ("crashed (Killed" in crashes.failure, "values of 'id'" in differs.failure) == (True, True)
    with suppress(psutil.NoSuchProcess):
        worker = psutil.Process(int((tmp_path / "pid").read_text()))
        eventually(lambda: is_gone(worker))
    assert capfd.readouterr() == ("", "")


def test_a_runner_is_frozen_with_its_workers_and_given_up_if_it_hangs(tmp_path):
    with Runner(_serve, stand_in("hangs", pid_file=(pid := tmp_path / "pid")), is_silent=True) as runner:
        runner.send(WORK)
        eventually(lambda: pid.exists() and pid.read_text())
        worker = psutil.Process(int(pid.read_text()))
        with pytest.raises(RunnerFailed, match="no answer"):
            runner.receive(0)
        runner.freeze()
        eventually(lambda: worker.status() == worker.parent().status() == psutil.STATUS_STOPPED)
    eventually(lambda: is_gone(worker))


@pytest.fixture
def start(tmp_path):
    records = write_records(tmp_path / "a.tfrecord", [example(id=n) for n in range(10)])
    (tmp_path / "tmp").mkdir()
    command = [sys.executable, "-m", "headrace", "bench", records, "--peers", "DataLoader"]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    yield lambda *more: subprocess.Popen([*command, *more], env=os.environ | {"TMPDIR": tmp_path / "tmp"}, **options)
    assert not list((tmp_path / "tmp").iterdir())


def test_json_is_all_of_the_output_and_makes_a_table_and_a_plot(start, tmp_path, capsys):
    from headrace._cli.commands.bench_report import print_report

    output, errors = start("--json", "--seconds", "0", "--rounds", "2").communicate()
    report = json.loads(output)
    assert (errors, report["data"]["samples"], len(report["loaders"][0]["rates"])) == ("", 10, 2)
    print_report(report)
    text = capsys.readouterr().out
    assert ("DataLoader: no reader for this format\n" in text, text.isascii(), "\x1b" in text) == (True, True, False)
    pytest.importorskip("headrace._cli.commands.bench_plot").draw(report, tmp_path / "rates.png")
    assert (tmp_path / "rates.png").read_bytes().startswith(b"\x89PNG")


def test_ctrl_c_leaves_nothing_behind(start):
    command = start("--seconds", "600")
    eventually(lambda: len(psutil.Process(command.pid).children()) == 2)  # With multiprocessing's tracker.
    children = psutil.Process(command.pid).children()
    os.killpg(command.pid, signal.SIGINT)
    assert (*command.communicate(), command.returncode) == ("", "headrace: Interrupted.\n", 130)
    eventually(lambda: all(map(is_gone, children)))


def test_a_missing_matplotlib_is_named_before_any_work(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r"pip install 'headrace\[plot\]'"):
        _cli._run(["bench", "nowhere", "--plot", "rates.png"])
