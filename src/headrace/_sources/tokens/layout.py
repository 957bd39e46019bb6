"""Where a file's tokens are, and of what type. Any bytes can pass for tokens, so whatever is in doubt is refused."""

import io
import math
import os
import re
import struct
from contextlib import suppress
from tokenize import TokenError
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from headrace._core.schema import as_dtype
from headrace._sources.tokens.megatron import megatron_index
from headrace._storage import urls
from headrace._storage.file import File
from headrace._storage.files import Files
from headrace._storage.finding import Storage

DType: TypeAlias = np.dtype[Any]

_HEAD_BYTES = 4096
_DEFAULT = np.dtype("<u2")
_NPY, _LITGPT = b"\x93NUMPY", b"LITPKDS"
_LITGPT_HEADER = struct.Struct("<7sQBQ")
# Megatron, fairseq and LitGPT share these codes. 6 and 7 are floats.
_CODES = {1: "<u1", 2: "<i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2", 9: "<u4", 10: "<u8"}
_LLMC_HEADER_BYTES = 1024
_LLMC_DTYPES = {(20240520, 1): "<u2", (20240801, 7): "<u4"}
# Three bytes or more, as two are just one token.
_OTHER_FORMATS = {
    rb"\x1f\x8b\x08|\x28\xb5\x2f\xfd|\xfd7zXZ\x00|BZh[1-9]1AY": "compressed. Inflate it first",
    rb"PK\x03\x04": "a zip archive, such as torch.save and np.savez write. Save the tokens with np.save",
    rb"\x80[\x04\x05]\x95.{4}\x00{4}|\x80\x02\x8a\x0a": "a pickle, which is never loaded. Save the tokens with np.save",
    rb"PAR1": "Parquet. Use read_parquet",
    rb"MMIDIDX\x00": "Megatron's index. Pass the .bin beside it",
    rb"version https://git-lfs": "a pointer of Git LFS. Run `git lfs pull`",
}
_FEWEST_JUDGED_BYTES = 64
# No vocabulary reaches 2**19, so this bounds the upper half of a 32-bit id.
_SMALL_HALF = 8
_FEWEST_JUDGED_PAIRS = 256
_CHUNK_NUMBER = re.compile(r"\d+(?=\.bin$)")
# A shorter run of one token may well be text.
_SHORTEST_PADDING = 16


class LooksWider(ValueError):
    """A file without a header seems to hold tokens of 32 bits or more."""


class Layout(NamedTuple):
    start: int
    dtype: DType
    rows: int
    row_tokens: int


def token_dtype(given: Any) -> DType:
    """Keeps the byte order, and takes any framework's dtypes."""
    dtype = given if isinstance(given, np.dtype) else as_dtype(given)
    if not isinstance(dtype, np.dtype) or dtype.kind not in "iu":
        raise ValueError(f"dtype must be an integer type, such as 'uint16' or 'uint32'; got {given!r}.")
    return dtype


def index_path(file: File) -> str | None:
    """Where Megatron would have put its index."""
    stem, suffix = os.path.splitext(file.name)
    return urls.inside(urls.folder_of(file.path), stem + ".idx") if suffix.lower() == ".bin" else None


def layouts_of(files: list[File], given: DType | None, storage: Storage) -> list[Layout]:
    heads, sizes = Files(files, 0, exact=True), np.minimum([file.size for file in files], _HEAD_BYTES)
    heads.start_downloads(np.arange(len(files)), np.zeros_like(sizes), sizes, None, False)
    indexes = [index_path(file) for file in files]
    storage.expect(filter(None, indexes))
    paths, layouts = {file.path for file in files}, []
    for number, (file, index) in enumerate(zip(files, indexes, strict=True)):
        head = heads.read_bytes(number, 0, sizes[number]).tobytes()
        layout = _layout(file, head, storage.optional(index) if index else None, given)
        if head.startswith(_LITGPT) and _next_chunk(file.path) not in paths:
            layout = _without_padding(file, layout)
        layouts.append(layout)
    return layouts


