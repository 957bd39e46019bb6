"""Trains one of timm's models with timm's usual recipe, that of DeiT and ConvNeXt, on a folder with train/ and val/.

python examples/timm_recipe.py imagenet --model convnext_tiny
"""

import argparse
from pathlib import Path

import timm
import torch

import headrace as hr
import headrace.transforms as T

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
COLUMNS = ["image", "label"]


def training_batches(photos: hr.Dataset, size: int, batch: int) -> hr.Dataset:
    """As `--aa rand-m9-mstd0.5-inc1 --train-interpolation bicubic --reprob 0.25 --mixup 0.8 --cutmix 1.0`."""
    crop = T.RandomResizedCrop(size, interpolation="bicubic"), T.RandomHorizontalFlip()
    augment = T.TimmRandAugment("rand-m9-mstd0.5-inc1", "bicubic", fill=(124, 116, 104))
    finish = T.Normalize(MEAN, STD), T.ChannelsFirst(), T.RandomErasing(0.25, (0.02, 1 / 3), value="random")
    labels = {"num_classes": len(photos.classes), "label_smoothing": 0.1}
    mix = T.RandomChoice([T.MixUp(alpha=0.8, **labels), T.CutMix(alpha=1.0, **labels)])
    images = photos.shuffle().transform("image", T.DecodeImage(), *crop, augment, *finish)
    return images.batch(batch, drop_last=True).transform(COLUMNS, mix)


def validation_batches(photos: hr.Dataset, size: int, batch: int) -> hr.Dataset:
    """As `--crop-pct 0.875`."""
    crop = T.Resize(int(size / 0.875), "bicubic"), T.CenterCrop(size)
    return photos.transform("image", T.DecodeImage(), *crop, T.Normalize(MEAN, STD), T.ChannelsFirst()).batch(batch)


def train(folder: Path, model_name: str, size: int, batch: int, epochs: int) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    photos = hr.read_images(folder / "train")
    held_out = hr.read_images(folder / "val", classes=photos.classes)
    training = training_batches(photos, size, batch).to_torch(COLUMNS, device=device)
    validation = validation_batches(held_out, size, batch).to_torch(COLUMNS, device=device)

    torch.manual_seed(0)
    model = timm.create_model(model_name, num_classes=len(photos.classes)).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, epochs * len(training))
    for epoch in range(epochs):
        model.train()
        for images, labels in training:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images), labels).backward()  # The labels are smooth already.
            optimizer.step()
            schedule.step()
        model.eval()
        with torch.no_grad():
            correct = sum((model(images).argmax(1) == labels).sum().item() for images, labels in validation)
        print(f"epoch {epoch}: validation accuracy {correct / len(held_out):.2%}")
    print(training.report())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", dest="model_name", default="convnext_tiny", help="a name for timm.create_model")
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--epochs", type=int, default=300)
    train(**vars(parser.parse_args()))
