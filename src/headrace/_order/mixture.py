"""Which input of a mix each position takes from. Saved states depend on all of it.

Each block of positions gives every input its quota, in a keyed order. The quotas of the first n positions are
computed directly, so rounding never adds up, and an input of tiny weight still gets its turn.

A mixture with a `count` goes on in each round where the round before it stopped, so that its epochs together reach all
of each input. One that was resumed with other weights has `Phase`s.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

import numpy as np

from headrace._core.columns import rows_by_group
from headrace._core.memory import Array
from headrace._order.keying import Keying
from headrace._order.keys import Purpose, fold, integers_below, permute, uniform
from headrace._order.request import Request, request_for

_BLOCK = 200
# With more rows than this, working out a whole block is cheaper than working out each row.
_MANY_ROWS_IN_BLOCK = 8
# Products of two numbers below this fit 64 bits.
_LARGEST_DENOMINATOR = 2**31 - 1
_MOST_POSITIONS = 2**62
_FIRST = np.zeros(1, np.int64)


class Place(NamedTuple):
    """Of a row of a mixture."""

    epoch: int
    position: int


class Phase(NamedTuple):
    """From `start` on, rows take from the same inputs as in a plain mixture with these weights and this ordinal."""

    start: Place
    weights: tuple[float, ...]
    ordinal: int
    offsets: tuple[int, ...]
    """For each input, how far it is ahead of where that plain mixture would have it."""


@dataclass(frozen=True, eq=False)
class Mixture:
    weights: tuple[float, ...]
    count: int | None
    ordinal: int = 0
    keying: Keying = field(default_factory=Keying)
    rounds_per_epoch: int = 1
    """More than one if it is repeated, and 0 if its rounds are counted through all epochs."""
    phases: tuple[Phase, ...] = ()
    """If there are any, they decide all rows. Rows before the first one have its weights, and no offsets."""

    seed = None

    def route(self, request: Request) -> tuple[Array, Request]:
        """Returns each row's input, and the request whose positions are how many rows that input gave before it."""
        inputs, positions = self._turns_in_phases(request) if self.phases else self._turns(request)
        return inputs, request._replace(positions=positions, cycles=self._cycles_of_inputs(request))

    def phase_from(self, start: Place, given: Array, seed: int) -> Phase:
        """The phase in which this mixture's weights take over, after its first inputs have given so many rows."""
        offsets = -replace(self, phases=()).given_before(start, seed)
        offsets[: len(given)] += given
        return Phase(start, self.weights, self.ordinal, tuple(offsets.tolist()))

    def given_before(self, place: Place, seed: int) -> Array:
        """How many rows each input has given when the mixture comes to this place."""
        row = request_for(np.array([place.position]), seed, place.epoch)
        if self.phases:
            number = int(self._phase_numbers(row)[0])
            phase = self.phases[number]
            given = self._mixtures_of_phases[number].given_before(place, seed)
            return given + phase.offsets if self._has_offsets(phase, row)[0] else given

        block_start = place.position - place.position % _BLOCK
        earlier, rounding_keys = self._continuation(row)
        given = self._quotas(earlier + block_start, rounding_keys)[0]
        if block_start == place.position:
            return given
        inputs, _ = self._turns(request_for(np.arange(block_start, place.position), seed, place.epoch))
        return given + np.bincount(inputs, minlength=len(given))

    @cached_property
    def _mixtures_of_phases(self) -> list["Mixture"]:
        return [replace(self, weights=phase.weights, ordinal=phase.ordinal, phases=()) for phase in self.phases]

    def _phase_numbers(self, request: Request) -> Array:
        numbers = np.zeros(len(request.positions), np.int64)
        for phase in self.phases[1:]:
            numbers += _has_reached(phase.start, request)
        return numbers

    def _has_offsets(self, phase: Phase, request: Request) -> Array:
        """They last only for their own epoch if the next one starts its inputs anew."""
        has_reached = _has_reached(phase.start, request)
        epochs_go_on = self.count and phase.start.epoch >= self.keying.first_epoch
        return has_reached if epochs_go_on else has_reached & (request.epochs == phase.start.epoch)

    def _turns_in_phases(self, request: Request) -> tuple[Array, Array]:
        inputs = np.empty(len(request.positions), np.int64)
        positions = np.empty_like(inputs)
        numbers = self._phase_numbers(request)
        for rows in rows_by_group(numbers)[1]:
            number = numbers[rows[0]]
            phase = self.phases[number]
            part = request.rows(rows)
            inputs[rows], turns = self._mixtures_of_phases[number]._turns(part)
            offsets = np.take(phase.offsets, inputs[rows])
            positions[rows] = np.where(self._has_offsets(phase, part), turns + offsets, turns)
        return inputs, positions

    def _turns(self, request: Request) -> tuple[Array, Array]:
        """Returns each row's input, and how many rows that input gave before it."""
        blocks, within = np.divmod(request.positions, _BLOCK)
        earlier, rounding_keys = (np.broadcast_to(values, len(blocks)) for values in self._continuation(request))
        row_keys = fold(self.keying.keys(request, self._round_keys), blocks)
        _, first_rows, block_of_row = np.unique(row_keys ^ earlier, return_index=True, return_inverse=True)

        starts = blocks[first_rows] * _BLOCK
        sizes = np.minimum(_BLOCK, self.count - starts) if self.count else np.full(len(starts), _BLOCK)
        starts += earlier[first_rows]
        totals = self._quotas(np.concatenate([starts, starts + sizes]), np.tile(rounding_keys[first_rows], 2))
        before, after = np.split(totals, 2)
        slots = _shuffled_slots(row_keys[first_rows], sizes)

        find_turns = _turns_by_block if len(within) > _MANY_ROWS_IN_BLOCK * len(slots) else _turns_by_row
        inputs, turns = find_turns(slots, after - before, block_of_row, within)
        return inputs, before[block_of_row, inputs] + turns

    def _cycles_of_inputs(self, request: Request) -> Array:
        """A round of an input may span several rounds of the mixture, and must keep its order through them."""
        if not self.count:
            return request.cycles
        return np.where(request.epochs >= self.keying.first_epoch, 0, request.cycles)

    def _round_keys(self, request: Request) -> Array:
        return request.order_keys(Purpose.MIX, self.ordinal)

    def _first_round_keys(self, request: Request) -> Array:
        return self._round_keys(request._replace(epochs=_FIRST, cycles=_FIRST))

    def _continuation(self, request: Request) -> tuple[Array, Array]:
        """Returns how many rows the earlier rounds gave, and the keys by which quotas are rounded.

        All rounds must round alike, or one would not start exactly where the one before it stopped.
        """
        if not self.count:
            return _FIRST, self.keying.keys(request, self._round_keys)
        rounds = request.epochs * self.rounds_per_epoch + request.cycles
        earlier = rounds % max(_MOST_POSITIONS // self.count, 1) * self.count
        goes_on = request.epochs >= self.keying.first_epoch
        keys = np.where(goes_on, self.keying.keys(request, self._first_round_keys), self._round_keys(request))
        return np.where(goes_on, earlier, 0), keys

    def _quotas(self, totals: Array, keys: Array) -> Array:
        """Halves the inputs again and again, so that no quota ever shrinks as the total grows.

        Which way a half is rounded is keyed, so that a short run does not always pass over the same input.
        """
        quotas = totals[:, None]
        for level, (numerators, denominators) in enumerate(self._halvings):
            phases = integers_below(uniform(fold(keys, np.array([-1 - level])), len(numerators)), denominators)
            whole, rest = np.divmod(quotas, denominators)
            left = whole * numerators + (rest * numerators + phases) // denominators
            quotas = np.dstack([left, quotas - left]).reshape(len(totals), -1)
        return quotas[:, : len(self.weights)]

    @cached_property
    def _halvings(self) -> list[Array]:
        """For each level of a binary tree, the share of each left branch, as numerators and denominators."""
        weights = [Fraction(weight) for weight in self.weights]
        weights += [Fraction(0)] * (2 ** (len(weights) - 1).bit_length() - len(weights))
        levels = []
        while len(weights) > 1:
            pairs = list(zip(weights[::2], weights[1::2], strict=True))
            levels.append(np.array([_share(left, right).as_integer_ratio() for left, right in pairs]).T)
            weights = [left + right for left, right in pairs]
        return levels[::-1]

    @property
    def shares(self) -> Sequence[float]:
        return [weight / sum(self.weights) for weight in self.weights]

    def identity(self) -> str:
        return f"mix({[level.tolist() for level in self._halvings]}, {self.count})#{self.ordinal}"


def _has_reached(place: Place, request: Request) -> Array:
    is_in_epoch = request.epochs == place.epoch
    return (request.epochs > place.epoch) | (is_in_epoch & (request.positions >= place.position))


def _shuffled_slots(keys: Array, sizes: Array) -> Array:
    """The slot of each position of each block. Slots are sorted by input. Those past a block's end belong to none."""
    slots = np.full((len(keys), _BLOCK), _BLOCK)
    for size in np.unique(sizes).tolist():
        same = sizes == size
        permuted = permute(keys[same].repeat(size), np.tile(np.arange(size), same.sum()), size)
        slots[same, :size] = permuted.reshape(-1, size)
    return slots


def _turns_by_row(slots: Array, quotas: Array, block_of_row: Array, within: Array) -> tuple[Array, Array]:
    """Returns each row's input, and how many earlier positions of its block have that input."""
    rows = np.arange(len(within))
    slots = slots[block_of_row]
    ends = quotas.cumsum(axis=1)[block_of_row]
    inputs = (ends <= slots[rows, within, None]).sum(axis=1)
    own_ends = ends[rows, inputs]
    own_starts = own_ends - quotas[block_of_row, inputs]
    has_same_input = (slots >= own_starts[:, None]) & (slots < own_ends[:, None])
    is_earlier = np.arange(_BLOCK) < within[:, None]
    return inputs, (has_same_input & is_earlier).sum(axis=1)


def _turns_by_block(slots: Array, quotas: Array, block_of_row: Array, within: Array) -> tuple[Array, Array]:
    """The same as `_turns_by_row`."""
    ends = quotas.cumsum(axis=1)
    block_inputs = (ends[:, None, :] <= slots[:, :, None]).sum(axis=2)
    by_input = np.argsort(block_inputs, axis=1, kind="stable")
    places_by_input = np.empty_like(by_input)
    np.put_along_axis(places_by_input, by_input, np.arange(_BLOCK), axis=1)
    inputs = block_inputs[block_of_row, within]
    return inputs, places_by_input[block_of_row, within] - (ends - quotas)[block_of_row, inputs]


def _share(left: Fraction, right: Fraction) -> Fraction:
    """The simplest near fraction, so that 0.7 and 0.3 are 7 and 3 in 10."""
    return (left / (left + right)).limit_denominator(_LARGEST_DENOMINATOR) if left else Fraction(0)
