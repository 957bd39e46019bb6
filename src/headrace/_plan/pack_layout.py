"""Which pieces of sequences share a pack. Saved states depend on all of it.

A sequence that fits a pack is one piece, and its member number is its position. Piece `k` of a longer one has the
number `position + k * sequences`.
"""

import zlib
from functools import cached_property

import numpy as np

from headrace import _native
from headrace._core.memory import Array
from headrace._core.ragged import numbered_within, offsets_from
from headrace._order.keys import key_of
from headrace._plan.best_fit import packs_of
from headrace._plan.grouping import Groups, MixedGroups

# Enough for packs to find partners, and few enough that the first batch waits only a millisecond or two.
_PACKS_PER_HAND = 2048
_MEMBERS_IN_KEY = 4096


def pieces_of(lengths: Array, capacity: int) -> tuple[Array, Array | None]:
    """Returns the length of each piece, and its member number. The numbers are None if no sequence is cut."""
    if lengths.max(initial=0) <= capacity:
        return lengths, None
    lengths = lengths.astype(np.int64)
    positions = np.arange(len(lengths))
    earlier_pieces = np.maximum(lengths - 1, 0) // capacity
    last_lengths = lengths - earlier_pieces * capacity
    last_numbers = positions + earlier_pieces * len(lengths)
    earlier_numbers = positions.repeat(earlier_pieces) + numbered_within(earlier_pieces) * len(lengths)
    piece_lengths = np.concatenate([last_lengths, np.full(len(earlier_numbers), capacity)])
    return piece_lengths, np.concatenate([last_numbers, earlier_numbers])


class PackLayout:
    """The packs of an epoch, or of a window. Best-fit makes them, and puts sequences of one length together."""

    def __init__(self, lengths: Array, capacity: int) -> None:
        self._capacity = capacity
        self._lengths, self._member_numbers = pieces_of(lengths, capacity)
        self._best_fit = packs_of(self._lengths, capacity)

    def __len__(self) -> int:
        return len(self._best_fit)

    @cached_property
    def _plain(self) -> MixedGroups:
        return MixedGroups(self._best_fit)

    @cached_property
    def _blended(self) -> "_BlendedPacks":
        return _BlendedPacks(self._best_fit, self._lengths, self._capacity)

    def chosen(self, packs: Array, is_blended: bool) -> Groups:
        groups = self._blended.chosen(packs) if is_blended else self._plain.chosen(packs)
        if self._member_numbers is None:
            return groups
        return Groups(self._member_numbers[groups.members], groups.offsets)


class _BlendedPacks:
    """The same number of packs, after they have exchanged sequences. That is done only for those that are asked for.

    The packs are dealt into hands, as cards are, so that each hand has its share of all lengths. The core blends one
    hand at a time, and the hands follow each other. Threads that blend one hand at once write the same values.
    """

    def __init__(self, best_fit: Groups, lengths: Array, capacity: int) -> None:
        self._best_fit = best_fit
        self._lengths = lengths
        self._capacity = capacity
        step = len(best_fit.members) // _MEMBERS_IN_KEY + 1
        self._key = zlib.crc32(best_fit.members[::step].tobytes())  # A shuffle changes it.

        hands = -(-len(best_fit) // _PACKS_PER_HAND)
        dealt_sizes = np.zeros((_PACKS_PER_HAND, hands), np.int64)
        dealt_sizes.reshape(-1)[: len(best_fit)] = np.diff(best_fit.offsets)
        self._first_packs = offsets_from(np.count_nonzero(dealt_sizes, axis=0))
        self._first_members = offsets_from(dealt_sizes.sum(axis=0))
        self._is_blended = np.zeros(hands, bool)
        self._packs = Groups(np.empty_like(best_fit.members), np.empty_like(best_fit.offsets))

    def chosen(self, packs: Array) -> Groups:
        hands = self._first_packs.searchsorted(packs, side="right") - 1
        for hand in set(hands[~self._is_blended[hands]].tolist()):
            self._blend(hand)
        return self._packs.chosen(packs)

    def _blend(self, hand: int) -> None:
        dealt = self._best_fit.chosen(np.arange(hand, len(self._best_fit), len(self._is_blended)))
        lengths = self._lengths[dealt.members].astype(np.int64)
        key = int(key_of(self._key, hand)[0])
        order, offsets = _native.blend_packs(lengths, dealt.offsets, self._capacity, key)

        first_member = self._first_members[hand]
        first_pack = self._first_packs[hand]
        self._packs.members[first_member : first_member + len(order)] = dealt.members[order]
        self._packs.offsets[first_pack : first_pack + len(offsets)] = first_member + offsets
        self._is_blended[hand] = True
