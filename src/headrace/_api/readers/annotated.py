"""Readers of images with boxes, masks and keypoints."""

from collections.abc import Sequence

from headrace._api.dataset import Dataset
from headrace._plan.nodes import Read
from headrace._storage.finding import Storage, StorageOptions
from headrace._storage.paths import PathLike


def read_coco(
    annotations: PathLike,
    images: PathLike | None = None,
    *,
    masks: bool = False,
    keypoints: bool = False,
    classes: Sequence[str] | None = None,
    keep_crowds: bool = True,
    keep_empty: bool = True,
    storage_options: StorageOptions = None,
) -> Dataset:
    """Reads images with annotations in COCO's format.

    The columns have their roles already, so the annotations move whenever `image` does. The columns are these:

    - `image` is the encoded image, and `path` says where it lies.
    - `boxes` has each object's x, y, width and height, in pixels.
    - `labels` has each object's index into `Dataset.classes`.
    - `iscrowd`, `category_ids` and `annotation_ids` have the file's values for each object. Ids are left out unless
      they are whole numbers.
    - `image_id`, `original_height` and `original_width` are the file's values for the image. The sizes are left out
      unless all images have them.

    Args:
        annotations: The JSON file. It may be compressed, or lie in a zip.
        images: The folder or zip that each `file_name` starts from. By default the usual places are tried, such as a
            folder that is named after the split, the JSON file's own folder, and `images`.
        masks: Whether to add the column `masks`, from each object's polygons or run lengths.
        keypoints: Whether to add the column `keypoints`, of objects x points x 3.
        classes: The categories' names in the order of their labels. By default they are in the order of their ids.
        keep_crowds: Whether to keep the objects that `iscrowd` marks.
        keep_empty: Whether to keep the images that have no objects.
        storage_options: The credentials, endpoint and other options of the store, if the data is at a URL.

    Example:
        >>> import json, pathlib, PIL.Image
        >>> PIL.Image.new("RGB", (40, 20)).save("1.jpg")
        >>> cat = {"id": 5, "image_id": 1, "category_id": 17, "bbox": [4, 2, 10, 8]}
        >>> lists = {"images": [{"id": 1, "file_name": "1.jpg"}], "categories": [{"id": 17, "name": "cat"}]}
        >>> _ = pathlib.Path("cats.json").write_text(json.dumps({**lists, "annotations": [cat]}))
        >>> cats = hr.read_coco("cats.json", ".").transform("image", T.DecodeImage(), T.Resize(10))
        >>> cats.classes, cats[0]["labels"].tolist(), cats[0]["boxes"].tolist()
        (['cat'], [0], [[2.0, 1.0, 5.0, 4.0]])
    """
    from headrace._sources.annotated.coco import coco_source
    from headrace._sources.annotated.coco_json import CocoOptions
    from headrace._sources.annotated.places import checked_classes

    options = CocoOptions(checked_classes(classes), bool(masks), bool(keypoints), bool(keep_crowds), bool(keep_empty))
    return Dataset(Read(coco_source(annotations, images, options, Storage(storage_options))))


def read_yolo(
    path: PathLike,
    *,
    split: str | None = None,
    masks: bool = False,
    keypoints: bool = False,
    classes: Sequence[str] | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """Reads images with YOLO's label files.

    The columns are `image`, which is still encoded, `path`, `boxes` and `labels`. A box is its centre's x and y, its
    width and its height, in shares of the image's size. An image without a label file has no objects. The columns have
    their roles already, so the annotations move whenever `image` does.

    Args:
        path: A `data.yaml`, or a folder or zip with or without one. Reading that file needs the extra `yolo`.
        split: The split to read, or `"all"`. It is needed if the data has splits such as `train` and `val`.
        masks: Whether to add the column `masks`, from labels that are polygons.
        keypoints: Whether to add the column `keypoints`, of objects x points x 3. It needs `kpt_shape` in the
            `data.yaml`.
        classes: The name of each label, for data that does not name its classes.
        storage_options: The credentials, endpoint and other options of the store, if the data is at a URL.

    Example:
        >>> import os, pathlib, PIL.Image
        >>> for folder in ("pets/images", "pets/labels"):
        ...     os.makedirs(folder)
        >>> PIL.Image.new("RGB", (40, 20)).save("pets/images/1.jpg")
        >>> _ = pathlib.Path("pets/labels/1.txt").write_text("1 0.5 0.5 0.25 0.5")
        >>> pets = hr.read_yolo("pets", classes=["cat", "dog"])
        >>> pets[0]["labels"].tolist(), pets[0]["boxes"].tolist()
        ([1], [[0.5, 0.5, 0.25, 0.5]])
    """
    from headrace._sources.annotated.places import checked_classes
    from headrace._sources.annotated.yolo import yolo_source

    storage = Storage(storage_options, split)
    return Dataset(Read(yolo_source(path, checked_classes(classes), bool(masks), bool(keypoints), storage)))
