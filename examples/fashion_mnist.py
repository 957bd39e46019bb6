"""Trains a small convnet in PyTorch on Fashion-MNIST TFRecords, without TensorFlow.

python examples/write_fashion_mnist.py records
python examples/fashion_mnist.py records
"""

import argparse
from pathlib import Path

import torch
from torch import nn

import headrace as hr
import headrace.transforms as T


def images(pattern: Path) -> hr.Dataset:
    decode = T.DecodeRaw("uint8", (28, 28, 1)), T.Normalize(mean=0.286, std=0.353), T.ChannelsFirst()
    return hr.read_tfrecord(pattern).transform("image", *decode)


def train(folder: Path, epochs: int) -> float:
    training = images(folder / "train-*").shuffle().batch(64).to_torch(("image", "label"), seed=0)
    test = images(folder / "test-*").batch(500).to_torch(("image", "label"))

    torch.manual_seed(0)
    convolutions = nn.Conv2d(1, 32, 3, stride=2), nn.ReLU(), nn.Conv2d(32, 64, 3, stride=2), nn.ReLU()
    model = nn.Sequential(*convolutions, nn.Flatten(), nn.Linear(64 * 6 * 6, 10))
    optimizer = torch.optim.NAdam(model.parameters())
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * len(training))

    for epoch in range(epochs):
        for x, y in training:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()
            schedule.step()
        with torch.no_grad():
            accuracy = sum((model(x).argmax(1) == y).sum().item() for x, y in test) / len(test.dataset)
        print(f"epoch {epoch}: test accuracy {accuracy:.2%}")
    print(training.report())
    return accuracy


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--epochs", type=int, default=3)
    train(**vars(parser.parse_args()))
