"""ArrayRecord files of Examples, with the same `features=` as TFRecord files."""

from headrace._sources.array_record.source import RECORD, ArrayRecordSource
from headrace._sources.indexing import find_shards
from headrace._sources.misspelling import may_be_absent
from headrace._sources.source import IndexedSource
from headrace._sources.tfrecord.parsed import ParsedExamples, StoredExamples
from headrace._sources.tfrecord.source import Features, given_parser, inferred_parser, misspelling
from headrace._storage.file import in_short
from headrace._storage.finding import Storage
from headrace._storage.paths import Paths


def array_record_source(paths: Paths, features: Features, storage: Storage) -> IndexedSource:
    parser = given_parser(features, None)
    files, _ = find_shards(paths, storage)
    records = ArrayRecordSource(f"read_array_record({in_short(files)})", files)
    stored = StoredExamples(records, RECORD)
    if features is None:
        parser = inferred_parser(stored.surveyed() if records.length else None, files)
    elif parser is None:
        return records
    elif records.length and may_be_absent(parser.schema) and (complaint := misspelling(parser, stored.surveyed())):
        raise ValueError(complaint)
    return ParsedExamples(str(records), stored, parser)
