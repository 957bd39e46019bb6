import json
import pickle
import threading
from collections import defaultdict
from itertools import pairwise

import numpy as np
import pytest
from support import encoded, example, numbers, picture, write_records

import headrace as hr
import headrace.transforms as T
from headrace._diagnosis.caching import cache_points
from headrace._diagnosis.costs import costs_of
from headrace._engine import meter, sizing


@pytest.fixture
def shard(tmp_path):
    return write_records(tmp_path / "<b>&", [example(image=encoded(picture(40, 50, seed=n))) for n in range(24)])


def jitter(image, rng):
    return image


def after_epochs(dataset, epochs=1, **options):
    loader = dataset.batch(4).to_numpy(**options)
    for _ in range(epochs):
        list(loader)
    return loader


def samples_by_stage(loader):
    return {stage.name: stage.samples for stage in loader.report().stages}


@pytest.mark.parametrize("threads", [0, 3])
def test_it_counts_stages_bytes_and_cache_hits_over_all_epochs(shard, threads):
    photos = hr.read_tfrecord(shard).transform("image", T.DecodeImage()).cache().shuffle()
    loader = after_epochs(photos.transform("image", T.RandomCrop(9), jitter, T.Normalize()), 3, threads=threads)
    assert samples_by_stage(loader) == {
        "read_tfrecord(<b>&)": 24,
        "image: DecodeImage()": 24,
        "cache": 72,
        "image: RandomCrop(9)": 72,
        "image: jitter": 72,
        "image: Normalize()": 72,
        "batching and hand-over": 72,
    }
    report = loader.report()
    assert (report.batches, report.cache_hits, report.cache_misses) == (18, 48, 24)
    assert report.bytes_read == shard.stat().st_size
    assert 0 < report.waited_seconds <= report.elapsed_seconds
    assert "cache() had 67% of 72 samples" in str(report)


def test_time_goes_to_the_stage_or_the_step_that_took_it(monkeypatch):
    class Time:
        wall = cpu = 0

        perf_counter = staticmethod(lambda: Time.wall)
        thread_time = process_time = staticmethod(lambda: Time.cpu)

    def taking(wall, cpu):
        def work(value):
            Time.wall, Time.cpu = Time.wall + wall, Time.cpu + cpu
            return value

        return work

    monkeypatch.setattr(meter, "time", Time)
    loader = numbers(12).transform("id", taking(3, 1)).map(taking(2, 2)).batch(4).to_numpy(threads=0)
    for batch in loader:
        taking(10, 0)(batch)
    report = loader.report()
    assert [(stage.busy_seconds, stage.cpu_seconds) for stage in report.stages] == [(0, 0), (36, 12), (24, 24), (0, 0)]
    assert (report.waited_seconds, report.elapsed_seconds, report.as_dict()["waited_share"]) == (60, 90, 2 / 3)
    assert report.advice[0].gain > 1


def test_a_cache_is_only_offered_where_it_is_allowed_and_with_its_real_size(shard):
    ops = T.DecodeImage(), T.Resize((20, 30)), T.RandomCrop(9), T.ChannelsFirst()
    figures = after_epochs(hr.read_tfrecord(shard).repeat(2).transform("image", *ops).map(dict))._meter.snapshot().total
    sizes = {point.after: point.size for point in cache_points(figures, costs_of(figures))}
    assert sizes == {
        "read_tfrecord(<b>&)": pytest.approx(shard.stat().st_size, rel=0.1),
        "T.DecodeImage()": 24 * 40 * 50 * 3,
        "T.Resize((20, 30))": 24 * 20 * 30 * 3,
    }


@pytest.mark.parametrize("threads", [0, 2])
def test_streams_count_what_comes_before_a_filter(threads):
    loader = after_epochs(numbers(20).filter(lambda sample: sample["id"] < 8).map(dict), threads=threads)
    assert samples_by_stage(loader).items() >= {"from_arrays(id)": 20, "filter(<lambda>)": 20, "map(dict)": 8}.items()
    assert loader.report().batches == 2
    assert samples_by_stage(after_epochs(hr.from_iterable([{"x": 1}] * 9), threads=threads))["from_iterable(list)"] == 9


def test_it_is_plain_numbers_for_loggers_and_text_stays_text_in_a_notebook(shard):
    report = after_epochs(hr.read_tfrecord(shard)).report()
    logged = json.loads(json.dumps(report.as_dict()))
    assert logged["batches"] == 6
    assert {type(value) for value in logged.values()} <= {int, float}
    assert "busy_seconds/read_tfrecord(<b>&)" in logged
    assert "read_tfrecord(&lt;b&gt;&amp;)" in report._repr_html_()
    assert "<b>" not in report._repr_html_()


def test_an_unused_loader_and_a_copy_have_a_report():
    assert str(numbers(4).to_numpy().report()).startswith("0 batches")
    assert pickle.loads(pickle.dumps(after_epochs(numbers(8)))).report().batches == 2


def test_another_thread_may_ask_at_any_time():
    loader, counts = numbers(2000).map(dict).batch(4).to_numpy(threads=2, prefetch=2), []
    consumer = threading.Thread(target=lambda: [list(loader) for _ in range(2)])
    consumer.start()
    while consumer.is_alive():
        counts.append(loader.report().batches)
    assert counts == sorted(counts)


def test_the_timeline_has_a_track_for_each_thread_and_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(meter, "_KEPT_TASKS", 10)
    loader = after_epochs(hr.from_arrays({"x": np.ones((400, 3))}).map(dict), threads=2, prefetch=2)
    loader.report().write_timeline(tmp_path / "trace.json")
    events, tracks = json.loads((tmp_path / "trace.json").read_text())["traceEvents"], defaultdict(list)
    names = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    for event in (event for event in events if event["ph"] == "X"):
        tracks[names[event["tid"]]].append(event)
    assert [event["name"] for event in tracks["training loop"]] == ["step", "waiting for the loader"] * 10
    assert {event["name"] for event in tracks["loader thread 1"]} == {
        "from_arrays(x)",
        "map(dict)",
        "batching and hand-over",
    }
    assert all(a["ts"] + a["dur"] <= b["ts"] for track in tracks.values() for a, b in pairwise(track))


@pytest.mark.parametrize("source", [numbers(8000), hr.from_iterable([{"id": 1}] * 8000)], ids=["indexed", "stream"])
def test_a_sample_of_light_tasks_stands_for_all(source, monkeypatch):
    monkeypatch.setattr(sizing, "_CPU_SECONDS_BETWEEN_TIMINGS", 60)
    loader = after_epochs(source, prefetch=2, threads=2)
    assert len(loader._meter.snapshot().spans) < 700
    assert list(samples_by_stage(loader).values()) == pytest.approx([8000, 8000], abs=4 * 32)
