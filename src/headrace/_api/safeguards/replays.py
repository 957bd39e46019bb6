"""Notices a program that makes a new loader for each epoch or step, and so gets the first epoch again and again."""

from collections import Counter

from headrace._core.callers import warn_caller
from headrace._plan.plan import Plan

# A person looks at the first batch a few times. A loop does so far more often.
_MOST_STARTS = 20

# Both go by a plan's description and a rank. A fingerprint may have to read the data, so it is taken only after
# a whole epoch.
_starts: Counter[tuple[str, int]] = Counter()
_finished: dict[tuple[str, int], set[str]] = {}


def note_start(plan: Plan, rank: int) -> None:
    """A loader with the default seed begins its first epoch, which is random."""
    key = plan.description, rank
    _starts[key] += 1
    is_finished = key in _finished and _fingerprint(plan) in _finished[key]
    if is_finished or _starts[key] > _MOST_STARTS:
        warn_caller(
            f"This replays an epoch of {plan.description} that this process has had already, with the same order and "
            f"the same random ops: each new loader, and each `for batch in dataset`, starts at epoch 0 with seed 0. "
            f"Make one loader before the loop, as with dataset.to_numpy(), and iterate it in each epoch. To replay "
            f"on purpose, pass a seed or an epoch to the loader."
        )


def note_finish(plan: Plan, rank: int) -> None:
    key = plan.description, rank
    del _starts[key]
    if fingerprint := _fingerprint(plan):
        _finished.setdefault(key, set()).add(fingerprint)


def _fingerprint(plan: Plan) -> str | None:
    """A file that has gone since it was delivered must not fail the epoch for the sake of a warning."""
    try:
        return plan.fingerprint
    except OSError:
        return None
