"""Kernels that nobody has tried on a GPU: their trial in a child process, and `headrace check-gpu`."""

import ctypes
import re
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image
from simulated_cuda import SimulatedCuda
from support import encoded, headrace_command, picture, plain, write_files

import headrace as hr
import headrace.transforms as T
from headrace._cli.commands.check_gpu import check_gpu
from headrace._frameworks import cuda_trial
from headrace._gpu.compiling import Compiled

JPEGS = [encoded(picture(40 + n, 50, seed=n)) for n in range(6)]
OPS = T.DecodeImage(), T.RandomResizedCrop(16), T.Normalize(), T.RandomErasing()
DATASET = hr.from_arrays({"image": JPEGS}).transform("image", *OPS).batch(3)
EXPECTED = plain(list(DATASET.to_numpy(seed=0)))


def spoil_a_pixel(kernel, slots, rows):
    if kernel == "step_kernel":
        output = ctypes.c_uint64.from_address(slots + 16).value
        ctypes.c_uint8.from_address(output).value ^= 1


def reject_all(kernel, slots, rows):
    np.ctypeslib.as_array((ctypes.c_int64 * 4 * rows).from_address(slots))[:, 3] = 2


@pytest.fixture
def untried(cache):
    with SimulatedCuda().installed(is_tried=False) as gpu:
        yield gpu


@pytest.fixture
def in_child(tmp_path, monkeypatch):
    """Sets code that a child process runs as it starts."""

    def run_first(code):
        write_files(tmp_path, {"first/sitecustomize.py": code.encode()})
        monkeypatch.syspath_prepend(tmp_path / "first")

    return run_first


def test_a_child_tries_the_kernels_once_for_all_runs(untried, in_child, cache):
    in_child("import simulated_cuda\ngpu = simulated_cuda.SimulatedCuda().installed()\ngpu.__enter__()")
    with warnings.catch_warnings(action="error"):
        assert plain(list(DATASET.to_torch(device="cuda", decode="gpu", seed=0))) == EXPECTED
        assert untried.launches.count("read_codes_kernel") == 2
        in_child("import os\nos._exit(9)")
        cuda_trial.trusted_kernels.cache_clear()
        assert cuda_trial.trusted_kernels(0)

    (entry,) = cache.glob("kernels-v1/*.code")
    assert entry.read_bytes()[32:36] == b"\x7fELF"
    entry.write_bytes(entry.read_bytes()[:-1])
    cuda_trial.trusted_kernels.cache_clear()
    with pytest.warns(UserWarning, match="decodes on the CPU"):  # Damaged code is not loaded, but tried again.
        assert cuda_trial.trusted_kernels(0) is None


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("import os\nos.abort()", "ended by signal 6"),
        ("import os\nos.write(2, b'x\\nNo luck.')\nos._exit(1)", "No luck"),
        (None, r"pip install 'headrace\[cuda\]'"),
    ],
    ids=["crash", "failure", "no bindings"],
)
def test_a_loader_says_once_that_it_stays_on_the_cpu(untried, in_child, monkeypatch, cache, fault, cause):
    in_child(fault) if fault else monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    with warnings.catch_warnings(record=True, action="always") as said:
        for decode in ("auto", "gpu"):
            loader = DATASET.to_torch(device="cuda", decode=decode, seed=0)
            assert plain(list(loader)) == EXPECTED
            assert "on the device" not in loader.explain()
    assert len(said) == 1
    assert re.search(f"decodes on the CPU.*{cause}", str(said[0].message))
    assert not untried.launches
    assert not list(cache.glob("kernels-v1/*.code"))


def test_ranks_that_wait_for_a_trial_share_its_failure(untried, monkeypatch):
    all_have_asked, trials = threading.Barrier(3), []

    def building(entry, lock=cuda_trial.building):
        all_have_asked.wait()
        return lock(entry)

    def fail(index):
        trials.append(index)
        time.sleep(0.05)  # The clock of files is coarse.
        raise RuntimeError("No luck")

    monkeypatch.setattr(cuda_trial, "building", building)
    monkeypatch.setattr(cuda_trial, "_tried_in_child", fail)
    with ThreadPoolExecutor(3) as ranks:
        failures = [ranks.submit(cuda_trial._tried_code, 0) for _ in range(3)]
    assert ([str(failure.exception()) for failure in failures], trials) == (["No luck"] * 3, [0])


@pytest.mark.parametrize(("fault", "cause"), [(spoil_a_pixel, "other pixels"), (reject_all, "outside the range")])
def test_kernels_that_disagree_fail_their_trial(untried, monkeypatch, tmp_path, fault, cause):
    monkeypatch.setattr(cuda_trial, "compiled", lambda architecture: Compiled(b"code", ""))
    untried.after_launch = fault
    with pytest.raises(SystemExit, match=cause):
        cuda_trial._try_here(0, tmp_path / "code")
    assert not (tmp_path / "code").exists()


@pytest.fixture
def folder(tmp_path):
    files = {f"a/{n}.jpg": file for n, file in enumerate(JPEGS)}
    files["b/progressive.jpg"] = encoded(picture(30, 30), progressive=True)
    files["b/cmyk.jpg"] = encoded(Image.fromarray(picture(30, 30)).convert("CMYK"))
    files["b/cut.jpg"] = JPEGS[0][:-300].rstrip(b"\xff") + b"\xff\xd9"
    return write_files(tmp_path / "photos", files)


def test_check_gpu_lists_what_the_kernels_leave_by_reason(folder):
    code, output = headrace_command("check-gpu", folder, "--emulate")
    assert code == 0, output
    assert "exactly the CPU's pixels for 6 photos (66.7%)" in output
    for reason, name in (("progressive", "progressive"), ("neither YCbCr", "cmyk"), ("damaged", "cut")):
        assert f"{folder}/b/{name}.jpg" in output.partition(f"1 left to the CPU: {reason}")[2].splitlines()[1]


def test_check_gpu_fails_if_there_was_nothing_to_compare(folder):
    code, output = headrace_command("check-gpu", folder / "b", "--emulate")
    assert (code, output.splitlines()[-1]) == (1, "The check FAILED.")


@pytest.mark.parametrize(
    ("fault", "line"),
    [(None, "The check passed."), (spoil_a_pixel, "WRONG: other pixels"), (reject_all, "WRONG: rejected by this GPU")],
)
def test_check_gpu_on_a_device_that_passes_the_trial(untried, monkeypatch, folder, cache, fault, line):
    def pass_the_trial(renderer):
        untried.after_launch = fault or untried.after_launch

    monkeypatch.setattr(cuda_trial, "compiled", lambda architecture: Compiled(b"code", ""))
    monkeypatch.setattr("headrace._cli.commands.check_gpu.require_agreement", pass_the_trial)
    lines = []
    assert check_gpu(str(folder), False, 5, lines.append) == (fault is None)
    assert line in "\n".join(lines)
    assert len(list(cache.glob("kernels-v1/*.code"))) == (fault is None)


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_check_gpu_without_one(folder):
    with pytest.raises(ValueError, match=r"sees no CUDA device\. With --emulate"):
        check_gpu(str(folder), False, None, print)
