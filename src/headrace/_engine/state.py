"""A loader's saved state. Its format is given in docs/formats.md."""

from collections.abc import Mapping, Sequence
from typing import Any

from headrace._core.errors import whole_number
from headrace._engine.mixture_state import MIXTURE, encode_mixture, is_of_other_weights
from headrace._order.schedule import Cursor, Schedule
from headrace._order.shuffle import LanesFrom
from headrace._plan.keyed_orders import first_epoch_after, first_keyed_epoch, keyed_from
from headrace._plan.nodes import Node
from headrace._plan.older_packs import blended_from, first_blended_epoch, first_epoch_to_blend
from headrace._plan.older_windows import lanes_after_epoch, lanes_from, with_lanes_from
from headrace._plan.plan import Plan
from headrace._plan.reweighting import has_mix
from headrace._sources.reading import Bookmark, latest_bookmark

VERSION = 2
_KEYS = {"version", "seed", "epoch", "delivered", "fingerprint"}
_FIRST_KEYED_EPOCH = "first_keyed_epoch"
_FIRST_BLENDED_EPOCH = "first_blended_epoch"
# The first release filled the last step of several ranks. Its states lack this key, and finish their epoch that way.
_SHARES_LAST_STEP = "shares_last_step"
# Only in the states of a run that resumed a state of version 1, and has a windowed shuffle.
_LANES_FROM = "lanes_from"
_BEGAN_IN_VERSION_1 = "epoch_began_in_version_1"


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
    if (first := first_blended_epoch(plan.chain)) is not None:
        state[_FIRST_BLENDED_EPOCH] = first
    if mixture := encode_mixture(plan.chain):
        state[MIXTURE] = mixture
    start_of_lanes = lanes_from(plan.chain)
    if start_of_lanes is not None and start_of_lanes != LanesFrom():
        state[_LANES_FROM] = list(start_of_lanes)
        state[_BEGAN_IN_VERSION_1] = cursor.began_in_version_1
    if not cursor.wraps:
        state[_SHARES_LAST_STEP] = True
    bookmark = latest_bookmark(bookmarks, *schedule.on_stream(cursor))
    if bookmark.mark:
        state["cursor"] = [bookmark.position, *bookmark.mark]
    if schedule.steps_per_epoch is not None:
        state["stream_start"] = cursor.stream_start
    return state


def decode_state(plan: Plan, schedule: Schedule, state: Mapping[str, Any]) -> tuple[int, Cursor, list[Bookmark]]:
    """Returns the seed, the cursor, and the bookmark of an unindexed stream if the state has one."""
    _require_known_format(state)
    _require_same_data(plan, state)
    if ("stream_start" in state) != (schedule.steps_per_epoch is not None):
        saved = "with" if "stream_start" in state else "without"
        raise ValueError(f"The state was saved {saved} steps_per_epoch, so make this loader {saved} it too.")

    seed = _number(state, "seed")
    cursor = Cursor(
        _number(state, "epoch"),
        _number(state, "delivered"),
        _number(state, "stream_start"),
        wraps=not state.get(_SHARES_LAST_STEP),
        began_in_version_1=state["version"] == 1 or bool(state.get(_BEGAN_IN_VERSION_1)),
    )
    if schedule.steps_per_epoch is None and schedule.length is not None and cursor.delivered > schedule.length:
        raise ValueError(f"The state has delivered {cursor.delivered} samples of only {schedule.length}.")
    _saved_lanes_from(state)  # A bad value must be refused before the loader changes.

    noted = _numbers(state, "cursor")
    if not noted:
        return seed, cursor, []
    stream_epoch, _ = schedule.on_stream(cursor)
    return seed, cursor, [Bookmark(stream_epoch, noted[0], noted[1:])]


def _require_known_format(state: object) -> None:
    if isinstance(state, Mapping) and state.get("version", VERSION) not in range(1, VERSION + 1):
        raise ValueError(
            f"The state has format version {state['version']!r}, and this Headrace reads versions 1 to {VERSION}. "
            f"Upgrade Headrace."
        )
    if not isinstance(state, Mapping) or not state.keys() >= _KEYS:
        raise ValueError(f"This is not what Loader.state_dict() returns, which has the keys {sorted(_KEYS)}.")


