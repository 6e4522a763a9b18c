"""The base class of every method."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from sequoia_like.core.common_names import own_names, with_own_names
from sequoia_like.core.errors import NotApplicable
from sequoia_like.core.named import Configurable
from sequoia_like.core.user_code import is_built_in

if TYPE_CHECKING:
    from gymnasium.spaces import Space

    from sequoia_like.core.batch import Observations
    from sequoia_like.core.environment import Environment
    from sequoia_like.core.pretrained import Pretrained
    from sequoia_like.core.view import SettingView

# Stands before a learner's option whose own name the setting or the run has taken.
LEARNER_PREFIX = "method."


class Method(Configurable, ABC):
    """A learning algorithm that applies to its target setting and to every setting below it.

    `class Mine(Method, target_setting=IncrementalSLSetting)` names the target, or a tuple of them.
    Hyperparameters are the fields of a nested `HParams` dataclass. They become options, and are
    read from `self.hparams`.
    """

    name_suffix = "Method"
    # None stands for the root, `Setting`.
    target_setting: ClassVar[type | tuple[type, ...] | None] = None
    # The kinds of action space that the method can act in; None for any.
    action_spaces: ClassVar[tuple[type, ...] | None] = None
    # Set it to False if `state_dict` is complete only between two calls of `fit`.
    resumes_within_fit: ClassVar[bool] = True
    # False while the method is being evaluated.
    training: bool = True
    # Whether a run has trained it to the end, or it was loaded from one.
    _has_learned: bool = False

    def __init_subclass__(
        cls, target_setting: type | tuple[type, ...] | None = None, **kwargs: Any
    ) -> None:
        super().__init_subclass__(**kwargs)
        if target_setting is not None:
            cls.target_setting = target_setting

    def __init__(self, hparams: Any = None, **options: Any) -> None:
        names = own_names(self.option_groups(None, options))
        super().__init__(hparams, **with_own_names(options, names))

    def configure(self, setting: SettingView) -> None:
        """Build the model and all other state from scratch. Called once at the start of a run."""

    def on_task_switch(self, task_id: int) -> None:
        """Called before each `fit`, if the setting reveals task boundaries.

        A stream in which all tasks are mixed counts as task 0.
        """

    @abstractmethod
    def fit(self, train_env: Environment, valid_env: Environment | None) -> None:
        """Train on one task or, if task boundaries are hidden, on the whole stream."""

    @abstractmethod
    def get_actions(self, observations: Observations, action_space: Space[Any]) -> Any:
        """Return a prediction or action for each observation: `Actions`, a tensor or an array."""

    def prepare_evaluation(self) -> None:
        """Build what prediction needs before an evaluation, without changing the training state."""

    def load_extended(self, state: Any, grown: Any, previous: SettingView) -> None:
        """Go on from a finished run's `state`, after `configure` with a further task.

        `grown` is that state with room for new classes and for the task, wherever an untrained
        method's state has more of it than in the `previous` setting.
        """
        from torch.optim import Optimizer

        from sequoia_like.core.growing import grow_moments

        self.load_state_dict(grown)  # type: ignore[attr-defined]
        for value in vars(self).values():
            if isinstance(value, Optimizer):
                grow_moments(value)

    def from_scratch(self) -> Method:
        """Return the untrained method that `reference_runs` trains on each task alone.

        It is called before `configure`.
        """
        return copy.deepcopy(self)

    def named_probes(self) -> Mapping[str, Callable[..., Any]]:
        """Return the probes that `Config.probes` can select by name for this method."""
        return {}

    @property
    def can_resume(self) -> bool:
        """Define `state_dict` and `load_state_dict` to get checkpoints."""
        return hasattr(self, "state_dict") and hasattr(self, "load_state_dict")

    @property
    def takes_batches_on_device(self) -> bool:
        """Set it to True to be given supervised batches on the run's device, and not on the CPU."""
        return False

    def _has_built_in(self, *functions: str) -> bool:
        return all(is_built_in(getattr(self, name)) for name in functions)

    def processes(self) -> int:
        """How many processes its options ask to share a batch. It is asked before `configure`."""
        return 1

    def busy_workers(self) -> int:
        """How many processes of its own compute at once, for a study. Asked after `configure`."""
        return 0

    def former_defaults(self) -> dict[str, Any]:
        """What an earlier release made of options that are unset. Asked after `configure`.

        A stored run that has such a value goes on with it.
        """
        return {}

    def statistics(self) -> dict[str, float]:
        """Costs to record in the results, such as updates made and bytes stored."""
        return {}

    def pretrained_models(self) -> Sequence[Pretrained]:
        """Those that it has loaded by name, for its results and its checkpoints."""
        return []

    def count_cut_texts(self, texts: Sequence[str]) -> int | None:
        """How many of these it reads only in part, if it knows. Asked when the run has ended."""
        return None

    @classmethod
    def option_groups(cls, kind: str | None, given: Mapping[str, Any]) -> list[Any]:
        """The dataclasses whose fields are this method's flags in an "sl" or "rl" setting."""
        return [cls.HParams]

    @classmethod
    def option_defaults(cls, kind: str | None, given: Mapping[str, Any]) -> dict[str, Any]:
        """Defaults that take the place of the dataclasses' own in such a setting."""
        return {}

    @classmethod
    def why_not_applicable(cls, setting: Any) -> str | None:
        """The reason why the method does not apply to a setting class, if there is one."""
        targets = cls.target_setting
        if targets is None or issubclass(setting, targets):
            return None
        targets = targets if isinstance(targets, tuple) else (targets,)
        names = " and ".join(target.name for target in targets)  # type: ignore[attr-defined]
        return f"it is written for {names} and for special cases of that"

    def check_setting(self, setting: Any) -> None:
        """Refuse a setting class to which this method does not apply."""
        if reason := self.why_not_applicable(setting):
            raise NotApplicable(f"{self.name} does not apply to {setting.name}: {reason}.")

    def check_action_space(self, space: Space[Any]) -> None:
        if self.action_spaces is not None and not isinstance(space, self.action_spaces):
            kinds = " or ".join(kind.__name__ for kind in self.action_spaces)
            raise NotApplicable(f"{self.name} needs {kinds} actions, but this setting has {space}.")
