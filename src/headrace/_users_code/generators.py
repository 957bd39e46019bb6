"""The global generators of Python, NumPy and torch. A library that nothing has imported is left alone."""

import hashlib
import os
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple


class _Global(NamedTuple):
    state: Callable[[Any], Any]
    seed: Callable[[Any, int], Any]
    restore: Callable[[Any, Any], Any]


def as_words(seed: int) -> list[int]:
    """NumPy's old generator takes 32 bits at a time, and with so few, samples of one epoch would share a seed."""
    return [seed & 0xFFFFFFFF, seed >> 32]


# By module. `torch.manual_seed` would seed every device too.
_GLOBALS = {
    "random": _Global(
        lambda module: module.getstate(),
        lambda module, seed: module.seed(seed),
        lambda module, state: module.setstate(state),
    ),
    "numpy.random": _Global(
        lambda module: module.get_state(legacy=False),
        lambda module, seed: module.seed(as_words(seed)),
        lambda module, state: module.set_state(state),
    ),
    "torch": _Global(
        lambda module: module.default_generator.get_state().numpy(),
        lambda module, seed: module.default_generator.manual_seed(seed),
        lambda module, state: module.default_generator.set_state(module.from_numpy(state)),
    ),
}


def seed_from(*parts: bytes) -> int:
    """A number of 64 bits."""
    return int.from_bytes(hashlib.blake2b(b"".join(parts), digest_size=8).digest())


def _loaded(names: Iterable[str]) -> dict[str, Any]:
    """Without those that another thread is still importing."""
    modules = {name: sys.modules[name] for name in names if sys.modules.get(name)}
    return {name: module for name, module in modules.items() if not getattr(module.__spec__, "_initializing", False)}


def seed_globals(key: bytes, names: Iterable[str] = _GLOBALS) -> None:
    """Each gets a seed of its own, since Python and NumPy draw the same numbers from the same one."""
    for name, module in _loaded(names).items():
        _GLOBALS[name].seed(module, seed_from(key, name.encode()))


@contextmanager
def other_draws(names: Iterable[str] = _GLOBALS) -> Iterator[None]:
    """Inside it, these generators give other numbers. Afterwards they go on as if nothing had drawn."""
    modules = _loaded(names)
    states = {name: _GLOBALS[name].state(module) for name, module in modules.items()}
    try:
        seed_globals(os.urandom(16), modules)  # Or the next call would get the same numbers.
        yield
    finally:
        for name, module in modules.items():
            _GLOBALS[name].restore(module, states[name])


def _states(names: Iterable[str]) -> dict[str, bytes]:
    return {name: pickle.dumps(_GLOBALS[name].state(module)) for name, module in _loaded(names).items()}


def _changed_since(states: dict[str, bytes]) -> set[str]:
    return {name for name, state in _states(states).items() if state != states[name]}


class DrawWatch:
    """Finds the global generators that users' code draws from, by their states around the turns of the first job.

    The consumer is waiting for that job, so the changes are not its own.
    """

    def __init__(self) -> None:
        self._is_watching = True
        self._drawn: set[str] = set()
        self._drawn_in_extra_calls: set[str] = set()
        self._before_turn: dict[str, bytes] = {}
        self._after_turn: dict[str, bytes] = {}
        self._after_first_job: dict[str, bytes] = {}

    @property
    def may_draw(self) -> bool:
        return self._is_watching or bool(self._drawn)

    @contextmanager
    def taking_no_draws(self) -> Iterator[None]:
        """For an extra call. Once the consumer runs, only the generators that such code has used are restored."""
        if not self._is_watching:
            with other_draws(self._drawn | self._drawn_in_extra_calls):
                yield
            return
        with other_draws():
            before = _states(_GLOBALS)
            yield
            self._drawn_in_extra_calls |= _changed_since(before)

    def turn_begins(self) -> None:
        if self._is_watching:
            self._before_turn = _states(_GLOBALS)

    def turn_ends(self) -> None:
        if self._is_watching:
            self._drawn |= _changed_since(self._before_turn)
        if self._drawn:
            self._after_turn = _states(self._drawn)

    def first_job_ends(self) -> None:
        self._is_watching = False
        self._after_first_job = _states(self._drawn)

    def drawn_by_others(self) -> set[str]:
        """Those of its generators that something else has used since the first job."""
        return _changed_since(self._after_first_job)

    def forget_draws_ahead(self) -> None:
        """For an iteration that is left early, and has taken as many draws as time allowed.

        Each generator gets a state that follows from the script's seed alone, unless the script has used it since.
        """
        for name in self._drawn - _changed_since(self._after_turn):
            seed_globals(self._after_first_job.get(name, b""), [name])
