"""Seeds the global generators for one sample, for libraries that draw from nothing else."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from headrace._users_code.generators import other_draws, seed_globals

# A loader's calls take turns already, but the script's own threads may index a dataset at once.
_ONE_AT_A_TIME = threading.RLock()


@contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """Afterwards the generators of Python, NumPy and torch go on as if nothing had drawn."""
    with _ONE_AT_A_TIME, other_draws():
        seed_globals(seed.to_bytes(8))
        yield
