"""Flips and quarter turns."""

import numpy as np

from headrace._core.memory import Array
from headrace._ops.arguments import probability
from headrace._ops.keypoints import require_flip_pairs
from headrace._ops.passes import MIRRORED, TRANSPOSED, UPSIDE_DOWN
from headrace._ops.roles import Roles
from headrace._ops.scene import MaskableGeometricOp, Scene
from headrace._order.keys import integers_below, uniform

_QUARTER_TURNS = np.array([0, TRANSPOSED | UPSIDE_DOWN, MIRRORED | UPSIDE_DOWN, TRANSPOSED | MIRRORED], np.uint8)


class _RandomFlip(MaskableGeometricOp):
    _fuses_as = "flip"
    _is_random = True
    _turn: int

    def __init__(self, p: float = 0.5) -> None:
        self._probability = probability(p)

    def _require_roles(self, roles: Roles) -> None:
        super()._require_roles(roles)
        require_flip_pairs(self, roles)

    def _move(self, scene: Scene, keys: Array) -> None:
        flips = uniform(keys, 1)[:, 0] < self._probability
        scene.turn(flips * np.uint8(self._turn))


class RandomHorizontalFlip(_RandomFlip):
    """Mirrors some images, so that left and right trade places.

    Args:
        p: The probability that an image is mirrored.

    Example:
        >>> tiny = hr.from_arrays({"image": np.uint8([[[1, 2], [3, 4]]])})
        >>> tiny.transform("image", T.RandomHorizontalFlip(p=1))[0]["image"].tolist()
        [[2, 1], [4, 3]]
    """

    _turn = MIRRORED


class RandomVerticalFlip(_RandomFlip):
    """Mirrors some images, so that top and bottom trade places.

    Args:
        p: The probability that an image is mirrored.

    Example:
        >>> tiny = hr.from_arrays({"image": np.uint8([[[1, 2], [3, 4]]])})
        >>> tiny.transform("image", T.RandomVerticalFlip(p=1))[0]["image"].tolist()
        [[3, 4], [1, 2]]
    """

    _turn = UPSIDE_DOWN


class RandomRot90(MaskableGeometricOp):
    """Turns an image by 0, 90, 180 or 270 degrees, each as likely.

    A quarter turn swaps the height and the width, so only square images keep one size.

    Args:
        p: The probability that an angle is drawn at all. Otherwise the image stays as it is.

    Example:
        >>> photos = hr.from_arrays({"image": np.zeros((4, 20, 40, 3), np.uint8)})
        >>> photos.transform("image", T.CenterCrop(16), T.RandomRot90())[0]["image"].shape
        (16, 16, 3)
    """

    _fuses_as = "flip"
    _is_random = True

    def __init__(self, p: float = 1.0) -> None:
        self._probability = probability(p)

    def _output_size(self, height: int | None, width: int | None, cell: int) -> tuple[int | None, int | None]:
        return (height, width) if height == width else (None, None)

    def _move(self, scene: Scene, keys: Array) -> None:
        draws = uniform(keys, 2)
        may_turn = draws[:, 0] < self._probability
        quarters = integers_below(draws[:, 1], 4) * may_turn
        scene.turn(_QUARTER_TURNS[quarters])
