"""Strategies that add, freeze and thaw parameters as the tasks go by.

A checkpoint holds tensors and no modules. To rebuild a network that has grown, the hooks that grew
it are therefore called again, on the fresh method, before its state is loaded.
"""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn

from sequoia_like.core.errors import UserError, warn
from sequoia_like.core.profile import timed
from sequoia_like.core.seeding import kept_globals
from sequoia_like.core.state import pack, unpack
from sequoia_like.methods.data.rows import Rows
from sequoia_like.methods.driver.parameters import TrainedParameters
from sequoia_like.methods.networks.learner import Learner
from sequoia_like.methods.networks.modes import restore_modes, without_autocast
from sequoia_like.methods.networks.structure import Structure, make_room
from sequoia_like.methods.networks.weights import new_names
from sequoia_like.methods.strategies.base import Strategy
from sequoia_like.methods.strategies.phase import Phase

# Of each class, or in all where there are none.
_ROWS_KEPT = 2


def _few_of(sample: Rows | None) -> Rows | None:
    """Enough for a hook to build the same modules again."""
    if sample is None:
        return None
    y = sample.rewards.y
    labels = y.new_zeros(len(y)) if y.is_floating_point() else y
    kept = [(labels == label).nonzero()[:_ROWS_KEPT, 0] for label in labels.unique()]
    return sample.take(torch.cat(kept))


def _sum_of(parameter: nn.Parameter) -> float:
    return float(parameter.detach().double().square().sum())


def _held_parameters(value: Any) -> Iterator[nn.Parameter]:
    if isinstance(value, nn.Parameter):
        yield value
    elif isinstance(value, nn.Module):
        yield from value.parameters()
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _held_parameters(item)


