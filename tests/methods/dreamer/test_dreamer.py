from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from torch import distributions as D

from sequoia_like import Config, Observations
from sequoia_like.core.distributions import Categorical
from sequoia_like.methods import make_method
from sequoia_like.methods.dreamer.behaviour import behaviour_losses, lambda_returns, step_weights
from sequoia_like.methods.dreamer.sequences import Sequences
from sequoia_like.methods.dreamer.strips import strip
from sequoia_like.settings import (
    DiscreteTaskAgnosticRLSetting,
    IncrementalRLSetting,
    TraditionalRLSetting,
)
from tests.support.crashes import logged
from tests.support.envs import Counter, Cue, Steady, counters
from tests.support.spies import gradients_of, same, trained, weights_of
from tests.support.systems import SYSTEMS, maze

close = partial(torch.testing.assert_close, atol=1e-5, rtol=1e-4)
SMALL = SYSTEMS["dreamer"]
QUICK = SMALL | {"hidden": (32,), "memory_size": 16, "latent_size": 4, "minibatch_size": 16}
QUICK |= {f"{name}learning_rate": 0.01 for name in ("", "actor_", "critic_")} | {"kl_scale": 0.03}
either_actions = pytest.mark.parametrize("continuous", [False, True])


def one_task(make_env, steps, **options):
    options = {"num_envs": 4, "test_episodes_per_task": 20} | options
    return TraditionalRLSetting(dataset=make_env, nb_tasks=1, train_steps_per_task=steps, **options)


def configured(continuous=True, **options):
    method = make_method("dreamer", **SMALL | options)
    method.configure(one_task(partial(Cue, 0, continuous), 100).view())
    return method


def sequences_for(method):
    """Two rows, each with an episode that ends at time 2."""
    policy = method.actor(torch.zeros(12, method.model.representation_size))
    actions, times = method.actor.at_random(policy).view(2, 6, -1), torch.arange(6).repeat(2, 1)
    return Sequences(torch.randn(2, 6, 2), actions, torch.randn(2, 6), times == 3, times == 2)


def test_lambda_returns_and_weights_by_hand():
    rewards, values = torch.tensor([1.0, 2, 3, 99]), torch.tensor([99.0, 10, 20, 40])
    discounts = torch.tensor([0.5, 0.25, 0.1, 99])
    assert lambda_returns(rewards, discounts, values, 0).tolist() == [6, 7, 7]
    assert lambda_returns(rewards, discounts, values, 1).tolist() == [2.875, 3.75, 7]
    assert lambda_returns(rewards, discounts, values, 0.5).tolist() == [4.84375, 5.375, 7]
    weights = step_weights(discounts.requires_grad_())
    assert weights.tolist() == [1, 0.5, 0.125] and not weights.requires_grad


@either_actions
@pytest.mark.parametrize(("index", "network"), [(0, "world"), (1, "actor"), (2, "critic")])
def test_each_loss_moves_only_its_own_network(index, network, continuous):
    method = configured(continuous, free_nats=0)
    loss = method.losses(sequences_for(method))[index].loss
    loss.backward(retain_graph=True)
    for name, parameter in method.model.named_parameters():
        assert (parameter.grad is not None and parameter.grad.any()) == name.startswith(network), (
            name
        )
    before = weights_of(method.model)
    method.optimisers[index].minimise(loss)
    for other in method.model:
        assert same(before, method.model.state_dict(), other) == (other != network)
    assert all(parameter.requires_grad for parameter in method.model.parameters())


def test_the_model_loss_against_torchs_distributions():
    method = configured(kl_scale=0.7, free_nats=0, pcont_scale=3, gamma=0.9, reward_scale=2)
    world, sequences = method.world, sequences_for(method)
    torch.manual_seed(0)
    loss, _ = world.loss(sequences)
    torch.manual_seed(0)
    latents, posterior = world.observe(sequences)
    q, p = (D.Normal(n.mean, n.log_std.exp()) for n in (posterior, world.rssm.prior(latents.h)))
    features, steps, constant = latents.features, ~sequences.is_first, np.log(2 * np.pi) / 2
    pictured = D.Normal(world.decode(latents)[0], 1).log_prob(sequences.x) + constant
    paid = D.Normal(world.reward(features)[..., 0], 1).log_prob(2 * sequences.rewards) + constant
    goes_on, target = world.discounts(features), 0.9 * ~sequences.terminated
    wanted = {
        "observation": -pictured.sum(-1).mean(),
        "reward": -paid[steps].mean(),
        "kl": 0.7 * D.kl_divergence(q, p).sum(-1).mean(),
        "pcont": -3 * (target * goes_on.log() + (1 - target) * (1 - goes_on).log())[steps].mean(),
    }
    close({name: part.loss for name, part in loss.losses.items()}, wanted)
    assert q.scale.min() > 0.1


