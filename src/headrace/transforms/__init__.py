"""The ops that `Dataset.transform` takes. Names, arguments and defaults follow torchvision's."""

from headrace.transforms._affine import RandomAffine
from headrace.transforms._auto_augment import RandAugment, TrivialAugmentWide
from headrace.transforms._choice import RandomApply, RandomChoice
from headrace.transforms._colour import ColorJitter, GaussianBlur, Grayscale
from headrace.transforms._crops import CenterCrop, Pad, RandomCrop, RandomResizedCrop, Resize
from headrace.transforms._decode_image import DecodeImage
from headrace.transforms._decode_raw import DecodeRaw
from headrace.transforms._decode_tensor import DecodeTensor
from headrace.transforms._erasing import RandomErasing
from headrace.transforms._mixing import CutMix, MixUp
from headrace.transforms._op import Op
from headrace.transforms._read_file import ReadFile
from headrace.transforms._torchvision import Torchvision
from headrace.transforms._turns import RandomHorizontalFlip, RandomRot90, RandomVerticalFlip
from headrace.transforms._values import ChannelsFirst, Normalize, ToDtype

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
