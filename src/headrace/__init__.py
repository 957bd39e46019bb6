"""Headrace feeds training loops from the files you already have.

The public interface is the names below and those of `headrace.transforms`.
"""

from headrace import transforms
from headrace._dataset import Dataset
from headrace._errors import ReadError, RecordError
from headrace._loader import Loader
from headrace._ragged import Ragged
from headrace._readers import concat, from_arrays, from_sequence, from_source, read_idx, read_images, read_tfrecord, zip
from headrace._schema import Feature
from headrace._sources.source import Source

__version__ = "0.1.0"

__all__ = [
    "Dataset",
    "Feature",
    "Loader",
    "Ragged",
    "ReadError",
    "RecordError",
    "Source",
    "concat",
    "from_arrays",
    "from_sequence",
    "from_source",
    "read_idx",
    "read_images",
    "read_tfrecord",
    "transforms",
    "zip",
]
