"""The names that cache keys and fingerprints give to Headrace's classes. They stay when a class is renamed."""

from typing import Any, NamedTuple

import headrace.transforms as T
from headrace._core.errors import ReadError, RecordError
from headrace._core.ragged import Ragged
from headrace._core.schema import Feature
from headrace._ops.naming_axes import NameAxes
from headrace._ops.op import Function
from headrace._ops.renumbering import Renumber
from headrace._ops.roles import Boxes, Follower, Image, Keypoints, Mask, Masks


class StoredOp(NamedTuple):
    name: str
    version: int
    """Raise it whenever the op's results change, so that caches on disk are built again."""


BUILT_IN_OPS: dict[type, StoredOp] = {
    T.AmplitudeToDB: StoredOp("AmplitudeToDB", 1),
    T.CenterClip: StoredOp("CenterClip", 1),
    T.CenterCrop: StoredOp("CenterCrop", 1),
    T.ChannelsFirst: StoredOp("ChannelsFirst", 1),
    T.ColorJitter: StoredOp("ColorJitter", 1),
    T.ConvertBoxes: StoredOp("ConvertBoxes", 1),
    T.CutMix: StoredOp("CutMix", 1),
    T.DecodeAudio: StoredOp("DecodeAudio", 1),
    T.DecodeImage: StoredOp("DecodeImage", 2),
    T.DecodeNpy: StoredOp("DecodeNpy", 1),
    T.DecodeRaw: StoredOp("DecodeRaw", 1),
    T.DecodeTensor: StoredOp("DecodeTensor", 1),
    T.DrawMasks: StoredOp("DrawMasks", 1),
    T.FrequencyMasking: StoredOp("FrequencyMasking", 1),
    T.DecodeVideo: StoredOp("DecodeVideo", 1),
    T.GaussianBlur: StoredOp("GaussianBlur", 2),
    T.GaussianNoise: StoredOp("GaussianNoise", 1),
    T.Grayscale: StoredOp("Grayscale", 2),
    T.LetterBox: StoredOp("LetterBox", 1),
    T.MelSpectrogram: StoredOp("MelSpectrogram", 1),
    T.MixUp: StoredOp("MixUp", 1),
    T.Mosaic: StoredOp("Mosaic", 1),
    T.Normalize: StoredOp("Normalize", 1),
    T.Pad: StoredOp("Pad", 1),
    T.RandAugment: StoredOp("RandAugment", 1),
    T.RandomAffine: StoredOp("RandomAffine", 1),
    T.RandomApply: StoredOp("RandomApply", 1),
    T.RandomChoice: StoredOp("RandomChoice", 1),
    T.RandomClip: StoredOp("RandomClip", 1),
    T.RandomCrop: StoredOp("RandomCrop", 1),
    T.RandomErasing: StoredOp("RandomErasing", 1),
    T.RandomGrayscale: StoredOp("RandomGrayscale", 1),
    T.RandomHorizontalFlip: StoredOp("RandomHorizontalFlip", 1),
    T.RandomIoUCrop: StoredOp("RandomIoUCrop", 1),
    T.RandomResizedCrop: StoredOp("RandomResizedCrop", 1),
    T.RandomRot90: StoredOp("RandomRot90", 1),
    T.RandomRotation: StoredOp("RandomRotation", 1),
    T.RandomSolarize: StoredOp("RandomSolarize", 1),
    T.RandomVerticalFlip: StoredOp("RandomVerticalFlip", 1),
    T.RandomZoomOut: StoredOp("RandomZoomOut", 1),
    T.ReadFile: StoredOp("ReadFile", 1),
    T.Resize: StoredOp("Resize", 1),
    T.ResizeToBucket: StoredOp("ResizeToBucket", 1),
    T.ScaleJitter: StoredOp("ScaleJitter", 1),
    T.TimmRandAugment: StoredOp("TimmRandAugment", 1),
    T.SpecAugment: StoredOp("SpecAugment", 1),
    T.TimeMasking: StoredOp("TimeMasking", 1),
    T.ToDtype: StoredOp("ToDtype", 1),
    T.TrivialAugmentWide: StoredOp("TrivialAugmentWide", 1),
    NameAxes: StoredOp("with_axes", 1),
    Renumber: StoredOp("with_classes", 1),
}

_NAMES: dict[type, str] = {
    **{kind: stored.name for kind, stored in BUILT_IN_OPS.items()},
    T.Op: "Op",
    T.Pillow: "Pillow",
    T.Torchvision: "Torchvision",
    Boxes: "Boxes",
    Feature: "Feature",
    Follower: "Follower",
    Function: "Function",
    Image: "Image",
    Keypoints: "Keypoints",
    Mask: "Mask",
    Masks: "Masks",
    Ragged: "Ragged",
    ReadError: "ReadError",
    RecordError: "RecordError",
}


def stored_class_name(kind: type) -> str:
    """A class that this layer may not import sets `_stored_name`. Users' classes, also subclasses, keep their own."""
    if kind in _NAMES:
        return _NAMES[kind]
    return str(vars(kind).get("_stored_name", kind.__name__))


def stored_name(code: Any) -> str:
    """Of a function or a class, or else of the object's class."""
    if isinstance(code, type):
        return stored_class_name(code)
    return str(getattr(code, "__name__", stored_class_name(type(code))))