def _next_chunk(path: str) -> str | None:
    following, found = _CHUNK_NUMBER.subn(lambda number: str(int(number[0]) + 1).zfill(len(number[0])), path)
    return following if found else None


def _without_padding(file: File, layout: Layout) -> Layout:
    """LitGPT fills up its last chunk with the separator. One is kept, as it may be the end of the last document."""
    stored, count = Files([file], 0, exact=True), min(_SHORTEST_PADDING, layout.row_tokens)
    while count:
        size = count * layout.dtype.itemsize
        tail = stored.read_bytes(0, file.size - size, size).view(layout.dtype)
        if (differs := tail[::-1] != tail[-1]).any():
            run = int(differs.argmax())
            return layout if run < _SHORTEST_PADDING else layout._replace(row_tokens=layout.row_tokens - run + 1)
        if count == layout.row_tokens:
            break
        count = min(16 * count, layout.row_tokens)
    return layout._replace(row_tokens=0)


def _layout(file: File, head: bytes, index: File | None, given: DType | None) -> Layout:
    layout = _from_header(file, head, given) or (index and _from_index(file, index, given))
    if not layout:
        return _raw(file, head, given)
    if given is not None and given.name != layout.dtype.name:
        raise ValueError(f"{file} is stored as {layout.dtype.name}, but dtype is {given.name}. Leave dtype out.")
    tokens = layout.rows * layout.row_tokens
    if (size := layout.start + tokens * layout.dtype.itemsize) != file.size:
        raise ValueError(
            f"{file} should hold {tokens:,} tokens of {layout.dtype.name} in {size:,} bytes, but has {file.size:,}. "
            f"It is {'truncated' if file.size < size else 'longer than its header or index says'}."
        )
    return layout


def _from_header(file: File, head: bytes, given: DType | None) -> Layout | None:
    if head.startswith(_NPY):
        return _npy(file, head)
    if head.startswith(_LITGPT):
        _, version, code, count = _LITGPT_HEADER.unpack_from(head.ljust(_LITGPT_HEADER.size, b"\0"))
        return Layout(_LITGPT_HEADER.size, _coded(file, version, code), 1, count)
    magic, version, count = struct.unpack_from("<3I", head.ljust(12, b"\0"))
    # llm.c's magic numbers are dates, and its other files, such as weights and exams, have the same header.
    is_llmc = magic // 10_000 == 2024 and len(head) >= _LLMC_HEADER_BYTES and not any(head[256:_LLMC_HEADER_BYTES])
    if not is_llmc and (magic, version) not in _LLMC_DTYPES:
        return None
    # Forks keep the header and change the type.
    if given is not None and _LLMC_HEADER_BYTES + count * given.itemsize == file.size:
        return Layout(_LLMC_HEADER_BYTES, given, 1, count)
    if (magic, version) not in _LLMC_DTYPES:
        raise ValueError(f"{file} has a header of llm.c ({magic}, version {version}), but not that of a token file.")
    return Layout(_LLMC_HEADER_BYTES, np.dtype(_LLMC_DTYPES[magic, version]), 1, count)


def _npy(file: File, head: bytes) -> Layout:
    header, npy = io.BytesIO(head), np.lib.format
    try:
        read = npy.read_array_header_1_0 if npy.read_magic(header) == (1, 0) else npy.read_array_header_2_0
        shape, is_by_column, dtype = read(header)
    except (ValueError, TypeError, SyntaxError, TokenError) as error:
        raise ValueError(f"{file} has a damaged .npy header: {error}") from None
    if dtype.hasobject:
        raise ValueError(f"{file} holds pickled objects, which are never loaded. Save the tokens as one integer array.")
    if dtype.kind not in "iu":
        raise ValueError(f"{file} holds {dtype}, and tokens must be integers.")
    if len(shape) not in (1, 2) or min(shape) < 0:
        raise ValueError(f"{file} has the shape {shape}. Tokens must be flat, or a row for each sequence.")
    if is_by_column and math.prod(shape) > max(shape):
        raise ValueError(f"{file} is in Fortran order. Save np.ascontiguousarray(tokens) instead.")
    return Layout(header.tell(), dtype, math.prod(shape[:-1]), shape[-1])


