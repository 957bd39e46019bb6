"""Which columns a Parquet file gives. Structs are flattened, with `/` between the names."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import pyarrow as pa

from headrace._core.schema import Feature, Shape
from headrace._sources.shapes import is_within_limits

OBJECT = Feature(object, None)
_WIDEST_NUMBER_BYTES = 8


class Leaf(NamedTuple):
    path: tuple[str, ...]
    feature: Feature
    kind: Any
    """The Arrow type in which its row groups are kept."""
    permutation: tuple[int, ...] = ()
    """For a tensor: which of its stored axes each axis is, if they are in another order."""


class _Tensor(NamedTuple):
    stored_shape: Shape
    permutation: tuple[int, ...] = ()


def leaves_of(field: Any, parents: tuple[str, ...] = ()) -> Iterator[tuple[str, Leaf]]:
    kind, path = plain_type(field.type), (*parents, field.name)
    name = "/".join(path)
    if not pa.types.is_struct(kind):
        feature, permutation = _described(field)
        if feature in (Feature(bytes), Feature(str)):  # Wide offsets let any number of rows be put together.
            kind = pa.large_binary() if feature.dtype == "bytes" else pa.large_string()
        yield name, Leaf(path, feature, kind, permutation)
    elif {inner.name for inner in kind} == {"bytes", "path"}:  # How Hugging Face stores an image or a sound.
        yield name, Leaf((*path, "bytes"), Feature(bytes), pa.large_binary())
    else:
        for inner in kind:
            yield from leaves_of(inner, path)


def plain_type(kind: Any) -> Any:
    kind = kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def with_inner_types(kind: Any, change: Callable[[Any], Any]) -> Any:
    """The same struct, list or map, of other types."""
    fields = [kind.field(index) for index in range(kind.num_fields)]
    fields = [field.with_type(change(field.type)) for field in fields]
    if pa.types.is_struct(kind):
        return pa.struct(fields)
    if pa.types.is_list(kind):
        return pa.list_(fields[0])
    if pa.types.is_large_list(kind):
        return pa.large_list(fields[0])
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(fields[0], kind.list_size)
    if pa.types.is_map(kind):
        return pa.map_(*fields[0].type, keys_sorted=kind.keys_sorted)
    return kind


def without_views(kind: Any) -> Any:
    """pyarrow cannot take rows from views of text or bytes, in which Polars keeps all of them."""
    if pa.types.is_string_view(kind):
        return pa.large_string()
    if pa.types.is_binary_view(kind):
        return pa.large_binary()
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, without_views(kind.value_type), kind.ordered)
    return with_inner_types(kind, without_views)


def is_list(kind: Any) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def innermost(kind: Any) -> tuple[Any, int]:
    """The type inside all lists, and the number of lists around it."""
    depth = 0
    while is_list(kind := plain_type(kind)):
        kind, depth = kind.value_type, depth + 1
    return kind, depth


def _described(field: Any) -> tuple[Feature, tuple[int, ...]]:
    """Its feature, and the permutation of the tensor in it."""
    kind = plain_type(field.type)
    if _is_number(kind):
        return Feature(pa.array([], kind).to_numpy(zero_copy_only=False).dtype), ()
    if kind in (pa.string(), pa.large_string(), pa.string_view()):
        return Feature(str), ()
    if kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(kind):
        return Feature(bytes), ()
    if not is_list(kind):
        return OBJECT, ()
    inner, permutation = _described(kind.value_field)
    if inner.shape is None:
        return OBJECT, ()
    if _is_number(innermost(kind)[0]) and (tensor := _tensor_in(field)):
        axes = tensor.permutation or range(len(tensor.stored_shape))
        return Feature(inner.dtype, tuple(tensor.stored_shape[axis] for axis in axes)), tensor.permutation
    size = kind.list_size if pa.types.is_fixed_size_list(kind) and None not in inner.shape else None
    return Feature(inner.dtype, (size, *inner.shape)), permutation


def _is_number(kind: Any) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)


def _tensor_in(field: Any) -> _Tensor | None:
    """From the extension types of Arrow, Hugging Face and Ray, whether or not their libraries have been imported."""
    if isinstance(field.type, pa.FixedShapeTensorType):
        return _checked(field, _Tensor(tuple(field.type.shape), tuple(field.type.permutation or ())))
    metadata = field.metadata or {}
    name = getattr(field.type, "extension_name", None) or metadata.get(b"ARROW:extension:name", b"").decode("latin-1")
    is_from_datasets = name.startswith("datasets.features.features.Array")
    if not (is_from_datasets or name in ("ray.data.arrow_tensor", "ray.data.arrow_tensor_v2")):
        return None
    shape = getattr(field.type, "shape", None)
    with suppress(ValueError, LookupError, TypeError):
        if shape is None:
            stored = json.loads(metadata[b"ARROW:extension:metadata"])
            shape = stored[0] if is_from_datasets else stored
        shape = tuple(shape)
    if not isinstance(shape, tuple):
        raise ValueError(
            f"the shape of the tensors in {field.name!r} is not JSON. If it is a pickle, write the file again with "
            "pyarrow.fixed_shape_tensor"
        )
    return _checked(field, _Tensor(shape)) if shape else None


def _checked(field: Any, tensor: _Tensor) -> _Tensor:
    """Its values lie in one list, or in a list for each axis. Only then may the first size vary."""
    shape, depth = tensor.stored_shape, innermost(field.type)[1]
    fixed = shape[1:] if depth == len(shape) and shape[:1] == (None,) else shape
    are_sizes = all(isinstance(size, int) and size >= 0 for size in fixed)
    if not (are_sizes and depth in (1, len(shape)) and is_within_limits(shape, _WIDEST_NUMBER_BYTES)):
        raise ValueError(f"the tensors in {field.name!r} cannot have the shape {shape!s:.100}")
    return tensor
