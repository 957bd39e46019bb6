"""What `headrace` offers."""

import headrace.transforms as transforms
from headrace._api.combining import concat, mix, zip
from headrace._api.dataset import Dataset
from headrace._api.diagnose import diagnose
from headrace._api.hugging_face import hf_trainer
from headrace._api.loader import Loader
from headrace._api.published import publish, refuse_name  # noqa: F401
from headrace._api.read import read
from headrace._api.readers.annotated import read_coco, read_yolo
from headrace._api.readers.chunked import read_array_record, read_litdata, read_mds
from headrace._api.readers.deeplake import read_deeplake
from headrace._api.readers.files import (
    read_beton,
    read_files,
    read_folder,
    read_idx,
    read_images,
    read_meta_dataset,
    read_tfds,
    read_tfrecord,
    read_tokens,
)
from headrace._api.readers.objects import from_arrays, from_iterable, from_sequence, from_source
from headrace._api.readers.shards import read_jsonl, read_parquet, read_tar
from headrace._api.readers.stored_arrays import read_hdf5, read_zarr
from headrace._api.readers.tables import read_arrow, read_csv
from headrace._core.documents import add_cu_seqlens
from headrace._core.errors import ReadError, RecordError
from headrace._core.ragged import Ragged
from headrace._core.schema import Feature
from headrace._ops.roles import Boxes, Image, Keypoints, Mask, Masks
from headrace._sources.users_source import Source

__all__ = [
    "Boxes",
    "Dataset",
    "Feature",
    "Image",
    "Keypoints",
    "Loader",
    "Mask",
    "Masks",
    "Ragged",
    "ReadError",
    "RecordError",
    "Source",
    "add_cu_seqlens",
    "concat",
    "diagnose",
    "from_arrays",
    "from_iterable",
    "from_sequence",
    "from_source",
    "hf_trainer",
    "mix",
    "read",
    "read_array_record",
    "read_arrow",
    "read_beton",
    "read_coco",
    "read_csv",
    "read_deeplake",
    "read_files",
    "read_folder",
    "read_hdf5",
    "read_idx",
    "read_images",
    "read_jsonl",
    "read_litdata",
    "read_mds",
    "read_meta_dataset",
    "read_parquet",
    "read_tar",
    "read_tfds",
    "read_tfrecord",
    "read_tokens",
    "read_yolo",
    "read_zarr",
    "transforms",
    "zip",
]

publish(globals())
