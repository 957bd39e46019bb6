"""COCO's JSON. The core takes the polygons out of the text, and must find what Python's parser does."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fuzz import checks
from headrace._sources.annotated.coco_json import CocoOptions, parse_coco
from headrace._sources.annotated.table import Table

_OPTIONS = CocoOptions(classes=None, masks=True, keypoints=False, keep_crowds=True, keep_empty=True)
_KEY, _ESCAPED_KEY = b'"segmentation"', b'"\\u0073egmentation"'


def seeds() -> Iterator[bytes]:
    polygons = [[1, 1.5, 6.25, -1, 3, 5], [0, 0, 2, 0, 0, 2]]
    for other in ([], [[1e-7, 0, 1, 1, 0, 2]], {"size": [6, 8], "counts": [10, 20, 18]}):
        common = {"image_id": 1, "category_id": 2, "bbox": [0, 0, 4, 4]}
        document = {
            "annotations": [{"segmentation": polygons, **common}, {"segmentation": other, **common}],
            "images": [{"id": 1, "file_name": "a.jpg", "height": 6, "width": 8}],
            "categories": [{"id": 2, "name": "segmentation"}],
        }
        yield json.dumps(document).encode()
        yield json.dumps(document, indent=1).encode()


def run(data: bytes, folder: Path) -> None:
    table = _parsed(data, folder)
    in_python = _parsed(data.replace(_KEY, _ESCAPED_KEY), folder)  # The core passes over a key in this spelling.
    if table and in_python:
        words, expected = (each.blobs["masks"].buffer.view(np.float32) for each in (table, in_python))
        # A decimal of many digits may round to the next float.
        np.testing.assert_allclose(words, expected, rtol=2e-7)
    assert table or not in_python


def _parsed(data: bytes, folder: Path) -> Table | None:
    with checks.clear_errors(folder):
        return parse_coco(data, str(folder / "a.json"), _OPTIONS, None)
    return None
