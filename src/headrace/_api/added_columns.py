"""Refuses, while a chain is built, an op that has no room for the columns that it adds."""

from typing import TYPE_CHECKING

from headrace._ops.aspect_buckets import added_features, require_no_added_columns
from headrace._ops.op import Op
from headrace._plan.episodes import holds_episodes

if TYPE_CHECKING:
    from headrace._api.dataset import Dataset


def require_room_for_added_columns(dataset: "Dataset", op: Op) -> None:
    added = added_features(op)
    if not added:
        return
    if holds_episodes(dataset._node):
        require_no_added_columns(op, "episodes")
    present = dataset._node.schema or dataset.schema
    for name in added:
        if name in present:
            raise ValueError(
                f"ResizeToBucket adds the column {name!r}, which the data has too. Rename that one first, or leave it "
                f"out of the op's columns=."
            )
