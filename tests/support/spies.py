"""A method and a strategy that record what they are shown."""

import copy
from dataclasses import dataclass, field

import torch

from sequoia_like import Config, Method, Observations, Rewards
from sequoia_like.methods import BaselineMethod, BaselineModel, Strategy, make_method


@dataclass
class Fit:
    train: list = field(default_factory=list)
    valid: list | None = None

    @property
    def observations(self):
        return Observations.cat([observations for observations, _ in self.train])

    @property
    def rewards(self):
        return Rewards.cat([rewards for _, rewards in self.train])


class Spy(Method):
    """Makes one pass over each environment, and always answers 0."""

    def configure(self, setting):
        self.view, self.switches, self.fits, self.evaluations = setting, [], [], []
        # How many training batches had been given before each evaluation.
        self.evaluated_after = []

    def on_task_switch(self, task_id):
        self.switches.append(task_id)

    def act(self, observations, action_space):
        return torch.zeros(observations.batch_size, *action_space.shape)

    def play(self, env, record):
        for observations, rewards in env:
            assert self.training
            if rewards is None:
                rewards = env.send(self.act(observations, env.action_space))
            record.append((observations, rewards))

    def fit(self, train_env, valid_env):
        self.fits.append(Fit(valid=None if valid_env is None else []))
        self.play(train_env, self.fits[-1].train)
        if valid_env is not None:
            self.play(valid_env, self.fits[-1].valid)

    def prepare_evaluation(self):
        self.evaluations.append([])
        self.evaluated_after.append(sum(len(fit.train) for fit in self.fits))

    def get_actions(self, observations, action_space):
        assert not self.training
        self.evaluations[-1].append(observations)
        return self.act(observations, action_space)


def spy_on(setting, **config):
    spy = Spy()
    spy.results = setting.apply(spy, Config(**config))
    return spy


def with_fit(fit):
    """A spy whose `fit` is this function of the two environments."""
    spy = Spy()
    spy.fit = fit
    return spy


class Recorder(Strategy):
    """Keeps each update, and the weights at the start and after each task."""

    def configure(self, setting):
        self.steps, self.gradients, self.weights = [], [], [weights_of(self.learner)]
        # The weights after each update.
        self.stepped = []

    def edit_gradients(self, step):
        named = self.learner.named_parameters()
        self.gradients.append({name: p.grad.clone() for name, p in named if p.grad is not None})

    def after_step(self, step):
        self.steps.append(step)
        self.stepped.append(weights_of(self.learner))

    def on_task_end(self, sample):
        self.weights.append(weights_of(self.learner))


def recorded(setting, *strategies, **options):
    """Run the baseline, and return its recorder."""
    recorder = Recorder()
    recorder.method = BaselineMethod(strategies=[*strategies, recorder], **options)
    recorder.results = setting.apply(recorder.method)
    return recorder


def trained(setting, name="baseline", config=None, **options):
    method = make_method(name, **options)
    method.results = setting.apply(method, config)
    return method


def weights_of(network):
    return {name: value.clone() for name, value in network.state_dict().items()}


def with_state(model, weights):
    """A copy of the encoder and heads with other weights, in evaluation mode."""
    twin = BaselineModel(copy.deepcopy(model.encoder), copy.deepcopy(list(model.heads)))
    twin.load_state_dict(weights)
    return twin.eval()


def gradients_of(loss, network):
    parameters = dict(network.named_parameters())
    gradients = torch.autograd.grad(loss, list(parameters.values()), materialize_grads=True)
    return dict(zip(parameters, gradients, strict=True))


def same(first, second, prefix=""):
    names = [name for name in first if name.startswith(prefix)]
    assert names
    return all(torch.equal(first[name], second[name]) for name in names)


def same_model(first, second):
    return same(first.model.state_dict(), second.model.state_dict())
