"""Builds the nodes of `views`, `unbatch` and `flat_map`, which make several of one."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from headrace._api.arguments import column_names
from headrace._api.transforming import transformed
from headrace._core.axes import CHANNEL, HEIGHT, PLANES, TIME
from headrace._core.errors import require_columns, whole_number
from headrace._core.schema import UNKNOWN, Feature
from headrace._ops import op_traits
from headrace._ops.aspect_buckets import require_no_added_columns
from headrace._ops.decode_image import DecodeImage
from headrace._ops.mosaic import Mosaic
from headrace._ops.op import Op, works_on_batches
from headrace._ops.roles import Declared, Image, Mask, Roles, declared_roles
from headrace._ops.wrapping import as_op, outputs_of
from headrace._plan.flattening import Flattened, FlattenedStream, Flattening, Unbatch
from headrace._plan.nodes import Apply, Node
from headrace._plan.scenes import Scene, columns_of, scenes_of
from headrace._plan.stacked_views import MakeViews, Stack, ViewKind
from headrace._plan.streamed import ReadStream, stream_of
from headrace._plan.transform import Transform
from headrace._plan.view_columns import stacks_of_views

if TYPE_CHECKING:
    from headrace._api.dataset import Dataset

CountAndOps: TypeAlias = tuple[int, Sequence[Any]]

_FORM = "{'global': (2, [ops]), 'local': (8, [ops])}"
_MOST_VIEWS = 2**16


def with_views(
    dataset: "Dataset",
    columns: str | Sequence[str] | Mapping[str, Declared],
    views: Mapping[str, Any],
    *,
    concurrent: bool,
) -> Node:
    declared = dict(columns) if isinstance(columns, Mapping) else None
    listed = declared_roles(columns)[0] if isinstance(columns, Mapping) else columns
    names = column_names("views", [listed])
    if not isinstance(views, Mapping) or not views or not all(isinstance(name, str) for name in views):
        raise TypeError(f"views takes a mapping of names to a count and a list of ops, as in {_FORM}; got {views!r}.")
    if dataset._node.schema is not None:
        require_columns(names, dataset._node.schema)
    asked = {name: _counts_and_ops(name, given) for name, given in views.items()}
    for op in (op for pairs in asked.values() for _, ops in pairs for op in ops):
        require_no_added_columns(op, "views")
    dataset = _opened(dataset, names, declared, [ops for pairs in asked.values() for _, ops in pairs])

    kinds_by_name = {}
    for name, pairs in asked.items():
        kinds_by_name[name] = tuple(_kind(dataset, names, declared, *pair, concurrent) for pair in pairs)
    # Masks and boxes belong to the views of their image, even where no op moves them.
    replaced = dict.fromkeys([*names, *_partners(dataset, names), *sorted(columns_of(declared or {}))])
    for kinds in kinds_by_name.values():
        for kind in kinds:
            replaced |= dict.fromkeys(column for transform in kind.transforms for column in transform.names)

    stacks = []
    for name, kinds in kinds_by_name.items():
        new_names = {column: f"{name}_{column}" for column in replaced}
        if isinstance(columns, str):  # The views of one plain column take their own names.
            new_names[names[0]] = name
        stacks.append(Stack(name, kinds, new_names))
    stage = MakeViews(tuple(replaced), tuple(stacks), declared or {})
    if len(set(stage.new_names)) < len(stage.new_names):
        raise ValueError(f"{stage} would give two of its columns the same name: {stage.new_names}.")
    stage.known_features(dataset._node.features)  # It raises now, even if some columns are unknown.
    return Apply(dataset._node, stage)


def _counts_and_ops(name: str, given: Any) -> list[tuple[int, list[Op]]]:
    is_one_pair = isinstance(given, list | tuple) and bool(given) and not isinstance(given[0], list | tuple)
    pairs = [given] if is_one_pair else given
    if not (isinstance(pairs, list | tuple) and pairs and all(map(_is_count_and_ops, pairs))):
        raise TypeError(f"The views {name!r} must be a count and a list of ops, as in {_FORM}; got {given!r}.")
    checked = []
    for count, ops in pairs:
        count = whole_number(f"The count of the views {name!r}", count, 1)
        if count > _MOST_VIEWS:
            raise ValueError(f"The count of the views {name!r} must be at most {_MOST_VIEWS:,}, not {count:,}.")
        checked.append((count, [as_op(op) for op in ops]))
        if any(map(works_on_batches, checked[-1][1])):
            raise ValueError("MixUp and CutMix work on whole batches. Give them a transform() after batch().")
        if any(isinstance(op, Mosaic) for op in checked[-1][1]):
            raise ValueError("T.Mosaic joins several samples. Give it a transform() before views() or after unbatch().")
    return checked


def _is_count_and_ops(pair: Any) -> bool:
    return isinstance(pair, list | tuple) and len(pair) == 2 and isinstance(pair[1], list | tuple)


def _opened(dataset: "Dataset", names: tuple[str, ...], declared: Scene | None, op_lists: list[list[Op]]) -> "Dataset":
    """Reads and decodes the files once for all views. It takes those ops off the lists."""

    def applied(columns: tuple[str, ...], op: Op) -> "Dataset":
        roles = None if declared is None else {name: declared[name] for name in columns if name in declared}
        return dataset._with_chain(transformed(dataset, columns, roles, [op], alone=False, concurrent=False))

    while all(op_lists):
        settings = {op_traits.settings_of_opening(ops[0]) for ops in op_lists}
        if len(settings) > 1 or None in settings:
            break
        dataset = applied(names, op_lists[0][0])
        for ops in op_lists:
            del ops[0]

    if any(ops and _takes_bytes(ops[0]) for ops in op_lists):
        return dataset
    features = dataset._node.features
    if any(features.get(name, UNKNOWN).dtype is None for name in names):  # Only a few samples can tell.
        features = dataset.schema
    roles = scenes_of(dataset._node).around(names) | (declared or {})
    pictures = [name for name in names if isinstance(roles.get(name), Image | Mask | None)]
    encoded = tuple(name for name in pictures if str(features.get(name, UNKNOWN).dtype) == "bytes")
    return applied(encoded, DecodeImage()) if encoded else dataset


def _takes_bytes(op: Op) -> bool:
    """Code of the user's gets decoded images, or each view would decode on its own."""
    if op_traits.users_code(op, False):
        return False
    try:
        outputs_of(op, ("",), (Feature(bytes),), Roles.plain(1))
    except TypeError:
        return False
    return True