def _coded(file: File, version: int, code: int) -> DType:
    if version != 1 or code not in _CODES:
        raise ValueError(f"{file} has version {version} and type code {code}. Only integers in version 1 are read.")
    return np.dtype(_CODES[code])


def _from_index(file: File, index_file: File, given: DType | None) -> Layout | None:
    index = megatron_index(index_file)
    if index is None:
        if given is None:
            unknown = f"so the type of {file.name} is unknown"
            raise ValueError(f"{index_file} is no index of Megatron's, {unknown}. Pass dtype=.")
        return None
    dtype = _coded(index_file, index.version, index.code)
    return Layout(0, dtype, 1, index.count_tokens(dtype.itemsize))


def _raw(file: File, head: bytes, given: DType | None) -> Layout:
    for signature, advice in _OTHER_FORMATS.items():
        if re.match(signature, head, re.DOTALL):
            raise ValueError(f"{file} is {advice}.")
    with suppress(struct.error):
        items, first_offset = struct.unpack_from("<2I", head)
        if file.name.startswith("chunk-") and first_offset == 4 * (items + 2):
            raise ValueError(f"{file} is a chunk of LitData. Pass its StreamingDataset to from_sequence.")
    if given is None and head:
        _require_default_to_fit(file, head)
    dtype = _DEFAULT if given is None else given
    if file.size % dtype.itemsize:
        raise ValueError(
            f"{file} has {file.size:,} bytes, which is no whole number of {dtype.name}. "
            f"It is truncated, or needs another dtype=."
        )
    return Layout(0, dtype, 1, file.size // dtype.itemsize)


def _require_default_to_fit(file: File, head: bytes) -> None:
    advice = "Say what it holds with dtype=, such as 'uint16' or 'uint32'."
    if not file.name.lower().endswith(".bin"):
        raise ValueError(f"{file} has no header, and is no .bin file. {advice}")
    if len(head) < _FEWEST_JUDGED_BYTES:
        return
    if re.fullmatch(rb"[ -~\t\r\n]*", head):
        raise ValueError(f"{file} looks like text. {advice}")
    halves = np.frombuffer(head, _DEFAULT, len(head) // 4 * 2).reshape(-1, 2)
    lower, upper = halves[(halves != 0xFFFF).all(axis=1)].max(axis=0, initial=0)  # Negative ids mark padding.
    if (upper < _SMALL_HALF <= lower) or (upper == 0 < lower) or (lower == 0 < upper):
        raise LooksWider(f"{file} looks like tokens of 32 bits or more, as every second uint16 is tiny. {advice}")
    if _looks_like_single_bytes(head):
        raise ValueError(
            f"{file} looks like tokens of one byte, as its even and odd bytes take the same few values. "
            "Say what it holds with dtype=, such as 'uint8' or 'uint16'."
        )


def _looks_like_single_bytes(head: bytes) -> bool:
    """The low bytes of uint16 ids take all values, or other ones than the high bytes do."""
    pairs = np.frombuffer(head, np.uint8, len(head) // 2 * 2).reshape(-1, 2)
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]  # Padding with 0 or 0xFFFF would look alike in both bytes.
    if len(pairs) < _FEWEST_JUDGED_PAIRS:
        return False
    even, odd = (np.bincount(column, minlength=256) / len(pairs) for column in pairs.T)
    share_in_common = np.minimum(even, odd).sum()
    share_of_commoner_half = np.sort((even + odd) / 2)[128:].sum()
    return bool(share_in_common > 0.6 and share_of_commoner_half > 0.9)
