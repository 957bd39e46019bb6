"""What the types of Deep Lake 4's columns mean. Its log abbreviates keys: k is a kind, and d its details."""

import base64
from typing import Any

from headrace._core.schema import Shape
from headrace._sources.deeplake.headers import array_header
from headrace._sources.deeplake.layout import Kind, SampleType, Unsupported, number_type

_ANY_RANK = [-2]
_PLAIN_KINDS = {"text": Kind.TEXT, "link": Kind.TEXT, "dict": Kind.JSON, "video": Kind.ENCODED, "audio": Kind.ENCODED}
_SCALAR_KINDS = {"str": Kind.TEXT, "bytes": Kind.BYTES, "object": Kind.JSON}


def compression_named(name: Any) -> str | None:
    """The log has several ways to say that there is none."""
    return None if name in ({}, None, "", "null") else str(name)


def sample_type_of(column_type: Any) -> SampleType:
    kind, details = column_type["k"], column_type["d"]
    if kind in _PLAIN_KINDS:
        return SampleType(_PLAIN_KINDS[kind])
    if kind == "embedding" and "size" in details:
        return SampleType(Kind.NUMBERS, number_type(details["dtype"]), (details["size"],))
    if kind == "point":
        return SampleType(Kind.NUMBERS, number_type(details["type"]), (None, details["dimensions"]))
    if kind == "generic":
        return _array_type(details["t"])
    if kind == "class_label":
        return _array_type(details["type"], is_class_label=True)
    if kind == "bbox":
        return SampleType(Kind.NUMBERS, number_type(details["type"]["t"]["d"]), (None, 4))
    if kind == "image":
        is_encoded = compression_named(details["c"]) not in (None, "lz4")
        return SampleType(Kind.ENCODED) if is_encoded else _array_type(details["t"])
    if kind in ("bmask", "smask"):
        if compression_named(details["sample_compression"]) not in (None, "lz4"):
            return SampleType(Kind.ENCODED)
        return SampleType(Kind.NUMBERS, number_type(details["type"]["t"]["d"]), None)  # Two axes or three.
    raise Unsupported(f"has the type {kind}")


def _array_type(array: Any, is_class_label: bool = False) -> SampleType:
    name, sizes = array["t"].get("d", "struct"), array["s"]
    if name in _SCALAR_KINDS and not sizes:
        return SampleType(_SCALAR_KINDS[name])
    if name in _SCALAR_KINDS:
        raise Unsupported(f"holds arrays of {name}")
    shape: Shape | None = None if sizes == _ANY_RANK else tuple(None if size in (-1, 0) else size for size in sizes)
    return SampleType(Kind.NUMBERS, number_type(name), shape, is_class_label)


def class_names_in(value: Any) -> list[str] | None:
    """A column's metadata is a serialized array in base64. None unless that is a list of texts."""
    if isinstance(value, list):
        return [str(name) for name in value]
    content = base64.b64decode(value)
    is_list_of_texts = content[4:6] == b"\x01\x0b"
    if not is_list_of_texts:
        return None
    header = array_header(content, 1, len(content))
    spans = zip((header.starts + header.size).tolist(), header.lengths.tolist(), strict=True)
    return [content[start : start + length].decode() for start, length in spans]
