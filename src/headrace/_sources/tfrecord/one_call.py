"""Reads, checks, parses and decodes Examples of fixed sizes in one native call."""

from collections.abc import Mapping, Sequence

from headrace._core.blobs import bytes_of
from headrace._core.memory import Array
from headrace._core.schema import is_fixed
from headrace._ops.decode_raw import DecodeRaw
from headrace._ops.pixels import Pixels
from headrace._sources.tfrecord.coded import Coded, CodedParser
from headrace._sources.tfrecord.records import Records


class ExamplesInOneCall:
    def __init__(self, records: Records, parser: CodedParser, columns: Sequence[str]) -> None:
        self._records = records
        self._features = {name: parser.examples.request_for(name) for name in columns}
        self._allows_other_keys = parser.examples.allows_other_keys(columns)
        of_bytes = [name for name in columns if parser.columns[name].stored[name].dtype == "bytes"]
        self.stored_as_bytes: Mapping[str, DecodeRaw | None] = {name: parser.columns[name].raw for name in of_bytes}

    @classmethod
    def of(cls, records: Records, parser: CodedParser, columns: Sequence[str]) -> "ExamplesInOneCall | None":
        if all(_is_copied_as_stored(name, parser.columns[name]) for name in columns):
            return cls(records, parser, columns)
        return None

    @property
    def is_ready(self) -> bool:
        return self._records.files.at_hand is not None

    def read(self, ids: Array, into: Mapping[str, Array], recipes: Mapping[str, Pixels]) -> bool:
        wanted = [(*feature, bytes_of(into[name]), recipes.get(name)) for name, feature in self._features.items()]
        return self._records.read_examples(ids, self._allows_other_keys, wanted)


def _is_copied_as_stored(name: str, coded: Coded) -> bool:
    if coded.decode is not None:
        return coded.raw is not None
    feature = coded.stored.get(name)
    if feature is None or not is_fixed(feature):
        return False
    return feature.shape == () if feature.dtype == "bytes" else str(feature.dtype) in ("int64", "float32")
