"""The CPU time of detectors' input pipelines, against torchvision v2 and OpenCV. All run in one thread, in turns."""

import io
import statistics
import time
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

_PHOTOS, _BATCH = 128, 8
_JITTERED_SIDE, _MOSAIC_SIDE = 1024, 640
# As in COCO.
_LONGER_SIDE, _MEAN_OBJECTS, _CORNERS, _CROWDS = 640, 7.3, 24, 0.01

Epoch = Callable[[], Iterator[dict[str, Any]]]


def _annotation(rng: np.random.Generator, height: int, width: int) -> dict[str, Any]:
    """A blob of any size from a speck to most of the photo."""
    extent = np.array([width, height])
    angles = np.linspace(0, 2 * np.pi, _CORNERS, endpoint=False)
    outline = np.column_stack([np.cos(angles), np.sin(angles)]) * rng.uniform(0.7, 1, (_CORNERS, 1))
    radii = extent * np.exp(rng.uniform(np.log(0.02), np.log(0.4)))
    points = (rng.uniform(radii, extent - radii) + outline * radii).round(2)
    start, end = points.min(axis=0), points.max(axis=0)
    segmentation: Any = [points.ravel().tolist()]
    if rng.random() < _CROWDS:
        crowd = np.zeros((width, height), bool)
        crowd[int(start[0]) : int(end[0]), int(start[1]) : int(end[1])] = True
        changes = np.flatnonzero(np.diff(crowd.ravel(), prepend=False))
        segmentation = {"size": [height, width], "counts": np.diff([0, *changes, crowd.size]).tolist()}
    return {"box": [*start, *end], "label": int(rng.integers(80)), "segmentation": segmentation}


def _write_samples(photos: Path, folder: Path, count: int) -> list[dict[str, Any]]:
    """Photos of COCO's size, with made-up objects."""
    import headrace as hr

    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    samples = []
    for number, stored in enumerate(hr.read_images(photos).shuffle().take(count)):
        photo = Image.open(io.BytesIO(stored["image"])).convert("RGB")
        width, height = (round(side * _LONGER_SIDE / max(photo.size)) for side in photo.size)
        path = folder / f"{number}.jpg"
        photo.resize((width, height), Image.Resampling.BICUBIC).save(path, quality=95)
        objects = [_annotation(rng, height, width) for _ in range(rng.geometric(1 / _MEAN_OBJECTS))]
        sample = {
            "image": str(path),
            "boxes": np.array([each["box"] for each in objects], np.float32),
            "labels": np.array([each["label"] for each in objects]),
            "masks": [each["segmentation"] for each in objects],
        }
        samples.append(sample)
    return samples


def _ours(samples: list[dict[str, Any]], ops: list[Any], with_masks: bool = False) -> Epoch:
    import headrace as hr
    import headrace.transforms as T

    columns = {name: [sample[name] for sample in samples] for name in ("image", "boxes", "labels")}
    roles: dict[str, Any] = {"image": hr.Image(), "boxes": hr.Boxes(follow="labels")}
    if with_masks:
        columns["masks"] = [hr.Masks.encode(sample["masks"]) for sample in samples]
        roles["masks"] = hr.Masks()
    dataset = hr.from_arrays(columns).transform(roles, T.ReadFile(), T.DecodeImage(), *ops, T.ChannelsFirst())
    loader = dataset.batch(_BATCH).to_numpy(threads=0, seed=0)

    def epoch() -> Iterator[dict[str, Any]]:
        for batch in loader:
            for row in range(len(batch["image"])):
                yield {name: column[row] for name, column in batch.items()}

    return epoch


def _jitter_by_torchvision(samples: list[dict[str, Any]], with_masks: bool) -> Epoch:
    """The `lsj` recipe of torchvision's references, on uint8 tensors, which is its fastest form."""
    import torch
    from pycocotools import mask as coco
    from torchvision import tv_tensors
    from torchvision.io import decode_image
    from torchvision.transforms import v2

    torch.set_num_threads(1)
    transform = v2.Compose(
        [
            v2.ScaleJitter((_JITTERED_SIDE, _JITTERED_SIDE)),
            v2.RandomCrop(_JITTERED_SIDE, pad_if_needed=True),
            v2.RandomHorizontalFlip(),
            v2.SanitizeBoundingBoxes(),
        ]
    )

    def drawn(segmentation: Any, height: int, width: int) -> Any:
        runs = coco.frPyObjects(segmentation, height, width)
        return torch.from_numpy(coco.decode(coco.merge(runs) if isinstance(runs, list) else runs))

    def load(sample: dict[str, Any]) -> dict[str, Any]:
        image = tv_tensors.Image(decode_image(sample["image"], "RGB"))
        boxes = tv_tensors.BoundingBoxes(sample["boxes"], format="XYXY", canvas_size=image.shape[1:])
        target = {"boxes": boxes, "labels": torch.from_numpy(sample["labels"])}
        if with_masks:
            target["masks"] = tv_tensors.Mask(torch.stack([drawn(each, *image.shape[1:]) for each in sample["masks"]]))
        image, target = transform(image, target)
        return {"image": image, **target}

    return lambda: _in_batches(load, samples, torch.stack)


