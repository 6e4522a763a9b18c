"""Choosing a sweep's next values with Optuna."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import inf
from typing import Any

from sequoia_like.core.plain import to_plain
from sequoia_like.core.search import Space

# Drawn at random, before the sampler has anything to go by.
_RANDOM_TRIALS = 8
_TRIES = 50


@dataclass(frozen=True)
class Dimension:
    space: Space
    is_whole: bool

    def distribution(self) -> Any:
        from optuna import distributions

        space: Any = self.space
        if space.choices is not None:
            # Optuna takes no lists as choices, such as layer widths.
            return distributions.CategoricalDistribution(range(len(space.choices)))
        if self.is_whole:
            return distributions.IntDistribution(int(space.low), int(space.high), space.log)
        return distributions.FloatDistribution(space.low, space.high, space.log)

    def value(self, draw: Any) -> Any:
        return draw if self.space.choices is None else self.space.choices[draw]


def suggest_draws(
    dimensions: Mapping[str, Dimension],
    history: Sequence[tuple[Mapping[str, Any], float | None]],
    lower_is_better: bool,
    count: int,
    defaults: Mapping[str, Any] | None = None,
) -> list[dict[str, Any]]:
    """They follow from the history alone, so a resumed sweep goes on as it would have.

    An empty draw stands for the `defaults`. None is repeated while a new one can be found.
    """
    import optuna

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            # Optuna's defaults vary with its version. Without the constant liar, which counts a
            # pending trial as a poor one, the trials of a round would be near copies.
            sampler = optuna.samplers.TPESampler(
                n_startup_trials=_RANDOM_TRIALS,
                n_ei_candidates=24,
                multivariate=True,
                constant_liar=True,
                seed=len(history),
            )
        study = optuna.create_study(direction="minimize", sampler=sampler)
        distributions = {name: each.distribution() for name, each in dimensions.items()}
        for draws, score in history:
            if draws:
                # Left out, the values at which training diverges would be tried again and again.
                cost = inf if score is None else score if lower_is_better else -score
                study.add_trial(
                    optuna.trial.create_trial(
                        params=dict(draws), distributions=distributions, value=cost
                    )
                )

        def values_of(draw: Mapping[str, Any]) -> Any:
            own = {name: dimensions[name].value(each) for name, each in draw.items()}
            return to_plain(own or {name: (defaults or {}).get(name) for name in dimensions})

        tried, drawn = [values_of(draw) for draw, _ in history or [({}, None)]], []
        for _ in range(count):
            for _ in range(_TRIES):
                if values_of(draw := study.ask(distributions).params) not in tried:
                    break
            drawn.append(draw)
            # The defaults take the place of a sweep's very first draw.
            tried += [values_of(draw)] if history or len(drawn) > 1 else []
        return drawn
    finally:
        optuna.logging.set_verbosity(verbosity)
