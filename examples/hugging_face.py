"""Hugging Face's Trainer on Headrace datasets. Copy `HeadraceTrainer` into your project.

python examples/hugging_face.py records
"""

import sys
from typing import Any

import torch
from transformers import Trainer, TrainingArguments

import headrace as hr


class HeadraceTrainer(Trainer):
    """Takes unbatched datasets as `train_dataset` and `eval_dataset`. Their columns are the model's arguments."""

    def _loader(self, dataset: hr.Dataset, size: int) -> hr.Loader:
        rank = {"rank": self.args.process_index, "world_size": self.args.world_size}
        return dataset.batch(size).to_torch(device=self.args.device, seed=self.args.seed, **rank)

    def get_train_dataloader(self) -> hr.Loader:
        return self._loader(self.train_dataset, self.args.train_batch_size)

    def get_eval_dataloader(self, eval_dataset: hr.Dataset | None = None) -> hr.Loader:
        return self._loader(eval_dataset or self.eval_dataset, self.args.eval_batch_size)

    def get_resumed_dataloader(self, dataloader: hr.Loader, num_batches: int) -> hr.Loader:
        """The Trainer's own way of skipping needs a DataLoader's `batch_sampler`."""
        dataloader.set_epoch(int(self.state.epoch))
        dataloader.seek(num_batches)
        return dataloader


class Classifier(torch.nn.Module):
    def __init__(self, convnet: torch.nn.Module) -> None:
        super().__init__()
        self.convnet = convnet

    def forward(self, image: torch.Tensor, label: torch.Tensor) -> dict[str, torch.Tensor]:
        logits = self.convnet(image)
        return {"loss": torch.nn.functional.cross_entropy(logits, label), "logits": logits}


def accuracy(result: Any) -> dict[str, float]:
    return {"accuracy": (result.predictions.argmax(1) == result.label_ids).mean()}


if __name__ == "__main__":
    import digits

    arguments = TrainingArguments(
        "runs", num_train_epochs=2, per_device_train_batch_size=64, learning_rate=2e-3, report_to="none"
    )
    trainer = HeadraceTrainer(
        Classifier(digits.torch_convnet()),
        arguments,
        train_dataset=digits.read(sys.argv[1], "train", channels_first=True).shuffle(),
        eval_dataset=digits.read(sys.argv[1], "test", channels_first=True),
        compute_metrics=accuracy,
    )
    trainer.train()
    print(f"test accuracy {trainer.evaluate()['eval_accuracy']:.2%}")
