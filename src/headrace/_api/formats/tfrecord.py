"""TFRecord files."""

from headrace._api.formats.format import Format, Keywords
from headrace._api.readers.files import read_tfrecord
from headrace._sources.tfrecord.examples import NOT_AN_EXAMPLE
from headrace._sources.tfrecord.framing import FramingCheck
from headrace._sources.tfrecord.index import TFRecordIndexer, is_header


def raw_keywords(error: ValueError) -> Keywords | None:
    return {"features": "raw"} if NOT_AN_EXAMPLE in str(error) else None


TFRECORD = Format(
    "tfrecord",
    "TFRecord",
    read_tfrecord,
    signature=is_header,
    suffixes=(".tfrecord", ".tfrecords"),
    can_stream=True,
    raw_keywords=raw_keywords,
    indexer=TFRecordIndexer(),
    framing=FramingCheck,
)
