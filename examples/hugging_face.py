"""Hugging Face's Trainer on Headrace datasets.

python examples/hugging_face.py records
"""

import sys
from typing import Any

import digits
import torch
from transformers import TrainingArguments

import headrace as hr


class Classifier(torch.nn.Module):
    def __init__(self, convnet: torch.nn.Module) -> None:
        super().__init__()
        self.convnet = convnet

    def forward(self, image: torch.Tensor, label: torch.Tensor) -> dict[str, torch.Tensor]:
        logits = self.convnet(image)
        return {"loss": torch.nn.functional.cross_entropy(logits, label), "logits": logits}


def accuracy(result: Any) -> dict[str, float]:
    return {"accuracy": (result.predictions.argmax(1) == result.label_ids).mean()}


arguments = TrainingArguments(
    "runs", num_train_epochs=2, per_device_train_batch_size=64, learning_rate=2e-3, report_to="none"
)
Trainer = hr.hf_trainer()
trainer = Trainer(
    Classifier(digits.torch_convnet()),
    arguments,
    train_dataset=digits.read(sys.argv[1], "train", channels_first=True).shuffle(),
    eval_dataset=digits.read(sys.argv[1], "test", channels_first=True),
    compute_metrics=accuracy,
)
trainer.train()
print(f"test accuracy {trainer.evaluate()['eval_accuracy']:.2%}")