def _mosaic_by_opencv(samples: list[dict[str, Any]]) -> Epoch:
    """Four photos on a canvas of twice the size, and one warp that scales, shifts and crops it, as YOLOv5 does."""
    import cv2

    cv2.setNumThreads(1)
    rng, side = np.random.default_rng(0), _MOSAIC_SIDE

    def load(sample: dict[str, Any]) -> dict[str, Any]:
        canvas = np.full((2 * side, 2 * side, 3), 114, np.uint8)
        meeting = rng.integers(side // 2, 3 * side // 2, 2)
        members = [sample, *(samples[number] for number in rng.integers(len(samples), size=3))]
        placed_boxes = []
        for member, ends_at_meeting in zip(members, [(1, 1), (0, 1), (1, 0), (0, 0)], strict=True):
            photo = cv2.imread(member["image"])  # Its longer side is `side` already, so it needs no resize.
            extent = np.array(photo.shape[1::-1])
            corner = meeting - extent * ends_at_meeting
            (left, top), (right, bottom) = np.maximum(corner, 0), np.minimum(corner + extent, 2 * side)
            canvas[top:bottom, left:right] = photo[top - corner[1] :, left - corner[0] :][
                : bottom - top, : right - left
            ]
            placed_boxes.append((member["boxes"] + np.tile(corner, 2)).clip(0, 2 * side))

        scale = rng.uniform(0.5, 1.5)
        shift = side * rng.uniform(0.4, 0.6, 2) - side * scale
        matrix = np.array([[scale, 0, shift[0]], [0, scale, shift[1]]])
        image = cv2.warpAffine(canvas, matrix, (side, side), borderValue=(114, 114, 114))
        boxes = (np.concatenate(placed_boxes) * scale + np.tile(shift, 2)).clip(0, side)
        kept = (boxes[:, 2:] - boxes[:, :2]).min(axis=1) >= 1
        labels = np.concatenate([member["labels"] for member in members])
        return {"image": image.transpose(2, 0, 1)[::-1], "boxes": boxes[kept], "labels": labels[kept]}

    def stack(images: list[Any]) -> Any:
        return np.stack(images, out=np.empty((len(images), 3, side, side), np.uint8))

    return lambda: _in_batches(load, samples, stack)


def _in_batches(load: Callable[..., Any], samples: list[Any], stack: Callable[..., Any]) -> Iterator[dict[str, Any]]:
    for start in range(0, len(samples), _BATCH):
        loaded = [load(sample) for sample in samples[start : start + _BATCH]]
        for sample, image in zip(loaded, stack([sample["image"] for sample in loaded]), strict=True):
            yield sample | {"image": image}


def _summary(epoch: Epoch) -> tuple[set[Any], Any]:
    """The images' forms, and the means of their brightness, their objects and the area of their masks."""
    forms, rows = set(), []
    for sample in epoch():
        image, masks = np.asarray(sample["image"]), np.asarray(sample.get("masks", np.zeros((0, 1, 1))))
        forms.add((image.shape, image.dtype.name))
        rows.append((image[:, ::8, ::8].mean(), len(sample["boxes"]), np.count_nonzero(masks[:, ::8, ::8])))
    return forms, np.mean(rows, axis=0)


def _milliseconds(epoch: Epoch, seconds: float) -> float:
    samples, start = 0, time.process_time()
    while not samples or time.process_time() - start < seconds:
        samples += sum(1 for _ in epoch())
    return (time.process_time() - start) / samples * 1000


def _race(name: str, ours: Epoch, theirs: Epoch, rounds: int, seconds: float) -> None:
    (our_forms, our_means), (their_forms, their_means) = _summary(ours), _summary(theirs)
    # The two draw differently, so their means agree only roughly.
    if our_forms != their_forms or not np.allclose(our_means, their_means, rtol=0.3):
        raise RuntimeError(f"{name}: the work differs: {our_forms} {our_means} against {their_forms} {their_means}")
    times = [(_milliseconds(ours, seconds / 2), _milliseconds(theirs, seconds / 2)) for _ in range(rounds)]
    our_time, their_time = map(statistics.median, zip(*times, strict=True))
    ratio = statistics.median(their / our for our, their in times)
    print(f"| {name} | {our_time:.2f} | {their_time:.2f} | {ratio:.2f}x |", flush=True)


def run(photos: Path, folder: Path, rounds: int, seconds: float, count: int = _PHOTOS) -> None:
    import headrace.transforms as T

    samples = _write_samples(photos, folder, count)
    jitter = [T.ScaleJitter(_JITTERED_SIDE), T.RandomCrop(_JITTERED_SIDE, pad_if_needed=True), T.RandomHorizontalFlip()]
    print("\nDetection, in milliseconds of CPU a sample\n")
    print("| Recipe | Headrace | The usual way | Headrace, times as fast |\n|---|--:|--:|--:|")
    if find_spec("torchvision") and find_spec("pycocotools"):
        for name, with_masks in (("Large-scale jitter, against torchvision v2", False), ("The same with masks", True)):
            _race(
                name, _ours(samples, jitter, with_masks), _jitter_by_torchvision(samples, with_masks), rounds, seconds
            )
    else:
        print("| Large-scale jitter | torchvision or pycocotools is not installed | | |")
    if find_spec("cv2"):
        mosaics = _ours(samples, [T.Mosaic(_MOSAIC_SIDE, antialias=False)])
        _race("Mosaic, against OpenCV by hand", mosaics, _mosaic_by_opencv(samples), rounds, seconds)
    else:
        print("| Mosaic | OpenCV is not installed | | |")
