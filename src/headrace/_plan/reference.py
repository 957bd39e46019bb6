"""The plain run that tests compare everything with: one sample and one op at a time, with no threads or caches."""

from typing import Any

import numpy as np

from headrace._core.columns import samples_from
from headrace._order.request import request_for
from headrace._plan import passes
from headrace._plan.cache_node import Cache
from headrace._plan.nodes import Apply, Node
from headrace._plan.stacked_views import MakeViews
from headrace._plan.transform import Transform


def reference_samples(chain: Node, count: int, seed: int = 0, epoch: int = 0) -> list[dict[str, Any]]:
    root = _unfused(passes.number(chain))
    requests = (request_for(np.array([position]), seed, epoch) for position in range(count))
    return [samples_from(root.fetch(request), 1)[0] for request in requests]


def _unfused(node: Node) -> Node:
    inputs = [_unfused(below) for below in node.inputs]
    if isinstance(node, Cache):
        return inputs[0]
    if isinstance(node, Apply) and isinstance(node.stage, MakeViews):
        return Apply(inputs[0], node.stage.one_op_at_a_time())
    if not (isinstance(node, Apply) and isinstance(node.stage, Transform)):
        return node.over(inputs)
    result = inputs[0]
    for stage in node.stage.one_op_each():
        result = Apply(result, stage)
    return result
