"""What is checked: a learner and its strategies, with options that suit a tiny run."""

import copy
import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from sequoia_like.core.common_names import own_names, with_own_names
from sequoia_like.core.errors import UnknownOption
from sequoia_like.core.method import LEARNER_PREFIX, Method
from sequoia_like.core.plain import holds_object, to_plain
from sequoia_like.core.user_code import is_built_in
from sequoia_like.methods.factory import Recipe, find, flattened
from sequoia_like.methods.registry import METHODS

# For the built-in options of these names, so that their classes act within a few dozen updates.
_SMALL: dict[str, Any] = {
    **{"hidden": (16, 16), "learning_rate": 0.01, "max_epochs": 2, "projection_size": 16},
    **{"rollout_length": 4, "epochs": 2, "minibatch_size": 8, "critic_epochs": 1, "cg_steps": 3},
    **{"warmup_steps": 16, "updates_per_step": 0.125, "replay_ratio": 1},
    **{"memory_size": 8, "latent_size": 2, "horizon": 3, "sequence_length": 4},
    **{"segment_length": 3, "worker": {"updates_per_step": 0.125}, "delay": 3},
    **{"skill_length": 3, "skill_size": 2, "skill_hidden": 8, "skill_updates": 5},
    **{"skill_batch_size": 8, "demonstration_steps": 50},
    **{"replacement_rate": 0.1, "maturity": 1, "retrain": 0.5},
}
_TRANSFORMER = "sequoia_like.testing.transformer:TinyTransformer"
_NETWORK = {"policy_kwargs": {"net_arch": [16]}}
_BUFFERED = _NETWORK | {"learning_starts": 16, "batch_size": 8, "train_freq": 2}
_SMALL_IN: dict[str, dict[str, Any]] = {
    "redo": {"every": 3, "threshold": 0.5},
    **{name: {"buffer_size": 24} for name in ("er", "derpp", "er_ace", "agem", "gdumb", "icarl")},
    **{name: {"buffer_size": 24} for name in ("scr", "bic", "wa", "lucir", "der_expand", "foster")},
    "dgr": {"updates": 8},
    "aper": {"encoder": _TRANSFORMER, "adapter_size": 4, "first_task_epochs": 2},
    "coda_prompt": {"pool_size": 6},
    "inflora": {"rank": 2, "threshold": 0.8},
    "slca": {"samples_per_class": 64, "encoder_learning_rate": 0.003, "learning_rate": 0.1},
    "sb3.ppo": {"arguments": _NETWORK | {"n_steps": 8, "batch_size": 16, "n_epochs": 1}},
    "sb3.a2c": {"arguments": _NETWORK},
    "sb3.dqn": {"arguments": _BUFFERED | {"target_update_interval": 20}},
    **{name: {"arguments": _BUFFERED} for name in ("sb3.sac", "sb3.td3")},
}


def _small_options(cls: Any, groups: list[type]) -> dict[str, Any]:
    """An option that the user's own class declares keeps its default."""
    small = dict(_SMALL)
    for base in filter(is_built_in, cls.__mro__):
        small |= _SMALL_IN.get(vars(base).get("name", ""), {})
    declared_in = {
        name: base
        for group in groups
        for base in reversed(group.__mro__)
        for name in inspect.get_annotations(base)
    }
    return {n: v for n, v in small.items() if n in declared_in and is_built_in(declared_in[n])}


@dataclass(frozen=True)
class Subject:
    recipe: Recipe
    # By the flags' names, such as `ewc.coefficient`.
    options: Mapping[str, Any]
    # False where the baseline only carries a strategy.
    includes_learner: bool = True
    # Whether a run's config file names it well enough to build it again.
    is_named: bool = False
    # The options that have no effect in the setting at hand.
    idle: frozenset[str] = field(default_factory=frozenset)

    def __post_init__(self) -> None:
        for option in self.options:
            if (owner := option.rpartition(".")[0]) and owner not in self.recipe.strategies:
                raise UnknownOption(
                    f"{option} has no effect: {self.recipe.name} has no strategy {owner!r}."
                )

    @classmethod
    def named(cls, name: str, options: Mapping[str, Any]) -> Self:
        recipe = Recipe.parse(name)
        flat = {n.removeprefix(LEARNER_PREFIX): v for n, v in flattened(options, recipe).items()}
        includes_learner = METHODS.accepts(find(name.partition("+")[0].strip()))
        is_plain = not holds_object(to_plain(flat))
        return cls(recipe, flat, includes_learner, is_named=is_plain)

    @classmethod
    def of_method(cls, method: type[Method], options: Mapping[str, Any]) -> Self:
        return cls(Recipe(method.name, method.name, method, {}, {}), options)

    @classmethod
    def of_strategy(cls, strategy: Any, name: str, options: Mapping[str, Any]) -> Self:
        recipe = Recipe(name, "baseline", find("baseline"), {name: strategy}, {})
        return cls(recipe, {f"{name}.{n}": v for n, v in options.items()}, includes_learner=False)

    def without(self, *names: str) -> Self:
        """Less these strategies. Options that needed them are then left without effect."""
        kept = {name: cls for name, cls in self.recipe.strategies.items() if name not in names}
        recipe = replace(self.recipe, strategies=kept)
        options = {n: v for n, v in self.options.items() if n.rpartition(".")[0] not in names}
        return replace(self, recipe=recipe, options=options, idle=frozenset(options))

    def build(self) -> Method:
        recipe = self.recipe
        groups = recipe.learner.option_groups(None, self.options)
        small, own = _small_options(recipe.learner, groups), own_names(groups)
        given = with_own_names(self.options, own)
        for owner, cls in recipe.strategies.items():
            small |= {f"{owner}.{n}": v for n, v in _small_options(cls, [cls.HParams]).items()}
            if cls.needs.transformer:
                small["encoder"] = _TRANSFORMER
        options, optional = small | given, {*small} - {*given} | {own.get(n, n) for n in self.idle}
        for name in small.keys() & given.keys():
            if isinstance(small[name], dict) and isinstance(options[name], Mapping):
                options[name] = small[name] | dict(options[name])
        # An object such as a callback must not carry one run's state into the next.
        options = copy.deepcopy(options)
        if recipe.strategies or self.is_named or inspect.isabstract(recipe.learner):
            return recipe.build(options, optional)
        # Its constructor may take more than its `HParams`.
        method = recipe.learner(**options)
        method.optional |= optional
        return method
