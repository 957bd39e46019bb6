"""What `headrace` offers."""

import headrace.transforms as transforms
from headrace._combining import concat, mix, zip
from headrace._dataset import Dataset
from headrace._diagnosis.diagnose import diagnose
from headrace._errors import ReadError, RecordError
from headrace._loader import Loader
from headrace._ragged import Ragged
from headrace._readers.files import (
    read_beton,
    read_files,
    read_idx,
    read_images,
    read_meta_dataset,
    read_tfds,
    read_tfrecord,
    read_tokens,
)
from headrace._readers.objects import from_arrays, from_iterable, from_sequence, from_source
from headrace._readers.shards import read_jsonl, read_parquet, read_tar
from headrace._schema import Feature
from headrace._sources.source import Source
from headrace.transforms._roles import Boxes, Image, Mask

__all__ = [
    "Boxes",
    "Dataset",
    "Feature",
    "Image",
    "Loader",
    "Mask",
    "Ragged",
    "ReadError",
    "RecordError",
    "Source",
    "concat",
    "diagnose",
    "from_arrays",
    "from_iterable",
    "from_sequence",
    "from_source",
    "mix",
    "read_beton",
    "read_files",
    "read_idx",
    "read_images",
    "read_jsonl",
    "read_meta_dataset",
    "read_parquet",
    "read_tar",
    "read_tfds",
    "read_tfrecord",
    "read_tokens",
    "transforms",
    "zip",
]
