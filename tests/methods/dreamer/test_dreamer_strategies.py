import pytest
import torch
from torch import distributions as D

from sequoia_like import Config, Loss, UserError, extend_run, load_method
from sequoia_like.methods import Strategy, make_method
from sequoia_like.methods.dreamer.method import Dreamer
from sequoia_like.methods.strategies.maths.fisher import exact_fisher, sampled_fisher
from sequoia_like.settings import DiscreteTaskAgnosticRLSetting, IncrementalRLSetting
from tests.methods.dreamer.test_dreamer import (
    SMALL,
    close,
    configured,
    either_actions,
    sequences_for,
)
from tests.support.crashes import Stop, assert_resumes_exactly
from tests.support.spies import gradients_of, same, trained, weights_of
from tests.support.systems import SYSTEMS, maze

ACTING = {
    "ewc": {},
    "l2": {},
    "mas": {},
    "si": {},
    "l2_init": {},
    "shrink_perturb": {},
    "redo": {"every": 3, "threshold": 0.9},
    "cbp": {"maturity": 2, "replacement_rate": 0.1},
}


def rows_for(method):
    sequences = sequences_for(method)
    latents, _ = method.world.observe(sequences, sample=False)
    return method.model.as_rows(sequences, latents.detach()), latents


@either_actions
def test_a_row_alone_gives_the_state_that_its_sequence_gave(continuous):
    method = configured(continuous)
    rows, latents = rows_for(method)
    close(method.model.represent(rows.observations), latents.features.flatten(0, 1))


@either_actions
def test_the_fisher_is_the_curvature_of_the_kl_of_all_predictions(continuous):
    method = configured(continuous)
    observations, world = rows_for(method)[0].observations, method.world

    def predictions():
        latent, posterior = method.model._observe(observations.x)
        features = latent.features
        prior, policy = (
            world.rssm.prior(features[:, : SMALL["memory_size"]]),
            method.actor(features),
        )
        return [
            D.Normal(world.decoder(features)[0], 1),
            D.Normal(world.reward(features), 1),
            D.Bernoulli(logits=world.pcont(features)),
            D.Normal(posterior.mean, posterior.log_std.exp()),
            D.Normal(prior.mean, prior.log_std.exp()),
            D.Normal(policy.mean, policy.log_std.exp())
            if continuous
            else D.Categorical(logits=policy.logits),
        ]

    with torch.no_grad():
        fixed = predictions()
    kl = sum(D.kl_divergence(p, q).sum() for p, q in zip(fixed, predictions(), strict=True)) / 12
    fisher = exact_fisher(method.model, observations)
    protected = {n: p for n, p in method.model.named_parameters() if not n.startswith("critic")}
    assert fisher.keys() == protected.keys()
    for name, parameter in protected.items():
        [slope] = torch.autograd.grad(kl, parameter, create_graph=True)
        [curvature] = torch.autograd.grad(slope.flatten()[-1], parameter, retain_graph=True)
        close(fisher[name].flatten()[-1], curvature.flatten()[-1])
    many = observations[torch.arange(12).repeat(250)]
    sampled = sampled_fisher(method.model, many, torch.Generator().manual_seed(0))
    for name in fisher:
        assert 0.85 < sampled[name].sum() / fisher[name].sum() < 1.15, name


@pytest.mark.mostly_slow
@pytest.mark.parametrize("name", ACTING)
@pytest.mark.parametrize("setting_class", [IncrementalRLSetting, DiscreteTaskAgnosticRLSetting])
def test_each_acts_on_the_world_model_and_the_actor(name, setting_class):
    setting = maze(setting_class)
    plain = trained(setting, "dreamer", **SMALL).model.state_dict()
    changed = trained(setting, f"dreamer+{name}", **SMALL, **{name: ACTING[name]})
    assert not any(same(plain, changed.model.state_dict(), part) for part in ("world", "actor"))


def test_at_strength_0_training_is_the_same():
    setting, names = maze(IncrementalRLSetting), ("ewc", "si", "l2_init")
    off = {name: {"coefficient": 0} for name in names}
    with_them = trained(setting, "+".join(["dreamer", *names]), **SMALL, **off)
    plain = trained(setting, "dreamer", **SMALL)
    assert same(plain.model.state_dict(), with_them.model.state_dict())
    assert with_them.results.statistics["stored_bytes"] > plain.results.statistics["stored_bytes"]


