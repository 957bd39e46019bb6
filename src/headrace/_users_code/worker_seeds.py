"""Seeds a worker's generators before each call of users' code. All workers start as copies, and would draw alike."""

import gc
import random
import sys
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from headrace._users_code.generators import as_words, seed_from, seed_globals

_Seeder = Callable[[int], Any]


class WorkerSeeds:
    """For one dataset in one worker."""

    def __init__(self) -> None:
        self._calls: Counter[tuple[int, str]] = Counter()
        self._held: list[tuple[bytes, _Seeder]] | None = None

    def start_over(self) -> None:
        """Rows that are computed again get the same draws again."""
        self._calls.clear()

    def seed(self, row_key: int, name: str) -> None:
        """A row that meets the same code twice, as for two views of an image, draws anew."""
        self._calls[row_key, name] += 1
        key = f"{row_key} {name} {self._calls[row_key, name]}".encode()
        for first_state, seeder in self._held or ():
            seeder(seed_from(key, first_state))
        seed_globals(key)
        if opencv := sys.modules.get("cv2"):
            opencv.setRNGSeed(seed_from(key) >> 33)  # It takes a C int.

    def find_held_generators(self) -> None:
        """Those that objects hold, as albumentations' transforms do, and those of modules.

        It must come before the first task, or it would also find the generators that functions get as `rng`.
        Each is known by its first state, which is the same in all workers. Two that were in step stay in step.
        """
        if self._held is None:
            found = [*_of_python_and_numpy(), *_of_torch()]
            self._held = [(_digest_of(state), seeder) for state, seeder in found]


def _digest_of(state: Any) -> bytes:
    return seed_from(repr(state).encode()).to_bytes(8)


def _of_python_and_numpy() -> list[tuple[Any, _Seeder]]:
    global_ones = (random.random.__self__, np.random.random.__self__)  # type: ignore[attr-defined]
    kinds = {random.Random, np.random.Generator, np.random.RandomState}
    found: list[tuple[Any, _Seeder]] = []
    generators = [value for value in gc.get_objects() if type(value) in kinds and value not in global_ones]
    for generator in generators:
        if isinstance(generator, random.Random):
            found.append((generator.getstate(), generator.seed))
        elif isinstance(generator, np.random.Generator):
            found.append((generator.bit_generator.state, partial(_seed_bits, generator.bit_generator)))
        else:
            found.append((generator.get_state(legacy=False), partial(_seed_random_state, generator)))
    return found


def _seed_bits(bits: Any, seed: int) -> None:
    bits.state = type(bits)(seed).state


def _seed_random_state(generator: Any, seed: int) -> None:
    if isinstance(generator._bit_generator, np.random.MT19937):
        generator.seed(as_words(seed))
    else:
        _seed_bits(generator._bit_generator, seed)


def _of_torch() -> list[tuple[Any, _Seeder]]:
    """The garbage collector lists neither these, nor a dict that holds nothing that it lists."""
    if not (torch := sys.modules.get("torch")):
        return []
    held = gc.get_referents(*gc.get_objects())
    unlisted_dicts = [value for value in held if type(value) is dict and not gc.is_tracked(value)]
    held += gc.get_referents(*unlisted_dicts)
    generators = {id(value): value for value in held if type(value) is torch.Generator}
    generators.pop(id(torch.default_generator), None)
    on_cpu = [generator for generator in generators.values() if generator.device.type == "cpu"]
    return [(generator.get_state().numpy().tobytes(), generator.manual_seed) for generator in on_cpu]
