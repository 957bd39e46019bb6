"""Guards a user's loader against epochs that are empty, replayed, poorly mixed, or not the same on all ranks.

Nothing here runs for each batch. The loaders that Headrace makes for itself have no safeguards.
"""

from collections.abc import Iterator
from typing import Any

from headrace._api.safeguards import replays
from headrace._api.safeguards.sorted_data import warn_if_mixed_poorly
from headrace._api.safeguards.users_data import item_digests, subset_digests
from headrace._engine.options import Options
from headrace._engine.position import Position, Run
from headrace._frameworks.agreement import Agreement, group_size
from headrace._order.schedule import Cursor, Schedule
from headrace._plan.nodes import Node, Read
from headrace._plan.plan import Plan
from headrace._plan.randomness import changes_each_epoch, order_follows_seed
from headrace._plan.sharding import first_shards


class Safeguards:
    def __init__(self, plan: Plan, options: Options) -> None:
        self.allows_no_samples = False
        self._plan = plan
        self._epochs_differ = changes_each_epoch(plan)
        self._has_default_seed = options.has_default_seed
        self._shards = first_shards(plan.chain)
        is_shared = options.rank is not None and options.world_size != 1
        self._agreement = Agreement(options) if is_shared or self._shards else None
        self._has_compared_setup = self._has_restored_seed = self._has_delivered = False

    def require_steps(self, schedule: Schedule) -> None:
        if schedule.steps_left(Cursor(0)) == 0:
            self.refuse_empty_epoch(schedule)

    def refuse_empty_epoch(self, schedule: Schedule) -> None:
        """A training loop over it would seem to succeed."""
        if schedule.remainder == "drop" and schedule.length != 0:
            ranks = f" on each of {schedule.world_size} ranks" if schedule.world_size > 1 else ""
            raise ValueError(
                f"An epoch has no steps: {self._plan.description} has too few samples for one full batch{ranks}, and "
                f'a short one is dropped. Use a smaller batch, or leave out drop_last=True and remainder="drop".'
            )
        if not self.allows_no_samples:
            raise ValueError(
                f"An epoch has no steps, because {self._plan.description} has no samples. Check its files, filters "
                f"and splits. If it may be empty, iterate the dataset itself, or ask `if loader:` first."
            )

    def on_begin(self, run: Run, position: Position, seed: int) -> None:
        self.require_steps(run.schedule)
        # An iterable may shuffle by itself.
        position.limit_peeks(run, self._epochs_differ or self._plan.stream is not None)
        run.may_be_replay = self._has_default_seed and self._epochs_differ and position.is_untouched
        if self._agreement and not self._has_compared_setup and group_size() > 1:
            for topic, terms in self._setups(run.schedule, seed):
                self._agreement.compare_setup(topic, terms)
            self._has_compared_setup = True

    def _setups(self, schedule: Schedule, seed: int) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each with a topic. Ranks must agree on the terms of the topics that they have in common."""
        if self._shards:
            whole, shard = self._shards[0]
            terms = {"data before shard()": _fingerprint_term(Plan(whole, None))}
            if shard.count == group_size():
                yield "shard", terms | _terms_of_users_data(whole)
            elif shard.count > 1:  # The ranks of each machine may cut data of that machine's own.
                yield f"shard of {_source_fingerprints(whole)}", terms
        if self._agreement and self._agreement.covers(schedule):
            yield "loader", self._terms_of_loader(schedule, seed)

    def _terms_of_loader(self, schedule: Schedule, seed: int) -> dict[str, Any]:
        terms: dict[str, Any] = {
            "data": _fingerprint_term(self._plan),
            "batch size": schedule.batch_size,
            "number of steps": schedule.steps_left(Cursor(0)),
            **_terms_of_users_data(self._plan.chain),
        }
        # A restored seed is left to the position, as a rank may have peeked without it.
        shares_draws = self._epochs_differ and self._agreement is not None and self._agreement.ranks_per_batch() > 1
        if (order_follows_seed(self._plan) or shares_draws) and not self._has_restored_seed:
            terms["seed"] = seed
        return terms

    def on_first_batch(self, run: Run, seed: int) -> None:
        """The batch is ready, so its records are at hand."""
        if self._has_delivered:
            return
        self._has_delivered = True
        if run.may_be_replay:
            replays.note_start(self._plan, run.schedule.rank)
        warn_if_mixed_poorly(self._plan, run, seed)

    def on_commit(self, run: Run, seed: int) -> None:
        """The run is more than a peek."""
        if self._agreement and self._agreement.covers(run.schedule):
            position = f"sample {run.start.stream_start + run.start.delivered}"
            if self._epochs_differ or self._plan.stream:
                position += f" of epoch {run.start.epoch}"
            if order_follows_seed(self._plan):
                position += f" with seed {seed}"
            self._agreement.compare_position(position)

    def on_whole_epoch(self, run: Run) -> None:
        if run.may_be_replay:
            replays.note_finish(self._plan, run.schedule.rank)

    def on_restore(self) -> None:
        self._has_restored_seed = True


def _fingerprint_term(plan: Plan) -> str:
    return f"data with the fingerprint {plan.fingerprint[:12]}"


def _source_fingerprints(chain: Node) -> list[str]:
    return [node.source.fingerprint for node in chain.walk() if isinstance(node, Read)]


def _terms_of_users_data(chain: Node) -> dict[str, Any]:
    return {"subsets": subset_digests(chain), "items": item_digests(chain)}