def _partners(dataset: "Dataset", names: tuple[str, ...]) -> list[str]:
    scene = scenes_of(dataset._node).around(names)
    partners = [*scene, *sorted(columns_of(scene).difference(scene))]
    if dataset._node.schema is None and set(partners).difference(names):
        return [name for name in partners if name in dataset.schema]  # A function may have dropped some.
    return partners


def _kind(
    dataset: "Dataset", names: tuple[str, ...], declared: Scene | None, count: int, ops: list[Op], concurrent: bool
) -> ViewKind:
    """The ops get the columns, the roles and the checks that `transform` would give them."""
    end = node = transformed(dataset, names, declared, ops, alone=False, concurrent=concurrent)
    transforms = []
    while node is not dataset._node:
        if not (isinstance(node, Apply) and isinstance(node.stage, Transform)):
            raise ValueError("Call views() before episodes(), since it works on single examples.")
        transforms.append(node.stage)
        node = node.below
    return ViewKind(count, tuple(reversed(transforms)), end.features)


def unbatched(dataset: "Dataset", names: tuple[str, ...] | None) -> Node:
    chain = dataset._node
    stacks = stacks_of_views(chain)
    if names is None:
        names = tuple(stacks) or tuple(name for name, feature in dataset.schema.items() if _has_items(feature))
        if not names:
            raise ValueError(
                "unbatch() found no column with an axis to cut. Name the columns, as in unbatch('frames')."
            )
    elif chain.schema is not None:
        require_columns(names, chain.schema)

    parts, counts = {}, {}
    for name in names:
        feature = chain.features.get(name, UNKNOWN)
        if feature.shape == ():
            raise TypeError(f"unbatch() needs an array or a list, but the column {name!r} is {feature}.")
        parts[name] = stacks.get(name) or _feature_of_item(feature)
        if feature.shape and feature.shape[0] is not None:
            counts[name] = feature.shape[0]
    if len(set(counts.values())) > 1:
        raise ValueError(
            f"unbatch() needs columns of one length, but their lengths are {counts}. Name those to cut, as in "
            f"unbatch({names[0]!r}). The others are then repeated."
        )
    return flattened(chain, Unbatch(parts, next(iter(counts.values()), None) or None))


def _has_items(feature: Feature) -> bool:
    return bool(feature.shape) or (feature.shape is None and feature.dtype != "object")


def _feature_of_item(whole: Feature) -> Feature:
    shape = None if whole.shape is None else whole.shape[1:]
    axes = whole.axes
    if axes == PLANES and (shape is None or len(shape) >= len(PLANES)):  # A group of channels-first images.
        return Feature(whole.dtype, shape, axes=axes)
    keeps_names = axes is not None and axes[0] in (TIME, CHANNEL) and HEIGHT in axes
    return Feature(whole.dtype, shape, axes=axes[1:] if axes and keeps_names else None)


def flattened(chain: Node, flattening: Flattening) -> Node:
    counted = Apply(chain, flattening)
    if flattening.count is None or stream_of(chain):
        return ReadStream(FlattenedStream(counted, False, None, flattening=flattening))
    return Flattened(counted, flattening)
