"""Works out from some values what a column holds, and which op decodes it."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

import headrace as hr
import headrace.transforms as T
from headrace._cli.commands.arrays import array_sizes
from headrace._cli.commands.images import readable
from headrace._cli.commands.inspecting.sounds import described_sounds
from headrace._cli.commands.inspecting.videos import opened_videos
from headrace._cli.commands.media import holds_only_sound, may_be_video
from headrace._preview.encoded import UNREADABLE, is_image, open_image

_SHOWN_LETTERS = 40
_SMALLEST_SIDE = 8
_MEDIA_START = re.compile(rb"RIFF....(WAVE|AVI )|fLaC|OggS|ID3[\x02-\x04]|....ftyp|\x1a\x45\xdf\xa3", re.DOTALL)
_CLIP_FRAMES = 16
_TENSOR_START = re.compile(rb"\x08[\x01-\x17]\x12")


class Content(NamedTuple):
    summary: str
    decoder: Any = None
    """A built-in op, whose `repr` is its call."""
    varies: bool = False
    """Whether the decoded images differ in size."""


def content_of(name: str, samples: Sequence[dict[str, Any]]) -> Content:
    holders = [sample for sample in samples if sample.get(name) is not None]
    if not (values := [sample[name] for sample in holders]):
        return Content("")
    if 2 * sum(map(is_image, values)) >= len(values):
        content = _images(values)
    elif 2 * sum(map(holds_only_sound, values)) > len(values):
        content = Content(*described_sounds(values))
    elif all(isinstance(value, bytes) for value in values):
        content = _videos(values) or _bytes(name, values, holders[0])
    else:
        content = Content(_others(values))
    if len(values) < len(samples):  # An op would stop at the first record without it.
        return Content(f"{content.summary}; in {len(values)} of {len(samples)} records".lstrip("; "))
    return content


def _images(values: list[Any]) -> Content:
    headers = []
    for value in values:
        with suppress(*UNREADABLE):
            headers.append(open_image(value[0] if isinstance(value, list) and value else value or b""))
    if not headers:
        return Content("images that cannot be read")
    formats = _commonest_first(str(image.format) for image in headers)
    modes = _commonest_first("grey" if image.mode == "L" else image.mode for image in headers)
    sizes = sorted((image.size for image in headers), key=math.prod)
    least, median, most = (f"{width} x {height}" for width, height in (sizes[0], sizes[len(sizes) // 2], sizes[-1]))
    varies = len(set(sizes)) > 1
    size = f"{least} to {most}, median {median}" if varies else least
    summary = f"{formats}, {modes}, {size}"
    if unreadable := len(values) - len(headers):
        summary += f"; {unreadable} cannot be read"
    if any(isinstance(value, list) for value in values):
        return Content(f"{_between([len(value) for value in values])} images each: {summary}")
    return Content(summary, T.DecodeImage("GRAY") if modes == "grey" else T.DecodeImage(), varies)


def _videos(values: list[bytes]) -> Content | None:
    if 2 * sum(map(may_be_video, values)) < len(values):
        return None
    videos, tried = opened_videos(values)
    if not videos:
        return None if tried else Content("video or sound; the extra 'video' reads it")
    by_area = sorted(videos, key=lambda video: video.height * video.width)
    sizes = dict.fromkeys(f"{video.width} x {video.height}" for video in (by_area[0], by_area[-1]))
    frames = [video.frames for video in videos]
    codecs = _commonest_first(video.codec for video in videos)
    seconds = _between([video.seconds for video in videos])
    summary = f"video, {codecs}, {' to '.join(sizes)}, {_between(frames)} frames, {seconds} s"
    if len(videos) < tried:
        summary += f"; {tried - len(videos)} of {tried} cannot be read"
    varies = len(sizes) > 1 or tried < len(values)  # Those that were not opened may have other sizes.
    return Content(summary, T.DecodeVideo(min(_CLIP_FRAMES, *frames), pad="last"), varies)


def _bytes(name: str, values: list[bytes], sample: dict[str, Any]) -> Content:
    if arrays := _arrays(values):
        return arrays
    if all(map(_MEDIA_START.match, values)):
        return Content(f"sound or video, {_between(list(map(len, values)))} bytes")
    if all(map(_is_text, values)):
        return Content(f"text, such as {_example(max(values[:8], key=bool).decode())}")
    lengths = sorted(map(len, values))
    if all(_TENSOR_START.match(value) for value in values):
        with suppress(hr.RecordError):
            hr.from_arrays({name: values}).transform(name, T.DecodeTensor())[0]
            return Content("serialized tensors", T.DecodeTensor())
    if lengths[0] != lengths[-1]:
        return Content(f"{_between(lengths)} bytes")
    summary = f"always {lengths[0]:,} bytes"
    dtypes = ("float32", "uint8") if _are_floats(b"".join(value[:4096] for value in values), lengths[0]) else ("uint8",)
    for dtype in dtypes:
        for shape in _shapes(lengths[0] // np.dtype(dtype).itemsize, sample):
            return Content(f"{summary}, perhaps {dtype} pixels of shape {shape}", T.DecodeRaw(dtype, shape))
        if dtype == "float32":
            return Content(f"{summary}, perhaps float32", T.DecodeRaw(dtype, (lengths[0] // 4,)))
    return Content(summary)


def _arrays(files: list[bytes]) -> Content | None:
    """Of several arrays in an `.npz` file, the largest is described. None for zips of anything else."""
    sizes = array_sizes(files[0])
    if sizes is None:
        return None
    key = max(sizes, key=sizes.__getitem__) if len(sizes) > 1 else None
    decoder = T.DecodeNpy() if key is None else T.DecodeNpy(key)
    arrays = [np.asarray(sample["x"]) for sample in readable(hr.from_arrays({"x": files}).transform("x", decoder))]
    if not arrays:
        return Content("NumPy files that cannot be read")
    dtypes = _commonest_first(array.dtype.name for array in arrays)
    shapes = sorted({array.shape for array in arrays}, key=math.prod)
    shape = shapes[0] if len(shapes) == 1 else f"{shapes[0]} to {shapes[-1]}"
    summary = f"{dtypes} of shape {shape}"
    if key is not None:
        summary = f"{list(sizes)!s:.100}, of which {key!r} is {summary}"
    return Content(f"NumPy arrays: {summary}", decoder)


def _is_text(value: bytes) -> bool:
    text = value[:4096].decode(errors="replace")[:1024]
    return "\ufffd" not in text and "".join(text.split()).isprintable()


def _are_floats(data: bytes, length: int) -> bool:
    """Read as floats, other bytes give absurd magnitudes."""
    if length % 4 or length < 16:
        return False
    magnitudes = np.frombuffer(data, "<u4") & 0x7FFFFFFF
    least, most = np.array([1e-12, 1e6], "<f4").view("<u4")
    return bool(magnitudes.any() and ((magnitudes == 0) | ((magnitudes > least) & (magnitudes < most))).all())


def _shapes(count: int, sample: dict[str, Any]) -> Iterator[tuple[int, int, int]]:
    """What the record's own height and width allow, and then squares."""
    sizes = {re.split("[/_.]", name.lower())[-1]: int(v) for name, v in sample.items() if isinstance(v, np.integer)}
    height, width = sizes.get("height", sizes.get("rows", 0)), sizes.get("width", sizes.get("cols", 0))
    if height > 0 and width > 0 and count / (height * width) in (1, 2, 3, 4):
        yield height, width, count // (height * width)
    for channels in (1, 3):
        if (side := math.isqrt(count // channels)) >= _SMALLEST_SIDE and side * side * channels == count:
            yield side, side, channels


def _others(values: list[Any]) -> str:
    if all(isinstance(value, str) for value in values):
        return f"such as {_example(max(values[:8], key=bool))}"
    if all(isinstance(value, list) for value in values):
        return _lists(values)
    if all(isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf" for value in values):
        return _numbers(values)
    return "/".join(dict.fromkeys(type(value).__name__ for value in values))


def _lists(values: list[list[Any]]) -> str:
    summary = f"length {_between([len(value) for value in values])}"
    first = next((item for value in values for item in value if isinstance(item, str | bytes) and item), "")
    if isinstance(first, bytes):
        first = first.decode(errors="replace") if _is_text(first) else ""
    return f"{summary}, such as {_example(first)}" if first else summary


def _numbers(values: list[Any]) -> str:
    parts = []
    lengths = [len(value) for value in values if value.ndim]
    if len(set(lengths)) > 1:
        parts.append(f"length {_between(lengths)}")
    finite = (value[np.isfinite(value)] for value in map(np.atleast_1d, values))
    if ends := [end.item() for value in finite if value.size for end in (value.min(), value.max())]:
        parts.append(f"values {_between(ends)}" if parts else _between(ends))
    if not all(np.isfinite(value).all() for value in values):
        parts.append("with NaN or infinity")
    return ", ".join(parts)


def _commonest_first(kinds: Iterable[str]) -> str:
    return "/".join(kind for kind, _ in Counter(kinds).most_common())


def _between(numbers: Sequence[float]) -> str:
    ends = dict.fromkeys(f"{end:.4g}" if isinstance(end, float) else f"{end:,}" for end in (min(numbers), max(numbers)))
    return " to ".join(ends)


def _example(text: str) -> str:
    if text.startswith("/") and len(text) > _SHOWN_LETTERS:  # The end of a path says more than its start.
        text = "/".join(["...", *text.split("/")[-2:]])
    if len(text) > _SHOWN_LETTERS:
        text = text[:_SHOWN_LETTERS] + "..."
    return repr(text)
