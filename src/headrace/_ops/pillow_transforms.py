"""Transforms that want a Pillow image, as timm's do."""

from contextlib import nullcontext
from typing import Any

import numpy as np

from headrace._core.axes import PLANES
from headrace._core.memory import Array
from headrace._core.schema import UNKNOWN, Feature
from headrace._ops.inputs import require_image
from headrace._ops.layouts import is_clip
from headrace._ops.op import Chunk, Pending, name_of, run_per_sample
from headrace._ops.roles import Image, Roles
from headrace._ops.torchvision import Torchvision, is_torchvision, makes_tensor, steps_in
from headrace._users_code.calling import UsersCode
from headrace._users_code.sample_seeds import seeded_globals

_TIMMS_FOR_TENSORS = ("RandomErasing", "Patchify")
_TIMMS_THAT_MOVE_NOTHING = ("MaybePILToTensor", "MaybeToTensor", "RandomErasing", "ToNumpy", "ToTensor")


def wants_pillow(op: Any) -> bool:
    """Whether it is a transform of timm's that takes a Pillow image, or holds one."""
    classes = _timms_classes_in(op)
    if not classes:
        return False
    if not is_torchvision(op):  # A class of the user's own may make its Pillow images itself.
        return type(op).__module__.startswith("timm.data.") and type(op).__name__ not in _TIMMS_FOR_TENSORS
    return makes_tensor(op) or any(kind.__module__ == "timm.data.auto_augment" for kind in classes)


def _timms_classes_in(op: Any) -> list[type]:
    bases = [base for step in steps_in(op) for base in type(step).__mro__]
    return [base for base in bases if base.__module__.startswith("timm.data.")]


class Pillow(Torchvision):
    """Runs a transform or a function that takes a Pillow image.

    `Dataset.transform` wraps timm's transforms in this op by itself. The op takes uint8 images, without masks or boxes.
    A Pillow image comes back as height x width x channel, and a tensor or an array comes back as it is.

    The global generators of Python, NumPy and torch are seeded for each sample and put back afterwards, so the calls
    always take turns. Several columns must have one size, and get the same draws.

    Args:
        op: A callable that takes one Pillow image, and returns an image, a tensor or an array.

    Example:
        >>> from PIL import ImageOps
        >>> black = hr.from_arrays({"image": np.zeros((1, 8, 8, 3), np.uint8)})
        >>> black.transform("image", T.Pillow(ImageOps.invert))[0]["image"][0, 0].tolist()
        [255, 255, 255]
    """

    def __init__(self, op: Any) -> None:
        if isinstance(op, type) or not callable(op):
            raise TypeError(f"T.Pillow takes a function, or an instance of a transform; got {op!r}.")
        super().__init__(op)
        self._minds_axes = True
        self._is_geometric = any(kind.__name__ not in _TIMMS_THAT_MOVE_NOTHING for kind in _timms_classes_in(op))

    def __repr__(self) -> str:
        return f"Pillow({name_of(self._op)})"

    @property
    def _is_seeded(self) -> bool:
        return True

    def output(self, feature: Feature) -> Feature:
        require_image(self, feature)
        if is_clip(feature):
            raise TypeError(f"{self} takes one image, not a clip.")
        if str(feature.dtype) not in ("None", "uint8"):
            raise TypeError(f"{self} {_needs_uint8(feature.dtype)}.")
        return Feature(None, None, axes=PLANES) if self._makes_tensor else UNKNOWN

    def _users_code(self, concurrent: bool) -> list[UsersCode]:
        return [UsersCode(self._op, f"transform({name_of(self._op)})", concurrent=False)]

    def _require_roles(self, roles: Roles) -> None:
        if any(role != Image() for role in roles.each):
            raise TypeError(
                f"{self} takes only images of one scale, and cannot move masks or boxes. Use Headrace's own ops, "
                f"such as T.TimmRandAugment, or those of torchvision.transforms.v2."
            )

    def _run(self, columns: list[Pending], chunk: Chunk) -> list[Pending]:
        def transform(images: tuple[Any, ...], rng: Any) -> list[Array]:
            if rng is None:
                return [self._transformed(image, None) for image in images]
            if len({np.shape(image)[:2] for image in images}) > 1:
                raise ValueError("the images differ in size, so the same draws would not give the same area")
            seed = int(rng.integers(2**63))
            return [self._transformed(image, seed) for image in images]

        return run_per_sample(self, transform, columns, chunk, self._may_draw and len(chunk.keys) > 0)

    def _transformed(self, image: Array, seed: int | None) -> Array:
        from PIL import Image as pillow

        dtype = getattr(image, "dtype", type(image).__name__)
        if dtype != np.uint8:
            raise TypeError(f"{self} {_needs_uint8(dtype)}")
        has_one_channel = image.shape[2:] == (1,)
        given: Any = image
        if self._takes_pil:
            given = pillow.fromarray(image[..., 0] if has_one_channel else image)

        with nullcontext() if seed is None else seeded_globals(seed):
            result = self._op(given)

        if isinstance(result, pillow.Image):
            pixels = np.asarray(result)
            return np.atleast_3d(pixels) if has_one_channel else pixels
        if not hasattr(result, "__array__"):
            raise TypeError(f"{self} must return one image, tensor or array, not {type(result).__name__}")
        return np.asarray(result)


def _needs_uint8(dtype: Any) -> str:
    return f"takes uint8 images, not {dtype}. Put it after T.DecodeImage, and before T.Normalize and T.ToDtype"
