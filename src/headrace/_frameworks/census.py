"""Counts the ranks on this machine through the process group, for launchers that do not say how many there are.

Those are Lightning's own on several machines, `torch.multiprocessing.spawn`, and any that starts JAX by its address.
"""

import socket
from contextlib import suppress

from headrace._core.launchers import launch_on_node
from headrace._core.machine import note_counted_ranks
from headrace._frameworks.groups import Store, attempts, group_store, store_key

# A rank waits this long for the others once. Any that come later are counted when its next iteration begins.
_PATIENCE_SECONDS = 2.0
# Launchers number the ranks of a machine consecutively, so only ranks with nearby numbers are asked.
# Asking for all ranks of a large job would take as many requests as the square of its size.
_MOST_RANKS_AWAY = 32

_hosts: dict[int, str] = {}
"""By rank, of the ranks that have been heard from."""


def count_ranks_on_node() -> None:
    store = group_store()
    if store is None or store.size == 1 or launch_on_node():
        return
    with suppress(RuntimeError):  # The store ends with the rank that serves it, which may have finished its work.
        _hear_from_nearby_ranks(store)
    note_counted_ranks(list(_hosts.values()).count(socket.gethostname()) or 1)


def _hear_from_nearby_ranks(store: Store) -> None:
    patience = 0.0
    if store.rank not in _hosts:
        _hosts[store.rank] = socket.gethostname()
        store.write(store_key("host", store.rank), _hosts[store.rank])
        patience = _PATIENCE_SECONDS
    nearby = set(range(max(store.rank - _MOST_RANKS_AWAY, 0), min(store.rank + _MOST_RANKS_AWAY + 1, store.size)))
    for _ in attempts(patience):
        for rank in nearby - _hosts.keys():
            if host := store.read(store_key("host", rank)):
                _hosts[rank] = host
        if nearby <= _hosts.keys():
            return