def test_a_strong_penalty_holds_all_but_the_critic():
    method = trained(maze(IncrementalRLSetting), "dreamer", **SMALL)
    sequences = method.buffer.rows
    [l2] = (held := make_method("dreamer+l2", **SMALL, l2={"coefficient": 1e3})).strategies
    held.configure(method.setting)
    method.configure(method.setting)
    l2.on_task_end(None)
    start = weights_of(held.model)
    for _ in range(30):
        held.update(sequences), method.update(sequences)

    def moved(own, part):
        return sum((p - start[n]).abs().sum() for n, p in own.model[part].named_parameters(part))

    ratios = [moved(held, part) / moved(method, part) for part in held.model]
    assert max(ratios[:2]) < 0.2 and ratios[2] > 0.5


def test_a_reinitialised_unit_loses_its_moments_in_its_own_optimiser():
    method = trained(maze(IncrementalRLSetting), "dreamer+redo", **SMALL, redo={"every": 3})
    [redo] = method.strategies
    owners = {redo._names[units.layer.weight].split(".")[0] for units in redo.layers}
    assert owners == {"world", "actor", "critic"}
    units = redo.layers[-1]
    redo.reinitialise({units: torch.arange(len(units)) == 1})
    moments = method.optimisers[2].optimizer.state[units.layer.weight]["exp_avg_sq"]
    assert not moments[1].any() and moments.any()


class Quiet(Strategy):
    acts_on_weights = True

    def extra_loss(self, step):
        penalty = step.forward_pass.representations.square().mean()
        self.gradients = gradients_of(penalty, self.learner.encoder)
        return Loss(self.name, 0 * penalty.detach())


def test_a_users_strategy_gets_a_forward_pass_and_is_told_of_a_hook_that_is_not_called():
    class Editing(Quiet):
        def add_rows(self, rows):
            return ()

    maze(IncrementalRLSetting).apply(Dreamer(strategies=[quiet := Quiet()], **SMALL))
    assert all(gradient.any() for gradient in quiet.gradients.values())
    with pytest.raises(UserError, match="defines add_rows"):
        maze(IncrementalRLSetting).apply(Dreamer(strategies=[Editing()], **SMALL))


def test_a_subclass_with_its_own_update_is_refused_strategies():
    class Mine(Dreamer):
        def update(self, sequences):
            return Loss("train")

    with pytest.raises(UserError, match="its own fit, update"):
        maze(IncrementalRLSetting).apply(Mine(strategies=[Quiet()], **SMALL))


@pytest.mark.parametrize("name", ["dreamer", "gc_sac"])
def test_nothing_is_consolidated_during_the_warm_up(name):
    options = SYSTEMS[name] | {"warmup_steps": 200, "ewc": {"consolidate_every": 150}}
    method = trained(maze(DiscreteTaskAgnosticRLSetting), f"{name}+ewc", **options)
    assert method.results.statistics["updates"] and not method.strategies[0].penalty


def test_an_extension_takes_other_rates_and_lanes(tmp_path):
    config, options = Config(output_dir=tmp_path / "first"), {"buffer": "episode_reservoir"}
    trained(maze(IncrementalRLSetting), "dreamer+l2", config, **SMALL, **options)
    changes = {"actor_learning_rate": 0.01, "num_envs": 2}
    extend_run(config.output_dir, "sequoia_like/UMazeDense-v0", tmp_path / "next", **changes)
    method = load_method(tmp_path / "next")
    assert [each.optimizer.param_groups[0]["lr"] for each in method.optimisers] == [
        6e-4,
        0.01,
        8e-5,
    ]


def test_a_period_must_hold_a_sequence():
    with pytest.raises(UserError, match="take 28 to play"):
        setting = maze(DiscreteTaskAgnosticRLSetting)
        trained(setting, "dreamer+ewc", **SMALL, ewc={"consolidate_every": 20})


@pytest.mark.slow
@pytest.mark.parametrize("setting_class", [IncrementalRLSetting, DiscreteTaskAgnosticRLSetting])
def test_strategies_and_episodes_resume_exactly(setting_class, tmp_path, monkeypatch):
    monkeypatch.setattr(Stop, "acts_on_weights", True)
    options = SMALL | {"buffer": "episode_reservoir", "buffer_size": 70, "cbp": ACTING["cbp"]}
    assert_resumes_exactly(
        tmp_path, maze(setting_class), "dreamer+ewc+si+cbp", 7, options, checkpoint_every=20
    )


@pytest.mark.slow
def test_on_pixels():
    setting = maze(IncrementalRLSetting, pixels=True, image_size=12, frame_stack=1)
    options = SMALL | {"conv_depth": 2, "buffer": "episode_reservoir", "ewc": {"samples": 20}}
    method = trained(setting, "dreamer+ewc+cbp", cbp=ACTING["cbp"], **options)
    assert method.buffer._holds_bytes and method.results.statistics["updates"] > 10
    assert all(weight.any() for weight in method.strategies[0].penalty.weights.values())
