"""Hugging Face's Trainer on Headrace datasets. Transformers is imported only when `hf_trainer` is called."""

from typing import Any


def hf_trainer(base: type | None = None) -> Any:
    """A subclass of Transformers' `Trainer` that also takes Headrace datasets to train, evaluate and predict on.

    Args:
        base: A subclass of `Trainer` to build on instead, such as `Seq2SeqTrainer` or one of your own.
    """
    from headrace._api.hugging_face.trainer import trainer_class

    return trainer_class(base)
