"""What a method is shown of a setting."""

from dataclasses import asdict, dataclass
from typing import Any, Self

import torch
from gymnasium.spaces import Discrete, Space

from sequoia_like.core.assumptions import Assumptions, Needs
from sequoia_like.core.normalisation import Normalisation
from sequoia_like.core.spaces import space_from_dict, space_to_dict

_SPACES = ("observation_space", "action_space")


@dataclass(frozen=True)
class SettingView:
    """The argument of `Method.configure`. It leads to no data and to no task schedule."""

    name: str
    assumptions: Assumptions
    # Spaces describe one sample.
    observation_space: Space[Any]
    action_space: Space[Any]
    nb_tasks: int
    # How many times `fit` will be called.
    nb_fits: int
    # Rows in a training batch: `batch_size` in SL, `num_envs` in RL.
    batch_size: int
    # Steps in one `fit`: environment steps in RL, batches in a stream that passes once.
    # None where the method may pass over the data as often as it likes.
    budget: int | None
    # The labels of each task, in classification settings that tell tasks apart.
    task_classes: tuple[tuple[int, ...], ...] | None
    # Whether `fit` gets a `valid_env`.
    has_validation: bool
    # For the method's own random streams. It follows the run's seed.
    seed: int
    device: torch.device
    # In RL, whether there are images, all made from bytes, which a buffer can store as such.
    has_byte_images: bool = False
    # What the setting's transforms have done to pixels from 0 to 1, if they normalise them.
    normalisation: Normalisation | None = None

    @property
    def is_classification(self) -> bool:
        return self.assumptions.kind == "sl" and isinstance(self.action_space, Discrete)

    def no_classes(self) -> torch.Tensor:
        """A mask over the classes, with none marked."""
        assert isinstance(self.action_space, Discrete)
        return torch.zeros(int(self.action_space.n), dtype=torch.bool, device=self.device)

    def classes_by_task(self) -> torch.Tensor:
        """`task_classes` as a mask of shape [tasks, classes], on the CPU."""
        assert self.task_classes is not None and isinstance(self.action_space, Discrete)
        mask = torch.zeros(self.nb_tasks, int(self.action_space.n), dtype=torch.bool)
        for task, classes in enumerate(self.task_classes):
            mask[task, list(classes)] = True
        return mask

    def lacks(self, needs: Needs) -> str | None:
        """The reason why this setting and its data will not do, if there is one."""
        if reason := needs.unmet_by(self.assumptions):
            return reason
        if needs.classes and not self.is_classification:
            return "it needs classes, but this is regression"
        if needs.images and len(shape := self.observation_space.shape or ()) != 3:
            return f"it needs images, but a sample has shape {shape}"
        return None

    def to_dict(self) -> dict[str, Any]:
        """For a checkpoint, so that a method can be rebuilt without the setting's data."""
        spaces = {name: space_to_dict(getattr(self, name)) for name in _SPACES}
        levels = None if self.normalisation is None else self.normalisation.levels
        rest = {"assumptions": asdict(self.assumptions), "device": None, "normalisation": levels}
        return vars(self) | spaces | rest

    @classmethod
    def from_dict(cls, stored: dict[str, Any], device: torch.device) -> Self:
        spaces: dict[str, Any] = {name: space_from_dict(stored[name]) for name in _SPACES}
        levels = stored.get("normalisation")
        rest: dict[str, Any] = {
            "assumptions": Assumptions(**stored["assumptions"]),
            "device": device,
            "normalisation": None if levels is None else Normalisation(levels),
        }
        return cls(**stored | rest | spaces)
