"""A loader's saved state. Its format is given in docs/formats.md."""

from collections.abc import Mapping, Sequence
from typing import Any

from headrace._core.errors import whole_number
from headrace._order.schedule import Cursor, Schedule
from headrace._plan.keyed_orders import first_epoch_after, first_keyed_epoch, keyed_from
from headrace._plan.nodes import Node
from headrace._plan.plan import Plan
from headrace._sources.reading import Bookmark, latest_bookmark

VERSION = 1
_KEYS = {"version", "seed", "epoch", "delivered", "fingerprint"}
_FIRST_KEYED_EPOCH = "first_keyed_epoch"
# The first release filled the last step of several ranks. Its states lack this key, and finish their epoch that way.
_SHARES_LAST_STEP = "shares_last_step"


def encode_state(
    plan: Plan, schedule: Schedule, seed: int, cursor: Cursor, bookmarks: Sequence[Bookmark]
) -> dict[str, Any]:
    state = {
        "version": VERSION,
        "seed": seed,
        "epoch": cursor.epoch,
        "delivered": cursor.delivered,
        "fingerprint": plan.fingerprint,
        "dataset": plan.description,
    }
    if (first := first_keyed_epoch(plan.chain)) is not None:
        state[_FIRST_KEYED_EPOCH] = first
    if not cursor.wraps:
        state[_SHARES_LAST_STEP] = True
    if (bookmark := latest_bookmark(bookmarks, *schedule.on_stream(cursor))).mark:
        state["cursor"] = [bookmark.position, *bookmark.mark]
    return state if schedule.steps_per_epoch is None else {**state, "stream_start": cursor.stream_start}


def decode_state(plan: Plan, schedule: Schedule, state: Mapping[str, Any]) -> tuple[int, Cursor, list[Bookmark]]:
    """Returns the seed first."""
    if isinstance(state, Mapping) and state.get("version", VERSION) != VERSION:
        raise ValueError(
            f"The state has format version {state['version']!r}, and this Headrace reads version {VERSION}. "
            f"Upgrade Headrace."
        )
    if not isinstance(state, Mapping) or not state.keys() >= _KEYS:
        raise ValueError(f"This is not what Loader.state_dict() returns, which has the keys {sorted(_KEYS)}.")
    if state["fingerprint"] != plan.fingerprint:
        saved = state.get("dataset", "another dataset")
        ours = "one with other content" if saved == plan.description else plan.description
        raise ValueError(
            f"The state was saved from a different dataset: {saved}, while this loader reads {ours}. "
            f"To go on with this data, call set_epoch({state['epoch']}) instead of loading the state."
            f"{_hint_for_split_tokens(saved, ours)}"
        )
    if ("stream_start" in state) != (schedule.steps_per_epoch is not None):
        saved = "with" if "stream_start" in state else "without"
        raise ValueError(f"The state was saved {saved} steps_per_epoch, so make this loader {saved} it too.")

    names = ("seed", "epoch", "delivered", "stream_start")
    seed, epoch, delivered, stream_start = (whole_number(f"The state's {name}", state.get(name, 0)) for name in names)
    cursor = Cursor(epoch, delivered, stream_start, wraps=not state.get(_SHARES_LAST_STEP))
    if schedule.steps_per_epoch is None and schedule.length is not None and cursor.delivered > schedule.length:
        raise ValueError(f"The state has delivered {cursor.delivered} samples of only {schedule.length}.")
    if not isinstance(noted := state.get("cursor", []), Sequence):
        raise ValueError(f"The state's cursor must be a list of numbers, not {noted!r}.")
    mark = tuple(whole_number("The state's cursor", number) for number in noted)
    return seed, cursor, [Bookmark(schedule.on_stream(cursor)[0], mark[0], mark[1:])] if mark else []


def _hint_for_split_tokens(saved: object, ours: str) -> str:
    """The first release split windows of tokens at random."""
    was_split_at_random = "read_tokens(" in str(saved) and ".split(" in str(saved)
    if was_split_at_random and ".take(" in ours and ".split(" not in ours:
        return " For the parts that the state was saved from, which share tokens, pass allow_overlap=True to split()."
    return ""


def chain_for_state(chain: Node, schedule: Schedule, cursor: Cursor, state: Mapping[str, Any]) -> Node:
    """The chain with the order that the state's epoch began with. States of the first release lack the key."""
    if (ours := first_keyed_epoch(chain)) is None:
        return chain
    saved = state.get(_FIRST_KEYED_EPOCH, first_epoch_after(chain, schedule, cursor))
    saved = whole_number(f"The state's {_FIRST_KEYED_EPOCH}", saved)
    return chain if saved == ours else keyed_from(chain, saved)
