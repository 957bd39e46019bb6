"""Makes the Trainer's evaluation count each sample once, in the dataset's order, on any number of ranks."""

from typing import Any

import torch
from accelerate.utils import find_batch_size, recursively_apply

from headrace._api.loader import Loader
from headrace._engine.producer import VALID
from headrace._frameworks.accelerate import ranks_per_batch

# In place of the position of a row that does not count.
_NO_POSITION = -1


class LoneStep:
    """One step on one process. The Trainer repeats the loss for a full batch, though the last batch may be short."""

    def __init__(self, inputs: dict[str, Any]) -> None:
        self.real_inputs = inputs
        self._size = find_batch_size(inputs)

    def filled(self, outputs: Any) -> Any:
        return outputs

    def gathered(self, data: Any) -> Any:
        return recursively_apply(lambda rows: rows[: self._size], data)


class SharedStep:
    """One step on one of several processes.

    The processes can only gather batches of one size, so the last step is filled up. The model sees only the real
    rows, its outputs are filled up again, and the filling is dropped from what has been gathered.
    """

    def __init__(self, inputs: dict[str, Any], loader: Loader, accelerator: Any) -> None:
        self._accelerator = accelerator
        valid = inputs.pop(VALID)
        self._size = len(valid)
        # A process with no sample must still take the step, so its model sees one row of the filling.
        real_rows = valid.nonzero().flatten().tolist() or [0]
        self._real_size = len(real_rows)
        self.real_inputs = inputs
        if self._real_size < self._size:
            self.real_inputs = {name: _rows_of(column, real_rows, self._size) for name, column in inputs.items()}
            # The Trainer gathers the inputs too if the metrics ask for them, so they must line up with the outputs.
            filled_rows = [real_rows[row % self._real_size] for row in range(self._size)]
            inputs.update({name: _rows_of(column, filled_rows, self._size) for name, column in inputs.items()})

        positions = torch.full((self._size,), _NO_POSITION, device=valid.device)
        # Of the processes that share a batch, only the first one counts.
        if accelerator.process_index % ranks_per_batch() == 0 and valid.any():
            positions[: self._real_size] = _positions_of_latest_batch(loader)[real_rows].to(valid.device)
        all_positions = accelerator.gather(positions)
        in_order = all_positions.argsort()
        self._counted_rows = in_order[all_positions[in_order] != _NO_POSITION]

    def filled(self, outputs: Any) -> Any:
        repeated_rows = torch.arange(self._size) % self._real_size
        return recursively_apply(lambda rows: rows[repeated_rows], outputs)

    def gathered(self, data: Any) -> Any:
        return recursively_apply(lambda rows: rows[self._counted_rows], self._accelerator.gather(data))


def _positions_of_latest_batch(loader: Loader) -> Any:
    run = loader._position.latest
    assert run is not None
    return torch.tensor(run.schedule.rows(run.start, run.delivered - 1, 1).final_positions)


def _rows_of(column: Any, rows: list[int], size: int) -> Any:
    """A collator may add values that are not one for each row, and these stay as they are."""
    if isinstance(column, list) and len(column) == size:
        return [column[row] for row in rows]
    if isinstance(column, torch.Tensor) and column.shape[:1] == (size,):
        return column[rows]
    return column
