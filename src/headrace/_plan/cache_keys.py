"""Which chains may be cached, and the key that tells them apart on disk."""

import math
import os
from functools import partial
from pathlib import Path
from typing import Any

from headrace._core.sounds import ASK_FOR_ONE_RATE, OWN_RATE
from headrace._order.order import Order
from headrace._order.selection import Shard
from headrace._plan.cache_checks import CodeChecks
from headrace._plan.cache_node import Cache
from headrace._plan.combining import Zip
from headrace._plan.flattening import Flattening, Unbatch
from headrace._plan.members import MadeOfMembers
from headrace._plan.nodes import Apply, Node, Read, Reorder
from headrace._plan.passes import find_drafts
from headrace._plan.stacked_views import MakeViews
from headrace._plan.stages import Map, MapRows, Rename, Select, Stage
from headrace._plan.streamed import stream_of
from headrace._plan.transform import Transform
from headrace._plan.views import Views
from headrace._plan.zipped_views import TakeView
from headrace._sample_cache.checking import WHILE_FILLING, SpotChecks
from headrace._sample_cache.code import visible_parts
from headrace._sample_cache.code_digest import code_digest
from headrace._sample_cache.in_memory import MemoryStore
from headrace._sample_cache.on_disk import DiskStore
from headrace._sample_cache.op_keys import is_built_in, op_key, roles_key
from headrace._sample_cache.stored_names import stored_name
from headrace._sources.users_source import UsersSource
from headrace._storage.paths import PathLike, absolute


def cached(
    chain: Node, path: PathLike | None, max_bytes: float | None, version: str | int | None, check: bool
) -> Cache:
    if max_bytes is not None and (isinstance(max_bytes, str | bool) or not 0 <= max_bytes < math.inf):
        raise ValueError(f"max_bytes must be a number of bytes, such as 8e9; got {max_bytes!r}.")
    if not isinstance(path, str | os.PathLike | None):
        raise TypeError(f"path must be a folder, not {path!r}. For a limit, pass max_bytes=.")
    if version is not None and not isinstance(version, str | int):
        raise TypeError(f"version must be a string or a whole number, not {version!r}.")
    limit = None if max_bytes is None else int(max_bytes)
    label = None if version is None else str(version)
    chain = find_drafts(chain)  # Now, while the memory caches that stop them are still there.
    nodes = chain.walk()
    if obstacle := next(filter(None, map(_obstacle, nodes)), None):
        raise ValueError(obstacle)
    for name, feature in chain.features.items():
        if feature.sample_rate == OWN_RATE:
            raise ValueError(f"cache() does not keep the rate of each sound in {name!r}. {ASK_FOR_ONE_RATE}.")
    suspects = [str(part) for node in nodes if (part := _users_code(node) or _users_source(node))]
    checks = None
    if check and suspects:
        checks = CodeChecks(" or ".join(dict.fromkeys(suspects)), SpotChecks(WHILE_FILLING))
    if path is None:
        return Cache(chain, MemoryStore(chain.record_count, limit), label, checks)
    if not str(path):
        raise ValueError("The path of a cache cannot be empty. For a cache in memory, leave it out.")
    if version is None and (code := next(filter(None, map(_users_code, nodes)), None)):
        raise ValueError(
            f"A cache on disk cannot tell when {code} changes. Pass version='1', and change that whenever it does."
        )
    functions = [function for node in nodes for function in _users_functions(node)]
    digest = code_digest(functions) if functions else ""
    store = DiskStore(chain.record_count, limit, Path(absolute(path)), partial(_key, chain, label), digest)
    return Cache(_without_memory_caches(chain), store, label, checks)


def _without_memory_caches(node: Node) -> Node:
    """They keep what they first read, which would go to the disk under the stamps of newer files."""
    if not any(isinstance(inner, Cache) for inner in node.walk()):
        return node
    inputs = [_without_memory_caches(below) for below in node.inputs]
    return inputs[0] if isinstance(node, Cache) and isinstance(node.store, MemoryStore) else node.over(inputs)


