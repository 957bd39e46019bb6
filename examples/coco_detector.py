"""Trains torchvision's Mask R-CNN at varying scales, on annotations in COCO's format.

python examples/coco_detector.py coco/annotations/instances_train2017.json --preview batch.png
"""

import argparse
from pathlib import Path

import torch
from torchvision.models.detection import MaskRCNN
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

import headrace as hr
import headrace.transforms as T


def training_batches(annotations: Path, images: Path | None, size: int, batch: int) -> hr.Dataset:
    jitter = T.ScaleJitter(size, (0.75, 1.25)), T.RandomHorizontalFlip()
    to_tensors = T.ConvertBoxes("xyxy"), T.ToDtype("float32", scale=True), T.ChannelsFirst()
    return (
        hr.read_coco(annotations, images, masks=True, keep_crowds=False)
        .select_columns("image", "boxes", "labels", "masks")
        .shuffle()
        .transform("image", T.DecodeImage(), *jitter, *to_tensors)
        .batch(batch, pad=0, multiple_of=32)
    )


def targets_of(batch: dict) -> list[dict[str, torch.Tensor]]:
    targets = []
    for boxes, labels, masks in zip(batch["boxes"], batch["labels"], batch["masks"], strict=True):
        # The padding has no area, and neither have a few of COCO's boxes. torchvision's label 0 is the background.
        has_area = (boxes[:, 2:] > boxes[:, :2]).all(dim=1)
        targets.append({"boxes": boxes[has_area], "labels": labels[has_area] + 1, "masks": masks[has_area]})
    return targets


def mask_rcnn(backbone: str, classes: int, regions: int) -> MaskRCNN:
    features = resnet_fpn_backbone(
        backbone_name=backbone, weights=None, norm_layer=torch.nn.BatchNorm2d, trainable_layers=5
    )
    # As in torchvision's own recipe with ScaleJitter, the model must not resize the images again.
    return MaskRCNN(features, classes + 1, _skip_resize=True, box_batch_size_per_image=regions)


def train(options: argparse.Namespace) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    batches = training_batches(options.annotations, options.images, options.size, options.batch)
    if options.preview:
        batches.preview(options.preview)
    loader = batches.to_torch(device=device)

    torch.manual_seed(0)
    model = mask_rcnn(options.backbone, len(batches.classes), options.regions).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
    for epoch in range(options.epochs):
        losses = []
        for batch in loader:
            loss = sum(model(list(batch["image"]), targets_of(batch)).values())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())
        print(f"epoch {epoch}: loss {torch.stack(losses).mean():.3f}")
    print(loader.report())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("annotations", type=Path)
    parser.add_argument("--images", type=Path, help="their folder or zip, if it is in none of the usual places")
    parser.add_argument("--backbone", default="resnet50", help="one of torchvision's ResNets")
    parser.add_argument("--size", type=int, default=1024)
    parser.add_argument("--regions", type=int, default=512, help="how many of each image the heads are trained on")
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--epochs", type=int, default=12)
    parser.add_argument("--preview", type=Path, help="writes the first samples as a picture")
    train(parser.parse_args())
