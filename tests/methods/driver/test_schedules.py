"""Milestones, warm-up, and the first task's own options."""

import pytest
import torch
from torch.optim import lr_scheduler

from sequoia_like import UserError
from sequoia_like.methods import Strategy
from tests.support.data import tiny
from tests.support.spies import recorded, trained

# Each task has three batches.
SETTING = tiny("incremental_sl", batch_size=16, val_fraction=0)


def values(name, **options):
    class Watch(Strategy):
        def after_step(self, step):
            seen.append(self.learner.optimizer.param_groups[0][name])

    seen = []
    recorded(SETTING, Watch(), optimizer="sgd", hidden=[4], **{"learning_rate": 0.01} | options)
    return seen


def by_torch(rate, milestones, epochs):
    optimizer, rates = torch.optim.SGD([torch.zeros(1)], rate), []
    scheduler = lr_scheduler.MultiStepLR(optimizer, milestones, 0.2)
    for _ in range(epochs):
        rates += scheduler.get_last_lr() * 3
        optimizer.step()
        scheduler.step()
    return rates


def test_each_task_has_its_epochs_rate_and_milestones():
    options = {"lr_schedule": "step", "lr_milestones": [2], "lr_decay": 0.2, "max_epochs": 3}
    first = {"epochs": 5, "learning_rate": 0.03, "milestones": [1, 4]}
    rates = values("lr", **options, **{f"first_task_{name}": v for name, v in first.items()})
    assert rates == pytest.approx(by_torch(0.03, [1, 4], 5) + by_torch(0.01, [2], 3))


def test_the_first_task_has_its_weight_decay():
    assert values("weight_decay", first_task_weight_decay=0.5, max_epochs=1) == [0.5] * 3 + [0] * 3


@pytest.mark.parametrize(
    ("options", "factors"),
    [
        ({}, [1, 1, 1]),
        ({"lr_schedule": "linear"}, [1, 2 / 3, 1 / 3]),
        ({"lr_schedule": "step", "lr_milestones": [1.5]}, [1, 1, 0.1]),
    ],
)
def test_the_schedule_follows_the_warm_up(options, factors):
    rates = values("lr", warmup_epochs=1, max_epochs=2, **options)
    assert rates == pytest.approx([0.01 * factor for factor in [1 / 3, 2 / 3, 1, *factors]] * 2)


def test_a_milestone_that_is_never_reached_is_named():
    with pytest.warns(match="after epoch 2, before the milestones 2, 80"):
        values("lr", lr_schedule="step", lr_milestones=[1, 2, 80], max_epochs=2)


@pytest.mark.parametrize(
    ("setting", "options", "cause"),
    [
        ("incremental_sl", {"lr_schedule": "step"}, "needs lr_milestones"),
        ("incremental_rl", {"lr_schedule": "step"}, "supervised"),
        ("incremental_sl", {"lr_milestones": [1]}, "unless lr_schedule is step"),
        ("incremental_sl", {"warmup_epochs": 11}, "longer than a task"),
        (
            "incremental_sl",
            {"warmup_epochs": 1, "lr_schedule": "cosine", "reset_schedule": False},
            "need reset_schedule",
        ),
        ("incremental_rl", {"warmup_epochs": 1}, "no effect in RL"),
        ("traditional_sl", {"first_task_epochs": 1}, "in one go"),
    ],
)
def test_options_that_cannot_take_effect_are_refused(setting, options, cause):
    with pytest.raises(UserError, match=cause):
        trained(tiny(setting), **options)


@pytest.mark.parametrize(
    ("options", "named"),
    [({"first_task_milestones": [5]}, "first_task"), ({"first_task_epochs": 1}, "lr")],
)
def test_a_milestone_that_the_first_task_misses_names_the_option_that_holds_it(options, named):
    with pytest.warns(match=f"set {named}_milestones") as caught:
        values("lr", lr_schedule="step", lr_milestones=[1], max_epochs=2, **options)
    assert len(caught) == 1
