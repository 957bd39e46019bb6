"""Kernels that have been tried on this GPU.

A faulty kernel can spoil a process's CUDA context for good, so a child process compiles them and compares their
pixels with the CPU's. Only code that has passed is stored in the cache folder, and loaded by a training process.
"""

import hashlib
import os
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

import torch

from headrace import __version__, _native
from headrace._core.extras import needing_extra
from headrace._core.failures import one_line
from headrace._frameworks.cuda_device import CudaDevice, Kernels, SideStream, loaded_kernels
from headrace._gpu.compiling import OPTIONS, checked, compiled
from headrace._gpu.renderer import Renderer
from headrace._storage.cache import building, cache_folder, written_whole

_PATIENCE_SECONDS = 180
_DIGEST_BYTES = 32


@cache
def trusted_kernels(index: int) -> Kernels | None:
    """None, after one warning, if they cannot be used on this GPU."""
    try:
        return loaded_kernels(index, _tried_code(index))
    except Exception as error:
        warnings.warn(
            f"Headrace decodes on the CPU, because it cannot use its kernels on cuda:{index}: "
            f"{one_line(error).rstrip('.')}. Batches are the same. `headrace check-gpu` tells more, and "
            'decode="cpu" silences this.',
            stacklevel=1,
        )
        return None


def _tried_code(index: int) -> bytes:
    entry, asked = _entry_for(index), time.time()
    failure = entry.with_suffix(".failure")
    with ExitStack() as stack:
        with suppress(OSError):  # Without a cache folder, each run has a trial of its own.
            stack.enter_context(building(entry))
        if code := _stored(entry):
            return code
        # Ranks that have waited for another's trial share its failure, or the last would wait for one trial each.
        if failure.exists() and failure.stat().st_mtime > asked:
            raise RuntimeError(failure.read_text())
        try:
            code = _tried_in_child(index)
        except RuntimeError as error:
            with suppress(OSError), written_whole(failure) as file:
                file.write(str(error).encode())
            raise
        _store(entry, code)
        return code


def _entry_for(index: int) -> Path:
    with needing_extra("cuda", "Decoding on the GPU"):
        from cuda.bindings import driver, nvrtc

    gpu = torch.cuda.get_device_name(index), torch.cuda.get_device_capability(index)
    versions = __version__, checked(driver.cuDriverGetVersion()), nvrtc.nvrtcVersion()[1:]
    text = repr((sorted(_native.KERNEL_SOURCES.items()), OPTIONS, gpu, versions, os.getuid()))
    return cache_folder() / "kernels-v1" / f"{hashlib.sha256(text.encode()).hexdigest()[:32]}.code"


def _stored(entry: Path) -> bytes | None:
    """It will be run, so it must be whole, and written by this user."""
    try:
        with entry.open("rb") as file:
            is_ours = os.fstat(file.fileno()).st_uid == os.getuid()
            digest, code = file.read(_DIGEST_BYTES), file.read()
    except OSError:
        return None
    return code if is_ours and hashlib.sha256(code).digest() == digest else None


def _store(entry: Path, code: bytes) -> None:
    with suppress(OSError), written_whole(entry) as file:
        os.fchmod(file.fileno(), 0o600)
        file.write(hashlib.sha256(code).digest() + code)


def _tried_in_child(index: int) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder) / "code"
        command = [sys.executable, "-P", "-m", __name__, str(index), str(result)]
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
        try:
            child = subprocess.run(
                command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PATIENCE_SECONDS
            )
        except subprocess.TimeoutExpired:
            raise RuntimeError(f"their trial did not end within {_PATIENCE_SECONDS} s") from None
        if child.returncode < 0:
            raise RuntimeError(f"their trial was ended by signal {-child.returncode}")
        if child.returncode:
            raise RuntimeError(child.stderr.decode(errors="replace").strip().rpartition("\n")[2])
        return result.read_bytes()


def untried_renderer(index: int) -> tuple[Renderer, bytes]:
    """For a process that may be spoilt. Also returns the compiled code."""
    major, minor = torch.cuda.get_device_capability(index)
    code = compiled(10 * major + minor).code
    side = SideStream(torch.device("cuda", index))
    return Renderer(CudaDevice(side, Kernels(index, code))), code


def remember_as_tried(index: int, code: bytes) -> None:
    entry = _entry_for(index)
    with suppress(OSError), building(entry):
        _store(entry, code)


def _try_here(index: int, result: Path) -> None:
    from headrace._gpu.trial import require_agreement

    try:
        renderer, code = untried_renderer(index)
        require_agreement(renderer)
    except Exception as error:
        sys.exit(one_line(error))
    result.write_bytes(code)


if __name__ == "__main__":
    _try_here(int(sys.argv[1]), Path(sys.argv[2]))
