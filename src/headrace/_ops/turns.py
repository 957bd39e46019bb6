"""Flips and quarter turns."""

import numpy as np

from headrace._core.memory import Array
from headrace._ops.arguments import probability
from headrace._ops.passes import MIRRORED, TRANSPOSED, UPSIDE_DOWN
from headrace._ops.scene import MaskableGeometricOp, Scene
from headrace._order.keys import integers_below, uniform

_QUARTER_TURNS = np.array([0, TRANSPOSED | UPSIDE_DOWN, MIRRORED | UPSIDE_DOWN, TRANSPOSED | MIRRORED], np.uint8)


class _RandomFlip(MaskableGeometricOp):
    _fuses_as = "flip"
    _is_random = True
    _turn: int

    def __init__(self, p: float = 0.5) -> None:
        self._probability = probability(p)

    def _move(self, scene: Scene, keys: Array) -> None:
        flips = uniform(keys, 1)[:, 0] < self._probability
        scene.turn(flips * np.uint8(self._turn))


class RandomHorizontalFlip(_RandomFlip):
    """Mirrors left and right with probability `p`."""

    _turn = MIRRORED


class RandomVerticalFlip(_RandomFlip):
    """Mirrors top and bottom with probability `p`."""

    _turn = UPSIDE_DOWN


class RandomRot90(MaskableGeometricOp):
    """With probability `p`, turns by 0, 90, 180 or 270 degrees, each as likely."""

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
