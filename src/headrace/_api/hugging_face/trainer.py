"""The methods of the Trainer that Headrace datasets need another version of. Other datasets go the usual way."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from headrace._api.dataset import Dataset
from headrace._api.loader import Loader
from headrace._core.extras import needing_extra

with needing_extra("transformers", "hf_trainer()"):
    import accelerate  # noqa: F401
    from transformers import Trainer, default_data_collator

from headrace._api.hugging_face.evaluation import LoneStep, SharedStep
from headrace._api.hugging_face.resuming import CheckResume


@cache
def trainer_class(base: type | None) -> type:
    if base is None or base is Trainer:
        return HeadraceTrainer
    if not isinstance(base, type) or not issubclass(base, Trainer):
        raise TypeError(f"hf_trainer takes a subclass of transformers.Trainer, or nothing; got {base!r:.60}.")
    if issubclass(base, HeadraceTrainer):
        return base
    return type(f"Headrace{base.__name__}", (HeadraceTrainer, base), {"__module__": __name__})


class HeadraceTrainer(Trainer):  # type: ignore[misc]
    _evaluated_loader: Loader | None = None
    """The loader of the evaluation that is running, if it is one of Headrace's."""

    _resumes = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.add_callback(CheckResume)

    def train(self, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        self._resumes = bool(resume_from_checkpoint) and not self.args.ignore_data_skip
        return super().train(resume_from_checkpoint, *args, **kwargs)

    # Loaders

    def get_train_dataloader(self) -> Any:
        if not isinstance(self.train_dataset, Dataset):
            return super().get_train_dataloader()
        if self.get_sp_size() > 1 and self._resumes:
            # DeepSpeed's adapter then stands between the Trainer and the loader, and passes no position on.
            raise NotImplementedError(
                "The Trainer cannot restore a Headrace dataset's position under DeepSpeed's sequence parallelism. "
                "Pass ignore_data_skip=True, and a new data_seed so that the run does not replay its first epoch."
            )
        batches = self._batched(self.train_dataset, self._train_batch_size, self.args.dataloader_drop_last)
        return self._loader_of(batches)

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        """The Trainer's own way of skipping needs a DataLoader's `batch_sampler`."""
        if not isinstance(dataloader, Loader):
            return super().get_resumed_dataloader(dataloader, num_batches)
        dataloader.set_epoch(int(self.state.epoch))
        dataloader.seek(num_batches)
        return dataloader

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        if isinstance(eval_dataset, str):
            dataset = self.eval_dataset[eval_dataset]
        else:
            dataset = self.eval_dataset if eval_dataset is None else eval_dataset
        if not isinstance(dataset, Dataset):
            return super().get_eval_dataloader(eval_dataset)
        return self.get_test_dataloader(dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        if not isinstance(test_dataset, Dataset):
            return super().get_test_dataloader(test_dataset)
        size = self.args.eval_batch_size
        remainder = "mask" if self.args.world_size > 1 else None
        loader = self._loader_of(self._batched(test_dataset, size, drop_last=False), epoch=0, remainder=remainder)
        if loader.batch_size != size:
            raise ValueError(
                f"The Trainer weighs each loss as that of {size} samples, so it cannot evaluate on other batches. "
                f"Leave batch() out, or use batch({size}), or change per_device_eval_batch_size."
            )
        return loader

    def _batched(self, dataset: Dataset, size: int, drop_last: bool) -> Dataset:
        """A dataset that has its batches already is taken as it is."""
        if dataset._batching:
            return dataset
        dataset = self._with_arguments_of_model(dataset)
        if self.data_collator is default_data_collator:  # It only stacks, which `batch` does much faster.
            return dataset.batch(size, drop_last)
        return dataset.batch(size, drop_last, collate=self.data_collator)

    def _with_arguments_of_model(self, dataset: Dataset) -> Dataset:
        """Drops and renames columns, as the Trainer and its default collator do for other datasets."""
        self._set_signature_columns_if_needed()
        if self.args.remove_unused_columns:
            used = [name for name in dataset.schema if name in self._signature_columns]
            if not used:
                raise ValueError(
                    f"The model's forward() takes none of the columns {list(dataset.schema)}. Rename them, or pass "
                    f"remove_unused_columns=False."
                )
            dataset = dataset.select_columns(used)
        has_only_label = "label" in dataset.schema and "labels" not in dataset.schema
        if has_only_label and "labels" in self.label_names and self.data_collator is default_data_collator:
            dataset = dataset.rename_columns(label="labels")
        return dataset

    def _loader_of(self, batches: Dataset, **options: Any) -> Loader:
        seed = self.args.seed if self.args.data_seed is None else self.args.data_seed
        if self.args.world_size > 1:
            options.update(rank="auto")
        else:  # The other tasks of a launcher, if there are any, train models of their own.
            options.update(rank=0, world_size=1)
        return batches.to_torch(device=self.args.device, seed=seed, **options)

    # Evaluation

    def evaluation_loop(self, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(dataloader, Loader):
            return super().evaluation_loop(dataloader, *args, **kwargs)
        with self._evaluating(dataloader):
            return super().evaluation_loop(dataloader, *args, **kwargs)

    @contextmanager
    def _evaluating(self, loader: Loader) -> Iterator[None]:
        gather_function = self.gather_function  # type: ignore[has-type]
        compute_metrics = self.compute_metrics  # type: ignore[has-type]
        averages_tokens = self.args.average_tokens_across_devices

        def compute_metrics_of_batch(prediction: Any, compute_result: bool) -> Any:
            """The Trainer asks accelerate which batch is the last, and accelerate knows only its own loaders."""
            run = loader._position.latest
            return compute_metrics(prediction, compute_result=run is not None and run.delivered == len(loader))

        self._evaluated_loader = loader
        # A rank's loss is weighed by its samples, so it must be their mean. Other ranks' filling is no part of that.
        self.args.average_tokens_across_devices = False
        if compute_metrics is not None and self.args.batch_eval_metrics:
            self.compute_metrics = compute_metrics_of_batch
        try:
            yield
        finally:
            self._evaluated_loader = None
            self.args.average_tokens_across_devices = averages_tokens
            self.compute_metrics = compute_metrics
            self.gather_function = gather_function

    def _get_num_items_in_batch(self, *args: Any, **kwargs: Any) -> Any:
        count = super()._get_num_items_in_batch(*args, **kwargs)
        if count is None or self._evaluated_loader is None:
            return count
        # The Trainer divides by the ranks that share a batch, even though it has not added their counts up.
        return count * self.get_tp_size() * self.get_cp_size() * self.get_sp_size()

    def prediction_step(self, model: Any, inputs: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        if self._evaluated_loader is None:
            return super().prediction_step(model, inputs, *args, **kwargs)
        step: LoneStep | SharedStep
        if self.args.world_size > 1:
            step = SharedStep(inputs, self._evaluated_loader, self.accelerator)
        else:
            step = LoneStep(inputs)
        self.gather_function = step.gathered
        loss, logits, labels = super().prediction_step(model, step.real_inputs, *args, **kwargs)
        return loss, step.filled(logits), step.filled(labels)
