"""The part of a saved state that lets a mixture resume with other weights, or with more inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from headrace._core.errors import whole_number
from headrace._engine.runner import for_a_look
from headrace._order.mixture import Mixture, Phase, Place
from headrace._order.resample import checked_weights
from headrace._order.schedule import Cursor, Schedule
from headrace._plan.nodes import Node
from headrace._plan.plan import Plan
from headrace._plan.reweighting import last_mix, numbered_mixture, place_at_mark, read_to_window_end, with_mixture
from headrace._plan.streamed import stream_of
from headrace._plan.unindexed import Regrouped, UnindexedStream
from headrace._sources.reading import Bookmark, latest_bookmark
from headrace._sources.tape import Mark

MIXTURE = "mixture"


def encode_mixture(chain: Node) -> dict[str, Any] | None:
    mix = last_mix(chain)
    if mix is None:
        return None
    phases = [
        {
            "start": list(phase.start),
            "weights": list(phase.weights),
            "ordinal": phase.ordinal,
            "offsets": list(phase.offsets),
        }
        for phase in mix.draws.phases
    ]
    return {"weights": list(mix.draws.weights), "phases": phases}


def _saved_mixture(chain: Node, state: Mapping[str, Any]) -> Mixture | None:
    """The chain's mixture with the state's weights and phases. None if the two cannot belong together."""
    mix = last_mix(chain)
    if mix is None or MIXTURE not in state:
        return None
    try:
        weights = _weights(state[MIXTURE]["weights"])
        phases = tuple(_phase(noted, len(weights)) for noted in state[MIXTURE]["phases"])
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"The state's {MIXTURE} is damaged: {error!r}") from None
    if len(weights) > len(mix.inputs):
        return None
    return replace(mix.draws, weights=weights, phases=phases)


def _weights(noted: Sequence[float]) -> tuple[float, ...]:
    checked_weights(noted, len(noted), "datasets")
    return tuple(map(float, noted))


def _phase(noted: Mapping[str, Any], most_inputs: int) -> Phase:
    start = Place(*(whole_number("start", number) for number in noted["start"]))
    weights = _weights(noted["weights"])
    offsets = tuple(map(int, noted["offsets"]))
    if not len(offsets) == len(weights) <= most_inputs:
        raise ValueError("a phase needs a weight and an offset for each of its datasets")
    return Phase(start, weights, whole_number("ordinal", noted["ordinal"]), offsets)


def is_of_other_weights(chain: Node, state: Mapping[str, Any]) -> bool:
    """Whether the state is of this chain, once its mixture has the state's weights and no further inputs."""
    saved = _saved_mixture(chain, state)
    return saved is not None and Plan(with_mixture(chain, saved), None).fingerprint == state["fingerprint"]


def with_saved_mixture(
    chain: Node,
    state: Mapping[str, Any],
    schedule: Schedule,
    cursor: Cursor,
    bookmarks: Sequence[Bookmark],
    on_error: str,
) -> Node:
    """The chain in which each input of the mixture goes on from where the state has it."""
    mix = last_mix(chain)
    if mix is None:
        return chain
    saved = _saved_mixture(chain, state)
    phases = saved.phases if saved else ()
    if saved and (len(saved.weights) != len(mix.inputs) or saved.identity() != mix.draws.identity()):
        phases = _phases_after_change(chain, with_mixture(chain, saved), state, schedule, cursor, bookmarks, on_error)
    if phases == mix.draws.phases:
        return chain
    return with_mixture(chain, replace(mix.draws, phases=phases))


def _phases_after_change(
    chain: Node,
    saved_chain: Node,
    state: Mapping[str, Any],
    schedule: Schedule,
    cursor: Cursor,
    bookmarks: Sequence[Bookmark],
    on_error: str,
) -> tuple[Phase, ...]:
    seed = int(state["seed"])
    first_read, start = _places(saved_chain, schedule, cursor, bookmarks, seed, on_error)
    saved = numbered_mixture(saved_chain)
    new_phase = numbered_mixture(chain).phase_from(start, saved.given_before(start, seed), seed)

    from_the_beginning = Phase(Place(0, 0), saved.weights, saved.ordinal, (0,) * len(saved.weights))
    phases = [phase for phase in saved.phases or [from_the_beginning] if phase.start < start]
    phases.append(new_phase)
    while len(phases) > 1 and phases[1].start <= first_read:  # No row of the first one is read again.
        del phases[0]
    return tuple(phases)


def _places(
    chain: Node, schedule: Schedule, cursor: Cursor, bookmarks: Sequence[Bookmark], seed: int, on_error: str
) -> tuple[Place, Place]:
    """The first row of the mixture that a resumed run reads, and the first that may follow new weights.

    They differ where a pack or a bucket with no index has begun a window, which must be finished as it was.
    """
    epoch, position = schedule.on_stream(cursor)
    is_continuous = schedule.steps_per_epoch is not None
    stream = stream_of(chain)
    if not isinstance(stream, UnindexedStream):
        if is_continuous and schedule.length:
            epoch, position = divmod(position, schedule.length)
        return Place(epoch, position), Place(epoch, position)

    bookmark = latest_bookmark(bookmarks, epoch, position)
    if bookmark.position != position:
        raise ValueError(
            "The state does not say how far its mixture was read, as after seek(), so the weights cannot change. "
            "Load it with the old weights, take a batch, and save it again."
        )

    def window_start(grouper: Regrouped, epoch: int, start: Mark) -> Mark:
        return start

    def window_end(grouper: Regrouped, epoch: int, start: Mark) -> Mark:
        return read_to_window_end(for_a_look(grouper, seed, on_error), epoch, start)

    first_read = place_at_mark(stream, epoch, bookmark.mark, is_continuous, window_start)
    return first_read, place_at_mark(stream, epoch, bookmark.mark, is_continuous, window_end)
