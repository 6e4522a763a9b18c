"""The option profile, on a clock that only the tests move."""

from types import SimpleNamespace

import pytest

from sequoia_like import Config
from sequoia_like.core import profile
from sequoia_like.methods import BaselineMethod, Strategy
from tests.support.agents import short, small
from tests.support.data import images, tiny
from tests.support.spies import same_model, trained


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(profile, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    return clock


def seconds_in(table):
    rows = [line.rsplit(maxsplit=2) for line in table.splitlines() if line.endswith("%")]
    return {part: float(seconds) for part, seconds, _ in rows}


def test_each_moment_counts_for_one_part(clock, tmp_path, capsys):
    def spend(seconds):
        clock.now += seconds

    class Slow(Strategy):
        def extra_loss(self, step):
            spend(1)
            step.forward_pass.representations.register_hook(lambda gradient: spend(10))

        def edit_gradients(self, step):
            spend(1)

        def on_task_end(self, sample):
            spend(100)

        def prepare_evaluation(self):
            spend(1000)

        def state_dict(self):
            spend(10_000)
            return super().state_dict()

    method = BaselineMethod(strategies=[Slow()], max_steps=3)
    tiny("incremental_sl").apply(method, Config(profile=True, output_dir=tmp_path))
    found = {part: own for part, own in seconds_in(capsys.readouterr().err).items() if own}
    # Two tasks of three updates.
    assert found == {"slow": 212, "backward": 60, "evaluation": 3000, "checkpoints": 20_000}


def test_it_names_each_part_and_changes_nothing(capsys):
    def run(**config):
        setting = tiny("incremental_sl", dataset=images())
        return trained(setting, "er+ewc", Config(**config), max_epochs=1, augment=["flip"])

    plain = run()
    assert not capsys.readouterr().err
    assert same_model(plain, run(profile=True))
    assert set(seconds_in(capsys.readouterr().err)) == {
        *("data", "augmentation", "forward", "backward", "er", "ewc", "optimiser"),
        *("validation", "evaluation", "checkpoints", "other"),
    }


def test_on_a_gpu_with_graphs(gpu, capsys):
    setting = short(type(tiny("task_incremental_rl")), "sac")
    trained(setting, "sac", Config(device="cuda", profile=True), cuda_graphs=True, **small("sac"))
    assert {"acting", "data", "graphed updates"} <= set(seconds_in(capsys.readouterr().err))
