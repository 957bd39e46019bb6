"""Which members of a tar make up each sample, and where they are."""

import io
import tarfile
from array import array
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any, BinaryIO, NamedTuple, TypeAlias

import numpy as np

from headrace import _native
from headrace._core.errors import Origin, RowError
from headrace._sources.indexing import Indexer, Shard
from headrace._sources.inflating import inflated_copy
from headrace._sources.other_formats import other_format
from headrace._sources.sidecar import ShardIndex
from headrace._sources.tar.names import split_name
from headrace._storage.compression import DamagedStream, looks_compressed
from headrace._storage.file import File
from headrace._storage.files import Files
from headrace._storage.sequential import opened
from headrace._storage.whole_files import MAX_FILE_BYTES

BLOCK = tarfile.BLOCKSIZE
UNKNOWN_CHECKSUM = 0
_MAX_NAME_BYTES = _REPORTED_BYTES = 2**20
_MAX_PADDING_BYTES = 64 * 2**20
_TELLING_KEYWORDS = ("path", "size", "hdrcharset", "GNU.sparse.map", "GNU.sparse.size", "GNU.sparse.major")
_ARRAYS = {"fields": "<u4", "offsets": "<i8", "sizes": "<u4", "checksums": "<u4", "firsts": "<u4", "key_ends": "<i8"}


class Member(NamedTuple):
    key: str
    field: str
    offset: int
    size: int
    checksum: int
    """Of the header block before it, to notice an index that is out of date."""


Members: TypeAlias = Iterator[tuple[Member, Callable[[], bytes]]]


def is_header(head: bytes) -> bool:
    try:
        tarfile.TarInfo.frombuf(head[:BLOCK], "utf-8", "surrogateescape")
    except tarfile.HeaderError:
        return False
    return True


def is_compressed(head: bytes) -> bool:
    return not is_header(head) and looks_compressed(head)


def refuse_other_format(file: File, head: bytes) -> None:
    is_possible = is_header(head) or looks_compressed(head) or not head.strip(b"\0")
    if not is_possible and (advice := other_format(file, head)):
        raise failure(file, 0, 0, "it starts with no header", advice)


class _CheckedInfo(tarfile.TarInfo):
    """tarfile takes a damaged or cut header for the end of the archive, and reads a name of any length."""

    checksum = UNKNOWN_CHECKSUM

    @classmethod
    def frombuf(cls, buf: Any, encoding: str, errors: str) -> Any:
        return cls._parsed(super().frombuf, buf, encoding, errors)

    @classmethod
    def _frombuf(cls, buf: Any, *arguments: Any, **options: Any) -> Any:  # Later releases call this instead.
        return cls._parsed(super()._frombuf, buf, *arguments, **options)  # type: ignore[misc]

    @staticmethod
    def _parsed(parse: Callable[..., Any], block: bytes, *arguments: Any, **options: Any) -> Any:
        try:
            info = parse(block, *arguments, **options)
        except tarfile.HeaderError as error:
            if not block.strip(b"\0"):
                raise
            raise ValueError(
                "the file ends inside a header" if len(block) < BLOCK else f"a header is wrong ({error})"
            ) from None
        _require_possible_size(info)
        info.checksum = _native.masked_crc32c(bytes(block))
        return info


def _require_possible_size(info: tarfile.TarInfo) -> None:
    if info.size < 0 or info.size > (MAX_FILE_BYTES if info.isreg() else _MAX_NAME_BYTES):
        raise ValueError(f"the member {info.name!r} claims {info.size:,} bytes, and the limit is 2 GiB")


