"""Hugging Face's Trainer on Headrace datasets. Copy `HeadraceTrainer` and `CheckResume` into your project.

python examples/hugging_face.py records
"""

import math
import sys
from typing import Any

import torch
from accelerate.utils import recursively_apply
from transformers import Trainer, TrainerCallback, TrainingArguments
from transformers.trainer_utils import has_length

import headrace as hr


class CheckResume(TrainerCallback):
    """The Trainer finds its place from its count of steps, which is wrong if a step now takes other samples."""

    def on_train_begin(self, args: TrainingArguments, state: Any, control: Any, **parts: Any) -> None:
        if not state.global_step or args.ignore_data_skip or not has_length(parts["train_dataloader"]):
            return
        batches = len(parts["train_dataloader"])
        epochs, steps = divmod(state.global_step, math.ceil(batches / args.gradient_accumulation_steps))
        if not math.isclose(state.epoch, epochs + steps * args.gradient_accumulation_steps / batches):
            raise ValueError("Resume with the saved run's product of ranks, batch size and accumulation steps.")


class HeadraceTrainer(Trainer):
    """Takes unbatched datasets as `train_dataset` and `eval_dataset`. Their columns are the model's arguments."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.add_callback(CheckResume)

    def _loader(self, dataset: hr.Dataset, size: int, **options: Any) -> hr.Loader:
        rank = {"rank": self.args.process_index, "world_size": self.args.world_size}
        return dataset.batch(size).to_torch(device=self.args.device, seed=self.args.seed, **rank, **options)

    def get_train_dataloader(self) -> hr.Loader:
        return self._loader(self.train_dataset, self.args.train_batch_size)

    def get_eval_dataloader(self, eval_dataset: hr.Dataset | None = None) -> hr.Loader:
        return self.get_test_dataloader(eval_dataset or self.eval_dataset)

    def get_test_dataloader(self, test_dataset: hr.Dataset) -> hr.Loader:
        return self._loader(test_dataset, self.args.eval_batch_size, remainder="mask")

    def prediction_step(self, model: Any, inputs: dict[str, Any], *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The model sees the real samples only. Ranks gather batches of one size, and then drop the filling."""
        valid = inputs.pop("valid")
        kept = self.accelerator.gather(valid)
        self.gather_function = lambda data: recursively_apply(lambda rows: rows[kept], self.accelerator.gather(data))
        count = max(int(valid.sum()), 1)
        real = {name: column[:count] for name, column in inputs.items()}
        loss, *outputs = super().prediction_step(model, real, *args, **kwargs)
        filled = torch.arange(len(valid)) % count
        return loss, *recursively_apply(lambda rows: rows[filled], outputs)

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
