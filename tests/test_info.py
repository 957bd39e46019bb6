"""`headrace info`: what it shows, what it keeps to itself, and that it works where other things are broken."""

import importlib.metadata
import platform
import re
import subprocess
import sys

import numpy as np
import pytest

import headrace as hr
from headrace import _native
from headrace._cli import app as _cli
from headrace._cli.commands import info as command

pytestmark = pytest.mark.usefixtures("cache")


@pytest.fixture
def info(capsys, monkeypatch, tmp_path):
    """Runs the command on a machine whose only programs are those that the test puts into `tmp_path`."""
    monkeypatch.setenv("PATH", str(tmp_path))

    def run():
        assert _cli._run(["info"]) == 0
        return capsys.readouterr().out

    return run


def value_of(name, output):
    (value,) = re.findall(rf"^  {name} +(.*)", output, re.MULTILINE)
    return value


def write_nvidia_smi(folder, script):
    program = folder / "nvidia-smi"
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)


def test_versions(info):
    output = info()
    assert output.startswith(f"Headrace {hr.__version__}\n")
    assert platform.python_version() in value_of("Python", output)
    assert value_of("numpy", output) == np.__version__
    for library in ("libjpeg-turbo", "libpng", "zlib"):
        assert re.match(r"\d+\.\d+", value_of(library, output))
    assert ("\n  ISA-L " in output) == _native.HAS_ISAL
    assert "Failed" not in output


def test_packages_are_those_of_users_that_are_installed(info, monkeypatch):
    requirements = ["numpy>=1.26", 'never-installed[a]>=1; extra == "b"']
    requirements += [f'pytest; extra == "{extra}"' for extra in ("test", "lint", "benchmark", "docs")]
    monkeypatch.setattr(importlib.metadata, "requires", lambda name: requirements)
    output = info()
    assert [name for name in ("numpy", "never-installed", "pytest") if f"\n  {name} " in output] == ["numpy"]


def test_kernels(info, kernels, request):
    expected = {"simd": "AVX2", "portable": "portable"}[request.node.callspec.params["kernels"]]
    assert value_of("Kernels", info()) == expected


def test_the_cache_is_shown_and_not_made(info, cache, monkeypatch):
    monkeypatch.setenv("HEADRACE_CACHE_LIMIT", "3GB")
    output = info()
    assert value_of("Folder", output).endswith(f"{cache.parent.name}/cache")
    assert value_of("Limit", output).startswith("3 GB")
    assert not cache.exists()


def test_gpus(info, tmp_path):
    assert "None found" in info()
    write_nvidia_smi(tmp_path, "echo '0, A, 10 MiB, 9.0, 580.1'; echo '1, B, 20 MiB, 8.6, 580.1'")
    assert value_of("GPU 1", info()) == "B, 20 MiB, compute capability 8.6, driver 580.1"


def test_a_failing_driver_is_quoted(info, tmp_path):
    write_nvidia_smi(tmp_path, "echo 'Driver/library version mismatch'; exit 18")
    assert value_of("Failed", info()) == "Driver/library version mismatch"


def test_a_hanging_driver_is_given_up(info, tmp_path, monkeypatch):
    def hanging(arguments, timeout, **options):
        raise subprocess.TimeoutExpired(arguments, timeout)

    write_nvidia_smi(tmp_path, "")
    monkeypatch.setattr(command.subprocess, "run", hanging)
    assert "timed out" in value_of("Failed", info())


def test_a_core_that_cannot_be_loaded_hides_nothing_else(info, monkeypatch):
    monkeypatch.delattr(hr, "_native")
    monkeypatch.setitem(sys.modules, "headrace._native", None)
    output = info()
    assert "headrace._native" in value_of("Failed", output)
    assert value_of("numpy", output) == np.__version__


def test_no_secrets(info, monkeypatch, tmp_path):
    for name in ("AWS_SECRET_ACCESS_KEY", "HF_TOKEN", "HEADRACE_TOKEN_OF_A_USER"):
        monkeypatch.setenv(name, "hidden")
    monkeypatch.setenv("HF_ENDPOINT", "http://hidden:hidden@127.0.0.1")
    monkeypatch.setenv("HEADRACE_CACHE", "s3://hidden:hidden@bucket/cache?signature=hidden")
    monkeypatch.setattr(platform, "node", lambda: "hidden")
    assert "hidden" not in info()


def test_the_home_folder_is_not_named(info, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "someone"))
    monkeypatch.setenv("HEADRACE_CACHE", str(tmp_path / "someone/cache"))
    output = info()
    assert value_of("Folder", output) == "~/cache"
    assert "someone" not in output
