import json
import subprocess
import sys
import time

import pytest

from sequoia_like import Config
from sequoia_like.experiments.records import CELL, write_record
from sequoia_like.experiments.status import statuses
from sequoia_like.main import main
from sequoia_like.methods import Strategy, make_method
from sequoia_like.runs import heartbeat
from tests.support.crashes import Crash
from tests.support.data import blobs, tiny


def run(folder, at=None, do=None, **of_method):
    """Its tasks take 24 and 12 updates."""

    class Doing(Strategy):
        updates = 0

        def after_step(self, step):
            self.updates += 1
            if self.updates == at:
                do()

    method = make_method("baseline", max_epochs=2, **of_method)
    method.use_strategies([Doing()])
    options = {"dataset": blobs(range(6)), "increment": [4, 2], "val_fraction": 0}
    return tiny("incremental_sl", **options).apply(method, Config(output_dir=folder))


def test_a_run_tells_its_progress_while_it_is_busy(tmp_path, monkeypatch):
    monkeypatch.setattr(heartbeat, "_SECONDS_BETWEEN_BEATS", 0.01)
    seen = []

    def look():
        began = time.time()
        while json.loads((tmp_path / "status.json").read_bytes())["time"] <= began:
            time.sleep(0.01)
        seen.extend(statuses(tmp_path))

    results = run(tmp_path, 30, look)
    (status,) = seen
    assert (status.state, status.rows, status.done) == ("running", (1, 2), pytest.approx(30 / 36))
    assert status.score == f"{results.transfer_matrix[0, 0]:.4f}"
    assert status.seconds_left == pytest.approx(status.seconds / 6)
    assert not (tmp_path / "status.json").exists()


def test_each_state(tmp_path, capsys):
    def throw(error):
        raise error

    results = run(tmp_path / "er/0")
    for folder, error in (("er/1", Crash("no luck")), ("er/2", KeyboardInterrupt())):
        with pytest.raises(type(error)):
            run(tmp_path / folder, 18, lambda error=error: throw(error))
    write_record(tmp_path / "er/3" / CELL, {"failure": None})
    found = statuses(tmp_path)
    assert [each.state for each in found] == ["finished", "failed", "interrupted", "waiting"]
    assert found[2].done == pytest.approx(0.5) and found[3].seconds_left > 0
    assert main(["status", str(tmp_path)]) == 0
    said = capsys.readouterr().out
    assert f"{results.objective:.4f}" in said and "er/1: Crash: no luck" in said
    assert "nothing is running" in said
    assert main(["status", str(tmp_path / "er/0/checkpoints")]) == 2


def test_a_silent_or_dead_run_is_not_running():
    beat = {"state": "running", "time": time.time(), "machine": "elsewhere", "process": 1}
    assert heartbeat.is_alive(beat) and not heartbeat.is_alive(beat | {"time": time.time() - 200})
    with subprocess.Popen([sys.executable, "-c", ""]) as ended:
        pass
    if here := heartbeat._machine():
        assert not heartbeat.is_alive(beat | {"machine": here, "process": ended.pid})


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("done", "seconds", "whole"),
    [(0.001, 59, None), (0.001, 60, 60_000), (0.01, 1, 100), (0, 600, None)],
)
def test_the_pace_is_judged_after_a_hundredth_of_the_run_or_a_minute(
    done, seconds, whole, tmp_path
):
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, 1, interrupt)
    path = tmp_path / "status.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | {"done": done, "seconds": seconds}))
    assert statuses(tmp_path)[0].seconds == pytest.approx(whole)


def test_a_longer_first_task_is_not_whole_before_its_own_last_epoch(tmp_path):
    def done_after(updates):
        with pytest.raises(KeyboardInterrupt):
            run(tmp_path / str(updates), updates, interrupt, first_task_epochs=4)
        return statuses(tmp_path / str(updates))[0].done

    # The tasks now take 48 and 12 updates.
    first = done_after(48)
    assert first == pytest.approx(48 / 60)
    assert done_after(24) == pytest.approx(first / 2)
    assert done_after(54) == pytest.approx((first + 1) / 2)
