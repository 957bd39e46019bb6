"""Writes the benchmark's data with Deep Lake 3 or 4, and for 3, which needs another Python, also reads it.

python deep_lake_writer.py write ARRAYS.npz FOLDER
python deep_lake_writer.py write-photos FOLDER PHOTO...
python deep_lake_writer.py read FOLDER rows|photos PART PARTS
python deep_lake_writer.py time-epoch URL CREDENTIALS_AS_JSON SECONDS
"""

import json
import math
import pickle
import random
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

BATCH, SIDE = 64, 224
_NO_HIDDEN_TENSORS = {"create_sample_info_tensor": False, "create_shape_tensor": False, "create_id_tensor": False}


def write_rows(arrays: str, folder: str) -> None:
    import deeplake

    columns = dict(np.load(arrays))
    if deeplake.__version__.startswith("3"):
        with deeplake.empty(folder, verbose=False) as dataset:
            images = dataset.create_tensor("image", htype="image", sample_compression=None, **_NO_HIDDEN_TENSORS)
            images.extend(columns["image"])
            dataset.create_tensor("label", htype="class_label", **_NO_HIDDEN_TENSORS).extend(columns["label"])
        return
    dataset = deeplake.create(folder)
    dataset.add_column("image", deeplake.types.Array("uint8", shape=list(columns["image"].shape[1:])))
    dataset.add_column("label", deeplake.types.ClassLabel("uint32"))
    dataset.append(columns)
    dataset.commit()


def write_photos(folder: str, *paths: str) -> None:
    """Both releases store the files' own bytes. Each photo has a label of its own."""
    import deeplake

    labels = list(range(len(paths)))
    if deeplake.__version__.startswith("3"):
        with deeplake.empty(folder, verbose=False) as dataset:
            images = dataset.create_tensor("image", htype="image", sample_compression="jpg", **_NO_HIDDEN_TENSORS)
            images.extend([deeplake.read(path) for path in paths])
            dataset.create_tensor("label", htype="class_label", **_NO_HIDDEN_TENSORS).extend(np.uint32(labels))
        return
    dataset = deeplake.create(folder)
    dataset.add_column("image", deeplake.types.Image(sample_compression="jpg"))
    dataset.add_column("label", deeplake.types.ClassLabel("uint32"))
    dataset.append({"image": [Path(path).read_bytes() for path in paths], "label": labels})
    dataset.commit()


def random_box(width: int, height: int) -> tuple[int, int, int, int]:
    """From the distribution of RandomResizedCrop, as the environment of Deep Lake 3 need not have torchvision."""
    for _ in range(10):
        area = width * height * random.uniform(0.08, 1)
        ratio = math.exp(random.uniform(math.log(3 / 4), math.log(4 / 3)))
        box_width, box_height = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if 0 < box_width <= width and 0 < box_height <= height:
            left, top = random.randint(0, width - box_width), random.randint(0, height - box_height)
            return left, top, left + box_width, top + box_height
    return 0, 0, width, height


def stored_rows(images: Any, rows: list[int]) -> Any:
    return images[rows].numpy(fetch_chunks=True)


def decoded(file: bytes) -> Any:
    """OpenCV is faster than Deep Lake's own decoding, and than Pillow."""
    import cv2

    return cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_COLOR_RGB)


def cropped(photo: Any) -> Any:
    import cv2

    cv2.setNumThreads(0)  # Each core has a thread or a process already.
    left, top, right, bottom = random_box(photo.shape[1], photo.shape[0])
    return cv2.resize(photo[top:bottom, left:right], (SIDE, SIDE))


def cropped_photos(images: Any, rows: list[int]) -> Any:
    return np.stack([cropped(decoded(images[row].tobytes())) for row in rows])


def serve_epochs(folder: str, kind: str, part: str, parts: str) -> None:
    """Answers each line of input with the batches of a shuffled epoch, of this process's part of the rows."""
    output, sys.stdout = sys.stdout.buffer, sys.stderr
    import deeplake

    dataset = deeplake.load(folder, read_only=True, verbose=False)
    images_of = {"rows": stored_rows, "photos": cropped_photos}[kind]
    own_rows = np.arange(int(part), len(dataset), int(parts))
    for _ in sys.stdin:
        order = np.random.permutation(own_rows).tolist()
        batches = []
        for start in range(0, len(order), BATCH):
            rows = order[start : start + BATCH]
            batches.append((images_of(dataset.image, rows), dataset.label[rows].numpy(fetch_chunks=True)[:, 0]))
        pickle.dump(batches, output, pickle.HIGHEST_PROTOCOL)
        output.flush()


def timed_epoch(open_epoch: Callable[[], Any], patience: float = float("inf")) -> tuple[float, int, int]:
    """The seconds from opening to the last batch, the rows, and the sum of their labels."""
    start = end = time.perf_counter()
    rows = label_sum = 0
    for _, labels in open_epoch():
        rows += len(labels)
        label_sum += int(labels.sum())
        end = time.perf_counter()
        if end - start > patience:
            break
    return end - start, rows, label_sum


def time_epoch(url: str, credentials: str, patience: str) -> None:
    """Prints what `timed_epoch` gives for a shuffled epoch. Deep Lake's cache holds all the chunks."""
    output, sys.stdout = sys.stdout, sys.stderr
    import deeplake

    def epoch() -> Iterator[Any]:
        dataset = deeplake.load(url, read_only=True, verbose=False, creds=json.loads(credentials))
        order = np.random.permutation(len(dataset)).tolist()
        for start in range(0, len(order), BATCH):
            rows = order[start : start + BATCH]
            yield stored_rows(dataset.image, rows), stored_rows(dataset.label, rows)

    json.dump(timed_epoch(epoch, float(patience)), output)


if __name__ == "__main__":
    commands = {"write": write_rows, "write-photos": write_photos, "read": serve_epochs, "time-epoch": time_epoch}
    commands[sys.argv[1]](*sys.argv[2:])
