"""The routine of agents that learn from a buffer of past steps."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Literal

import torch

from sequoia_like.core.errors import UserError
from sequoia_like.core.options import Count
from sequoia_like.core.spaces import flat_size, parts_of
from sequoia_like.core.view import SettingView
from sequoia_like.methods.agents.shared.target_networks import TargetNetworkModel
from sequoia_like.methods.data.frames import FrameBuffer
from sequoia_like.methods.data.replay_buffer import ReplayBuffer
from sequoia_like.methods.driver.routine import Routine

_MOST_STEPS, _MOST_BYTES = 1_000_000, 2**31
_WARMUP_STEPS = 1000
_LEAST_PIXELS = 32 * 32


@dataclass
class ReplayOptions:
    # The capacity of the replay buffer, in transitions. Unset: a million, or as many as fit in
    # 2 GiB if that is fewer. A pixel that came as a byte is stored as one.
    buffer_size: Count | None = None
    # What the replay buffer retains: reset empties it for each task, keep holds the latest
    # transitions, and reservoir holds a uniform sample of all. Unset: reset if tasks come one at a
    # time with known boundaries, and otherwise keep.
    buffer: Literal["reset", "keep", "reservoir"] | None = None


def _steps_that_fit(bytes_per_step: int) -> int:
    return min(_MOST_STEPS, _MOST_BYTES // bytes_per_step)


def _observation_bytes(setting: SettingView) -> int:
    """As the buffer stores it."""
    parts, packs = parts_of(setting.observation_space).values(), setting.has_byte_images
    return sum(flat_size(p) * (1 if packs and len(p.shape or ()) == 3 else 4) for p in parts)


def _frame_sides(setting: SettingView) -> tuple[int, ...] | None:
    """None unless it pays to hold each frame once. Small ones are quicker kept in their rows."""
    parts = parts_of(setting.observation_space).values()
    sides = {shape[1:] for part in parts if len(shape := part.shape or ()) == 3}
    if not setting.has_byte_images or len(sides) != 1:
        return None
    return own if math.prod(own := sides.pop()) >= _LEAST_PIXELS else None


def former_buffer_size(options: ReplayOptions, setting: SettingView) -> dict[str, Any]:
    """Release 0.1.0 took every step for two observations of floats. Ask before `make_buffer`."""
    size = _steps_that_fit(8 * flat_size(setting.observation_space))
    return {"buffer_size": size} if options.buffer_size is None else {}


def make_buffer(
    options: ReplayOptions,
    setting: SettingView,
    steps_per_entry: int,
    generator: torch.Generator,
    observations_per_step: int = 2,
) -> ReplayBuffer:
    """It also settles the options that were left unset."""
    has_boundaries = setting.assumptions.fit_per_task
    options.buffer = options.buffer or ("reset" if has_boundaries else "keep")
    if options.buffer == "reset" and not has_boundaries:
        raise UserError(f"buffer reset needs task boundaries, and {setting.name} tells none.")
    sides = _frame_sides(setting) if observations_per_step > 1 else None
    if sides is not None and options.buffer != "reservoir":
        # A successor is then the next step's observation. How many frames are stacked is unknown.
        observations_per_step = 1
    fitting = _steps_that_fit(observations_per_step * _observation_bytes(setting))
    options.buffer_size = options.buffer_size or fitting
    if options.buffer_size < steps_per_entry:
        raise UserError(
            f"buffer_size is below the {steps_per_entry} steps of an entry, so it would hold "
            "nothing."
        )
    policy: Any = "reservoir" if options.buffer == "reservoir" else "latest"
    make = ReplayBuffer if sides is None else partial(FrameBuffer, sides)
    return make(options.buffer_size // steps_per_entry, generator, policy)


def settle_warmup(options: Any, setting: SettingView) -> None:
    """For options that have `warmup_steps` and `updates_per_step`."""
    assert setting.budget is not None
    if options.warmup_steps is None:
        options.warmup_steps = min(_WARMUP_STEPS, setting.budget // 5)
    if (setting.budget - options.warmup_steps) * options.updates_per_step < 1:
        raise UserError(
            f"With warmup_steps {options.warmup_steps} and updates_per_step "
            f"{options.updates_per_step}, {setting.budget} steps would bring no update."
        )


class Replay(Routine):
    saved: ClassVar[tuple[str, ...]] = ("buffer",)
    learner: TargetNetworkModel

    @property
    def steps_per_entry(self) -> int:
        return 1

    def configure(self) -> None:
        options, setting = self.options, self.setting
        self.former_defaults = former_buffer_size(options, setting)
        self.buffer = make_buffer(options, setting, self.steps_per_entry, self.generator)
        is_kept = setting.assumptions.fit_per_task and options.buffer != "reset"
        for strategy in self.updater.strategies:
            if strategy.role == "isolates" and is_kept:
                raise UserError(
                    f"{strategy.name} needs buffer reset: old steps would go on training old heads."
                )
        self.learner.make_target_networks()

    def start_fit(self) -> None:
        self.learner.polyak_update(1)
        if self.options.buffer == "reset":
            self.buffer.clear()

    def statistics(self) -> dict[str, float]:
        return {"buffer_bytes": self.buffer.nbytes}
