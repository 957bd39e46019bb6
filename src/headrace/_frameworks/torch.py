"""Batches as torch tensors that share the batch's memory."""

from typing import Any

import numpy as np

from headrace._ragged import Ragged

try:
    import torch
except ImportError as error:
    raise ImportError("to_torch() needs PyTorch. Install it with `pip install torch`, or use to_numpy().") from error


def to_tensor(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value)
    if isinstance(value, Ragged):
        return Ragged(to_tensor(value.values), to_tensor(value.offsets))
    if isinstance(value, np.number | np.bool_):
        return torch.from_numpy(np.array(value))
    return value
