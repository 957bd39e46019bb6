"""Tar shards as a stream."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import groupby, islice
from tarfile import TarError
from typing import Any

from headrace._core.columns import MISSING
from headrace._core.errors import Origin, RecordError, RowError
from headrace._sources.indexing import find_shards
from headrace._sources.shard_stream import ShardStream
from headrace._sources.tar import index
from headrace._sources.tar.columns import KEY, ColumnMap
from headrace._sources.tar.fields import Field
from headrace._sources.tar.names import JUDGED_MEMBERS, EarlierSamples, complaint_about_dots, first_samples, middle_of
from headrace._sources.tar.options import TarOptions
from headrace._storage.compression import DamagedStream, inflate
from headrace._storage.file import File, in_short
from headrace._storage.finding import Storage
from headrace._storage.paths import Paths
from headrace._storage.sequential import opened, pieces_of


class TarStream(ShardStream):
    def __init__(self, paths: Paths, options: TarOptions, storage: Storage) -> None:
        files = find_shards(paths, storage)[0]
        super().__init__(files, f"read_tar({in_short(files)}, stream=True)")
        self._options = options
        self._whole_alone: set[str] = set()
        """The fields that a shard has shown to be whole samples by themselves. Any other lone member may be a half."""
        for name, key in options.columns.keys.items():
            key.require_in_one_of(self._first_documents(options.columns.given[name]), self)

    def _first_documents(self, fields: Sequence[str]) -> list[Any]:
        """The JSON members with these fields among the first members, as far as they are sound."""
        documents = []
        with suppress(ValueError, TarError):
            for member, read in islice(self._members(self._files[0]), JUDGED_MEMBERS):
                if member.field in fields:
                    documents.append(Field(member.field, decodes=True).decoded(read()))
        return documents

    @property
    def identity(self) -> str:
        return super().identity + (" at the last dot" if self._options.at_last_dot else "")

    def holds_objects(self, name: str) -> bool:
        return self._options.columns.holds_objects(name)

    def samples(self, epoch: int) -> Iterator[dict[str, Any]]:
        """Compares formats across shards, as each may keep to one."""
        formats = _Formats(str(self), self._options.columns)
        names: set[str] = set()
        for sample in super().samples(epoch):
            if sample.keys() != names:
                names = set(sample)
                formats.require_one(names)
            yield sample

    def samples_of(self, file: File) -> Iterator[dict[str, Any]]:
        earlier = EarlierSamples()
        number = offset = 0
        try:
            for key, run in groupby(self._members(file), lambda found: found[0].key):
                contents: dict[str, tuple[int, bytes]] = {}
                for member, read in run:
                    if member.field in contents:
                        raise index.repeated(file, number, member)
                    if self._options.checks_dots and middle_of(member.field) and self._doubt_about_dots:
                        raise ValueError(self._doubt_about_dots)
                    offset = member.offset
                    contents[member.field] = offset, read()
                if complaint := earlier.complaint_about(key, frozenset(contents)):
                    raise RowError(0, complaint).naming([Origin(str(self), number, str(file), offset)])
                if len(contents) == 1 and not self._whole_alone.issuperset(contents):
                    self._require_no_halves(file)
                yield {KEY: key, **self._values(contents, file, number)}
                number += 1
        except (DamagedStream, TarError) as error:
            raise index.failure(file, number, offset, error) from None

    def _values(self, contents: dict[str, tuple[int, bytes]], file: File, number: int) -> dict[str, Any]:
        values = {}
        for name, field, decoder in _columns_of(self._options, tuple(contents)):
            offset, data = contents[field]
            try:
                value = decoder.decoded(data)
            except ValueError as error:
                raise RowError(0, str(error), name).naming([Origin(str(self), number, str(file), offset)]) from None
            if value is not MISSING:
                values[name] = value
        return values

    def _members(self, file: File) -> index.Members:
        with opened(file) as content:
            is_packed = index.is_compressed(head := content.read(index.BLOCK))
            index.refuse_other_format(file, head)
            walk = index.Walk(file, self._options.at_last_dot)
            yield from walk.streamed(inflate(content) if is_packed else pieces_of(content), is_packed)
        if self._options.requires_closed and not walk.is_closed:
            raise index.unclosed(file, max(walk.samples - 1, 0), walk.end)

    def _names(self, file: File) -> Iterator[index.Member]:
        """For a look ahead. It ends quietly at damage, which is reported at its own step."""
        with suppress(RecordError, DamagedStream, TarError):
            for member, _ in self._members(file):
                yield member

    def _require_no_halves(self, file: File) -> None:
        """Goes through all names of the shard, as the other half of a sample may come at its very end."""
        earlier, lone_fields = EarlierSamples(), set[str]()
        for number, (key, run) in enumerate(groupby(self._names(file), lambda member: member.key)):
            offsets = {member.field: member.offset for member in run}
            if complaint := earlier.complaint_about(key, frozenset(offsets)):
                raise RowError(0, complaint).naming([Origin(str(self), number, str(file), max(offsets.values()))])
            if len(offsets) == 1:
                lone_fields.update(offsets)
        self._whole_alone.update(lone_fields)

    @cached_property
    def _doubt_about_dots(self) -> str | None:
        """From a look at the names of the first samples. Only shards with dotted names pay for it."""

        def complaint(fewest_members: int) -> str | None:
            names = ((member.key, member.field) for file in self._files for member in self._names(file))
            return complaint_about_dots(self, first_samples(names, fewest_members))

        # A few samples are enough to clear most shards, and looking further may take a long download.
        return complaint(0) and complaint(JUDGED_MEMBERS)


@lru_cache(maxsize=64)
def _columns_of(options: TarOptions, fields: tuple[str, ...]) -> list[tuple[str, str, Field]]:
    """Each column of a sample with these fields, with the field that it takes and its decoder."""
    columns = options.columns
    return [(name, field, columns.decoder(name, field)) for name, (field, *_) in columns.of(fields).items()]


class _Formats:
    """Refuses a sample that has one format in place of another, such as a PNG where others have a JPEG."""

    def __init__(self, source: str, columns: ColumnMap) -> None:
        self._source, self._columns = source, columns
        self._seen: set[str] = set()
        self._seen_together: set[tuple[str, str]] = set()

    def require_one(self, names: set[str]) -> None:
        self._seen_together.update(self._columns.rivals(names))
        if not self._seen.issuperset(names):
            self._seen.update(names)
            if pairs := [pair for pair in self._columns.rivals(self._seen) if pair not in self._seen_together]:
                raise self._columns.mixed(self._source, pairs)
