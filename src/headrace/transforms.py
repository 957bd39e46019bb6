"""The ops that `Dataset.transform` takes. Names, arguments and defaults follow torchvision's."""

from headrace._core.publishing import publish_ops as _publish_ops
from headrace._ops.affine import RandomAffine, RandomRotation
from headrace._ops.aspect_buckets import ResizeToBucket
from headrace._ops.audio.clips import CenterClip, RandomClip
from headrace._ops.audio.decode import DecodeAudio
from headrace._ops.audio.masking import FrequencyMasking, SpecAugment, TimeMasking
from headrace._ops.audio.spectrograms import AmplitudeToDB, MelSpectrogram
from headrace._ops.auto_augment import RandAugment, TrivialAugmentWide
from headrace._ops.choice import RandomApply, RandomChoice
from headrace._ops.colour import ColorJitter, GaussianBlur, Grayscale, RandomGrayscale, RandomSolarize
from headrace._ops.convert_boxes import ConvertBoxes
from headrace._ops.crops import CenterCrop, Pad, RandomCrop, RandomResizedCrop, Resize
from headrace._ops.decode_image import DecodeImage
from headrace._ops.decode_npy import DecodeNpy
from headrace._ops.decode_raw import DecodeRaw
from headrace._ops.decode_tensor import DecodeTensor
from headrace._ops.detection import DrawMasks, LetterBox, RandomIoUCrop, RandomZoomOut, ScaleJitter
from headrace._ops.erasing import RandomErasing
from headrace._ops.mixing import CutMix, MixUp
from headrace._ops.mosaic import Mosaic
from headrace._ops.noise import GaussianNoise
from headrace._ops.op import Op
from headrace._ops.pillow_transforms import Pillow
from headrace._ops.read_file import ReadFile
from headrace._ops.timm_augment import TimmRandAugment
from headrace._ops.torchvision import Torchvision
from headrace._ops.turns import RandomHorizontalFlip, RandomRot90, RandomVerticalFlip
from headrace._ops.values import ChannelsFirst, Normalize, ToDtype
from headrace._ops.video.decode_video import DecodeVideo

__all__ = [
    "AmplitudeToDB",
    "CenterClip",
    "CenterCrop",
    "ChannelsFirst",
    "ColorJitter",
    "ConvertBoxes",
    "CutMix",
    "DecodeAudio",
    "DecodeImage",
    "DecodeNpy",
    "DecodeRaw",
    "DecodeTensor",
    "DecodeVideo",
    "DrawMasks",
    "FrequencyMasking",
    "GaussianBlur",
    "GaussianNoise",
    "Grayscale",
    "LetterBox",
    "MelSpectrogram",
    "MixUp",
    "Mosaic",
    "Normalize",
    "Op",
    "Pad",
    "Pillow",
    "RandAugment",
    "RandomAffine",
    "RandomApply",
    "RandomChoice",
    "RandomClip",
    "RandomCrop",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomIoUCrop",
    "RandomResizedCrop",
    "RandomRot90",
    "RandomRotation",
    "RandomSolarize",
    "RandomVerticalFlip",
    "RandomZoomOut",
    "ReadFile",
    "Resize",
    "ResizeToBucket",
    "ScaleJitter",
    "SpecAugment",
    "TimeMasking",
    "TimmRandAugment",
    "ToDtype",
    "Torchvision",
    "TrivialAugmentWide",
]

_publish_ops(globals())
