"""What all methods that take strategies share, whatever their training loop."""

import copy
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

from sequoia_like.core.errors import NotApplicable, UserError, warn
from sequoia_like.core.method import Method
from sequoia_like.core.view import SettingView
from sequoia_like.methods.strategies.base import Strategy
from sequoia_like.methods.strategies.combining import check_combination


class WithStrategies(Method):
    strategies: Sequence[Strategy] = ()
    setting: SettingView

    def use_strategies(self, strategies: Sequence[Strategy]) -> None:
        for strategy in strategies:
            if not isinstance(strategy, Strategy):
                raise UserError(f"strategies must hold Strategy objects, not {strategy!r}.")
        names = [strategy.name for strategy in strategies]
        if len(set(names)) < len(names):
            raise UserError(f"Each strategy may be used once, but these are {names}.")
        check_combination(dict(zip(names, strategies, strict=True)))
        self.strategies = list(strategies)
        self.name = "+".join([type(self).name, *names])

    def from_scratch(self) -> Self:
        plain = copy.copy(self)
        plain.use_strategies([])
        # What only has an effect across tasks has none in a run on one.
        plain.optional = frozenset(plain.given)
        return plain

    @classmethod
    def why_not_with(cls, strategy: type[Strategy], setting: Any) -> str | None:
        """The reason why a strategy cannot serve this learner in a setting class, or None."""
        return strategy.needs.unmet_by(setting.assumptions)

    def check_setting(self, setting: Any) -> None:
        super().check_setting(setting)
        for strategy in self.strategies:
            if reason := self.why_not_with(type(strategy), setting):
                raise NotApplicable(f"{strategy.name} does not apply to {setting.name}: {reason}.")

    def _with_period_ended(self, before: int, steps: int, updates: int) -> Iterator[Strategy]:
        """Where boundaries are hidden, those whose period ended between these two step counts."""
        for strategy in () if self.setting.assumptions.boundaries_told else self.strategies:
            if strategy.role == "protects" and not updates:
                # An agent is still warming up, and its random weights are nothing to hold on to.
                continue
            if (length := strategy.task_length) is not None and steps // length > before // length:
                if steps - before >= length:
                    warn(
                        f"One update spans more than {strategy.name}'s period of {length} steps. "
                        "Consolidating after every update protects little or nothing."
                    )
                yield strategy

    def _with_strategies_statistics(self, own: Mapping[str, float]) -> Counter[str]:
        totals = Counter(own)
        for strategy in self.strategies:
            totals.update(strategy.statistics())
        return totals

    def _strategies_state(self) -> dict[str, Any]:
        return {each.lasting_name: each.state_dict() for each in self.strategies}

    def _load_strategies(self, states: Mapping[str, Any]) -> None:
        for strategy in self.strategies:
            strategy.load_state_dict(states[strategy.lasting_name])

    def effective_options(self) -> dict[str, Any]:
        strategies = {strategy.name: strategy.effective_options() for strategy in self.strategies}
        return super().effective_options() | strategies

    def options_when_absent(self) -> dict[str, Any]:
        return super().options_when_absent() | {
            f"{strategy.name}.{name}": value
            for strategy in self.strategies
            for name, value in strategy.options_when_absent().items()
        }
