"""What `headrace` offers."""

import headrace.transforms as transforms
from headrace._api.combining import concat, mix, zip
from headrace._api.dataset import Dataset
from headrace._api.diagnose import diagnose
from headrace._api.hugging_face import hf_trainer
from headrace._api.loader import Loader
from headrace._api.readers.files import (
    read_beton,
    read_files,
    read_idx,
    read_images,
    read_meta_dataset,
    read_tfds,
    read_tfrecord,
    read_tokens,
)
from headrace._api.readers.objects import from_arrays, from_iterable, from_sequence, from_source
from headrace._api.readers.shards import read_jsonl, read_parquet, read_tar
from headrace._core.errors import ReadError, RecordError
from headrace._core.ragged import Ragged
from headrace._core.schema import Feature
from headrace._ops.roles import Boxes, Image, Mask
from headrace._sources.users_source import Source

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
    "hf_trainer",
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
