"""The node and the stream of `pack`. Unlike a bucket, a pack may hold only a piece of a sample."""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace

import numpy as np

from headrace._core.columns import Columns, take
from headrace._core.errors import Origin, RowError
from headrace._core.memory import HEAP, Array
from headrace._core.ragged import offsets_from
from headrace._order.layouts import Layouts
from headrace._order.request import Request
from headrace._order.shuffle import NEVER
from headrace._plan.grouped import Grouped
from headrace._plan.grouping import Grouping, Groups
from headrace._plan.long_samples import LongSamples, records_to_hold
from headrace._plan.members import Members
from headrace._plan.mix import Mix
from headrace._plan.nodes import Node
from headrace._plan.packing import Packing
from headrace._plan.streamed import with_lists_stacked
from headrace._plan.unindexed import Regrouped, UnindexedStream
from headrace._sources.chunks import Chunk, Stretch
from headrace._sources.tape import Mark


class Packed(Grouped):
    grouping: Packing

    def __init__(self, below: Node, grouping: Grouping, lengths: Array, count: int) -> None:
        super().__init__(below, grouping, lengths, count)
        self._pack_layouts = Layouts(below.as_input(), lengths, self.grouping.pack_layout)
        self._long_samples = LongSamples(below, self.grouping, records_to_hold(below, self.grouping, lengths))

    def _pieces(self, request: Request) -> Groups:
        """The member numbers of each row's pack. The rows may belong to several epochs, each with its own layout."""
        epochs = np.broadcast_to(request.epochs, len(request.positions))
        are_blended = (epochs >= self.grouping.first_blended_epoch) & self.grouping.blends
        parts = []
        part_rows = []
        for rows_of_layout, layout in self._pack_layouts.of(request):
            rows = np.arange(len(epochs))[rows_of_layout]
            for is_blended in set(are_blended[rows].tolist()):
                part_rows.append(rows[are_blended[rows] == is_blended])
                parts.append(layout.chosen(request.positions[part_rows[-1]], is_blended))
        if len(parts) == 1:
            return parts[0]
        members = np.concatenate([part.members for part in parts])
        sizes = np.concatenate([np.diff(part.offsets) for part in parts])
        return Groups(members, offsets_from(sizes)).chosen(np.concatenate(part_rows).argsort())

    def _members_and_pieces(self, request: Request) -> tuple[Members, Array, Array]:
        """Returns the samples, how many each row has, and which piece of each sample is wanted."""
        groups = self._pieces(request)
        pieces, positions = np.divmod(groups.members, self.below.length or 1)
        sizes = np.diff(groups.offsets)
        if request.damaged:  # The request then has one row.
            is_sound = ~np.isin(positions, request.damaged)
            if not is_sound.any():
                raise RowError(0, "all its samples are damaged")
            pieces, positions = pieces[is_sound], positions[is_sound]
            sizes = np.array([len(positions)])
        return Members(self.below, request, positions, sizes), sizes, pieces

    def _members(self, request: Request) -> tuple[Members, Array]:
        members, sizes, _ = self._members_and_pieces(request)
        return members, sizes

    def fetch(self, request: Request) -> Columns:
        members, sizes, pieces = self._members_and_pieces(request)
        try:
            with members.blamed(may_be_mended=True):
                columns = self._long_samples.fetch(members)
                return self.grouping.assemble(columns, sizes, self.below.features, request.memory, pieces)
        except RowError as error:
            error.member_is_left_out = True  # A stand-in might not fit.
            raise

    def over(self, inputs: Sequence[Node]) -> Node:
        return Packed(inputs[0], self.grouping, self._lengths, self._count)

    def with_packing(self, packing: Packing) -> Node:
        return Packed(self.below, packing, self._lengths, self._count)


@dataclass(frozen=True, eq=False)
class PackedStream(Regrouped):
    _: KW_ONLY
    grouping: Packing

    @property
    def lack_of_index(self) -> str:
        if any(isinstance(node, Mix) for node in self.upstream.walk()):
            return f"which {self.upstream} lacks after mix(). Pack each dataset, and then mix the packs."
        return super().lack_of_index

    def _outputs(self, epoch: int, mark: Mark) -> Iterator[Chunk]:
        """`Packing.groups` is told no epoch, so it gets a packing that blends always or never."""
        stream = self
        if self.grouping.first_blended_epoch:
            is_blended = epoch >= self.grouping.first_blended_epoch
            packing = replace(self.grouping, first_blended_epoch=0 if is_blended else NEVER)
            stream = replace(self, grouping=packing)
        return Regrouped._outputs(stream, epoch, mark)

    def _assembled(self, columns: Columns, samples: Stretch, groups: Groups) -> Columns:
        pieces, positions = np.divmod(groups.members, len(samples))
        if not pieces.any():
            return super()._assembled(columns, samples, groups)

        # A copy of a long sequence for each of its pieces would take quadratic time, so the packed columns are views.
        packed = self.grouping.packed
        known = self.upstream.inputs[0].features
        try:
            members = {name: take(column, positions, HEAP) for name, column in columns.items() if name not in packed}
            members = with_lists_stacked(members, HEAP, known, self._input_holds_objects)
            for name in packed.keys() & columns.keys():
                members[name] = [columns[name][position] for position in positions.tolist()]
            members = {name: members[name] for name in columns if name in members}
            return self.grouping.assemble(members, np.diff(groups.offsets), known, HEAP, pieces)
        except RowError as error:
            position = int(positions[error.row])
            find_origins = samples.origins_at(position)
            if find_origins:
                raise error.naming(find_origins(error.column)) from None
            raise error.naming([Origin(str(self), samples.first_row + position)]) from None

    def _input_holds_objects(self, name: str) -> bool:
        return UnindexedStream.holds_objects(self, name)
