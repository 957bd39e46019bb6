"""Advice on made-up figures. Times are milliseconds for each of 100 steps."""

import pytest

from headrace._diagnosis.advice import advise
from headrace._diagnosis.model import Setting
from headrace._engine.meter import Figures, Pace, Spent, TimedStage

READ = TimedStage("read_images", "read", "read", (), 1000)
CROP = TimedStage("image: DecodeImage() + RandomCrop(9)", "native", "crop", (READ,), 0, ("DecodeImage()",))
FUNCTION = TimedStage("image: jitter", "python", "jitter", (CROP,))


def spent(cpu, wall=None, decoding=0, megabytes=0):
    return Spent(1000, (wall or cpu) / 10, cpu / 10, decoding=decoding / 10, decoded_bytes=megabytes * 1e6)


def advice_on(stages, period, step, step_cpu=0, **changed):
    cpu = sum(each.cpu for each in stages.values()) + step_cpu / 10
    figures = Figures(Pace(0, 100, (period - step) / 10, step / 10, step_cpu / 10, cpu), steps=100)
    for station, each in stages.items():
        figures.add(station, each)
    setting = Setting(threads=4, prefetch=None, cores=4, free_memory=10**9, are_caches_full=False)._replace(**changed)
    return {advice.kind: advice for advice in advise(figures, setting)}


def test_decoding_is_cached_where_it_fits():
    stages = {READ: spent(4), CROP: spent(76, decoding=60, megabytes=100)}
    (advice,) = advice_on(stages, 20, 1).values()
    assert advice.text.startswith("Put cache() after T.DecodeImage(). It takes 100 MB of memory")
    assert advice.gain == pytest.approx(80 / 16, rel=0.01)
    assert advice_on(stages, 20, 10)["cache"].gain == pytest.approx(2)
    assert "cache(folder)" in advice_on(stages, 20, 1, free_memory=10**8)["cache"].text


def test_a_loader_that_is_ahead_has_nothing_to_gain():
    found = advice_on({READ: spent(4, 30), CROP: spent(76, decoding=60, megabytes=1)}, 50, 49.5)
    assert [str(advice) for advice in found.values()] == ["Nothing to gain: the loader is ahead of the step."]


def test_waiting_for_storage():
    found = advice_on({READ: spent(2, 122), CROP: spent(38)}, 40, 5)
    assert "Storage is the limit: read_images waits 120 ms" in found["storage"].text
    assert (found["storage"].gain, found["threads"].gain) == pytest.approx((4, 4))
    assert "threads=20" in found["threads"].text


def test_code_that_takes_turns():
    found = advice_on({READ: spent(2), CROP: spent(8), FUNCTION._replace(takes_turns=True): spent(2, 50)}, 50, 2)
    assert list(found) == ["turns"]
    assert "image: jitter" in found["turns"].text
    assert "concurrent=True" in found["turns"].text
    assert found["turns"].gain == pytest.approx(50 / 15)


def test_threads_that_queue_for_the_gil_do_not_wait_for_storage():
    found = advice_on({READ: spent(2, 50), CROP: spent(38, 60), FUNCTION: spent(50, 90)}, 50, 2)
    assert list(found) == ["gil", "processes"]
    assert found["gil"].text.startswith("image: jitter holds the GIL")
    assert found["gil"].gain == pytest.approx(5)


def test_a_function_that_runs_on_all_cores_does_not_hold_the_gil():
    assert list(advice_on({READ: spent(0.1), CROP: spent(40), FUNCTION: spent(160)}, 50, 2)) == ["function"]


def test_a_step_that_queues_for_the_gil_is_not_taken_for_a_slow_one():
    assert advice_on({CROP: spent(1), FUNCTION: spent(30, 100)}, 40, 40, step_cpu=10)["gil"].gain == pytest.approx(4)


def test_options_that_hold_the_loader_back():
    stages = {READ: spent(0.1), CROP: spent(40)}
    assert advice_on(stages, 60, 20, threads=0)["threads"].gain == pytest.approx(3, rel=0.01)
    assert advice_on(stages, 40, 5, threads=1)["threads"].gain == pytest.approx(4, rel=0.01)
    assert advice_on(stages, 20, 10, prefetch=0)["prefetch"].gain == pytest.approx(2, rel=0.01)
    assert advice_on(stages, 10, 1)["cores"].gain == pytest.approx(2, rel=0.01)


def test_a_cache_that_is_filling_or_full():
    stages = {READ: spent(80), TimedStage("cache", "cache", "cache", (READ,), 1000): spent(1)}
    assert "still filling" in advice_on(stages, 20, 5)["cache"].text
    assert "is full" in advice_on(stages, 20, 5, are_caches_full=True)["cache"].text
    assert "cache" not in advice_on({TimedStage("cache", "cache", "cache", (READ,), 1000): spent(80)}, 20, 5)


def test_a_cache_after_the_users_code_comes_with_a_warning():
    found = advice_on({TimedStage("from_sequence(Photos)", "own source", "photos", (), 9): spent(80)}, 20, 1)
    assert found["cache"].text.endswith("only if your code before it draws nothing at random.")


def test_waiting_for_a_core_that_others_use_is_not_waiting_for_storage():
    found = advice_on({READ: spent(10, 40), CROP: spent(30, 120)._replace(queued=12)}, 40, 1)
    assert (list(found), found["cores"].gain) == (["cores", "cache"], pytest.approx(4))


def test_an_iterable_has_one_thread():
    found = advice_on({TimedStage("from_iterable(rows)", "iterable", "rows"): spent(40)}, 40, 1)
    assert (list(found), found["iterable"].gain) == (["iterable"], pytest.approx(4))
