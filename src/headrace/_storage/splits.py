"""Tells splits such as train and val from the names of folders and files, and picks one."""

import posixpath
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

from headrace._storage.names import series_of
from headrace._storage.urls import shown

ALL = "all"
"""The `split` that takes all splits together."""

# In the order in which they are shown, each with the word that means the same.
_MEANINGS = {
    **dict.fromkeys(("train", "training"), "train"),
    "trainval": "trainval",
    **dict.fromkeys(("val", "valid", "validate", "validation"), "val"),
    "dev": "dev",
    **dict.fromkeys(("eval", "evaluation"), "eval"),
    **dict.fromkeys(("test", "testing"), "test"),
    "holdout": "holdout",
}
_WORD = rf"({'|'.join(_MEANINGS)})(?:set|data)?"
_IN_NAME = re.compile(rf"(?<![a-z]){_WORD}(?![a-z])")
_WHOLE_NAME = re.compile(rf"(?:split=)?{_WORD}([-_]?\d+)?", re.IGNORECASE)
_BETWEEN_CAMEL_WORDS = re.compile(r"(?<=[a-z])(?=[A-Z])")
# They number the pieces of one split, as in `train_part2` or `train-aa`.
_NUMBERING = re.compile(r"part|shard|chunk|batch|set|data|split|[a-z]{1,2}")
_DIGITS = re.compile(r"\d+")
_LAST_TWO = re.compile(r"[A-Za-z0-9]{2}(?=\.[^/]*$)")
# A folder such as `vehicle=train` holds a value of some other column.
_OTHER_PARTITION = re.compile(r"(?!(\w*split|set|subset|partition|fold)=)[^=]+=.*", re.IGNORECASE)
# Among more names than this, a word like `train` or `test` is more likely a class or a topic.
_FEW_OTHERS = 2


class NoSuchSplit(ValueError):
    """The split that was asked for is not there."""


class _Mention(NamedTuple):
    """The part of a path that names its split."""

    folder: str
    """Where that part lies."""
    word: str
    full_name: str
    """Such as `auxiliary_train`."""


def _lowered(name: str) -> str:
    """`train_images` for `TrainImages`."""
    return _BETWEEN_CAMEL_WORDS.sub("_", name).lower()


def words_in(name: str) -> list[str]:
    return [] if _OTHER_PARTITION.fullmatch(name) else _IN_NAME.findall(_lowered(name))


def words_along(path: str) -> tuple[str, ...]:
    return tuple(word for part in path.split("/") for word in words_in(part))


def training_names(name: str) -> list[str]:
    """What the training split beside this one may be called, such as `train2017` beside `val2017`."""
    words = words_in(name)
    if len(words) != 1 or meaning_of(name) in ("train", "trainval"):
        return []
    spellings = ("train", "training", "Train", "Training", "TRAIN")
    alike = [re.sub(words[0], spelling, name, count=1, flags=re.IGNORECASE) for spelling in spellings]
    return list(dict.fromkeys([*alike, *spellings] if is_split_name(name) else alike))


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
    """Groups paths below one folder by the split that they name. Those that name none are under `""`.

    A split is called by its word, unless one folder has several names with it, as `train` beside `auxiliary_train`.
    """
    mentions = _mentions(paths)
    if not any(_MEANINGS[mention.word] == "train" for mention in mentions.values()):
        # Without training data beside it, `HumanEval` is one word.
        mentions = {path: mention for path, mention in mentions.items() if words_along(path.lower())}
    full_names: dict[tuple[str, str], set[str]] = {}
    for folder, word, full_name in mentions.values():
        full_names.setdefault((folder, word), set()).add(full_name)
    ambiguous = {word for (_, word), names in full_names.items() if len(names) > 1}
    names = {path: full_name if word in ambiguous else word for path, (_, word, full_name) in mentions.items()}

    # Shards may be counted with letters too, so that `trainab` follows `train00`.
    counted = {_LAST_TWO.sub("*", path): names[path] for path in names if _is_counted(path, mentions[path].word)}
    groups: dict[str, list[str]] = {}
    for path in paths:
        groups.setdefault(names.get(path) or counted.get(_LAST_TWO.sub("*", path), ""), []).append(path)
    return {name: groups[name] for name in in_order(groups)}


def _is_counted(path: str, word: str) -> bool:
    return f"{word}*." in _LAST_TWO.sub("*", path).lower()


def _mentions(paths: Sequence[str]) -> dict[str, _Mention]:
    """A folder whose whole name is a split's counts first, then the file's name, then words in folders' names."""
    files, whole_folders, folders = {}, {}, {}
    for path in paths:
        *its_folders, _ = parts = path.split("/")
        files[path] = [len(parts) - 1]
        folders[path] = list(range(len(its_folders)))
        whole_folders[path] = [depth for depth in folders[path] if is_split_name(parts[depth])]
    levels = [_mentions_at(depths) for depths in (whole_folders, files, folders)]

    # In `train/train.bin` beside `train/val.bin`, the folder tells them apart no better than it would in `data/`.
    plain_names: dict[str, set[str]] = {}
    for folder, word, full_name in levels[1].values():
        if full_name == word:
            plain_names.setdefault(folder, set()).add(_MEANINGS[word])
    divided = {folder for folder, meanings in plain_names.items() if len(meanings) > 1}
    levels[0] = {path: mention for path, mention in levels[0].items() if posixpath.dirname(path) not in divided}

    # Nor does a level that says the same of all, as the files do in `x_train/train.tar` and `x_test/train.tar`.
    word_counts = [len({mention.word for mention in level.values()}) for level in levels]
    mentions: dict[str, _Mention] = {}
    for index, level in enumerate(levels):
        is_uniform = len(level) == len(files) and word_counts[index] == 1
        if not (is_uniform and any(count > 1 for count in word_counts[index + 1 :])):
            mentions = level | mentions
    return mentions


