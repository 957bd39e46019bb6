"""Small data sets in the formats of COCO and YOLO."""

import json

import numpy as np
from support import encoded, picture, write_files

HEIGHT, WIDTH = 24, 32
CATEGORIES = [
    {"id": 18, "name": "dog"},
    {"id": 1, "name": "person", "keypoints": ["nose", "left_eye", "right_eye"]},
    {"id": 7, "name": "train"},
]


def photo(number):
    return encoded(picture(HEIGHT, WIDTH, seed=number))


def spot(x, y):
    """A PPM that is black but for one pixel."""
    pixels = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    pixels[y, x] = 255
    return b"P6 %d %d 255\n" % (WIDTH, HEIGHT) + pixels.tobytes()


def brightest(image):
    """The x and y of that pixel."""
    y, x = np.unravel_index(image[..., 0].argmax(), image.shape[:2])
    return [x, y]


def coco_document(count):
    """Image `n` has `n % 4` objects. The ids have gaps, and the annotations are in no order."""
    rng = np.random.default_rng(0)
    images = [{"id": 900 - 7 * n, "file_name": f"{n}.jpg", "height": HEIGHT, "width": WIDTH} for n in range(count)]
    annotations = []
    for number, image in enumerate(images):
        for kind in range(number % 4):
            corners = (rng.uniform(0, 1, (5, 2)) * [WIDTH, HEIGHT]).round(2)
            annotation = {
                "id": 900_100_000_000 + len(annotations),
                "image_id": image["id"],
                "category_id": CATEGORIES[kind]["id"],
                "bbox": [*corners.min(axis=0), *np.ptp(corners, axis=0)],
                "segmentation": [corners.ravel().tolist(), [1, 1, 5, 1, 1, 6]][: 1 + number % 2],
                "iscrowd": int(kind == 2),
            }
            if kind == 1:
                annotation["keypoints"] = [5, 6, 2, 0, 0, 0, 9, number % HEIGHT, 1]
            if kind == 2:
                annotation["segmentation"] = {"size": [HEIGHT, WIDTH], "counts": [100, 40, HEIGHT * WIDTH - 140]}
            annotations.append(annotation)
    shuffled = [annotations[index] for index in rng.permutation(len(annotations))]
    return {"images": images, "annotations": shuffled, "categories": [dict(each) for each in CATEGORIES]}


def write_coco(folder, document, split="val2017"):
    """In the layout of COCO's own download. Returns the annotation file."""
    files = {f"{split}/{number}.jpg": photo(number) for number in range(len(document["images"]))}
    name = f"annotations/instances_{split}.json"
    write_files(folder, files | {name: json.dumps(document).encode()})
    return folder / name


def yolo_files(count, images="images/{split}", labels="labels/{split}"):
    """Image `n` has no label file, an empty one, a box, or a box and a triangle, by `n % 4`."""
    texts = [None, b"", b"1 0.5 0.5 0.25 0.5\n", b"2 0.25 0.5 0.5 1\n0 0.25 0.25 0.75 0.25 0.25 1\n"]
    files = {}
    for split, length in (("train", count), ("val", 3)):
        for number in range(length):
            files[f"{images.format(split=split)}/{number:02}.jpg"] = photo(number)
            if texts[number % 4] is not None:
                files[f"{labels.format(split=split)}/{number:02}.txt"] = texts[number % 4]
    return files
