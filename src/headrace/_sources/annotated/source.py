"""Image files, each with the objects that a table has for it."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from headrace._core.columns import Column, Columns
from headrace._core.errors import Origin, blaming_column
from headrace._core.memory import Array
from headrace._core.ragged import Ragged, numbered_within, offsets_from
from headrace._core.schema import Feature
from headrace._ops.roles import Boxes, Declared, Image, Keypoints, Masks
from headrace._order.request import Request
from headrace._sources.annotated.table import Table
from headrace._sources.files import FileColumn
from headrace._sources.sampling import digest
from headrace._sources.source import IndexedSource
from headrace._storage import urls
from headrace._storage.demand import CacheDemand


class AnnotatedImages(IndexedSource):
    """Holds no Python object for an image or an object.

    Args:
        call: Names the reader and its data, for messages.
        key: Changes with the annotations and with the reader's options.
        normalized: Whether the table is in YOLO's form, with shares of the image's size and boxes by their centres.
    """

    def __init__(self, call: str, key: bytes, images: FileColumn, table: Table, normalized: bool) -> None:
        self._call, self._key, self._images, self._table = call, key, images, table
        self.length = len(table.object_offsets) - 1
        self.classes = table.classes

        schema = {"image": Feature(bytes)}
        for name, values in table.of_objects.items():
            schema[name] = Feature(values.dtype, (None, *values.shape[1:]))
        for name, values in table.of_images.items():
            schema[name] = Feature(values.dtype)
        for name in table.blobs:
            schema[name] = Feature(bytes if name == "masks" else str)
        self.schema = schema | {"path": Feature(str)}

        followers = [name for name in table.of_objects if name not in ("boxes", "keypoints")]
        boxes = Boxes("cxcywh" if normalized else "xywh", followers, normalized=normalized)
        roles: dict[str, Declared] = {"image": Image(), "boxes": boxes}
        if "masks" in schema:
            roles["masks"] = Masks()
        if "keypoints" in schema:
            roles["keypoints"] = Keypoints(table.flip_pairs, normalized=normalized)
        self.roles = roles

    @cached_property
    def fingerprint(self) -> str:  # type: ignore[override]
        objects = self._table.of_objects
        annotations = [self._table.object_offsets, objects["boxes"], objects["labels"]]
        return digest([*annotations, *self._images.fingerprint_parts(self.length)])

    def __str__(self) -> str:
        return self._call

    def origin(self, record: int) -> Origin:
        return Origin(str(self), record, self._paths(np.array([record]))[0])

    def cache_key(self) -> str:
        """Without the fingerprint, which has files' sizes: stamps tell which images changed."""
        return f"{self._call} {self._key.hex()}"

    def stamps(self, request: Request, columns: Sequence[str]) -> Array:
        return self._images.stamps(request.positions)

    def cache_demand(self, columns: Sequence[str]) -> CacheDemand:
        return self._images.files.cache_demand if "image" in columns else CacheDemand()

    def start_downloads(self, request: Request, columns: Sequence[str], fits: bool) -> None:
        if self.cache_demand(columns).size:
            self._images.start_downloads(request, fits)

    def _paths(self, ids: Array) -> list[str]:
        return [urls.shown(path) for path in self._images.paths(ids) if path is not None]

    def fetch(self, request: Request, columns: Sequence[str]) -> Columns:
        starts = self._table.object_offsets[request.positions]
        counts = self._table.object_offsets[request.positions + 1] - starts
        objects = starts.repeat(counts) + numbered_within(counts)
        fetched: Columns = {}
        for name in columns:
            if name in self._table.of_objects:
                fetched[name] = Ragged(self._table.of_objects[name][objects], offsets_from(counts))
            else:
                fetched[name] = self._column_of_images(request, name)
        return fetched

    def _column_of_images(self, request: Request, name: str) -> Column:
        ids = request.positions
        if name == "image":
            with blaming_column(name):
                return self._images.read(request)
        if name == "path":
            return self._paths(ids)
        if name == "masks":
            return self._table.blobs[name][ids]
        if name in self._table.blobs:
            return self._table.blobs[name][ids].as_paths()
        values = self._table.of_images[name]
        column = request.memory.column(ids.shape, values.dtype)
        column[:] = values[ids]
        return column
