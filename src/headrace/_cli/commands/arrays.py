"""Looks into `.npy` and `.npz` files."""

import io
import zipfile

import numpy as np

import headrace.transforms as T
from headrace._ops.npy import NPY_SIGNATURE, NPZ_SIGNATURE
from headrace._order.request import request_for
from headrace._sources.tfrecord.coded import by_op


def array_sizes(file: bytes) -> dict[str, int] | None:
    """The bytes of each array in an `.npz` file. Empty for an `.npy` file, and None for any other."""
    if file.startswith(NPY_SIGNATURE):
        return {}
    if not file.startswith(NPZ_SIGNATURE):
        return None
    try:
        members = zipfile.ZipFile(io.BytesIO(file)).infolist()
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        return None
    if not all(member.filename.endswith(".npy") for member in members):
        return None
    return {member.filename.removesuffix(".npy"): member.file_size for member in members}


def decode_all_arrays(file: bytes) -> None:
    """Raises RowError if one cannot be read."""
    for key in array_sizes(file) or [None]:
        by_op(T.DecodeNpy(key), request_for(np.arange(1)), [file])
