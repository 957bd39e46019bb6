"""Trains a small 3D convnet on clips of the videos in a folder that has a subfolder for each class.

python examples/video_classes.py [FOLDER]

Without a folder it writes videos of a bar that moves up or down, which no single frame tells apart.
"""

import sys
import tempfile
from pathlib import Path

import av
import numpy as np
import torch
from torch import nn

import headrace as hr
import headrace.transforms as T

EPOCHS = 5


def write_moving_bars(folder: Path) -> None:
    for name, speed in (("down", 1), ("up", -1)):
        (folder / name).mkdir()
        for number in range(16):
            with av.open(str(folder / name / f"{number}.mp4"), "w") as file:
                stream = file.add_stream("libx264", 25, width=64, height=48)
                for time in range(24):
                    pixels = np.zeros((48, 64, 3), np.uint8)
                    pixels[(np.arange(48) - speed * time + number) % 16 < 5] = 220
                    file.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
                file.mux(stream.encode())


def train(folder: Path) -> None:
    videos = hr.read_folder(folder, [".mp4", ".avi", ".mkv", ".webm"])
    ending = T.Normalize(0.45, 0.225), T.ChannelsFirst()
    augmented = T.DecodeVideo(8, stride=2, pad="loop"), T.RandomResizedCrop(32, (0.5, 1)), T.RandomHorizontalFlip()
    plain = T.DecodeVideo(8, stride=2, start="center", pad="loop"), T.Resize(32), T.CenterCrop(32)
    training = videos.shuffle().transform("file", *augmented, *ending).batch(8).to_torch(seed=0)
    checking = videos.transform("file", *plain, *ending).batch(8).to_torch()

    torch.manual_seed(0)
    layers = nn.Conv3d(3, 16, 3, stride=(1, 2, 2)), nn.BatchNorm3d(16), nn.ReLU(), nn.AdaptiveAvgPool3d(1)
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(16, len(videos.classes)))
    optimizer = torch.optim.Adam(model.parameters(), 0.02)

    def logits_of(batch: dict[str, torch.Tensor]) -> torch.Tensor:
        return model(batch["file"].transpose(1, 2))  # Conv3d takes the channels before the time.

    for epoch in range(EPOCHS):
        for batch in training:
            loss = nn.functional.cross_entropy(logits_of(batch), batch["label"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch}: loss {loss.item():.3f}")

    model.eval()
    with torch.no_grad():
        right = sum(int((logits_of(batch).argmax(1) == batch["label"]).sum()) for batch in checking)
    print(f"{right} of {len(videos)} centre clips of the training videos are classified rightly")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        train(Path(sys.argv[1]))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            write_moving_bars(Path(scratch))
            train(Path(scratch))
