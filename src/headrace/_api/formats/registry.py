"""Every format. Where two have the same kind of evidence for some data, the earlier one counts."""

from headrace._api.formats import beton, idx, images, jsonl, meta_dataset, parquet, tar, tfds, tfrecord, tokens
from headrace._api.formats.format import Format

FORMATS = [
    meta_dataset.META_DATASET,
    tfds.TFDS,
    images.IMAGES,
    tfrecord.TFRECORD,
    tar.TAR,
    parquet.PARQUET,
    beton.BETON,
    idx.IDX,
    tokens.TOKENS,
    jsonl.JSONL,
]


def format_called(name: str) -> Format:
    return next(format for format in FORMATS if format.name == name)
