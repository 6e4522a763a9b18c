"""Dreamer (Hafner et al., 2020): play, store sequences, learn a model of them, and imagine."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import Any, Literal, Self

import torch
from gymnasium.spaces import Box, Discrete, Space
from torch import Tensor, nn

from sequoia_like.core.batch import Actions, Observations, Rewards
from sequoia_like.core.devices import moved_to
from sequoia_like.core.distributions import Categorical, Distribution
from sequoia_like.core.environment import Environment
from sequoia_like.core.errors import TrainingDiverged, UserError
from sequoia_like.core.loss import Loss
from sequoia_like.core.memory import stored_bytes
from sequoia_like.core.options import AtLeastTwo, Count, Index, Positive, build
from sequoia_like.core.profile import timed
from sequoia_like.core.search import tunable
from sequoia_like.core.seeding import derive_seed, seeded_globals, torch_generator
from sequoia_like.core.state import Stateful
from sequoia_like.core.view import SettingView
from sequoia_like.methods.agents.shared.action_codes import ActionCodes
from sequoia_like.methods.agents.shared.replay import (
    ReplayOptions,
    former_buffer_size,
    make_buffer,
    settle_warmup,
)
from sequoia_like.methods.dreamer.behaviour import BehaviourOptions, behaviour_losses
from sequoia_like.methods.dreamer.codecs import has_images
from sequoia_like.methods.dreamer.episodes import EpisodeReservoir
from sequoia_like.methods.dreamer.networks import Networks
from sequoia_like.methods.dreamer.sequences import Sequencer, Sequences, arrivals_of
from sequoia_like.methods.dreamer.strategies import LazyStep, attach, end_task, why_not_in_dreamer
from sequoia_like.methods.dreamer.strips import strips
from sequoia_like.methods.dreamer.world import WorldModel, WorldOptions
from sequoia_like.methods.driver.optimisation import Optimisation, options_left_to_factory
from sequoia_like.methods.driver.options import OptimiserOptions
from sequoia_like.methods.driver.unused import unused_optimiser_options
from sequoia_like.methods.driver.update import (
    align_gradients,
    ask_each,
    check_finite,
    in_order_of_hooks,
)
from sequoia_like.methods.driver.with_strategies import WithStrategies
from sequoia_like.methods.networks.learner import Progress
from sequoia_like.methods.networks.modes import evaluating
from sequoia_like.methods.rollouts.collector import EpisodeCounter
from sequoia_like.methods.strategies.base import Strategy
from sequoia_like.settings import ContinualRLSetting

_LOG_EVERY = 50
# The option that holds each network's learning rate.
_RATES = {
    "world": "learning_rate",
    "actor": "actor_learning_rate",
    "critic": "critic_learning_rate",
}


def _trainable(network: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in network.parameters() if parameter.requires_grad]


class Belief(Stateful):
    """Each lane's latent state and last action. Training and evaluation have one each."""

    saved = ("latent", "action")

    def __init__(self, world: WorldModel, codes: ActionCodes, lanes: int) -> None:
        self._world = world
        self.latent, self.action = world.rssm.initial(lanes), torch.zeros(lanes, codes.size)

    def update(self, observations: Observations, sample: bool) -> Tensor:
        """Returns the features. Without `done`, each row starts an episode."""
        device, done = self.latent.h.device, observations.done
        is_first = torch.ones(observations.batch_size, dtype=torch.bool) if done is None else done
        embedding = self._world.embed(observations.to(device).x)
        self.latent, _ = self._world.rssm.observe(
            self.latent, self.action.to(device), embedding, is_first.to(device), sample
        )
        return self.latent.features


