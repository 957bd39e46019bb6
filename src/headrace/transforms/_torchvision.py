"""torchvision's transforms among the ops. Given NumPy arrays, many of them would silently do nothing."""

from typing import Any

from headrace._schema import Feature
from headrace.transforms._inputs import looks_channels_first, require_numbers
from headrace.transforms._op import Chunk, Op, Pending, run_per_sample

_TENSOR_MAKERS = ("ToTensor", "PILToTensor", "ToImage")


def is_torchvision(op: Any) -> bool:
    return any(base.__module__.startswith("torchvision.transforms") for base in type(op).__mro__)


class Torchvision(Op):
    """Runs a torchvision transform on each image. `transform` wraps them in this by itself.

    The transform gets a tensor and the result keeps the column's layout. If it holds `ToTensor`,
    `PILToTensor` or `ToImage`, it gets a PIL image instead, and the result is channels-first.
    It draws from torch's global generator, so the loader's seed does not repeat it.
    """

    def __init__(self, op: Any) -> None:
        self._op, self._makes_tensor = op, _makes_tensor(op)
        self._takes_pil = type(_first_step(op)).__name__ != "ToPILImage"

    def __repr__(self) -> str:
        return f"Torchvision({type(self._op).__name__})"

    def output(self, feature: Feature) -> Feature:
        require_numbers(self, feature)
        if self._makes_tensor and feature.channels_first:
            raise TypeError(f"{self} makes a tensor of a PIL image, so it cannot follow T.ChannelsFirst().")
        return Feature(None, None, channels_first=self._makes_tensor or feature.channels_first)

    def _run(self, columns: list[Pending], chunk: Chunk) -> list[Pending]:
        from headrace._frameworks.torchvision import call_on_tensors, call_to_make_tensors

        def transform(images: tuple[Any, ...], rng: None) -> list[Any]:
            if self._makes_tensor:
                return call_to_make_tensors(self._op, images, as_pil=self._takes_pil)
            layouts = zip(chunk.features, images, strict=True)
            return call_on_tensors(
                self._op, images, [f.channels_first or looks_channels_first(i.shape) for f, i in layouts]
            )

        return run_per_sample(transform, columns, chunk, is_random=False)


def _makes_tensor(op: Any) -> bool:
    return type(op).__name__ in _TENSOR_MAKERS or any(map(_makes_tensor, getattr(op, "transforms", ())))


def _first_step(op: Any) -> Any:
    return _first_step(op.transforms[0]) if getattr(op, "transforms", None) else op
