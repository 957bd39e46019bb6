"""Checks that ranks which share a dataset out would give the same epoch, or their shares would overlap.

A collective would hang whenever one rank iterates alone, as for a look at a batch. So each rank writes its terms
to the process group's store, and reads those of the rank before it and the rank after it. If any ranks differ,
two such neighbours do, and the later of the two finds it out.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from headrace._core.callers import call_site
from headrace._engine.options import Options
from headrace._frameworks.accelerate import ranks_per_batch
from headrace._frameworks.groups import attempts, group_store, store_key
from headrace._frameworks.ranks import detect_rank
from headrace._order.schedule import Schedule

# Ranks wait this long for each other once, so that usually both of two that differ raise, before any step.
_PATIENCE_SECONDS = 2.0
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

    def __init__(self, options: Options) -> None:
        self._group_members = options.group_members
        self._finds_own_rank = options.rank == "auto"
        site = call_site()
        _loaders_made[site] += 1
        self._name = f"{site} {_loaders_made[site]}"
        self._iterations: Counter[str] = Counter()

    def covers(self, schedule: Schedule) -> bool:
        """Whether the peers are known. Where some unnamed processes share a dataset, the others may rightly differ."""
        peers = len(self._peers())
        return peers > 1 and peers == schedule.world_size * self.ranks_per_batch()

    def ranks_per_batch(self) -> int:
        """How many of the peers must get the same batch."""
        return ranks_per_batch() if self._finds_own_rank else 1

    def _peers(self) -> Sequence[int]:
        """With this process, and by their numbers among all processes."""
        store = group_store()
        if store is None:
            return ()
        if self._group_members is None:
            return range(store.size)
        return self._group_members if store.rank in self._group_members else ()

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
        store, peers = group_store(), self._peers()
        if store is None or len(peers) < 2:
            return heard
        place = peers.index(store.rank)
        neighbours = {peers[place - 1], peers[(place + 1) % len(peers)]}
        name = hashlib.sha256(f"{self._name} {topic}".encode()).hexdigest()[:16]
        # The store ends with the rank that serves it, which may have finished its work.
        with suppress(RuntimeError):
            store.write(store_key(name, store.rank), json.dumps(terms))
            for _ in attempts(patience):
                for neighbour in sorted(neighbours - heard.keys()):
                    if theirs := store.read(store_key(name, neighbour)):
                        heard[neighbour] = json.loads(theirs)
                if heard.keys() == neighbours:
                    break
        return heard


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
    differing_items = [
        sum(our_digest != their_digest for our_digest, their_digest in zip(ours[name], theirs[name], strict=False))
        for name in ours.keys() & theirs.keys()
    ]
    if not differing_items or min(differing_items) == 0:
        return False
    return max(differing_items) >= _LEAST_DIFFERING_ITEMS