class Walk:
    """One pass over the members of a tar. Tars that were joined with `cat` are read to the end."""

    def __init__(self, file: File, at_last_dot: bool = False) -> None:
        self._file, self._at_last_dot = file, at_last_dot
        self.samples = 0
        self.end = 0
        """Of the latest member."""
        self._start = 0
        """Of the next member's first header, which may be a global one. Only zeros lie between `end` and this."""

    @property
    def is_closed(self) -> bool:
        """Whether zeros followed the last member. Without them, the tar may have been cut between two members."""
        return self._start > self.end

    def streamed(self, pieces: Iterator[bytes], is_packed: bool) -> Members:
        if first := next(filter(None, pieces), None):
            content: Any = _Joined(chain([first], pieces))
            yield from self.members(content, seeks=False, limits_padding=is_packed)

    def members(self, content: BinaryIO, seeks: bool, limits_padding: bool = False) -> Members:
        """Each with a call that reads it."""
        key, offset, walk = None, 0, self

        class Info(_CheckedInfo):
            @classmethod
            def fromtarfile(cls, tar: Any) -> Any:
                walk._start = tar.offset
                if limits_padding and tar.offset - walk.end > _MAX_PADDING_BYTES:
                    raise ValueError(f"zeros go on past the limit of {_MAX_PADDING_BYTES >> 20} MiB")
                return super().fromtarfile(tar)

        try:
            mode: Any = "r:" if seeks else "r|"
            with tarfile.open(fileobj=content, mode=mode, tarinfo=Info, ignore_zeros=True, encoding="utf-8") as tar:
                while info := tar.next():
                    _forget_the_past(tar)
                    offset = info.offset
                    self._require_readable(info)
                    self.end = tar.offset
                    if info.isreg() and (parts := split_name(info.name, self._at_last_dot)):
                        self.samples += parts[0] != key
                        key = parts[0]
                        checksum = info.checksum  # type: ignore[attr-defined]
                        yield Member(*parts, info.offset_data, info.size, checksum), partial(_read, tar, info)
        except (tarfile.TarError, ValueError, IndexError, OverflowError, RecursionError) as error:
            if isinstance(error, DamagedStream) or hasattr(error, "record"):
                raise
            advice = None if self.end else other_format(self._file, b"")
            raise failure(self._file, max(self.samples - 1, 0), offset, error, advice) from None

    def _require_readable(self, info: tarfile.TarInfo) -> None:
        _require_possible_size(info)  # An extended header may have replaced it.
        # Between joined tars there are two blocks of zeros, or as many more as fill a record.
        gap = self._start - self.end
        if gap and (gap < 2 * BLOCK or (gap > 2 * BLOCK and self._start % tarfile.RECORDSIZE)):
            raise ValueError(f"{gap:,} bytes of zeros stand where members should")
        if (info.islnk() or info.issym()) and split_name(info.name):
            cause = f"{info.name!r} is a link. Write the tar with --dereference --hard-dereference"
            raise RowError(0, cause).naming([Origin("read_tar", self.samples, str(self._file), info.offset)])
        if info.issparse():
            raise ValueError(f"the member {info.name!r} is sparse. Write the tar without --sparse")


def _forget_the_past(tar: Any) -> None:
    """tarfile keeps every member, and goes through all keywords of a global header again for each."""
    tar.members.clear()
    if tar.pax_headers:
        tar.pax_headers = {word: tar.pax_headers[word] for word in _TELLING_KEYWORDS if word in tar.pax_headers}


def _read(tar: tarfile.TarFile, info: tarfile.TarInfo) -> bytes:
    content = tar.extractfile(info)
    assert content
    return content.read()


def failure(file: File, sample: int, offset: int, cause: object, advice: str | None = None) -> Exception:
    """`advice` names the format that the file has instead."""
    if advice:
        text = f"the file cannot be read as a tar. {advice}"
    else:
        text = f"{cause}, so the file is truncated, damaged or not a tar"
    return RowError(0, text).naming([Origin("read_tar", sample, str(file), offset)])


def unclosed(file: File, sample: int, offset: int) -> Exception:
    cause = (
        "the file ends without the zeros that close a tar, so it was probably truncated between two members. "
        "If it is whole, pass allow_unclosed=True"
    )
    return RowError(0, cause).naming([Origin("read_tar", sample, str(file), offset)])


