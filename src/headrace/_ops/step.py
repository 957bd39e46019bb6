"""One op of a transform, with what the chain knows at its place."""

from typing import NamedTuple

from headrace._core.schema import Feature
from headrace._ops.op import Op
from headrace._ops.roles import Roles


class Step(NamedTuple):
    op: Op
    inputs: tuple[Feature, ...]
    roles: Roles
    ordinal: int | None = None


class ConcurrentStep(Step):
    """Users' code in its op was declared safe on several threads."""
