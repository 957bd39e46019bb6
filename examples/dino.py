"""Trains a small network without labels, as DINO does: a student matches its teacher across ten crops of each photo.

python examples/dino.py imagenet/train --preview views.png
"""

import argparse
import copy
from pathlib import Path

import torch
from torch import nn

import headrace as hr
import headrace.transforms as T

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
PROTOTYPES = 256


def multi_crop(folder: Path, size: int, local_size: int) -> hr.Dataset:
    def view(side: int, scale: tuple[float, float], blur: float, solarize: float = 0) -> list:
        crop = T.RandomResizedCrop(side, scale, interpolation="bicubic"), T.RandomHorizontalFlip()
        colour = T.RandomApply([T.ColorJitter(0.4, 0.4, 0.2, 0.1)], p=0.8), T.RandomGrayscale(p=0.2)
        distort = T.RandomApply([T.GaussianBlur(9)], p=blur), T.RandomSolarize(128, p=solarize)
        return [*crop, *colour, *distort, T.Normalize(MEAN, STD), T.ChannelsFirst()]

    large = [(1, view(size, (0.4, 1), blur=1)), (1, view(size, (0.4, 1), blur=0.1, solarize=0.2))]
    small = (8, view(local_size, (0.05, 0.4), blur=0.5))
    return hr.read_images(folder).shuffle().views("image", {"global": large, "local": small})


def network() -> nn.Module:
    layers: list[nn.Module] = []
    for before, after in ((3, 16), (16, 32), (32, 64)):
        layers += nn.Conv2d(before, after, 3, stride=2, padding=1), nn.BatchNorm2d(after), nn.GELU()
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, PROTOTYPES))


def scores_of(model: nn.Module, views: torch.Tensor) -> torch.Tensor:
    """Takes batch x view x channel x height x width, and returns batch x view x prototype."""
    return model(views.flatten(0, 1)).unflatten(0, views.shape[:2])


def dino_loss(student_scores: torch.Tensor, teacher_scores: torch.Tensor) -> torch.Tensor:
    """Each of the teacher's two views is the target for all of the student's other views."""
    targets = (teacher_scores / 0.04).softmax(-1)
    losses = -torch.einsum("btp,bsp->ts", targets, (student_scores / 0.1).log_softmax(-1)) / len(targets)
    is_same_view = torch.eye(*losses.shape, dtype=torch.bool, device=losses.device)
    return losses[~is_same_view].mean()


def train(folder: Path, size: int, local_size: int, batch: int, epochs: int, preview: Path | None) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    views = multi_crop(folder, size, local_size)
    if preview:
        views.preview(preview, count=4)
    loader = views.batch(batch, drop_last=True).to_torch(["global", "local"], device=device)

    torch.manual_seed(0)
    student = network().to(device)
    teacher = copy.deepcopy(student).requires_grad_(False)
    centre = torch.zeros(PROTOTYPES, device=device)
    optimizer = torch.optim.AdamW(student.parameters(), 2e-3)
    for epoch in range(epochs):
        losses = []
        for large, small in loader:
            teacher_scores = scores_of(teacher, large)
            student_scores = torch.cat([scores_of(student, large), scores_of(student, small)], dim=1)
            loss = dino_loss(student_scores, teacher_scores - centre)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())

            centre.lerp_(teacher_scores.mean((0, 1)), 0.1)
            for own, students in zip(teacher.parameters(), student.parameters(), strict=True):
                own.lerp_(students.detach(), 0.004)
        print(f"epoch {epoch}: loss {torch.stack(losses).mean():.3f}")
    print(loader.report())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--local-size", type=int, default=96)
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--preview", type=Path, help="writes some views as a picture")
    train(**vars(parser.parse_args()))