class Dreamer(WithStrategies, Stateful, target_setting=ContinualRLSetting):
    """Model-based RL: a world model, and a policy trained on imagined trajectories."""

    @dataclass
    class HParams(ReplayOptions, BehaviourOptions, WorldOptions, OptimiserOptions):
        # The learning rate of the world model.
        learning_rate: Positive = tunable(6e-4, low=1e-4, high=1e-2, log=True)
        # The learning rate of the actor.
        actor_learning_rate: Positive = tunable(8e-5, low=1e-5, high=3e-3, log=True)
        # The learning rate of the critic.
        critic_learning_rate: Positive = tunable(8e-5, low=1e-5, high=3e-3, log=True)
        # Gradient clipping: the maximum global L2 norm, applied separately to the world model, the
        # actor and the critic.
        max_grad_norm: Positive | None = 100.0
        # What the replay buffer retains: reset empties it for each task, keep holds the latest
        # sequences, reservoir holds a uniform sample of all, and episode_reservoir a uniform sample
        # of whole episodes.
        buffer: Literal["reset", "keep", "reservoir", "episode_reservoir"] = "keep"  # type: ignore[assignment]
        # The number of steps in each training sequence.
        sequence_length: AtLeastTwo = 32
        # The number of sequences in each minibatch.
        minibatch_size: Count = 16
        # The number of gradient updates for each environment step (update-to-data ratio). It does
        # not depend on num_envs.
        updates_per_step: Positive = 0.2
        # The number of initial steps that take random actions and make no updates. This starts
        # again at each known task boundary. Unset: 1000, or a fifth of the step budget if that is
        # less.
        warmup_steps: Index | None = None
        # Evaluate with the most likely latent states and actions. If false, they are sampled.
        deterministic_evaluation: bool = True
        # The number of updates between logged image strips, which compare the world model's output
        # with the truth. They are also logged at the end of each call of fit.
        strips_every: Count = 1000

    action_spaces = (Discrete, Box)
    saved = (
        *("model", "buffer", "updates", "_updates_in_fit", "_generator"),
        *("_world_optimiser", "_actor_optimiser", "_critic_optimiser"),
        *("_sequencer", "_belief", "_episodes"),
    )

    def __init__(
        self, hparams: Any = None, *, strategies: Sequence[Strategy] = (), **options: Any
    ) -> None:
        super().__init__(hparams, **options)
        self.use_strategies(strategies)

    @classmethod
    def why_not_with(cls, strategy: type[Strategy], setting: Any) -> str | None:
        return super().why_not_with(strategy, setting) or why_not_in_dreamer(strategy)

    def from_scratch(self) -> Self:
        # A subclass may have built state of its own in `__init__`.
        return copy.deepcopy(super().from_scratch())

    def _settle_options(self, setting: SettingView) -> None:
        if self.strategies and not self._has_built_in("fit", "update", "losses"):
            raise UserError("A Dreamer with its own fit, update or losses cannot take strategies.")
        options = self.hparams
        unused = unused_optimiser_options(options, self.given, setting)
        for rate in _RATES.values():
            given = {"learning_rate"} if rate in self.given else set()
            if "learning_rate" in options_left_to_factory(options.optimizer, given):
                unused[rate] = "because the optimizer factory does not take it"
        if not has_images(setting.observation_space):
            unused["conv_depth"] = "without images"
        if not options.pcont:
            unused["pcont_scale"] = "without pcont"
        self.hparams = options = build(self.HParams, self.without_unused(unused), self.name)
        self._unused = unused
        if options.free_nats is None:
            options.free_nats = 3.0 if has_images(setting.observation_space) else 0.1
        settle_warmup(options, setting)
        assert setting.budget is not None
        if setting.budget < setting.batch_size * options.sequence_length:
            raise UserError(
                f"{setting.budget} steps are too few for each of {setting.batch_size} lanes "
                f"(num_envs) to play a sequence of {options.sequence_length}."
            )
        if (
            options.buffer == "episode_reservoir"
            and (options.buffer_size or inf) < setting.batch_size
        ):
            raise UserError("buffer_size cannot hold a step of each lane (num_envs).")
        if isinstance(setting.action_space, Discrete) and options.exploration_noise > 1:
            raise UserError("With discrete actions, exploration_noise is a chance: at most 1.")

    def configure(self, setting: SettingView) -> None:
        self.setting, self.codes = setting, ActionCodes(setting.action_space)
        self._generator = torch_generator(setting.seed, "updates")
        with self.settling_options():
            self._settle_options(setting)
            options = self.hparams
            self._former_defaults = former_buffer_size(options, setting)
            self.buffer: Any = make_buffer(
                options, setting, options.sequence_length, self._generator, observations_per_step=1
            )
        if options.buffer == "episode_reservoir":
            self.buffer = EpisodeReservoir(
                options.buffer_size, self._generator, setting.batch_size, options.sequence_length
            )
        with seeded_globals(derive_seed(setting.seed, "weights"), setting.device):
            self.model = Networks(options, setting.observation_space, self.codes).to(setting.device)
            for strategy in self.strategies:
                attach(strategy, self.model, setting, options.sequence_length)
        self.world, self.actor, self.critic = self.model.world, self.model.actor, self.model.critic
        self.optimisers = self.model.optimisers = [self._make_optimiser(name) for name in _RATES]
        self._trained = _trainable(self.model)
        self._world_optimiser, self._actor_optimiser, self._critic_optimiser = self.optimisers
        self._start_lanes()
        self._evaluating_belief = Belief(self.world, self.codes, 0)
        self.updates = self._updates_in_fit = 0

    def _start_lanes(self) -> None:
        lanes = self.setting.batch_size
        self._sequencer = Sequencer(lanes, self.hparams.sequence_length)
        self._belief = Belief(self.world, self.codes, lanes)
        self._episodes = EpisodeCounter(lanes)
        if isinstance(self.buffer, EpisodeReservoir):
            self.buffer.use_lanes(lanes)

    def former_defaults(self) -> dict[str, Any]:
        return self._former_defaults

    def _make_optimiser(self, network: str) -> Optimisation:
        rate = _RATES[network]
        options = replace(self.hparams, learning_rate=getattr(self.hparams, rate))
        unused = self._unused.keys() - {"learning_rate"}
        unused |= {"learning_rate"} if rate in self._unused else set()
        parameters = _trainable(self.model[network])
        parameters += _trainable(self.model.strategy_modules) if network == "world" else []
        optimisation = Optimisation(parameters, options, unused, self.setting.nb_fits)
        if optimisation.follows_validation:
            raise UserError("dreamer is not validated, so its lr_schedule cannot follow that.")
        return optimisation

    def on_task_switch(self, task_id: int) -> None:
        for strategy in self.strategies:
            strategy.on_task_start(task_id)

    def fit(self, train_env: Environment, valid_env: Environment | None) -> None:
        options, budget = self.hparams, self.setting.budget
        assert budget is not None
        if not train_env.steps:
            self._start_fit()
        for observations, _ in train_env:
            before = train_env.steps
            self._play(train_env, observations)
            due = int((train_env.steps - options.warmup_steps) * options.updates_per_step)
            while self._updates_in_fit < due and len(self.buffer):
                self.model.progress = Progress(before / budget, 0.0, None)
                for optimiser in self.optimisers:
                    optimiser.before_update(before / budget)
                loss = self.update(self.buffer.draw(options.minibatch_size))
                self._updates_in_fit += 1
                is_last = train_env.steps == budget and self._updates_in_fit == due
                if self.updates % _LOG_EVERY == 0 or is_last:
                    self._log(train_env, loss)
                if self.updates % options.strips_every == 0 and train_env.steps < budget:
                    self._log_strips(train_env)
            for strategy in self._with_period_ended(before, train_env.steps, self.updates):
                end_task(strategy, self.model)
        self._log_strips(train_env)
        for strategy in self.strategies if self.setting.assumptions.boundaries_told else ():
            end_task(strategy, self.model)

    def _start_fit(self) -> None:
        for part in (self, *self.strategies):
            for option in part.take_edits():
                raise UserError(f"dreamer cannot follow a change of {option} during a run.")
        if self.strategies and set(_trainable(self.model)) - set(self._trained):
            raise UserError("dreamer cannot train parameters that a strategy adds during a run.")
        self._updates_in_fit = 0
        for optimiser in self.optimisers:
            optimiser.start_fit()
        if self.hparams.buffer == "reset":
            self.buffer.clear()
            self._sequencer.clear()

    def _policy(self, belief: Belief, observations: Observations, sample: bool) -> Distribution:
        with evaluating(self.world.encoder):
            policy = self.actor(belief.update(observations, sample))
        if observations.action_mask is not None and isinstance(policy, Categorical):
            policy = policy.among(observations.action_mask.to(self.setting.device))
        if not policy.outputs().isfinite().all():
            raise TrainingDiverged("The model's outputs are NaN or infinite.")
        return policy

    @torch.no_grad()
    def _play(self, env: Environment, observations: Observations) -> None:
        assert observations.done is not None
        policy = self._policy(self._belief, observations, sample=True)
        if env.steps < self.hparams.warmup_steps:
            actions = self.actor.at_random(policy)
        else:
            actions = self.actor.explore(policy, self.hparams.exploration_noise)
        self._belief.action = actions
        rewards = env.send(self.codes.decode(actions))
        self._episodes.abandon(observations.done.numpy())
        self._episodes.add(rewards)
        self._store(observations, actions, rewards)
        if self.world.normaliser is not None:
            self.world.normaliser.add(observations.to(self.setting.device))

    def _store(self, observations: Observations, actions: Tensor, rewards: Rewards) -> None:
        device = self.setting.device
        buffers = [each.task_sample for each in self.strategies if each.sample_size != 0]
        if isinstance(self.buffer, EpisodeReservoir):
            for steps, lanes in arrivals_of(observations, actions, rewards):
                self.buffer.add_steps(steps.to(device), lanes)
        else:
            buffers.append(self.buffer)
        for sequences in self._sequencer.add(observations, actions, rewards) if buffers else ():
            for buffer in buffers:
                buffer.add(sequences.to(device))  # type: ignore[arg-type]

    def losses(self, sequences: Sequences) -> list[Loss]:
        """The world model's, the actor's and the critic's."""
        model_loss, self._latents = self.world.loss(sequences)
        check_finite(model_loss, self.updates, self.setting.device)
        # Nothing follows a terminal state.
        starts = self._latents[~sequences.terminated]
        if (most := self.hparams.imagined_starts) is not None:
            starts = starts[torch.randperm(starts.batch_size, generator=self._generator)[:most]]
        behaviour = behaviour_losses(self.world, self.actor, self.critic, starts, self.hparams)
        return [model_loss, *behaviour]

    def update(self, sequences: Sequences) -> Loss:
        self.model.zero_grad()
        losses, step = self.losses(sequences), None
        if strategies := in_order_of_hooks(self.strategies):
            step = LazyStep(self.model, self.model.as_rows(sequences, self._latents))
        penalties = ask_each(strategies, "extra_loss", step)
        total = sum((loss.detach() for loss in (*losses, *penalties)), Loss("train"))
        check_finite(total, self.updates, self.setting.device)
        with timed("backward"):
            for network, loss in zip(_RATES, losses, strict=False):
                loss.loss.backward(inputs=_trainable(self.model[network]))
            if penalties and (penalty := sum(penalties, Loss("penalty")).loss).requires_grad:
                penalty.backward()
        ask_each(strategies, "edit_gradients", step)
        align_gradients(self._trained if strategies else ())
        for optimiser in self.optimisers:
            optimiser.descend()
        self.updates += 1
        ask_each(strategies, "after_step", step)
        return total

    def _log(self, env: Environment, loss: Loss) -> None:
        if (episodes := self._episodes.take()).n_episodes:
            loss += Loss(loss.name, metrics=episodes)
        env.log(loss.to_log_dict() | {"updates": self.updates})

    def _log_strips(self, env: Environment) -> None:
        # Not by the buffer's own generator, so that looking leaves training alone.
        generator = torch_generator(self.setting.seed, "strips", self.updates)
        drawn = self.buffer.draw(self.hparams.minibatch_size, generator)
        with evaluating(self.world):
            for name, image in strips(self.world, drawn).items():
                env.log_image(name, image)

    @torch.no_grad()
    def get_actions(self, observations: Observations, action_space: Space[Any]) -> Actions:
        """Each row remembers its earlier calls, back to the latest `done`."""
        if self._evaluating_belief.latent.batch_size != observations.batch_size:
            self._evaluating_belief = Belief(self.world, self.codes, observations.batch_size)
        belief, sample = self._evaluating_belief, not self.hparams.deterministic_evaluation
        policy = self._policy(belief, observations, sample)
        belief.action = self.actor.sample(policy) if sample else self.actor.mode(policy)
        return Actions(self.codes.decode(belief.action))

    def statistics(self) -> dict[str, float]:
        totals = self._with_strategies_statistics({"buffer_bytes": self.buffer.nbytes})
        return {
            "updates": self.updates,
            "parameters": sum(parameter.numel() for parameter in self.model.parameters()),
            "stored_bytes": totals["buffer_bytes"] + stored_bytes(self.strategies, self.model),
            **totals,
        }

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"strategies": self._strategies_state()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        # Release 0.1.0 stored no strategies.
        on_device = {key: state.get(key, {}) for key in ("buffer", "_belief", "strategies")}
        state = state | moved_to(self.setting.device, on_device)
        super().load_state_dict(state)
        self._load_strategies(state["strategies"])

    def load_extended(self, state: Any, grown: Any, previous: SettingView) -> None:
        for optimiser in self.optimisers:
            optimiser.check_extension()
        super().load_extended(state, grown, previous)
        for optimiser in self.optimisers:
            optimiser.extend()
        if previous.batch_size != self.setting.batch_size:
            self._start_lanes()
        for strategy in self.strategies:
            strategy.on_extended(previous)
