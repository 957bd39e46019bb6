"""Copies a wheel, and adds the notices of the libraries that it holds to its folder `.dist-info/licenses`.

Run it with the Python that built the wheel, so that the notices are those of the versions that went in.
"""

import argparse
import importlib.metadata
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

# auditwheel renames libjpeg.so.8 to libjpeg-0123abcd.so.8.
_ADDED_HASH = re.compile(r"-[0-9a-f]{8}(?=\.so)")
# The license of libjpeg-turbo refers to README.ijg for a part of its terms.
_INSTALLED_NOTICES = {"LICENSE.md", "README.ijg", "RUNTIME.LIBRARY.EXCEPTION"}


class Library(NamedTuple):
    name: str
    notices: dict[str, bytes]
    """By the name of the file."""


def nanobind_and_its_hash_map() -> list[Library]:
    files = importlib.metadata.files("nanobind") or []
    licenses = {file.name: file.read_binary() for file in files if file.name == "LICENSE"}
    # The hash map comes without a license file. Its terms are the first comment of its header.
    (header,) = (file.read_binary() for file in files if file.name == "robin_map.h")
    comment = header[: header.index(b"*/")] + b"*/\n"
    if b"Permission is hereby granted" not in comment:
        sys.exit("nanobind's robin_map.h no longer starts with its license.")
    return [Library("nanobind", licenses), Library("robin-map", {"LICENSE": comment})]


def conda_libraries(toolchain: Path, linked_in: list[str], bundled: list[Path]) -> list[Library]:
    """`linked_in` names the packages that are part of the core itself. `bundled` are the shared libraries beside it."""
    records = [json.loads(path.read_text()) for path in toolchain.glob("conda-meta/*.json")]
    by_name = {record["name"]: record for record in records}
    owners = {file: record["name"] for record in records for file in record["files"]}

    names = set(linked_in)
    for path in bundled:
        original = "lib/" + _ADDED_HASH.sub("", path.name)
        if original not in owners:
            sys.exit(f"The wheel holds {path.name}, which is from no package in {toolchain}.")
        names.add(owners[original])

    libraries = []
    for name in sorted(names):
        record = by_name[name]
        paths = list(Path(record["extracted_package_dir"]).glob("info/licenses/*"))
        paths += [toolchain / file for file in record["files"] if Path(file).name in _INSTALLED_NOTICES]
        libraries.append(Library(name, {path.name: path.read_bytes() for path in paths}))
    return libraries


def write_notices(libraries: list[Library], folder: Path) -> None:
    for library in libraries:
        if not library.notices:
            sys.exit(f"Found no notice of {library.name}.")
        (folder / library.name).mkdir(parents=True)
        for name, text in library.notices.items():
            (folder / library.name / name).write_bytes(text)
    print("Added the notices of", ", ".join(library.name for library in libraries))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("destination", type=Path, help="the folder for the copy")
    parser.add_argument("--toolchain", type=Path, help="the conda environment that the libraries came from")
    parser.add_argument("--linked-in", nargs="*", default=[], help="its packages that were linked statically")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run([sys.executable, "-m", "wheel", "unpack", "--dest", scratch, arguments.wheel], check=True)
        (unpacked,) = Path(scratch).iterdir()
        (metadata,) = unpacked.glob("*.dist-info")
        bundled = list(unpacked.glob("*.libs/*"))

        libraries = nanobind_and_its_hash_map()
        if arguments.toolchain:
            libraries += conda_libraries(arguments.toolchain, arguments.linked_in, bundled)
        elif bundled:
            sys.exit("The wheel holds shared libraries. Name the environment that they came from with --toolchain.")
        write_notices(libraries, metadata / "licenses")

        arguments.destination.mkdir(parents=True, exist_ok=True)
        subprocess.run(
            [sys.executable, "-m", "wheel", "pack", "--dest-dir", arguments.destination, unpacked], check=True
        )


if __name__ == "__main__":
    main()
