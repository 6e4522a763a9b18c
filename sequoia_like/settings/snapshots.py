"""What a checkpoint holds, and putting it back."""

import io
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from sequoia_like.core import ranks
from sequoia_like.core.devices import load_onto
from sequoia_like.core.errors import TrainingDiverged, WriteFailed, warn
from sequoia_like.core.method import Method
from sequoia_like.core.pretrained import with_references, without_references
from sequoia_like.core.seeding import global_states, set_global_states
from sequoia_like.core.state import pack, unpack
from sequoia_like.core.view import SettingView
from sequoia_like.runs.checkpoints import Checkpoints
from sequoia_like.settings.boundary import Gate
from sequoia_like.settings.scoreboard import Scoreboard
from sequoia_like.settings.source import TaskSource


def _from_first_rank(state: Any, device: torch.device) -> Any:
    file = io.BytesIO()
    torch.save(state, file)
    return load_onto(device, io.BytesIO(ranks.from_first(file.getvalue())))


def load_into(method: Any, checkpoint: dict[str, Any]) -> None:
    """The method has just been configured."""
    state = without_references(checkpoint["method"], method.pretrained_models())
    method.load_state_dict(unpack(state))


class Snapshots:
    def __init__(
        self,
        directory: Path | None,
        method: Method,
        view: SettingView,
        board: Scoreboard,
        source: TaskSource,
    ) -> None:
        self.are_taken = directory is not None and method.can_resume
        # Where the restored checkpoint stands: its step, and the rows of the metrics log before it.
        self.step = self.log_rows = 0
        # The step, and whether episodes were restarted, each time that the run was resumed.
        self.resumed_at: list[dict[str, Any]] = []
        self._directory = directory or Path()
        self._files = Checkpoints(self._directory)
        self._method: Any = method
        self._view, self._board, self._source = view, board, source
        self._gates: dict[str, Any] = {}
        self._generators: dict[str, Any] | None = None

    def take(
        self, step: int, gates: dict[str, Gate], log_rows: int, after_tasks: Iterable[int] = ()
    ) -> None:
        """`gates` is empty between two fits. It can raise `WriteFailed`."""
        if not self.are_taken:
            return
        generators = {
            "global": global_states(self._view.device),
            "view": self._view.action_space.np_random.bit_generator.state,
        }
        state = {
            "step": step,
            "log_rows": log_rows,
            "resumed_at": self.resumed_at,
            "view": self._view.to_dict(),
            "scores": self._board.state_dict(),
            "source": self._source.state_dict(),
            "gates": {name: gate.state_dict() for name, gate in gates.items()},
            "generators": generators,
        }
        try:
            packed = pack(self._method.state_dict())
            method = with_references(packed, self._method.pretrained_models())
            self._files.save(pack(state) | {"method": method}, after_tasks)
        except (TrainingDiverged, WriteFailed):
            raise
        except (TypeError, OSError, RuntimeError) as error:
            warn(f"No checkpoint was written, but the run goes on: {error}.")

    def restore(self) -> None:
        if not self._method.can_resume:
            warn(f"{self._method.name} has no state_dict, so the run starts again.")
            return
        device = self._view.device
        latest = self._files.load_latest(device, set_damaged_aside=True) if self.are_taken else None
        # Only rank 0 has a directory.
        state = latest if ranks.place().size == 1 else _from_first_rank(latest, device)
        if state is None:
            warn(f"{self._directory} has no checkpoint yet, so the run starts from the beginning.")
            return
        load_into(self._method, state)
        self._board.load_state_dict(state["scores"])
        self._source.load_state_dict(state.get("source", {}))
        self.step, self.log_rows = state["step"], state["log_rows"]
        self.resumed_at = [*state["resumed_at"], {"step": self.step, "exact": True}]
        self._gates, self._generators = state["gates"], unpack(state["generators"])
        if not self._gates:
            self.restore_generators()

    def restore_finished(self) -> None:
        """Leave the method as a run to the end would have left it."""
        state = (
            self._files.load_latest(self._view.device, set_damaged_aside=False)
            if self.are_taken
            else None
        )
        if state is None or state["scores"]["fits"] < self._view.nb_fits:
            warn(
                f"{self._directory} is finished but lacks a last checkpoint, so the method is "
                "untrained."
            )
        else:
            load_into(self._method, state)
        self._method.training = False

    def restore_fit(self, gates: dict[str, Gate]) -> bool:
        """Returns whether this fit goes on from its middle."""
        states, self._gates = self._gates, {}
        for name, state in states.items():
            gates[name].resume(state, repeat_passes=name == "train")
        if states and gates["train"].stream.episodes_restarted:
            self.resumed_at[-1]["exact"] = False
            warn(
                "The environment did not return to its saved state, so its episodes start again. "
                "The results will differ from those of an uninterrupted run."
            )
        return bool(states)

    def restore_generators(self) -> None:
        """Called where the checkpoint was taken, whatever has been drawn on the way back to it."""
        if self._generators is not None:
            set_global_states(self._generators["global"], self._view.device)
            self._view.action_space.np_random.bit_generator.state = self._generators["view"]
            self._generators = None
