"""What `transform` does beyond the usual for mosaics, and for the ops that change only annotations."""

from headrace._ops import op_traits
from headrace._ops.aspect_buckets import require_no_added_columns
from headrace._ops.convert_boxes import ConvertBoxes, role_after
from headrace._ops.decode_image import DecodeImage
from headrace._ops.mosaic import Mosaic
from headrace._ops.op import Op
from headrace._ops.roles import Boxes, declared_roles
from headrace._plan.episodes import holds_episodes
from headrace._plan.nodes import Node, Read
from headrace._plan.partners import with_partners
from headrace._plan.scenes import Scene, scenes_of, stored_roles_of
from headrace._plan.streamed import stream_of
from headrace._plan.unindexed import UnindexedStream


def changes_only_annotations(op: Op) -> bool:
    """Such an op gets the whole scene, whichever of its columns the user names."""
    return op_traits.fuses_as(op) == "annotations"


def fitted_to_sources(chain: Node, op: Op) -> Op:
    """Photos are decoded upright by default where their annotations refer to them that way."""
    if isinstance(op, DecodeImage) and describes_upright_images(chain):
        return op_traits.upright_by_default(op)
    return op


def describes_upright_images(chain: Node) -> bool:
    stream = stream_of(chain)
    if isinstance(stream, UnindexedStream):
        return describes_upright_images(stream.upstream)
    if any(roles.describes_upright_images for node in chain.walk() if (roles := stored_roles_of(node))):
        return True
    return any(node.source.describes_upright_images for node in chain.walk() if isinstance(node, Read))


def declared_after(op: Op, declared: Scene | None) -> Scene | None:
    """The roles for the next op of the same `transform`."""
    return declared and {name: role_after(op, role) for name, role in declared.items()}


def require_fitting_place(chain: Node, declared: Scene | None, op: Op) -> None:
    _require_none_inside(op)
    scenes = scenes_of(chain)
    for name, role in (declared or {}).items():
        known = scenes.around([name]).get(name)
        if name not in scenes.converted or not (isinstance(role, Boxes) and isinstance(known, Boxes)):
            continue
        if (role.format, role.normalized) != (known.format, known.normalized):
            raise ValueError(
                f"T.ConvertBoxes has made {name!r} {known.format!r} with normalized={known.normalized}, but this "
                f"transform() declares {role.format!r} with normalized={role.normalized}. Name only the image, as the "
                f"columns keep their roles."
            )


def _require_none_inside(op: Op) -> None:
    for inner in op_traits.inner_ops(op):
        if isinstance(inner, Mosaic):
            raise TypeError(f"{inner} cannot stand inside {type(op).__name__}. Pass Mosaic(p=...) instead.")
        if isinstance(inner, ConvertBoxes):
            raise TypeError(f"Inside {type(op).__name__}, {inner} would convert only some samples. Put it afterwards.")
        require_no_added_columns(inner, type(op).__name__)
        _require_none_inside(inner)


def before_mosaic(chain: Node, names: tuple[str, ...], scene: Scene | None) -> Node:
    if stream_of(chain) or chain.length is None or holds_episodes(chain):
        raise ValueError(
            "T.Mosaic draws its partners by position, so it needs an indexed dataset of a known length. Put it before "
            "an endless repeat() or mix(), episodes(), and any filter that is not indexed."
        )
    return with_partners(chain, names if scene is None else declared_roles(scene)[0])
