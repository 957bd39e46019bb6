"""The ops that `Dataset.transform` takes. Names, arguments and defaults follow torchvision's."""

from headrace._ops.affine import RandomAffine
from headrace._ops.auto_augment import RandAugment, TrivialAugmentWide
from headrace._ops.choice import RandomApply, RandomChoice
from headrace._ops.colour import ColorJitter, GaussianBlur, Grayscale
from headrace._ops.crops import CenterCrop, Pad, RandomCrop, RandomResizedCrop, Resize
from headrace._ops.decode_image import DecodeImage
from headrace._ops.decode_raw import DecodeRaw
from headrace._ops.decode_tensor import DecodeTensor
from headrace._ops.erasing import RandomErasing
from headrace._ops.mixing import CutMix, MixUp
from headrace._ops.op import Op
from headrace._ops.read_file import ReadFile
from headrace._ops.torchvision import Torchvision
from headrace._ops.turns import RandomHorizontalFlip, RandomRot90, RandomVerticalFlip
from headrace._ops.values import ChannelsFirst, Normalize, ToDtype

__all__ = [
    "CenterCrop",
    "ChannelsFirst",
    "ColorJitter",
    "CutMix",
    "DecodeImage",
    "DecodeRaw",
    "DecodeTensor",
    "GaussianBlur",
    "Grayscale",
    "MixUp",
    "Normalize",
    "Op",
    "Pad",
    "RandAugment",
    "RandomAffine",
    "RandomApply",
    "RandomChoice",
    "RandomCrop",
    "RandomErasing",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomRot90",
    "RandomVerticalFlip",
    "ReadFile",
    "Resize",
    "ToDtype",
    "Torchvision",
    "TrivialAugmentWide",
]