def may_be_cached(chain: Node) -> bool:
    nodes = chain.walk()
    if any(isinstance(node, Views | TakeView) for node in nodes):  # No chain of the user's ends at such a node.
        return False
    if isinstance(chain, Apply) and isinstance(chain.stage, Flattening):  # Nor before the node that follows this.
        return False
    return not stream_of(chain) and not any(map(_obstacle, nodes))


def _obstacle(node: Node) -> str | None:
    if isinstance(node, Apply) and node.stage.wants_epoch:
        return f"cache() after {node.stage} would keep its first epoch's results for all epochs. Cache before it."
    if isinstance(node, Apply) and (random := node.stage.random_part):
        return f"cache() after {random} would repeat its first draws in every epoch. Cache before it."
    if isinstance(node, Zip) and (node.varies or node.length is None):
        return "cache() cannot follow a zip of shuffled or endless datasets. Cache each of them first."
    if isinstance(node, MadeOfMembers):
        return f"cache() stores single samples, so that their grouping stays free. Cache before {node}."
    return None


def _users_code(node: Node) -> object:
    if isinstance(node, Read):
        return node if node.source.is_users_code else None
    if isinstance(node, Apply) and isinstance(node.stage, Map | MapRows):
        return node
    return next(iter(_users_functions(node)), None)


def _users_source(node: Node) -> object:
    """It needs no version, as it has a fingerprint."""
    return node if isinstance(node, Read) and isinstance(node.source, UsersSource) else None


def _users_functions(node: Node) -> list[Any]:
    if isinstance(node, Apply) and isinstance(node.stage, Transform):
        return [op for op in node.stage.ops if not is_built_in(op)]
    if isinstance(node, Apply) and isinstance(node.stage, MakeViews):
        return [op for transform in node.stage.transforms for op in transform.ops if not is_built_in(op)]
    if isinstance(node, Apply) and isinstance(node.stage, Map | MapRows):
        return [node.stage.function]
    return []


def _key(chain: Node, version: str | None) -> str:
    """Caches on disk are found by this text, so its form must never change."""
    return f"{_content(chain, False)} version {version!r}"


def _content(node: Node, is_zipped: bool) -> str:
    """Order matters only where it decides which records meet in a zip."""
    if isinstance(node, Read):
        return node.source.cache_key()
    inputs = ", ".join(_content(below, is_zipped or isinstance(node, Zip)) for below in node.inputs)
    if isinstance(node, Cache):
        return inputs if node.version is None else f"{inputs} version {node.version!r}"
    if isinstance(node, Reorder):
        return f"{inputs}.{_order_key(node.order)}" if is_zipped else inputs
    if isinstance(node, Apply):
        return inputs + _stage_key(node.stage)
    return f"{node.stored_name}({inputs})"


def _order_key(order: Order) -> str:
    """All shards have one identity, so that they can share a saved state. Their records differ."""
    return f"shard({order.index}, {order.count})" if isinstance(order, Shard) else order.identity()


def _stage_key(stage: Stage) -> str:
    if isinstance(stage, Transform):
        return "".join(f".{op_key(step.op)}{stage.names}{roles_key(step.roles)}" for step in stage.steps)
    if isinstance(stage, Map | MapRows):
        method = "map" if isinstance(stage, Map) else "map_batches"
        return f".{method}({stored_name(stage.function)}){visible_parts(stage.function)}"
    if isinstance(stage, MakeViews):
        stacks = []
        for stack in stage.stacks:
            kinds = [(kind.count, "".join(map(_stage_key, kind.transforms))) for kind in stack.kinds]
            stacks.append((dict(stack.new_names), kinds))
        return f".views({stacks})"
    if isinstance(stage, Unbatch):  # The node after it says what is cut.
        return ""
    if isinstance(stage, Select):
        return f".select_columns({', '.join(stage.names)})"
    if isinstance(stage, Rename):
        pairs = [f"{old} -> {new}" for old, new in stage.new_names.items()]
        return f".rename_columns({', '.join(pairs)})"
    raise NotImplementedError(f"{stage} has no text for the key of a cache.")
