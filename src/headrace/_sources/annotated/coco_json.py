"""Turns an annotation file of COCO's format into a table."""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from headrace import _native
from headrace._core.blobs import Blobs
from headrace._core.memory import Array
from headrace._core.ragged import offsets_from
from headrace._ops.mask_records import record_of
from headrace._sources.annotated.places import decoded
from headrace._sources.annotated.table import Table

_NO_MASK = record_of([])
_PACKED = "packed polygons"
_CATEGORIES = re.compile(r'"categories"\s*:\s*')
_SIDE = re.compile(r"left|right|(?<![a-z])[lr](?![a-z])")
_OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}
# What NumPy and a look-up raise for a value of the wrong kind.
_WRONG_VALUE = (KeyError, TypeError, ValueError, OverflowError)


class CocoOptions(NamedTuple):
    classes: list[str] | None
    masks: bool
    keypoints: bool
    keep_crowds: bool
    keep_empty: bool


class _Entries:
    """One of the file's three lists. Its errors name the file and the entry."""

    def __init__(self, file: str, noun: str, entries: Any) -> None:
        self._file, self._noun = file, noun
        if not isinstance(entries, list):
            raise ValueError(f"{file} is not in COCO's format: it needs a list with an entry for each {noun}.")
        self.entries: list[dict[str, Any]] = entries
        for number, entry in enumerate(entries):
            if not isinstance(entry, dict):
                raise ValueError(f"In {file}, the {noun} at index {number} is {entry!r:.60}, and not an object.")

    def error(self, number: int, fault: str) -> ValueError:
        entry = self.entries[number]
        which = f"with the id {entry['id']!r:.60}" if "id" in entry else f"at index {number}"
        return ValueError(f"In {self._file}, the {self._noun} {which} {fault}.")

    def values(self, key: str, default: Any = None) -> list[Any]:
        return [entry.get(key, default) for entry in self.entries]

    def converted(self, key: str, convert: Callable[[list[Any]], Any], need: str, default: Any = None) -> Any:
        """Converts all values at once. Only if that fails are they tried alone, to find the first bad one."""
        values = self.values(key, default)
        try:
            return convert(values)
        except _WRONG_VALUE:
            for number, value in enumerate(values):
                try:
                    convert([value])
                except _WRONG_VALUE:
                    has = f"the {key} {value!r:.80}" if key in self.entries[number] else f"no {key}"
                    raise self.error(number, f"has {has}, but needs {need}") from None
            raise

    def numbers_by_id(self) -> dict[Any, int]:
        numbers: dict[Any, int] = {}
        for number, id in enumerate(self.converted("id", _ids, "a number or a text")):
            if numbers.setdefault(id, number) != number:
                raise self.error(number, "is listed twice")
        return numbers

    def references(self, key: str, numbers: dict[Any, int], listed: str) -> Array:
        def looked_up(ids: list[Any]) -> Array:
            return np.array([numbers[id] for id in ids], np.int64)

        return self.converted(key, looked_up, f"the id of one of the file's {listed}")


def parse_coco(content: bytes, file: str, options: CocoOptions, training_classes: list[str] | None) -> Table:
    """A file that lists only some of the `training_classes` is numbered by those, so that a class has one label."""
    document, polygons = _document_and_polygons(content, file)
    images = _Entries(file, "image", document.get("images"))
    categories = _Entries(file, "category", document.get("categories"))
    # The files of test data have no annotations at all.
    is_misspelt = any(key.lower().startswith("anno") for key in document)
    annotations = _Entries(file, "annotation", document.get("annotations", None if is_misspelt else []))

    image_numbers = annotations.references("image_id", images.numbers_by_id(), "images")
    objects = {"boxes": annotations.converted("bbox", _boxes, "finite [x, y, width, height] with no negative size")}
    category_numbers = annotations.references("category_id", categories.numbers_by_id(), "categories")
    classes, labels = _classes_by_id(categories)
    if given := options.classes or _if_they_cover(training_classes, classes):
        classes, labels = given, _labels_among(given, categories, category_numbers)
    objects["labels"] = labels[category_numbers]
    flip_pairs = None
    if options.keypoints:
        objects["keypoints"] = _keypoints(annotations, categories, file)
        flip_pairs = _flip_pairs(categories, objects["keypoints"].shape[1])
    objects["iscrowd"] = annotations.converted("iscrowd", _flags, "0 or 1", default=0)
    if (category_ids := _integers(categories.values("id"))) is not None:
        objects["category_ids"] = category_ids[category_numbers]
    if (annotation_ids := _integers(annotations.values("id"))) is not None:
        objects["annotation_ids"] = annotation_ids

    order = image_numbers.argsort(kind="stable")
    if not options.keep_crowds:
        order = order[~objects["iscrowd"][order]]
    counts = np.bincount(image_numbers[order], minlength=len(images.entries))
    kept = np.flatnonzero((counts > 0) | options.keep_empty)
    if not len(kept):
        raise ValueError(f"{file} lists no images{'' if options.keep_empty else ' with objects'}.")
    offsets = offsets_from(counts[kept])

    of_images, blobs = _image_columns(images, kept)
    if options.masks:
        records = _mask_records(annotations, polygons, images, image_numbers)
        if len(records) and (records.lengths == len(_NO_MASK)).all():
            raise ValueError(f"masks=True needs segmentations, but no annotation in {file} has one.")
        record_offsets = offsets_from(records.lengths[order])
        buffer = records[order].copy_to(np.empty(record_offsets[-1], np.uint8))
        blobs["masks"] = Blobs.end_to_end(buffer, np.diff(record_offsets[offsets]))
    of_objects = {name: values[order] for name, values in objects.items()}
    return Table(classes, flip_pairs, offsets, of_objects, of_images, blobs)


