"""The data sets that `deeplake_data/regenerate.py` wrote with Deep Lake itself."""

import json
import os
import struct
import tarfile
from pathlib import Path

ARCHIVES = Path(os.environ.get("HEADRACE_DEEPLAKE_DATA", Path(__file__).parent / "deeplake_data"))


def unpack_deeplake(major, folder, name=""):
    """All that this release wrote, or only the data set of this name."""
    with tarfile.open(ARCHIVES / f"deeplake{major}.tar.xz") as archive:
        for member in archive:
            if member.isfile() and member.name.startswith(f"./{name}/" if name else "./"):
                path = folder / member.name
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(archive.extractfile(member).read())
    return folder / name


def fixed_deeplake(folder):
    """The files of two rows for Deep Lake 3. Unlike those of its writer, they are the same every time."""
    tensor = {"htype": "generic", "dtype": "uint8", "sample_compression": None, "length": 2}
    return {
        f"{folder}/dataset_meta.json": b'{"tensors": ["x"]}',
        f"{folder}/x/tensor_meta.json": json.dumps(tensor | {"min_shape": [2], "max_shape": [2]}).encode(),
        f"{folder}/x/chunks_index/unsharded": b"\x053.9.1\x04" + struct.pack("<2I", 1, 1),
        f"{folder}/x/chunks/1": b"\x053.9.1" + struct.pack("<8I", 1, 2, 2, 1, 1, 2, 0, 1) + b"1234",
    }
