"""Keeping the optimiser, the learner and the strategies in step with the learner's parameters."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn
from torch.nn.modules import module as registrations

from sequoia_like.core.errors import UserError
from sequoia_like.methods.driver.optimisation import Optimisation
from sequoia_like.methods.networks.learner import Learner
from sequoia_like.methods.networks.structure import Structure
from sequoia_like.methods.networks.weights import new_names
from sequoia_like.methods.strategies.base import Strategy

# As torch's, but with the names of the parameters.
Group = dict[str, Any]


def initial_parameters(learner: Learner) -> list[nn.Parameter]:
    """An optimiser cannot start empty, so it is given frozen ones if there are no others."""
    parameters = list(learner.parameters())
    return [parameter for parameter in parameters if parameter.requires_grad] or parameters


class TrainedParameters:
    """Whatever is trainable is in the optimiser. One that is frozen stays, with its moments."""

    def __init__(
        self, learner: Learner, strategies: Sequence[Strategy], optimisation: Optimisation
    ) -> None:
        self._learner, self._strategies, self._optimisation = learner, strategies, optimisation
        self._members, self._groups = initial_parameters(learner), list[Group]()
        # Those that have yet to get a gradient, of the ones that `Growth` asks about.
        self.waiting: list[nn.Parameter] = []
        self._look()
        learner.optimizer = optimisation.optimizer

    def _look(self) -> None:
        self.named = dict(self._learner.named_parameters())
        self.all = list(self.named.values())
        self._flags = [parameter.requires_grad for parameter in self.all]
        self._structure, self._may_have_grown = Structure(self._learner), False

    @contextmanager
    def noticing_growth(self) -> Iterator[None]:
        """Within a fit. Searching the network after each update would take too long."""

        def note(*registered: Any) -> None:
            self._may_have_grown = True

        with (
            registrations.register_module_parameter_registration_hook(note),
            registrations.register_module_module_registration_hook(note),
        ):
            yield

    def after_update(self) -> None:
        if self.waiting:
            self.waiting = [parameter for parameter in self.waiting if parameter.grad is None]
        if self._may_have_grown or self._flags != [p.requires_grad for p in self.all]:
            self.refresh()

    def refresh(
        self,
        options_changed: bool = False,
        layout: Mapping[str, Any] | None = None,
        has_grown: bool = False,
    ) -> None:
        """Take up any change. A stored `layout` stands in for what the strategies ask."""
        learner, before = self._learner, self.named
        has_grown, self._may_have_grown = has_grown or self._structure != Structure(learner), False
        is_resized = has_grown and self._optimisation.is_resized()
        if has_grown or self._flags != [parameter.requires_grad for parameter in self.all]:
            if has_grown:
                learner.to(learner.device)
            renamed = new_names(before, learner)
            for follower in (*self._strategies, learner):
                follower.on_parameters_changed(renamed)  # type: ignore[attr-defined]
            self._look()
        if layout is None:
            present, trainable = set(self.all), (p for p in self.all if p.requires_grad)
            members = [p for p in dict.fromkeys([*self._members, *trainable]) if p in present]
            groups = self._asked_groups()
        else:
            members, groups = [self.named[name] for name in layout["members"]], layout["groups"]
        is_same = list(map(id, members)) == list(map(id, self._members)) and groups == self._groups
        if options_changed or is_resized or not is_same:
            self._members, self._groups = members, groups
            own = [g | {"params": [self.named[name] for name in g["params"]]} for g in groups]
            self._optimisation.rearrange(members, own)
            learner.use_optimizer(self._optimisation.optimizer)

    def _asked_groups(self) -> list[Group]:
        names = {parameter: name for name, parameter in self.named.items()}
        groups, taken = [], set[str]()
        for strategy in self._strategies:
            for group in strategy.parameter_groups():
                if not isinstance(group, Mapping) or "params" not in group:
                    raise UserError(f"Each of {strategy.name}'s parameter_groups needs its params.")
                given = group["params"]
                listed: Any = [given] if isinstance(given, Tensor) else given
                own = [names.get(parameter, "") for parameter in listed]
                if "" in own:
                    raise UserError(
                        f"{strategy.name}'s parameter_groups has a parameter that is neither the "
                        "learner's nor in its modules()."
                    )
                for twice in taken.intersection(own):
                    raise UserError(f"{twice} is in two parameter groups.")
                taken.update(own)
                groups += [{**group, "params": own}] if own else []
        return groups

    def layout(self) -> dict[str, Any]:
        """What a checkpoint needs to rebuild the optimiser's groups."""
        names = {parameter: name for name, parameter in self.named.items()}
        return {"members": [names[p] for p in self._members], "groups": self._groups}
