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

from headrace._callers import call_site
from headrace._frameworks.ranks import Store, group_store
from headrace._order.schedule import Schedule

# Ranks wait this long for each other once, so that usually both of two that differ raise, before any step.
_PATIENCE_SECONDS = 2.0
_FIRST_PAUSE_SECONDS = 0.005

_REMEDIES = {
    "data": (
        "Build the same chain on every rank. If each rank's dataset is its own share already, pass rank=0, world_size=1"
    ),
    "seed": "Pass the same seed on every rank. Each sample gets random draws of its own anyway",
    "batch size": "Pass the same size to batch() on every rank",
    "number of steps": "Pass the same steps_per_epoch, drop_last and remainder on every rank",
    "position": "Call load_state_dict, set_epoch and seek on every rank, with the same values",
}

_loaders_made: Counter[str] = Counter()


class Agreement:
    """For one loader. Its peers on other ranks are those that the same lines of the program made."""

    def __init__(self) -> None:
        site = call_site()
        _loaders_made[site] += 1
        self._name = hashlib.sha256(f"{site} {_loaders_made[site]}".encode()).hexdigest()[:16]
        self._terms: dict[str, Any] = {}
        self._has_restored_seed = False
        self.has_compared_setup = False
        self.has_compared_position = False

    def compare_setup(self, schedule: Schedule, terms: dict[str, Any]) -> None:
        """Before the first batch. A restored seed is left to the position, as a rank may have peeked without it."""
        self._terms = dict(terms)
        if self._has_restored_seed:
            self._terms.pop("seed", None)
        self._compare(schedule, _PATIENCE_SECONDS)
        self.has_compared_setup = True

    def compare_position(self, schedule: Schedule, position: str) -> None:
        """Once an iteration is more than a peek, since one rank may peek before all of them load a state."""
        self._terms["position"] = position
        self._compare(schedule, 0)
        self.has_compared_position = True

    def withdraw_position(self, schedule: Schedule, brings_seed: bool) -> None:
        """The program has set the position, so a rank that comes later must not be held to the earlier one."""
        self._has_restored_seed |= brings_seed
        if self._terms.pop("position", None) and (store := _store_of(schedule)):
            with suppress(RuntimeError):
                store.write(self._key(schedule, schedule.rank), json.dumps(self._terms))

    def _compare(self, schedule: Schedule, patience: float) -> None:
        if (store := _store_of(schedule)) is None:
            return
        unheard = {(schedule.rank + step) % schedule.world_size for step in (-1, 1)}
        deadline, pause = time.monotonic() + patience, _FIRST_PAUSE_SECONDS
        # The store ends with the rank that serves it, which may have finished its work.
        with suppress(RuntimeError):
            store.write(self._key(schedule, schedule.rank), json.dumps(self._terms))
            while True:
                for other in sorted(unheard):
                    if theirs := store.read(self._key(schedule, other)):
                        _require_same(self._terms, schedule.rank, json.loads(theirs), other)
                        unheard.remove(other)
                if not unheard or time.monotonic() + pause > deadline:
                    return
                time.sleep(pause)
                pause *= 1.5

    def _key(self, schedule: Schedule, rank: int) -> str:
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")  # torchrun's store outlives a restart.
        return f"headrace/{attempt}/{self._name}/{rank}-of-{schedule.world_size}"


def _store_of(schedule: Schedule) -> Store | None:
    """Where only some of the processes share a dataset, as with `shard`, the others may rightly differ."""
    store = group_store()
    return store if store and store.size == schedule.world_size else None


def _require_same(ours: dict[str, Any], our_rank: int, theirs: dict[str, Any], their_rank: int) -> None:
    for name, remedy in _REMEDIES.items():
        if name in ours and name in theirs and ours[name] != theirs[name]:
            raise ValueError(
                f"The ranks differ in their {name}, so they would repeat some samples and miss others: rank "
                f"{our_rank} has {ours[name]}, and rank {their_rank} has {theirs[name]}. {remedy}."
            )
