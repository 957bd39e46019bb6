"""Records that the package has read, kept while memory allows."""

from typing import Any

from headrace._core.machine import memory_state, ranks_on_node

_SHARE_OF_FREE_MEMORY = 1 / 8
# What Python takes for a bytes object in a list, beyond its content.
_OVERHEAD_BYTES = 48
# And for the list itself, with its key and its place in a dict.
_LIST_OVERHEAD_BYTES = 256
# A disk takes hardly longer for this much than for one small record, so the first batch is not kept waiting.
_RUN_BYTES = 32 * 1024
_LONGEST_RUN = 64
# Records such as masks inflate to many times their size in the file. A call for each then costs little beside that.
_LARGEST_INFLATED_RUN_BYTES = 2**20


class HeldRecords:
    """A group is records that were compressed together. A run is neighbours that were each compressed alone."""

    def __init__(self) -> None:
        self._held: dict[tuple[int, int], list[bytes]] = {}
        """By file, and by the number of the group or run in it. A run with a damaged record is empty."""
        self._asked_once: set[tuple[int, int]] = set()
        self._room = _SHARE_OF_FREE_MEMORY * memory_state()[0] / ranks_on_node()
        self._reads_runs = True

    def __reduce__(self) -> tuple[Any, ...]:
        return HeldRecords, ()

    def run_length(self, file_bytes: int, count: int) -> int:
        """A call of the package for each small record would be most of an epoch's time. 0 if they would not all fit."""
        if file_bytes + _OVERHEAD_BYTES * count > self._room:
            return 0
        return max(1, min(_LONGEST_RUN, _RUN_BYTES * count // file_bytes))

    def read_groups_into(self, records: list[bytes], reader: Any, shard: int, numbers: list[int], size: int) -> None:
        """The numbers must rise, so that a group that is not kept is inflated only once."""
        current: int | None = None
        held: list[bytes] = []
        for number in numbers:
            group, place = divmod(number, size)
            if group != current:
                current = group
                held = self._held.get((shard, group)) or self._read(reader, shard, group, size)
            records.append(held[place])

    def read_runs_into(self, records: list[bytes], reader: Any, shard: int, numbers: list[int], size: int) -> None:
        for number in numbers:
            run, place = divmod(number, size)
            held = self._held.get((shard, run))
            if held is None and self._reads_runs:
                held = self._new_run(reader, shard, run, size)
            if held:
                records.append(held[place])
                continue
            (record,) = reader.read(number, number + 1)
            records.append(record)
            if len(record) * size > _LARGEST_INFLATED_RUN_BYTES:
                self._reads_runs = False

    def _new_run(self, reader: Any, shard: int, run: int, size: int) -> list[bytes]:
        """It is read when it is asked for again, so that a few scattered records cost no more than they must."""
        if (shard, run) not in self._asked_once:
            self._asked_once.add((shard, run))
            return []
        self._asked_once.discard((shard, run))
        try:
            return self._read(reader, shard, run, size)
        except RuntimeError:  # Its records are read one by one, so that only the damaged one fails.
            return self._held.setdefault((shard, run), [])

    def _read(self, reader: Any, shard: int, number: int, size: int) -> list[bytes]:
        first = number * size
        records = reader.read(first, min(first + size, reader.num_records()))
        needed_room = sum(map(len, records)) + _OVERHEAD_BYTES * len(records) + _LIST_OVERHEAD_BYTES
        if needed_room > min(self._room, _LARGEST_INFLATED_RUN_BYTES):
            self._reads_runs = False
        if needed_room <= self._room and self._held.setdefault((shard, number), records) is records:
            self._room -= needed_room
        return records
