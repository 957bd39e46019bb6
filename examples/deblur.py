"""Trains a small deblurring network on a folder shaped like GOPRO's: <sequence>/{blur,sharp}/*.png.

python examples/deblur.py GOPRO/train --cache /scratch/gopro --preview batch.png
"""

import argparse
from pathlib import Path

import torch
from torch import nn
from torchvision.utils import save_image

import headrace as hr
import headrace.transforms as T

PAIR = ["blur", "sharp"]


def psnr(images: torch.Tensor, sharp: torch.Tensor) -> float:
    return (10 * torch.log10(4 / nn.functional.mse_loss(images, sharp))).item()


def train(folder: Path, cache: Path | None, size: int, epochs: int, preview: Path | None) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    frames = hr.read_files({kind: folder / "*" / kind / "*.png" for kind in PAIR})
    training, validation = frames.transform(PAIR, T.DecodeImage()).cache(cache).split(0.9, 0.1)
    augment = T.RandomCrop(size), T.RandomHorizontalFlip(), T.RandomRot90()
    to_tensors = T.Normalize(0.5, 0.5), T.ChannelsFirst()
    crops = training.shuffle().transform(PAIR, *augment, *to_tensors).batch(4).to_torch(PAIR, device=device)
    centres = validation.transform(PAIR, T.CenterCrop(size), *to_tensors).batch(4).to_torch(PAIR, device=device)
    if preview:
        save_image(torch.cat(next(iter(crops))) / 2 + 0.5, preview, nrow=4)

    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 32, 5, padding=2), nn.GELU(), nn.Conv2d(32, 3, 5, padding=2)).to(device)
    optimizer = torch.optim.Adam(model.parameters())
    for epoch in range(epochs):
        for blur, sharp in crops:
            optimizer.zero_grad()
            nn.functional.mse_loss(blur + model(blur), sharp).backward()
            optimizer.step()
        with torch.no_grad():
            gains = [psnr(blur + model(blur), sharp) - psnr(blur, sharp) for blur, sharp in centres]
        print(f"epoch {epoch}: PSNR gain {sum(gains) / len(gains):+.2f} dB")
    print(crops.report())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cache", type=Path, help="a folder for decoded frames; default: memory")
    parser.add_argument("--size", type=int, default=256)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--preview", type=Path, help="writes the first batch as a picture")
    train(**vars(parser.parse_args()))
