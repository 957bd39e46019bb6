"""Random clips of H.264 videos with a random resized crop, against DataLoader with torchcodec, and against SPDL."""

import math
import random
from collections.abc import Iterable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from harness import Output, in_new_process, print_rates, race
from PIL import Image

import headrace as hr
import headrace.transforms as T

_WIDTH, _HEIGHT, _RATE = 340, 256, 30
_FRAMES, _STRIDE, _SIDE = 16, 2, 224
_SPAN = (_FRAMES - 1) * _STRIDE + 1
_BATCH = 8
# Ten seconds, as in Kinetics. The encoder puts a key frame at each change of scene.
_SCENES, _SCENE_FRAMES = 3, 100
_VIDEOS, _CLIPS_OF_EACH = 6, 32

Batches = Iterable[tuple[Any, Any]]


def _panning(photo: Path) -> Iterator[Image.Image]:
    """The frames of a camera that moves over a photo and zooms in."""
    image = Image.open(photo).convert("RGB").resize((2 * _WIDTH, 2 * _HEIGHT))
    for step in range(_SCENE_FRAMES):
        zoom = 1.3 - 0.3 * step / _SCENE_FRAMES
        left, top = 1.7 * step, 40 + 30 * math.sin(step / 9)
        box = (left, top, left + zoom * _WIDTH, top + zoom * _HEIGHT)
        yield image.resize((_WIDTH, _HEIGHT), Image.Resampling.BILINEAR, box)


def write_videos(photos: Path, folder: Path, count: int = _VIDEOS) -> list[str]:
    """With x264's default settings."""
    import av

    found = sorted(file for file in photos.rglob("*") if file.suffix.lower() in (".jpg", ".jpeg"))
    scenes = np.linspace(0, len(found) - 1, count * _SCENES, dtype=int).reshape(count, _SCENES)
    folder.mkdir(parents=True, exist_ok=True)
    paths = [str(folder / f"{number}.mp4") for number in range(count)]
    for path, indices in zip(paths, scenes, strict=True):
        with av.open(path, "w") as container:
            stream = container.add_stream("libx264", _RATE, width=_WIDTH, height=_HEIGHT, pix_fmt="yuv420p")
            stream.thread_type = "FRAME"  # The default here would cut each frame into slices.
            for index in indices:
                for image in _panning(found[index]):
                    container.mux(stream.encode(av.VideoFrame.from_image(image)))
            container.mux(stream.encode())
    return paths


def headrace(paths: list[str], threads: int | None = None) -> Batches:
    videos = hr.from_arrays({"video": paths, "label": np.arange(len(paths))}).shuffle()
    clips = videos.transform("video", T.ReadFile(), T.DecodeVideo(_FRAMES, _STRIDE), T.RandomResizedCrop(_SIDE))
    return _Pairs(clips.batch(_BATCH).to_numpy(seed=0, threads=threads))


class _Pairs:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return ((batch["video"], batch["label"]) for batch in self._loader)


class _TorchcodecClips:
    """Approximate seeking spares the scan of the file, and channels last are the fast layout of torch's resize."""

    def __init__(self, paths: list[str]) -> None:
        from torchvision.transforms import v2

        self._paths = paths
        self._crop = v2.RandomResizedCrop(_SIDE)

    def __len__(self) -> int:
        return len(self._paths)

    def frames(self, index: int, start: int) -> Any:
        from torchcodec.decoders import VideoDecoder

        decoder = VideoDecoder(self._paths[index], seek_mode="approximate", num_ffmpeg_threads=1)
        return decoder.get_frames_in_range(start, start + _SPAN, _STRIDE).data

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self._crop(self.frames(index, _random_start())).permute(0, 2, 3, 1), index


def data_loader(paths: list[str], workers: int) -> Batches:
    import torch

    torch.set_num_threads(1)
    options = {"persistent_workers": True, "multiprocessing_context": "fork"} if workers else {}
    return torch.utils.data.DataLoader(_TorchcodecClips(paths), _BATCH, shuffle=True, num_workers=workers, **options)


def _random_start() -> int:
    return random.randrange(_SCENES * _SCENE_FRAMES - _SPAN + 1)


