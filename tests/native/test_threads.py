import threading

import pytest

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
