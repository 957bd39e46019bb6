"""Trains a small convnet in PyTorch on Fashion-MNIST TFRecords, without TensorFlow.

python examples/write_fashion_mnist.py records
python examples/fashion_mnist.py records
"""

import argparse
from pathlib import Path

import digits
import torch
from torch import nn


def train(folder: Path, epochs: int) -> float:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    training = digits.read(folder, "train", channels_first=True).shuffle().batch(64)
    training = training.to_torch(("image", "label"), device=device, seed=0)
    test = digits.read(folder, "test", channels_first=True).batch(500).to_torch(("image", "label"), device=device)

    torch.manual_seed(0)
    model = digits.torch_convnet().to(device)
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
