"""WebDataset's shards."""

from headrace._api.formats.format import Format, Keywords
from headrace._api.readers.shards import read_tar
from headrace._sources.tar.columns import MixedFormats
from headrace._sources.tar.index import TarIndexer, is_header


def _merged_columns(error: ValueError) -> Keywords | None:
    return {"columns": error.columns} if isinstance(error, MixedFormats) else None


TAR = Format(
    "tar",
    "WebDataset tar",
    read_tar,
    signature=is_header,
    suffixes=(".tar", ".tgz", ".tzst"),
    can_stream=True,
    keywords_asked_by=_merged_columns,
    indexer=TarIndexer(),
    others_decode_objects=True,
)