def _document_and_polygons(content: bytes, file: str) -> tuple[dict[str, Any], Blobs]:
    """An annotation with plain polygons has the number of their record under `_PACKED`, and no segmentation."""
    rest, words, lengths = _native.take_polygons(content)
    try:
        document = _parsed(rest, file)
    except ValueError:
        document = None
    if not isinstance(document, dict):
        _parsed(content, file)  # Its error has the true line and column.
        raise ValueError(f"{file} is not an object with images, annotations and categories. Is it a list of results?")
    return document, Blobs.end_to_end(words.view(np.uint8), lengths)


def _parsed(content: bytes, file: str) -> Any:
    text = decoded(content, file)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{file} is not valid JSON: {error}.") from None


def _mask_records(annotations: _Entries, polygons: Blobs, images: _Entries, image_numbers: Array) -> Blobs:
    """One for each annotation."""
    rows = annotations.converted(_PACKED, lambda values: np.array(values, np.int64), "no such key", default=-1)
    others = np.flatnonzero((rows < 0) | (rows >= len(polygons)))
    records = [_record(annotations, number, images.entries[image_numbers[number]]) for number in others.tolist()]
    rows[others] = len(polygons) + np.arange(len(others))
    added = Blobs.of(records)
    buffer = np.concatenate([polygons.buffer, added.buffer])
    return Blobs.end_to_end(buffer, np.concatenate([polygons.lengths, added.lengths]))[rows]


def _record(annotations: _Entries, number: int, image: dict[str, Any]) -> bytes:
    segmentation = annotations.entries[number].get("segmentation")
    if segmentation is None:
        return _NO_MASK
    try:
        with np.errstate(over="ignore"):  # A point that overflows is refused as not finite.
            record = record_of(segmentation)
    except _WRONG_VALUE as error:
        raise annotations.error(number, f"has a bad segmentation: {error}") from None
    if isinstance(segmentation, dict):
        size, stated = list(map(float, segmentation["size"])), [image.get("height"), image.get("width")]
        if size != stated and _integers(stated) is not None:
            fault = f"has a mask of the size {segmentation['size']}, but its image has the size {stated}"
            raise annotations.error(number, fault)
    return record


def _ids(values: list[Any]) -> list[Any]:
    if not all(isinstance(value, int | float | str) for value in values):
        raise TypeError
    return values


def _integers(values: list[Any]) -> Array | None:
    """None unless all are whole numbers within int64. Some writers give them as `1.0`."""
    if not set(map(type, values)) <= {int, float}:
        return None
    try:
        integers = np.array(values, np.int64)
    except _WRONG_VALUE:
        return None
    return integers if integers.tolist() == values else None


def _finite_rows(values: list[Any], width: int) -> Array:
    with np.errstate(over="ignore"):
        rows = np.array(values, np.float32) if values else np.empty((0, width), np.float32)
    if rows.shape != (len(values), width) or not np.isfinite(rows).all():
        raise ValueError
    return rows


def _boxes(values: list[Any]) -> Array:
    boxes = _finite_rows(values, 4)
    if (boxes[:, 2:] < 0).any():
        raise ValueError
    return boxes


def _flags(values: list[Any]) -> Array:
    meanings = {0: False, 1: True, "0": False, "1": True, None: False}
    return np.array([meanings[value] for value in values], bool)


def _texts(values: list[Any]) -> list[str]:
    if not all(isinstance(value, str | int) for value in values):
        raise TypeError
    return list(map(str, values))


