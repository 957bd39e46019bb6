"""Runs the examples of a release against the Headrace that is installed, to show that its users' programs still work.

Usage: python scripts/released_examples.py [--release COMMIT] [WORD ...]   where words choose checks by their names.

It runs the Python in that release's README and docs, the `headrace` commands that they show, and its `examples/`, all
on tiny stand-ins for their data. It needs the environment of `scripts/test`, and exits with 1 if a check fails.
"""

import argparse
import gzip
import io
import os
import re
import shlex
import socket
import struct
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

LATEST_RELEASE = "415e985"
REPOSITORY = Path(__file__).parents[1]
SECONDS_FOR_A_CHECK = 600

# The arguments of each program in examples/. They run in this order, since the first writes what the next ones read.
PROGRAMS = {
    "write_fashion_mnist.py": ". --source idx",
    "digits.py": "",
    "fashion_mnist.py": ". --epochs 1",
    "hugging_face.py": ".",
    "jax_sharded.py": ".",
    "keras_any_backend.py": ".",
    "keras_torch_module.py": ".",
    "lightning_module.py": ".",
    "torch_ddp.py": ". 1",
    "deblur.py": "gopro --size 32 --epochs 1 --cache frames --preview deblur.png",
    "imagenet.py": "photos --size 32 --batch 4 --epochs 1 --preview imagenet.png",
    "protonet.py": "omniglot --size 16 --width 8 --epochs 1 --episodes 2",
    "segmentation.py": "VOC --size 32 --epochs 1 --preview segmentation.png",
}
KERAS_BACKENDS = {"keras_any_backend.py": "jax", "keras_torch_module.py": "torch"}
WITHOUT_NETWORK = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "GLOO_SOCKET_IFNAME": socket.if_indextoname(1),
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "NO_ALBUMENTATIONS_UPDATE": "1",
    "NO_GCE_CHECK": "true",
    "RAY_USAGE_STATS_ENABLED": "0",
    "TFDS_DISABLE_GCS": "1",
}


class Check(NamedTuple):
    name: str
    arguments: list[str]
    """Those of Python."""
    keras_backend: str = "torch"


def extract(commit: str, folder: Path) -> None:
    """Leaves out the release's library, so that nothing can import it."""
    archive = folder / "release.tar"
    parts = ["README.md", "docs", "examples", "tests"]
    subprocess.run(["git", "archive", f"--output={archive}", commit, *parts], cwd=REPOSITORY, check=True)
    subprocess.run(["tar", "-xf", archive], cwd=folder, check=True)


def check_of_pages(release: Path) -> Check:
    """The release's own test knows which files its pages name. Its conftest.py imports private modules."""
    test = f"{release}/tests/test_docs.py::test_examples_run"
    return Check("the Python of README.md and docs/", ["-m", "pytest", "--quiet", "--noconftest", test])


def checks_of_programs(release: Path) -> list[Check]:
    present = {path.name for path in (release / "examples").glob("*.py")}
    if unknown := present - PROGRAMS.keys():
        sys.exit(f"Add the arguments of {', '.join(sorted(unknown))} to PROGRAMS, and their data to write_data.")
    checks = []
    for name, typed in PROGRAMS.items():
        arguments = [str(release / "examples" / name), *typed.split()]
        if name == "torch_ddp.py":
            address = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
            arguments = ["-m", "torch.distributed.run", "--nproc-per-node=2", *address, *arguments]
        if name in present:
            checks.append(Check(f"examples/{name}", arguments, KERAS_BACKENDS.get(name, "torch")))
    return checks


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def checks_of_commands(release: Path) -> list[Check]:
    pages = [release / "README.md", *sorted((release / "docs").glob("*.md"))]
    text = "\n".join(page.read_text() for page in pages)
    blocks = re.findall(r"^```(?:sh|bash)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    checks = []
    for line in re.findall(r"^headrace .*", "".join(blocks), re.MULTILINE):
        arguments = shlex.split(line, comments=True)
        if "://" in line:
            print(f"skipped  {line}   (it needs a store)")
            continue
        if arguments[1] == "bench":
            arguments += ["--rounds=1", "--seconds=0.1"]
        checks.append(Check(line, ["-m", *arguments]))
    return checks


def noise(file_format: str, shape: tuple[int, ...] = (48, 64, 3), limit: int = 256) -> bytes:
    pixels = np.random.default_rng(0).integers(0, limit, shape, np.uint8)
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, file_format)
    return file.getvalue()


def idx_file(values: np.ndarray) -> bytes:
    header = struct.pack(f">HBB{values.ndim}I", 0, 8, values.ndim, *values.shape)
    return gzip.compress(header + values.astype(np.uint8).tobytes())


def write_data(release: Path, folder: Path) -> None:
    files = {}
    for prefix in ("train", "t10k"):
        files[f"idx/{prefix}-images-idx3-ubyte.gz"] = idx_file(np.arange(512 * 784).reshape(512, 28, 28))
        files[f"idx/{prefix}-labels-idx1-ubyte.gz"] = idx_file(np.arange(512) % 10)
    for number in range(10):
        for kind in ("blur", "sharp"):
            files[f"gopro/a/{kind}/{number}.png"] = noise("PNG")
        files[f"VOC/JPEGImages/{number}.jpg"] = noise("JPEG")
        files[f"VOC/SegmentationClass/{number}.png"] = noise("PNG", (48, 64), limit=21)
    for split in ("train", "val"):
        files[f"VOC/ImageSets/Segmentation/{split}.txt"] = "\n".join(map(str, range(10))).encode()
        for number in range(32):
            files[f"photos/{split}/cat/{number}.jpg"] = noise("JPEG")
            files[f"photos/{split}/dog/{number}.jpg"] = noise("JPEG")
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)

    sys.path.insert(0, str(release / "tests"))
    from meta_dataset_files import write_meta_dataset

    write_meta_dataset(folder / "omniglot", [10] * 10, (5, 0, 5), image=lambda label, number: noise("PNG"))


def passes(check: Check, folder: Path) -> bool:
    settings = {"HEADRACE_CACHE": str(folder / "cache"), "KERAS_BACKEND": check.keras_backend, "OMP_NUM_THREADS": "1"}
    result = subprocess.run(
        [sys.executable, *check.arguments],
        cwd=folder,
        env={**os.environ, **WITHOUT_NETWORK, **settings},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=SECONDS_FOR_A_CHECK,
    )
    if result.returncode:
        print(f"FAILED   {check.name}\n{result.stdout}", flush=True)
    else:
        print(f"passed   {check.name}", flush=True)
    return result.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="*", help="runs only the checks that have one of these in their names")
    parser.add_argument("--release", default=LATEST_RELEASE, help="a commit or a tag; default: %(default)s")
    given = parser.parse_args()

    with tempfile.TemporaryDirectory() as temporary:
        release, data = Path(temporary, "release"), Path(temporary, "data")
        release.mkdir()
        extract(given.release, release)
        checks = [check_of_pages(release), *checks_of_programs(release), *checks_of_commands(release)]
        if given.words:
            checks = [check for check in checks if any(word in check.name for word in given.words)]
        if not checks:
            sys.exit(f"No check has {' or '.join(given.words)} in its name.")
        write_data(release, data)
        failures = [check for check in checks if not passes(check, data)]
    if failures:
        sys.exit(f"{len(failures)} of {len(checks)} checks failed.")


if __name__ == "__main__":
    main()
