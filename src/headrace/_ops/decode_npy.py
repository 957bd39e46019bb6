"""`DecodeNpy`."""

from typing import Any

import numpy as np

from headrace import _native
from headrace._core.blobs import Blobs
from headrace._core.columns import column_from
from headrace._core.errors import RowError, blaming_rows
from headrace._core.memory import Array, Memory
from headrace._core.schema import Feature, fits, is_numeric
from headrace._ops.inputs import as_blobs, require_bytes
from headrace._ops.npy import NPZ_SIGNATURE, Header, header_of
from headrace._ops.op import BuiltInOp, Chunk, Pending
from headrace._ops.pixels import Pixels
from headrace._ops.roles import Image, Mask
from headrace._storage.zip_directory import COLUMNS, OFFSET
from headrace._storage.zip_members import unzipped


class DecodeNpy(BuiltInOp):
    """Reads an array from the bytes that `np.save`, `np.savez` or `np.savez_compressed` wrote.

    Nothing is ever unpickled. A single integer becomes int64, which losses and embeddings take, unless `dtype` is
    given.

    Args:
        key: The array to take from an `.npz` file. It is needed only if a file holds several.
        dtype: The type to expect. An array of another type is an error, and is not converted. By default any numbers
            are taken.
        shape: The shape to expect, with None for a size that may vary. An array of another shape is an error. By
            default any shape is taken.

    Example:
        >>> np.savez("sample.npz", points=np.zeros((5, 3), np.float32), label=7)
        >>> files = hr.read_files({"points": "*.npz", "label": "*.npz"})
        >>> sample = files.transform("points", T.DecodeNpy("points")).transform("label", T.DecodeNpy("label"))[0]
        >>> sample["points"].shape, int(sample["label"])
        ((5, 3), 7)
    """

    _acts_on = (Image, Mask)

    def __init__(self, key: str | None = None, *, dtype: Any = None, shape: Any = None) -> None:
        if key is not None and not isinstance(key, str):
            raise TypeError(f"key must be the name of an array in an .npz file, not {key!r}. For a type, pass dtype=.")
        self._key = key
        self._expected = Feature(dtype, shape)
        if dtype is not None and not is_numeric(self._expected):
            raise TypeError(f"DecodeNpy needs a numeric dtype, not {dtype!r}.")

    def output(self, feature: Feature) -> Feature:
        require_bytes(self, feature)
        return self._expected

    def _run_column(self, column: Pending, feature: Feature, chunk: Chunk) -> Pending:
        memory = chunk.request.memory
        files = self._npy_files(as_blobs(column), memory)
        header = self._checked_header(0, files.view(0))
        if not header.is_fortran and _are_alike(files, header):
            values = Blobs(files.buffer, files.starts + header.size, files.lengths - header.size)
            if _is_like_a_photo(header):  # A crop or a resize then reads the files' own bytes, with no copy before it.
                sizes = np.tile(header.shape[:2], (len(files), 1))
                return Pixels.raw(values, sizes, header.shape[2:], np.uint8, memory)
            return self._widened(_stacked(values, header, memory.for_chance_shape(len(files))))
        arrays = []
        for row in range(len(files)):
            file = files.view(row)
            view = self._checked_header(row, file).view(file)
            # A copy, as the files' memory may be a cache's, and is not aligned.
            array = view.astype(view.dtype.newbyteorder("="), order="C")
            if not array.ndim:
                with blaming_rows([row]):
                    array = self._widened(array[None])[0]
            arrays.append(array)
        return column_from(arrays, memory)

    def _npy_files(self, files: Blobs, memory: Memory) -> Blobs:
        """Replaces each `.npz` file by the member that is wanted."""
        is_npz = _start_with(files, NPZ_SIGNATURE)
        if is_npz.all():
            return self._members(files, memory)
        if self._key is not None:
            raise RowError(is_npz.argmin(), f"the bytes are no .npz file, so they have no array {self._key!r}")
        if not is_npz.any():
            return files
        npz_rows, npy_rows = np.flatnonzero(is_npz), np.flatnonzero(~is_npz)
        with blaming_rows(npz_rows):
            members = self._members(files[npz_rows], memory)
        joined = Blobs.concatenate([members, files[npy_rows]], memory)
        return joined[np.concatenate([npz_rows, npy_rows]).argsort()]

    def _members(self, files: Blobs, memory: Memory) -> Blobs:
        table = _native.npz_members(files.arrays, self._key).reshape(-1, COLUMNS)
        offsets = table[:, OFFSET]
        return unzipped(Blobs(files.buffer, files.starts + offsets, files.lengths - offsets), table, memory)

    def _checked_header(self, row: int, file: Array) -> Header:
        try:
            header = header_of(file.data)
        except ValueError as error:
            raise RowError(row, str(error)) from None
        dtype, expected = header.dtype.newbyteorder("="), self._expected
        if dtype.kind not in "biufc":
            raise RowError(row, f"the array holds {dtype}, and only numbers and booleans are read")
        if len(file) != header.file_size:
            fault = "it is truncated" if len(file) < header.file_size else "it may hold several arrays"
            raise RowError(row, f"the file has {len(file):,} bytes and not {header.file_size:,}, so {fault}")
        if (expected.dtype is not None and expected.dtype != dtype) or not fits(header.shape, expected.shape):
            raise RowError(row, f"the array is {dtype} of shape {header.shape}, which does not fit {self}")
        return header

    def _widened(self, rows: Array) -> Array:
        """Rows that are single integers become int64."""
        if rows.ndim > 1 or rows.dtype.kind not in "iu" or self._expected.dtype is not None:
            return rows
        wide = rows.astype(np.int64, copy=False)
        if rows.dtype == np.uint64 and wide.min() < 0:
            raise RowError(wide.argmin(), "the integer does not fit int64. To keep its type, pass dtype='uint64'")
        return wide


def _heads(files: Blobs, size: int) -> Array:
    """The first bytes of each file, as a row. The files must be that long."""
    heads = Blobs(files.buffer, files.starts, np.full(len(files), size))
    return heads.copy_to(np.empty((len(files), size), np.uint8))


def _start_with(files: Blobs, signature: bytes) -> Array:
    if files.lengths.min() < len(signature):
        raise RowError(files.lengths.argmin(), "the bytes are too few for an .npy or .npz file")
    return _heads(files, len(signature)).view(f"S{len(signature)}")[:, 0] == signature


def _are_alike(files: Blobs, header: Header) -> bool:
    """Whether all files have the header of the first, and its size."""
    if (files.lengths != header.file_size).any():
        return False
    heads = _heads(files, header.size).tobytes()
    return heads == heads[: header.size] * len(files)


def _is_like_a_photo(header: Header) -> bool:
    if header.dtype != np.uint8 or header.shape[2:] != (3,):
        return False
    height, width, _ = header.shape
    return 0 < height * width <= _native.MAX_PIXELS


def _stacked(values: Blobs, header: Header, memory: Memory) -> Array:
    rows = values.copy_to(memory.column((len(values), *header.shape), header.dtype.newbyteorder("=")))
    return rows if header.dtype.isnative else rows.byteswap(inplace=True)
