"""How a run made inputs and classes of its data, kept so that later data is treated alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from sequoia_like.core.errors import UserError
from sequoia_like.core.view import SettingView
from sequoia_like.settings.sl.batches import Batches
from sequoia_like.settings.sl.fields import Fields
from sequoia_like.settings.sl.sample_format import SampleFormat
from sequoia_like.settings.sl.shifts import INPUT_SHIFTS


@dataclass(frozen=True)
class Preparation:
    # Of a sample before the transforms. A run of release 0.1.0 with transforms does not tell.
    format: SampleFormat | None
    # In the order of the classes; None in regression.
    labels: list[Any] | None
    # For a table of numbers and categories. See `Results.features`.
    features: list[dict[str, Any]] | None = None
    is_text: bool = False
    # The column or the key that holds the whole input, if one does.
    input_column: str | None = None
    fields: Fields | None = None
    # Where tasks permute or rotate the inputs: the shift's name, its number of tasks and its seed.
    shift: tuple[str, int, int] | None = None

    def to_dict(self) -> dict[str, Any]:
        own, fields = self.format, self.fields
        return vars(self) | {
            "format": own and (own.shape, str(own.dtype).removeprefix("torch."), own.scale),
            "fields": fields and (fields.shapes, sorted(fields.whole)),
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        own, fields = stored["format"], stored["fields"]
        rebuilt = {
            "format": own and SampleFormat(own[0], getattr(torch, own[1]), own[2]),
            "fields": fields and Fields(fields[0], frozenset(fields[1])),
        }
        return cls(**{**stored, **rebuilt})

    @classmethod
    def inferred(
        cls, config: Mapping[str, Any], labels: Any, features: Any, view: SettingView
    ) -> Self:
        """For a run of release 0.1.0, from its results and what its method was shown."""
        space: Any = view.observation_space
        has_pixels = bool((space.low == 0).all() and (space.high == 1).all())
        scale = 16 if config["dataset"] == "digits" else 255 if has_pixels else 1
        own = SampleFormat(space.shape or (), torch.uint8 if scale > 1 else torch.float32, scale)
        shape = (1, 8, 8) if scale == 16 else features and (len(features),)
        known = (shape and replace(own, shape=shape)) if config.get("transforms") else own
        shift = config["shift"], view.nb_tasks, config["seed"]
        has_shift = shift[0] in INPUT_SHIFTS
        return cls(known or None, labels, features, shift=shift if has_shift else None)

    @property
    def is_table(self) -> bool:
        return self.features is not None or self.is_text

    def batches(self, transforms: Sequence[Any], normalize: Any, view: SettingView) -> Batches:
        """As yet without data. It prepares samples that are in `format`."""
        own = self.format
        assert own is not None
        batches = Batches({}, {}, own.scale if own.has_pixels else None, fields=self.fields)
        if self.is_text or self.fields is not None:
            return batches
        probe = torch.rand(4, *own.shape, generator=torch.Generator().manual_seed(0))
        batches.set_transforms(transforms, normalize, probe)
        made = batches.prepared(probe, torch.zeros(4, dtype=torch.long)).shape[1:]
        if made != view.observation_space.shape:
            raise UserError(
                f"The run's transforms make samples of shape {own.shape} into {tuple(made)}, but "
                f"the model takes {view.observation_space.shape}."
            )
        if self.shift is not None:
            name, count, seed = self.shift
            shift = INPUT_SHIFTS[name](own.shape, count, seed)

            def of_first_tasks(x: Tensor, tasks: Tensor) -> Tensor:
                # Task 0 is not shifted, and nor is a task that was added later.
                return shift(x, tasks * (tasks < count))

            batches.shift = of_first_tasks
        return batches