def _random_box() -> tuple[int, int, int, int]:
    """Width, height, left and top, drawn as `RandomResizedCrop` does."""
    while True:
        area = _WIDTH * _HEIGHT * random.uniform(0.08, 1)
        ratio = math.exp(random.uniform(math.log(3 / 4), math.log(4 / 3)))
        width, height = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if width <= _WIDTH and height <= _HEIGHT:
            return width, height, random.randint(0, _WIDTH - width), random.randint(0, _HEIGHT - height)


class Spdl:
    """It demuxes only the clip's window. One filter graph picks the frames, crops them, and resizes them to RGB."""

    def __init__(self, paths: list[str], threads: int) -> None:
        self._paths, self._threads = paths, threads

    def clip(self, index: int) -> tuple[Any, int]:
        return self.frames(index, _random_start(), _random_box()), index

    def frames(self, index: int, start: int, box: tuple[int, int, int, int]) -> Any:
        import spdl.io

        window = (max(0, start - 0.25) / _RATE, (start + _SPAN - 0.5) / _RATE)
        packets = spdl.io.demux_video(self._paths[index], timestamp=window)
        filters = [
            f"trim=start={window[0]}:end={window[1]}",
            f"framestep={_STRIDE}",
            "crop={}:{}:{}:{}".format(*box),
            f"scale={_SIDE}:{_SIDE}:flags=bilinear",
            "format=rgb24",
        ]
        return spdl.io.decode_packets(packets, filter_desc=",".join(filters))

    def batch(self, clips: list[tuple[Any, int]]) -> tuple[Any, Any]:
        import spdl.io

        frames, labels = zip(*clips, strict=True)
        return spdl.io.to_numpy(spdl.io.convert_frames(list(frames))), np.array(labels)

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        from spdl.pipeline import PipelineBuilder

        order = random.sample(range(len(self._paths)), len(self._paths))
        builder = PipelineBuilder().add_source(order).pipe(self.clip, concurrency=self._threads)
        pipeline = builder.aggregate(_BATCH).pipe(self.batch).add_sink(4).build(num_threads=self._threads + 1)
        with pipeline.auto_stop():
            yield from pipeline


def _summary(batches: Batches) -> Output:
    """The draws differ, so the pixels are left to `_require_same_frames`."""
    forms, labels = set(), []
    for clips, indices in batches:
        clips = np.asarray(clips)
        forms.add((clips.dtype.name, clips.shape))
        labels += np.asarray(indices).tolist()
    return Output((sorted(forms), sorted(labels)), [])


def _require_same_frames(path: str) -> None:
    """For one start, and the box in the top left corner."""
    start = 91
    video = hr.from_arrays({"video": [path]})
    whole = video.transform("video", T.ReadFile(), T.DecodeVideo(_FRAMES, _STRIDE, start=start))[0]["video"]
    theirs = {}
    if find_spec("torchcodec"):
        theirs["torchcodec"] = _TorchcodecClips([path]).frames(0, start).permute(0, 2, 3, 1).numpy()
    if find_spec("spdl"):
        peer = Spdl([path], 1)
        theirs["SPDL"] = peer.batch([(peer.frames(0, start, (_SIDE, _SIDE, 0, 0)), 0)])[0][0]
    for name, frames in theirs.items():
        distance = np.abs(whole[:, :_SIDE, :_SIDE].astype(int) - frames[:, :_SIDE, :_SIDE]).max()
        if distance > 3:
            raise RuntimeError(f"{name} gives other frames than Headrace: values differ by up to {distance}")


def run(photos: Path, folder: Path, rounds: int, seconds: float, cores: int, videos: int = _VIDEOS) -> None:
    if not find_spec("av"):
        print("\nPyAV is not installed, so there is no benchmark of video.")
        return
    paths = write_videos(photos, folder, videos) * _CLIPS_OF_EACH * max(1, cores // 2)
    in_new_process(_require_same_frames, paths[0])
    contenders = {"Headrace": partial(headrace, paths)}
    peers = {
        "torchcodec": ("DataLoader with torchcodec", partial(data_loader, paths, cores)),
        "spdl": ("SPDL", partial(Spdl, paths, cores)),
    }
    for package, (name, contender) in peers.items():
        if find_spec(package):
            contenders[name] = contender
        else:
            print(f"\n{package} is not installed, so it is left out.")
    title = f"{_FRAMES} frames at stride {_STRIDE} of {_WIDTH} x {_HEIGHT} H.264, with a random resized crop to {_SIDE}"
    print_rates(title, race(contenders, rounds, min(seconds, 2), _summary))