def is_closed(shard: Shard) -> bool:
    """An index of DALI's, or one that an earlier Headrace stored, does not say. Then what follows its members does."""
    facts, arrays = shard.index
    if isinstance(facts.get("closed"), bool):
        return facts["closed"]
    last_byte = int((arrays["offsets"] + arrays["sizes"]).max(initial=0))
    end = -(-last_byte // BLOCK) * BLOCK
    rest = facts["size"] - end
    if rest < BLOCK:
        return False
    # Looking would cost a request for each shard, or inflating it, so the room that writers leave is proof enough.
    fills_a_record = facts["size"] % tarfile.RECORDSIZE == 0 and 0 <= rest - 2 * BLOCK < tarfile.RECORDSIZE
    if not shard.plain.is_in_place and (rest == 2 * BLOCK or fills_a_record):
        return True
    last_block = Files([shard.plain], 0, exact=True).read_bytes(0, facts["size"] - BLOCK, BLOCK)
    return not last_block.any()


def index_of(members: Iterable[Member], file: File, size: int, compressed: bool) -> ShardIndex:
    fields: dict[str, int] = {}
    columns = {name: array("q") for name in _ARRAYS}
    keys, key, seen = bytearray(), None, set[str]()
    for member in members:
        if member.key != key:
            key, seen = member.key, set()
            keys += key.encode(errors="surrogateescape")
            columns["firsts"].append(len(columns["offsets"]))
            columns["key_ends"].append(len(keys))
        if member.field in seen:
            raise repeated(file, len(columns["firsts"]) - 1, member)
        seen.add(member.field)
        values = fields.setdefault(member.field, len(fields)), member.offset, member.size, member.checksum
        for name, value in zip(columns, values, strict=False):
            columns[name].append(value)
    arrays = {name: np.array(values, _ARRAYS[name]) for name, values in columns.items()}
    return ShardIndex(
        {"size": size, "compressed": compressed, "fields": list(fields)},
        {**arrays, "keys": np.frombuffer(keys, np.uint8)},
    )


def repeated(file: File, sample: int, member: Member) -> Exception:
    cause = f"the sample {member.key!r} has two members that end in .{member.field}"
    return RowError(0, cause).naming([Origin("read_tar", sample, str(file), member.offset)])


class TarIndexer(Indexer):
    def __init__(self, at_last_dot: bool = False) -> None:
        self._at_last_dot = at_last_dot
        self.format = "tar-dotted" if at_last_dot else "tar"  # The samples differ, so the indexes must not be mixed.

    def scan(self, file: File, advance: Callable[[int], None], readers: int) -> ShardIndex:
        with opened(file, readers) as content:
            refuse_other_format(file, first_block := content.read(BLOCK))
            if not is_compressed(first_block):
                return self._scanned(content, file, file.size, advance, False)
        head = bytearray()

        def require_tar(piece: bytes) -> None:
            """So that rubbish is not inflated to its end."""
            head.extend(piece[: 2**16 + 1 - len(head)])
            is_empty_tar = len(head) <= 2**16 and not head.strip(b"\0")
            if len(head) >= BLOCK and not is_empty_tar and not is_header(bytes(head[:BLOCK])):
                raise failure(file, 0, 0, "it starts with no header", other_format(file, bytes(head[:BLOCK])))

        def check(pieces: Iterator[bytes]) -> None:
            for _ in Walk(file).streamed(pieces, is_packed=True):
                pass

        try:
            plain = inflated_copy(file, advance, require_tar, check)
        except DamagedStream as error:
            raise failure(file, 0, 0, error) from None
        with opened(plain) as content:
            return self._scanned(content, file, plain.size, lambda _: advance(0), True)

    def _scanned(
        self, content: BinaryIO, file: File, size: int, advance: Callable[[int], None], compressed: bool
    ) -> ShardIndex:
        walk = Walk(file, self._at_last_dot)

        def members() -> Iterator[Member]:
            reported = 0
            for member, _ in walk.members(content, seeks=True) if size else ():
                if member.offset - reported > _REPORTED_BYTES:
                    advance(member.offset - reported)
                    reported = member.offset
                yield member
            advance(size - reported)

        content.seek(0)
        index = index_of(members(), file, size, compressed)
        index.facts["closed"] = walk.is_closed
        return index

    def count(self, index: ShardIndex) -> int:
        return len(index.arrays["firsts"])

    def is_sound(self, index: ShardIndex) -> bool:
        names, size = index.facts.get("fields"), index.facts["size"]
        are_names = isinstance(names, list) and all(isinstance(name, str) for name in names)
        if not (names is not None and are_names and index.has_arrays({**_ARRAYS, "keys": "|u1"})):
            return False
        fields, offsets, sizes, checksums, firsts, key_ends = (
            index.arrays[name].astype(np.int64, copy=False) for name in _ARRAYS
        )
        if not len(fields) == len(offsets) == len(sizes) == len(checksums) or len(firsts) != len(key_ends):
            return False
        members, key_bounds = np.append(firsts, len(fields)), np.append(0, key_ends)
        if members[0] or (members[1:] <= members[:-1]).any() or (key_bounds[1:] < key_bounds[:-1]).any():
            return False
        are_inside = (fields < len(names)) & (offsets >= BLOCK) & (offsets <= size - sizes) & (sizes <= MAX_FILE_BYTES)
        cells = np.sort(np.repeat(np.arange(len(firsts)), np.diff(members)) * len(names) + fields, kind="stable")
        is_repeated = len(set(names)) < len(names) or (cells[1:] == cells[:-1]).any()
        return bool(are_inside.all() and not is_repeated and key_bounds[-1] == len(index.arrays["keys"]))

    def from_dali(self, text: str, file: File) -> ShardIndex | None:
        (version, count), *samples = (line.split() for line in text.splitlines() if line.strip())
        if version != "v1.2" or int(count) != len(samples) or any(len(words) % 4 for words in samples):
            return None
        described = (words[at : at + 4] for words in samples for at in range(0, len(words), 4))
        members = [
            Member(*parts, int(offset), int(size), UNKNOWN_CHECKSUM)
            for _, offset, size, name in described
            if (parts := split_name(name, self._at_last_dot))
        ]
        fits = all(BLOCK <= m.offset <= m.offset + m.size <= file.size for m in members)
        # What follows the last member is padding, or the tar has grown.
        has_grown = file.size - max((m.offset + m.size for m in members), default=0) > tarfile.RECORDSIZE + 3 * BLOCK
        return index_of(members, file, file.size, False) if fits and not has_grown else None


class _Joined:
    """Pieces as a file that can only be read onwards."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._piece = pieces, io.BytesIO()

    def read(self, count: int) -> bytes:
        while not (data := self._piece.read(count)) and (piece := next(self._pieces, None)) is not None:
            self._piece = io.BytesIO(piece)
        return data
