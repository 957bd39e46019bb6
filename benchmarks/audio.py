"""One-second random clips of FLAC and MP3 at 16 kHz, against DataLoader, DALI on the CPU and SPDL."""

import os
from collections.abc import Iterable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from harness import Epochs, in_new_process, print_rates, race

RATE, BATCH = 16_000, 64
SECONDS = 12  # As long as LibriSpeech's mean utterance.
FILES, DISTINCT_FILES = 512, 16
FORMATS = {"flac": {}, "mp3": {"bitrate_mode": "CONSTANT", "compression_level": 0.65}}
CORES = len(os.sched_getaffinity(0))


def write_sounds(folder: Path, count: int) -> None:
    """A voice of harmonics in noise, which FLAC packs about as well as speech."""
    import soundfile

    rng = np.random.default_rng(0)
    times = np.arange(SECONDS * RATE) / RATE
    for number in range(min(count, DISTINCT_FILES)):
        phase = 2 * np.pi * (rng.uniform(100, 220) * times + 3 * np.sin(5 * times))
        voice = sum(np.sin(harmonic * phase) / harmonic for harmonic in range(1, 9))
        sound = 0.06 * voice * (1.1 + np.sin(8 * np.pi * times)) + rng.normal(0, 0.003, len(times))
        for suffix, options in FORMATS.items():
            first = folder / f"{number:04d}.{suffix}"
            soundfile.write(first, sound, RATE, **options)
            for copy in range(number + DISTINCT_FILES, count, DISTINCT_FILES):
                (folder / f"{copy:04d}.{suffix}").write_bytes(first.read_bytes())


def headrace(paths: list[str]) -> Iterable[tuple[Any, Any]]:
    import headrace as hr
    import headrace.transforms as T

    files = hr.from_arrays({"audio": paths, "label": np.arange(len(paths))}).shuffle()
    clips = files.transform("audio", T.ReadFile(), T.DecodeAudio(RATE, mono=True), T.RandomClip(1))
    loader = clips.batch(BATCH).to_torch()
    return Epochs(lambda: ((batch["audio"], batch["label"]) for batch in loader))


def clip_by_soundfile(path: str) -> Any:
    import soundfile

    with soundfile.SoundFile(path) as file:
        file.seek(np.random.randint(file.frames - RATE + 1))
        return file.read(RATE, "float32", always_2d=True)


def clip_by_torchcodec(path: str) -> Any:
    from torchcodec.decoders import AudioDecoder

    start = np.random.uniform(0.1, SECONDS - 1.1)
    return AudioDecoder(path).get_samples_played_in_range(start, start + 1.01).data[:, :RATE].T


def clip_by_spdl(path: str) -> Any:
    import spdl.io

    start = np.random.uniform(0.2, SECONDS - 1.1)
    lead = 0.15 if path.endswith(".mp3") else 0  # The first frames after a seek in an MP3 decode to silence.
    packets = spdl.io.demux_audio(path, timestamp=(start - lead, start + 1.01))
    filters = spdl.io.get_audio_filter_desc(timestamp=(start, start + 1.01), num_frames=RATE, sample_fmt="flt")
    return spdl.io.to_numpy(spdl.io.convert_frames(spdl.io.decode_packets(packets, filter_desc=filters)))


class Clips:
    def __init__(self, clip_of: Any, paths: list[str]) -> None:
        self._clip_of, self._paths = clip_of, paths

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self._clip_of(self._paths[index]), index


def _silence_worker(number: int) -> None:
    """libsndfile prints a complaint after most seeks in an MP3, which would slow the peer down."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def data_loader(clip_of: Any, paths: list[str]) -> Iterable[tuple[Any, Any]]:
    import torch

    clip_of(paths[0])  # The workers inherit its imports.
    options = {
        "num_workers": CORES,
        "persistent_workers": True,
        "prefetch_factor": 4,
        "worker_init_fn": _silence_worker,
        "multiprocessing_context": "fork",
    }
    return torch.utils.data.DataLoader(Clips(clip_of, paths), BATCH, shuffle=True, **options)


def dali(paths: list[str]) -> Iterable[tuple[Any, Any]]:
    """Its decoder takes no range, so it decodes whole files."""
    from nvidia.dali import fn, pipeline_def, types

    @pipeline_def(batch_size=BATCH, num_threads=CORES, device_id=None, prefetch_queue_depth=2)
    def clips() -> Any:
        files, labels = fn.readers.file(files=paths, shuffle_after_epoch=True)
        sounds, _ = fn.decoders.audio(files, dtype=types.FLOAT, downmix=True)
        start = fn.random.uniform(range=(0, (SECONDS - 1) * RATE), dtype=types.INT32)
        return fn.slice(sounds, start=start, shape=[RATE], axes=[0]), labels

    pipeline = clips()
    pipeline.build()

    def batches() -> Iterator[tuple[Any, Any]]:
        for _ in range(len(paths) // BATCH):
            sounds, labels = pipeline.run()
            yield np.array(sounds.as_tensor())[..., None], np.array(labels.as_tensor())

    return Epochs(batches)


def spdl(paths: list[str]) -> Iterable[tuple[Any, Any]]:
    from spdl.pipeline import PipelineBuilder

    def load(indices: Any) -> tuple[Any, Any]:
        return np.stack([clip_by_spdl(paths[index]) for index in indices]), indices

    def batches() -> Iterator[tuple[Any, Any]]:
        order = np.random.permutation(len(paths)).reshape(-1, BATCH)
        builder = PipelineBuilder().add_source(list(order)).pipe(load, concurrency=CORES).add_sink(4)
        pipeline = builder.build(num_threads=CORES)
        with pipeline.auto_stop():
            yield from pipeline.get_iterator()

    return Epochs(batches)


PEERS = {
    "DataLoader with soundfile": ("soundfile", partial(data_loader, clip_by_soundfile)),
    "DataLoader with torchcodec": ("torchcodec", partial(data_loader, clip_by_torchcodec)),
    "DALI on the CPU": ("nvidia.dali", dali),
    "SPDL": ("spdl", spdl),
}


def _is_installed(package: str) -> bool:
    return bool(find_spec(package.partition(".")[0]) and find_spec(package))


def run(photos: Path | None, folder: Path, rounds: int, seconds: float) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    in_new_process(write_sounds, folder, FILES)
    peers = {}
    for name, (package, peer) in PEERS.items():
        if _is_installed(package):
            peers[name] = peer
        else:
            print(f"\n{name} is left out, as {package} is not installed.")
    for suffix in FORMATS:
        paths = sorted(map(str, folder.glob(f"*.{suffix}")))
        contenders = {name: partial(make, paths) for name, make in {"Headrace": headrace, **peers}.items()}
        if suffix == "mp3" and contenders.pop("DALI on the CPU", None):
            print("\nDALI is left out of the next race, as it decodes no MP3.")
        print_rates(f"One-second random clips of {suffix.upper()} at 16 kHz", race(contenders, rounds, seconds))
