"""Gives torchvision a generator of its own, in one thread. It takes no argument for one."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_DRAWING = {
    *(torch.rand, torch.randn, torch.randint, torch.randperm, torch.multinomial, torch.bernoulli, torch.normal),
    *(torch.poisson, torch._sample_dirichlet),
    *(torch.Tensor.uniform_, torch.Tensor.normal_, torch.Tensor.random_, torch.Tensor.bernoulli_),
}


class OwnDraws(TorchFunctionMode):  # type: ignore[misc]
    """Within it, this thread draws what it would after `torch.manual_seed(seed)`. The global generator is untouched."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._generator = torch.Generator().manual_seed(seed)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is torch.randn_like:  # Older versions of it take no generator.
            return torch.empty_like(*args, **kwargs).normal_(generator=self._generator)
        if func in _DRAWING and kwargs.get("generator") is None:
            kwargs = {**kwargs, "generator": self._generator}
        return func(*args, **kwargs)
