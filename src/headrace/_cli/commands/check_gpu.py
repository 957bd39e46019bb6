"""`headrace check-gpu`: compares the two renderers on a folder of photos."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import headrace.transforms as T
from headrace._api.dataset import Dataset, plan_of
from headrace._api.readers.files import read_images
from headrace._core.extras import needing_extra
from headrace._core.machine import available_cpus
from headrace._core.memory import Array
from headrace._core.progress import Progress
from headrace._gpu.comparison import DAMAGED, DIFFERENT, REJECTIONS, SAME, Comparer, Comparison
from headrace._gpu.device import EmulatedDevice
from headrace._gpu.renderer import Renderer, Verdict
from headrace._gpu.trial import require_agreement

_SHOWN_PATHS = 3
# Whole photos are large, so few are rendered at a time. The others go in batches as large as training's.
_WHOLE_BATCH, _CROPPED_BATCH = 16, 256
_MOST_THREADS = 8
_OUT_OF_RANGE = REJECTIONS[Verdict.OUT_OF_RANGE]
_FAILURES = (DIFFERENT, REJECTIONS[Verdict.BAD_CODES], REJECTIONS[Verdict.NO_ROOM])
_REJECTED_HERE_ONLY = "rejected by this GPU, and not in emulation"


def check_gpu(folder: str, emulate: bool, count: int | None, echo: Callable[[str], None]) -> bool:
    """Returns whether the check passed."""
    photos = read_images(folder)
    photos = photos if count is None else photos.shuffle(seed=0).take(count)
    renderer, name, remember_as_tried = _emulation() if emulate else _real_gpu()
    require_agreement(renderer)
    echo(f"Comparing {len(photos):,} photos between the CPU and {name}.")

    normalize = T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    crop = [T.DecodeImage(), T.RandomResizedCrop(224), T.RandomHorizontalFlip()]
    finish = [normalize, T.ChannelsFirst(), T.ToDtype("bfloat16")]
    recipes: dict[str, tuple[list[Any], int]] = {
        "Whole": ([T.DecodeImage()], _WHOLE_BATCH),
        "Cropped to 224": ([*crop, *finish], _CROPPED_BATCH),
        "With RandAugment": ([*crop, T.RandAugment(), *finish, T.RandomErasing()], _CROPPED_BATCH),
    }
    outcomes = [SAME] * len(photos)
    echo(f"\n{'Photos a second':<18}{'CPU, a core':>14}{'Staging, a core':>18}{'Emulation' if emulate else 'GPU':>12}")
    for title, (ops, batch) in recipes.items():
        found = _compared(renderer, photos, ops, batch, title)
        outcomes = list(map(_graver, outcomes, found.outcomes))
        taken = found.outcomes.count(SAME)
        rates = (
            _rate(len(photos), found.cpu_seconds),
            _rate(taken, found.host_seconds),
            _rate(taken, found.device_seconds),
        )
        echo(f"{title:<18}{rates[0]:>14}{rates[1]:>18}{rates[2]:>12}")

    echo("")
    for line in _summary(photos, outcomes):
        echo(line)
    has_passed = SAME in outcomes and not any(map(_is_failure, outcomes))
    if has_passed:
        remember_as_tried()
    echo("The check passed." if has_passed else "The check FAILED.")
    return has_passed


class _Subject(NamedTuple):
    renderer: Renderer
    name: str
    remember_as_tried: Callable[[], None]
    """So that loaders need no trial of their own."""


def _emulation() -> _Subject:
    return _Subject(Renderer(EmulatedDevice(order=2)), "the kernels, emulated on the host", lambda: None)


def _real_gpu() -> _Subject:
    with needing_extra("torch", "check-gpu without --emulate"):
        import torch

        from headrace._frameworks.cuda_trial import remember_as_tried, untried_renderer
    if not torch.cuda.is_available():
        raise ValueError("PyTorch sees no CUDA device. With --emulate, the kernels run on the host.")
    with needing_extra("cuda", "check-gpu without --emulate"):
        import cuda.bindings  # noqa: F401
    index = torch.cuda.current_device()
    renderer, code = untried_renderer(index)
    return _Subject(renderer, torch.cuda.get_device_name(index), partial(remember_as_tried, index, code))


def _compared(renderer: Renderer, photos: Dataset, ops: Sequence[Any], batch: int, title: str) -> Comparison:
    comparer = Comparer(renderer, plan_of(photos).chain, ops)
    emulation = Comparer(Renderer(EmulatedDevice()), plan_of(photos).chain, ops)

    def compare(positions: Array) -> Comparison:
        found = comparer.compare(positions)
        # That is a property of the file only if the same kernels find it on the host too.
        for row, outcome in enumerate(found.outcomes):
            if outcome == _OUT_OF_RANGE and emulation.compare(positions[row : row + 1]).outcomes != [outcome]:
                found.outcomes[row] = _REJECTED_HERE_ONLY
        return found

    batches, parts = np.split(np.arange(len(photos)), range(batch, len(photos), batch)), []
    threads = ThreadPoolExecutor(min(available_cpus(), _MOST_THREADS))
    try:
        with Progress(title, len(photos)) as progress:
            for part in threads.map(compare, batches):
                parts.append(part)
                progress.advance(len(part.outcomes))
    finally:
        threads.shutdown(cancel_futures=True)
    outcomes, *seconds = zip(*parts, strict=True)
    return Comparison([outcome for part in outcomes for outcome in part], *map(sum, seconds))


def _is_failure(outcome: str) -> bool:
    return outcome in (*_FAILURES, _REJECTED_HERE_ONLY)


def _graver(earlier: str, later: str) -> str:
    """A crop may leave out damage that the whole photo shows, so rejecting a damaged photo is never wrong."""
    if earlier == DAMAGED and later != DIFFERENT:
        return earlier
    return later if earlier == SAME or (_is_failure(later) and earlier != DIFFERENT) else earlier


def _rate(photos: int, seconds: float) -> str:
    return f"{photos / seconds:,.0f}" if photos and seconds else "-"


def _summary(photos: Dataset, outcomes: list[str]) -> Iterator[str]:
    rows = defaultdict(list)
    for row, outcome in enumerate(outcomes):
        rows[outcome].append(row)
    same = len(rows.pop(SAME, ()))
    yield f"The kernels gave exactly the CPU's pixels for {same:,} photos ({same / len(outcomes):.1%})."
    paths = photos.select_columns("path")
    for outcome, found in sorted(rows.items(), key=lambda item: (not _is_failure(item[0]), -len(item[1]))):
        yield f"{len(found):,} {'WRONG' if _is_failure(outcome) else 'left to the CPU'}: {outcome}"
        shown = found if _is_failure(outcome) else found[:_SHOWN_PATHS]
        yield from (f"  {paths[row]['path']}" for row in shown)
