"""The options that every kind of delivery takes."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, get_args

from headrace._core.errors import optional_whole_number, require_choice, whole_number
from headrace._engine.producer import VALID

if TYPE_CHECKING:
    from torch.distributed import DeviceMesh, ProcessGroup

Rank: TypeAlias = "int | Literal['auto'] | ProcessGroup | DeviceMesh | None"
Remainder: TypeAlias = Literal["short", "wrap", "mask", "drop"]
OnError: TypeAlias = Literal["raise", "replace", "mask"]
Executor: TypeAlias = Literal["threads", "processes", "ray"]

OPTION_NAMES = (
    "seed", "epoch", "steps_per_epoch", "threads", "prefetch", "executor",
    "rank", "world_size", "remainder", "on_error", "max_errors",
)  # fmt: skip


class _DefaultSeed(int):
    """A 0 that can be told from a user's `seed=0`, which replays an epoch on purpose."""


DEFAULT_SEED: int = _DefaultSeed(0)


def options_among(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Takes the `locals()` of a method such as `to_numpy`, which spells the options out for `help` and editors."""
    return {name: arguments[name] for name in OPTION_NAMES}


def asks_for_masks(options: Mapping[str, Any]) -> bool:
    return "mask" in (options.get("remainder"), options.get("on_error"))


@dataclass
class Options:
    """Checked values. `Dataset.to_numpy` says what they mean."""

    columns: Sequence[str] | str | None = None
    seed: int = 0
    epoch: int | None = None
    steps_per_epoch: int | None = None
    threads: int | None = None
    prefetch: int | None = None
    rank: int | str | None = None
    world_size: int | None = None
    remainder: str | None = None
    on_error: str = "raise"
    max_errors: int | None = 100
    executor: str = "threads"
    has_default_seed: bool = False
    group_members: tuple[int, ...] | None = None
    """If `rank` was given as a group, the numbers of its members among all processes."""

    @classmethod
    def given(cls, columns: Sequence[str] | str | None, options: Mapping[str, Any]) -> "Options":
        return cls(columns, has_default_seed=options["seed"] is DEFAULT_SEED, **options)

    def __post_init__(self) -> None:
        self.seed = whole_number("seed", self.seed)
        for name in ("epoch", "threads", "prefetch", "max_errors"):
            setattr(self, name, optional_whole_number(name, getattr(self, name)))
        for name in ("steps_per_epoch", "world_size"):
            setattr(self, name, optional_whole_number(name, getattr(self, name), 1))
        require_choice("remainder", self.remainder, (None, *get_args(Remainder)))
        require_choice("on_error", self.on_error, get_args(OnError))
        require_choice("executor", self.executor, get_args(Executor))
        if self.threads == 0 and self.executor != "threads":
            raise ValueError(
                f"threads=0 computes in the calling thread, so it cannot go with executor={self.executor!r}."
            )
        self._check_rank()
        self._check_columns()

    def _check_columns(self) -> None:
        if isinstance(self.columns, int):
            raise TypeError(f"The first argument names columns. For a batch size, write dataset.batch({self.columns}).")
        if self.columns is not None and not isinstance(self.columns, str):
            if isinstance(self.columns, set | frozenset) or not self.columns:
                raise ValueError(f"columns must be a name, or names in the order wanted; got {self.columns!r}.")
            self.columns = tuple(self.columns)
        if self.masks and self.columns is not None and VALID not in self.names:
            raise ValueError(f"Masking needs {VALID!r} among the columns, or masked samples would count as real.")

    def _check_rank(self) -> None:
        if (group := _torch_group_in(self.rank)) is not None:
            self._take_numbers_of(group)
        if self.rank == "auto":
            return
        self.rank = optional_whole_number('rank, unless "auto", a process group or a DeviceMesh,', self.rank)
        if (self.rank is None) != (self.world_size is None):
            raise ValueError('Pass both rank and world_size, or rank="auto".')
        if self.rank is not None and self.world_size is not None and self.rank >= self.world_size:
            raise ValueError(f"rank must be below world_size={self.world_size}; got {self.rank}.")

    def _take_numbers_of(self, group: Any) -> None:
        """The group itself is not kept, because it cannot be pickled."""
        distributed = sys.modules["torch.distributed"]
        self.group_members = tuple(distributed.get_process_group_ranks(group))
        size = len(self.group_members)
        if self.world_size not in (None, size):
            raise ValueError(f"world_size={self.world_size} was given, but the group in rank has {size} ranks.")
        self.rank, self.world_size = distributed.get_rank(group), size

    @property
    def masks(self) -> bool:
        return asks_for_masks(vars(self))

    @property
    def names(self) -> Sequence[str]:
        if isinstance(self.columns, str):
            return (self.columns,)
        return self.columns or ()


def _torch_group_in(rank: Any) -> Any:
    """The process group that `rank` is, or that it stands for as a mesh. None for any other value."""
    if rank is None or isinstance(rank, str):
        return None
    distributed = sys.modules.get("torch.distributed")
    if distributed is None or not distributed.is_available():
        return None
    if isinstance(rank, distributed.ProcessGroup):
        return rank
    is_mesh = isinstance(rank, distributed.DeviceMesh)
    if is_mesh and rank.ndim != 1:
        raise ValueError(
            f"rank needs a DeviceMesh of one dimension, and this one has {rank.ndim}. Pass the dimension whose ranks "
            f'get different data, such as mesh["dp"].'
        )
    # To a process outside a group, `new_group` gives a number instead.
    is_outsider = isinstance(rank, int) and rank == distributed.GroupMember.NON_GROUP_MEMBER
    if is_outsider or (is_mesh and rank.get_coordinate() is None):
        raise ValueError("This process is no member of the group in rank. Pass each process the group that it is in.")
    return rank.get_group() if is_mesh else None
