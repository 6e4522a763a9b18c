import torch

from sequoia_like.methods import make_method
from sequoia_like.methods.agents.pqn import PQNModel
from tests.support.data import tiny


def test_its_targets_are_the_lambda_returns_step_by_step(monkeypatch):
    targets, endings = PQNModel.targets, set()

    def checked(model, rollout):
        own, rewards = targets(model, rollout).y, rollout.rewards
        for lane in range(own.shape[1]):
            later = None
            for t in reversed(range(len(own))):
                best = model.distribution(rewards.next_x[t, lane][None], 0).logits.max()
                goes_on = later is not None and not rollout.ended[t, lane]
                future = 0.65 * later + 0.35 * best if goes_on else best
                later = rewards.y[t, lane] + 0.99 * future * ~rewards.terminated[t, lane]
                assert abs(own[t, lane] - later) < 1e-5
                endings.add((bool(rewards.terminated[t, lane]), bool(rewards.truncated[t, lane])))
        return targets(model, rollout)

    monkeypatch.setattr(PQNModel, "targets", checked)
    tiny("incremental_rl", nb_tasks=1, train_steps_per_task=240).apply(make_method("pqn"))
    assert {(True, False), (False, True)} <= endings


def test_layer_norm_comes_before_each_activation():
    setting = tiny("incremental_rl", dataset="MinAtar/Breakout-v0", nb_tasks=1)
    setting.apply(method := make_method("pqn", encoder="minatar"))
    convolution, norm, *rest = method.model.encoder
    pixels = norm(convolution(torch.rand(3, 4, 10, 10)))
    assert pixels.shape == (3, 16, 8, 8) and pixels.mean(1).abs().max() < 0.05
    assert [type(each).__name__ for each in rest[-2:]] == ["LayerNorm", "ReLU"]
