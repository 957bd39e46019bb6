"""Names such as `train-00003-of-00016` say how many shards there should be, and other numbers may show a gap."""

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from headrace._storage.names import uncompressed
from headrace._storage.urls import shown

_NUMBERED = re.compile(r"(.*?)(?<!\d)(\d{1,6})([-_]of[-_])(\d{1,6})(?!\d)(.*)", re.DOTALL)
_COUNTED = re.compile(r"(.*?)(?<!\d)(\d{3,9})((?:\.[a-z]\w*)*)", re.DOTALL | re.IGNORECASE)


def lost_shards(folder: str, names: list[str]) -> FileNotFoundError:
    return FileNotFoundError(
        f"{shown(folder)} lacks {len(names):,} of its shards, such as {names[0]}. "
        f"To read the others all the same, pass a list or a brace range of them."
    )


def require_whole_series(paths: Iterable[str], would_take: Callable[[str], bool]) -> None:
    """A shard is not missed unless `would_take` its path, as a glob may pick a few on purpose."""
    series: dict[tuple[str, str, int], dict[int, re.Match[str]]] = {}
    for path in paths:
        folder, name = posixpath.split(path)
        if match := _NUMBERED.fullmatch(name):
            series.setdefault((folder, match[1], int(match[4])), {})[int(match[2])] = match
    _refuse_two_writes(series)

    in_all_folders: dict[tuple[str, int], Counter[int]] = {}
    for (_, start, total), shards in series.items():
        in_all_folders.setdefault((start, total), Counter()).update(shards.keys())
    for (folder, start, total), shards in series.items():
        counts = in_all_folders[start, total]
        is_spread_over_folders = len(counts) == counts.total() == total
        if len(shards) >= total or is_spread_over_folders:
            continue
        first = 1 if total in shards else 0  # Some writers count from 1.
        example = next(iter(shards.values()))
        absent = (_renumbered(example, number) for number in range(first, first + total) if number not in shards)
        if lost := [name for name in absent if would_take(posixpath.join(folder, name))]:
            raise lost_shards(folder, lost)


def require_no_gaps(paths: Iterable[str], known: Sequence[str], would_take: Callable[[str], bool]) -> None:
    """For names without a total, such as `shard-000003.tar`, that count from 0 or 1 and skip few numbers.

    Args:
        known: All shards that were found. A series may be dealt out to several folders.
    """
    series: dict[tuple[str, str, int, str], set[int]] = {}
    for path in paths:
        folder, name = posixpath.split(path)
        # Spark's `part-00003-<id>.c000` are skipped for empty partitions.
        if (match := _COUNTED.fullmatch(name)) and not _NUMBERED.fullmatch(name) and not name.startswith("part-"):
            series.setdefault((folder, match[1], len(match[2]), match[3]), set()).add(int(match[2]))
    folders_with = Counter(map(posixpath.basename, known))
    is_dealt_out = max(folders_with.values(), default=0) == 1
    stems = {posixpath.splitext(uncompressed(path))[0] for path in known}
    for (folder, start, width, end), numbers in series.items():
        first, last = min(numbers), max(numbers)
        if first > 1 or 3 * len(numbers) <= 2 * (last - first + 1):
            continue
        absent = (f"{start}{number:0{width}}{end}" for number in range(first, last) if number not in numbers)
        lost = []
        for name in absent:
            path = posixpath.join(folder, name)
            is_elsewhere = is_dealt_out and name in folders_with
            has_other_suffix = posixpath.splitext(uncompressed(path))[0] in stems
            if not (is_elsewhere or has_other_suffix) and would_take(path):
                lost.append(name)
        if lost:
            raise lost_shards(folder, lost)


def _renumbered(example: re.Match[str], number: int) -> str:
    start, digits, *rest = example.groups()
    width = len(digits) if digits.startswith("0") else 0
    return "".join([start, str(number).zfill(width), *rest])


def _refuse_two_writes(series: dict[tuple[str, str, int], dict[int, re.Match[str]]]) -> None:
    """A job that is run again with another number of shards leaves the earlier ones in place."""
    examples: dict[tuple[str, str], str] = {}
    for (folder, start, total), shards in series.items():
        name = next(iter(shards.values()))[0]
        if (earlier := examples.setdefault((folder, start), name)) != name:
            raise ValueError(
                f"{shown(folder)} holds shards of two writes, {earlier} and {name}. "
                f"Pick one with a glob, such as '{start}*of*{total}*', or pass a list of files."
            )
