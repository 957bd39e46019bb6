"""The ops that `Dataset.transform` takes. Names, arguments and defaults follow torchvision's."""

from headrace.transforms._decode_image import DecodeImage
from headrace.transforms._decode_raw import DecodeRaw
from headrace.transforms._decode_tensor import DecodeTensor
from headrace.transforms._geometry import CenterCrop, RandomCrop, RandomHorizontalFlip, RandomResizedCrop, Resize
from headrace.transforms._op import Op
from headrace.transforms._torchvision import Torchvision
from headrace.transforms._values import ChannelsFirst, Normalize, ToDtype

__all__ = [
    "CenterCrop",
    "ChannelsFirst",
    "DecodeImage",
    "DecodeRaw",
    "DecodeTensor",
    "Normalize",
    "Op",
    "RandomCrop",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "Resize",
    "ToDtype",
    "Torchvision",
]
