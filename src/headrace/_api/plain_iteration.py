"""`for batch in dataset`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from headrace._core.callers import warn_caller
from headrace._frameworks.ranks import detect_rank
from headrace._plan.sharding import first_shards

if TYPE_CHECKING:
    from headrace._api.dataset import Dataset


def iterate_plainly(dataset: "Dataset") -> Iterator[dict[str, Any]]:
    loader = dataset.to_numpy(rank=0, world_size=1)
    loader._has_next_epoch = False
    if loader._safeguards:
        loader._safeguards.allows_no_samples = True  # Like any collection.
        _, processes = detect_rank()
        if processes > 1 and not first_shards(dataset._node):
            warn_caller(
                f"This is one of {processes} processes, and iterating a dataset gives each all of it. To share it out, "
                f'iterate dataset.to_numpy(rank="auto"). For all of it on each, pass rank=0, world_size=1 instead.'
            )
    return iter(loader)
