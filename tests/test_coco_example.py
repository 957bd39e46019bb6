"""The example of a detector takes a step on a few made-up photos."""

import re
import runpy

import numpy as np
import torch
from annotated_files import coco_document, write_coco
from PIL import Image
from support import ROOT
from torchvision.models.detection import backbone_utils


class TinyPyramid(torch.nn.Conv2d):
    """Stands in for the ResNet. The heads, which check the targets, are torchvision's."""

    def __init__(self, **settings):
        super().__init__(3, 2, kernel_size=16, stride=16)

    def forward(self, images):
        features = super().forward(images)
        smaller = torch.nn.functional.max_pool2d(features, 2)
        return {"0": features} | dict.fromkeys("abcd", smaller)


def test_coco_detector(tmp_path, monkeypatch, capsys):
    annotations = write_coco(tmp_path, coco_document(3))
    monkeypatch.setattr(backbone_utils, "resnet_fpn_backbone", TinyPyramid)
    sizes = ["--size=24", "--regions=4", "--epochs=1"]
    monkeypatch.setattr("sys.argv", ["coco_detector.py", str(annotations), f"--preview={tmp_path / 'a.png'}", *sizes])
    example = runpy.run_path(str(ROOT / "examples" / "coco_detector.py"), run_name="__main__")
    assert 0 < float(re.search(r"^epoch 0: loss (.*)$", capsys.readouterr().out, re.MULTILINE)[1]) < 100
    loader = example["training_batches"](annotations, None, 24, 3).to_torch(seed=0)
    [batch] = loader
    assert (batch["image"].shape, batch["masks"].shape) == ((3, 3, 32, 32), (3, 2, 32, 32))
    assert sorted(len(target["masks"]) for target in example["targets_of"](batch)) == [0, 1, 2]
    assert np.asarray(Image.open(tmp_path / "a.png")).std() > 10
