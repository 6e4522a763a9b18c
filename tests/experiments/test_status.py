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


def run(folder, at=None, do=None):
    """Its tasks take 24 and 12 updates."""

    class Doing(Strategy):
        updates = 0

        def after_step(self, step):
            self.updates += 1
            if self.updates == at:
                do()

    method = make_method("baseline", max_epochs=2)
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
