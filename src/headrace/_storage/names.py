"""What the name of a file or folder says: that it is a shard of some format, a companion of data, or no data."""

import re

from headrace._storage.paths import is_clutter

NEW_SHARDS = ".headrace-new"
"""A folder that `write_tfrecord` may leave if it is killed. While it exists, it stands for the shards beside it."""

SIDECAR = "headrace.index"

IMAGE_SUFFIXES = (
    *(".avif", ".bmp", ".gif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".pnm"),
    *(".ppm", ".tif", ".tiff", ".webp"),
)
_COMPRESSED_SUFFIXES = (".gz", ".gzip", ".bz2", ".xz", ".zlib", ".zst", ".zstd")
_FORMATS = {
    **dict.fromkeys(("tfrecord", "tfrecords", "tfrec", "tfr"), "tfrecord"),
    **dict.fromkeys(("tar", "tgz", "tbz2", "txz", "tzst"), "tar"),
    **dict.fromkeys(("parquet", "parq", "pq"), "parquet"),
    **dict.fromkeys(("jsonl", "ndjson", "json"), "jsonl"),
    **dict.fromkeys(("bin", "npy"), "tokens"),
    "beton": "beton",
    **dict.fromkeys(("arrow", "arrows", "feather", "ipc"), "arrow"),
    **dict.fromkeys(("h5", "hdf5"), "hdf5"),
    **dict.fromkeys(("csv", "tsv"), "csv"),
    **dict.fromkeys(("array_record", "arrayrecord"), "array_record"),
}
# As in `mnist-train.tfrecord-00000-of-00016`.
_SUFFIX = re.compile(r".*\.([a-z][a-z_0-9]*?)(?:[-_.]\d+(?:-of-\d+)?)?", re.DOTALL)
# Data of kinds that no reader of shards takes.
_OTHER_SUFFIXES = {
    *("model", "npz", "pdf", "pickle", "pkl", "pt", "riegeli", "safetensors"),
    "zip",
    *(suffix[1:] for suffix in IMAGE_SUFFIXES),
}

# Bins and snapshots of file servers, and the working folders of Spark and Delta Lake.
_NO_DATA = {
    *("#recycle", "#snapshot", "@recycle", "@recently-snapshot", "recycler", "system volume information"),
    *("_temporary", "_delta_log", "_delta_index", "_change_data", "_spark_metadata", "_symlink_format_manifest"),
}
_UNFINISHED_SUFFIXES = (
    *(".part", ".partial", ".filepart", ".crdownload", ".download", ".incomplete", ".inprogress", ".gstmp"),
    "._copying_",
)
_LEFTOVER_SUFFIXES = (*_UNFINISHED_SUFFIXES, ".tmp", ".draft", ".aria2", ".lock", ".bak", "~", "_$folder$")
_MARKER = re.compile(
    r"_(success|started|committed|metadata|common_metadata|done)([-_.][^.]*)?|(md5|sha\d*)sums?(\.txt)?"
    r"|.*\.(md5|sha\d+)(sum)?|.*\.(crc|crc32|done|success)"
)
# What people and tools put beside shards. Any other file is read, so a damaged shard is never passed over.
_COMPANION_NAMES = {"readme", "license", "licence", "notice", "citation", "manifest", "checksums", "success", "done"}
_COMPANION_SUFFIXES = (
    *(".cff", ".csv", ".dvc", ".html", ".idx", ".index", ".ipynb", ".json", ".log", ".md", ".pbtxt", ".py", ".rst"),
    *(".sh", ".sig", ".tfindex", ".toml", ".tsv", ".txt", ".yaml", ".yml"),
)


def is_passed_over(name: str) -> bool:
    """Whether no folder stands for it, and no wildcard matches it."""
    lower = name.lower()
    return is_clutter(name) or lower in _NO_DATA or lower.endswith(_LEFTOVER_SUFFIXES)


def finished_name(name: str) -> str | None:
    """The name that an unfinished download will get. None for any other file."""
    return name.rpartition(".")[0] if name.lower().endswith(_UNFINISHED_SUFFIXES) else None


def is_marker(name: str) -> bool:
    """Whether it says that a job has started or ended, or holds checksums."""
    return bool(_MARKER.fullmatch(name.lower()))


def is_companion(name: str) -> bool:
    lower = name.lower()
    return lower in _COMPANION_NAMES or lower.endswith(_COMPANION_SUFFIXES) or is_marker(name)


def uncompressed(name: str) -> str:
    return name.rpartition(".")[0] if name.lower().endswith(_COMPRESSED_SUFFIXES) else name


def format_named(name: str) -> str | None:
    """What follows `read_` in the name of its reader, `"other"` if there is none, or None for an unknown suffix."""
    match = _SUFFIX.fullmatch(uncompressed(name).lower())
    if not match:
        return None
    # In `corpus.pt.gz` the suffix is more likely a language.
    if match[1] in _OTHER_SUFFIXES and uncompressed(name) == name:
        return "other"
    return _FORMATS.get(match[1])


def series_of(name: str) -> str:
    """What shards of one write have in common: the start of the name, up to its first number or dot."""
    return re.split(r"[\d.]", name, maxsplit=1)[0]