def test_below_the_floor_the_kl_has_no_gradient():
    method = configured(free_nats=50)
    loss, _ = method.world.loss(sequences_for(method))
    assert loss.losses["kl"].loss == 50 > loss.metrics["kl_before_floor"].objective
    assert not any(g.any() for g in gradients_of(loss.losses["kl"].loss, method.world).values())


def test_the_behaviour_losses_against_a_plain_loop():
    method = configured(return_lambda=1, horizon=3)
    world, latent = method.world, method.world.rssm.initial(5)
    torch.manual_seed(0)
    losses = behaviour_losses(world, method.actor, method.critic, latent, method.hparams)
    torch.manual_seed(0)
    steps = []
    for _ in range(3):
        latent = world.rssm.imagine(latent, method.actor(latent.features).rsample().tanh())
        networks = world.reward, world.pcont, method.critic
        steps.append([network(latent.features) for network in networks])
    r, logits, v = zip(*steps, strict=True)
    p = [logit.sigmoid() for logit in logits]
    second = r[1] + p[1] * v[2]
    first = r[0] + p[0] * second
    close(losses[0].loss, -(first + p[0] * second).mean() / 2)
    close(losses[1].loss, ((v[0] - first) ** 2 + p[0] * (v[1] - second) ** 2).mean() / 4)


def test_a_discrete_sample_is_one_hot_with_the_gradient_of_the_probabilities():
    logits = torch.randn(50, 2, requires_grad=True)
    sample = configured(False).actor.sample(Categorical(logits))
    assert sample.sort().values.tolist() == [[0, 1]] * 50
    close(*(torch.autograd.grad(x[:, 0].sum(), logits) for x in (sample, logits.softmax(1))))


def test_a_state_follows_the_action_before_it_and_nothing_from_an_earlier_episode():
    method = configured()
    sequences = sequences_for(method)
    plain = method.world.observe(sequences, sample=False)[0].features

    def changed_times(field, time):
        values = getattr(sequences, field).clone()
        values[:, time] += 1
        features = method.world.observe(replace(sequences, **{field: values}), False)[0].features
        return (features != plain).any(2).any(0).nonzero()[:, 0].tolist()

    assert changed_times("actions", 1) == changed_times("x", 1) == [1, 2]
    assert changed_times("actions", 3) == [] and changed_times("x", 3) == [3, 4, 5]


def test_an_open_loop_does_not_look_ahead():
    method = configured()
    sequences = sequences_for(method)[:, :3]
    blind = replace(sequences, x=sequences.x * torch.tensor([1, 1, 0])[:, None])
    close(method.world.open_loop(sequences, 2), method.world.open_loop(blind, 2))
    assert not torch.equal(*(method.world.open_loop(each, 3) for each in (sequences, blind)))


class Echo(Counter):
    """It shows the last action as its tag, and pays the count."""

    def step(self, action):
        self.tag = action
        observation, _, *rest = super().step(action)
        return observation, observation[0], *rest


@pytest.mark.parametrize("limit", [None, 2])
def test_the_buffer_pairs_each_observation_with_the_action_that_led_to_it(limit):
    rows = trained(one_task(Echo, 96, max_episode_steps=limit), "dreamer", **SMALL).buffer.rows
    counts, tags = rows.x.unbind(-1)
    assert counts[0].tolist() == ([0, 1, 2, 0, 1, 2, 0] if limit else [0, 1, 2, 3, 0, 1, 2])
    assert torch.equal(rows.is_first, counts == 0) and torch.equal(rows.terminated, counts == 3)
    assert torch.equal(rows.rewards, counts) and not rows.actions[rows.is_first].any()
    assert torch.equal(rows.actions.argmax(-1)[counts > 0], tags[counts > 0].long())


