"""Warns when a windowed shuffle reads data that is stored sorted, as by class."""

import math

import numpy as np

from headrace._core.callers import warn_caller
from headrace._core.errors import RowError
from headrace._core.memory import Array
from headrace._engine.position import Run
from headrace._order.blocks import BLOCKS_PER_WINDOW
from headrace._order.lanes import MOST_LANES
from headrace._order.request import Request, request_for
from headrace._order.shuffle import Shuffle
from headrace._plan.nodes import Read, Reorder
from headrace._plan.plan import Plan
from headrace._sources.source import UnknownRow

_ROWS = 256
_FEWEST_ROWS = 128
_ROWS_PER_PLACE = 4
# By chance, the two shares that are compared differ by about 0.06 on the fewest rows.
_CLEAR_DIFFERENCE = 0.3
# A window that holds more of the data than this has most classes in it.
_LARGE_SHARE = 0.25


def warn_if_mixed_poorly(plan: Plan, run: Run, seed: int) -> None:
    """It reads the labels of the run's first rows again, so it downloads nothing that training does not need."""
    nodes = plan.root.walk()
    leaves = [node for node in nodes if not node.inputs]
    shuffled = [node for node in nodes if isinstance(node, Reorder) and isinstance(node.order, Shuffle)]
    shuffles = [node.order for node in shuffled if isinstance(node.order, Shuffle)]
    if len(leaves) != 1 or not isinstance(read := leaves[0], Read) or not shuffles:
        return
    # Draws scatter their rows by themselves, and groups have no single record.
    if plan.root.records_per_row != 1 or any(node.draws is not None for node in nodes):
        return
    if not all(_keeps_neighbours(shuffle, read.source.length) for shuffle in shuffles):
        return
    shuffle, length = shuffles[-1], shuffled[-1].length or 0
    places = shuffle.places(length, run.start.epoch)
    if run.schedule.seating is not None:
        places = math.ceil(places / run.schedule.world_size)
    if shuffle.has_lanes(length) and places >= run.schedule.batch_size:  # Each row has a place of its own.
        return
    names = _possible_labels(read)
    request = _first_rows(run, seed, max(_ROWS, _ROWS_PER_PLACE * min(places, MOST_LANES)))
    if not names or len(request.final_positions) < _FEWEST_ROWS:
        return

    records = plan.root.records(request)
    try:
        columns = read.source.fetch(request_for(records), names)
    except (RowError, UnknownRow, OSError):  # The loader reports it, at its step.
        return
    for name in names:
        if _is_sorted(np.asarray(columns[name]), records):
            warn_caller(
                f"The records of {read} seem to be stored sorted by {name!r}, and with {shuffle} a batch draws on "
                f"only {places} places, so it mixes them poorly. Use shuffle() with no window, or store the data in "
                f"random order, with `headrace convert --shuffle`."
            )
            return


def _keeps_neighbours(shuffle: Shuffle, length: int) -> bool:
    return shuffle.window is not None and 2 * BLOCKS_PER_WINDOW <= shuffle.window <= _LARGE_SHARE * length


def _possible_labels(read: Read) -> list[str]:
    """The columns of single whole numbers, if reading them runs no code of the user's."""
    if read.source.users_code:
        return []
    scalars = {name: feature.dtype for name, feature in read.features.items() if feature.shape == ()}
    return [name for name, dtype in scalars.items() if str(dtype).startswith(("int", "uint", "bool"))]


def _first_rows(run: Run, seed: int, count: int) -> Request:
    steps = math.ceil(count / run.schedule.batch_size)
    epochs, positions, _ = run.schedule.rows(run.start, 0, min(steps, run.steps or steps))
    return Request(seed, epochs, positions, positions).rows(slice(count))


def _is_sorted(labels: Array, records: Array) -> bool:
    """Whether records that are stored side by side share their label far more often than others do."""
    as_stored = labels[np.argsort(records)]
    among_neighbours = np.mean(as_stored[1:] == as_stored[:-1])
    by_chance = np.mean(labels[1:] == labels[:-1])
    return bool(among_neighbours - by_chance > _CLEAR_DIFFERENCE)
