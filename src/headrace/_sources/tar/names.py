"""How members' names make samples, and the names that would make wrong ones."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice

from headrace._storage.paths import is_clutter

JUDGED_MEMBERS = 1000
"""So many names are enough to show what their dots mean, if they make up several whole samples."""

_METADATA = re.compile(r"(\./)?__[^/]*__(/|$)")
_DIGIT = re.compile(r"[0-9]")
# A stream must not grow with its shards. Members that lie apart in a larger shard show among its first keys too.
_REMEMBERED_KEYS = 100_000
_JUDGED_SAMPLES = 16
_MOST_JUDGED_MEMBERS = 200_000


def split_name(name: str, at_last_dot: bool = False) -> tuple[str, str] | None:
    """The key and the field, on either side of a dot in the name's last part. None if it is no part of a sample."""
    folder, slash, base = name.rpartition("/")
    stem, dot, field = base.partition(".")
    if not (stem and dot) or _METADATA.match(name) or is_clutter(base) or "__MACOSX/" in name:
        return None
    if at_last_dot and (middle := middle_of(field)):
        stem, field = f"{stem}.{middle}", field[len(middle) + 1 :]
    return folder + slash + stem, field.lower()


def middle_of(field: str) -> str:
    """What stands before the extension: `left` in `left.jpg` and in `left.txt.gz`, and nothing in `jpg`."""
    return unpacked(field).rpartition(".")[0]


def unpacked(field: str) -> str:
    """Without the suffix of a compressed member."""
    return field.rpartition(".")[0] if field.lower().endswith((".gz", ".zst")) else field


def first_samples(members: Iterable[tuple[str, str]], fewest_members: int) -> Iterator[tuple[str, str]]:
    """The keys and fields of some whole samples. Part of a long clip would seem to have other columns than the rest."""
    keys: set[str] = set()
    for count, (key, field) in enumerate(islice(members, _MOST_JUDGED_MEMBERS)):
        if key not in keys and len(keys) >= _JUDGED_SAMPLES and count >= fewest_members:
            return
        keys.add(key)
        yield key, field


def complaint_about_dots(source: object, members: Iterable[tuple[str, str]]) -> str | None:
    """Finds dots that belong to the samples' own names. `members` are the keys and fields of some samples.

    A middle part such as `left` in `0.left.jpg` names a column, so most samples have it. One such as `03.14` in
    `2021.03.14.jpg` does not, and splitting at the first dot would make one sample of a whole year.
    """
    keys_by_middle: dict[str, set[str]] = defaultdict(set)
    examples: dict[str, tuple[str, str]] = {}
    for key, field in members:
        if middle := middle_of(field):
            keys_by_middle[middle].add(key)
            examples.setdefault(middle, (key, field))
    if not (doubtful := _unshared(keys_by_middle) or _outnumbering(keys_by_middle)):
        return None
    key, field = examples[doubtful[0]]
    return (
        f"{source} has dots in its members' names, which may merge samples: '{key}.{field}' would be the column "
        f"{field!r} of the sample {key!r}. Pass dots='key' to make a sample of each name before its extension, or "
        "dots='column' if those columns are meant."
    )


def _unshared(keys_by_middle: dict[str, set[str]]) -> list[str]:
    """The middle parts that only one sample has, if they are the rule."""
    all_keys = set[str]().union(*keys_by_middle.values())
    # Words after a numbered key, as in `0.left.jpg`, are columns however rare they are.
    may_be_words = len(all_keys) > 1 and not any(map(_is_numbered, all_keys))
    unshared = [
        middle for middle, keys in keys_by_middle.items() if len(keys) == 1 and (may_be_words or _is_numbered(middle))
    ]
    uses = sum(map(len, keys_by_middle.values()))
    return unshared if len(unshared) > 1 and 2 * len(unshared) > uses else []


def _outnumbering(keys_by_middle: dict[str, set[str]]) -> list[str]:
    """The middle parts that count samples although several keys share them: `cat.1.jpg` and `dog.1.jpg`, or dates."""
    all_keys = set[str]().union(*keys_by_middle.values())
    numbered = [middle for middle in keys_by_middle if _is_numbered(middle)]
    if any(map(_is_numbered, all_keys)):
        numbered = [middle for middle in numbered if middle.replace(".", "").isdigit() and "." in middle]
    return numbered if len(numbered) > len(all_keys) else []


def _is_numbered(name: str) -> bool:
    return bool(_DIGIT.search(name.rpartition("/")[2]))


class EarlierSamples:
    """Notices members of one sample that lie apart in a shard.

    A key may come again with the same fields, as in tars that were joined. Only if it comes again with none of its
    earlier fields are the two runs halves of one sample.
    """

    def __init__(self) -> None:
        self._fields_by_key: dict[str, frozenset[str]] = {}
        self._interned: dict[frozenset[str], frozenset[str]] = {}

    def complaint_about(self, key: str, fields: frozenset[str]) -> str | None:
        earlier = self._fields_by_key.get(key)
        if earlier and earlier.isdisjoint(fields):
            return (
                f"the members of the sample {key!r} lie apart: .{min(fields)} is not next to .{min(earlier)}. "
                "Write the tar with `tar --sort=name`"
            )
        if len(self._fields_by_key) < _REMEMBERED_KEYS:
            self._fields_by_key[key] = self._interned.setdefault(fields, fields)
        return None