def test_acting_filters_as_training_does():
    method = configured()
    sequences, acted = sequences_for(method), []
    for time in range(6):
        done = sequences.is_first[:, time] | (time == 0)
        actions = method.get_actions(Observations(sequences.x[:, time], done=done), None).y_pred
        acted.append(method.codes.encode(actions))
    played = replace(sequences, actions=torch.stack([0 * acted[0], *acted[:-1]], 1))
    features = method.world.observe(played, sample=False)[0].features
    close(method.actor.mode(method.actor(features)), torch.stack(acted, 1))


@pytest.mark.slow
@either_actions
def test_it_learns_to_remember_a_cue(continuous, tmp_path):
    setting = one_task(partial(Cue, 1, continuous), 1200)
    options = QUICK | {"updates_per_step": 0.25, "warmup_steps": 200, "actor_learning_rate": 0.002}
    options |= {"entropy_loss_coef": 0.02, "pcont_scale": 1}
    method = trained(setting, "dreamer", Config(output_dir=tmp_path), **options)
    assert method.results.objective == 1
    rows = [row for row in logged(tmp_path) if "train/loss" in row]
    assert (
        float(rows[-1]["train/model/reward/loss"]) < float(rows[0]["train/model/reward/loss"]) / 2
    )
    names = ("kl_before_floor", "prior_entropy", "posterior_entropy", "pcont/loss")
    assert {"train/actor/loss", *(f"train/model/{name}" for name in names)} <= rows[-1].keys()


@pytest.mark.slow
def test_a_time_limit_is_no_terminal_state():
    setting = one_task(partial(Steady, True), 800, max_episode_steps=2)
    options = QUICK | {"gamma": 0.5, "updates_per_step": 0.25, "lr_schedule": "linear"}
    method = trained(setting, "dreamer", **options)
    critic_loss = method.losses(method.buffer.rows)[2]
    assert critic_loss.metrics["value"].objective == pytest.approx(2, abs=0.15)


@pytest.mark.parametrize(
    ("setting_class", "buffer", "old_share"),
    [
        (IncrementalRLSetting, "reset", (0, 0)),
        (DiscreteTaskAgnosticRLSetting, "keep", (0, 0)),
        (DiscreteTaskAgnosticRLSetting, "reservoir", (0.3, 0.7)),
        (IncrementalRLSetting, "episode_reservoir", (0.3, 0.7)),
    ],
)
def test_a_reservoir_spans_the_tasks(setting_class, buffer, old_share):
    setting = setting_class(dataset=counters(3, 3), train_steps_per_task=600, num_envs=4)
    options = SMALL | {
        "updates_per_step": 0.005,
        "buffer_size": 7 * (200 if buffer == "reset" else 40),
    }
    tags = trained(setting, "dreamer", buffer=buffer, **options).buffer.rows.x[..., 1]
    assert old_share[0] <= (tags == 0).float().mean() <= old_share[1]


def test_an_image_is_standardised_as_a_whole_and_predicted_in_its_own_units():
    setting = maze(TraditionalRLSetting, pixels=True, image_size=12, frame_stack=1, nb_tasks=1)
    method = trained(setting, "dreamer", normalize_observations=True, conv_depth=2, **SMALL)
    sequences, [moments] = method.buffer.rows, method.world.normaliser.moments
    deviation = (moments.variance.mean() + 1e-4).sqrt()
    close(method.world.seen(sequences.x), (sequences.x - moments.mean) / deviation)
    assert (method.world.open_loop(sequences, 2) - sequences.x).abs().mean() < 0.02


def test_a_strip_has_truth_prediction_and_error():
    truth = torch.tensor([0.0, 1.0]).view(2, 1, 1, 1)
    assert strip(truth, 1 - truth / 2).tolist() == [[[0, 1], [1, 0.5], [1, 0.25]]]


def test_strips_of_odd_sized_pixels_are_saved(tmp_path):
    setting = maze(TraditionalRLSetting, pixels=True, image_size=13, frame_stack=2, nb_tasks=1)
    trained(setting, "dreamer", Config(output_dir=tmp_path), conv_depth=2, strips_every=6, **SMALL)
    paths = sorted((tmp_path / "images").iterdir())
    names = [f"{name}-{step:09d}" for name in ("open_loop", "reconstruction") for step in (76, 128)]
    assert [path.stem for path in paths] == names
    imagined, rebuilt = (np.array(Image.open(path)) for path in paths[1::2])
    assert imagined.shape == (3 * 13, 7 * 13)
    assert (imagined[:, : 5 * 13] == rebuilt[:, : 5 * 13]).all() and imagined[:13].std() > 50
