"""The random ops whose draws change neither the size of an image nor its type."""

from headrace._ops import op_traits
from headrace._ops.affine import RandomAffine
from headrace._ops.auto_augment import Uint8Augment
from headrace._ops.choice import RandomApply, RandomChoice
from headrace._ops.colour import ColorJitter, GaussianBlur, RandomGrayscale, RandomSolarize
from headrace._ops.erasing import RandomErasing
from headrace._ops.noise import GaussianNoise
from headrace._ops.op import Op
from headrace._ops.turns import RandomHorizontalFlip, RandomVerticalFlip

_KEEP_SIZE = (
    ColorJitter,
    GaussianBlur,
    GaussianNoise,
    RandomAffine,
    RandomErasing,
    RandomGrayscale,
    RandomHorizontalFlip,
    RandomSolarize,
    RandomVerticalFlip,
    Uint8Augment,
)


def only_varies_pixels(op: Op) -> bool:
    if isinstance(op, RandomApply | RandomChoice):
        return all(map(only_varies_pixels, op_traits.inner_ops(op)))
    return isinstance(op, _KEEP_SIZE)
