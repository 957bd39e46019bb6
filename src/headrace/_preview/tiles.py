"""Decides what each column is, and makes a tile of each sample."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from headrace._core.axes import TIME
from headrace._core.memory import Array
from headrace._core.schema import feature_of
from headrace._ops.boxes import TO_CORNERS
from headrace._ops.keypoints import corner_offset
from headrace._ops.layouts import IN_EITHER_LAYOUT
from headrace._ops.roles import Annotation, Boxes, Image, Keypoints, Mask, Masks
from headrace._preview.captions import is_small, label_lines, line_for, text_of
from headrace._preview.encoded import UNREADABLE, open_image
from headrace._preview.instances import instance_overlay, point_overlay
from headrace._preview.lineage import Lineage, Traits
from headrace._preview.overlays import BoxOverlay, MaskOverlay, Overlay
from headrace._preview.pixels import Developer, Picture, blank, channels_last, frames_of
from headrace._preview.samples import Sample
from headrace._preview.stacks import SeparateViews
from headrace._sources.sampling import spread

_MOST_PANELS, _MOST_LINES = 6, 4
_UNASKED_CAPTIONS = 2
_FRAMES = 4
_MASK_NAME = re.compile(r"mask|seg|label|annotation", re.IGNORECASE)


class Panel(NamedTuple):
    picture: Picture
    overlays: list[Overlay]


class Tile(NamedTuple):
    panels: list[Panel]
    lines: list[str]


class Tiler:
    """`columns` are those that the user named, and `pad` is the batch's."""

    def __init__(
        self,
        samples: Sequence[Sample],
        lineage: Lineage,
        classes: Sequence[str] | None,
        columns: Sequence[str] | None,
        pad: Any = None,
    ) -> None:
        self._separate = SeparateViews(lineage, _MOST_PANELS)
        samples = [self._separate.sample(sample) for sample in samples]
        lineage = self._separate.lineage()
        columns = self._separate.names(columns)
        self._classes = classes
        self._pad = self._separate.pad(pad)
        present = list(dict.fromkeys(name for sample in samples for name in sample))
        names = [name for name in columns or present if name in present]
        values = {name: [sample[name] for sample in samples if name in sample] for name in present}
        self._traits = {name: lineage.get(name, Traits()) for name in present}
        self._annotations: dict[str, Annotation] = {}
        for kind in (Masks, Boxes, Keypoints):  # In the order in which they are drawn.
            self._annotations |= {name: role for name in names if isinstance(role := self._traits[name].role, kind)}
        has_boxes = any(isinstance(role, Boxes) for role in self._annotations.values())
        followers = {name for t in lineage.values() if isinstance(t.role, Boxes) for name in t.role.follow}
        others = [name for name in names if name not in self._annotations and name not in followers]

        frames = {name: [f for value in values[name] for f in self._frames(name, value)] for name in others}
        pictures = [name for name in others if frames[name]]
        if not columns:  # A matrix beside a real image is more likely data, such as the actions of a robot.
            pictures = [n for n in pictures if not self._is_bare_matrix(n, frames[n][0])] or pictures
        self._masks = [name for name in pictures if self._is_mask(name, values[name], len(pictures) > 1)]
        self._images = {n: Developer(frames[n], self._traits[n]) for n in pictures if n not in self._masks}
        self._has_sequences = any(len(frames[name]) > len(values[name]) for name in self._images)
        if not pictures:
            raise ValueError(_no_images({name: values[name][0] for name in names}))

        drawn = {*pictures, *self._annotations}
        rest = [name for name in (names if columns else others) if name not in drawn]
        self._labels = [name for name in rest if self._traits[name].is_label or self._traits[name].is_soft]
        rest = [name for name in rest if name not in self._labels and not (has_boxes and name in followers)]
        self._captions = rest if columns else [name for name in rest if is_small(values[name][0])][:_UNASKED_CAPTIONS]
        self.mask_classes: set[int] = set()
        self.mask_ignored: set[float] = set()

    def _frames(self, name: str, value: Any, most: int = _FRAMES) -> list[Any]:
        traits = self._traits[name]
        if traits.axes is None:
            return frames_of(value, traits.role is not None, most)
        if traits.axes not in IN_EITHER_LAYOUT or not isinstance(value, np.ndarray) or not value.size:
            return []
        if traits.axes[0] != TIME:
            return [value]
        return [value[index] for index in spread(len(value), most).tolist()]

    def _is_bare_matrix(self, name: str, frame: Any) -> bool:
        is_matrix = isinstance(frame, np.ndarray) and frame.ndim == 2 and frame.dtype.name not in ("uint8", "uint16")
        return is_matrix and replace(self._traits[name], views=0) == Traits() and not _MASK_NAME.search(name)

    def _is_mask(self, name: str, values: list[Any], has_company: bool) -> bool:
        """Masks of fractions, such as depth, have no classes to colour, and are shown as images."""
        first, role = values[0], self._traits[name].role
        is_map = isinstance(first, np.ndarray) and first.ndim == 2 and first.dtype.kind in "biu"
        if not (isinstance(role, Mask) or (role is None and has_company and is_map and _MASK_NAME.search(name))):
            return False
        arrays = [value for value in values if not isinstance(value, bytes)]
        return all(np.ndim(a) in (2, 3) and (np.isfinite(a) & (a == np.floor(a))).all() for a in arrays)

    @property
    def remarks(self) -> list[str]:
        """What the reader has to know to trust the sheet."""
        names = list(self._images)
        order = []
        if len(names) > 1:
            order.append(f"Left to right: {', '.join(names[:_MOST_PANELS])}.")
        if len(names) > _MOST_PANELS:
            order.append(f"Left out: {', '.join(names[_MOST_PANELS:])}.")
        if self._has_sequences:
            order.append("Of a sequence of images, a few are shown.")
        return order + [f"{name}: {', '.join(d.remarks)}." for name, d in self._images.items() if d.remarks]

    @property
    def needs_unpadded(self) -> bool:
        """Normalized boxes and points refer to an image without its padding."""
        return self._pad is not None and any(map(_is_normalized, self._annotations.values()))

    def tile(self, sample: Sample, unpadded: Sample | None = None) -> Tile:
        sample = self._separate.sample(sample)
        unpadded = unpadded and self._separate.sample(unpadded)
        panels: list[tuple[str, Panel]] = []
        most = min(_FRAMES, _MOST_PANELS // max(1, len(self._images))) or 1
        for name, developer in self._images.items():
            # A damaged file among sound ones still gets a panel, which says so.
            value = sample.get(name)
            frames = self._frames(name, value, most) or ([value] if isinstance(value, bytes) else [])
            panels += [(name, Panel(developer.picture(frame), [])) for frame in frames[: _MOST_PANELS - len(panels)]]
        for name in self._masks:
            if (mask := self._mask(name, sample.get(name))) is None:
                continue
            owner, panel = self._owner(name, panels) or (name, Panel(blank(mask.values.shape[1::-1]), []))
            if panel.overlays or owner == name:  # Two masks over one image could not be told apart.
                panels.append((owner, panel := Panel(panel.picture, [])))
            panel.overlays.append(mask)
        for name, role in self._annotations.items():
            if name in sample and (found := self._owner(name, panels)):
                owner, panel = found
                if not panel.picture.fault or isinstance(role, Boxes):  # A damaged file has no size to draw masks at.
                    extent = self._extent(role, owner, panel.picture, unpadded)
                    panel.overlays.append(self._overlay(name, role, sample, extent))
        shown = [panel for _, panel in panels[:_MOST_PANELS]]
        lines = [panel.picture.fault for panel in shown if panel.picture.fault][:1]
        for name in filter(sample.__contains__, self._labels):
            lines += label_lines(sample[name], self._classes if self._traits[name].is_label else None)
        lines += [line_for(name, sample[name]) for name in self._captions if name in sample]
        return Tile(shown, lines[:_MOST_LINES])

    def _owner(self, name: str, panels: list[tuple[str, Panel]]) -> tuple[str, Panel] | None:
        """The first image that was transformed together with this column, or else the first."""
        return min(panels, key=lambda named: named[0] not in self._traits[name].partners, default=None)

    def _pad_of(self, name: str) -> Any:
        return self._pad.get(name) if isinstance(self._pad, Mapping) else self._pad

    def _mask(self, name: str, value: Any) -> MaskOverlay | None:
        if isinstance(value, bytes):
            with suppress(*UNREADABLE):
                value = np.asarray(open_image(value))
        if not isinstance(value, np.ndarray) or not value.size:
            return None
        traits = self._traits[name]
        if traits.axes is not None and traits.axes[0] == TIME:
            value = value[0]  # It is drawn over the clip's first frame.
        values = channels_last(value, traits)
        if values.dtype == np.uint8 and values.shape[2] in (3, 4) and values.max() > 1:
            return MaskOverlay(values[..., :3], ())
        values = values[..., 0].astype(np.int64) if values.shape[2] == 1 else values.argmax(axis=2)
        fills = (traits.role.fill if isinstance(traits.role, Mask) else 0, self._pad_of(name))
        present = set(np.unique(values).tolist()) - {0}
        ignored = {number for number in present if number < 0 or number in fills}
        self.mask_classes |= present - ignored
        self.mask_ignored |= ignored
        return MaskOverlay(values, tuple(ignored))

    def _extent(self, role: Annotation, owner: str, picture: Picture, unpadded: Sample | None) -> Array:
        """The width and height of the picture, in the units of the annotation."""
        size, traits = np.array(picture.size, float), self._traits[owner]
        if not _is_normalized(role):
            return size / (traits.role.scale if isinstance(traits.role, Image | Mask) else 1)
        image = (unpadded or {}).get(owner)
        if image is not None and traits.axes is not None and traits.axes[0] == TIME:
            image = image[0]
        return size / (channels_last(image, traits).shape[1::-1] if isinstance(image, np.ndarray) else size)

    def _overlay(self, name: str, role: Annotation, sample: Sample, extent: Array) -> Overlay:
        if isinstance(role, Masks):
            return instance_overlay(name, sample[name], extent, self._pad_of(name))
        if isinstance(role, Keypoints):
            return point_overlay(name, sample[name], extent, self._pad_of(name), corner_offset(role))
        return self._box_overlay(name, role, sample, extent)

    def _box_overlay(self, name: str, role: Boxes, sample: Sample, extent: Array) -> BoxOverlay:
        boxes = np.asarray(sample[name], float)
        if boxes.size % 4:
            raise ValueError(f"The boxes in {name!r} have the shape {boxes.shape}, and not four numbers each.")
        boxes = boxes.reshape(-1, 4)
        rows = np.flatnonzero(np.isfinite(boxes).all(axis=1) & (boxes != self._pad_of(name)).any(axis=1))
        values = [f for f in role.follow if f in sample and f not in self._annotations]
        followers = [f for f in values if len(sample[f]) >= len(boxes)]
        keys: list[Any] = [0] * len(rows)
        labels = [""] * len(rows)
        if followers:
            first = followers[0]
            is_named = self._traits[first].is_label or not any(t.is_label for t in self._traits.values())
            keys = [np.asarray(sample[first][row]).tolist() for row in rows]
            labels = [text_of(key, self._classes if is_named else None) for key in keys]
        return BoxOverlay(boxes[rows] @ TO_CORNERS[role.format] / np.tile(extent, 2), keys, labels)


def _is_normalized(role: Annotation) -> bool:
    return not isinstance(role, Masks) and bool(role.normalized)


def _no_images(sample: Sample) -> str:
    held = ", ".join(f"{name!r} is {feature_of(value)}" for name, value in sample.items())
    has_bytes = any(isinstance(value, bytes) for value in sample.values())
    advice = " For raw pixels, add T.DecodeRaw('uint8', (height, width, channels))." if has_bytes else ""
    return (
        f"preview needs a column of images, encoded or as height x width x channel, but {held or 'got none'}.{advice}"
    )
