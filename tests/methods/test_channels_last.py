"""Convolutions get their images channels last, wherever that changes nothing but the speed."""

import copy

import pytest
import torch
from gymnasium.spaces import Box
from torch import nn
from torch.overrides import TorchFunctionMode

from sequoia_like.methods import BaselineMethod, Strategy
from sequoia_like.methods.encoders.making import EncoderOptions, make_encoder
from tests.support.data import images, tiny
from tests.support.spies import same_model

SPACE = Box(0, 1, (3, 8, 8))


class Layouts(TorchFunctionMode):
    """A hook would change what it is meant to see."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func is torch.conv2d:
            self.is_last = args[0].stride(1) == 1
        return func(*args, **kwargs or {})


def runs_channels_last(encoder):
    with Layouts() as layouts:
        output = encoder(torch.rand(2, 3, 8, 8))
    output.view(2, -1).sum().backward()
    return layouts.is_last


class Own(nn.Sequential):
    def __init__(self, finish=lambda network, maps: maps):
        super().__init__(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Conv2d(4, 4, 3))
        self.finish = finish

    def forward(self, x):
        return self.finish(self, super().forward(x))


def made(encoder):
    return make_encoder(EncoderOptions(encoder=encoder), SPACE)


@pytest.mark.parametrize("encoder", ["conv", "slim_resnet18", "resnet32", Own])
def test_convolutional_encoders_run_channels_last_and_keep_their_weights_layout(encoder):
    network = made(encoder)
    assert runs_channels_last(network)
    assert all(p.is_contiguous() and p.grad.is_contiguous() for p in network.parameters())


@pytest.mark.parametrize(
    "finish",
    [
        lambda network, maps: maps.view(len(maps), -1),
        lambda network, maps: maps.view(len(maps), -1) if network.training else maps,
        lambda network, maps: maps.as_strided((len(maps), 64), (64, 1)),
        lambda network, maps: setattr(network, "kept", maps) or maps,
    ],
    ids=["view", "view in training", "strides", "kept activations"],
)
def test_one_that_counts_on_the_usual_layout_keeps_it(finish):
    assert not runs_channels_last(made(lambda: Own(finish)))


def test_a_users_hook_is_shown_the_usual_layout():
    network = made("conv")
    hook = network[0].register_forward_hook(lambda layer, x, y: y.view(2, -1).view(y.shape))
    assert not runs_channels_last(network)
    hook.remove()
    assert runs_channels_last(network)


def test_trying_the_layout_leaves_no_trace():
    given = Own()
    state, network = torch.get_rng_state(), made(given)
    assert torch.equal(state, torch.get_rng_state())
    torch.testing.assert_close(network.state_dict(), given.state_dict(), rtol=0, atol=0)
    assert all(parameter.grad is None for parameter in network.parameters())


@pytest.mark.parametrize("encoder", ["conv", Own])
def test_gradients_that_a_strategy_asks_for_have_the_usual_layout(encoder):
    for network in (made(encoder), copy.deepcopy(made(encoder))):
        total = network(torch.rand(2, 3, 8, 8)).square().sum()
        assert all(g.is_contiguous() for g in torch.autograd.grad(total, network.parameters()))


def test_a_layer_that_a_strategy_adds_is_given_the_usual_layout():
    class Viewing(nn.Module):
        def forward(self, x):
            return x.view(len(x), -1).view(x.shape)

    network = made("conv")
    network.insert(1, nn.Identity())
    assert runs_channels_last(network)
    network.insert(1, Viewing())
    assert not runs_channels_last(network)


def test_adam_reads_a_gradient_that_a_strategy_assigns_in_another_layout():
    class Assigning(Strategy):
        def edit_gradients(self, step):
            for parameter in self.learner.parameters():
                if parameter.ndim == 4:
                    parameter.grad = parameter.grad.contiguous(memory_format=torch.channels_last)

    plain, assigned = (
        BaselineMethod(strategies=strategies, encoder="conv", max_steps=3, diagnostics_every=2)
        for strategies in ([], [Assigning()])
    )
    for method in (plain, assigned):
        tiny("incremental_sl", dataset=images(channels=3)).apply(method)
    assert same_model(plain, assigned)
