"""Trains a small diffusion model on photos in aspect buckets, with SDXL's conditioning on size and crop.

python examples/aspect_buckets.py photos --preview buckets.png
"""

import argparse
from pathlib import Path

import torch
from torch import nn

import headrace as hr
import headrace.transforms as T

# SDXL's, from tall to wide, in sixteenths of the square's side.
SHAPES = [(24, 10), (21, 12), (19, 13), (18, 14), (16, 16), (14, 18), (13, 19), (12, 21), (10, 24)]
CHANNELS = 32


def bucketed(folder: Path, side: int, batch: int) -> hr.Dataset:
    sizes = [(height * side // 16, width * side // 16) for height, width in SHAPES]
    to_bucket = T.ResizeToBucket(sizes, crop="random", columns=["bucket", "original_size", "crop_offset"])
    return (
        hr.read_images(folder)
        .shuffle()
        .transform("image", T.DecodeImage(), to_bucket, T.Normalize(0.5, 0.5), T.ChannelsFirst())
        .batch(batch, by="bucket")
    )


class Denoiser(nn.Module):
    """It is all convolutions, so it takes every bucket's size."""

    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Conv2d(3, CHANNELS, 3, padding=1)
        self.conditioning = nn.Linear(5, CHANNELS)
        self.rest = nn.Sequential(
            nn.SiLU(), nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1), nn.SiLU(), nn.Conv2d(CHANNELS, 3, 3, padding=1)
        )

    def forward(self, noisy: torch.Tensor, conditions: torch.Tensor) -> torch.Tensor:
        return self.rest(self.first(noisy) + self.conditioning(conditions)[:, :, None, None])


def train(folder: Path, side: int, batch: int, epochs: int, preview: Path | None) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    batches = bucketed(folder, side, batch)
    if preview:
        batches.preview(preview)
    loader = batches.to_torch(["image", "original_size", "crop_offset"], device=device)

    torch.manual_seed(0)
    model = Denoiser().to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 2e-3)
    for epoch in range(epochs):
        losses = []
        for images, original_sizes, crop_offsets in loader:
            noise = torch.randn_like(images)
            noise_shares = torch.rand(len(images), 1, device=device)
            noisy = images.lerp(noise, noise_shares[:, :, None, None])
            conditions = torch.cat([noise_shares, original_sizes.log() / 10, crop_offsets / side], dim=1)
            loss = nn.functional.mse_loss(model(noisy, conditions), noise - images)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())
        print(f"epoch {epoch}: loss {torch.stack(losses).mean():.3f}")
    print(loader.report())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--side", type=int, default=256, help="of the square bucket")
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--preview", type=Path, help="writes the first samples as a picture")
    train(**vars(parser.parse_args()))