def _require_same_data(plan: Plan, state: Mapping[str, Any]) -> None:
    if state["fingerprint"] == plan.fingerprint or is_of_other_weights(plan.chain, state):
        return
    saved = state.get("dataset", "another dataset")
    ours = "one with other content" if saved == plan.description else plan.description
    raise ValueError(
        f"The state was saved from a different dataset: {saved}, while this loader reads {ours}. "
        f"To go on with this data, call set_epoch({state['epoch']}) instead of loading the state."
        f"{_hint_for_split_tokens(saved, ours)}{_hint_for_mixtures(plan.chain, state)}"
    )


def _number(state: Mapping[str, Any], key: str) -> int:
    return whole_number(f"The state's {key}", state.get(key, 0))


def _numbers(state: Mapping[str, Any], key: str) -> tuple[int, ...]:
    values = state.get(key, [])
    if not isinstance(values, Sequence):
        raise ValueError(f"The state's {key} must be a list of numbers, not {values!r}.")
    return tuple(whole_number(f"The state's {key}", value) for value in values)


def _saved_lanes_from(state: Mapping[str, Any]) -> LanesFrom:
    values = _numbers(state, _LANES_FROM)
    if len(values) not in (0, 2):
        raise ValueError(f"The state's {_LANES_FROM} must hold an epoch and a cycle, not {list(values)}.")
    return LanesFrom(*values)


def _hint_for_split_tokens(saved: object, ours: str) -> str:
    """The first release split windows of tokens at random."""
    was_split_at_random = "read_tokens(" in str(saved) and ".split(" in str(saved)
    if was_split_at_random and ".take(" in ours and ".split(" not in ours:
        return " For the parts that the state was saved from, which share tokens, pass allow_overlap=True to split()."
    return ""


def _hint_for_mixtures(chain: Node, state: Mapping[str, Any]) -> str:
    if not has_mix(chain) or "mix" not in str(state.get("dataset")):
        return ""
    if MIXTURE not in state:
        return (
            " The state notes no weights, so its mixture cannot take others. If it is from an earlier version, load it "
            "with the old weights and save it again. No order but take() may follow mix()."
        )
    return (
        " A mixture may resume with other weights, and with more datasets at the end of its list. To leave a dataset "
        "out, give it the weight 0."
    )


def chain_for_state(chain: Node, schedule: Schedule, cursor: Cursor, state: Mapping[str, Any]) -> Node:
    """The chain with the order that the state's epoch began with."""
    chain = _with_saved_keying(chain, schedule, cursor, state)
    chain = _with_saved_packing(chain, schedule, cursor, state)
    return _with_saved_windows(chain, schedule, cursor, state)


def _with_saved_packing(chain: Node, schedule: Schedule, cursor: Cursor, state: Mapping[str, Any]) -> Node:
    """States from before packs were blended lack the key."""
    ours = first_blended_epoch(chain)
    if ours is None:
        return chain
    if _FIRST_BLENDED_EPOCH in state:
        saved = _number(state, _FIRST_BLENDED_EPOCH)
    else:
        saved = first_epoch_to_blend(chain, schedule, cursor)
    return chain if saved == ours else blended_from(chain, saved)


def _with_saved_windows(chain: Node, schedule: Schedule, cursor: Cursor, state: Mapping[str, Any]) -> Node:
    if (ours := lanes_from(chain)) is None:
        return chain
    # With steps_per_epoch, the end of the epoch moves whenever the global batch changes, so it is found anew.
    saved = lanes_after_epoch(chain, schedule, cursor) if cursor.began_in_version_1 else _saved_lanes_from(state)
    return chain if saved == ours else with_lanes_from(chain, saved)


def _with_saved_keying(chain: Node, schedule: Schedule, cursor: Cursor, state: Mapping[str, Any]) -> Node:
    """States of the first release lack the key."""
    if (ours := first_keyed_epoch(chain)) is None:
        return chain
    saved = state.get(_FIRST_KEYED_EPOCH, first_epoch_after(chain, schedule, cursor))
    saved = whole_number(f"The state's {_FIRST_KEYED_EPOCH}", saved)
    return chain if saved == ours else keyed_from(chain, saved)
