"""Lays tiles out in rows, within a bounded size."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from PIL import Image, ImageDraw

from headrace._preview.overlays import colour_of, stripes
from headrace._preview.pixels import LARGEST_SIDE, Picture
from headrace._preview.text import LINE_HEIGHT, width_of, wrapped, write
from headrace._preview.tiles import Panel, Tile

_WIDEST, _TALLEST = 2048, 4096
_GAP, _SEAM = 8, 2
_NARROWEST = 360
_FOOTER_LINES = 12
_LEGEND_CLASSES = 40
_PAPER, _INK, _FAINT_INK = (245, 245, 245), (20, 20, 20), (100, 100, 100)


class Row(NamedTuple):
    tiles: Sequence[Tile | None]
    """None leaves a place empty."""
    headings: Sequence[tuple[int, str]] = ()
    """Each with the place at which it starts."""


class Legend(NamedTuple):
    classes: Collection[int]
    ignored: Collection[float]


def in_grid(tiles: Sequence[Tile]) -> list[Row]:
    panels = max(len(tile.panels) for tile in tiles) or 1
    across = len(tiles) if len(tiles) * panels <= 4 else math.ceil(math.sqrt(len(tiles) / panels))
    return [Row(tiles[start : start + across]) for start in range(0, len(tiles), across)]


def draw_sheet(rows: Sequence[Row], remarks: Sequence[str], legend: Legend, smallest_side: int) -> Image.Image:
    """All of its words are also in `info["description"]`, a line each and uncut."""
    tiles = [tile for row in rows for tile in row.tiles if tile]
    pictures = [panel.picture for tile in tiles for panel in tile.panels]
    across, panels = max(len(row.tiles) for row in rows), max(len(tile.panels) for tile in tiles)
    text_heights = [LINE_HEIGHT * (bool(row.headings) + _most_lines(row)) + _GAP for row in rows]
    longest = max((max(picture.size) for picture in pictures if not picture.fault), default=1)
    side = min(
        longest * math.ceil(smallest_side / longest),
        LARGEST_SIDE,
        ((_WIDEST - _GAP) // across - _GAP) // panels - _SEAM,
        (_TALLEST - sum(text_heights) - 2 * _GAP - _FOOTER_LINES * LINE_HEIGHT) // len(rows),
    )
    cell_width = max(side // 2, *(_fitted(picture, side)[0] for picture in pictures))
    pitch = panels * (cell_width + _SEAM) - _SEAM + _GAP
    width = max(across * pitch + _GAP, _NARROWEST)
    sheet = Image.new("RGB", (width, _TALLEST), _PAPER)
    draw, top, words = ImageDraw.Draw(sheet), _GAP, []

    for row in rows:
        ends = [_GAP + place * pitch for place, _ in row.headings[1:]] + [width]
        for (place, heading), end in zip(row.headings, ends, strict=False):
            write(draw, (_GAP + place * pitch, top), heading, end - place * pitch - 2 * _GAP, _INK)
            words.append(heading)
        top += LINE_HEIGHT * bool(row.headings)
        placed = [(_GAP + place * pitch, tile) for place, tile in enumerate(row.tiles) if tile]
        height = max((_fitted(panel.picture, side)[1] for _, tile in placed for panel in tile.panels), default=0)
        for left, tile in placed:
            for number, panel in enumerate(tile.panels):
                sheet.paste(_rendered(panel, side), (left + number * (cell_width + _SEAM), top))
            under = top + max((_fitted(panel.picture, side)[1] for panel in tile.panels), default=0)
            for number, line in enumerate(tile.lines):
                write(draw, (left, under + number * LINE_HEIGHT), line, pitch - _GAP, _INK)
            words += tile.lines
        top += height + LINE_HEIGHT * _most_lines(row) + _GAP * bool(placed)

    top = _draw_legend(sheet, top, legend)
    for line in (line for remark in remarks for line in wrapped(remark, width - 2 * _GAP)):
        write(draw, (_GAP, top), line, width - 2 * _GAP, _FAINT_INK)
        top += LINE_HEIGHT
    sheet = sheet.crop((0, 0, width, min(top + _GAP, _TALLEST)))
    sheet.info["description"] = "\n".join([*words, *remarks])
    return sheet


def _most_lines(row: Row) -> int:
    return max((len(tile.lines) for tile in row.tiles if tile), default=0)


def _fitted(picture: Picture, side: int) -> tuple[int, int]:
    width, height = (max(1, round(length * side / max(picture.size))) for length in picture.size)
    return width, height


def _rendered(panel: Panel, side: int) -> Image.Image:
    """Small images are enlarged without smoothing, which would hide what an op did to their pixels."""
    image, size = panel.picture.image, _fitted(panel.picture, side)
    image = image.resize(size, Image.Resampling.NEAREST if size[0] >= image.width else Image.Resampling.LANCZOS)
    for overlay in panel.overlays:
        overlay.draw(image)
    return image


def _draw_legend(sheet: Image.Image, top: int, legend: Legend) -> int:
    """Returns where it ends."""
    swatch = (LINE_HEIGHT - 4, LINE_HEIGHT - 4)
    classes, ignored = sorted(legend.classes)[:_LEGEND_CLASSES], sorted(legend.ignored)[:_LEGEND_CLASSES]
    entries = [(str(number), Image.new("RGB", swatch, colour_of(number))) for number in classes]
    entries += [(f"{number} (ignored)", Image.fromarray(stripes(swatch))) for number in ignored]
    draw, left = ImageDraw.Draw(sheet), _GAP
    for text, patch in entries:
        if left + (width := LINE_HEIGHT + width_of(text) + _GAP) > sheet.width:
            left, top = _GAP, top + LINE_HEIGHT
        sheet.paste(patch, (left, top + 2))
        write(draw, (left + LINE_HEIGHT, top), text, width, _INK)
        left += width
    return top + LINE_HEIGHT * bool(entries)
