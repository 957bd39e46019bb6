"""Settles, while a chain is built, which axes `multiple_of` rounds up, and which columns give shapes and lengths."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from headrace._api.arguments import column_names
from headrace._core.axes import HEIGHT, TIME, WIDTH
from headrace._core.errors import require_columns, whole_number
from headrace._core.schema import Feature, Schema, Shape, is_numeric
from headrace._ops.layouts import MOST_USUAL_CHANNELS
from headrace._ops.roles import Boxes, Image, Keypoints, Mask, Masks
from headrace._plan.bucketing import axis_of_length
from headrace._plan.padding import Padding
from headrace._plan.scenes import Scene, columns_of, scenes_of

if TYPE_CHECKING:
    from headrace._api.dataset import Dataset

Chosen: TypeAlias = bool | str | Sequence[str]
"""True for all padded columns, or the names of some."""
Multiples: TypeAlias = int | Mapping[str, int]


def padding_for(
    dataset: "Dataset", pad: Any, multiple_of: Multiples, shapes: Chosen, lengths: Chosen
) -> Padding | None:
    """None if the batch needs only plain padding, or none."""
    if not isinstance(multiple_of, Mapping):
        multiple_of = whole_number("multiple_of", multiple_of, 1)
    if multiple_of == 1 and not shapes and not lengths:
        return None
    if pad is None:
        raise ValueError("multiple_of, shapes and lengths are about padding. Pass pad too, as in pad=0.")
    schema = dataset.schema
    if not schema:  # The dataset is empty.
        return None

    padded = {name: feature for name, feature in schema.items() if _is_padded_array(name, feature, pad)}
    roles = {name: role for scene in scenes_of(dataset._node).each for name, role in scene.items()}
    pictures = _pictures(padded, roles)
    sequences = [name for name in padded if name not in pictures or TIME in (padded[name].axes or ())]
    with_shapes = _chosen("shapes", shapes, list(padded), padded, schema)
    with_lengths = _chosen("lengths", lengths, sequences, padded, schema)
    padding = Padding(
        _multiples(multiple_of, padded, pictures, roles, schema),
        {name: len(padded[name].shape or ()) for name in with_shapes},
        {name: _length_axis(name, padded[name]) for name in with_lengths},
    )
    for new_name, name in padding.measured_by_new_name.items():
        if new_name in schema:
            raise ValueError(f"The sizes of {name!r} would be the column {new_name!r}, which the data has. Rename it.")
    return padding


def _is_padded_array(name: str, feature: Feature, pad: Any) -> bool:
    has_fill = not isinstance(pad, Mapping) or pad.get(name) is not None
    return has_fill and is_numeric(feature) and bool(feature.shape)


def _chosen(argument: str, given: Chosen, by_default: list[str], padded: Schema, schema: Schema) -> list[str]:
    if not given:
        return []
    if given is True:
        if not by_default:
            raise ValueError(f"{argument}=True found no padded column to measure among {list(schema)}.")
        return by_default
    names = list(column_names(argument, [given]))
    _require_padded(argument, names, padded, schema)
    return names


def _require_padded(argument: str, names: list[str], padded: Schema, schema: Schema) -> None:
    require_columns(names, schema)
    for name in names:
        if name not in padded:
            raise ValueError(
                f"{argument} names {name!r}, which is not padded. That needs arrays of numbers with one rank, and a "
                f"value in pad; the column is {schema[name]}."
            )


def _length_axis(name: str, feature: Feature) -> int:
    if feature.axes and TIME in feature.axes:
        return feature.axes.index(TIME)
    shape = feature.shape or ()
    if len(shape) > 1 and None not in shape:
        raise ValueError(
            f"Headrace cannot tell which axis of {name!r} is its length, as the samples that it saw all have the shape "
            f"{shape}. Call with_axes() to name its axis 'time', or name only other columns here."
        )
    return axis_of_length(name, shape)


def _pictures(padded: Schema, roles: Scene) -> dict[str, tuple[int, int]]:
    """The axes of the height and the width, for each column of images, clips or masks."""
    followers = columns_of(roles) - roles.keys()
    pictures = {}
    for name, feature in padded.items():
        if name not in followers and (axes := _picture_axes(feature, roles.get(name))):
            pictures[name] = axes

    # A table of fixed size is a mask only if it is as large as an image.
    sizes = [tuple((padded[name].shape or ())[axis] for axis in axes) for name, axes in pictures.items()]
    for name, feature in padded.items():
        if feature.axes is None and name not in columns_of(roles) and feature.shape in sizes:
            pictures.setdefault(name, (0, 1))
    return pictures


def _picture_axes(feature: Feature, role: object) -> tuple[int, int] | None:
    shape = feature.shape or ()
    if feature.axes is not None:
        has_both = HEIGHT in feature.axes and WIDTH in feature.axes
        return (feature.axes.index(HEIGHT), feature.axes.index(WIDTH)) if has_both else None
    if isinstance(role, Boxes | Keypoints) or len(shape) not in (2, 3):
        return None
    has_role = isinstance(role, Image | Mask | Masks)
    if len(shape) == 2:
        return (0, 1) if has_role or shape == (None, None) else None
    if isinstance(role, Masks) or _has_sides_last(shape):
        return 1, 2
    is_sequence_of_tables = shape[0] is None and shape[1] is not None
    return (0, 1) if has_role or (_may_be_channels(shape[2]) and not is_sequence_of_tables) else None


def _has_sides_last(shape: Shape) -> bool:
    """As a stack of masks has, or an image whose channels a function has put first."""
    return shape[1:] == (None, None) or (_may_be_channels(shape[0]) and not _may_be_channels(shape[2]))


def _may_be_channels(size: int | None) -> bool:
    return size is not None and size <= MOST_USUAL_CHANNELS


def _multiples(
    multiple_of: Multiples, padded: Schema, pictures: Mapping[str, tuple[int, int]], roles: Scene, schema: Schema
) -> dict[str, tuple[int, ...]]:
    if isinstance(multiple_of, Mapping):
        _require_padded("multiple_of", list(multiple_of), padded, schema)
        by_column = {name: whole_number("multiple_of", multiple, 1) for name, multiple in multiple_of.items()}
    elif multiple_of == 1:
        return {}
    elif pictures:
        by_column = {name: _at_scale(name, multiple_of, roles.get(name)) for name in pictures}
    else:
        by_column = {name: multiple_of for name, feature in padded.items() if _is_sequence(feature)}
    if not by_column:
        raise ValueError(
            f"multiple_of found no padded images or sequences among {list(schema)}. Name the columns, as in "
            f"multiple_of={{'tokens': 8}}."
        )

    multiples = {}
    for name, multiple in by_column.items():
        axes = pictures.get(name) or (_length_axis(name, padded[name]),)
        rank = len(padded[name].shape or ())
        multiples[name] = tuple(multiple if axis in axes else 1 for axis in range(rank))
    return multiples


def _is_sequence(feature: Feature) -> bool:
    return None in (feature.shape or ()) or TIME in (feature.axes or ())


def _at_scale(name: str, multiple: int, role: object) -> int:
    """A smaller copy of an image must still show the same area once both are padded."""
    scaled = multiple * role.scale if isinstance(role, Image | Mask) else multiple
    if abs(scaled - round(scaled)) > 1e-3 or round(scaled) < 1:
        raise ValueError(f"At the scale of {name!r}, multiple_of={multiple} is not a whole number of pixels.")
    return round(scaled)
