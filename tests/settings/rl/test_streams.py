from functools import partial

import torch

from tests.support.data import tiny
from tests.support.envs import Bandit, counters
from tests.support.spies import spy_on


def test_a_counter_gives_only_true_transitions():
    spy = spy_on(tiny("incremental_rl", dataset=counters(3, 3)))
    observations, rewards = spy.fits[0].observations, spy.fits[0].rewards
    pairs = zip(observations.x[:, 0].tolist(), rewards.next_x[:, 0].tolist(), strict=True)
    assert set(pairs) == {(0, 1), (1, 2), (2, 3)}
    assert torch.equal(observations.done, observations.x[:, 0] == 0)
    assert (
        torch.equal(rewards.terminated, rewards.next_x[:, 0] == 3) and not rewards.truncated.any()
    )
    assert spy.results.online == 3 and (spy.results.transfer_matrix == 3).all()
    assert spy.results.success_rate is None and "success_rate" not in spy.results.metrics


def test_a_time_limit_truncates_and_does_not_terminate():
    rewards = (
        spy_on(tiny("incremental_rl", dataset=counters(9, 9), max_episode_steps=2)).fits[0].rewards
    )
    assert (
        torch.equal(rewards.truncated, rewards.next_x[:, 0] == 2) and not rewards.terminated.any()
    )


def test_a_mixed_stream_draws_a_task_at_each_reset_and_has_the_budget_of_all():
    spy = spy_on(tiny("traditional_rl", dataset=counters(2, 2, 2), nb_tasks=3, num_envs=1))
    labels = spy.fits[0].observations.task_labels.view(-1, 2)
    assert torch.equal(labels[:, 0], labels[:, 1]) and labels[:, 0].bincount().min() > 40
    assert spy.results.statistics["train_steps"] == spy.view.budget == 360


def test_each_task_gets_its_quota_of_episodes_whatever_their_length():
    spy = spy_on(tiny("task_incremental_rl", dataset=counters(1, 12), test_episodes_per_task=50))
    assert spy.results.transfer_matrix[-1].tolist() == [1, 12]
    batches = spy.evaluations[0]
    assert {batch.batch_size for batch in batches} == {64}
    assert torch.cat([batch.task_labels[batch.done] for batch in batches]).bincount().tolist() == [
        50,
        50,
    ]


def test_episode_seeds_repeat_in_each_evaluation_and_nowhere_else():
    def starts(batches):
        return {tuple(row) for batch in batches for row in batch.x[batch.done].tolist()}

    setting = tiny("incremental_rl")
    spy, tuning = spy_on(setting), spy_on(setting, evaluate_on="validation")
    assert starts(spy.evaluations[0]) == starts(spy.evaluations[-1])
    groups = [
        starts(spy.evaluations[0]),
        starts(tuning.evaluations[0]),
        starts(spy_on(setting, seed=1).evaluations[0]),
        *(
            starts(observations for observations, _ in part)
            for fit in spy.fits
            for part in (fit.train, fit.valid)
        ),
    ]
    assert all(groups) and len(set().union(*groups)) == sum(map(len, groups))


def test_success_is_reported_where_the_environment_gives_it():
    spy = spy_on(tiny("incremental_rl", dataset=[partial(Bandit, 0), partial(Bandit, 2)]))
    assert spy.results.metrics["success_rate"] == 0.5
    assert spy.fits[0].rewards.success.all() and not spy.fits[1].rewards.success.any()


def test_continuous_actions_are_clipped_to_the_bounds():
    spy = spy_on(tiny("incremental_rl", dataset=[partial(Bandit, 5, continuous=True)], nb_tasks=1))
    assert spy.results.objective == -3
