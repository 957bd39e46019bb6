"""Checks that ranks which share a dataset out would give the same epoch, or their shares would overlap.

A collective would hang whenever one rank iterates alone, as for a look at a batch. So each rank writes its terms
to the process group's store, and reads those of the rank before it and the rank after it. If any ranks differ,
two such neighbours do, and the later of the two finds it out.
"""

import hashlib
import json
import os
import time
from collections import Counter
from contextlib import suppress
from typing import Any

from headrace._core.callers import call_site
from headrace._frameworks.ranks import detect_rank, group_store

# Ranks wait this long for each other once, so that usually both of two that differ raise, before any step.
_PATIENCE_SECONDS = 2.0
_FIRST_PAUSE_SECONDS = 0.005
# A random item can come out the same twice, and differently on another rank. This many hardly can.
_LEAST_DIFFERING_ITEMS = 3

_IF_OWN_SHARE = "If each rank's dataset is its own share already, pass rank=0, world_size=1"
_REMEDIES = {
    "data": f"Build the same chain on every rank. {_IF_OWN_SHARE}",
    "data before shard()": "Build the same chain before shard() on every rank, with the same seed in any shuffle()",
    "subsets": f"Give random_split a generator with the same seed on every rank. {_IF_OWN_SHARE}",
    "items": f"Sort the data set's files, or shuffle them with the same seed on every rank. {_IF_OWN_SHARE}",
    "seed": "Pass the same seed on every rank. Each sample gets random draws of its own anyway",
    "batch size": "Pass the same size to batch() on every rank",
    "number of steps": "Pass the same steps_per_epoch, drop_last and remainder on every rank",
    "position": (
        "Call load_state_dict, set_epoch and seek on every rank, with the same values. Taking more than one batch "
        "begins a new epoch, so if one rank looks at several, call set_epoch on every rank afterwards"
    ),
}

_loaders_made: Counter[str] = Counter()


class Agreement:
    """For one loader. Its peers on other ranks are those that the same lines of the program made."""

    def __init__(self) -> None:
        site = call_site()
        _loaders_made[site] += 1
        self._name = f"{site} {_loaders_made[site]}"
        self._iterations: Counter[str] = Counter()

    def compare_setup(self, topic: str, terms: dict[str, Any]) -> None:
        """Before the first batch, with the ranks that have the same topic."""
        for rank, theirs in self._exchange(topic, terms, _PATIENCE_SECONDS).items():
            _require_same(terms, theirs, rank)

    def compare_position(self, position: str) -> None:
        """For each iteration that is more than a peek.

        Ranks need not be in the same epoch at the same time, and one may iterate alone. So the n-th iteration of a
        loop in the program is compared only with the n-th iteration of that loop.
        """
        loop = call_site()
        self._iterations[loop] += 1
        terms = {"iteration": self._iterations[loop], "position": position}
        for rank, theirs in self._exchange(loop, terms, 0).items():
            if theirs["iteration"] == terms["iteration"]:
                _require_same(terms, theirs, rank)

    def _exchange(self, topic: str, terms: dict[str, Any], patience: float) -> dict[int, dict[str, Any]]:
        """Returns the terms of the neighbours that have written theirs in time."""
        heard: dict[int, dict[str, Any]] = {}
        if (store := group_store()) is None:
            return heard
        rank, _ = detect_rank()
        neighbours = {(rank + step) % store.size for step in (-1, 1)}
        deadline, pause = time.monotonic() + patience, _FIRST_PAUSE_SECONDS
        # The store ends with the rank that serves it, which may have finished its work.
        with suppress(RuntimeError):
            store.write(self._key(topic, rank), json.dumps(terms))
            while True:
                for other in sorted(neighbours - heard.keys()):
                    if theirs := store.read(self._key(topic, other)):
                        heard[other] = json.loads(theirs)
                if heard.keys() == neighbours or time.monotonic() + pause > deadline:
                    break
                time.sleep(pause)
                pause *= 1.5
        return heard

    def _key(self, topic: str, rank: int) -> str:
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")  # torchrun's store outlives a restart.
        name = hashlib.sha256(f"{self._name} {topic}".encode()).hexdigest()[:16]
        return f"headrace/{attempt}/{name}/{rank}"


def group_size() -> int:
    store = group_store()
    return store.size if store else 1


def _require_same(ours: dict[str, Any], theirs: dict[str, Any], their_rank: int) -> None:
    our_rank, _ = detect_rank()
    for name, remedy in _REMEDIES.items():
        if name not in ours or name not in theirs:
            continue
        if name == "items":
            differ = _items_differ(ours[name], theirs[name])
            how = f"the data sets of ranks {our_rank} and {their_rank} give different items for the same indices"
        else:
            differ = ours[name] != theirs[name]
            how = f"rank {our_rank} has {ours[name]}, and rank {their_rank} has {theirs[name]}"
        if differ:
            raise ValueError(
                f"The ranks differ in their {name}, so they would repeat some samples and miss others: {how}. {remedy}."
            )


def _items_differ(ours: dict[str, list[str]], theirs: dict[str, list[str]]) -> bool:
    """Takes digests by column. One column that agrees shows the same records, which each rank may augment its way."""
    counts = [sum(map(str.__ne__, ours[name], theirs[name])) for name in ours.keys() & theirs.keys()]
    return bool(counts) and min(counts) > 0 and max(counts) >= _LEAST_DIFFERING_ITEMS
