"""NVRTC needs no GPU."""

import re

import pytest

from headrace import _native
from headrace._gpu import compiling

pytest.importorskip("cuda.bindings")
TURING, HOPPER = 75, 90


@pytest.mark.parametrize("architecture", [TURING, HOPPER, max(compiling.architectures())])
def test_the_kernels_compile_without_warnings_and_keep_their_values_in_registers(architecture):
    code, log = compiling.compiled(architecture, "--ptxas-options=--verbose")
    assert code.startswith(b"\x7fELF")
    assert "warning" not in log
    reports = re.findall(
        r"properties for (\w+)\n.*?(\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes", log
    )
    assert {name: sizes for name, *sizes in reports} == {name: ["0"] * 3 for name in _native.KERNEL_THREADS}


def test_a_gpu_newer_than_nvrtc_gets_ptx_that_fuses_no_multiply_with_an_add():
    code = compiling.compiled(990).code.decode()
    assert list(b" ") == [32]  # An empty log has one byte, and Python shares such objects.
    assert all(f".entry {name}(" in code for name in _native.KERNEL_THREADS)
    arithmetic = set(re.findall(r"\b((?:add|sub|mul|div|rcp|fma|mad)\.[\w.]*f(?:32|64))\b", code))
    # Without `.rn`, the driver's compiler would be free to fuse them.
    assert {"add.rn.f32", "mul.rn.f64"} <= arithmetic
    assert all(".rn." in name and not name.startswith(("fma", "mad")) and "ftz" not in name for name in arithmetic)


def test_a_failure_gives_the_compilers_words(monkeypatch):
    monkeypatch.setattr(_native, "KERNEL_SOURCES", {"kernels.h": "no kernel at all"})
    with pytest.raises(RuntimeError, match=r"could not compile the kernels for sm_90: kernels.h\(1\): error"):
        compiling.compiled(90)