class Growth:
    """It calls the hooks at the tasks' boundaries, and notes what they do to the learner."""

    parameters: TrainedParameters

    def __init__(self, learner: Learner) -> None:
        self._learner = learner
        self._strategies: dict[str, Strategy] = {}
        # The strategy that has added, or thawed, each parameter that the learner did not train.
        self._owners: dict[nn.Parameter, str] = {}
        # A strategy, a hook and its argument. Only a strategy in `_growers` needs its own again.
        self._calls: list[tuple[str, str, Any]] = []
        self._growers: set[str] = set()
        self._evaluating: list[str] | None = None
        self._ever_trained: set[str] = set()
        self._sums: dict[nn.Parameter, float] = {}

    @contextmanager
    def _crediting(self, strategy: Strategy) -> Iterator[None]:
        before = {parameter for parameter in self._learner.parameters() if parameter.requires_grad}
        yield
        for parameter in self._learner.parameters():
            if parameter.requires_grad and parameter not in before:
                self._owners.setdefault(parameter, strategy.lasting_name)

    def attach(self, strategy: Strategy, configure: Callable[[], None]) -> None:
        earlier, before = list(self._strategies.values()), dict(self._learner.named_parameters())
        self._strategies[strategy.lasting_name] = strategy
        with self._crediting(strategy):
            configure()
            # It may have replaced a layer that the strategies before it keep something for.
            renamed = new_names(before, self._learner)
            if renamed or not {*before.values()} <= {*self._learner.parameters()}:
                for follower in earlier:
                    follower.on_parameters_changed(renamed)
            self._learner.mount(strategy.lasting_name, strategy.modules())

    def _strays(self, strategy: Strategy) -> set[nn.Parameter]:
        """The trainable parameters that a strategy holds, and the learner does not."""
        held = {p for p in _held_parameters(vars(strategy)) if p.requires_grad}
        return held - set(self._learner.parameters())

    def _mount_again(self, strategy: Strategy, strays: set[nn.Parameter]) -> None:
        attributes = dict(vars(strategy))
        with kept_globals(self._learner.device):
            module = strategy.modules()
        if module is not None and strays.intersection(module.parameters()):
            self._learner.mount(strategy.lasting_name, module)
        else:
            # They are a teacher's, say, and this `modules` may have built its layers anew.
            vars(strategy).update(attributes)

    def _watching(self, strategy: Strategy, code: Callable[[], Any]) -> Any:
        before = Structure(self._learner)
        with (
            timed(strategy.name, whole=True),
            self._crediting(strategy),
            without_autocast(self._learner.device),
        ):
            answer = code()
            if strategy.overrides("modules") and (strays := self._strays(strategy)):
                self._mount_again(strategy, strays)
        if before != Structure(self._learner):
            self._growers.add(strategy.lasting_name)
        self.parameters.refresh()
        self.note_modes()
        return answer

    def call(
        self,
        strategy: Strategy,
        hook: str,
        argument: Any,
        carry_out: Callable[[Phase], None] = lambda phase: None,
    ) -> Any:
        """Call `on_task_start`, `prepare_task` or `on_task_end`, with the phases of the last."""
        if not strategy.overrides(hook):
            return None
        answer = self._watching(strategy, partial(getattr(strategy, hook), argument))
        if isinstance(answer, Phase):
            carry_out(answer)
        elif isinstance(answer, Iterator):
            while (phase := self._watching(strategy, partial(next, answer, None))) is not None:
                carry_out(phase)
        if hook == "on_task_start":
            self._calls.append((strategy.lasting_name, hook, argument))
        elif strategy.lasting_name in self._growers:
            self._calls.append((strategy.lasting_name, hook, _few_of(argument)))
        return answer

    def note_modes(self) -> None:
        """A checkpoint cannot: in RL it is taken while the learner acts, in evaluation mode."""
        modules = self._learner.named_modules()
        self._evaluating = [name for name, module in modules if not module.training]

    def start_fit(self) -> None:
        self.parameters.waiting = [p for p in self._owners if p.requires_grad]
        # A strategy may train these with an optimiser of its own, and then they move.
        self._sums = {p: _sum_of(p) for s in self._strategies.values() for p in self._strays(s)}

    def report_untrained(self, is_last_fit: bool) -> None:
        """After a fit and its phases."""
        names = {parameter: name for name, parameter in self.parameters.named.items()}
        owned = {p: owner for p, owner in self._owners.items() if p in names}
        waiting = {p for p in self.parameters.waiting if p.requires_grad}
        self._ever_trained |= {names[p] for p in owned if p not in waiting}
        for key, strategy in self._strategies.items():
            name, strays = strategy.name, self._strays(strategy)
            if any(p.grad is not None and _sum_of(p) == self._sums.get(p) for p in strays):
                warn(f"{name} has parameters that are never trained. Return them from modules().")
            own = [p for p, owner in owned.items() if owner == key and p.requires_grad]
            # One that isolates the tasks rests most of its parameters on purpose.
            if not own or strategy.role == "isolates":
                continue
            never = [names[p] for p in own if names[p] not in self._ever_trained]
            if waiting.issuperset(own):
                warn(f"{name}'s parameters, such as {names[own[0]]}, got no gradient in a task.")
            elif is_last_fit and never:
                warn(f"{name}'s parameter {never[0]} got no gradient in any task.")

    def state_dict(self) -> dict[str, Any]:
        named = self.parameters.named
        waiting = set(self.parameters.waiting)
        return {
            "calls": pack(self._calls),
            "growers": sorted(self._growers),
            "trainable": {name: parameter.requires_grad for name, parameter in named.items()},
            "evaluating": self._evaluating,
            "layout": pack(self.parameters.layout()),
            "waiting": [name for name, parameter in named.items() if parameter in waiting],
            "ever_trained": sorted(self._ever_trained),
        }

    def rebuild(self, state: Mapping[str, Any], weights: Mapping[str, Any]) -> None:
        """Give the learner the structure that it had, so that `weights` and the rest will load."""
        learner, calls = self._learner, [tuple(call) for call in unpack(state["calls"])]
        self._repeat([call for call in calls[len(self._calls) :] if call[0] in state["growers"]])
        self._calls, self._growers = calls, set(state["growers"])
        make_room(learner, weights, state["trainable"])
        for name, parameter in learner.named_parameters():
            parameter.requires_grad_(state["trainable"].get(name, parameter.requires_grad))
        if (evaluating := state["evaluating"]) is not None:
            self._evaluating = list(evaluating)
            restore_modes([(m, name not in evaluating) for name, m in learner.named_modules()])
        self.parameters.refresh(layout=unpack(state["layout"]))
        self.parameters.waiting = [self.parameters.named[name] for name in state["waiting"]]
        self._ever_trained = set(state["ever_trained"])

    def _repeat(self, calls: Sequence[tuple[Any, ...]]) -> None:
        with kept_globals(self._learner.device), warnings.catch_warnings(action="ignore"):
            for name, hook, argument in calls:
                try:
                    self.call(self._strategies[name], hook, argument)
                except Exception as error:
                    raise UserError(
                        f"To rebuild the modules that {name} has added, its {hook} is called again "
                        f"before its state is loaded, and that failed: {error!r}."
                    ) from error
