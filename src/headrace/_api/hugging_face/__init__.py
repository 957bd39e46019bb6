"""Hugging Face's Trainer on Headrace datasets. Transformers is imported only when `hf_trainer` is called."""

from typing import Any


def hf_trainer(base: type | None = None) -> Any:
    """Returns a subclass of Transformers' `Trainer` that also takes Headrace datasets.

    They can be its `train_dataset` and `eval_dataset`, and go into `evaluate` and `predict`. The batch sizes and the
    seed come from the `TrainingArguments`, and a dataset that is batched already is taken as it is. The Trainer does
    not shuffle it, so call `shuffle()` on the training data. A resumed run reads no skipped sample.

    Args:
        base: A subclass of `Trainer` to build on instead, such as `Seq2SeqTrainer` or one of your own.

    Example:
        >>> from transformers import GPT2Config, GPT2LMHeadModel, TrainingArguments
        >>> model = GPT2LMHeadModel(GPT2Config(vocab_size=16, n_embd=8, n_layer=1, n_head=1))
        >>> tokens = np.arange(16).reshape(4, 4)
        >>> texts = hr.from_arrays({"input_ids": tokens, "labels": tokens}).shuffle()
        >>> arguments = TrainingArguments("run", per_device_train_batch_size=2, num_train_epochs=1, use_cpu=True)
        >>> Trainer = hr.hf_trainer()
        >>> result = Trainer(model, arguments, train_dataset=texts).train()
        {'train_runtime': ...}
        >>> result.global_step
        2
    """
    from headrace._api.hugging_face.trainer import trainer_class

    return trainer_class(base)
