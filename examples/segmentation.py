"""Trains a small segmentation network on a folder shaped like Pascal VOC's.

python examples/segmentation.py VOCdevkit/VOC2012 --preview batch.png
"""

import argparse
from pathlib import Path

import torch
from torch import nn
from torchvision.utils import save_image

import headrace as hr
import headrace.transforms as T

CLASSES, IGNORED = 21, 255
ROLES = {"image": hr.Image(), "mask": hr.Mask(fill=IGNORED)}


def read(folder: Path, split: str) -> hr.Dataset:
    names = (folder / "ImageSets" / "Segmentation" / f"{split}.txt").read_text(encoding="utf-8-sig").split()
    return (
        hr.from_arrays({"image": names, "mask": names})
        .transform("image", T.ReadFile(folder / "JPEGImages" / "{}.jpg"))
        .transform("mask", T.ReadFile(folder / "SegmentationClass" / "{}.png"))
        .transform(ROLES, T.DecodeImage())
    )


def train(folder: Path, size: int, epochs: int, preview: Path | None) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    move = T.RandomResizedCrop(size, scale=(0.25, 1)), T.RandomAffine(10, interpolation="bilinear")
    augment = *move, T.RandomHorizontalFlip(), T.ColorJitter(0.3, 0.3, 0.3), T.RandomApply([T.GaussianBlur(7)], p=0.2)
    to_tensors = T.Normalize(0.5, 0.5), T.ChannelsFirst()
    training = read(folder, "train").cache().shuffle().transform(ROLES, *augment, *to_tensors).batch(8)
    # Whole images, padded to the largest of their batch.
    validation = read(folder, "val").transform(ROLES, *to_tensors).batch(4, pad={"image": 0, "mask": IGNORED})
    training, validation = (batches.to_torch(list(ROLES), device=device) for batches in (training, validation))
    if preview:
        images, masks = (column.cpu() for column in next(iter(training)))
        colours = torch.rand(256, 3, generator=torch.Generator().manual_seed(1))
        colours[0], colours[IGNORED] = 0, 1
        images, painted = images / 2 + 0.5, colours[masks.long()].permute(0, 3, 1, 2)
        save_image(torch.cat([images, (images + painted) / 2]), preview, nrow=len(images))

    torch.manual_seed(0)
    layers = nn.Conv2d(3, 32, 3, padding=1), nn.GELU(), nn.Conv2d(32, 32, 3, padding=4, dilation=4), nn.GELU()
    model = nn.Sequential(*layers, nn.Conv2d(32, CLASSES, 1)).to(device)
    optimizer = torch.optim.Adam(model.parameters(), 5e-3)
    for epoch in range(epochs):
        for images, masks in training:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), masks.long(), ignore_index=IGNORED).backward()
            optimizer.step()
        correct = counted = 0
        with torch.no_grad():
            for images, masks in validation:
                correct += (model(images).argmax(1) == masks).sum().item()
                counted += (masks != IGNORED).sum().item()
        print(f"epoch {epoch}: pixel accuracy {correct / counted:.2%}")
    print(training.report())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--size", type=int, default=256)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--preview", type=Path, help="writes the first batch as a picture")
    train(**vars(parser.parse_args()))
