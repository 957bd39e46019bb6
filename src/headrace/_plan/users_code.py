"""Finds users' code in a plan."""

from collections.abc import Iterator

from headrace._ops import op_traits
from headrace._ops.step import ConcurrentStep
from headrace._plan.flattening import Flattened
from headrace._plan.nodes import Apply, Node, Read
from headrace._plan.plan import Plan
from headrace._plan.stacked_views import MakeViews
from headrace._plan.transform import Transform
from headrace._plan.unindexed import UnindexedStream
from headrace._sources.stream import Stream
from headrace._users_code.calling import UsersCode


def code_of(node: Node) -> list[UsersCode]:
    """That of the node itself, without its inputs."""
    if isinstance(node, Read):
        return node.source.users_code if node.columns else []
    return node.stage.users_code if isinstance(node, Apply) else []


def on_samples(plan: Plan) -> list[UsersCode]:
    """In the order in which a request meets it."""
    return [code for node in plan.root.walk() for code in code_of(node)]


def on_batches(plan: Plan) -> list[UsersCode]:
    return plan.batching.users_code if plan.batching else []


def runs_in_turns(plan: Plan) -> bool:
    """Whether any code of the plan itself takes turns, apart from its stream."""
    return not all(code.concurrent for code in (*on_samples(plan), *on_batches(plan)))


def is_read_in_turns(stream: Stream | None, has_processes: bool) -> bool:
    """Whether reading it runs code in this process that takes turns."""
    if not isinstance(stream, UnindexedStream):
        return stream is not None and not stream.concurrent
    return takes_turns_here(stream.upstream_plan, has_processes)


def takes_turns_here(plan: Plan, has_processes: bool) -> bool:
    """What follows a filter, a pack or a bucket with no index never goes to worker processes."""
    stays_here = not has_processes or isinstance(plan.stream, UnindexedStream)
    return (stays_here and runs_in_turns(plan)) or is_read_in_turns(plan.stream, has_processes)


def names_taking_turns(plan: Plan) -> list[str]:
    """Also of the code before a filter, a pack or a bucket with no index."""
    names = [code.name for code in (*on_samples(plan), *on_batches(plan)) if not code.concurrent]
    if isinstance(plan.stream, UnindexedStream):
        return names_taking_turns(plan.stream.upstream_plan) + names
    return [str(plan.stream), *names] if plan.stream and not plan.stream.concurrent else names


def stops_of(plan: Plan, longest_lead: int) -> tuple[list[object], list[int]]:
    """The code on samples and the leads of a `Line`. Each stretch of other work adds one to the leads before it."""
    lead = 0 if all(code.concurrent for code in on_batches(plan)) else 1
    owners, leads = [], [lead]
    is_work_next = True  # Making the batch is work too.
    for code in reversed([*_code_and_work(plan)]):
        if code is None or code.concurrent:
            is_work_next = True
            continue
        if is_work_next:
            lead += 1
        is_work_next = False
        owners.append(code.owner)
        leads.append(lead)
    return owners[::-1], [min(lead, longest_lead) for lead in reversed(leads)]


def has_work_to_share(plan: Plan) -> bool:
    """Whether several threads could speed one job up."""
    return any(code is None or code.concurrent for code in _code_and_work(plan))


def calls_depend_on_parts(plan: Plan) -> bool:
    """One call may get all rows of a part. And a part cannot tell two stops of one object apart."""
    codes = [code for code in on_samples(plan) if not code.concurrent]
    if codes and any(isinstance(node, Flattened) for node in plan.root.walk()):  # Two parts may need one sample.
        return True
    return any(code.gets_many_rows for code in codes) or len({id(code.owner) for code in codes}) < len(codes)


def _code_and_work(plan: Plan) -> Iterator[UsersCode | None]:
    """In the order in which a request meets them. None stands for a built-in source or op."""
    work = (None,)
    for node in plan.root.walk():
        if isinstance(node, Apply) and isinstance(node.stage, Transform):
            for step in node.stage.steps:
                yield from op_traits.users_code(step.op, isinstance(step, ConcurrentStep)) or work
        elif isinstance(node, Apply) and isinstance(node.stage, MakeViews):
            yield from (*work, *code_of(node))
        elif isinstance(node, Read):
            yield from code_of(node) or work
        else:
            yield from code_of(node)
