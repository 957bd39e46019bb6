"""Every format. Where two have the same kind of evidence for some data, the earlier one counts."""

from headrace._api.formats import beton, idx, images, jsonl, meta_dataset, parquet, tar, tfds, tfrecord, tokens
from headrace._api.formats.annotated import COCO, YOLO
from headrace._api.formats.chunked import ARRAY_RECORD, LITDATA, MDS
from headrace._api.formats.deeplake import DEEPLAKE
from headrace._api.formats.folders import FOLDER
from headrace._api.formats.format import Format
from headrace._api.formats.stored_arrays import HDF5, ZARR
from headrace._api.formats.tables import ARROW, CSV

FORMATS = [
    meta_dataset.META_DATASET,
    ZARR,
    ARROW,
    tfds.TFDS,
    FOLDER,
    MDS,
    LITDATA,
    DEEPLAKE,
    images.IMAGES,
    tfrecord.TFRECORD,
    ARRAY_RECORD,
    tar.TAR,
    parquet.PARQUET,
    beton.BETON,
    idx.IDX,
    tokens.TOKENS,
    jsonl.JSONL,
    CSV,
    HDF5,
    YOLO,
    COCO,
]


def format_called(name: str) -> Format:
    return next(format for format in FORMATS if format.name == name)
