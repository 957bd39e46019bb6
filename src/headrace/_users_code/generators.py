"""The global generators of Python, NumPy and torch. A library that nothing has imported is left alone."""

import hashlib
import os
import pickle
import sys
import threading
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
def other_draws() -> Iterator[None]:
    """Inside it, the generators give other numbers. Afterwards they go on as if nothing had drawn."""
    modules = _loaded(_GLOBALS)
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


@contextmanager
def keeping_seeds_inside() -> Iterator[None]:
    """For code that may seed a generator, as with `torch.manual_seed(index)`, while the script waits for it.

    The script's draws would then be the same after each such sample. So a generator that the code has used goes on
    from a seed that follows from its state before. Restoring that state would repeat the code's own draws instead.
    """
    if threading.current_thread() is not threading.main_thread():  # The script may be drawing, or seeding.
        yield
        return
    before = _states(_GLOBALS)
    on_gpus = _states_on_gpus()
    yield
    for name in _changed_since(before):
        seed_globals(before[name], [name])
    for generator, state in on_gpus:
        if _state_of(generator) != state:
            generator.manual_seed(seed_from(state))


def _states_on_gpus() -> list[tuple[Any, bytes]]:
    """`torch.manual_seed` seeds these too. There are none until the script has used CUDA."""
    generators = getattr(sys.modules.get("torch.cuda"), "default_generators", ())
    return [(generator, _state_of(generator)) for generator in generators]


def _state_of(generator: Any) -> bytes:
    return bytes(generator.get_state().numpy())
