"""Finds users' code in a plan."""

from headrace._plan.derived import Derived
from headrace._plan.nodes import Apply, Node, Read
from headrace._plan.plan import Plan
from headrace._users_code.calling import UsersCode


def code_of(node: Node) -> list[UsersCode]:
    """That of the node itself, without its inputs."""
    if isinstance(node, Read):
        return node.source._code if node.columns else []
    return node.stage.users_code if isinstance(node, Apply) else []


def on_samples(plan: Plan) -> list[UsersCode]:
    """In the order in which a request meets it."""
    return [code for node in plan.root.walk() for code in code_of(node)]


def on_batches(plan: Plan) -> list[UsersCode]:
    return plan.batching.users_code if plan.batching else []


def names_taking_turns(plan: Plan) -> list[str]:
    """Also of the code before a filter, a pack or a bucket with no index."""
    upstream = names_taking_turns(plan.stream.iterable._plan) if isinstance(plan.stream, Derived) else []
    return upstream + [code.name for code in (*on_samples(plan), *on_batches(plan)) if not code.concurrent]
