"""Verdicts on simulated loaders, steps and devices. Nothing here reads a real clock."""

import itertools

import pytest

from headrace._diagnosis.clock import Cpu
from headrace._diagnosis.trial import WINDOWS, Phase, Trial
from headrace._diagnosis.verdict import diagnosis_of


class World:
    """A clock, and a device that works through what was queued on it."""

    def __init__(self):
        self.time = self.device_free = 0.0
        self.syncs = 0

    def now(self):
        return self.time

    def cpu(self):
        return Cpu()

    def wait_for_devices(self, result):
        self.time, self.syncs = max(self.time, self.device_free), self.syncs + 1

    def loader(self, seconds, depth=0, burst=1, pop=1e-5):
        """It makes a batch in `seconds`: in the background up to `depth` ahead, or with no depth when asked."""
        taken, ready = [], self.time
        for number in itertools.count():
            if number % burst == 0:
                room = self.time if not depth else taken[number - depth] if number >= depth else 0
                ready = max(ready, room) + seconds * burst
            self.time = max(self.time, ready) + pop
            taken.append(self.time)
            yield {"label": number}

    def step(self, seconds, is_asynchronous=False, compiles_for=0):
        pauses = itertools.chain([compiles_for], itertools.repeat(0))

        def step(batch):
            batch.pop("label")
            self.time += next(pauses) + 1e-5
            self.device_free = max(self.time, self.device_free) + seconds
            self.time = self.time if is_asynchronous else self.device_free

        return step

    def diagnosis(self, loader, step, steps=None):
        self.trial = trial = Trial(loader, step, self.wait_for_devices, 6, steps, self)
        trial.warm_up()
        alone, together, stepping = trial.loader_alone(), trial.together(), trial.step_alone()
        return diagnosis_of(alone, stepping, together, 2, trial.steps_run, (), ())


@pytest.mark.parametrize("is_asynchronous", [False, True])
@pytest.mark.parametrize(
    "queue", [{"depth": 4}, {"depth": 16, "burst": 4}, {"depth": 1000}, {"depth": 700, "pop": 5e-4}]
)
@pytest.mark.parametrize(
    ("loading", "stepping"), [(0.02, 0.005), (0.005, 0.02), (0.012, 0.009), (0.3, 1.5), (1.5, 0.01)]
)
def test_the_slower_is_the_limit_whatever_is_queued(loading, stepping, queue, is_asynchronous):
    world = World()
    step = world.step(stepping, is_asynchronous, compiles_for=2000)
    diagnosis = world.diagnosis(world.loader(loading, **queue), step)
    assert diagnosis.bottleneck == ("loader" if loading > stepping else "step")
    assert diagnosis.loader_rate == pytest.approx(1 / loading, rel=0.15)
    assert diagnosis.step_rate == pytest.approx(1 / stepping, rel=0.01)
    slower = max(loading, stepping + queue.get("pop", 0) * (not is_asynchronous))
    assert diagnosis.combined_rate == pytest.approx(1 / slower, rel=0.15)
    assert diagnosis.max_gain == pytest.approx(slower / stepping, rel=0.15)


def test_devices_are_waited_for_only_at_the_edges_and_little_is_queued():
    world = World()
    world.diagnosis(world.loader(1e-4, 4), world.step(0.002, is_asynchronous=True))
    assert world.syncs < world.trial.steps_run / 20
    assert 4 < world.time < 9


def test_a_loader_that_works_only_when_asked_takes_turns_with_the_step():
    world = World()
    diagnosis = world.diagnosis(world.loader(0.01), world.step(0.015))
    assert (diagnosis.bottleneck, diagnosis.interference) == ("step", "no overlap")
    assert " ".join(str(diagnosis).split()).startswith(
        "The step is the limit. A perfect loader would make training at most 1.7x as fast. They take turns"
    )
    assert f"This ran {world.trial.steps_run:,} real steps" in str(diagnosis)


def test_ranks_of_any_speed_run_equally_many_steps():
    worlds = World(), World()
    counts = {
        w.diagnosis(w.loader(s, 4), w.step(s / 2), 10).steps_run for w, s in zip(worlds, (1e-3, 0.4), strict=True)
    }
    assert counts == {3 + 2 * (WINDOWS + 1) * 2}


def test_a_clock_that_stands_still_ends_too():
    world = World()
    world.trial = Trial(itertools.repeat(0), int, world.wait_for_devices, 1e-3, None, world)
    assert world.trial.loader_alone().seconds < 1e-6


def phase(seconds, thread=0, process=0, workers=0, asking=0, noise=0.02):
    return Phase(seconds, asking, Cpu(thread, process, workers), ((1 - noise) / seconds, (1 + noise) / seconds))


@pytest.mark.parametrize(
    ("loader", "step", "together", "cause", "words"),
    [
        (phase(10, process=20), phase(30), phase(31, process=20), None, "gain nothing. They do not slow each other"),
        (phase(10, process=40), phase(10, 10, 40), phase(20, 10, 80), "cores", "both need the 4 cores"),
        (phase(10, workers=40), phase(10, 10, 10), phase(14, 10, 10, 40), "cores", "both need the 4 cores"),
        (phase(10, process=10), phase(10, 10, 10), phase(21, 10, 21), "gil", "take turns with the GIL"),
        (phase(10, workers=10), phase(10), phase(15, workers=10), "other", "not for cores or the GIL"),
        (phase(10, noise=0.2), phase(11), phase(11), None, "within noise of each other"),
    ],
)
def test_why_the_two_slow_each_other(loader, step, together, cause, words):
    diagnosis = diagnosis_of(loader, step, together, 4, 1, (), ())
    assert diagnosis.interference == cause
    assert words in " ".join(str(diagnosis).split())
