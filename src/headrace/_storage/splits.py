"""Tells splits such as train and val from the names of folders and files, and picks one."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import takewhile

from headrace._storage.names import series_of
from headrace._storage.urls import shown

ALL = "all"
"""The `split` that takes all splits together."""

# In the order in which they are shown, each with the word that means the same.
_MEANINGS = {
    **dict.fromkeys(("train", "training"), "train"),
    "trainval": "trainval",
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    "dev": "dev",
    **dict.fromkeys(("eval", "evaluation"), "eval"),
    **dict.fromkeys(("test", "testing"), "test"),
    "holdout": "holdout",
}
_WORD = rf"({'|'.join(_MEANINGS)})(?:set|data)?"
_IN_NAME = re.compile(rf"(?<![a-z]){_WORD}(?![a-z])")
_WHOLE_NAME = re.compile(rf"(?:split=)?{_WORD}([-_]?\d+)?", re.IGNORECASE)
# A folder such as `vehicle=train` holds a value of some other column.
_OTHER_PARTITION = re.compile(r"(?!(\w*split|set|subset|partition|fold)=)[^=]+=.*", re.IGNORECASE)
# Among more names than this, a word like `train` or `test` is more likely a class or a topic.
_FEW_OTHERS = 2


def words_in(name: str) -> list[str]:
    return [] if _OTHER_PARTITION.fullmatch(name) else _IN_NAME.findall(name.lower())


def meaning_of(name: str) -> str | None:
    """`"val"` for `Validation` or `val2017`, and None for a name without such a word."""
    words = words_in(name)
    return _MEANINGS[words[0]] if words else None


def is_split_name(name: str) -> bool:
    """Whether it says nothing else, as `train` and `val2017` do, but not `bullet_train`."""
    return bool(_WHOLE_NAME.fullmatch(name))


def in_order(names: Iterable[str]) -> list[str]:
    """Training comes first."""
    ranks = {word: rank for rank, word in enumerate(_MEANINGS)}
    return sorted(names, key=lambda name: (ranks.get(meaning_of(name) or "", len(ranks)), name))


def split_folders(subfolders: Sequence[str]) -> list[str]:
    """Empty if they are more likely classes, among which there may well be a train."""
    named = [name for name in subfolders if meaning_of(name)]
    meanings = set(map(meaning_of, named))
    exact = {meaning_of(name) for name in named if is_split_name(name)}
    others = len(subfolders) - len(named)
    if len(meanings) > 1:
        are_splits = len(exact) > 1 or others <= _FEW_OTHERS
    elif exact == {"train"}:
        are_splits = not others
    else:
        are_splits = bool(exact) and others <= _FEW_OTHERS
    return in_order(named) if are_splits else []


def below_common_folder(paths: Sequence[str]) -> list[str]:
    """What is left of each path or URL without the folders that they all share."""
    parts = [shown(path).split("/") for path in paths]
    levels = zip(*(its_parts[:-1] for its_parts in parts), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    return ["/".join(its_parts[shared:]) for its_parts in parts]


def shards_by_split(paths: Sequence[str]) -> dict[str, list[str]]:
    """Groups paths below one folder by the split that they name. Those that name none are under `""`."""
    words = {path: [word for part in path.split("/") for word in words_in(part)] for path in paths}
    # A word that all of them have, as in `eval_suite-train` and `eval_suite-test`, tells none apart.
    shared = set.intersection(*map(set, words.values())) if paths else set()
    groups: dict[str, list[str]] = {}
    for path, its_words in words.items():
        telling = [word for word in its_words if word not in shared] or its_words[-1:] or [""]
        groups.setdefault(telling[0], []).append(path)
    return {name: groups[name] for name in in_order(groups)}


def samples_by_split(paths: Sequence[str]) -> dict[str, list[str]]:
    """The same for files that are one sample each, and for their folders, whose paths end in a slash.

    Such names may hold any word. So a folder counts only if its whole name is a split's, and files only if all do.
    """
    folders = {path.rpartition("/")[0] for path in paths}
    splits = {folder: next(filter(is_split_name, folder.split("/")), "") for folder in folders}
    if len(set(splits.values())) == 1 and all(words_in(path.rpartition("/")[2]) for path in paths):
        return shards_by_split(paths)
    groups: dict[str, list[str]] = {}
    for path in paths:
        groups.setdefault(splits[path.rpartition("/")[0]], []).append(path)
    return {name: groups[name] for name in in_order(groups)}


def are_several(groups: Mapping[str, Sequence[str]]) -> bool:
    """Whether reading them together would mix training data and data that is held out."""
    meanings = {meaning_of(name) for name in groups if name}
    if len(meanings) != 1:
        return bool(meanings)
    if meanings == {"train"} or "" not in groups:
        return False
    return len({series_of(path.partition("/")[0]) for path in groups[""]}) <= _FEW_OTHERS


def chosen_paths(groups: Mapping[str, Sequence[str]], split: str | None, where: str) -> set[str]:
    """The paths of one split. Without a `split`, there must be no more than one."""
    if split is None and are_several(groups):
        raise several_splits(where, groups)
    paths = {path for group in groups.values() for path in group}
    if split is None or split == ALL:
        return paths
    if names := names_for(split, groups):
        return {path for name in names for path in groups[name]}
    if not any(groups) and names_for(split, list(filter(is_split_name, where.split("/")))):
        return paths  # The path has chosen the same split already.
    # Such as `unsupervised` or `validation_matched`.
    spelled = re.compile(rf"(?<![a-z0-9]){re.escape(split)}(?![a-z0-9])", re.IGNORECASE)
    if split.lower() not in _MEANINGS and (found := set(filter(spelled.search, paths))):
        return found
    raise no_such_split(where, split, groups)


def names_for(split: str, names: Collection[str]) -> list[str]:
    """`"val"` also finds `validation` and `val2017`, unless some split is called just that."""
    if split in names:
        return [split]
    meaning = _MEANINGS.get(split.lower())
    return [name for name in names if meaning and meaning_of(name) == meaning]


def several_splits(where: str, names: Collection[str]) -> ValueError:
    named = in_order(filter(None, names))
    found = ", ".join(named)
    if "" in names:
        found += ", and files that name no split (a glob can pick those)"
    return ValueError(
        f"{where} holds the splits {found}. Choose one, as with split={named[0]!r} (--split {named[0]}), "
        f"or pass split={ALL!r} to read them together."
    )


def no_such_split(where: str, split: str, names: Collection[str]) -> ValueError:
    if named := in_order(filter(None, names)):
        return ValueError(f"{where} has no split {split!r}, but only {', '.join(named)}.")
    return ValueError(f"{where} has no split {split!r}: no name in it is that of a split. Leave split out.")
