"""Few-shot episodes, as a row for each class: its support, and then its query."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from headrace._plan.episodes import SIDES, holds_episodes
from headrace._plan.nodes import Node
from headrace._preview.captions import text_of
from headrace._preview.layout import Row
from headrace._preview.lineage import Lineage
from headrace._preview.samples import Sample, rows_of
from headrace._preview.tiles import Tile, Tiler

_MOST_ROWS, _MOST_A_SIDE = 24, 10


class _Class(NamedTuple):
    title: str
    sides: list[list[Sample]]


def is_episode(sample: Sample, chain: Node) -> bool:
    """By its labels, as a stream hides the node. A column such as `query_text` makes no episode."""
    has_labels = all(np.ndim(sample.get(f"{side}label", 0)) == 1 for side in SIDES)
    return has_labels or (holds_episodes(chain) and any(name.startswith(SIDES) for name in sample))


def episode_rows(
    episodes: Iterable[Sample],
    count: int,
    lineage: Lineage,
    classes: Sequence[str] | None,
    class_names: Sequence[str] | None,
    columns: Sequence[str] | None,
) -> tuple[list[Row], list[Tiler], str]:
    """Whole episodes, until they hold `count` examples. `class_names` are those of `class_ids`."""
    groups: list[_Class] = []
    for number, episode in enumerate(episodes):
        groups += _by_class(episode, class_names, f"Episode {number}, ")
        if sum(len(side) for group in groups for side in group.sides) >= count or len(groups) >= _MOST_ROWS:
            break
    shown = groups[:_MOST_ROWS]

    tilers, tiles = [], [list[list[Tile]]() for _ in shown]
    for index, prefix in enumerate(SIDES):
        examples = [group.sides[index][:_MOST_A_SIDE] for group in shown]
        named = columns and [prefix + name if not name.startswith(SIDES) else name for name in columns]
        flat = [example for side in examples for example in side]
        if flat and (not named or flat[0].keys() & set(named)):
            tilers.append(tiler := Tiler(flat, lineage, classes, named))
        else:
            examples = [[] for _ in shown]
        for row, side in zip(tiles, examples, strict=True):
            # The headings have the classes, and other captions would not fit.
            row.append([tiler.tile(example) if named else tiler.tile(example)._replace(lines=[]) for example in side])
    if not tilers:
        raise ValueError("preview needs a column of images, but these episodes have none.")

    rows, first_query = [], max(len(support) for support, _ in tiles)
    for group, (support, query) in zip(shown, tiles, strict=True):
        headings = [(0, group.title)]
        gap = [None] * (first_query - len(support) + bool(first_query and query))
        counts = [
            _counted(side, len(ours), len(all_))
            for side, ours, all_ in zip(SIDES, (support, query), group.sides, strict=True)
        ]
        places = [(0, counts[0])] * bool(support) + [(len(support) + len(gap), counts[1])] * bool(query)
        rows += [Row([], headings), Row([*support, *gap, *query], places)]
    return (
        rows,
        tilers,
        f"{len(shown)} of {len(groups)} classes" if len(shown) < len(groups) else f"{len(shown)} classes",
    )


def _counted(side: str, shown: int, held: int) -> str:
    amount = f"{shown} of {held}" if shown < held else str(held)
    return f"{side.rstrip('_')}: {amount}"


def _of_side(episode: Sample, side: str) -> Sample:
    return {name: value for name, value in episode.items() if name.startswith(side)}


def _by_class(episode: Sample, class_names: Sequence[str] | None, prefix: str) -> Iterator[_Class]:
    members: dict[Any, list[list[Sample]]] = {}
    for index, side in enumerate(SIDES):
        for example in rows_of(_of_side(episode, side)):
            label = example.pop(f"{side}label", None)
            members.setdefault(None if label is None else int(label), [[], []])[index].append(example)
    ids = episode.get("class_ids", ())
    for label in sorted(members, key=lambda label: -1 if label is None else label):
        if label is None:
            yield _Class(f"{prefix}all classes", members[label])
        elif label >= 0:  # The others are padding.
            name = f": {text_of(ids[label], class_names)}" if label < len(ids) else ""
            yield _Class(f"{prefix}label {label}{name}", members[label])
