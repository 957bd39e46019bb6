"""The data and the model that the other examples share. write_fashion_mnist.py makes the records."""

from pathlib import Path
from typing import Any

import headrace as hr
import headrace.transforms as T


def read(folder: str | Path, split: str, channels_first: bool = False) -> hr.Dataset:
    ops = [T.DecodeRaw("uint8", (28, 28, 1)), T.Normalize(mean=0.286, std=0.353)]
    if channels_first:
        ops.append(T.ChannelsFirst())
    return hr.read_tfrecord(Path(folder, f"{split}-*")).transform("image", *ops)


def torch_convnet() -> Any:
    from torch import nn

    convolutions = nn.Conv2d(1, 32, 3, stride=2), nn.ReLU(), nn.Conv2d(32, 64, 3, stride=2), nn.ReLU()
    return nn.Sequential(*convolutions, nn.Flatten(), nn.Linear(64 * 6 * 6, 10))