def _classes_by_id(categories: _Entries) -> tuple[list[str], Array]:
    """The names in the order of their labels, and the label of each of the file's categories."""
    names = categories.converted("name", _texts, "a text")
    ids = list(categories.numbers_by_id())
    order = sorted(range(len(ids)), key=lambda number: (isinstance(ids[number], str), ids[number]))
    return [names[number] for number in order], np.argsort(order).astype(np.int64)


def classes_in_text(text: str) -> list[str] | None:
    """Takes a piece of a file. None unless the whole list of categories is in there."""
    for match in _CATEGORIES.finditer(text):
        with suppress(ValueError, RecursionError):
            categories, _ = json.JSONDecoder().raw_decode(text, match.end())
            return _classes_by_id(_Entries("", "category", categories))[0]
    return None


def _if_they_cover(training_classes: list[str] | None, own: list[str]) -> list[str] | None:
    if training_classes is None or len(set(training_classes)) < len(training_classes):
        return None
    return training_classes if set(own) <= set(training_classes) else None


def _labels_among(given: list[str], categories: _Entries, used: Array) -> Array:
    names = _texts(categories.values("name"))
    labels_by_name = {name: label for label, name in enumerate(given)}
    if len(labels_by_name) < len(given):
        raise ValueError("classes has a name twice, so it does not say which label that class has.")
    for number in np.unique(used).tolist():
        if names[number] not in labels_by_name:
            raise categories.error(number, f"has objects, but classes lacks its name {names[number]!r}")
    return np.array([labels_by_name.get(name, -1) for name in names], np.int64)


def _keypoints(annotations: _Entries, categories: _Entries, file: str) -> Array:
    """An object with fewer points than the others, or none, is filled up with invisible ones."""
    named = {id: len(names) for id, names in zip(categories.values("id"), _point_names(categories), strict=True)}
    most_points = max(named.values(), default=0)
    for number, entry in enumerate(annotations.entries):
        points = entry.get("keypoints") or []
        if not isinstance(points, list) or len(points) % 3:
            raise annotations.error(number, "needs keypoints that are a flat list of x, y and visibility")
        expected = named[entry["category_id"]]
        if points and expected and len(points) != 3 * expected:
            raise annotations.error(number, f"has {len(points) // 3} keypoints, but its category names {expected}")
        most_points = max(most_points, len(points) // 3)
    if not most_points:
        raise ValueError(f"keypoints=True needs keypoints, but {file} has none. COCO's are in person_keypoints_*.json.")

    def filled(values: list[Any]) -> Array:
        rows = [points or [] for points in values]
        return _finite_rows([row + [0] * (3 * most_points - len(row)) for row in rows], 3 * most_points)

    return annotations.converted("keypoints", filled, "finite numbers").reshape(-1, most_points, 3)


def _point_names(categories: _Entries) -> list[list[str]]:
    def lowered(values: list[Any]) -> list[list[str]]:
        return [[str(name).lower() for name in names or ()] for names in values]

    return categories.converted("keypoints", lowered, "a list of names")


def _flip_pairs(categories: _Entries, points: int) -> list[list[int]] | None:
    """From names such as `left_eye` and `right_eye`. None unless they settle it, so that a flip asks the user."""
    distinct = {tuple(names) for names in _point_names(categories) if names}
    if len(distinct) != 1:
        return None
    names: Sequence[str] = distinct.pop()
    mirrored = [_SIDE.sub(lambda side: _OTHER_SIDE[side[0]], name) for name in names]
    if len(set(names)) != points or set(mirrored) != set(names):
        return None
    partners = [names.index(name) for name in mirrored]
    return [[point, partner] for point, partner in enumerate(partners) if point < partner] or None


def _image_columns(images: _Entries, kept: Array) -> tuple[dict[str, Array], dict[str, Blobs]]:
    names = [_file_name(images, number) for number in kept.tolist()]
    numbers, blobs = {}, {"file_name": Blobs.of_paths(names)}
    for column, key in (("image_id", "id"), ("original_height", "height"), ("original_width", "width")):
        if (values := _integers(images.values(key))) is not None:
            numbers[column] = values[kept]
    if "image_id" not in numbers:
        blobs["image_id"] = Blobs.of_paths(str(images.entries[number]["id"]) for number in kept.tolist())
    return numbers, blobs


def _file_name(images: _Entries, number: int) -> str:
    image = images.entries[number]
    name = image.get("file_name")
    if name is None and isinstance(url := image.get("coco_url"), str):  # LVIS has only this.
        name = "/".join(url.split("/")[-2:])
    if not (isinstance(name, str) and name) or "\0" in name:
        raise images.error(number, "needs a file_name")
    return name.replace("\\", "/")
