"""Compiles the kernels with NVRTC, which needs neither a GPU nor nvcc."""

from typing import Any, NamedTuple

from headrace import _native

# Fusing a multiply with an add would round floats differently from the CPU.
OPTIONS = ("--std=c++17", "--fmad=false", "--device-as-default-execution-space")


class Compiled(NamedTuple):
    code: bytes
    log: str


def checked(result: tuple[Any, ...]) -> Any:
    """Calls of `cuda-bindings` return a status, and then their result, if they have one."""
    status, *values = result
    if status:
        raise RuntimeError(f"CUDA answered {status.name}")
    return values[0] if values else None


def architectures() -> list[int]:
    """The compute capabilities that this NVRTC knows, as in 90 for 9.0."""
    from cuda.bindings import nvrtc

    return list(checked(nvrtc.nvrtcGetSupportedArchs()))


def compiled(architecture: int, *options: str) -> Compiled:
    """For a GPU that is newer than NVRTC, the code is PTX, which the driver compiles further."""
    from cuda.bindings import nvrtc

    newest = max(architectures())
    is_ptx = architecture > newest
    target = f"compute_{newest}" if is_ptx else f"sm_{architecture}"
    flags = [flag.encode() for flag in (f"--gpu-architecture={target}", *OPTIONS, *options)]
    names = [name.encode() for name in _native.KERNEL_SOURCES]
    texts = [text.encode() for text in _native.KERNEL_SOURCES.values()]
    program = checked(nvrtc.nvrtcCreateProgram(b'#include "kernels.h"', b"headrace.cu", len(names), texts, names))

    def output(size_of: Any, fill: Any) -> bytes:
        buffer = bytearray(checked(size_of(program)))
        checked(fill(program, buffer))
        return bytes(buffer)

    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
        log = output(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog).decode(errors="replace").strip("\0 \n")
        if status:
            raise RuntimeError(f"NVRTC could not compile the kernels for {target}: {log or status.name}")
        if is_ptx:
            return Compiled(output(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX), log)
        return Compiled(output(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN), log)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
