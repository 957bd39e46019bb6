"""From a plan to its contact sheet."""

from collections.abc import Sequence
from contextlib import closing
from itertools import chain
from pathlib import Path

from PIL import Image

from headrace._core.errors import require_columns, whole_number
from headrace._plan.episodes import SIDES, Episodes
from headrace._plan.plan import Plan
from headrace._preview.episodes import episode_rows, is_episode
from headrace._preview.layout import Legend, Row, draw_sheet, in_grid
from headrace._preview.lineage import lineage
from headrace._preview.samples import Sample, first_samples
from headrace._preview.sounds import with_sounds_drawn
from headrace._preview.tiles import Tile, Tiler
from headrace._storage.cache import written_whole
from headrace._storage.paths import PathLike, absolute

_MOST_SAMPLES = 256
_SMALLEST_SIDE, _SMALLEST_EPISODE_SIDE = 128, 64


def preview(
    plan: Plan, path: PathLike | None, count: int, columns: str | Sequence[str] | None, seed: int, epoch: int
) -> Image.Image:
    count, seed, epoch = whole_number("count", count, 1), whole_number("seed", seed), whole_number("epoch", epoch)
    names = [columns] if isinstance(columns, str) else None if columns is None else list(columns)
    format = None if path is None else format_for(path)
    batching = plan.batching
    known = lineage(plan.chain, batching)
    classes = _classes_of(plan)
    on_sounds: list[str] = []

    with closing(first_samples(plan, min(count, _MOST_SAMPLES), seed, epoch)) as delivered:
        if (first := next(delivered, None)) is None:
            raise ValueError("This dataset is empty, so there is nothing to preview.")
        if is_episodic := is_episode(first, plan.chain):
            plain = {name.removeprefix(side): None for side in SIDES for name in first}
            require_columns(names or (), {**first, **plain})
            episodes, class_names = chain([first], delivered), _names_of_class_ids(plan)
            rows, tilers, amount = episode_rows(episodes, count, known, classes, class_names, names)
        else:
            samples, known, on_sounds = with_sounds_drawn([first, *delivered], known)
            require_columns(names or (), {name: None for sample in samples for name in sample})
            tilers = [Tiler(samples, known, classes, names, batching and batching.pad)]
            rows = in_grid(_with_sizes(_tiles(plan, samples, tilers[0], seed, epoch)))
            amount = "1 sample" if len(samples) == 1 else f"{len(samples)} samples"
            if count > len(samples) == _MOST_SAMPLES:
                amount += " (the most that a sheet takes)"

    remarks = [f"{amount}{_common_size(rows)}, with seed {seed} in epoch {epoch}."]
    remarks += on_sounds
    remarks += [remark for tiler in tilers for remark in tiler.remarks]
    legend = Legend({n for t in tilers for n in t.mask_classes}, {n for t in tilers for n in t.mask_ignored})
    sheet = draw_sheet(rows, remarks, legend, _SMALLEST_EPISODE_SIDE if is_episodic else _SMALLEST_SIDE)
    if path is not None:
        with written_whole(Path(absolute(path))) as file:
            sheet.save(file, format)
    return sheet


def format_for(path: PathLike) -> str:
    """Raises if no sheet could be saved there."""
    file = Path(absolute(path))
    if (format := Image.registered_extensions().get(file.suffix.lower())) is None or format not in Image.SAVE:
        raise ValueError(f"A preview is saved as an image, so its name must end as in .png or .jpg; got {file.name!r}.")
    if not file.parent.is_dir():
        raise FileNotFoundError(f"The folder {file.parent} does not exist.")
    return format


def _classes_of(plan: Plan) -> list[str] | None:
    return None if plan.chain.classes is None else list(plan.chain.classes)


def _names_of_class_ids(plan: Plan) -> list[str] | None:
    nodes = [node for node in plan.chain.walk() if isinstance(node, Episodes)]
    return _classes_of(plan) if all(node.draws.by == "label" for node in nodes) else None


def _tiles(plan: Plan, samples: list[Sample], tiler: Tiler, seed: int, epoch: int) -> list[Tile]:
    if not tiler.needs_unpadded:
        return [tiler.tile(sample) for sample in samples]
    unbatched = plan if plan.batching and plan.batching.is_given else Plan(plan.chain, None)
    unpadded = list(first_samples(unbatched, len(samples), seed, epoch))
    return [tiler.tile(*pair) for pair in zip(samples, unpadded, strict=False)]


def _size_text(tile: Tile) -> str:
    sizes = [panel.picture.size for panel in tile.panels if not panel.picture.fault]
    return " and ".join(f"{width} x {height}" for width, height in dict.fromkeys(sizes))


def _with_sizes(tiles: list[Tile]) -> list[Tile]:
    """Every image is fitted to its place, so the sheet itself does not show that they differ."""
    if len(set(filter(None, map(_size_text, tiles)))) < 2:
        return tiles
    return [tile._replace(lines=[*tile.lines, _size_text(tile)]) for tile in tiles]


def _common_size(rows: list[Row]) -> str:
    sizes = {text for row in rows for tile in row.tiles if tile and (text := _size_text(tile))}
    return f", {sizes.pop()} pixels" if len(sizes) == 1 else ""