def _mentions_at(depths: Mapping[str, list[int]]) -> dict[str, _Mention]:
    """Looks only at these parts of each path."""
    words = {
        path: [(depth, word) for depth in its_depths for word in words_in(path.split("/")[depth])]
        for path, its_depths in depths.items()
    }
    # A word that all of them have, as in `eval_suite-train` and `eval_suite-test`, tells none apart.
    shared = set.intersection(*({word for _, word in found} for found in words.values())) if words else set()
    mentions = {}
    for path, found in words.items():
        if telling := [(depth, word) for depth, word in found if word not in shared] or found[-1:]:
            (depth, word), parts = telling[0], path.split("/")
            mentions[path] = _Mention("/".join(parts[:depth]), word, _full_name(parts[depth], word, shared))
    return mentions


def _full_name(name: str, word: str, shared: set[str]) -> str:
    """Without numbers and suffixes: `train_sft` for `train_sft-00000-of-00002.parquet`."""
    name = _lowered(name)
    match = next(match for match in _IN_NAME.finditer(name) if match[1] == word)
    before = re.findall(r"[a-z]+", name[: match.start()].rpartition("=")[2])
    after = re.findall(r"[a-z]+", series_of(name[match.end() :]))
    before, after = ([w for w in side if w not in shared and not _NUMBERING.fullmatch(w)] for side in (before, after))
    return "_".join([*before, word, *after])


def samples_by_split(paths: Sequence[str]) -> dict[str, list[str]]:
    """The same for files that are one sample each, and for their folders, whose paths end in a slash.

    Such names may hold any word. So a folder counts only if its whole name is a split's, and files only if all do.
    """
    folders = {path.rpartition("/")[0] for path in paths}
    splits = {folder: next(filter(is_split_name, folder.split("/")), "") for folder in folders}
    names = {path: splits[path.rpartition("/")[0]] for path in paths}
    if len(set(splits.values())) == 1 and all(words_in(path.rpartition("/")[2]) for path in paths):
        # A million names mostly differ in their numbers only.
        shapes = {path: _DIGITS.sub("0", path.rpartition("/")[2]) for path in paths}
        mentions = _mentions_at({shape: [0] for shape in shapes.values()})
        names = {path: mentions[shape].word for path, shape in shapes.items()}
    groups: dict[str, list[str]] = {}
    for path in paths:
        groups.setdefault(names[path], []).append(path)
    return {name: groups[name] for name in in_order(groups)}


def are_several(groups: Mapping[str, Sequence[str]]) -> bool:
    """Whether reading them together would mix training data and data that is held out."""
    meanings = {meaning_of(name) for name in groups if name}
    if len(meanings) != 1:
        return bool(meanings)
    if meanings == {"train"} or "" not in groups:
        return False
    if meanings == {"dev"} and not _is_named_like_the_rest(groups):
        return False
    return len({series_of(path.partition("/")[0]) for path in groups[""]}) <= _FEW_OTHERS


def _is_named_like_the_rest(groups: Mapping[str, Sequence[str]]) -> bool:
    """`dev.jsonl` or `data_dev.jsonl` beside `data.jsonl` is a split, but not `dev.to.jsonl` or `web_dev.jsonl`."""

    def words(paths: Iterable[str]) -> set[str]:
        return {word for path in paths for word in re.findall(r"[a-z]+", re.split(r"\d", _lowered(path))[0])}

    named = [path for name, paths in groups.items() if name for path in paths]
    if any(is_split_name(path.partition("/")[0]) for path in named):
        return True
    return all(map(words_in, words(named) - words(groups[""])))


def chosen_paths(groups: Mapping[str, Sequence[str]], split: str | None, where: str) -> set[str]:
    """The paths of one split. Without a `split`, there must be no more than one."""
    if split is None and are_several(groups):
        raise several_splits(where, groups)
    paths = {path for group in groups.values() for path in group}
    if split is None or split == ALL:
        return paths
    if names := names_of_one(split, groups, where):
        return {path for name in names for path in groups[name]}
    *above, last = where.split("/")
    named = [*filter(is_split_name, above), *filter(meaning_of, [last])]
    if not any(groups) and names_for(split, named[-1:]):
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
    meant = [name for name in names if meaning and meaning_of(name) == meaning]
    return list(filter(is_split_name, meant)) or meant


def names_of_one(split: str, names: Collection[str], where: str) -> list[str]:
    """Several only if they are pieces of one split, as `train_1` and `train_2` are. Years are editions."""
    meant = names_for(split, names)
    if len(meant) > 1 and not all(is_split_name(name) and not re.search(r"20\d\d", name) for name in meant):
        found = " or ".join(meant[:3]) + (", among others" if len(meant) > 3 else "")
        raise ValueError(
            f"In {where}, split={split!r} could mean {found}. Name one, as with split={meant[0]!r}. To read them "
            f"together, use a glob such as '*{words_in(meant[0])[0]}*', or hr.concat for folders of images."
        )
    return meant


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
        return NoSuchSplit(f"{where} has no split {split!r}, but only {', '.join(named)}.")
    return NoSuchSplit(f"{where} has no split {split!r}: no name in it is that of a split. Leave split out.")
