"""PyTorch Lightning takes a loader as it is, and keeps its position in each checkpoint.

python examples/lightning_module.py records
"""

import sys

import digits
import lightning
import torch


class Classifier(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.convnet = digits.torch_convnet()

    def training_step(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(self.convnet(batch["image"]), batch["label"])

    def validation_step(self, batch: dict[str, torch.Tensor]) -> None:
        correct = (self.convnet(batch["image"]).argmax(1) == batch["label"]) & batch["valid"]
        self.log("correct", correct.sum().float(), reduce_fx="sum", sync_dist=True, batch_size=1)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.NAdam(self.parameters())


training = digits.read(sys.argv[1], "train", channels_first=True).shuffle().batch(64).to_torch(rank="auto")
test = digits.read(sys.argv[1], "test", channels_first=True).batch(256).to_torch(rank="auto", remainder="mask")

trainer = lightning.Trainer(max_epochs=2, logger=False)
trainer.fit(Classifier(), training, test)
print(f"test accuracy {trainer.callback_metrics['correct'] / len(test.dataset):.2%}")
