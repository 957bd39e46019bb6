"""Trains a prototypical network in PyTorch on a Meta-Dataset folder, and tests it on classes that it has never seen.

python examples/protonet.py records/omniglot --size 28
"""

import argparse
from pathlib import Path

import torch
from torch import nn

import headrace as hr
import headrace.transforms as T


def read(folder: Path, split: str, size: int) -> hr.Dataset:
    images = hr.read_meta_dataset(folder, split).transform("image", T.DecodeImage(draft=True), T.Resize((size, size)))
    return images.cache().transform("image", T.Normalize(0.5, 0.5), T.ChannelsFirst())


def convnet(width: int) -> nn.Module:
    def block(inputs: int) -> list[nn.Module]:
        return [nn.Conv2d(inputs, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU(), nn.MaxPool2d(2)]

    return nn.Sequential(*block(3), *block(width), *block(width), *block(width), nn.Flatten())


def logits(model: nn.Module, episode: dict[str, torch.Tensor]) -> torch.Tensor:
    """A query is as likely to be of a class as it is near the mean of that class's support."""
    features = model(torch.cat([episode["support_image"], episode["query_image"]]))
    support, queries = features.tensor_split([len(episode["support_label"])])
    members = nn.functional.one_hot(episode["support_label"]).T.float()
    return -torch.cdist(queries, members @ support / members.sum(1, keepdim=True)).square()


@torch.no_grad()
def accuracy(model: nn.Module, episodes: hr.Loader) -> float:
    model.eval()
    scores = [(logits(model, episode).argmax(1) == episode["query_label"]).float().mean() for episode in episodes]
    return torch.stack(scores).mean().item()


def train(folder: Path, epochs: int, episodes: int, size: int, width: int) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    training = read(folder, "train", size).episodes(episodes, ways=5, shots=5, queries=5).to_torch(device=device)
    # With the epoch pinned, every evaluation has the same episodes.
    test = read(folder, "test", size).episodes(episodes, ways=5, shots=5, queries=5).to_torch(device=device, epoch=0)

    torch.manual_seed(0)
    model = convnet(width).to(device)
    optimizer = torch.optim.Adam(model.parameters())
    print(f"untrained: test accuracy {accuracy(model, test):.2%}")
    for epoch in range(epochs):
        model.train()
        for episode in training:
            optimizer.zero_grad()
            nn.functional.cross_entropy(logits(model, episode), episode["query_label"]).backward()
            optimizer.step()
        print(f"epoch {epoch}: test accuracy {accuracy(model, test):.2%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--episodes", type=int, default=600, help="in each epoch, and in each test")
    parser.add_argument("--size", type=int, default=84, help="in pixels; at least 16")
    parser.add_argument("--width", type=int, default=64, help="the channels of each layer")
    train(**vars(parser.parse_args()))
