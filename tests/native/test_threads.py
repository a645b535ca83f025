import io
import os
import threading

import pytest

from tilewright.native import threads
from tilewright.native.threads import Team


def test_every_task_runs_once_and_no_lane_runs_two_at_a_time():
    done, in_use = [], [threading.Lock() for _ in range(3)]
    together = threading.Barrier(3, timeout=60)

    def work(lane, task):
        assert in_use[lane].acquire(blocking=False)
        if task < 3:
            together.wait()
        done.append(task)
        in_use[lane].release()

    with Team(3) as team:
        team.run(work, range(500))
    assert sorted(done) == list(range(500))


@pytest.mark.parametrize("failing_lane", [0, 1])
def test_an_error_stops_the_other_lanes_and_reaches_the_caller(failing_lane):
    together = threading.Barrier(2, timeout=60)

    def work(lane, task):
        together.wait()
        if lane == failing_lane:
            raise KeyError(lane)
        while True:
            team.stop_if_failed()

    with Team(2) as team, pytest.raises(KeyError):
        team.run(work, range(2))


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "250000 100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ({"cpu.max": "max 100000"}, 48),
    ],
)
def test_a_cpu_quota_limits_the_default_threads(monkeypatch, request, files, cores):
    files = {f"/sys/fs/cgroup/{name}": text for name, text in files.items()}
    monkeypatch.setattr("loky.backend.context.open", lambda path: io.StringIO(files[path]), raising=False)
    request.addfinalizer(threads._cores_for.cache_clear)
    threads._cores_for.cache_clear()
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "exists", files.__contains__)
        patch.setattr(os, "cpu_count", lambda: 64)
        patch.setattr(os, "sched_getaffinity", lambda _: set(range(48)), raising=False)
        assert threads.available_cores() == cores
