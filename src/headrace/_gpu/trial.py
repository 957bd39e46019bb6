"""A few made-up photos that take the kernels through every kind of step."""

import io
from typing import Any

import numpy as np
from PIL import ExifTags, Image

import headrace.transforms as T
from headrace._gpu.comparison import DAMAGED, SAME, Comparer
from headrace._gpu.renderer import Renderer
from headrace._plan.nodes import Read
from headrace._sources.arrays import ArraySource

# Each photo is drawn for this often, so that RandAugment picks each of its changes.
_COPIES = 6


def require_agreement(renderer: Renderer) -> None:
    """Raises RuntimeError unless the kernels give the CPU's bits for each sound photo, and reject a damaged one."""
    photos = _photos()
    _try(renderer, [*photos, _with_a_gap(photos[0])], [T.DecodeImage()], last=DAMAGED)
    recipes, decode = _recipes(), T.DecodeImage(apply_exif_orientation=True)
    for ops in recipes:
        _try(renderer, photos * _COPIES, [decode, *ops])
    _try(renderer, photos, [decode, *recipes[-1]], only_finishes=True)
    _try(renderer, [np.asarray(Image.open(io.BytesIO(photos[1])))] * _COPIES, recipes[0])


def _try(renderer: Renderer, images: list[Any], ops: list[Any], last: str = SAME, only_finishes: bool = False) -> None:
    """`last` is how the last image should fare."""
    comparer = Comparer(renderer, Read(ArraySource({"image": images})), ops)
    outcomes = comparer.compare(np.arange(len(images)), only_finishes).outcomes
    for outcome, wanted in zip(outcomes, [SAME] * (len(images) - 1) + [last], strict=True):
        if outcome != wanted:
            raise RuntimeError(f"the kernels' trial of {' + '.join(map(repr, ops))} ended with: {outcome}")


def _recipes() -> list[list[Any]]:
    normalize = T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    usual = [T.RandomResizedCrop(72), T.RandomHorizontalFlip(), normalize, T.ChannelsFirst(), T.ToDtype("bfloat16")]
    framed = [T.Resize(50, "bicubic"), T.RandomCrop(48, 6, padding_mode="reflect"), T.RandomRot90()]
    changed = [T.Resize((40, 56), "nearest"), T.ColorJitter(0.4, 0.4, 0.4, 0.1), T.GaussianBlur(7), T.Grayscale(3)]
    warped = [T.CenterCrop(48), T.RandAugment(4, interpolation="bilinear"), T.RandomAffine(30, interpolation="bicubic")]
    erased = [T.CenterCrop(48), T.TrivialAugmentWide(), normalize, T.RandomErasing(value="random")]
    as_timm = [T.CenterCrop(48), T.TimmRandAugment("rand-m9-n4-p1"), T.GaussianNoise()]
    return [usual, framed, changed, warped, as_timm, erased]


def _photos() -> list[bytes]:
    """The first is large enough that hundreds of threads read its codes."""
    rng, turned = np.random.default_rng(0), Image.Exif()
    turned[ExifTags.Base.Orientation] = 6

    def photo(height: int, width: int, mode: str = "RGB", **options: Any) -> bytes:
        shapes = Image.fromarray(rng.integers(0, 200, (5, 6, 3), np.uint8)).resize((width, height))
        grain = rng.integers(0, 56, (height, width, 3), np.uint8)
        file = io.BytesIO()
        Image.fromarray(np.asarray(shapes) // 5 * 4 + grain).convert(mode).save(file, "JPEG", quality=92, **options)
        return file.getvalue()

    return [
        photo(333, 450, subsampling=2),
        photo(97, 131, subsampling=1, optimize=True),
        photo(120, 77, subsampling=0, exif=turned),
        photo(64, 99, "L"),
        photo(150, 203, subsampling=2, restart_marker_blocks=3),
    ]


def _with_a_gap(photo: bytes) -> bytes:
    return photo[: len(photo) // 2].rstrip(b"\xff") + b"\xff\xd9"
