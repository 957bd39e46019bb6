"""TFDS's `features.json` as columns. A nested feature's column is named by its path, joined with `/`."""

import json
import math
import re
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from headrace._core.columns import Column
from headrace._core.errors import RowError
from headrace._core.ragged import Ragged, offsets_from
from headrace._core.schema import Feature, Shape, as_dtype, is_fixed, is_ragged
from headrace._ops.decode_raw import DecodeRaw
from headrace._order.request import Request
from headrace._sources.tfrecord.coded import Coded, by_op, by_row, plain, shaped
from headrace._storage.compression import inflated_value

_KINDS = ("features_dict", "sequence", "tensor", "class_label", "image", "text", "bounding_box", "video", "audio")
_OLD_CLASSES = {"dataset": "sequence", "scalar": "tensor", "bbox_feature": "bounding_box", "labeled_image": "image"}
_LENGTHS = Feature("int64", (None,))


class Described(NamedTuple):
    columns: dict[str, Coded]
    unknown: list[str]
    """The paths of features of other kinds."""
    labels: list[str]
    """The stems of the files that name the classes."""


def describe(tree: Any) -> Described:
    described = Described({}, [], [])

    def visit(node: Any, path: tuple[str, ...], lengths: Shape) -> None:
        kind, settings = _kind_and_settings(node)
        name = "/".join(path)
        if kind == "features_dict":
            for key, child in settings["features"].items():
                visit(child, (*path, key), lengths)
        elif kind == "sequence":
            visit(settings["feature"], path, (*lengths, *_shape([settings.get("length")])))
        elif coded := _leaf(name, kind, settings, lengths):
            described.columns[name] = coded._replace(escapes_text=True)
            if kind == "class_label":
                described.labels.append("-".join(key.replace("/", ".") for key in path))
        else:
            described.unknown.append(name)

    visit(tree, (), ())
    return described


def _snake(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


def _kind_and_settings(node: Any) -> tuple[str, dict[str, Any]]:
    if "content" not in node:
        kind, settings = next(((_snake(k), v) for k, v in node.items() if _snake(k) in _KINDS), ("", {}))
        return kind, {_snake(key): value for key, value in settings.items()}
    kind, content = _snake(node["type"].rpartition(".")[2]), node["content"]
    settings = json.loads(content) if isinstance(content, str) else content
    if kind == "features_dict" and all("type" in child for child in settings.values()):  # The oldest form.
        return kind, {"features": settings}
    return _OLD_CLASSES.get(kind, kind), {_snake(key): value for key, value in settings.items()}


def _shape(shape: Any) -> Shape:
    sizes = shape.get("dimensions", ()) if isinstance(shape, dict) else shape or ()
    return tuple(None if size is None or int(size) < 0 else int(size) for size in sizes)


def _leaf(name: str, kind: str, settings: dict[str, Any], lengths: Shape) -> Coded | None:
    shape, encoding = _shape(settings.get("shape")), str(settings.get("encoding", "none")).lower()
    if kind == "tensor" or (kind == "audio" and encoding == "none"):
        dtype = as_dtype(settings.get("dtype", "int64").replace("string", "bytes").replace("object", "bytes"))
        shape = shape or ((None,) if kind == "audio" else ())
    elif kind == "video":
        dtype, shape, lengths, encoding = "bytes", (), (*lengths, None), "none"
    elif kind in ("class_label", "image", "text", "bounding_box", "audio"):
        dtype = as_dtype({"class_label": "int64", "text": "str", "bounding_box": "float32"}.get(kind, "bytes"))
        shape = (4,) if kind == "bounding_box" else ()
        encoding = "none"
    else:
        return None
    if encoding != "none":
        return _encoded(name, Feature(dtype, shape), encoding == "zlib", lengths)
    if len(lengths) > 1:
        return _nested(name, Feature(dtype, shape), len(lengths)) if None not in shape else None
    feature = Feature(dtype, (*lengths, *shape), _absent(dtype) if settings.get("optional") else None)
    if is_fixed(feature) or is_ragged(feature):
        return plain(name, feature)
    if not isinstance(dtype, np.dtype) or (*lengths, *shape).count(None) > 1:
        return None
    return Coded(feature, {name: Feature(dtype, (None,))}, partial(by_row, partial(shaped, shape=feature.shape)))  # type: ignore[arg-type]


def _absent(dtype: Any) -> Any:
    if not isinstance(dtype, np.dtype) or dtype.kind == "b":
        return False if isinstance(dtype, np.dtype) else ""
    return (np.finfo if dtype.kind == "f" else np.iinfo)(dtype).min


def _encoded(name: str, leaf: Feature, is_packed: bool, lengths: Shape) -> Coded | None:
    """Raw arrays, one value each, with their shapes beside them if several sizes vary."""
    shape: Any = leaf.shape
    if len(lengths) > 1:
        return None
    feature, steps = Feature(leaf.dtype, (*lengths, *shape)), (None,) * len(lengths)
    if not (is_packed or lengths or shape.count(None) > 1 or 0 in shape):
        return Coded(feature, {name: Feature(bytes)}, partial(by_op, DecodeRaw(leaf.dtype, shape)))
    stored = {name: Feature(bytes, steps)}
    if shape.count(None) > 1:
        stored = {f"{name}/value": Feature(bytes, steps), f"{name}/shape": Feature("int64", (*steps, len(shape)))}
    return Coded(feature, stored, partial(by_row, partial(_arrays if lengths else _array, leaf, is_packed)))


def _array(leaf: Feature, is_packed: bool, data: bytes, shape: Any = None) -> Any:
    sizes: Any = leaf.shape or () if shape is None else shape.tolist()
    if is_packed:
        is_known = all(size is not None and size >= 0 for size in sizes)
        data = inflated_value(data, math.prod(sizes) * leaf.dtype.itemsize if is_known else None)
    return shaped(np.frombuffer(data, leaf.dtype).copy(), sizes)


def _arrays(leaf: Feature, is_packed: bool, steps: list[bytes], shapes: Any = None) -> Any:
    arrays = [_array(leaf, is_packed, data, None if shapes is None else shapes[n]) for n, data in enumerate(steps)]
    if len({array.shape for array in arrays}) > 1:
        return arrays
    return np.stack(arrays) if arrays else np.empty((0, *(size or 0 for size in leaf.shape or ())), leaf.dtype)


def _nested(name: str, leaf: Feature, depth: int) -> Coded:
    stored = {f"{name}/ragged_flat_values": Feature(leaf.dtype, (None, *(leaf.shape or ())))}
    stored |= {f"{name}/ragged_row_lengths_{level}": _LENGTHS for level in range(depth - 1)}
    return Coded(Feature(leaf.dtype, (*[None] * depth, *(leaf.shape or ()))), stored, _from_row_lengths)


def _from_row_lengths(request: Request, flat: Any, *levels: Any) -> Column:
    is_listed = isinstance(flat, list)
    counts = np.array([len(row) for row in flat]) if is_listed else flat.lengths
    values = np.array([value for row in flat for value in row], object) if is_listed else flat.values
    for level in reversed(levels):
        ends = offsets_from(level.values)
        if (wrong := np.diff(ends[level.offsets]) != counts).any() or level.values.min(initial=0) < 0:
            raise RowError(wrong.argmax(), "the row lengths do not add up to the number of values")
        values, counts = Ragged(values, ends), level.lengths
    nested = Ragged(values, offsets_from(counts))
    return nested.tolist() if is_listed else nested
