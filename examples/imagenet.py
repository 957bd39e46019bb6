"""Trains a ResNet-18 with a modern ImageNet recipe, on a folder with train/<class>/ and val/<class>/.

python examples/imagenet.py imagenet --preview batch.png
"""

import argparse
from pathlib import Path

import torch
from torch import nn
from torchvision.models import resnet18
from torchvision.utils import save_image

import headrace as hr
import headrace.transforms as T

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
COLUMNS = ["image", "label"]


def train(folder: Path, size: int, batch: int, epochs: int, preview: Path | None) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    photos = hr.read_images(folder / "train")
    classes = len(photos.classes)
    to_tensors = T.Normalize(MEAN, STD), T.ChannelsFirst()
    mix = T.RandomChoice([T.MixUp(alpha=0.2, num_classes=classes), T.CutMix(num_classes=classes)])
    training = (
        photos.shuffle()
        .transform("image", T.DecodeImage(), T.RandomResizedCrop(size), T.RandomHorizontalFlip())
        .transform("image", T.RandAugment(interpolation="bilinear"), *to_tensors, T.RandomErasing(p=0.1))
        .batch(batch, drop_last=True)
        .transform(COLUMNS, mix)
        .to_torch(COLUMNS, device=device)
    )
    validation = (
        hr.read_images(folder / "val", classes=photos.classes)
        .transform("image", T.DecodeImage(), T.Resize(size * 8 // 7), T.CenterCrop(size), *to_tensors)
        .batch(batch)
        .to_torch(COLUMNS, device=device)
    )
    if preview:
        images = next(iter(training))[0][:32].cpu()
        save_image(images * torch.tensor(STD)[:, None, None] + torch.tensor(MEAN)[:, None, None], preview)

    torch.manual_seed(0)
    model = resnet18(num_classes=classes).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, epochs * len(training))
    for epoch in range(epochs):
        model.train()
        for x, y in training:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x), y, label_smoothing=0.1).backward()
            optimizer.step()
            schedule.step()
        model.eval()
        with torch.no_grad():
            correct = sum((model(x).argmax(1) == y).sum().item() for x, y in validation)
        print(f"epoch {epoch}: validation accuracy {correct / len(validation.dataset):.2%}")
    print(training.report())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--epochs", type=int, default=90)
    parser.add_argument("--preview", type=Path, help="writes the first batch as a picture")
    train(**vars(parser.parse_args()))
