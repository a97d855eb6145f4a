"""The throttle is driven by a made-up clock, as real timing would make these tests flaky."""

import threading
import time
from types import SimpleNamespace

import pytest
from pictures import encode, picture

import uringpipe as up
from uringpipe.stages import throttle


@pytest.mark.parametrize(
    ("rates", "best"),
    [
        ({16: 600, 8: 800, 4: 800, 2: 1500, 1: 3000}, 1),  # many small calls into torch
        ({16: 1600, 8: 800, 4: 400, 2: 200, 1: 100}, 16),  # all outside the GIL
        ({16: 500, 8: 700, 4: 900, 2: 800, 1: 400}, 4),
        ({16: 1000, 8: 1010, 4: 1020, 2: 1030, 1: 1040}, 16),
    ],
)
def test_most_time_is_spent_on_the_fastest_number_of_threads(monkeypatch, rates, best):
    now, spent = [0.0], dict.fromkeys(rates, 0.0)
    monkeypatch.setattr(throttle, "time", SimpleNamespace(perf_counter=lambda: now[0]))
    subject = throttle.Throttle(16)
    while now[0] < 120:
        threads = subject.room
        for _ in range(threads):
            subject.enter()
        assert subject.room == 0
        now[0] += 64 / rates[threads]
        spent[threads] += 64 / rates[threads]
        for calls in [0] * (threads - 1) + [64]:
            subject.leave(calls)
    assert spent[best] > 0.9 * now[0]


def test_one_thread_is_one_thread_for_a_features_transform(tmp_path):
    inside = threading.Lock()

    def transform(image):
        assert inside.acquire(blocking=False)
        time.sleep(0.001)
        inside.release()
        return image

    with up.RecordWriter(tmp_path / "a") as writer:
        for _ in range(32):
            writer.write({"image": encode(picture()[:8, :8])})
    features = {"image": up.ImageFeature(transform=transform)}
    assert len(list(up.ExamplePipe(tmp_path, features, batch_size=8, threads=1))) == 4
