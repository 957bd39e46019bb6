"""`headrace info`: what a bug report needs to know about this installation and this machine.

People run it when something is broken, so a part that fails says why, and the other parts are still shown.
People also paste it in public, so it shows only the variables listed here, no host name, and `~` for the home folder.
"""

import importlib.metadata
import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Iterator
from pathlib import Path

from headrace import __version__
from headrace._core.failures import one_line
from headrace._core.redacting import redacted

_NAME_WIDTH = 20
_GPU_PATIENCE_SECONDS = 20
_VARIABLES = (
    "HEADRACE_CACHE",
    "HEADRACE_CACHE_LIMIT",
    "HEADRACE_CACHE_SHARED",
    "HEADRACE_PICKLE_SECRETS",
    "HEADRACE_STORE_PATIENCE",
    "HEADRACE_TRACEBACK",
    "CUDA_VISIBLE_DEVICES",
    "KERAS_BACKEND",
    "OMP_NUM_THREADS",
)
# Beside the packages that Headrace and its extras require, these often bear on a fault.
_OTHER_PACKAGES = (
    "accelerate",
    "albumentations",
    "datasets",
    "jaxlib",
    "lightning",
    "nvidia-cuda-nvrtc",
    "nvidia-cuda-nvrtc-cu12",
    "tensorflow-cpu",
    "timm",
    "torchvision",
    "transformers",
)
_DEVELOPERS_EXTRA = re.compile(r"""extra\s*==\s*["'](test|lint|benchmark|docs)["']""")


def describe() -> Iterator[str]:
    parts: dict[str, Callable[[], Iterator[str]]] = {
        "System": _system,
        "Core": _core,
        "GPU": _gpus,
        "Cache": _cache,
        "Packages": _packages,
        "Variables": _variables,
    }
    yield f"Headrace {__version__}"
    for title, part in parts.items():
        yield f"\n{title}"
        for line in _lines_of(part):
            yield f"  {_without_home(redacted(line))}"


def _lines_of(part: Callable[[], Iterator[str]]) -> Iterator[str]:
    try:
        yield from part()
    except Exception as error:
        yield _row("Failed", one_line(error))


def _row(name: str, value: object) -> str:
    return f"{name:<{_NAME_WIDTH - 1}} {value}"


def _without_home(text: str) -> str:
    """The home folder usually bears the user's name."""
    home = os.path.expanduser("~").rstrip("/")
    if not home:
        return text
    return re.sub(rf"(?<![\w/.-]){re.escape(home)}(?![\w.-])", "~", text)


def _system() -> Iterator[str]:
    yield _row("Python", _python())
    yield _row("Platform", platform.platform())
    yield _row("Processor", _processor())

    from headrace._core.machine import available_cpus, memory_state
    from headrace._storage.bounded import size_text

    yield _row("CPUs", f"{available_cpus()} of {os.cpu_count()} for this process")
    free, total = memory_state()
    yield _row("Memory", f"{size_text(free)} free of {size_text(total)}")


def _python() -> str:
    facts = [f"{platform.python_implementation()} {platform.python_version()}"]
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        facts.append("free-threaded")
    if Path(sys.base_prefix, "conda-meta").is_dir():
        facts.append("from conda")
    if sys.prefix != sys.base_prefix:
        facts.append("in a virtual environment")
    return ", ".join(facts)


def _processor() -> str:
    """Only Linux on x86 names the model."""
    description = Path("/proc/cpuinfo")
    text = description.read_text() if description.exists() else ""
    model = re.search(r"^model name\s*:\s*(.+)", text, re.MULTILINE)
    return model[1] if model else platform.machine()


def _core() -> Iterator[str]:
    from headrace import _native

    yield _row("Module", Path(_native.__file__).name)
    yield _row("Compiler", _native.COMPILER)
    yield _row("Kernels", "AVX2" if _native.use_simd() else "portable")
    yield _row("PNGs inflated by", "ISA-L" if _native.HAS_ISAL else "zlib")
    for name, version in _native.LIBRARIES.items():
        yield _row(name, version)


def _gpus() -> Iterator[str]:
    """Asks the driver's own program, which starts no CUDA context, and can be given up on if the driver hangs."""
    program = shutil.which("nvidia-smi")
    if program is None:
        yield "None found: nvidia-smi is not on the PATH"
        return
    command = [program, "--query-gpu=index,name,memory.total,compute_cap,driver_version", "--format=csv,noheader"]
    answer = subprocess.run(command, capture_output=True, text=True, timeout=_GPU_PATIENCE_SECONDS)
    if answer.returncode:
        cause = (answer.stdout + answer.stderr).strip().partition("\n")[0]
        yield _row("Failed", cause or f"nvidia-smi exited with {answer.returncode}")
        return
    for line in answer.stdout.splitlines():
        index, name, memory, capability, driver = line.split(", ")
        yield _row(f"GPU {index}", f"{name}, {memory}, compute capability {capability}, driver {driver}")


def _cache() -> Iterator[str]:
    from headrace._cli.commands import cache

    yield from cache.describe()


def _packages() -> Iterator[str]:
    """Reads their metadata, since importing a framework takes seconds, and may be what fails."""
    names = set(_OTHER_PACKAGES)
    for requirement in importlib.metadata.requires("headrace") or ():
        if not _DEVELOPERS_EXTRA.search(requirement):
            names.add(re.split(r"[^\w.-]", requirement, maxsplit=1)[0])
    for name in sorted(names, key=str.lower):
        try:
            yield _row(name, importlib.metadata.version(name))
        except importlib.metadata.PackageNotFoundError:
            continue


def _variables() -> Iterator[str]:
    settings = [f"{name}={os.environ[name]}" for name in _VARIABLES if name in os.environ]
    yield from settings or ["None of those that Headrace shows is set"]
